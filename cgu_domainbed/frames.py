"""Frames and series of other libraries as pandas's, so that their labels are never lost."""

from typing import Any


def as_pandas(data: Any) -> Any:
    """A polars or pyarrow frame or series as a pandas one. Anything else is returned as it is."""
    if not any(kind.__module__.startswith(("polars.", "pyarrow.")) for kind in type(data).__mro__):
        return data
    return (data.collect() if hasattr(data, "collect") else data).to_pandas()
