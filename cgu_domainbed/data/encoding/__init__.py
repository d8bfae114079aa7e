"""From a frame's columns to a model's features. It reads no file."""

from cgu_domainbed.data.encoding.encoder import TableEncoder

__all__ = ["TableEncoder"]
