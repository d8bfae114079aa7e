"""Telling rows apart. The host draws them with replacement, and does not say which it drew."""

import zlib

import torch
from torch import Tensor

from cgu_domainbed.adaptation.fitting import MOST_ROWS
from cgu_domainbed.rows import RowStore


def fingerprints(*parts: Tensor) -> Tensor:
    """An id for each row, from its content."""
    rows = torch.cat([part.detach().reshape(len(part), -1).float().cpu() for part in parts], 1).numpy()
    return torch.tensor([zlib.crc32(row) for row in rows])


class DistinctInputs:
    """The first distinct rows of one domain that fit in `most_bytes`. Repeats would overstate a link."""

    def __init__(self, like: Tensor, most_bytes: int) -> None:
        row_bytes = like.shape[1:].numel() * like.element_size()
        self._store = RowStore(min(MOST_ROWS, most_bytes // row_bytes))
        # One block, since joining batches would take the memory twice.
        self._block = torch.empty((self._store.limit, *like.shape[1:]), dtype=like.dtype)

    @property
    def rows(self) -> Tensor:
        return self._block[: len(self._store.seen)]

    def add(self, x: Tensor) -> None:
        if len(x) and (kept := len(self.rows)) < self._store.limit:
            new = self._store.admit(fingerprints(x))
            self._block[kept : kept + len(new)] = x.detach()[new]
