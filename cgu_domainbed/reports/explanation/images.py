"""What the latents of an image model stand for, and where it looks."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor, nn

from cgu_domainbed.data.photos.images import read_images
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.figures import drawing, save
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.outputs import OVERVIEW
from cgu_domainbed.reports.explanation.charts import WIDTH, shortened
from cgu_domainbed.reports.explanation.graph import draw_graph
from cgu_domainbed.reports.explanation.latents import (
    chosen_latents,
    decoded,
    describe_latents,
    fits_of,
    swept,
)
from cgu_domainbed.reports.explanation.pixels import as_rgb, draw_tiles
from cgu_domainbed.reports.explanation.saliency import saliency
from cgu_domainbed.reports.explanation.splits import Split
from cgu_domainbed.reports.explanation.subject import Subject
from cgu_domainbed.reports.explanation.wording import Facts

N_EXAMPLES, N_EXTREMES, N_STEPS = 6, 5, 9
Tiles = tuple[np.ndarray, list[str], list[str]]
"""Pictures (rows, columns, h, w, 3), and the labels of their rows and columns."""


def image_facts(subject: Subject, structure: Structure, latents: pd.DataFrame) -> Facts:
    learner, titles, z = structure.learner, chosen_latents(latents, 4), subject.some_latents(structure)
    takes_pixels, facts = len(learner.problem.input_shape) > 1, Facts()
    if takes_pixels and learner.ivae.decodes_inputs:
        facts["traversals"] = _figure(_traversals(structure, titles, z, n_starts=2))
    if subject.scored and (takes_pixels or subject.scored[0].split.photos):
        orders, count = (z[:, latent].argsort().numpy() for latent in titles), min(N_EXTREMES, len(z))
        split = subject.scored[0].split
        ends = [_pictures(split[np.r_[order[:count], order[-count:]]], learner) for order in orders]
        facts["extremes"] = _figure((np.stack(ends), [*titles.values()], ["low"] * count + ["high"] * count))
        try:
            facts |= _heat_maps(subject, learner, latents)
        except InputError as error:  # A frozen backbone's weights may have gone.
            facts["failure"] = str(error)
    return facts


def write_overview(learner: StagedLearner, images: Tensor, path: Path) -> None:
    """The demo's picture: the graph, beside a cut latent and a kept one. It moves `learner` to the CPU."""
    latents = describe_latents(structure := Structure(learner.cpu()))
    z = torch.from_numpy(structure.encode(images)).float()
    with drawing():
        figure = Figure(figsize=(9, 4.2))
        left, right = figure.subplots(1, 2)
        draw_graph(left, structure, latents)
        draw_tiles(right, *_traversals(structure, chosen_latents(latents, 2), z, n_starts=3))
        left.set_title("Label Y, domain U and the latents that matter most")
        right.set_title("One latent swept through the decoder")
        save(lambda: figure, path, OVERVIEW)


def _figure(tiles: Tiles) -> Figure:
    down, across, height, width, _ = tiles[0].shape
    figure = Figure(figsize=(WIDTH, 0.5 + (WIDTH - 1) * min(1, down * height / (across * width))), dpi=150)
    draw_tiles(figure.subplots(), *tiles)
    return figure


def _traversals(structure: Structure, titles: dict[int, str], z: Tensor, n_starts: int) -> Tiles:
    steps = torch.cat([swept(z, latent, n_starts, N_STEPS) for latent in titles])
    pictures = np.stack([as_rgb(row, structure.learner.ivae) for row in decoded(structure, steps)])
    rows = [title for title in titles.values() for _ in z[:n_starts]]
    return pictures, rows, ["low", *[""] * (N_STEPS - 2), "high"]


def _files(split: Split) -> Tensor:
    assert split.photos
    paths = [split.photos.paths[row] for row in split.rows]
    return torch.from_numpy(read_images(paths, allow_truncated=True))


def _pictures(split: Split, learner: StagedLearner) -> np.ndarray:
    if split.photos:
        return _files(split).permute(0, 2, 3, 1).numpy() / 255
    return as_rgb(split.inputs(), learner.ivae)


def _heat_maps(subject: Subject, learner: StagedLearner, latents: pd.DataFrame) -> Facts:
    """For the used latents, and for the cut ones or, failing any, the others."""
    count = N_EXAMPLES // len(subject.scored)
    examples = [each.split[:count] for each in subject.scored]
    groups = dict(list(latents.groupby("part", observed=True).groups.items())[:2])
    front: nn.Module = nn.Identity()  # From the images to the model's inputs.
    encoder: Any = learner.ivae.coder.trunk
    if photos := examples[0].photos:
        from cgu_domainbed.encoders.backbones import load_backbone

        front = encoder = load_backbone(photos.backbone, photos.weights or None).eval()
        images = encoder.normalise(torch.cat([_files(split) for split in examples]))
    else:
        images = encoder.as_floats(torch.cat([split.inputs() for split in examples]))

    def score(z: Tensor, part: str) -> Tensor:
        """If used, the lead that they give the predicted class, or their fit's distance from the mean."""
        are_in = torch.from_numpy(np.isin(range(z.shape[1]), groups[part]))
        if part != "used" or not latents["influence"].any():
            return z[:, are_in].square().sum(1)
        fit = fits_of(learner, z.where(are_in, z.detach()))[:, : learner.likelihood.size]
        return fit.amax(1) - fit.mean(1) if subject.is_discrete else fit.square().sum(1)

    def scores(x: Tensor) -> list[Tensor]:
        z = learner.encoded(front(x)).z
        return [score(z, part) for part in groups]

    technique, heat = saliency(scores, images, encoder)
    pictures = np.concatenate([_pictures(split, learner) for split in examples])
    overlays = 0.35 * pictures.mean(-1, keepdims=True) + 0.65 * colormaps["inferno"](heat.numpy())[..., :3]
    names = [*(shortened(name, 12) for name in subject.outputs), "unknown"]
    labels = [
        f"says {names[guess]}" + ("" if each.y is None else f"\nlabel {names[each.y[row]]}")
        for each in subject.scored * subject.is_discrete
        for row, guess in enumerate(each.answer.predicted[:count])
    ]
    figure = _figure((np.concatenate([pictures[None], overlays]), ["input", *groups], labels))
    return {"saliency": figure, "technique": technique, "examples": examples}
