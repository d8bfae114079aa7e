"""Many small heads as one network."""

import torch
from torch import Tensor, nn


class BatchedHeads(nn.Module):
    """Two-layer networks that share nothing but their input; each sees only the columns of its mask.

    A linear path runs beside the hidden layer, and with `width=0` it is all there is. The output
    layers start at zero, so a head that has learnt nothing predicts its `bias`.
    """

    masks: Tensor

    def __init__(self, masks: Tensor, width: int, start: Tensor) -> None:
        """`masks` is (heads, inputs); `start` holds the parameters that untrained heads predict."""
        super().__init__()
        n_heads, n_inputs = masks.shape
        self.register_buffer("masks", masks.float())
        fan_in = self.masks.sum(1).clamp_min(1)[:, None, None]
        self.hidden = nn.Parameter(torch.randn(n_heads, width, n_inputs) / fan_in.sqrt())
        self.hidden_bias = nn.Parameter(torch.randn(n_heads, width, 1) / 4)
        self.output = nn.Parameter(torch.zeros(n_heads, len(start), width))
        self.linear = nn.Parameter(torch.zeros(n_heads, len(start), n_inputs))
        self.bias = nn.Parameter(start[None, :, None].repeat(n_heads, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        """(rows, inputs) to (rows, heads, parameters)."""

        # Rows go last and the masks go on the weights, so each input layer is one product for all heads.
        def layer(weight: Tensor, bias: Tensor) -> Tensor:
            return torch.addmm(bias.flatten(0, 1), (weight * self.masks[:, None]).flatten(0, 1), x.T)

        # Rectified before it is reshaped: autograd copies a view that is changed in place.
        hidden = layer(self.hidden, self.hidden_bias).relu_().unflatten(0, self.hidden.shape[:2])
        linear = layer(self.linear, self.bias).unflatten(0, self.linear.shape[:2])
        return torch.baddbmm(linear, self.output, hidden).permute(2, 0, 1)
