"""Lu et al. (2022), "Invariant Causal Representation Learning for Out-of-Distribution Generalization"."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.declaration import SettingGroup, setting
from cgu_domainbed.latent.prior import build_prior
from cgu_domainbed.plugin.baselines.autoencoder import WIDTH, Autoencoder
from cgu_domainbed.plugin.baselines.base import Baseline, Minibatches, pooled, two_layers
from cgu_domainbed.plugin.baselines.parents import find_parents
from cgu_domainbed.plugin.distinct import fingerprints

SEARCH_LR = 0.1  # Latents have a spread of about 1.
HEAD_WIDTH, HEAD_STEPS, HEAD_BATCH, HEAD_LR = 64, 500, 256, 3e-3


@dataclass(kw_only=True)
class ICaRLOptions(SettingGroup):
    lr: float = setting(1e-3, "Adam's learning rate.", bounds=(1e-8, 1), search=(5e-4, 1.5e-3))
    icarl_latents: int = setting(10, "Latents of the NF-iVAE.", bounds=(1, 100), search=(6, 24))
    icarl_kl_weight: float = setting(1.0, "Weight of its KL term.", bounds=(0, 1e3), search=(0.3, 3))
    icarl_level: float = setting(0.01, "Level of the tests.", bounds=(1e-12, 0.5), search=(1e-4, 0.05))
    icarl_rows: int = setting(10_000, "Draws kept for the tests and the head.", bounds=(10, 1_000_000))
    icarl_search_steps: int = setting(10, "Steps of the search for an input's latents.", bounds=(0, 10_000))
    icarl_search_penalty: float = setting(0.5, "Weight of ‖z‖² in that search.", bounds=(0, 1e3))


class ICaRL(Baseline):
    """Learns latents with an NF-iVAE, finds the label's parents among them, and predicts from those alone."""

    OPTIONS = ICaRLOptions
    latents: Tensor
    tags: Tensor
    """The label, the domain and the fingerprint of each row of `latents`."""
    n_kept: Tensor
    is_parent: Tensor

    def build(self) -> None:
        n_latents, n_conditions = self.options.icarl_latents, self.n_classes + self.n_domains
        self.vae = Autoencoder(self.input_shape, n_latents, self.hparams)
        self.posterior = two_layers(self.vae.n_outputs + n_conditions, WIDTH, 2 * n_latents)
        self.prior = build_prior("nonfactorised", n_latents, n_conditions)
        self.optimizer = self.adam(self)
        self.head = two_layers(n_latents, HEAD_WIDTH, self.n_classes)
        self.register_buffer("latents", torch.zeros(self.options.icarl_rows, n_latents))
        self.register_buffer("tags", torch.zeros(self.options.icarl_rows, 3, dtype=torch.long))
        self.register_buffer("n_kept", torch.tensor(0))
        self.register_buffer("is_parent", torch.zeros(n_latents, dtype=torch.bool))

    def encode(self, observed: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log spread of q(z | x, y, u)."""
        mean, log_spread = self.posterior(torch.cat([self.vae.encoder(observed), condition], 1)).chunk(2, 1)
        return mean, (log_spread - 1).clamp(-6, 2)

    def step(self, minibatches: Minibatches, index: int) -> dict[str, float]:
        x, y, domain = pooled(minibatches)
        collecting_steps = min(math.ceil(len(self.latents) / len(x)), math.ceil(self.steps / 4))
        if index < self.steps - collecting_steps:
            return self._train_ivae(self.vae.observed(x, index), y, domain)
        self._keep(x, y, domain)
        return self._fit_head() if index == self.steps - 1 else {}

    def _train_ivae(self, observed: Tensor, y: Tensor, domain: Tensor) -> dict[str, float]:
        condition = torch.cat([F.one_hot(y, self.n_classes), F.one_hot(domain, self.n_domains)], 1).float()
        mean, log_spread = self.encode(observed, condition)
        epsilon = torch.randn_like(mean)
        z = mean + log_spread.exp() * epsilon
        error, score = self.vae.error(z, observed).mean(), self.prior(z.detach(), condition)
        # With the prior held fixed, z·score has the gradient of log p(z | y, u), normaliser unknown.
        divergence = -(log_spread + z * score.detach()).sum(1).mean()
        score_matching = (score + epsilon * (-log_spread.detach()).exp()).square().mean()
        self.descend((self.optimizer, error + self.options.icarl_kl_weight * divergence + score_matching))
        return {"reconstruction": error.item()}

    def search(self, x: Tensor) -> Tensor:
        """The latents that best explain x through the decoder. The encoder cannot say, as it needs y."""
        observed, sizes = self.vae.observed(x), (self.n_classes, self.n_domains)
        unknown = torch.cat([observed.new_full((len(x), size), 1 / size) for size in sizes], 1)
        with torch.no_grad():
            z = self.encode(observed, unknown)[0].clone()
        optimizer = torch.optim.Adam([z.requires_grad_()], SEARCH_LR, betas=(0.5, 0.999))
        with torch.enable_grad():
            for _ in range(self.options.icarl_search_steps):
                penalty = self.options.icarl_search_penalty * z.square().sum()
                z.grad = torch.autograd.grad(self.vae.error(z, observed).sum() + penalty, z)[0]
                optimizer.step()
        return z.detach()

    def _keep(self, x: Tensor, y: Tensor, domain: Tensor) -> None:
        self.eval()  # As in `predict`.
        tags = torch.stack([y, domain, fingerprints(x, y, domain).to(y.device)], 1)
        self.latents = torch.cat([self.search(x), self.latents])[: len(self.latents)]
        self.tags = torch.cat([tags, self.tags])[: len(self.tags)]
        self.n_kept += len(x)
        self.train()

    def _fit_head(self) -> dict[str, float]:
        # The host draws with replacement, and repeats would overstate every dependence.
        tags, distinct = np.unique(self.tags[: int(self.n_kept)].cpu().numpy(), axis=0, return_index=True)
        z, y = self.latents[distinct], self.tags[distinct, 0]
        parents = find_parents(z.cpu().numpy(), tags[:, 0], tags[:, 1], self.options.icarl_level)
        self.is_parent[parents] = True
        optimizer = torch.optim.Adam(self.head.parameters(), HEAD_LR)
        for _ in range(min(HEAD_STEPS, self.steps)):
            rows = torch.randint(len(z), (HEAD_BATCH,), device=z.device)
            self.descend((optimizer, F.cross_entropy(self.head(z[rows] * self.is_parent), y[rows])))
        return {"parents": float(len(parents))}

    @property
    def is_finished(self) -> bool:
        return int(self.steps_taken) >= self.steps

    def predict(self, x: Tensor) -> Tensor:
        if not self.is_finished:
            return x.new_zeros(len(x), self.n_classes)
        return self.head(self.search(x) * self.is_parent)
