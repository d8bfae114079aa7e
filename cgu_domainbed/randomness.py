"""Private random streams. The host's evaluation disturbs the global one, so nothing here draws from it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import functional as F

UNMOVED_EVERY = 4  # Images. Without these, a class that lies in an exact place could not be learnt.


class Noise:
    """Indices are drawn on the CPU, and noise where its tensor lies. `generator` is the whole state."""

    def __init__(self, seed: int) -> None:
        self.generator = torch.Generator().manual_seed(seed)

    def normal(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self._on(like.device), device=like.device)

    def uniform(self, like: Tensor) -> Tensor:
        return torch.rand(like.shape, generator=self._on(like.device), device=like.device)

    def drop(self, x: Tensor, rate: float) -> Tensor:
        """Dropout."""
        if not rate:
            return x
        return x * self.uniform(x).ge_(rate).div_(1 - rate)

    def jitter(self, images: Tensor, size: float) -> Tensor:
        """Random affine maps of the images, whose entries have this standard deviation about the identity.

        Pixels are moved and not blended, since the images to predict are not blurred.
        """
        if not size:
            return images
        maps = torch.eye(2, 3, device=images.device).expand(len(images), 2, 3)
        changes = size * self.normal(maps)
        changes[::UNMOVED_EVERY] = 0
        grid = F.affine_grid(maps + changes, list(images.shape), align_corners=False)
        return F.grid_sample(images, grid, "nearest", "border", align_corners=False)

    def integers(self, high: int, count: int) -> Tensor:
        return torch.randint(high, (count,), generator=self.generator)

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self.generator)

    def seed(self) -> int:
        return int(self.integers(2**31 - 1, 1))

    @contextmanager
    def initialising(self) -> Iterator[None]:
        """Seed the layers that are built inside this block, and leave the global stream as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed())
            yield

    def _on(self, device: torch.device) -> torch.Generator:
        return self.generator if device.type == "cpu" else torch.Generator(device).manual_seed(self.seed())
