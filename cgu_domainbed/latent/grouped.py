"""The joint CMBRL's autoencoders. Their latents are the blanket's (z_p, z_c, z_s), then the spurious z_o."""

import math

import torch
from torch import Tensor, nn

from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.encoders.choice import build_network
from cgu_domainbed.encoders.scaling import RunningScaler
from cgu_domainbed.latent.ivae import gaussian
from cgu_domainbed.settings import JointSettings

SEARCH_RATE = 0.08
WHITE = 255


class BackboneUnits(nn.Module):
    """From standardised images to those that a backbone expects. Until it has seen a batch, the identity."""

    gain: Tensor
    shift: Tensor
    is_known: Tensor

    def __init__(self, n_channels: int) -> None:
        super().__init__()
        n_channels = 3 if n_channels == 1 else n_channels  # A backbone takes grey as three equal channels.
        self.register_buffer("gain", torch.ones(n_channels, 1, 1))
        self.register_buffer("shift", torch.zeros(n_channels, 1, 1))
        self.register_buffer("is_known", torch.tensor(False))

    def follow(self, scaler: RunningScaler, trunk: Encoder, x: Tensor) -> None:
        """Undo the `scaler`, which has just observed `x`, and then do what the trunk does to such inputs."""
        probes = torch.tensor([0, WHITE], device=x.device).view(2, 1, 1, 1).expand(-1, *self.gain.shape)
        black, white = trunk.as_floats(probes.byte() if x.dtype == torch.uint8 else probes)
        slope = (white - black) / WHITE
        self.gain, self.shift = slope * scaler.scale.float(), black + slope * scaler.centre.float()
        self.is_known.fill_(True)

    def forward(self, standardised: Tensor) -> Tensor:
        return standardised * self.gain + self.shift

    def invert(self, normalised: Tensor) -> Tensor:
        return (normalised - self.shift) / self.gain


def widening_decoder(n_latents: int, width: int, n_values: int) -> nn.Sequential:
    """Leaky ReLUs and ever wider layers make it injective, as the paper's Appendix C requires."""
    first, second = max(n_latents, width // 2), max(n_latents, width)
    hidden = nn.Linear(n_latents, first), nn.LeakyReLU(0.2), nn.Linear(first, second), nn.LeakyReLU(0.2)
    return nn.Sequential(*hidden, nn.Linear(second, n_values))


class GroupedCoder(nn.Module):
    """The published one: every latent enters one decoder. Inputs are standardised and flat."""

    def __init__(self, input_shape: tuple[int, ...], settings: JointSettings, pretrained: bool) -> None:
        super().__init__()
        self.input_shape, self.n_values = input_shape, math.prod(input_shape)
        self.sizes = [3 * settings.group_size, settings.n_spurious]
        self.trunk = build_network(settings, input_shape, pretrained)
        self.units = BackboneUnits(input_shape[0]) if self.trunk.is_pretrained else None
        self.build(settings.encoder_width)

    def build(self, width: int) -> None:
        self.posterior = nn.Linear(self.trunk.n_outputs, 2 * sum(self.sizes))
        self.decoder = widening_decoder(sum(self.sizes), width, self.n_values)

    def encode(self, x: Tensor, disturbance: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """The mean and log spread of q(z | x). The trunk sees its input plus `disturbance`."""
        x = (x + disturbance).unflatten(1, self.input_shape)
        return gaussian(self.posterior(self.trunk(self.units(x) if self.units else x)))

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z)

    def decode_spurious(self, z: Tensor) -> Tensor:
        """What z_o alone can give back."""
        blanket, spurious = z.split(self.sizes, 1)
        return self.decode(torch.cat([torch.zeros_like(blanket), spurious], 1))

    def search(self, x: Tensor, start: Tensor, penalties: tuple[float, float], steps: int) -> Tensor:
        """The latents that decode closest to x (Eq. 6), by Adam. Each row is searched on its own."""
        weights = torch.tensor(penalties).repeat_interleave(torch.tensor(self.sizes)).to(x.device)
        z = start.clone().requires_grad_()
        optimiser = torch.optim.Adam([z], SEARCH_RATE)
        with torch.enable_grad():
            for _ in range(steps):
                cost = 0.5 * nn.functional.mse_loss(self.decode(z), x, reduction="sum")
                (z.grad,) = torch.autograd.grad(cost + (weights * z.square()).sum(), z)
                optimiser.step()
        return z.detach()


class GatedCoder(GroupedCoder):
    """x = offset(z_o) + gate(z_o) · decoder(blanket), with an offset and gate that are linear in z_o.

    Through a deep decoder, z_o can draw whatever it goes with, the class included, and swapping it then
    changes the class. Here it can only shift and scale each value. The blanket's encoder sees what the
    offset leaves.
    """

    def build(self, width: int) -> None:
        n_blanket, n_spurious = self.sizes
        self.posterior = nn.Linear(self.trunk.n_outputs, 2 * n_blanket)
        self.decoder = widening_decoder(n_blanket, width, self.n_values)
        self.projection = nn.Linear(self.n_values, n_spurious)
        self.spurious_spread = nn.Parameter(torch.full((n_spurious,), -2.0))
        self.offset, self.gate = nn.Linear(n_spurious, self.n_values), nn.Linear(n_spurious, self.n_values)
        nn.init.zeros_(self.offset.weight)
        nn.init.zeros_(self.gate.weight)

    def encode(self, x: Tensor, disturbance: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        # Adam moves every weight at the same pace, so a sum over many values needs damping.
        spurious = self.projection(x) * min(1, 100 / self.n_values)
        mean, log_spread = super().encode(x - self.offset(spurious).detach(), disturbance)
        spurious_spread = self.spurious_spread.clamp(-6, 2).expand_as(spurious)
        return torch.cat([mean, spurious], 1), torch.cat([log_spread, spurious_spread], 1)

    def decode(self, z: Tensor) -> Tensor:
        blanket, spurious = z.split(self.sizes, 1)
        return self.offset(spurious).addcmul(self.gate(spurious).sigmoid(), self.decoder(blanket), value=2)

    def decode_spurious(self, z: Tensor) -> Tensor:
        return self.offset(z[:, self.sizes[0] :])
