"""Training as if a shortcut had been set at random, where hiding its latents would not be enough."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.heads.group import HeadGroup
from cgu_domainbed.heads.mechanism import fit_mechanism
from cgu_domainbed.heads.training import held_out_folds, predict_rows
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.cells import fit_cells
from cgu_domainbed.shortcuts.cut import Cut

# Rows that contradict the shortcut are repeated by this power of how rare they are, and an offset does the
# rest. At 1 a few rows would be all that counts; at 0 most batches would hold none of them.
REPETITION = 0.5
MOST_REPEATS = 30
CLEAR = 0.999  # The probability of a row's level, from which it is trained on. Half of the rows always are.
CALIBRATION_ROWS = 20_000


@dataclass(frozen=True)
class Training:
    """The rows that a group of heads trains on behind a cut."""

    likelihood: Likelihood
    basis: Basis
    rows: Rows
    n_distinct: int
    held_out: Tensor
    """(rows, heads)."""
    cut: Cut
    latents_saw_labels: bool
    """Those of all folds but the first, which every head then holds out."""
    offsets: Tensor | None = None
    """(rows, heads, parameters): p(y | shortcut, u), which joins each head's prediction in training only."""
    moves: Tensor | None = None
    """(rows, latents): what each row's level of the shortcut adds to its aligned latents."""

    def with_levels_redrawn(self, z: Tensor, index: Tensor, noise: Noise) -> Tensor:
        """The latents `z` of these rows, each moved to the level of a random row."""
        if self.moves is None:
            return z
        return z - self.moves[index] + self.moves[noise.integers(len(self.moves), len(index))]

    def explained_by_levels(self, fits: Tensor) -> Tensor:
        """What the levels and y explain of the first rows' held-out fits (rows, heads, parameters).

        The rest of what goes with an axis is not the shortcut, and must survive `HeadGroup.rebalance`.
        """
        if self.moves is None:
            return fits
        design = F.pad(torch.cat([self.moves, self.rows.y], 1)[: len(fits)], (0, 1), value=1).double()
        rows, heads = self.held_out[: len(fits)].nonzero().unbind(1)
        slopes = torch.linalg.pinv(design[rows], rtol=1e-5) @ fits[rows, heads].double()
        return (design @ slopes).float()[:, None].expand_as(fits)


def training_rows(
    likelihood: Likelihood, rows: Rows, basis: Basis, cut: Cut, noise: Noise, only_first: bool
) -> Training:
    """With `only_first`, every head holds out the fold whose labels the encoder never saw."""
    n_heads = len(cut.axes)
    if not cut.explains_away:
        held_out = held_out_folds(rows.fold, n_heads, only_first)
        return Training(likelihood, basis, rows, len(rows), held_out, cut, only_first)
    z = basis.of(rows.mean)
    distinct, choice = cut.axes.unique(dim=0, return_inverse=True)
    shortcuts = [z[:, axes] if cut.levels is None else F.one_hot(cut.levels).float() for axes in distinct]
    leading = shortcuts[choice[0]]

    surprise = likelihood.nll(fit_mechanism(likelihood, leading, rows.y, rows.domain), rows.y)
    repeats = (REPETITION * (surprise - surprise.median())).exp().round().clamp(1, MOST_REPEATS)
    if cut.levels is not None:
        repeats *= _is_clear(cut.levels, z[:, distinct[0]])
    index = torch.arange(len(rows)).repeat_interleave(repeats.long())
    index = index[noise.permutation(len(index))]
    repeated = rows[index]
    offsets = [fit_mechanism(likelihood, each[index], repeated.y, repeated.domain) for each in shortcuts]
    moves = None if cut.levels is None else _moves(leading, z, rows)[cut.levels[index]]
    held_out = held_out_folds(repeated.fold, n_heads, only_first)
    by_head = torch.stack(offsets, 1)[:, choice]
    return Training(likelihood, basis, repeated, len(rows), held_out, cut, only_first, by_head, moves)


@torch.no_grad()
def rebalance(group: HeadGroup, inputs: Tensor, training: Training) -> None:
    """Behind a cut that is explained away, take out what the group's heads still draw from it."""
    if (cut := training.cut).explains_away:
        rows, held_out = training.rows[:CALIBRATION_ROWS], training.held_out[:CALIBRATION_ROWS]
        z = training.basis.of(rows.mean)
        fits = training.explained_by_levels(predict_rows(group.heads, inputs[:CALIBRATION_ROWS]))
        for axes in cut.axes.unique(dim=0):
            group.rebalance((cut.axes == axes).all(1), axes, z, rows.y, held_out, fits)


def _is_clear(levels: Tensor, axes: Tensor) -> Tensor:
    """The rows whose level is beyond doubt, by a Gaussian about each clump.

    In the others, a head would be paid for any hint of the true level that the offset lacks.
    """
    members, axes = F.one_hot(levels).double(), axes.double()
    counts = members.sum(0).clamp_min(1)
    means = members.T @ axes / counts[:, None]
    within = (axes - members @ means).T.cov(correction=0).reshape(axes.shape[1], -1)
    slopes = torch.linalg.solve(within + 1e-4 * torch.eye(len(within)), means.T)
    chances = (axes @ slopes - (means.T * slopes).sum(0) / 2 + counts.log()).softmax(1)
    own = (chances * members).sum(1)
    return own >= own.median().clamp_max(CLEAR)


def _moves(levels: Tensor, z: Tensor, rows: Rows) -> Tensor:
    """(levels, latents): each level's effect, among rows of the same y and domain."""
    within = fit_cells(levels.double().numpy(), rows.y.double().numpy(), rows.domain.numpy()).residuals
    return (torch.linalg.pinv(torch.from_numpy(within), rtol=1e-6) @ z.double()).float()
