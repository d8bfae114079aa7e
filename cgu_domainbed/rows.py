"""Training rows: as they arrive in batches, and as the later stages keep them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

N_FOLDS = 10


@dataclass(frozen=True)
class Batch:
    x: Tensor
    y: Tensor
    domain: Tensor
    ids: Tensor
    """Equal for two draws of the same row, and otherwise as good as random."""


@dataclass(frozen=True)
class Rows:
    """Distinct encoded rows."""

    mean: Tensor
    spread: Tensor
    """q(z | x) is N(mean, spread²)."""
    features: Tensor
    """The encoder's full features; no columns unless a method asks for them."""
    y: Tensor
    """The likelihood's `features` of the targets."""
    domain: Tensor
    fold: Tensor
    """From 0 to N_FOLDS − 1. The encoder's supervised term never sees the labels of fold 0."""
    thumbnails: Tensor | None = None
    """Of images whose heads read them."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Tensor | slice) -> Self:
        return self.mapped(lambda part: part[index])

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, **{name: change(part) for name, part in vars(self).items() if part is not None})


class EpochCounter:
    """How often the average row has been drawn. Batches come with no word of how many rows there are."""

    def __init__(self, limit: int) -> None:
        self.limit, self.draws = limit, 0
        self.seen: set[int] = set()

    def count(self, ids: Tensor) -> float:
        """The epochs so far, these rows included; 0 once there are too many distinct rows to tell."""
        if len(self.seen) >= self.limit:
            return 0.0
        self.draws += len(ids)
        self.seen.update(ids.tolist())
        return self.draws / len(self.seen)


class RowStore:
    """Keeps each row once, up to a limit.

    DomainBed draws batches with replacement. Repeats would inflate the evidence for edges, and put
    one row on both sides of a held-out split.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.seen: dict[int, None] = {}
        """The rows' ids, in the order of the rows."""
        self.parts: list[Rows] = []

    def admit(self, ids: Tensor) -> list[int]:
        """The positions of the rows that are new, while there is room. They count as seen from now on."""
        new = []
        for position, row in enumerate(ids.tolist()):
            if row not in self.seen and len(self.seen) < self.limit:
                self.seen[row] = None
                new.append(position)
        return new

    def add(self, rows: Rows) -> None:
        self.parts.append(rows)

    def drain(self) -> Rows:
        parts, self.parts, self.seen = self.parts, [], {}
        names = [name for name, part in vars(parts[0]).items() if part is not None]
        return Rows(**{name: torch.cat([getattr(part, name) for part in parts]) for name in names})
