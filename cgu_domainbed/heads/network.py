"""Many small heads as one network."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from cgu_domainbed.fitted import Fitted


class Heads(Fitted):
    """From inputs (rows, inputs) to parameters (rows, heads, parameters). Each tensor has an entry a head."""

    def select(self, heads: Tensor) -> Self:
        return replace(self, **{name: tensor[heads] for name, tensor in self.state_dict().items()})


class Networks(Heads):
    """Two-layer networks that share nothing but their input; each sees only the columns of its mask."""

    masks: Tensor
    hidden: Tensor
    hidden_bias: Tensor
    output: Tensor
    linear: Tensor
    """A path beside the hidden layer. With a width of 0 it is all there is."""
    bias: Tensor

    @classmethod
    def untrained(cls, masks: Tensor, start: Tensor, width: int, linear_path: bool = True) -> Self:
        """Heads on `masks` (heads, inputs), which predict the parameters `start` until they have learnt."""
        n_heads, n_inputs = masks.shape
        fan_in = masks.float().sum(1).clamp_min(1)[:, None, None]
        linear = torch.zeros(n_heads, len(start), n_inputs)
        return cls(
            masks.float(),
            nn.Parameter(torch.randn(n_heads, width, n_inputs) / fan_in.sqrt()),
            nn.Parameter(torch.randn(n_heads, width, 1) / 4),
            nn.Parameter(torch.zeros(n_heads, len(start), width)),
            nn.Parameter(linear) if linear_path else linear,
            nn.Parameter(start[None, :, None].repeat(n_heads, 1, 1)),
        )

    def forward(self, x: Tensor) -> Tensor:
        # Rows go last and the masks go on the weights, so each input layer is one product for all heads.
        def layer(weight: Tensor, bias: Tensor) -> Tensor:
            return torch.addmm(bias.flatten(0, 1), (weight * self.masks[:, None]).flatten(0, 1), x.T)

        # Rectified before it is reshaped: autograd copies a view that is changed in place.
        hidden = layer(self.hidden, self.hidden_bias).relu_().unflatten(0, self.hidden.shape[:2])
        linear = layer(self.linear, self.bias).unflatten(0, self.linear.shape[:2])
        return torch.baddbmm(linear, self.output, hidden).permute(2, 0, 1)
