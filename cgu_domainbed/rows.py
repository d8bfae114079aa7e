"""Training rows: as they arrive in batches, and as the later stages keep them."""

from dataclasses import dataclass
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
    """The encoder's full features; none, where the latents are the columns."""
    y: Tensor
    """The likelihood's `features` of the targets."""
    domain: Tensor
    subject: Tensor
    """Rows of one subject, such as a patient, share a fold and count as one piece of evidence."""
    ids: Tensor

    @property
    def fold(self) -> Tensor:
        """From 0 to N_FOLDS − 1."""
        return self.subject % N_FOLDS

    @property
    def are_unlabelled(self) -> Tensor:
        """Those of the first fold, whose labels no encoder sees; all of them if there is none."""
        return (self.fold == 0) | (self.fold != 0).all()

    @property
    def independent(self) -> Tensor:
        """The place of each subject's first row, which is a random one, as the rows are in a random order."""
        return torch.from_numpy(np.sort(np.unique(self.subject, return_index=True)[1]))

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Tensor | slice) -> Self:
        return type(self)(*(part[index] for part in vars(self).values()))


def find_ids(known: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """The places of these ids among the sorted `known` ones, and whether they are there at all."""
    ids = ids.to(known.device).contiguous()
    places = torch.searchsorted(known, ids).clamp_max(len(known) - 1)
    return places, known[places] == ids


def shuffled_codes(codes: np.ndarray) -> np.ndarray:
    """Subjects renumbered at random, so that their folds follow no pattern in the table."""
    return np.random.default_rng(0).permutation(codes.max() + 1)[codes]
