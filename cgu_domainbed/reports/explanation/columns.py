"""Decoder traversals for tables: what each latent does to the columns and to the prediction."""

from collections.abc import Iterator

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.reports.explanation.blocks import Block, Picture
from cgu_domainbed.reports.explanation.latents import Latents, column_movements, feature_shares
from cgu_domainbed.reports.explanation.style import WIDTH, shortened
from cgu_domainbed.reports.explanation.subject import Subject
from cgu_domainbed.reports.explanation.traversals import chosen_latents, sweep_values, title_latent, traverse

MOST_FEATURES = 24
MOST_CURVES = 6
N_STARTS = 64


def table_blocks(subject: Subject, learner: StagedLearner, latents: Latents) -> Iterator[Block]:
    chosen, z = chosen_latents(latents, 8), subject.some_latents(learner)
    rows = f"{min(N_STARTS, len(z))} {'real' if subject.splits else 'made-up'} rows"
    yield Picture(
        "responses",
        _responses(subject, learner, latents, chosen, z),
        f"The model's mean prediction on {rows}, as one latent is swept through the decoder and the others "
        f"are held. A flat line means that the model ignores it. At most {MOST_CURVES} outputs are drawn.",
    )
    if feature_shares(Structure(learner))[chosen].max(1).min() < 0.995:
        yield Picture(
            "traversals",
            _movements(subject, learner, latents, chosen),
            "How far each decoded column moves when a latent rises, both in standard deviations.",
        )


def _responses(
    subject: Subject, learner: StagedLearner, latents: Latents, chosen: list[int], z: Tensor
) -> Figure:
    likelihood, shares = learner.likelihood, feature_shares(Structure(learner))
    across = min(4, len(chosen))
    down = -(-len(chosen) // across)
    figure = Figure(figsize=(WIDTH * (across + 1) / 5, 0.3 + 1.5 * down))
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    decoded = [traverse(learner, z[:N_STARTS], latent, sweep_values(z, latent, 15)) for latent in chosen]
    curves = torch.stack([_mean_prediction(learner, rows) for rows in decoded])
    label = "Probability" if likelihood.discrete else shortened(subject.outputs[0])
    if not likelihood.discrete and likelihood.size > 1:
        curves, label = learner.targets(curves), "Target, in standard deviations"
    outputs = curves.std(1).sum(0).argsort(descending=True)[:MOST_CURVES].sort().values.tolist()
    if likelihood.discrete and likelihood.size == 2:
        outputs, label = [1], f"Probability of {shortened(subject.outputs[1], 16)}"
    for axes, latent, rows, curve in zip(panels, chosen, decoded, curves, strict=False):
        is_column = learner.ivae.coder.names_columns and shares[latent].max() > 0.995
        values = rows[..., shares[latent].argmax()].mean(0) if is_column else sweep_values(z, latent, 15)
        lines = axes.plot(values, curve[:, outputs])
        axes.set_xlabel("" if is_column else "standard deviations", fontsize=7)
        axes.locator_params(nbins=4)
        title_latent(axes, latents, latent, "\n")
    for axes in panels[len(chosen) :]:
        axes.set_visible(False)
    figure.supylabel(label, fontsize=8)
    if len(outputs) > 1:
        names = [
            f" {shortened(subject.outputs[output], 16)}" for output in outputs
        ]  # A leading _ would hide one.
        figure.legend(lines, names, loc="outside lower center", ncols=across)
    return figure


def _mean_prediction(learner: StagedLearner, rows: Tensor) -> Tensor:
    """From (starts, values, features) to (values, outputs)."""
    means = learner.likelihood.mean(learner.predict(rows.flatten(0, 1)).parameters)
    return means.unflatten(0, rows.shape[:2]).mean(0)


def _movements(subject: Subject, learner: StagedLearner, latents: Latents, chosen: list[int]) -> Figure:
    moves = column_movements(learner)[chosen]
    features = np.sort(np.argsort(-np.abs(moves).max(0))[:MOST_FEATURES])
    names = [shortened(subject.features[feature]) for feature in features]
    figure = Figure(figsize=(WIDTH, 0.5 + 0.2 * len(chosen) + 0.065 * max(map(len, names))))
    axes, reach = figure.subplots(), np.abs(moves).max()
    cells = axes.pcolormesh(moves[:, features], cmap="RdBu_r", vmin=-reach, vmax=reach, edgecolor="white")
    axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90)
    axes.set_yticks(np.arange(len(chosen)) + 0.5, [shortened(latents.names[latent]) for latent in chosen])
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(cells, aspect=12, pad=0.02)
    return figure
