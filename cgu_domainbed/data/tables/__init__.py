"""The one table reader: CSV, TSV, Parquet and workbooks, as people save them."""

from cgu_domainbed.data.columns import Kind, find_column, locate
from cgu_domainbed.data.tables.format import TableFormat
from cgu_domainbed.data.tables.reader import read_table, stream_table, table_columns
from cgu_domainbed.data.tables.site_files import TABLE_SUFFIXES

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
