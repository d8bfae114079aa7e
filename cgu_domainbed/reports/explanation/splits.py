"""Rows to examine a model on, grouped by what the model has seen of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.data.spellings import natural

VALUES_A_BATCH = 2**20


@dataclass(frozen=True)
class Photos:
    """The images behind a frozen backbone's features."""

    paths: Sequence[Path]
    backbone: str
    weights: str


@dataclass(frozen=True)
class Split:
    name: str
    trained_on: Literal["yes", "no", "not known"]
    rows: np.ndarray
    """The numbers that `read` and `photos.paths` know this split's rows by."""
    read: Callable[[np.ndarray], tuple[Any, Any]]
    """From row numbers to arrays: the model's inputs, and class numbers, quantities or None."""
    photos: Photos | None = None
    features: Sequence[str] = ()
    classes: Sequence[str] = ()
    """Names that the data know, and a DomainBed model does not."""
    is_of_training_domains: bool = False
    sites: np.ndarray | None = None
    """The domain's name for each number in `rows`, if it is known."""

    @property
    def is_held_out(self) -> bool:
        return self.trained_on == "no" and not self.is_of_training_domains

    @property
    def row_sites(self) -> np.ndarray:
        return np.full(len(self), "All rows", object) if self.sites is None else self.sites[self.rows]

    @property
    def site_names(self) -> list[str]:
        return sorted(set(self.row_sites.tolist()), key=natural)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[index])

    def inputs(self) -> Tensor:
        return torch.as_tensor(self.read(self.rows)[0])

    def batches(self, input_shape: tuple[int, ...]) -> Iterator[tuple[Tensor, Any]]:
        size = min(max(VALUES_A_BATCH // math.prod(input_shape), 1), 256)
        for start in range(0, len(self), size):
            x, y = self.read(self.rows[start : start + size])
            yield torch.as_tensor(x), y
