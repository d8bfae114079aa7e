"""The demo's picture: the graph, beside a cut latent and a kept one swept through the decoder."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.outputs import OVERVIEW, writing
from cgu_domainbed.reports.explanation.graph import MOST_LATENTS, draw_graph
from cgu_domainbed.reports.explanation.latents import describe_latents
from cgu_domainbed.reports.explanation.style import drawing, rendered
from cgu_domainbed.reports.explanation.subject import on_cpu
from cgu_domainbed.reports.explanation.traversals import chosen_latents, draw_traversal


@torch.no_grad()
def write_overview(learner: StagedLearner, images: Tensor, path: Path) -> None:
    learner, images = on_cpu(learner), images.cpu()
    latents = describe_latents(structure := Structure(learner))
    z = learner.encoded(images).z
    swept = chosen_latents(latents, 2)
    with drawing():
        figure = Figure(figsize=(8, 4.4))
        left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(1.15, 1))[0]
        n_active = int(latents.active.sum())
        left.suptitle(f"Label Y, domain U and {min(MOST_LATENTS, n_active)} of {n_active} latents")
        draw_graph(left.subplots(), structure, latents)
        right.suptitle("One latent swept through the decoder")
        for axes, latent in zip(right.subplots(2), swept, strict=False):
            draw_traversal(axes, learner, latents, latent, z, n_rows=3)
        picture = rendered(figure, path.suffix[1:].lower(), OVERVIEW)
    with writing(path, OVERVIEW) as scratch:
        scratch.write_bytes(picture)
