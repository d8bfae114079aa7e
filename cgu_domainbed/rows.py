"""Training rows: as they arrive in batches, and as the later stages keep them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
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
    subjects: Tensor | None = None
    """Likewise, but equal for all the rows of one subject. By default each row is a subject."""

    @property
    def subject(self) -> Tensor:
        return self.ids if self.subjects is None else self.subjects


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
    subject: Tensor
    """Rows of one subject, such as a patient, share a fold and count as one piece of evidence."""
    thumbnails: Tensor | None = None
    """Of images whose heads read them."""

    @property
    def fold(self) -> Tensor:
        """From 0 to N_FOLDS − 1. The encoder's supervised term never sees the labels of fold 0."""
        return self.subject % N_FOLDS

    @property
    def is_independent(self) -> Tensor:
        """True for one row of each subject, which is a random one, as the rows are in a random order."""
        firsts = torch.from_numpy(np.unique(self.subject, return_index=True)[1])
        return torch.zeros(len(self), dtype=torch.bool).index_fill_(0, firsts, True)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Tensor | slice) -> Self:
        return self.mapped(lambda part: part[index])

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, **{name: change(part) for name, part in vars(self).items() if part is not None})


def shuffled_codes(codes: np.ndarray) -> np.ndarray:
    """Subjects renumbered at random, so that their folds follow no pattern in the table."""
    return np.random.default_rng(0).permutation(codes.max() + 1)[codes]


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
        self.seen: set[int] = set()
        self.parts: list[Rows] = []

    def admit(self, ids: Tensor) -> list[int]:
        """The positions of the rows that are new, while there is room. They count as seen from now on."""
        new = []
        for position, row in enumerate(ids.tolist()):
            if row not in self.seen and len(self.seen) < self.limit:
                self.seen.add(row)
                new.append(position)
        return new

    def add(self, rows: Rows) -> None:
        self.parts.append(rows)

    def drain(self) -> Rows:
        parts, self.parts, self.seen = self.parts, [], set()
        names = [name for name, part in vars(parts[0]).items() if part is not None]
        return Rows(**{name: torch.cat([getattr(part, name) for part in parts]) for name in names})
