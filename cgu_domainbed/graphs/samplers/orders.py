"""Node orders that gradients can pass through."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from .torch_tools import to_numpy

TEMPERATURE = 0.2
SINKHORN_STEPS = 8


def sinkhorn(logits: torch.Tensor) -> torch.Tensor:
    """A nearly doubly stochastic matrix [node, place] for each matrix of logits."""
    soft = logits / TEMPERATURE
    soft = (soft - soft.detach().amax(dim=-1, keepdim=True)).clamp(min=-20).exp()
    for _ in range(SINKHORN_STEPS):
        soft = soft / soft.sum(dim=-2, keepdim=True)
        soft = soft / soft.sum(dim=-1, keepdim=True)
    return soft


def best_places(logits: torch.Tensor) -> torch.Tensor:
    """Each node's place in the permutation that Sinkhorn's operator tends to as it cools."""
    places = [linear_sum_assignment(matrix, maximize=True)[1] for matrix in to_numpy(logits)]
    return torch.as_tensor(np.stack(places), device=logits.device)


def precedence(soft: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """[i, j] is 1 if i comes before j: exactly so by `places`, with the gradient of `soft`."""
    relaxed = (soft.cumsum(dim=-1) - soft) @ soft.mT
    return (places[..., :, None] < places[..., None, :]) + (relaxed - relaxed.detach())
