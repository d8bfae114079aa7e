"""Names that the tests of adaptation and of devices still import."""

Picture = Table = object
