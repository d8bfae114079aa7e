"""Frames and series of any library as pandas's, so that their labels are never lost."""

from typing import Any

import narwhals.stable.v2 as nw
import pyarrow as pa


def as_pandas(data: Any) -> Any:
    """A polars or pyarrow frame or series as a pandas one. Anything else is returned as it is."""
    if nw.dependencies.is_pandas_dataframe(data) or nw.dependencies.is_pandas_series(data):
        return data
    data = pa.table(data) if isinstance(data, pa.RecordBatch) else data
    labelled = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(labelled, nw.LazyFrame):
        labelled = labelled.collect()
    return labelled.to_pandas() if isinstance(labelled, nw.DataFrame | nw.Series) else data
