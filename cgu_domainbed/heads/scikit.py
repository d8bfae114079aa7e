"""Heads that are copies of the user's scikit-learn estimator."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags
from torch import Tensor

from cgu_domainbed.errors import InputError, checked_call
from cgu_domainbed.heads.network import Heads
from cgu_domainbed.heads.validation import Task, Validation
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.randomness import Noise

LEAST_PROBABILITY = 1e-3  # A tree or a neighbour says 0, and one such row would decide the member's share.


class ScikitHeads(Heads):
    likelihood: Likelihood
    masks: Tensor
    levels: Tensor
    """(heads, parameters): what a head says where its model does not, or it has none."""
    models: list[Any]

    def select(self, heads: Tensor) -> Self:
        return replace(super().select(heads), models=[self.models[head] for head in heads.tolist()])

    def forward(self, x: Tensor) -> Tensor:
        inputs, fits = x.detach().cpu().double().numpy(), self.levels.cpu().repeat(len(x), 1, 1).numpy()
        for head, (mask, model) in enumerate(zip(self.masks.cpu().numpy(), self.models, strict=True)):
            if model is None or not len(x):
                continue
            if self.likelihood.discrete:
                probabilities = np.zeros_like(fits[:, head])
                probabilities[:, model.classes_] = model.predict_proba(inputs[:, mask])
                fits[:, head] = np.log(probabilities + LEAST_PROBABILITY / self.likelihood.size)
            else:
                fits[:, head, : self.likelihood.size] = model.predict(inputs[:, mask]).reshape(len(x), -1)
        return torch.from_numpy(fits).to(x.device)


@dataclass(frozen=True)
class Scikit:
    """Fits a clone of the estimator for each head."""

    estimator: Any

    @classmethod
    def suited(cls, estimator: Any, likelihood: Likelihood) -> Self:
        kind = "classifier" if likelihood.discrete else "regressor"
        tags = checked_call(f"A member must be a scikit-learn {kind}", get_tags, estimator)
        if tags.estimator_type != kind:
            raise InputError(f"The member {estimator!r} is no {kind}, as this target needs.")
        if likelihood.discrete and not hasattr(estimator, "predict_proba"):
            return cls(CalibratedClassifierCV(estimator, cv=3))
        has_one_output = likelihood.discrete or likelihood.size == 1
        return cls(estimator if has_one_output else MultiOutputRegressor(estimator))

    def __call__(self, validation: Validation, noise: Noise) -> ScikitHeads:
        task, size = validation.task, validation.task.likelihood.size
        models = [self._fitted(task, head, noise) for head in range(len(task.masks))]
        heads = ScikitHeads(task.likelihood, task.masks, task.marginal.repeat(len(models), 1), models)
        if not task.likelihood.discrete:
            squares = (heads(task.inputs)[..., :size] - task.y[:, None]).square()
            checked = task.held_out | ~task.held_out.any(0)
            variances = (squares * checked[..., None]).sum(0) / checked.sum(0)[:, None]
            heads.levels[:, size:] = variances[task.twins].clamp_min(1e-6).log()
        return heads

    def _fitted(self, task: Task, head: int, noise: Noise) -> Any:
        likelihood, rows = task.likelihood, task.trained[:, head].nonzero()[:, 0]
        if len(rows) and task.offsets is not None:
            # It cannot train beside the shortcut's odds, so it gets rows in which the shortcut says nothing.
            surprise = likelihood.nll(task.offsets, task.y) - likelihood.nll(task.marginal, task.y)
            rows = rows[surprise[rows].softmax(0).multinomial(len(rows), True, generator=noise.generator)]
        y = task.y[rows].argmax(1) if likelihood.discrete else task.y[rows].double().squeeze(1)
        if not task.masks[head].any() or len(y.unique()) < 2:
            return None
        model = clone(self.estimator)
        unset = [name for name, value in model.get_params().items() if value is None]
        unseeded = [name for name in unset if name.endswith("random_state")]
        model.set_params(**dict.fromkeys(unseeded, noise.seed()))
        x = task.inputs[rows][:, task.masks[head]].double().numpy()
        checked_call(f"The member {model!r} must fit an array of shape {x.shape}", model.fit, x, y.numpy())
        return model
