"""What every method shares. DomainBed's `update` drives `step`, and an estimator drives `fit`."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from cgu_domainbed.adaptation.fitting import Adaptation, unadapted
from cgu_domainbed.declaration import CUSTOM
from cgu_domainbed.devices import explaining_memory
from cgu_domainbed.encoders.choice import choose_encoder
from cgu_domainbed.encoders.scaling import RunningScaler
from cgu_domainbed.errors import InputError
from cgu_domainbed.findings import Findings
from cgu_domainbed.fitted import outline, rebuilt
from cgu_domainbed.formats import DESCRIPTION_KEY, migrated, read_description, write_description
from cgu_domainbed.heads.uncertainty import Prediction
from cgu_domainbed.likelihoods import PlainGaussian
from cgu_domainbed.problem import Problem
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Batch, shuffled_codes
from cgu_domainbed.settings import BaseSettings

MOST_ROWS = 60_000  # That the stages after the first look at.
AllRows = Callable[[], Iterable[Batch]]
"""Gives each training row once, unaugmented and in a random order."""
Losses = tuple[Tensor, dict[str, Tensor]]


class Learner(nn.Module):
    """A method trains a network on batches, and finishes in the last step.

    The whole model is in `state_dict()`, as tensors.

    Attributes:
        settings: The values in use: none is left to the recipe, and the encoder is not `auto`.
        as_given: What the caller gave for those that were settled here.
        recent: What training keeps of its recent steps. It is no part of the model.
    """

    name: ClassVar[str]
    settings_type: ClassVar[type[BaseSettings]] = BaseSettings
    uses_domains: ClassVar[bool] = True
    reads_columns: ClassVar[bool] = False
    """Whether the method can take a table's columns as its latents."""
    fitted_parts: ClassVar[tuple[str, ...]] = ()
    """The attributes to which training gives a `Fitted` part."""

    def __init__(self, problem: Problem, settings: BaseSettings, seed: int, pretrained: bool = True) -> None:
        """`pretrained=False` skips a backbone's download, when saved weights are about to be loaded."""
        super().__init__()
        self.problem, self.likelihood = problem, problem.likelihood
        self.settings = self._settled(settings)
        if settings.class_balanced and not self.likelihood.discrete:
            raise InputError("This is a regression, so class_balanced must be false.")
        used = self.settings.to_dict()
        self.as_given = {name: value for name, value in settings.to_dict().items() if value != used[name]}
        if used.get("head_loss") == "likelihood" and not self.likelihood.discrete:
            self.likelihood = PlainGaussian(self.likelihood.size)
        self.noise = Noise(seed)
        self.targets = RunningScaler((self.likelihood.size,), "column")
        self.findings: Findings = {}
        self.steps_taken = 0
        self.recent: list[Tensor] = []
        with self.noise.initialising():
            self.build(pretrained)

    def build(self, pretrained: bool) -> None:
        """Create the networks."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Losses:
        """The training loss, and figures to log. `batch.y` holds the likelihood's standardised features."""
        raise NotImplementedError

    def finish(self, progress: bool = False) -> None:
        """Complete the model."""

    def infer(self, x: Tensor, quickly: bool = False) -> Prediction:
        """The prediction of standardised targets."""
        raise NotImplementedError

    def adaptation_to(self, batches: Iterable[Tensor], class_frequencies: bool = False) -> Adaptation:
        """What one domain's unlabelled inputs teach the model as it was trained. It stays as it is."""
        if class_frequencies:
            raise InputError(
                f"{self.name} cannot learn class frequencies again. Use CGUBayes, CGUBayesPlusPlus or CMBRL."
            )
        return unadapted("nothing_cut", sum(len(self.shaped(x)) for x in batches))

    def use(self, adaptation: Adaptation | None) -> None:
        """Predict with this adaptation from now on, in place of any other; with None, as trained."""
        self.findings.pop("adaptation", None)
        if adaptation:
            self.findings["adaptation"] = adaptation.findings

    @property
    def training_steps(self) -> int:
        return self.settings.steps

    @property
    def is_finished(self) -> bool:
        return self.steps_taken >= self.settings.steps

    @property
    def device(self) -> torch.device:
        return self.targets.count.device

    def train(self, mode: bool = True) -> Self:
        # Only a training step leaves this mode, whichever the host sets. So a row's features are its own.
        return super().train(False)

    @explaining_memory()
    def step(self, batch: Batch, all_rows: AllRows, progress: bool = False) -> dict[str, float]:
        """One of `settings.steps` steps. The last finishes the model, and any more change nothing."""
        log = self._train(batch) if self.steps_taken < self.training_steps else {}
        self.steps_taken += 1
        if self.steps_taken == self.settings.steps:
            vars(self).pop("_optimiser", None)
            self.finish(progress)
            self.recent = []
        return log

    def training_state(self) -> dict[str, Any]:
        """What it takes, beside `state_dict()`, to go on training exactly as if never stopped."""
        noise = self.noise.generator.get_state()
        return {"optimiser": self._optimiser.state_dict(), "noise": noise, "recent": list(self.recent)}

    def load_training_state(self, state: dict[str, Any]) -> None:
        """Call it after `load_state_dict`, with the model on its device."""
        self.noise.generator.set_state(state["noise"])
        self.recent = [each.to(self.device) for each in state.get("recent", [])]
        if saved := state["optimiser"]:
            # The moments alone: the groups follow from the model, and each step sets their rates.
            self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": saved["state"]})

    def fit(
        self,
        x: Any,
        y: np.ndarray,
        domain: np.ndarray,
        progress: bool = False,
        subjects: np.ndarray | None = None,
    ) -> Self:
        """Take the remaining steps on arrays. `x` only needs to give rows for an array of indices.

        `subjects` numbers each row's subject from 0, if rows repeat.
        """
        ids = torch.from_numpy(shuffled_codes(np.arange(len(y))))
        subject = ids if subjects is None else torch.from_numpy(shuffled_codes(subjects))
        size, last = self.settings.batch_size * min(self.problem.n_domains, 4), self.settings.steps - 1
        draw: Callable[[], Tensor] = partial(self.noise.integers, len(y), size)
        if self.settings.class_balanced:
            weights = torch.from_numpy(1 / np.bincount(y)[y])
            draw = partial(weights.multinomial, size, replacement=True, generator=self.noise.generator)

        def batch(rows: Tensor) -> Batch:
            arrays = (np.array(part[rows.numpy()]) for part in (x, y, domain))
            inputs, targets, domains = (torch.as_tensor(part).to(self.device) for part in arrays)
            return Batch(inputs, targets, domains, ids[rows], subject[rows])

        def all_rows() -> Iterator[Batch]:
            return map(batch, ids.argsort()[:MOST_ROWS].split(size))

        for _ in stage("training the encoder", progress, min(self.training_steps, last) - self.steps_taken):
            self.step(batch(draw()), all_rows)
        self.steps_taken = last
        self.step(batch(draw()), all_rows, progress)
        return self

    @torch.no_grad()
    def predict(self, x: Tensor, dtype: torch.dtype = torch.float32, quickly: bool = False) -> Prediction:
        """The prediction in the targets' own units. It depends on nothing but the row and the model.

        `quickly` skips `head_epistemic` where the weights do not need it.
        """
        prediction = self.infer(self.shaped(x), quickly)
        centre, scale = self.targets.centre.to(dtype), self.targets.scale.to(dtype)
        units = scale.log().sum()  # A differential entropy grows with the unit; for classes the scale is 1.
        return replace(
            prediction,
            parameters=self.likelihood.rescale(prediction.parameters, centre, scale),
            total=prediction.total + units,
            aleatoric=prediction.aleatoric + units,
        )

    def shaped(self, x: Tensor) -> Tensor:
        """Rows to predict, checked, in the shape that the model takes."""
        _require_finite(x, "inputs")
        if x.shape[1:].numel() != math.prod(self.problem.input_shape):
            raise InputError(
                f"The inputs have shape {tuple(x.shape[1:])}, but the model takes {self.problem.input_shape}."
            )
        return x.reshape(len(x), *self.problem.input_shape)

    def _settled(self, settings: BaseSettings) -> BaseSettings:
        """The settings with nothing left open. They must suit what the user knows of the problem."""
        used = {name: settings.resolved(name) for name in settings.rules()}
        encoder = choose_encoder(settings, self.problem.input_shape, self.reads_columns)
        if (self.problem.causes or self.problem.shortcuts) and not encoder.names_columns:
            raise InputError(
                f"`causes` and `shortcuts` name columns, which the {encoder.name} encoder mixes. "
                "Set encoder='columns', or leave them out."
                if self.reads_columns
                else f"{self.name} mixes the columns, so it cannot obey `causes` or `shortcuts`. "
                "Use CGUBayes, CGUBayesPlusPlus or CMBRL, or leave them out."
            )
        if encoder.name != CUSTOM:
            used["encoder"] = encoder.name
        if "reconstruct" in used and not encoder.is_pretrained:
            used["reconstruct"] = "pixels"  # The inputs, whatever they are.
        if encoder.names_columns:
            used["supervision"] = 0.0  # There is nothing for labels to shape.
        return replace(settings, **used)

    def checked(self, batch: Batch) -> Batch:
        """With the likelihood's features as targets."""
        _require_finite(batch.x, "inputs")
        _require_finite(batch.y, "targets")
        return replace(batch, y=self.likelihood.features(batch.y))

    def _train(self, batch: Batch) -> dict[str, float]:
        batch = self.checked(batch)
        if not self.likelihood.discrete:
            self.targets.observe(batch.y)
        try:
            super().train(not self.settings.freeze_bn)
            with torch.enable_grad():
                loss, log = self.loss(replace(batch, y=self.targets(batch.y)))
        finally:
            self.eval()
        rates = [self._rate(group["full_lr"]) for group in self._optimiser.param_groups]
        descend(self._optimiser, loss, rates)
        return {name: value.item() for name, value in ({"loss": loss} | log).items()}

    def _rate(self, full: float) -> float:
        """Full speed, then down to zero over the last third."""
        return full * min(1.0, 3 * (1 - self.steps_taken / self.training_steps))

    @cached_property
    def _optimiser(self) -> torch.optim.Optimizer:
        # Built at the first step, once the host has moved the model to its device.
        def treatment(named: tuple[str, Tensor]) -> tuple[float, float]:
            # A decoder's and a prior's gradients are so small that a penalty would erase them.
            is_generative = not {"decoder", "prior"}.isdisjoint(parts := named[0].split("."))
            rate = self.settings.backbone_lr if "backbone" in parts else self.settings.lr
            return rate, 0.0 if is_generative else self.settings.weight_decay

        ordered = sorted(self.named_parameters(), key=lambda named: ".backbone." in named[0])
        groups = [
            {"params": [parameter for _, parameter in run], "full_lr": rate, "weight_decay": decay}
            for (rate, decay), run in groupby(ordered, treatment)
        ]
        return torch.optim.Adam(groups, fused=True)

    def get_extra_state(self) -> Tensor:
        """What it takes to build this model again, and what it found."""
        return write_description(
            {
                "method": self.name,
                **self.problem.to_dict(),
                "settings": self.settings.to_plain(),
                "as_given": self.as_given,
                "steps_taken": self.steps_taken,
                "findings": self.findings,
                "parts": {name: outline(getattr(self, name)) for name in self.fitted_parts},
            }
        )

    def set_extra_state(self, state: Tensor) -> None:
        description = read_description(state)
        self.steps_taken, self.findings = description["steps_taken"], description["findings"]

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # Here, and not only in `load`, since DomainBed's users call `load_state_dict` themselves.
        if prefix + DESCRIPTION_KEY in state_dict:
            ours = [name for name in state_dict if name.startswith(prefix)]
            state = migrated({name.removeprefix(prefix): state_dict.pop(name) for name in ours})
            state_dict.update({prefix + name: value for name, value in state.items()})
            # What the caller left open may have been settled otherwise when the model was saved.
            saved, own = read_description(state[DESCRIPTION_KEY])["settings"], self.settings.to_dict()
            left_open = *self.as_given, "encoder", "class_balanced"
            if used := {name: saved[name] for name in left_open if saved[name] not in (own[name], CUSTOM)}:
                self.settings = replace(self.settings, **used)
                with self.noise.initialising():
                    self.build(pretrained=False)
                self.to(self.device)
            self._rebuild_parts(state)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _rebuild_parts(self, state: Mapping[str, Tensor]) -> None:
        outlines = read_description(state[DESCRIPTION_KEY])["parts"]
        given = {"likelihood": self.likelihood, "head": vars(self.settings).get("head")}
        for name in self.fitted_parts:
            part = rebuilt(outlines.get(name), name, state, given)
            setattr(self, name, part and part.to(self.device))


def descend(optimiser: torch.optim.Optimizer, loss: Tensor, rates: list[float]) -> None:
    """One step down the loss, at a learning rate for each of the optimiser's groups."""
    if not loss.isfinite():
        raise InputError("The loss is not finite. Lower lr, or check the data for extreme values.")
    for group, rate in zip(optimiser.param_groups, rates, strict=True):
        group["lr"] = rate
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()


def stage(name: str, progress: bool, steps: int = 1) -> Iterable[int]:
    """The steps of one stage, under a progress bar."""
    return tqdm(range(steps), desc=f"{name:<22}", disable=not progress, ncols=88)


def _require_finite(values: Tensor, what: str) -> None:
    # The sum is quick, but can overflow where no value does.
    if not values.sum().isfinite() and not values.isfinite().all():
        raise InputError(f"The {what} hold NaN or infinity. Remove or fill those values.")
