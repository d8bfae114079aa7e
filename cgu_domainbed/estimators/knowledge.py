"""The arguments `causes` and `shortcuts` as names of input columns."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.data.columns import column_key
from cgu_domainbed.data.encoding import TableEncoder
from cgu_domainbed.errors import InputError
from cgu_domainbed.frames import as_pandas

Columns = str | int | Sequence[str | int] | None


def column_names(
    role: str, given: Columns, columns: Sequence[str], encoder: TableEncoder | None, labels: Iterable[Any]
) -> tuple[str, ...]:
    """Names for `Problem` to check. `columns` is empty for a plain array; `labels` are y and the domains."""
    names = []
    for entry in [] if given is None else np.ravel(np.array(plain(given), dtype=object)):
        if isinstance(entry, bool) or not isinstance(entry, str | Integral):
            raise InputError(f"`{role}` holds {entry!r}. Give column names, or an array's column positions.")
        names.append(str(entry) if isinstance(entry, str) or columns else f"x{entry}")
    headers = {column_key(str(header)) for part in labels for header in _headers(part)}
    for name in names:
        if column_key(name) in headers - set(map(column_key, columns)):
            raise InputError(f"{name!r} is the target or the domain, not an input. Take it out of `{role}`.")
    if encoder:
        encoder.refuse_left_out(role, names)
    return tuple(names)


def plain(given: Any) -> Any:
    """The argument in JSON's types. A labelled mask stands for the labels at which it is true."""
    given = pd.Series(given) if isinstance(given, Mapping) else as_pandas(given)
    if isinstance(given, pd.Series) and given.dtype == bool:
        given = given.index[given]
    if isinstance(given, Iterable) and not isinstance(given, str):
        return [plain(entry) for entry in given]
    return given.item() if isinstance(given, np.generic) else given


def _headers(labels: Any) -> list[Any]:
    if isinstance(labels, pd.DataFrame):
        return list(labels.columns)
    return [labels.name] if isinstance(labels, pd.Series) and labels.name is not None else []
