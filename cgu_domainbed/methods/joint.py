"""CMBRL as its own paper has it (Yin et al.): trained jointly, and without domain labels.

Equation numbers in this file are that paper's.
"""

import math
from itertools import combinations

import torch
from torch import Tensor, nn

from cgu_domainbed.encoders.scaling import input_scaler
from cgu_domainbed.heads.network import Networks
from cgu_domainbed.heads.uncertainty import Prediction, of_one_head
from cgu_domainbed.latent.grouped import GatedCoder, GroupedCoder
from cgu_domainbed.latent.prior import MixturePrior
from cgu_domainbed.methods.learner import Learner, Losses
from cgu_domainbed.rows import Batch
from cgu_domainbed.settings import GROUPS, JointSettings

# One classifier each. The first two, p(y | z_cmb) and p(y | z_p), train the encoder; the others only read it.
SUBSETS = [set(GROUPS), *(set(part) for size in (1, 2) for part in combinations(GROUPS, size))]
REFRESH_EVERY = 50  # Steps.


class CMBRLJointLearner(Learner):
    """`settings.groups` and `settings.inference` can be changed after training."""

    name = "CMBRLJoint"
    settings: JointSettings
    settings_type = JointSettings
    uses_domains = False

    def build(self, pretrained: bool) -> None:
        settings, shape = self.settings, self.problem.input_shape
        size, width = settings.group_size, settings.head_width
        self.scaler = input_scaler(shape)
        coder_type = GatedCoder if settings.decoder == "gated" else GroupedCoder
        self.coder = coder_type(shape, settings, pretrained)
        self.prior = MixturePrior(settings.mixture_size, settings.n_spurious)
        masks = torch.tensor([[group in subset for group in GROUPS] for subset in SUBSETS])
        masks, start = masks.repeat_interleave(size, 1), torch.zeros(self.likelihood.n_parameters)
        self.classifiers = Networks.untrained(masks[:2], start, width)
        self.readers = Networks.untrained(masks[2:], start, width)
        self.child_mean = nn.Sequential(
            nn.Linear(size + self.likelihood.size, width), nn.ReLU(), nn.Linear(width, size)
        )

    def loss(self, batch: Batch) -> Losses:
        """Eq. 5 for each input value, with the departures that the settings turn on."""
        settings = self.settings
        self.scaler.observe(batch.x)
        if self.coder.units:
            self.coder.units.follow(self.scaler, self.coder.trunk, batch.x)
        x, y = self.scaler(batch.x).flatten(1), batch.y
        mean, log_spread, z = self._sample(x)
        blanket, spurious = z.split(self.coder.sizes, 1)
        self._refresh_prior(mean[:, blanket.shape[1] :].detach())

        is_warm = self.steps_taken >= settings.warm_up * self.training_steps
        decoded = self.coder.decode(z) if is_warm else self.coder.decode_spurious(z)
        squared_error = nn.functional.mse_loss(decoded, x)
        terms = {"divergence": self.divergence(mean, log_spread, spurious)}
        if is_warm:
            whole, parents = self._errors(self.classifiers, blanket, y)
            terms["label"] = settings.label_weight * whole
            terms["constraint"] = settings.constraint_weight * (parents + self._child_error(blanket, y))
            terms["readers"] = self._errors(self.readers, blanket.detach(), y).sum()
            if settings.swap_weight:
                terms["swap"] = settings.swap_weight * self._swapped_error(blanket, spurious, y)
        loss = 0.5 * squared_error + sum(terms.values()) / x.shape[1]
        return loss, {"reconstruction": squared_error, "divergence": terms["divergence"]}

    def divergence(self, mean: Tensor, log_spread: Tensor, spurious: Tensor) -> Tensor:
        """Eq. 3's two KL terms: the blanket's in closed form, and z_o's from its sample."""
        n_blanket, n_spurious = self.coder.sizes
        second_moment = (mean.square() + (2 * log_spread).exp())[:, :n_blanket].sum(1)
        entropy = log_spread.sum(1) + 0.5 * (n_blanket + n_spurious * (1 + math.log(2 * math.pi)))
        return (0.5 * second_moment - self.prior.log_density(spurious) - entropy).mean()

    def infer(self, x: Tensor, quickly: bool = False) -> Prediction:
        settings = self.settings
        fit = torch.zeros(len(x), self.likelihood.n_parameters, device=x.device)
        # An earlier checkpoint may still use a shortcut, and selection would then prefer it.
        if self.is_finished:
            blanket = self.latents(x)[:, : self.coder.sizes[0]]
            fits = torch.cat([self.classifiers(blanket), self.readers(blanket)], 1)
            fit = fits[:, SUBSETS.index(set(settings.groups.split(",")))]
        return of_one_head(self.likelihood, fit)

    @torch.no_grad()
    def latents(self, x: Tensor) -> Tensor:
        """(z_p, z_c, z_s, z_o): the encoder's means, or from there by Eq. 6."""
        settings, x = self.settings, self._scaled(x).flatten(1)
        z = self.coder.encode(x)[0]
        if settings.inference == "encoder":
            return z
        penalties = settings.blanket_penalty, settings.spurious_penalty
        return self.coder.search(x, z, penalties, settings.inference_steps)

    def _scaled(self, x: Tensor) -> Tensor:
        """By way of a backbone's units, so that uint8 pixels and normalised floats give the same."""
        units = self.coder.units
        if units and units.is_known:
            return units.invert(self.coder.trunk.as_floats(x))[:, : x.shape[1]]
        return self.scaler(x)

    def _sample(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scale = self.settings.input_noise
        mean, log_spread = self.coder.encode(x, scale * self.noise.normal(x) if scale else 0.0)
        return mean, log_spread, mean + log_spread.exp() * self.noise.normal(mean)

    def _refresh_prior(self, spurious: Tensor) -> None:
        # The host hands out batches and no epochs, so the clusters are those of the latest rows.
        self.recent = [*self.recent, spurious][-REFRESH_EVERY:]
        if (self.steps_taken + 1) % REFRESH_EVERY == 0 and spurious.isfinite().all():
            self.prior.refresh(torch.cat(self.recent), self.noise.seed())

    def _errors(self, heads: Networks, blanket: Tensor, y: Tensor) -> Tensor:
        return self.likelihood.training_loss(heads(blanket), y[:, None]).mean(0)

    def _child_error(self, blanket: Tensor, y: Tensor) -> Tensor:
        """−log p(z_c | z_s, y) of Eq. 4, for a Gaussian of unit variance, up to a constant."""
        _, children, spouses = blanket.chunk(3, 1)
        return 0.5 * (children - self.child_mean(torch.cat([spouses, y], 1))).square().sum(1).mean()

    def _swapped_error(self, blanket: Tensor, spurious: Tensor, y: Tensor) -> Tensor:
        """A row decoded with another row's z_o must keep its label."""
        with torch.no_grad():
            others = spurious[self.noise.permutation(len(y)).to(y.device)]
            swapped = self.coder.decode(torch.cat([blanket, others], 1))
        z = self._sample(swapped)[2]
        return self._errors(self.classifiers, z[:, : blanket.shape[1]], y)[0]
