"""Telling rows apart by their content, for a caller's own training loop, which gives no indices."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cgu_domainbed.adaptation.fitting import MOST_ROWS
from cgu_domainbed.methods import learner
from cgu_domainbed.rows import Batch

ODD = 0x2545F4914F6CDD1D  # Multiplying by it wraps around, and stirs the bits.
MOST_BYTES = 2**31  # Of the training rows that are kept: about 3,500 photos.


def fingerprints(*parts: Tensor) -> Tensor:
    """An id for each row. It is worked out on the rows' device, and only the ids come to the CPU."""
    rows = torch.cat([part.detach().reshape(len(part), -1).float() for part in parts], 1)
    stirred = rows.view(torch.int32).long() + (torch.arange(rows.shape[1], device=rows.device) << 32)
    for _ in range(2):
        stirred *= ODD
        stirred ^= stirred >> 29
    return (stirred.sum(1) >> 8).abs().cpu()


def _admit(ids: Tensor, seen: set[int], limit: int) -> list[int]:
    """The positions of the rows that are new, while there is room. They count as `seen` from now on."""
    new = []
    for position, row in enumerate(ids.tolist()):
        if row not in seen and len(seen) < limit:
            seen.add(row)
            new.append(position)
    return new


class DistinctRows:
    """The first distinct training rows. Repeats would inflate the evidence, and cross a held-out split."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._parts: list[list[Tensor]] = []

    def add(self, batch: Batch) -> None:
        if new := _admit(batch.ids, self._seen, min(learner.MOST_ROWS, MOST_BYTES // batch.x[0].nbytes)):
            self._parts.append(
                [part.detach()[new].cpu() for part in (batch.x, batch.y, batch.domain, batch.ids)]
            )

    def batches(self, device: torch.device) -> Iterator[Batch]:
        return (
            Batch(x.to(device), y.to(device), domain.to(device), ids) for x, y, domain, ids in self._parts
        )


class DistinctInputs:
    """The first distinct rows of one domain that fit in `most_bytes`. Repeats would overstate a link."""

    def __init__(self, like: Tensor, most_bytes: int) -> None:
        row_bytes = like.shape[1:].numel() * like.element_size()
        self._seen: set[int] = set()
        # One block, since joining batches would take the memory twice.
        self._block = torch.empty(
            (min(MOST_ROWS, most_bytes // row_bytes), *like.shape[1:]), dtype=like.dtype
        )

    @property
    def rows(self) -> Tensor:
        return self._block[: len(self._seen)]

    def add(self, x: Tensor) -> None:
        if len(x) and (kept := len(self.rows)) < len(self._block):
            new = _admit(fingerprints(x), self._seen, len(self._block))
            self._block[kept : kept + len(new)] = x.detach()[new]
