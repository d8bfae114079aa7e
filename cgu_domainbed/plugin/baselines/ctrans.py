"""Mao et al. (2022), "Causal Transportability for Visual Recognition"."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.declaration import SettingGroup, setting
from cgu_domainbed.plugin.baselines.autoencoder import WIDTH, Autoencoder
from cgu_domainbed.plugin.baselines.base import Baseline, Minibatches, classmates, pooled


@dataclass(kw_only=True)
class CTransOptions(SettingGroup):
    lr: float = setting(1e-3, "Adam's learning rate.", bounds=(1e-8, 1), search=(5e-4, 1.5e-3))
    ctrans_latents: int = setting(32, "Latents of the VAE.", bounds=(1, 4096), search=(16, 64))
    ctrans_stride: int = setting(8, "One pixel or column in this many is kept of x′.", bounds=(1, 4096))
    ctrans_kl_weight: float = setting(1.0, "Weight of the VAE's KL term.", bounds=(0, 1e3), search=(0.3, 3))
    ctrans_vae_share: float = setting(0.9, "Share of the steps before the classifier starts.", bounds=(0, 1))
    ctrans_samples: int = setting(256, "Pairs (r, x′) that a prediction averages.", bounds=(1, 10_000))


class CTrans(Baseline):
    """The front-door adjustment P(y | do(x)) = Σ P(r | x) Σ P(x′) P(y | r, x′), with r from a VAE.

    In training x′ is another input of the same class, too coarse to show more than its style.
    """

    OPTIONS = CTransOptions
    others: Tensor
    """The latest training inputs, subsampled: a sample of P(x′)."""
    n_others: Tensor
    noise: Tensor
    """Drawn once, so that a row's prediction is the same each time."""

    def build(self) -> None:
        n_latents, n_samples = self.options.ctrans_latents, self.options.ctrans_samples
        n_coarse = self.coarse(torch.empty(1, *self.input_shape)).shape[1]
        self.vae = Autoencoder(self.input_shape, n_latents, self.hparams)
        self.posterior = nn.Linear(self.vae.n_outputs, 2 * n_latents)
        # One layer on (r, x′), in two halves, so that a prediction reads each x′ once.
        self.reads_latents = nn.Linear(n_latents, WIDTH)
        self.reads_other = nn.Linear(n_coarse, WIDTH, bias=False)
        self.output = nn.Linear(WIDTH, self.n_classes)
        self.optimizer = self.adam(self)
        self.register_buffer("others", torch.zeros(n_samples, n_coarse))
        self.register_buffer("n_others", torch.tensor(0))
        self.register_buffer("noise", torch.randn(n_samples, n_latents))

    def coarse(self, x: Tensor) -> Tensor:
        stride = self.options.ctrans_stride
        return (x[..., ::stride, ::stride] if x.ndim == 4 else x[..., ::stride]).flatten(1)

    def encode(self, observed: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_spread = self.posterior(self.vae.encoder(observed)).chunk(2, 1)
        return mean, log_spread.clamp(-8, 4).exp()

    def classify(self, r: Tensor, other: Tensor) -> Tensor:
        """The logits of P(y | r, x′)."""
        return self.output(self.reads_latents(r).add_(self.reads_other(other)).relu_())

    def step(self, minibatches: Minibatches, index: int) -> dict[str, float]:
        x, y, _ = pooled(minibatches)
        observed = self.vae.observed(x, index)
        mean, spread = self.encode(observed)
        r = mean + spread * torch.randn_like(mean)
        divergence = (0.5 * (mean**2 + spread**2 - 1) - spread.log()).sum(1)
        loss = (self.vae.error(r, observed) + self.options.ctrans_kl_weight * divergence).mean()
        log = {"vae_loss": loss.item()}
        if index >= min(self.options.ctrans_vae_share * self.steps, self.steps - 1):
            coarse = self.coarse(x)
            nll = F.cross_entropy(self.classify(r.detach(), coarse[classmates(y)]), y)
            loss, log["nll"] = loss + nll, nll.item()
            shuffled = coarse[torch.randperm(len(x), device=x.device)]
            self.others = torch.cat([shuffled, self.others])[: len(self.others)]
            self.n_others += len(x)
        self.descend((self.optimizer, loss))
        return log

    @property
    def is_finished(self) -> bool:
        return bool(self.n_others)

    def predict(self, x: Tensor) -> Tensor:
        if not self.is_finished:
            return x.new_zeros(len(x), self.n_classes)
        count = int(self.n_others)
        mean, spread = self.encode(self.vae.observed(x))
        r = mean[:, None] + spread[:, None] * self.noise[:count]
        return self.classify(r, self.others[:count]).softmax(2).mean(1).log()
