"""The section on what the latents of an image model stand for."""

from collections.abc import Iterator

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor, nn

from cgu_domainbed.data.photos.images import read_images
from cgu_domainbed.errors import InputError
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.reports.explanation.blocks import Block, LeftOut, Picture, Terms, listed
from cgu_domainbed.reports.explanation.heads import bypasses_latents
from cgu_domainbed.reports.explanation.latents import LATENT, Latents, fits_of
from cgu_domainbed.reports.explanation.pixels import as_rgb, draw_tiles
from cgu_domainbed.reports.explanation.saliency import GRAD_CAM, saliency
from cgu_domainbed.reports.explanation.splits import Split
from cgu_domainbed.reports.explanation.style import WIDTH, shortened
from cgu_domainbed.reports.explanation.subject import NEEDS_DATA, Subject
from cgu_domainbed.reports.explanation.traversals import N_STEPS, chosen_latents, draw_traversal, title_latent

N_EXAMPLES = 6


def image_blocks(subject: Subject, learner: StagedLearner, latents: Latents) -> Iterator[Block]:
    chosen, z = chosen_latents(latents, 4), subject.some_latents(learner)
    yield Terms({"Latent": f"{LATENT} It has no name, so the pictures are the only guide to what it means."})
    if not subject.splits:
        yield LeftOut("real images by latent, and where the model looks", NEEDS_DATA)
    elif subject.is_frozen and not subject.splits[0].photos:
        yield LeftOut(
            "real images by latent, and where the model looks",
            "The data hold features, and not their images.",
        )
    else:
        figure = _grid(len(chosen), 1.25)
        for axes, latent in zip(figure.axes, chosen, strict=True):
            order = z[:, latent].argsort().numpy()
            ends = [_pictures(subject.splits[0][rows[:N_STEPS]], learner) for rows in (order, order[::-1])]
            draw_tiles(axes, np.stack(ends), rows=["low", "high"])
            title_latent(axes, latents, latent)
        yield Picture(
            "extremes",
            figure,
            f"Of {len(z)} real images, those lowest and highest in some of the latents. What tells the two "
            "rows apart hints at what that latent measures.",
        )
        yield _saliency_block(subject, learner, latents)
    if subject.is_frozen or not learner.ivae.decodes_inputs:
        yield LeftOut(
            "pictures drawn by the model", "It works on a pretrained network's features, not on pixels."
        )
    else:
        starts = "a real image" if subject.splits else "random latents"
        figure = _grid(len(chosen), 1.85)
        for axes, latent in zip(figure.axes, chosen, strict=True):
            draw_traversal(axes, learner, latents, latent, z, n_rows=3)
        yield Picture(
            "traversals",
            figure,
            f"Pictures drawn by the model. Each row starts from {starts}, and moves one latent from low to "
            "high, in standard deviations, while the others are held.",
        )


def _grid(n_panels: int, height: float) -> Figure:
    across, down = min(n_panels, 2), (n_panels + 1) // 2
    figure = Figure(figsize=(WIDTH * across / 2, height * down))
    for panel in range(n_panels):
        figure.add_subplot(down, across, panel + 1)
    return figure


def _files(split: Split) -> Tensor:
    assert split.photos
    paths = [split.photos.paths[row] for row in split.rows]
    return torch.from_numpy(read_images(paths, allow_truncated=True))


def _pictures(split: Split, learner: StagedLearner) -> np.ndarray:
    if split.photos:
        return _files(split).permute(0, 2, 3, 1).numpy() / 255
    return as_rgb(split.inputs(), learner.ivae)


def _saliency_block(subject: Subject, learner: StagedLearner, latents: Latents) -> Block:
    examples = [split[: N_EXAMPLES // len(subject.splits)] for split in subject.splits]
    spurious = "cut latents" if latents.is_cut.any() else "unused latents"
    groups = {"used latents": latents.in_blanket, spurious: latents.spurious}
    groups = {name: members for name, members in groups.items() if members.any()}
    try:
        images, front, encoder = _route(examples, learner)
    except InputError as error:
        return LeftOut(GRAD_CAM, str(error))

    def scores(x: Tensor) -> list[Tensor]:
        z = learner.encoded(front(x)).z
        return [
            _evidence(learner, z.where(torch.from_numpy(members), z.detach()))
            if name == "used latents" and latents.influence.any()
            else z[:, members].square().sum(1)
            for name, members in groups.items()
        ]

    technique, heat = saliency(scores, images, encoder)
    pictures = np.concatenate([_pictures(split, learner) for split in examples])
    overlays = 0.35 * pictures.mean(-1, keepdims=True) + 0.65 * colormaps["inferno"](heat.numpy())[..., :3]
    figure = Figure(figsize=(WIDTH, 0.45 + 0.97 * (1 + len(groups))))
    axes = figure.subplots()
    draw_tiles(
        axes, np.concatenate([pictures[None], overlays]), ["input", *groups], _labels(subject, examples)
    )
    axes.set_title(technique)

    caption = (
        "Grad-CAM" if technique == GRAD_CAM else "With no convolutional maps for Grad-CAM, |gradient × input|"
    )
    bright = {"used latents": "get their evidence for the prediction", spurious: "respond"}
    where = listed([f"where the {name} {bright[name]}" for name in groups])
    caption += f" makes these heat maps, which are bright {where}. They are a rough guide."
    if bypasses_latents(learner):
        caption += " They leave out the part of the model that does not read the latents."
    if len(examples) > 1:
        caption += f" From the left: {'; '.join(f'{len(split)} of “{split.name}”' for split in examples)}."
    return Picture("saliency", figure, caption)


def _route(examples: list[Split], learner: StagedLearner) -> tuple[Tensor, nn.Module, nn.Module]:
    """Float images, what turns them into the model's inputs, and the network whose maps to look at."""
    if photos := examples[0].photos:
        from cgu_domainbed.encoders.backbones import load_backbone

        backbone = load_backbone(photos.backbone, photos.weights or None).eval()
        return backbone.normalise(torch.cat([_files(split) for split in examples])), backbone, backbone
    trunk = learner.ivae.coder.trunk
    return trunk.as_floats(torch.cat([split.inputs() for split in examples])), nn.Identity(), trunk


def _evidence(learner: StagedLearner, z: Tensor) -> Tensor:
    """The heads' lead for the predicted class, or the squared distance of their prediction from the mean."""
    fit = fits_of(learner, z)[:, : learner.likelihood.size]
    return fit.amax(1) - fit.mean(1) if learner.likelihood.discrete else fit.square().sum(1)


def _labels(subject: Subject, examples: list[Split]) -> list[str]:
    learner, labels = subject.model.learner_, []
    if learner.likelihood.discrete:
        names = [*(shortened(name, 14) for name in subject.outputs), "unknown"]
        for x, y in (batch for split in examples for batch in split.batches(subject.input_shape)):
            for row, guess in enumerate(learner.predict(x).parameters.argmax(1)):
                labels.append(f"says {names[guess]}" + ("" if y is None else f"\nlabel {names[y[row]]}"))
    return labels
