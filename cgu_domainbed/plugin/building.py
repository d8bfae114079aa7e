"""Building one of our algorithms on the jobs that it depends on."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch

from cgu_domainbed.devices import find_device
from cgu_domainbed.errors import InputError
from cgu_domainbed.heads.validation import ROWS_A_PASS
from cgu_domainbed.methods.learner import AllRows, Learner
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.plugin.borrowing import LENDERS, Base, Lender, reads_features
from cgu_domainbed.plugin.featurizers import replayed
from cgu_domainbed.plugin.feed import each_row_once
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.plugin.lending import TRAINING_ROWS
from cgu_domainbed.plugin.members import Member
from cgu_domainbed.rows import Batch
from cgu_domainbed.sweeps.host_tasks import BASE, MEMBER_ROWS


class Lenders:
    """A job's base and members, if it has any. Without a `job`, a saved one is being opened again."""

    def __init__(self, job: Job | None, hparams: dict[str, Any]) -> None:
        self.job, self.reads_features = job, reads_features(hparams)
        base, members = None, []
        if declared := [name for name in (BASE, MEMBER_ROWS) if hparams.get(name)]:
            folders = (
                [name and job.folder.parent / name for name in job.lenders] if job else hparams.get(LENDERS)
            )
            if not (folders and any(folders)):
                raise InputError(f"Only `cgu sweep` sets the hparam {declared[0]}. See docs/sweeps.md.")
            base, *members = folders
        self.of_base = Lender(base) if base and (job or self.reads_features) else None
        self.of_members = [Lender(folder) for folder in members]
        for lender in filter(None, [self.of_base, *self.of_members]):
            if job:
                lender.require_same_data(job)

    def base(self) -> Base | None:
        return Base(self.of_base, self.job) if self.of_base and self.reads_features else None

    def members(self, learner: Any) -> list[Member]:
        return [Member(lender, self.job, learner) for lender in self.of_members]

    def prepare(self, learner: Learner, base: Base | None, members: Iterable[Any]) -> AllRows | None:
        """Leave the job only what its lenders have not done. Returns its training rows, if on tape."""
        job, device = self.job, find_device(None)
        assert job
        workers, shape = job.evaluation_workers or 0, job.dataset and job.dataset.input_shape
        if self.of_members:
            count = -(-ROWS_A_PASS // (len(job.feeds) * job.feeds[0].batch_size))
            some = [(batch.x, batch.y) for batch in islice(each_row_once(job.feeds, workers, device), count)]
            for member in members:
                member.measure(*map(torch.cat, zip(*some, strict=True)))
        if not self.of_base:
            return None
        if base:
            featurizer: Any = base.featurizer
            for feed in job.feeds:
                feed.convert(partial(base.dataset_of, device=device), workers)
        else:
            assert isinstance(learner, StagedLearner)
            featurizer, saved = learner.ivae.coder.trunk, self.of_base.saved["model_dict"]
            state = {name.removeprefix("learner."): value for name, value in saved.items()}
            learner.take_over(state, self.of_base.loan["model_dict"])
            for feed in job.feeds:
                feed.first_step = job.variables["start_step"] = learner.steps_taken
        tapes = {
            name: partial(replayed, tape, featurizer, shape)
            for name, tape in self.of_base.loan["tapes"].items()
        }
        training = tapes.pop(TRAINING_ROWS, None)
        job.replays = {} if self.of_members else dict(tapes)  # Members need the pictures themselves.
        if base or not training:
            return None

        def all_rows() -> Iterator[Batch]:
            for x, y, domain, *ids in training(device):
                yield Batch(x, y.to(device), domain.to(device), *ids)

        return all_rows
