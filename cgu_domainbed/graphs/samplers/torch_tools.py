"""What the torch samplers share: a checked device, private randomness, and rounding to a DAG."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...devices import find_device
from ..problem import Problem
from . import Draws, Run


class Backend:
    """Makes tensors on one device. Its random numbers leave torch's global generator alone."""

    def __init__(self, run: Run) -> None:
        self.device = find_device(run.device)
        self.generator = torch.Generator(self.device).manual_seed(int(run.rng.integers(1 << 62)))

    def tensor(self, array: Any, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.as_tensor(array, dtype=dtype, device=self.device)

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device, dtype=torch.float32)

    def uniform(self, *shape: int) -> torch.Tensor:
        draws = torch.rand(shape, generator=self.generator, device=self.device, dtype=torch.float32)
        return draws.clamp_(min=1e-7)

    def parameter(self, scale: float, *shape: int, centre: float = 0.0) -> torch.Tensor:
        return (centre + scale * self.normal(*shape)).requires_grad_()


def with_gradients(sample: Callable[..., Draws]) -> Callable[..., Draws]:
    """Let a sampler train even when its caller has turned gradients off."""
    return torch.inference_mode(False)(torch.enable_grad()(sample))


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def strongest_dag(problem: Problem, strength: np.ndarray) -> np.ndarray:
    """Add to the required edges those of positive strength, strongest first, if no constraint breaks."""
    dag, reaches = problem.required.copy(), problem.precedes.copy()
    room = problem.parent_limit - dag[problem.levels == 0].sum(axis=0)
    edges = np.argwhere((strength > 0) & problem.allowed)
    for i, j in edges[np.argsort(-strength[edges[:, 0], edges[:, 1]], kind="stable")]:
        takes_room = not problem.levels[i]
        if not reaches[j, i] and room[j] >= takes_room:
            dag[i, j] = True
            room[j] -= takes_room
            reaches[reaches[:, i]] |= reaches[j]
    return dag
