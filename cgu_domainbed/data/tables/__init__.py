"""The one table reader: CSV, TSV and Parquet, as people save them."""

from cgu_domainbed.data.tables.columns import find_column, locate
from cgu_domainbed.data.tables.layout import TableFormat
from cgu_domainbed.data.tables.reader import TABLE_SUFFIXES, Kind, read_table, stream_table, table_columns

__all__ = [
    "TABLE_SUFFIXES",
    "Kind",
    "TableFormat",
    "find_column",
    "locate",
    "read_table",
    "stream_table",
    "table_columns",
]
