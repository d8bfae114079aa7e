"""Heads of the user's own architecture."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from cgu_domainbed.errors import InputError, checked_call
from cgu_domainbed.heads.network import Heads

HeadType = Callable[[int, int], nn.Module]


class CustomHeads(Heads):
    """Each head runs one module with weights of its own, on inputs that are zero outside its mask."""

    head: HeadType
    masks: Tensor
    weights: Tensor
    start: Tensor

    @classmethod
    def untrained(cls, masks: Tensor, start: Tensor, head: HeadType) -> Self:
        modules = [head(masks.shape[1], len(start)) for _ in masks]
        weights = torch.stack([nn.utils.parameters_to_vector(each.parameters()) for each in modules])
        return cls(head, masks.float(), nn.Parameter(weights.detach()), start.repeat(len(masks), 1))

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(each.numel() for each in self.module.parameters()) != self.weights.shape[1]:
            raise InputError("The saved weights do not fit this head. Pass the architecture that was fitted.")

    @cached_property
    def module(self) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            return self.head(self.masks.shape[1], self.start.shape[1]).eval()

    def forward(self, x: Tensor) -> Tensor:
        shapes, fits = {name: each.shape for name, each in self.module.named_parameters()}, []
        for mask, weights in zip(self.masks, self.weights, strict=True):
            parts = zip(shapes, weights.split([shape.numel() for shape in shapes.values()]), strict=True)
            own = {name: part.view(shapes[name]) for name, part in parts}
            fits.append(mask.amax() * torch.func.functional_call(self.module, own, x * mask))
        return torch.stack(fits, 1) + self.start


def check_head(head: HeadType, n_inputs: int, n_outputs: int) -> None:
    wanted = f"`head({n_inputs}, {n_outputs})` must give an nn.Module"
    with torch.random.fork_rng(devices=[]):
        module = checked_call(wanted, head, n_inputs, n_outputs)
    if not isinstance(module, nn.Module) or not list(module.parameters()) or list(module.buffers()):
        raise InputError(f"{wanted} that has parameters and no buffers, not {module!r}.")
    wanted += f" that turns shape (2, {n_inputs}) into (2, {n_outputs})"
    checked_call(wanted, module.eval(), torch.zeros(2, n_inputs), shape=(2, n_outputs))
