"""Trained parts, which a model's file holds as tensors and a JSON outline, and never as code."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, dataclass_transform

from torch import Tensor, nn

KINDS: dict[str, type["Fitted"]] = {}
GIVEN = ("likelihood", "head")  # Fields that come from the model's problem and settings.


@dataclass_transform(eq_default=False)
class Fitted(nn.Module):
    """A dataclass of tensors, plain values and other parts. The names of both are part of the file format."""

    def __init_subclass__(cls) -> None:
        KINDS[cls.__name__] = dataclass(cls, eq=False, repr=False)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        nn.Module.__init__(part := super().__new__(cls))
        return part

    def __post_init__(self) -> None:
        # Cloned, since a view would save all that it is cut from.
        for name in [name for name, value in vars(self).items() if isinstance(value, Tensor)]:
            self.register_buffer(name, vars(self).pop(name).clone())


def outline(part: Any) -> Any:
    """All of a part but the values of its tensors, in JSON's types."""
    if isinstance(part, Fitted):
        names = [entry.name for entry in fields(part) if entry.name not in GIVEN]  # type: ignore[arg-type]
        return {"kind": type(part).__name__, **{name: outline(getattr(part, name)) for name in names}}
    if isinstance(part, nn.ModuleList):
        return [outline(each) for each in part]
    return {"kind": "Tensor"} if isinstance(part, Tensor) else part


def rebuilt(shape: Any, path: str, state: Mapping[str, Tensor], given: Mapping[str, Any]) -> Any:
    """The part with this outline, whose tensors lie under `path` in the `state`."""
    if isinstance(shape, list):
        return nn.ModuleList(rebuilt(each, f"{path}.{at}", state, given) for at, each in enumerate(shape))
    if not isinstance(shape, dict):
        return shape
    if shape["kind"] == "Tensor":
        return state[path]
    kind: Any = KINDS[shape["kind"]]
    parts = {name: rebuilt(shape[name], f"{path}.{name}", state, given) for name in shape if name != "kind"}
    return kind(**parts, **{entry.name: given[entry.name] for entry in fields(kind) if entry.name in GIVEN})
