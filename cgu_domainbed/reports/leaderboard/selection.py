"""Ways to choose a hyperparameter draw and a step: DomainBed's three, and the last step.

Ties break as in the host: the earliest step, and the last draw. Unlike the host, NaN is never chosen.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cgu_domainbed.reports.leaderboard.summaries import Summary, summary_of
from cgu_domainbed.reports.leaderboard.sweep import Job
from cgu_domainbed.reports.phrases import counted

# The title of each, and what it does.
SELECTIONS = {
    "training-domain": (
        "Training-domain validation",
        "Step and hyperparameters are chosen on the validation splits of the training domains.",
    ),
    "last-step": (
        "Last step",
        "Every method is scored at its last step. Hyperparameters are chosen there, on the validation "
        "splits of the training domains.",
    ),
    "leave-one-out": (
        "Leave-one-domain-out cross-validation",
        "Step and hyperparameters are chosen by holding out each training domain in turn.",
    ),
    "oracle": (
        "Test-domain validation (oracle)",
        "Hyperparameters are chosen on the held-out domain itself, at the last step. "
        "These figures are optimistic, and do not measure domain generalisation.",
    ),
}


@dataclass(frozen=True)
class Choice:
    job: Job
    env: int  # the held-out domain that is scored
    checkpoint: int
    n_draws: int  # how many competed

    @property
    def step(self) -> int:
        return int(self.job.log["step"][self.checkpoint])

    @property
    def score(self) -> float:
        return float(self.job.scores(self.env, "in")[self.checkpoint])

    @cached_property
    def summary(self) -> Summary:
        return summary_of(self.job, self.step, self.env)


def choose(selection: str, jobs: list[Job], env: int, held_out: list[int]) -> Choice | str:
    """Choose among the jobs of one row and trial that hold out `env` as one of `held_out`, or say why not."""
    if not (own := [job for job in jobs if job.test_envs == held_out]):
        return f"no job holds out {'these domains' if len(held_out) > 1 else 'this domain alone'}"
    if not (finished := [job for job in own if job.finished]):
        states = Counter(job.state for job in own)
        return ", ".join(f"{counted(number, 'job')} left out: {state}" for state, number in states.items())
    pairs = {(job.draw, *job.test_envs): job for job in jobs if job.finished and len(job.test_envs) == 2}
    candidates, reason = [], "no checkpoint has a finite validation score"
    for job in finished:
        if selection == "leave-one-out":
            left_out = {other: pairs.get((job.draw, *sorted([env, other]))) for other in job.training_envs}
            if not all(left_out.values()):
                reason = "the jobs that hold out a pair of domains are incomplete, or were not run"
                continue
            scores = np.stack([_at_steps(job, pair, n) for n, pair in left_out.items() if pair], 1).mean(1)
        else:
            scores = job.scores(env, "out") if selection == "oracle" else job.validation()
        if selection in ("last-step", "oracle"):
            if not job.has_last_checkpoint:
                reason = "the record of the last checkpoint is damaged"
                continue
            scores[:-1] = np.nan
        if (valid := np.isfinite(scores)).any():
            best = int(np.where(valid, scores, -np.inf).argmax())
            candidates.append((scores[best], job.draw, job, best))
    if not candidates:
        return reason
    *_, job, best = max(candidates, key=lambda candidate: candidate[:2])
    return Choice(job, env, best, len(candidates))


def _at_steps(job: Job, pair: Job, env: int) -> np.ndarray:
    """The score of the `pair` job on `env`, at each checkpoint of `job`."""
    by_step = dict(zip(pair.log["step"].tolist(), pair.scores(env, "in").tolist(), strict=True))
    return np.array([by_step.get(step, np.nan) for step in job.log["step"].tolist()])
