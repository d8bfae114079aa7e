"""Where in an image a score comes from: Grad-CAM (Selvaraju et al.), or else gradient × input."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional as F

GRAD_CAM, INPUT_GRADIENTS = "Grad-CAM", "Input gradients"
SMALLEST_MAP = 7


@torch.enable_grad()
def saliency(
    scores: Callable[[Tensor], Sequence[Tensor]], images: Tensor, encoder: nn.Module
) -> tuple[str, Tensor]:
    """The technique, and maps (scores, images, h, w) that each peak at 1.

    `scores` passes the images through `encoder`, and gives several scores, each with one value an image.
    """
    images, activations = images.clone().requires_grad_(), []

    def keep(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        activations.append(output)
        return output.clone()  # The next layer may work in place.

    with ExitStack() as hooks:
        for layer in _convolutional_layers(encoder):
            hooks.enter_context(layer.register_forward_hook(keep))
        totals = [score.sum() for score in scores(images)]

    def gradients(of: Tensor) -> Tensor:
        return torch.stack([torch.autograd.grad(total, of, retain_graph=True)[0] for total in totals])

    if activations := [maps for maps in activations if maps.ndim == 4]:
        large = [maps for maps in activations if max(maps.shape[2:]) >= SMALLEST_MAP]
        maps = large[-1] if large else activations[0]
        heat = (gradients(maps).mean((-2, -1), keepdim=True) * maps).sum(2).relu()
        technique, heat = GRAD_CAM, F.interpolate(heat, images.shape[2:], mode="bilinear")
    else:
        centred = images - images.mean((1, 2, 3), keepdim=True)
        technique, heat = INPUT_GRADIENTS, (gradients(images) * centred).abs().sum(2)
    return technique, (heat / heat.amax((-2, -1), keepdim=True).clamp_min(1e-30)).detach()


def _convolutional_layers(encoder: nn.Module) -> list[nn.Module]:
    """The last stage of a timm network, or the activations of our own. None for an MLP or a transformer."""
    for module in encoder.modules():
        if stages := getattr(module, "feature_info", None):
            is_transformer = hasattr(module, "patch_embed")
            return [] if is_transformer else [module.get_submodule(stages[-1]["module"])]
    return [module for module in encoder.modules() if isinstance(module, nn.ReLU)]
