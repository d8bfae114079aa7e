"""What every method shares. DomainBed's `update` drives `step`, and an estimator drives `fit`."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from cgu_domainbed.errors import InputError
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.latent.scaling import RunningScaler
from cgu_domainbed.likelihoods import Categorical, Gaussian, Likelihood
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Batch
from cgu_domainbed.settings import BaseSettings

FORMAT_VERSION = 1
MOST_ROWS = 60_000  # That the stages after the first look at.
MOST_CLASSES = 500
MOST_DOMAINS = 100


@dataclass(frozen=True)
class Problem:
    input_shape: tuple[int, ...]
    likelihood: Likelihood
    n_domains: int

    def __post_init__(self) -> None:
        if not 1 <= self.n_domains <= MOST_DOMAINS:
            raise InputError(
                f"There are {self.n_domains} training domains; there must be 1 to {MOST_DOMAINS}. "
                "A domain is a source of many rows, such as a site, and not an ID."
            )
        if self.likelihood.size > MOST_CLASSES:
            raise InputError(
                f"There are {self.likelihood.size} classes or targets; the limit is {MOST_CLASSES}. "
                "If the target is a quantity, use regression."
            )


class Learner(nn.Module):
    """A method trains a network on batches, may then collect rows, and finishes in the last step.

    The whole model is in `state_dict()`, as tensors whose shapes the settings fix.
    """

    name: ClassVar[str]
    settings_type: ClassVar[type[BaseSettings]] = BaseSettings
    uses_domains: ClassVar[bool] = True

    def __init__(self, problem: Problem, settings: BaseSettings, seed: int, pretrained: bool = True) -> None:
        """`pretrained=False` skips a backbone's download, when saved weights are about to be loaded."""
        super().__init__()
        self.problem, self.likelihood, self.settings = problem, problem.likelihood, settings
        self.noise = Noise(seed)
        self.targets = RunningScaler((self.likelihood.size,), "column")
        self.findings: dict[str, Any] = {}
        self.steps_taken = 0
        self._optimiser: torch.optim.Optimizer | None = None
        with self.noise.initialising():
            self.build(pretrained)

    def build(self, pretrained: bool) -> None:
        """Create the networks."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The training loss, and figures to log. `batch.y` holds the likelihood's standardised features."""
        raise NotImplementedError

    def collect(self, batch: Batch) -> None:
        """See a batch after the networks have stopped training."""

    def finish(self, progress: bool = False) -> None:
        """Complete the model from what was collected."""

    def infer(self, x: Tensor) -> Prediction:
        """The prediction of standardised targets."""
        raise NotImplementedError

    @property
    def collection_share(self) -> float:
        return 0.0

    @property
    def training_steps(self) -> int:
        steps = self.settings.steps
        return steps - math.ceil(self.collection_share * steps)

    @property
    def device(self) -> torch.device:
        return self.targets.count.device

    def step(self, batch: Batch) -> dict[str, float]:
        """One of `settings.steps` steps. Any further ones change nothing."""
        log = {}
        if self.steps_taken < self.training_steps:
            log = self._train(batch)
        elif self.steps_taken < self.settings.steps:
            self.collect(self._prepared(batch))
        self.steps_taken += 1
        if self.steps_taken == self.settings.steps:
            self.finish()
        return log

    def fit(self, x: Any, y: np.ndarray, domain: np.ndarray, progress: bool = False) -> Self:
        """Take the remaining steps on arrays. `x` only needs to give rows for an array of indices."""
        ids = torch.from_numpy(np.random.default_rng(0).permutation(len(y)))

        def batch(rows: Tensor) -> Batch:
            parts = (torch.as_tensor(np.array(part[rows.numpy()])) for part in (x, y, domain))
            return Batch(*(part.to(self.device) for part in parts), ids[rows])  # type: ignore[call-arg]

        size = self.settings.batch_size * min(self.problem.n_domains, 4)
        for _ in stage(range(self.steps_taken, self.training_steps), "training the encoder", progress):
            self._train(batch(self.noise.integers(len(y), size)))
            self.steps_taken += 1
        if self.collection_share:
            for rows in stage(ids.argsort()[:MOST_ROWS].split(size), "encoding", progress):
                self.collect(self._prepared(batch(rows)))
        self.steps_taken = self.settings.steps
        self.finish(progress)
        return self

    @torch.no_grad()
    def predict(self, x: Tensor, dtype: torch.dtype = torch.float32) -> Prediction:
        """The prediction in the targets' own units. It depends on nothing but the row and the model."""
        _require_finite(x, "inputs")
        if x.shape[1:].numel() != math.prod(self.problem.input_shape):
            raise InputError(
                f"The inputs have shape {tuple(x.shape[1:])}, but the model takes {self.problem.input_shape}."
            )
        prediction = self.infer(x.reshape(len(x), *self.problem.input_shape))
        centre, scale = self.targets.centre.to(dtype), self.targets.scale.to(dtype)
        units = scale.log().sum()  # A differential entropy grows with the unit; for classes the scale is 1.
        return replace(
            prediction,
            parameters=self.likelihood.rescale(prediction.parameters, centre, scale),
            total=prediction.total + units,
            aleatoric=prediction.aleatoric + units,
        )

    def _prepared(self, batch: Batch, observe: bool = False) -> Batch:
        _require_finite(batch.x, "inputs")
        _require_finite(batch.y, "targets")
        y = self.likelihood.features(batch.y)
        if observe and not self.likelihood.discrete:
            self.targets.observe(y)
        return replace(batch, y=self.targets(y))

    def _train(self, batch: Batch) -> dict[str, float]:
        with torch.enable_grad():
            loss, log = self.loss(self._prepared(batch, observe=True))
        if not loss.isfinite():
            raise InputError(
                f"The loss is not finite at step {self.steps_taken}. "
                "Lower lr, or check the data for extreme values."
            )
        optimiser = self._optimiser = self._optimiser or self._new_optimiser()
        # Full speed, then down to zero over the last third.
        pace = min(1.0, 3 * (1 - self.steps_taken / self.training_steps))
        for group in optimiser.param_groups:
            group["lr"] = pace * group["full_lr"]
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if self.steps_taken + 1 == self.training_steps:
            optimiser.zero_grad()
            self._optimiser = None
        return {name: value.item() for name, value in ({"loss": loss} | log).items()}

    def _new_optimiser(self) -> torch.optim.Optimizer:
        # Built at the first step, once the host has moved the model to its device.
        rates = {False: self.settings.lr, True: self.settings.backbone_lr}
        groups = [
            {"params": chosen, "full_lr": rate}
            for pretrained, rate in rates.items()
            if (chosen := [p for name, p in self.named_parameters() if (".backbone." in name) == pretrained])
        ]
        return torch.optim.AdamW(groups, weight_decay=self.settings.weight_decay, fused=True)

    def get_extra_state(self) -> Tensor:
        """What it takes to build this model again, and what it found, as the bytes of a JSON object."""
        description = {
            "format_version": FORMAT_VERSION,
            "method": self.name,
            "input_shape": self.problem.input_shape,
            "discrete": self.likelihood.discrete,
            "n_outputs": self.likelihood.size,
            "n_domains": self.problem.n_domains,
            "settings": self.settings.to_dict(),
            "steps_taken": self.steps_taken,
            "findings": self.findings,
        }
        return torch.tensor(list(json.dumps(description).encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        description = read_description(state)
        self.steps_taken, self.findings = description["steps_taken"], description["findings"]


def read_description(state: Tensor) -> dict[str, Any]:
    description = json.loads(state.cpu().numpy().tobytes())
    if description["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"This model has format version {description['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade cgu-domainbed."
        )
    return description


def described_problem(description: dict[str, Any]) -> Problem:
    likelihood = (Categorical if description["discrete"] else Gaussian)(description["n_outputs"])
    return Problem(tuple(description["input_shape"]), likelihood, description["n_domains"])


def stage(work: Iterable[Any], name: str, progress: bool) -> Iterable[Any]:
    """A progress bar for one stage."""
    return tqdm(work, desc=f"{name:<22}", disable=not progress, ncols=88)


def _require_finite(values: Tensor, what: str) -> None:
    if not values.sum().isfinite():
        raise InputError(f"The {what} hold NaN or infinity. Remove or fill those values.")
