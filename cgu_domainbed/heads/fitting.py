"""Fitting a group's heads behind a cut, and calibrating them."""

from typing import Any

import torch
from torch import Tensor

from cgu_domainbed.heads.group import HeadGroup, Inputs
from cgu_domainbed.heads.intervention import Training
from cgu_domainbed.heads.network import BatchedHeads
from cgu_domainbed.heads.ridge import solve_heads
from cgu_domainbed.heads.training import (
    RATE,
    Task,
    batch_size,
    cross_predict,
    predict_rows,
    train_heads,
)
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.settings import Settings
from cgu_domainbed.shortcuts.cut import Cut

FEW_ROWS = 10_000
# Of q's spread under a KL weight of 1, in the samples that heads train on. Few rows may need more.
NOISE_SCALES = (0.7, 1.4)
RATE_ON_MANY_ROWS = 2e-2  # There the steps run out before the heads overfit.
LINEAR_NOISE = 1e-3  # Standard deviations: only enough to keep least squares well posed.
CALIBRATION_ROWS = 20_000
UNCERTAINTY_ROWS = 512


def needs_more(
    likelihood: Likelihood, rows: Rows, basis: Basis, masks: Tensor, cut: Cut, noise: Noise
) -> bool:
    """Does a probe predict held-out rows better from all the uncut latents than from most heads' own?

    It must be better by a standard error, or columns of noise would be added half of the time.
    """
    wide, narrow = cut.visible(basis.active.expand_as(masks)).all(0), masks.float().mean(0) > 0.5
    if not (wide & ~narrow).any():
        return False
    fits = cross_predict(
        likelihood, basis.of(rows.mean), rows.y, torch.stack([wide, narrow]), rows.fold, noise
    )
    gains = (likelihood.mean(fits) - rows.y[:, None]).square().sum(2).diff(dim=1)
    return bool(gains.mean() > gains.std() / len(gains) ** 0.5)


def fit_graph_heads(
    training: Training, masks: Tensor, settings: Settings, noise: Noise, are_columns: bool
) -> tuple[BatchedHeads, dict[str, Any]]:
    """Heads on these masks, trained in whichever way suits their held-out rows best, and what was chosen."""
    likelihood, basis, n_rows = training.likelihood, training.basis, training.n_distinct
    scales, rate = [1.0], RATE
    if settings.refine_heads and not are_columns:
        # A lighter KL term narrows q by its square root.
        scales = [scale / settings.resolved("kl_weight") ** 0.5 for scale in NOISE_SCALES]
        scales, rate = (scales, RATE) if n_rows < FEW_ROWS else (scales[:1], RATE_ON_MANY_ROWS)
    z, spread = basis.of(training.rows.mean), training.rows.spread

    def task(noise_scale: float) -> Task:
        def draw(index: Tensor) -> Tensor:
            drawn = z[index] + (noise_scale * spread[index] * noise.normal(z[index])) @ basis.transform
            return training.with_levels_redrawn(drawn, index, noise)

        return Task(likelihood, z, training.rows.y, masks, training.held_out, draw, training.offsets)

    width, size = settings.head_width, batch_size(n_rows)
    attempts = {
        scale: train_heads(task(scale), width, settings.head_steps, noise, size, rate=rate)
        for scale in scales
    }
    if settings.refine_heads and are_columns:
        # Least squares finds a faint signal between correlated columns, which gradient steps never reach.
        with noise.initialising():
            attempts[0.0] = solve_heads(task(0), LINEAR_NOISE, width)
    gains = {scale: task(scale).gain(heads) for scale, heads in attempts.items()}
    best = max(gains, key=gains.__getitem__)
    return attempts[best], {"noise_scale": best, "gains": {"graphs": gains[best]}}


@torch.no_grad()
def install(group: HeadGroup, heads: BatchedHeads, inputs: Inputs, training: Training) -> None:
    """Put trained heads into their group, and adjust them on the rows that each held out."""
    group.heads.load_state_dict(heads.state_dict())
    rows, held_out = training.rows[:CALIBRATION_ROWS], training.held_out[:CALIBRATION_ROWS]
    z, cut = training.basis.of(rows.mean), training.cut
    centres = inputs(z, rows.spread, rows.features, group.draws[:0])[0]
    if cut.explains_away:
        fits = training.explained_by_levels(predict_rows(heads, centres))
        for axes in cut.axes.unique(dim=0):
            group.rebalance((cut.axes == axes).all(1), axes, z, rows.y, held_out, fits)
    few = slice(UNCERTAINTY_ROWS)
    _, uncertainty = group(*inputs(z[few], rows.spread[few], rows.features[few], group.draws), z[few])
    group.calibrate(rows.y, held_out, group.centres(centres, z), uncertainty)
