"""What a learner is asked to learn, and what the user knows of it."""

from dataclasses import dataclass
from typing import Any, Self

from cgu_domainbed.data.columns import find_columns
from cgu_domainbed.errors import InputError
from cgu_domainbed.likelihoods import Categorical, Gaussian, Likelihood

MOST_CLASSES = 500
MOST_DOMAINS = 100
NOT_FOR_IMAGES = "`causes` and `shortcuts` name a table's columns, and images have none. Leave them out."


@dataclass(frozen=True)
class Problem:
    input_shape: tuple[int, ...]
    likelihood: Likelihood
    n_domains: int
    columns: tuple[str, ...] = ()
    """For each flat feature, the column that it comes from; by default x0, x1, ... Empty for images."""
    causes: tuple[str, ...] = ()
    """Columns that are never cut. Like `shortcuts`, they are respelt as in `columns`."""
    shortcuts: tuple[str, ...] = ()
    """Columns that are always cut."""

    def __post_init__(self) -> None:
        if not 1 <= self.n_domains <= MOST_DOMAINS:
            raise InputError(
                f"There are {self.n_domains} training domains; there must be 1 to {MOST_DOMAINS}. "
                "A domain is a source of many rows, such as a site, and not an ID."
            )
        if self.likelihood.size > MOST_CLASSES:
            raise InputError(
                f"There are {self.likelihood.size} classes or targets; the limit is {MOST_CLASSES}. "
                "If the target is a quantity, use regression."
            )
        width = self.input_shape[0] if len(self.input_shape) == 1 else 0
        columns = tuple(self.columns) or tuple(f"x{column}" for column in range(width))
        if len(columns) != width:
            raise InputError(f"{len(columns)} columns are named for inputs of shape {self.input_shape}.")
        if (self.causes or self.shortcuts) and not columns:
            raise InputError(NOT_FOR_IMAGES)
        object.__setattr__(self, "columns", columns)
        for role in ("causes", "shortcuts"):
            found = find_columns(columns, getattr(self, role), f"In `{role}`: the input")
            object.__setattr__(self, role, tuple(dict.fromkeys(found)))
        for name in (name for name in self.causes if name in self.shortcuts):
            raise InputError(f"{name!r} is in both `causes` and `shortcuts`. Take it out of one.")
        if self.shortcuts and set(self.shortcuts) == set(columns):
            raise InputError("`shortcuts` names every input column. Leave at least one to predict from.")

    def to_dict(self) -> dict[str, Any]:
        """In JSON's types."""
        plain = {name: value for name, value in vars(self).items() if name != "likelihood"}
        return plain | {"discrete": self.likelihood.discrete, "n_outputs": self.likelihood.size}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        likelihood = (Categorical if saved["discrete"] else Gaussian)(saved["n_outputs"])
        names = (tuple(saved[role]) for role in ("columns", "causes", "shortcuts"))
        return cls(tuple(saved["input_shape"]), likelihood, saved["n_domains"], *names)
