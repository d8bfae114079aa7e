"""Our methods' rows in a job, known by their index.

The host draws rows with replacement and augments them, and does not say which it drew. Repeats would inflate
the evidence for edges, and put one photo on both sides of a held-out split.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import torch
from domainbed.lib import misc
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, default_collate

from cgu_domainbed.adaptation import fitting
from cgu_domainbed.methods.learner import MOST_ROWS
from cgu_domainbed.plugin.datasets.base import PluginDataset
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.rows import Batch

ID_STRIDE = 10**12  # Between two domains' ids. A multiple of the number of folds, so that those are even.
PILOT_ROWS = 256  # Of each training domain.
PASS_BATCH = 64  # That of the host's evaluation, so it fits wherever the job does.


@dataclass(eq=False)
class Feed(Dataset):
    """One training domain. Its item n is the batch of step n, which depends on nothing but n and the seed."""

    split: Any
    unaugmented: Any
    weights: Tensor | None
    subjects: Tensor | None  # Of the split's rows, if they repeat.
    batch_size: int
    seed: int
    latest: Any = None  # The indices of the batch that was handed out last.

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor, Tensor]:
        with torch.random.fork_rng(devices=[]):  # Augmentation draws from the global stream.
            torch.default_generator.manual_seed(misc.seed_hash(self.seed, step))
            if self.weights is None:
                indices = torch.randint(len(self.split), (self.batch_size,))
            else:
                indices = self.weights.multinomial(self.batch_size, replacement=True)
            x, y = default_collate([self.split[index] for index in indices.tolist()])
        return x, y, indices


class Feeds:
    """Takes the place of the host's training loaders. `unaugmented` holds the dataset's domains."""

    def __init__(self, job: Job, unaugmented: Any) -> None:
        self.job, self.twins = job, list(zip(job.dataset, unaugmented, strict=True))
        self.domains: list[Feed] = []
        self.unlabelled: list[Any] = []  # Each held-out domain's unlabelled split.
        self.first_step = 0  # The steps before it were taken by an earlier job, and get empty batches.
        self.are_features = False

    def add(self, split: Any, weights: Tensor | None, batch_size: int, workers: int) -> Iterator[Any]:
        """Add a training domain. Returns its batches."""
        dataset, domain = self.job.dataset, split.underlying_dataset
        plain = next((twin for other, twin in self.twins if other is domain), domain)
        rows, subjects = split.keys[: PILOT_ROWS if self.job.is_pilot else None], None
        if isinstance(dataset, PluginDataset) and dataset.subjects:
            subjects = torch.from_numpy(dataset.subjects[dataset.datasets.index(domain)][rows])
        weights = None if weights is None else weights[: len(rows)]
        seed = misc.seed_hash(torch.initial_seed(), len(self.domains))
        feed = Feed(Subset(domain, rows), Subset(plain, rows), weights, subjects, batch_size, seed)
        self.domains.append(feed)
        return self._batches(feed, workers)

    def _batches(self, feed: Feed, workers: int) -> Iterator[Any]:
        yield from repeat((torch.empty(0), torch.empty(0)), self.first_step)
        steps = range(self.first_step, sys.maxsize)
        for x, y, indices in self._loader(feed, workers, batch_size=None, sampler=steps):
            feed.latest = indices
            yield x, y

    def batch(self, x: Tensor, y: Tensor, domain: Tensor, unlabeled: Any) -> Batch:
        """Of the current step. The host has shuffled each split, so an index is as good as random."""
        ids = torch.cat([feed.latest + place * ID_STRIDE for place, feed in enumerate(self.domains)])
        subjects = [feed.subjects[feed.latest] for feed in self.domains if feed.subjects is not None]
        return Batch(x, y, domain, ids, torch.cat(subjects) if subjects else None)

    def all_rows(self, device: torch.device) -> Iterator[Batch]:
        """Each once, unaugmented, in a random order. Past the limit, the largest domains give up rows."""
        feeds = self.domains
        sizes = torch.tensor([len(feed.unaugmented) for feed in feeds])
        domain = torch.repeat_interleave(sizes)
        index = torch.cat([torch.arange(size) for size in sizes.tolist()])
        chosen = index.argsort(stable=True)[:MOST_ROWS]
        chosen = chosen[torch.randperm(len(chosen), generator=torch.Generator().manual_seed(feeds[0].seed))]
        batches = chosen.split(feeds[0].batch_size * len(feeds))
        ids = index + domain * ID_STRIDE
        subject = torch.cat([feed.subjects for feed in feeds if feed.subjects is not None] or [ids])
        rows: Dataset = ConcatDataset([feed.unaugmented for feed in feeds])
        loader = self._loader(rows, self.job.workers, batch_sampler=[batch.tolist() for batch in batches])
        for batch, (x, y) in zip(batches, loader, strict=True):
            yield Batch(x.to(device), y.to(device), domain[batch].to(device), ids[batch], subject[batch])

    def unlabelled_inputs(self) -> Iterator[Iterable[Tensor]]:
        """For each held-out domain, batches of its first inputs."""
        for split in self.unlabelled:
            rows = range(min(len(split), fitting.MOST_ROWS))
            yield (x for x, _ in self._loader(split, 0, batch_size=PASS_BATCH, sampler=rows))

    def convert(self, features: Callable[[Tensor], Tensor]) -> None:
        """From now on the inputs are these features of the unaugmented ones, held in memory."""
        for feed in self.domains:
            batches = self._loader(feed.unaugmented, self.job.workers, batch_size=PASS_BATCH)
            parts = zip(*((features(x).cpu(), y) for x, y in batches), strict=True)
            feed.split = feed.unaugmented = torch.utils.data.TensorDataset(*map(torch.cat, parts))
        self.are_features = True

    def _loader(self, rows: Any, workers: int | None, **order: Any) -> DataLoader:
        workers = 0 if self.are_features else workers or 0
        return DataLoader(rows, num_workers=workers, generator=torch.Generator(), **order)
