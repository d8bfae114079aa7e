"""The data that a study trains and scores on, and the lines that it reports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from cgu_domainbed.data.digits.coloured import Domain
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.methods.learner import Learner, Problem

TRAINING_ROWS = 20_000  # A domain, as DomainBed's split leaves them.

Lines = Iterator[tuple[str, str, dict[str, float]]]
"""Each is a table's name, a row's label, and the row's figures by column."""
SomeLearner = TypeVar("SomeLearner", bound=Learner)


@dataclass(frozen=True)
class Split:
    x: np.ndarray
    y: np.ndarray
    domain: np.ndarray
    in_domain: Domain
    held_out: Domain
    seed: int

    @classmethod
    def of(cls, domains: Sequence[Domain], seed: int, scored: int = 10_000) -> "Split":
        """Hold out the last of three domains. Each accuracy is taken on `scored` rows."""
        *training, (x, y) = domains

        def joined(rows: slice) -> Any:
            return tuple(
                np.concatenate([part[rows] for part in parts]) for parts in zip(*training, strict=True)
            )

        spare = joined(slice(TRAINING_ROWS, TRAINING_ROWS + scored // 2))
        domain = np.repeat([0, 1], TRAINING_ROWS)
        return cls(*joined(slice(TRAINING_ROWS)), domain, spare, (x[:scored], y[:scored]), seed)

    def learner(self, learner_type: type[SomeLearner], **settings: Any) -> SomeLearner:
        problem = Problem(self.x.shape[1:], Categorical(int(self.y.max()) + 1), 2)
        return learner_type(problem, learner_type.settings_type.from_mapping(settings), self.seed)

    def fit(self, learner: SomeLearner) -> SomeLearner:
        return learner.fit(self.x, self.y, self.domain)

    def scores(self, learner: Learner) -> dict[str, float]:
        return {"In-domain": accuracy(learner, self.in_domain), "Held-out": accuracy(learner, self.held_out)}


def accuracy(learner: Learner, rows: Domain) -> float:
    x, y = rows
    logits = torch.cat([learner.predict(part).parameters for part in torch.from_numpy(x).split(128)])
    return 100 * float((logits.argmax(1).numpy() == y).mean())
