"""Each latent's name and its part in the model."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.heads import mixture
from cgu_domainbed.methods.staged import StagedLearner

LATENT = "One of the numbers, z0, z1 and so on, by which the model sums up its input."
_PROBE_ROWS = 128


@dataclass(frozen=True)
class Latents:
    """Each array has one entry an aligned latent. Shares are of the heads, and so of the graphs."""

    names: list[str]
    active: np.ndarray
    blanket: np.ndarray
    """The share of the heads that predict from it."""
    beyond: np.ndarray
    """The share that do so though it lies outside their graph's own blanket."""
    cut: np.ndarray
    roles: dict[str, np.ndarray]
    """The shares with it as parent, child, spouse and unstable; empty for a method without graphs."""
    influence: np.ndarray
    """The mean change of the heads' output, or for a learnt latent their networks', as it is redrawn."""

    @property
    def is_cut(self) -> np.ndarray:
        return self.cut >= 0.5

    @property
    def in_blanket(self) -> np.ndarray:
        return (self.blanket >= 0.5) & ~self.is_cut

    @property
    def is_beyond(self) -> np.ndarray:
        return self.in_blanket & (self.beyond >= 0.5)

    @property
    def spurious(self) -> np.ndarray:
        """The cut latents; where nothing was cut, the active ones outside the blanket."""
        return self.is_cut if self.is_cut.any() else self.active & ~self.in_blanket

    def ranked(self, among: np.ndarray) -> list[int]:
        """Cut latents first, then the blanket, each by influence."""
        order = np.lexsort((-self.influence, ~self.in_blanket, -self.cut))
        return [int(latent) for latent in order if among[latent]]


def describe_latents(structure: Structure) -> Latents:
    learner, names, read = structure.learner, structure.names, structure.blankets
    roles, beyond = {}, np.zeros(len(names))
    if found := structure.roles():
        members = {
            "parent": found.parents,
            "child": found.children,
            "spouse": found.spouses,
            "unstable": found.unstable,
        }
        roles = {role: samples[:, : len(names)].mean(0) for role, samples in members.items()}
        beyond = (read & ~found.blanket[:, : len(names)]).mean(0)
    cut = structure.cuts.mean(0)
    return Latents(names, structure.active, read.mean(0), beyond, cut, roles, _influence(learner))


def typical_latents(learner: StagedLearner, count: int) -> Tensor:
    """Aligned latents are standardised, so normal draws can stand in for data."""
    draws = torch.randn(count, learner.ivae.n_latents, generator=torch.Generator().manual_seed(0))
    return draws * learner.mixture.basis.active


@torch.no_grad()
def column_movements(learner: StagedLearner) -> np.ndarray:
    """[latent, feature]: how far the decoded feature moves with the latent, both in standard deviations."""
    z, spread = typical_latents(learner, 32), learner.ivae.coder.scaler.variance.sqrt()
    steps = torch.eye(z.shape[1])[:, None]
    up, down = (
        learner.ivae.decode(learner.mixture.basis.inverse(ends.flatten(0, 1)))
        for ends in (z + steps, z - steps)
    )
    moves = (up - down).unflatten(0, (len(steps), -1)).mean(1)
    return (moves / (2 * spread)).where(spread > 0, 0).numpy()


def feature_shares(structure: Structure) -> np.ndarray:
    """[latent, feature]: the feature's share of the squared movement: what the latent stands for."""
    if structure.columns and structure.is_plain.all():
        return np.eye(len(structure.names))
    squares = column_movements(structure.learner) ** 2
    if structure.columns:
        # An axis is its column less what the others predict of it. Holding it drags that column along.
        is_plain = structure.is_plain
        squares[is_plain] = np.eye(len(squares))[is_plain]
    return squares / squares.sum(1, keepdims=True).clip(1e-30)


def fits_of(learner: StagedLearner, z: Tensor) -> Tensor:
    """(rows, parameters): the mean fit of the heads that read latents, or zeros if there are none."""
    members = [each for each in learner.mixture.members if type(each.reader) is mixture.Latents]
    fits = [each.heads(z) for each in members]  # type: ignore[operator]
    return torch.cat(fits, 1).mean(1) if fits else z.new_zeros(len(z), learner.likelihood.n_parameters)


@torch.no_grad()
def _influence(learner: StagedLearner) -> np.ndarray:
    def output(z: Tensor) -> Tensor:
        return learner.likelihood.mean(fits_of(learner, z))

    z = typical_latents(learner, _PROBE_ROWS)
    alone, before = torch.eye(z.shape[1], dtype=torch.bool), output(z)
    return np.array([(output(z.roll(1, 0).where(one, z)) - before).abs().mean().item() for one in alone])
