"""Our methods' rows in a caller's own training loop, which gives no indices. They are known by content."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from cgu_domainbed.adaptation import fitting
from cgu_domainbed.methods.learner import MOST_ROWS, Learner
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.rows import Batch

ODD = 0x2545F4914F6CDD1D  # Multiplying by it wraps around, and stirs the bits.
TRAINING_BYTES, UNLABELLED_BYTES = 2**31, 2**29  # The most that are kept: about 3,500 photos, and 890.


def fingerprints(*parts: Tensor) -> Tensor:
    """An id for each row. It is worked out on the rows' device, and only the ids come to the CPU."""
    rows = torch.cat([part.detach()[..., None].flatten(1).float() for part in parts], 1)
    stirred = rows.view(torch.int32).long() + (torch.arange(rows.shape[1], device=rows.device) << 32)
    for _ in range(2):
        stirred *= ODD
        stirred ^= stirred >> 29
    return (stirred.sum(1) >> 8).abs().cpu()


class Distinct:
    """The first distinct rows that fit. Repeats would inflate the evidence, and cross a held-out split."""

    def __init__(self, most_rows: int, most_bytes: int) -> None:
        self.most_rows, self.most_bytes = most_rows, most_bytes
        self.seen: set[int] = set()
        self.batches: list[list[Tensor]] = []

    def add(self, ids: Tensor, x: Tensor, *others: Tensor) -> None:
        room, new = min(self.most_rows, self.most_bytes // (x.shape[1:].numel() * x.element_size())), []
        for position, row in enumerate(ids.tolist()):
            if row not in self.seen and len(self.seen) < room:
                self.seen.add(row)
                new.append(position)
        if new or not self.batches:
            self.batches.append([part.detach().cpu()[new] for part in (ids, x, *others)])


class Drawn:
    """Does what a job's `Feeds` do, with the rows that `update` is given."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.rows = Distinct(MOST_ROWS if isinstance(learner, StagedLearner) else 0, TRAINING_BYTES)
        self.unlabelled: dict[int, Distinct] = {}

    def batch(self, x: Tensor, y: Tensor, domain: Tensor, unlabeled: Sequence[Tensor]) -> Batch:
        self.rows.add(ids := fingerprints(x, y, domain), x, y, domain)
        for position, inputs in enumerate(map(self.learner.shaped, unlabeled)):
            empty = Distinct(fitting.MOST_ROWS, UNLABELLED_BYTES // len(unlabeled))
            self.unlabelled.setdefault(position, empty).add(fingerprints(inputs), inputs)
        return Batch(x, y, domain, ids)

    def all_rows(self, device: torch.device) -> Iterator[Batch]:
        for ids, x, y, domain in self.rows.batches:
            yield Batch(x.to(device), y.to(device), domain.to(device), ids)

    def unlabelled_inputs(self) -> Iterator[Iterable[Tensor]]:
        return ([x for _, x in kept.batches] for kept in self.unlabelled.values())
