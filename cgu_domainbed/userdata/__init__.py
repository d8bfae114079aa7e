"""A user's table, table of image paths or image folders, as what a model takes."""

from cgu_domainbed.userdata.examples import Examples, read_for_model

__all__ = ["Examples", "read_for_model"]
