"""Training rows for our methods, known by their index.

The host draws rows with replacement and augments them, and does not say which it drew. Repeats would inflate
the evidence for edges, and put one photo on both sides of a held-out split.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from domainbed.lib import misc
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Subset, default_collate

from cgu_domainbed.methods.learner import MOST_ROWS
from cgu_domainbed.rows import Batch

ID_STRIDE = 10**12  # Between two domains' ids. A multiple of the number of folds, so that those are even.


@dataclass(eq=False)
class Feed(Dataset):
    """One training domain. Its item n is the batch of step n, which depends on nothing but n and the seed."""

    split: Any
    unaugmented: Any
    weights: Tensor | None
    batch_size: int
    workers: int
    seed: int
    subjects: Tensor | None = None
    """Of the split's rows, if they repeat."""
    first_step: int = 0
    latest: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    """The indices of the batch that was handed out last."""

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor, Tensor]:
        with torch.random.fork_rng(devices=[]):  # Augmentation draws from the global stream.
            torch.default_generator.manual_seed(misc.seed_hash(self.seed, step))
            if self.weights is None:
                indices = torch.randint(len(self.split), (self.batch_size,))
            else:
                indices = self.weights.multinomial(self.batch_size, replacement=True)
            x, y = default_collate([self.split[index] for index in indices.tolist()])
        return x, y, indices

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        steps = range(self.first_step, sys.maxsize)
        for x, y, indices in _loader(self, self.workers, batch_size=None, sampler=steps):
            self.latest = indices
            yield x, y

    def keep_first(self, count: int) -> None:
        rows = range(min(count, len(self.split)))
        self.split, self.unaugmented = Subset(self.split, rows), Subset(self.unaugmented, rows)
        self.weights, self.subjects = (v if v is None else v[:count] for v in (self.weights, self.subjects))

    def convert(self, whole: Callable[[DataLoader], Dataset], workers: int) -> None:
        """From now on the rows are those that `whole` makes of the unaugmented ones, and holds in memory."""
        self.split = self.unaugmented = whole(_loader(self.unaugmented, workers, batch_size=64))
        self.workers = 0


def latest_ids(feeds: Sequence[Feed]) -> Tensor:
    """Of the rows of the current step. The host has shuffled each split, so an index is as good as random."""
    return torch.cat([feed.latest + domain * ID_STRIDE for domain, feed in enumerate(feeds)])


def latest_subjects(feeds: Sequence[Feed]) -> Tensor | None:
    parts = [feed.subjects[feed.latest] for feed in feeds if feed.subjects is not None]
    return torch.cat(parts) if parts else None


def each_row_once(feeds: Sequence[Feed], workers: int, device: torch.device) -> Iterator[Batch]:
    """Unaugmented, in a random order. Past the limit, the largest domains give up rows."""
    sizes = torch.tensor([len(feed.unaugmented) for feed in feeds])
    domain = torch.arange(len(feeds)).repeat_interleave(sizes)
    index = torch.cat([torch.arange(size) for size in sizes.tolist()])
    chosen = index.argsort(stable=True)[:MOST_ROWS]
    chosen = chosen[torch.randperm(len(chosen), generator=torch.Generator().manual_seed(feeds[0].seed))]
    batches = chosen.split(feeds[0].batch_size * len(feeds))
    rows: Dataset = torch.utils.data.ConcatDataset([feed.unaugmented for feed in feeds])
    subjects = [feed.subjects for feed in feeds if feed.subjects is not None]
    ids = index + domain * ID_STRIDE
    subject = torch.cat(subjects) if subjects else ids
    loader = _loader(rows, workers, batch_sampler=[batch.tolist() for batch in batches])
    for batch, (x, y) in zip(batches, loader, strict=True):
        yield Batch(x.to(device), y.to(device), domain[batch].to(device), ids[batch], subject[batch])


def inputs_of(split: Any, most_rows: int, batch_size: int, workers: int) -> Iterator[Tensor]:
    """A split's first inputs, each once, without their labels."""
    rows = range(min(len(split), most_rows))
    return (x for x, _ in _loader(split, workers, batch_size=batch_size, sampler=rows))


def _loader(rows: Any, workers: int, **order: Any) -> DataLoader:
    return DataLoader(rows, num_workers=workers, generator=torch.Generator(), **order)
