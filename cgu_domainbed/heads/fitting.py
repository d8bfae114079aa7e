"""Fitting a group's heads behind a cut, and calibrating them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.heads.blend import Blend
from cgu_domainbed.heads.coverage import FEWEST_ROWS, Coverage
from cgu_domainbed.heads.group import HeadGroup, Inputs
from cgu_domainbed.heads.intervention import CALIBRATION_ROWS, Training, rebalance
from cgu_domainbed.heads.network import BatchedHeads
from cgu_domainbed.heads.scouts import Scouted
from cgu_domainbed.heads.training import (
    RATE,
    batch_size,
    cross_predict,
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
# Beside trees, which find the last details sooner, a network stops once a step gains under this many nats,
# and with many rows it learns up to three times as fast.
STEP_PRICE, ROWS_A_RATE = 2e-4, 2000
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
    by_row = (likelihood.mean(fits) - rows.y[:, None]).square().sum(2).diff(dim=1)[:, 0]
    gains = rows.subject.unique(return_inverse=True)[1].bincount(by_row)
    return bool(gains.mean() > gains.std() / len(gains) ** 0.5)


def train_networks(
    training: Training, masks: Tensor, settings: Settings, noise: Noise, are_columns: bool
) -> tuple[BatchedHeads, Scouted, dict[str, Any]]:
    """Networks on these masks and their scouts, trained as suits held-out rows best, and what was chosen."""
    basis, n_rows, rows = training.basis, training.n_distinct, training.rows
    scales, rate, price = [1.0], RATE, 0.0
    if settings.blend and are_columns:
        rate, price = RATE * min(max(n_rows / ROWS_A_RATE, 1), 3), STEP_PRICE
    if settings.refine_heads and not are_columns:
        # A lighter KL term narrows q by its square root.
        scales = [scale / settings.resolved("kl_weight") ** 0.5 for scale in NOISE_SCALES]
        scales, rate = (scales, RATE) if n_rows < FEW_ROWS else (scales[:1], RATE_ON_MANY_ROWS)
    z = basis.of(rows.mean)
    scouted = Scouted.of(training, z, masks)

    def train(noise_scale: float) -> BatchedHeads:
        def draw(index: Tensor) -> Tensor:
            drawn = z[index] + (noise_scale * rows.spread[index] * noise.normal(z[index])) @ basis.transform
            return training.with_levels_redrawn(drawn, index, noise)

        task, size = replace(scouted.task, draw=draw), batch_size(n_rows)
        return train_heads(
            task, settings.head_width, settings.head_steps, noise, size, rate=rate, step_price=price
        )

    attempts = {scale: train(scale) for scale in scales}
    gains = {scale: scouted.task.gain(heads, scouted.source) for scale, heads in attempts.items()}
    best = max(gains, key=gains.__getitem__)
    return attempts[best], scouted, {"noise_scale": best, "gains": {"graphs": gains[best]}}


@torch.no_grad()
def install(group: HeadGroup, state: dict[str, Tensor], inputs: Inputs, training: Training) -> None:
    """Put trained heads into their group, and adjust them on the rows that each held out."""
    group.heads.load_state_dict(state)
    rows, held_out = training.rows[:CALIBRATION_ROWS], training.held_out[:CALIBRATION_ROWS]
    z = training.basis.of(rows.mean)
    centres = inputs(z, rows.spread, rows.features, group.draws[:0])[0]
    rebalance(group, centres, training)
    few = slice(UNCERTAINTY_ROWS)
    uncertainty = group.uncertainty(
        *inputs(z[few], rows.spread[few], rows.features[few], group.draws), z[few]
    )
    fits = torch.cat([group.centres(*part) for part in zip(centres.split(512), z.split(512), strict=True)])
    group.calibrate(rows.y, held_out, fits, uncertainty)


@torch.no_grad()
def calibrate(
    coverage: Coverage,
    group: HeadGroup,
    blend: Blend | None,
    scouted: Scouted,
    plain: Tensor,
    abroad: Tensor,
    offsets: Tensor | float = 0.0,
) -> None:
    """Record the finished heads' errors on the rows that they held out, and the scouts' fits `abroad`.

    `offsets` will be added to every prediction.
    """
    home, likelihood, parts = scouted.by_fold, group.likelihood, []
    examinees = home.examinees[:, scouted.source]
    for rows, weights in zip(home.rows.split(512), F.normalize(examinees, 1).split(512), strict=True):
        z = scouted.task.inputs[rows]
        fits = group.centres(z, z)
        parts.append(likelihood.mix(blend(fits, z, plain[rows]) if blend else fits, weights))
    fits = torch.cat(parts)
    if blend and len(fits) >= FEWEST_ROWS:
        blend.calibration = likelihood.calibration(fits, home.y)
    coverage.in_domain.fit(coverage.errors(fits + offsets, home.y), scouted.subjects)
    coverage.new_domain.fit(coverage.errors(abroad + offsets, scouted.by_domain.y), scouted.by_domain.group)
