"""An estimator's arguments, as a learner takes them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.frames import as_pandas
from cgu_domainbed.methods import METHODS
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.settings import SIBLINGS_SETTINGS, AllSettings, BaseSettings

Columns = str | int | Sequence[str | int] | None


def find_method(name: str) -> type[Learner]:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. {suggest(str(name), METHODS)}")
    return METHODS[name]


def settings_of(method: type[Learner]) -> set[str]:
    """The estimator's arguments that this method reads."""
    shared = method.settings_type.rules().keys() & AllSettings.rules()
    return shared - SIBLINGS_SETTINGS.get(method.name, set())


def settings_for(method: type[Learner], given: Mapping[str, Any]) -> BaseSettings:
    """A setting that the method lacks must be at its default."""
    defaults, checked = AllSettings().to_dict(), AllSettings.from_mapping(given).to_dict()
    changed = {name: value for name, value in checked.items() if value != defaults[name]}
    if foreign := [name for name in changed if name not in settings_of(method)]:
        raise InputError(f"{method.name} has no setting {foreign[0]!r}. Leave it at its default.")
    return method.settings_type.from_mapping(changed)


def column_names(role: str, given: Columns, of_frame: bool) -> tuple[str, ...]:
    """`causes` or `shortcuts`, for `Problem` to check."""
    entries = [] if given is None else list(np.ravel(np.array(plain(given), dtype=object)))
    if wrong := [entry for entry in entries if isinstance(entry, bool) or not isinstance(entry, str | int)]:
        raise InputError(f"`{role}` holds {wrong[0]!r}. Give column names, or an array's column positions.")
    return tuple(str(entry) if of_frame or isinstance(entry, str) else f"x{entry}" for entry in entries)


def plain(given: Any) -> Any:
    """The argument in JSON's types. A labelled mask stands for the labels at which it is true."""
    given = pd.Series(given) if isinstance(given, Mapping) else as_pandas(given)
    if isinstance(given, pd.Series) and given.dtype == bool:
        given = given.index[given]
    if isinstance(given, Iterable) and not isinstance(given, str):
        return [plain(entry) for entry in given]
    return given.item() if isinstance(given, np.generic) else given
