"""Stage 3 of the staged methods: the heads on the aligned latents, and their weighted mixture."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from cgu_domainbed.adaptation.updates import Update
from cgu_domainbed.encoders.filter_bank import FilterBank, thumbnails
from cgu_domainbed.encoders.roots import Roots
from cgu_domainbed.encoders.scaling import at_least_float32
from cgu_domainbed.heads.blend import Blend, FeatureBlend
from cgu_domainbed.heads.coverage import Coverage
from cgu_domainbed.heads.extrapolation import FAR, TrainingRange, hedged
from cgu_domainbed.heads.familiarity import Familiarity
from cgu_domainbed.heads.fitting import calibrate, install, train_networks
from cgu_domainbed.heads.group import HeadGroup, Inputs
from cgu_domainbed.heads.intervention import Training
from cgu_domainbed.heads.uncertainty import Prediction, head_weights, mix_heads
from cgu_domainbed.latent.ivae import IVAE
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.methods.problem import Problem
from cgu_domainbed.settings import Settings


class MixtureLearner(Learner):
    """Subclasses train the iVAE, align its latents, and say what each head reads."""

    settings: Settings
    ivae: IVAE
    keeps_features = False
    """Whether some heads read the encoder's full features."""

    totals: Tensor
    centre: Tensor
    transform: Tensor
    """Aligned latents are (z − centre) @ transform. Inactive latents have zero rows and columns."""

    def __init__(self, problem: Problem, settings: Settings, seed: int, pretrained: bool = True) -> None:
        super().__init__(problem, settings, seed, pretrained)
        self.update: Update | None = None
        """What the cut latents say of y in the domain that the model was adapted to."""

    @property
    def n_heads(self) -> int:
        raise NotImplementedError

    def build_heads(self) -> None:
        settings, n_latents = self.settings, self.ivae.n_latents
        self.group = HeadGroup(
            self.likelihood, self.n_heads, n_latents, n_latents, settings.head_width, settings.n_draws
        )
        self.blend = self._new_blend() if settings.blend else None
        self.range, self.familiarity = TrainingRange(n_latents), Familiarity(n_latents)
        self.coverage = Coverage(self.likelihood)

    def train_heads(self, training: Training, masks: Tensor) -> None:
        """Train, blend and calibrate one head on each of the `masks`."""
        rows, cut, are_columns = training.rows, training.cut, self.ivae.coder.names_columns
        networks, scouted, found = train_networks(training, masks, self.settings, self.noise, are_columns)
        install(self.group, scouted.real_heads(networks), self._latent_inputs, training)
        plain = rows.features if rows.thumbnails is None else rows.thumbnails
        # A learnt latent can be hidden from a network, but not from a learner that reads the inputs.
        blend = self.blend if are_columns or cut.explains_away or not cut.axes.any() else None
        if blend:
            abroad = blend.fit(scouted, networks, training, plain, self.noise)
        else:
            abroad = scouted.by_domain.answers(networks, scouted.task.inputs)
        offsets = self._balancing_offsets() if self.settings.class_balanced else 0.0
        calibrate(self.coverage, self.group, blend, scouted, plain, abroad, offsets)
        shares = blend.by_name() if blend else {"network": 1.0}
        is_optimistic = training.latents_saw_labels and not shares.get("linear")
        self.findings |= {"shares": shares, "new_domain_is_optimistic": is_optimistic, **found}

    def aligned(self, z: Tensor) -> Tensor:
        return (z - self.centre) @ self.transform

    def unaligned(self, aligned: Tensor) -> Tensor:
        return self.centre + aligned @ torch.linalg.pinv(self.transform)

    def encoded(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The aligned latents, q's spread and the full features of rows to predict."""
        mean, spread, features = self.ivae.encode(self.ivae.coder.scaler.within_reach(x))
        return self.aligned(mean), spread, features

    def thumbnails(self, x: Tensor) -> Tensor | None:
        """Standardised, if the heads read them."""
        if not (isinstance(self.blend, FeatureBlend) and self.blend.reads_thumbnails):
            return None
        scaler = self.ivae.coder.scaler
        return scaler(scaler.within_reach(thumbnails(at_least_float32(x)).nan_to_num()))

    def groups(self) -> list[tuple[HeadGroup, Inputs]]:
        """The heads of the mixture."""
        return [(self.group, self._latent_inputs)]

    def latents_read(self) -> Tensor:
        """(latents,) bool: the aligned latents that some head of the mixture reads."""
        return self.group.heads.masks.bool().any(0)

    def centres(self, z: Tensor, spread: Tensor, features: Tensor, small: Tensor | None = None) -> Tensor:
        """(rows, heads, parameters): what each head of the mixture predicts. `small` holds thumbnails."""
        fits = []
        for group, inputs in self.groups():
            fits.append(group.centres(inputs(z, spread, features, group.draws[:0])[0], z))
            if self.blend and group is self.group:
                fits[-1] = self.blend(fits[-1], z, features if small is None else small)
        return torch.cat(fits, 1)

    @torch.no_grad()
    def columns_outside(self, x: Tensor) -> list[str]:
        if not self.ivae.coder.names_columns:
            return []
        far = (self._excess(self.encoded(x)[0]) > FAR).any(0)
        return [self.problem.columns[latent] for latent in far.nonzero()[:, 0].tolist()]

    def infer(self, x: Tensor) -> Prediction:
        return self._infer(x, with_uncertainty=True)

    def infer_quickly(self, x: Tensor) -> Prediction:
        return self._infer(x, self.weights_need_uncertainty)

    @property
    def weights_need_uncertainty(self) -> bool:
        return self.settings.weighting in ("exponential", "inverse")

    def _infer(self, x: Tensor, with_uncertainty: bool) -> Prediction:
        if not self.is_finished:
            return self._frequencies(len(x), sum(group.n_heads for group, _ in self.groups()))
        update = self._balanced if self.settings.class_balanced else self.update
        return self.mixture(*self.encoded(x), self.thumbnails(x), with_uncertainty, update)

    def _balanced(self, fits: Tensor, z: Tensor) -> Tensor:
        return (self.update(fits, z) if self.update else fits) + self._balancing_offsets()

    def _balancing_offsets(self) -> Tensor:
        """Bayes' rule for equally frequent classes. One that no training row has stays unlikely."""
        return -self.totals.log().float().where(self.totals > 0, self.totals.max().log())

    def mixture(
        self,
        z: Tensor,
        spread: Tensor,
        features: Tensor,
        small: Tensor | None,
        with_uncertainty: bool,
        update: Callable[[Tensor, Tensor], Tensor] | None,
    ) -> Prediction:
        def heads_on(latents: Tensor, rows: Tensor) -> Tensor:
            own, moves = features[rows], latents - z[rows]
            if self.keeps_features and moves.any():  # Only columns are moved, and they are the features too.
                own = own + moves @ torch.linalg.pinv(self.transform)
            return self.centres(latents, spread[rows], own, None if small is None else small[rows])

        settings, groups = self.settings, self.groups()
        centres = self.range.continued(heads_on, z, self.likelihood.size)
        uncertainty = torch.zeros_like(centres[..., 0])
        if with_uncertainty:
            drawn = ((group, inputs(z, spread, features, group.draws)) for group, inputs in groups)
            uncertainty = torch.cat([group.uncertainty(*inputs, z) for group, inputs in drawn], 1)
        typical = torch.cat([group.typical_uncertainty for group, _ in groups]) if settings.scale_alpha else 1
        weights = head_weights(
            uncertainty / typical, self._eligible(), settings.resolved("weighting"), settings.alpha
        )
        mixture = mix_heads(self.likelihood, update(centres, z) if update else centres, weights, uncertainty)
        misfit = self.familiarity(z)
        mixture = replace(mixture, misfit=misfit) if self.familiarity.is_known else mixture
        return hedged(
            self.likelihood, mixture, self._excess(z).amax(1), (misfit * self.latents_read()).amax(1)
        )

    def _eligible(self) -> Tensor:
        informative = torch.cat([group.informative for group, _ in self.groups()])
        return informative | ~informative.any()

    def _excess(self, z: Tensor) -> Tensor:
        return self.range(z).where(self.latents_read(), 0.0)

    def _frequencies(self, n_rows: int, n_heads: int) -> Prediction:
        # Standardised targets have mean 0 and variance 1, so their parameters are zeros.
        marginal = torch.zeros(self.likelihood.n_parameters, device=self.device)
        if self.likelihood.discrete:
            marginal = self.likelihood.marginal(self.totals[None].float())
        weights = torch.full((n_rows, n_heads), 1 / n_heads, device=self.device)
        return mix_heads(self.likelihood, marginal.expand(n_rows, n_heads, -1), weights, 0 * weights)

    def _latent_inputs(
        self, z: Tensor, spread: Tensor, features: Tensor, draws: Tensor
    ) -> tuple[Tensor, Tensor]:
        return z, (spread[:, None] * draws) @ self.transform

    def _new_blend(self) -> Blend | None:
        coder, sizes = self.ivae.coder, (self.likelihood, self.n_heads, self.ivae.n_latents)
        if coder.names_columns:
            return Blend(*sizes, coder.n_latents, trees=True)
        if coder.trunk.is_pretrained or not coder.trunk.is_built_in:
            return None
        are_images = len(self.problem.input_shape) == 3
        return FeatureBlend(*sizes, FilterBank() if are_images else Roots(coder.n_features))
