"""What the baselines share."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from domainbed import networks
from domainbed.algorithms import Algorithm
from torch import Tensor, nn

from cgu_domainbed.declaration import SettingGroup
from cgu_domainbed.errors import InputError
from cgu_domainbed.plugin.job import Hparams

Minibatches = Sequence[tuple[Tensor, Tensor]]


class Baseline(Algorithm):
    """A subclass declares `OPTIONS`, and implements `build`, `step` and `predict`.

    All that it learns is in parameters and buffers of a fixed shape, so `model.pkl` can be loaded again.
    """

    OPTIONS: ClassVar[type[SettingGroup]]
    steps_taken: Tensor

    def __init__(self, input_shape: Sequence[int], num_classes: int, num_domains: int, hparams: Hparams):
        super().__init__(input_shape, num_classes, num_domains, hparams)
        if "steps" not in hparams:
            raise InputError(f"{type(self).__name__} needs hparams['steps'], the number of `update` calls.")
        self.input_shape, self.n_classes, self.n_domains = tuple(input_shape), num_classes, num_domains
        self.steps: int = hparams["steps"]
        given = {name: hparams[name] for name in self.OPTIONS.rules() if name in hparams}
        self.options: Any = self.OPTIONS.from_mapping(given)
        self.register_buffer("steps_taken", torch.tensor(0))
        self.build()

    @property
    def is_finished(self) -> bool:
        """Whether it has a classifier. Until then, its checkpoints are neither scored nor selected."""
        return True

    def build(self) -> None:
        """Make the networks and their optimisers."""
        raise NotImplementedError

    def step(self, minibatches: Minibatches, index: int) -> dict[str, float]:
        """Take the step with this index, counted from 0, and return figures for the records."""
        raise NotImplementedError

    def update(self, minibatches: Minibatches, unlabeled: Any = None) -> dict[str, float]:
        log = self.step(minibatches, int(self.steps_taken))
        self.steps_taken += 1
        return log

    def new_featurizer(self) -> Any:
        return networks.Featurizer(self.input_shape, self.hparams)

    def new_classifier(self, n_features: int) -> nn.Module:
        return networks.Classifier(n_features, self.n_classes, self.hparams["nonlinear_classifier"])

    def adam(self, *parts: nn.Module, lr_share: float = 1.0) -> torch.optim.Adam:
        lr, decay = lr_share * self.hparams["lr"], self.hparams["weight_decay"]
        return torch.optim.Adam(nn.ModuleList(parts).parameters(), lr, weight_decay=decay)

    def descend(self, *moves: tuple[torch.optim.Optimizer, Tensor]) -> None:
        """Each optimiser takes a step on its own loss, and on no other."""
        for position, (optimizer, loss) in enumerate(moves, 1):
            if not loss.isfinite():
                where = f"{type(self).__name__} is not finite at step {int(self.steps_taken)}"
                raise InputError(f"The loss of {where}. Lower lr, or check the data.")
            own = [part for part in optimizer.param_groups[0]["params"] if part.requires_grad]
            optimizer.zero_grad()
            loss.backward(inputs=own, retain_graph=position < len(moves))
        for optimizer, _ in moves:
            optimizer.step()


def require_images(name: str, shape: Sequence[int]) -> None:
    if len(shape) != 3:
        raise InputError(f"{name} only takes images, and not inputs of shape {tuple(shape)}. Leave it out.")


def pooled(minibatches: Minibatches) -> tuple[Tensor, Tensor, Tensor]:
    """The inputs, the labels and each row's domain."""
    x, y = (torch.cat(parts) for parts in zip(*minibatches, strict=True))
    return x, y, torch.cat([torch.full_like(labels, index) for index, (_, labels) in enumerate(minibatches)])


def classmates(y: Tensor, group: Tensor | None = None) -> Tensor:
    """For each row, a random other row of its class, and of another `group`. Itself where there is none."""
    own = torch.arange(len(y), device=y.device)
    group = own if group is None else group
    allowed = (y[:, None] == y) & (group[:, None] != group)
    chosen = torch.rand(allowed.shape, device=y.device).add_(allowed).argmax(1)
    return torch.where(allowed.any(1), chosen, own)


def two_layers(n_inputs: int, width: int, n_outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_inputs, width), nn.ReLU(), nn.Linear(width, n_outputs))
