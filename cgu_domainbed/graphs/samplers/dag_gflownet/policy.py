"""The forward policy."""

import numpy as np
import torch
from torch.nn.functional import hardshrink, linear, silu

from ..torch_tools import Backend

IMPOSSIBLE = -1e9
OUTPUT_SCALE = 3.0


class Policy:
    """Flows out of a graph G, relative to the flow R(G) of stopping there.

    With a uniform backward policy, the flow along edge e is (R(G + e) + onward flow) / edges of G + e. The
    first term is the exact score, so the network learns only the second. It does so relative to the reward
    of a good graph, which keeps its outputs small however sharp the posterior is.
    """

    def __init__(self, d: int, hidden: int, good_reward: float, good_size: float, backend: Backend) -> None:
        self.backend, self.good_reward, self.good_size = backend, good_reward, good_size
        self.layers = [
            backend.parameter((good_size + 4) ** -0.5, hidden, d * d + 4),
            backend.parameter(hidden**-0.5, hidden, hidden),
            backend.parameter(hidden**-0.5, hidden, hidden),
            backend.parameter(0, d * d + 3, hidden),
        ]

    def log_flows(self, graphs: np.ndarray, edge_gains: np.ndarray, log_rewards: np.ndarray) -> torch.Tensor:
        """(m, d² + 1), the last for stopping. Their softmax is the policy. See `Steps` for the arguments."""
        edges, gains = self.backend.tensor(graphs), self.backend.tensor(edge_gains)
        legal, gains = gains > IMPOSSIBLE, gains.clamp(min=IMPOSSIBLE)
        rise, fall = gains.relu(), (-gains).clamp(0, 100)
        size = edges.sum(dim=1, keepdim=True) + 1
        # A graph that took a wrong turn cannot catch up with a good one, and must still stop.
        shortfall = self.backend.tensor(self.good_reward - log_rewards)[:, None]
        headroom = torch.minimum(shortfall, 4 * rise.sum(dim=1, keepdim=True) + 5)

        summary = size / (self.good_size + 1), shortfall.asinh() / 4, headroom.asinh() / 4
        out = self._network(torch.cat([edges, torch.ones_like(size), *summary], dim=1))
        own, (shared, for_rise, for_fall) = out[:, :-3], out[:, -3:, None].unbind(1)
        onward = own + (shared + headroom - self._log_subsets(size))
        onward = onward.addcmul(for_rise / 4, (1 + rise).log()).addcmul(for_fall / 4, (1 + fall).log())
        flows = torch.where(legal, _log_add(gains, onward) - size.log(), IMPOSSIBLE)
        return torch.cat([flows, torch.zeros_like(size)], dim=1)

    def _network(self, x: torch.Tensor) -> torch.Tensor:
        x = silu(linear(x, self.layers[0]))
        for layer in self.layers[1:-1]:
            x = x + silu(linear(x, layer))
        out = linear(OUTPUT_SCALE * x, self.layers[-1])
        if out.requires_grad:  # unlikely actions have subnormal gradients, which slow a CPU's products down
            out.register_hook(lambda gradient: hardshrink(gradient, 1e-12))
        return out

    def _log_subsets(self, size: torch.Tensor) -> torch.Tensor:
        """A good graph's flow is shared among this many subgraphs of each size."""
        whole = size.clamp(min=self.good_size)
        return (whole + 1).lgamma() - (size + 1).lgamma() - (whole - size + 1).lgamma()


def log_total(flows: torch.Tensor) -> torch.Tensor:
    """logsumexp over the actions. Here and in `_log_add`, the clamp keeps exp off its slow underflow path."""
    top = flows.detach().amax(dim=1, keepdim=True)
    return top[:, 0] + (flows - top).clamp(min=-40).exp().sum(dim=1).log()


def _log_add(fixed: torch.Tensor, learnt: torch.Tensor) -> torch.Tensor:
    return torch.maximum(fixed, learnt) + (1 + (-(fixed - learnt).abs()).clamp(min=-40).exp()).log()
