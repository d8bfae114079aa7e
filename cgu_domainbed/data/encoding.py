"""The public home of `TableEncoder`."""

from cgu_domainbed.data.tables.encoding import TableEncoder

__all__ = ["TableEncoder"]
