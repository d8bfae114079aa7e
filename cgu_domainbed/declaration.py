"""Declaring a setting once: its default, its meaning, its range and its search distribution."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from cgu_domainbed.errors import InputError, suggest

CUSTOM = "custom"  # Stands for the user's own module or function, wherever code cannot be kept.


@dataclass(frozen=True)
class Rule:
    """What a setting means, what it may be, and how a random search draws it."""

    meaning: str
    kind: type
    bounds: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    search: tuple[float, float] | None = None
    """Drawn log-uniformly between these."""
    by_recipe: Mapping[str, Any] | None = None
    """What None stands for under each recipe."""
    custom: str = ""
    """What a user of Python may pass in place of a choice, in words."""

    @property
    def allowed(self) -> str:
        if self.choices:
            own = f"; in Python, also {self.custom}" if self.custom else ""
            return f"{'some' if self.kind is list else 'one'} of {', '.join(self.choices)}{own}"
        if self.bounds:
            number = "a whole number" if self.kind is int else "a number"
            return f"{number} from {self.bounds[0]:,.10g} to {self.bounds[1]:,.10g}"
        return "true or false" if self.kind is bool else "text"

    def plain(self, name: str, value: Any) -> Any:
        """`value` as a plain Python object, if the rule allows it."""
        if self.custom and self.kind is not list and callable(value):
            return value
        value = value.item() if hasattr(value, "item") and getattr(value, "ndim", 1) == 0 else value
        if value is None and self.by_recipe:
            return None
        if self.kind is list and isinstance(value, str | list | tuple):
            names = [part.strip() for part in value.split(",")] if isinstance(value, str) else list(value)
            own = [part for part in names if self.custom and hasattr(part, "fit")]
            if names and all(part in self.choices or part in own for part in names):
                return tuple(names) if own else ",".join(dict.fromkeys(names))
        elif self.bounds:
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if is_number and self.bounds[0] <= value <= self.bounds[1] and value == self.kind(value):
                return self.kind(value)
        elif isinstance(value, self.kind) and (not self.choices or value in self.choices):
            return value
        raise InputError(f"{name}={value!r} is not allowed: it must be {self.allowed}.")

    def draw(self, uniform: float) -> Any:
        """The searched value at this quantile."""
        assert self.search
        low, high = map(math.log, self.search)
        value = math.exp(low + uniform * (high - low))
        return round(value) if self.kind is int else value


def setting(default: Any, meaning: str, *, kind: type | None = None, paper: Any = None, **rule: Any) -> Any:
    """Declare a field of a `SettingGroup`.

    Args:
        default: The default value.
        meaning: One sentence for the table of settings.
        kind: The type of the values, by default that of `default`. `list` allows several of the `choices`.
        paper: The value under `recipe="paper"`, in a group that has a `recipe`. The field then defaults to
            None, which follows the recipe.
        **rule: `bounds=(low, high)` limits a number, and `choices=(...)` limits text. With
            `search=(low, high)`, random hparam draws are log-uniform over that range.

    Returns:
        A dataclass field.
    """
    by_recipe = None if paper is None else {"robust": default, "paper": paper}
    metadata = {"rule": Rule(meaning, kind or type(default), by_recipe=by_recipe, **rule)}
    return field(default=None if by_recipe else default, metadata=metadata)


@dataclass(kw_only=True, eq=False, repr=False)
class SettingGroup:
    """The base of a group of settings, such as the `OPTIONS` of your own algorithm or dataset.

    A subclass is a dataclass whose fields come from `setting`.
    """

    @classmethod
    def rules(cls) -> dict[str, Rule]:
        """List the group's settings.

        Returns:
            A dict from each name to its rule, which holds its `meaning`, `bounds`, `choices` and `search`.
        """
        return {entry.name: entry.metadata["rule"] for entry in fields(cls) if "rule" in entry.metadata}

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Make the group from values that are yet to be checked.

        Args:
            values: Settings by name. Those left out keep their defaults.

        Returns:
            An instance of the group.

        Raises:
            InputError: A name is unknown, or a value is not allowed.
        """
        rules = cls.rules()
        for name in values.keys() - rules.keys():
            raise InputError(f"There is no setting {name!r}. {suggest(name, rules)}")
        return cls(**{name: rules[name].plain(name, value) for name, value in values.items()})

    @classmethod
    def markdown(cls) -> str:
        """Describe the settings for the docs.

        Returns:
            A Markdown table with a row for each setting.
        """
        lines = ["| Setting | Default | Meaning | Allowed | Searched |", "|---|---|---|---|---|"]
        for name, rule in cls.rules().items():
            default = f"`{getattr(cls, name)!r}`"
            if rule.by_recipe:
                default = "`{robust!r}`; paper: `{paper!r}`".format_map(rule.by_recipe)
            meaning = rule.meaning.replace("|", "\\|")
            searched = "{} to {}".format(*rule.search) if rule.search else ""
            lines.append(f"| `{name}` | {default} | {meaning} | {rule.allowed} | {searched} |")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Read all the settings.

        Returns:
            A dict of the values by name.
        """
        return {name: getattr(self, name) for name in self.rules()}

    def to_plain(self) -> dict[str, Any]:
        """Read all the settings in JSON's types.

        Returns:
            A dict like that of `to_dict`, with `"custom"` in place of your own module or function.
        """
        return {
            name: CUSTOM if callable(v) or isinstance(v, tuple) else v for name, v in self.to_dict().items()
        }

    def resolved(self, name: str) -> Any:
        """Read one setting as it will be used.

        Args:
            name: The setting's name.

        Returns:
            Its value, or the recipe's value where it is None.
        """
        value, by_recipe = getattr(self, name), self.rules()[name].by_recipe
        return by_recipe[vars(self)["recipe"]] if value is None and by_recipe else value
