"""A name that the tests of devices still import."""

Picture = object
