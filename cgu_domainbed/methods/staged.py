"""The three stages that CGU-Bayes and CMBRL share: latents, blankets, heads."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.data.wild_cells import WildCells, warn_of
from cgu_domainbed.encoders.filter_bank import thumbnails
from cgu_domainbed.encoders.scaling import at_least_float32
from cgu_domainbed.heads.blend import Blend, FeatureBlend, ImageBlend
from cgu_domainbed.heads.coverage import Coverage
from cgu_domainbed.heads.extrapolation import FAR, TrainingRange, hedged
from cgu_domainbed.heads.familiarity import Familiarity
from cgu_domainbed.heads.fitting import calibrate, install, needs_more, train_networks
from cgu_domainbed.heads.group import HeadGroup, Inputs
from cgu_domainbed.heads.intervention import training_rows
from cgu_domainbed.heads.uncertainty import Prediction, fit_weights, head_weights, mix_heads
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.latent.ivae import IVAE
from cgu_domainbed.latent.supervision import Supervisor
from cgu_domainbed.methods.blankets import Blankets
from cgu_domainbed.methods.learner import MOST_ROWS, Learner, stage
from cgu_domainbed.methods.settling import settle, tamed, target_names
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import N_FOLDS, Batch, EpochCounter, Rows, RowStore
from cgu_domainbed.settings import Settings
from cgu_domainbed.shortcuts.cut import RULES, Cut
from cgu_domainbed.shortcuts.findings import report
from cgu_domainbed.shortcuts.search import Decision, Knowledge, search

COLUMN_STEPS = 30
MEMORISING_EPOCHS = 10


class StagedLearner(Learner):
    """Subclasses say how the blankets are found."""

    settings: Settings
    settings_type = Settings
    reads_columns = True
    keeps_features = False

    totals: Tensor
    centre: Tensor
    transform: Tensor
    """Aligned latents are (z − centre) @ transform. Inactive latents have zero rows and columns."""
    blankets: Tensor
    """(heads, latents): with `~cuts`, what each head predicts from."""
    cuts: Tensor

    @property
    def n_heads(self) -> int:
        raise NotImplementedError

    def find_blankets(self, z: Tensor, rows: Rows, candidates: Tensor, noise: Noise) -> Blankets:
        """Stage 2: each head's Markov blanket among the candidate latents, from samples `z` of them."""
        raise NotImplementedError

    def finish(self, progress: bool = False) -> None:
        """Everything after the iVAE's training. docs/method.md says which setting replaces which step."""
        # These stages are small, and full of steps that a GPU would only wait on.
        device, seed = self.device, self.noise.seed()
        self.cpu()
        rows = self._settled_rows()
        known = Knowledge.of(self.problem.columns, self.problem.causes, self.problem.shortcuts, self.ivae)

        @cache
        def blankets_in(basis: Basis) -> Blankets:
            noise = Noise(seed)
            return self.find_blankets(basis.draw(rows, noise), rows, basis.active, noise)

        for _ in stage([0], "judging stability", progress):
            decision = self.judge_stability(rows, known, blankets_in, seed)
            if self.supervision_waits and not decision.cuts:
                rows = self._supervised(rows)
                decision = replace(decision, basis=Basis.standardising(rows, bounded=False))
            self.centre, self.transform = decision.basis.centre, decision.basis.transform
        for _ in stage([0], "finding blankets", progress):
            blankets = blankets_in(decision.basis)
        for _ in stage([0], "training the heads", progress):
            cut = RULES[self.settings.resolved("cut")](decision, blankets.domain_children).obeying(known)
            self.cuts = cut.axes
            self.fit_heads(rows, decision.basis, blankets, cut, known)
        self._learn_what_is_familiar(rows)
        self.findings |= {"rows": len(rows), **report(decision, cut, known)}
        self.to(device)

    def judge_stability(
        self, rows: Rows, known: Knowledge, blankets_in: Callable[[Basis], Blankets], seed: int
    ) -> Decision:
        """Our step between stages 1 and 2. The paper's recipe only standardises the latents."""
        basis = Basis.standardising(rows, bounded=self.ivae.coder.names_columns)
        if not self.settings.align and self.settings.cut != "evidence":
            return Decision("not_examined", basis)
        return search(
            rows,
            basis,
            self.likelihood,
            known,
            seed,
            rotate=bool(self.settings.align),
            suggestions=lambda: blankets_in(basis).domain_children,
            among=self.supervisor.unmemorised(rows) if self.is_supervised else rows.fold >= 0,
        )

    def fit_heads(self, rows: Rows, basis: Basis, blankets: Blankets, cut: Cut, known: Knowledge) -> None:
        """Stage 3: one head on each blanket, less the cut."""
        self.blankets = blankets.members | known.causes
        # A blanket can miss a cause: a shortcut masks it, the sampler is stuck, or the score is too linear.
        widened = bool(self.settings.refine_heads) and (
            cut.explains_away
            or not blankets.are_settled
            or needs_more(self.likelihood, rows, basis, cut.visible(self.blankets), cut, self.noise)
        )
        if widened:
            self.blankets = self.blankets | basis.active
        training = training_rows(self.likelihood, rows, basis, cut, self.noise, self.is_supervised)
        masks, are_columns = cut.visible(self.blankets), self.ivae.coder.names_columns
        networks, scouted, found = train_networks(training, masks, self.settings, self.noise, are_columns)
        install(self.group, scouted.real_heads(networks), self._latent_inputs, training)
        plain = training.rows.features if training.rows.thumbnails is None else training.rows.thumbnails
        # A learnt latent can be hidden from a network, but not from a learner that reads the inputs.
        blend = self.blend if are_columns or cut.explains_away or not cut.axes.any() else None
        if blend:
            abroad = blend.fit(scouted, networks, training, plain, self.noise)
        else:
            abroad = scouted.by_domain.answers(networks, scouted.task.inputs)
        calibrate(self.coverage, self.group, blend, scouted, plain, abroad)
        shares = blend.by_name() if blend else {"network": 1.0}
        is_optimistic = self.is_supervised and not shares.get("linear")
        self.findings |= {
            "widened": widened,
            "shares": shares,
            "new_domain_is_optimistic": is_optimistic,
            **found,
        }

    def _learn_what_is_familiar(self, rows: Rows) -> None:
        z = self.aligned(rows.mean)
        self.range.fit(z)
        # No cut latent may stand in for another, or the shortcut would come back.
        linked = self.transform.any(0) & ~self.cuts.any(0)
        is_like_a_new_row = (rows.fold == 0) | (not self.is_supervised) | (rows.fold != 0).all()
        self.familiarity.fit(z[is_like_a_new_row], linked | self.latents_read(), linked)

    def build(self, pretrained: bool) -> None:
        problem, settings = self.problem, self.settings
        self.ivae = IVAE(problem.input_shape, self.likelihood.size + problem.n_domains, settings, pretrained)
        n_latents = self.ivae.n_latents
        self.supervisor = Supervisor(n_latents, self.likelihood)
        self.supervision = 0.0 if self.ivae.coder.names_columns else settings.resolved("supervision")
        self.supervision_waits = self.supervision > 0 and self.ivae.coder.features_are_inputs
        self.is_supervised = self.supervision > 0 and not self.supervision_waits
        self.register_buffer("totals", torch.zeros(self.likelihood.size, dtype=torch.float64))
        self.register_buffer("centre", torch.zeros(n_latents))
        self.register_buffer("transform", torch.eye(n_latents))
        for name in ("blankets", "cuts"):
            self.register_buffer(name, torch.zeros(self.n_heads, n_latents, dtype=torch.bool))
        self.group = HeadGroup(
            self.likelihood, self.n_heads, n_latents, n_latents, settings.head_width, settings.n_draws
        )
        self.blend = self._new_blend() if settings.blend else None
        self.range, self.familiarity = TrainingRange(n_latents), Familiarity(n_latents)
        self.coverage = Coverage(self.likelihood)
        self.epochs, self.store = EpochCounter(MOST_ROWS), RowStore(MOST_ROWS)

    def _new_blend(self) -> Blend | None:
        coder, sizes = self.ivae.coder, (self.likelihood, self.n_heads, self.ivae.n_latents)
        if coder.names_columns:
            return Blend(*sizes, coder.n_latents, trees=True)
        if coder.trunk.is_pretrained or not coder.trunk.is_built_in:
            return None
        return (
            ImageBlend(*sizes)
            if len(self.problem.input_shape) == 3
            else FeatureBlend(*sizes, coder.n_features)
        )

    @property
    def collection_share(self) -> float:
        return self.settings.collection_share

    @property
    def training_steps(self) -> int:
        steps = super().training_steps
        return min(steps, COLUMN_STEPS) if self.ivae.coder.names_columns else steps

    def reuse_first_stage(self, other: "StagedLearner") -> None:
        """Start `fit` at the second stage, from the iVAE that `other` trained on the same data."""
        self.ivae.load_state_dict(other.ivae.state_dict())
        self.supervisor.load_state_dict(other.supervisor.state_dict())
        self.is_supervised = other.is_supervised
        self.targets.load_state_dict(other.targets.state_dict())
        self.steps_taken = self.training_steps

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        self.totals += batch.y.sum(0)
        self.ivae.coder.scaler.observe(batch.x)
        condition = torch.cat([batch.y, F.one_hot(batch.domain, self.problem.n_domains)], 1)
        loss, z, log = self.ivae.loss(batch.x, condition, self.noise, self._dropout(batch))
        if self.is_supervised:
            log["supervised"] = self.supervisor.loss(z, batch.y, batch.ids % N_FOLDS)
            loss = loss + self.supervision * log["supervised"]
        return loss, log

    def _dropout(self, batch: Batch) -> float:
        """The prior sees y, so an encoder that meets a row often learns its label, and fools the heads."""
        if self.ivae.coder.names_columns or not self.ivae.coder.features_are_inputs:
            return self.settings.feature_dropout
        risk = min(self.epochs.count(batch.ids) / MEMORISING_EPOCHS - 1, 1)
        return max(self.settings.feature_dropout, risk * self.settings.resolved("repeat_dropout"))

    def _standardised(self, y: Tensor) -> Tensor:
        return super()._standardised(y if self.likelihood.discrete else tamed(y))

    @torch.no_grad()
    def collect(self, batch: Batch) -> None:
        """Columns and quantities stay in their own units and precision, until `_settled_rows`."""
        if new := self.store.admit(batch.ids):
            x, y, coder = batch.x[new], at_least_float32(batch.y[new]), self.ivae.coder
            mean, spread, features = self.ivae.encode(x)
            if coder.names_columns:
                mean = at_least_float32(x) if x.is_floating_point() else x.double()
            small = self._thumbnails(x)
            are_read = self.keeps_features or self.supervision_waits or (self.blend and small is None)
            if coder.names_columns or not are_read:
                features = torch.zeros(len(new), 0)
            rows = Rows(mean, spread.clone(), features, y, batch.domain[new], batch.ids[new] % N_FOLDS, small)
            self.store.add(rows.mapped(Tensor.cpu))

    def _thumbnails(self, x: Tensor) -> Tensor | None:
        scaler = self.ivae.coder.scaler
        if not isinstance(self.blend, ImageBlend):
            return None
        return scaler(scaler.within_reach(thumbnails(at_least_float32(x)).nan_to_num()))

    def _settled_rows(self) -> Rows:
        """The collected rows, with columns and quantities freed of wild cells and standardised."""
        ids, problem = list(self.store.seen), self.problem
        rows = self.store.drain()

        def locate(position: int) -> str | None:
            return self.locate(ids[position])

        wild: list[WildCells] = []
        if self.ivae.coder.names_columns:
            x, wild = settle(self.ivae.coder.scaler, rows.mean, problem.columns, locate, problem.resolution)
            rows = replace(rows, mean=x, features=x if self.keeps_features else rows.features)
        if not self.likelihood.discrete:
            y, wild_targets = settle(self.targets, rows.y, target_names(self.likelihood.size), locate)
            rows, wild = replace(rows, y=y), wild + wild_targets
        warn_of(wild)
        self.findings["wild_cells"] = self.findings.get("wild_cells", []) + wild
        return rows

    def _supervised(self, rows: Rows) -> Rows:
        self.is_supervised, problem = True, self.problem
        return self.supervisor.train_further(
            self.ivae,
            rows,
            problem.input_shape,
            problem.n_domains,
            self.training_steps,
            self.settings,
            self.noise,
        )

    def aligned(self, z: Tensor) -> Tensor:
        return (z - self.centre) @ self.transform

    def unaligned(self, aligned: Tensor) -> Tensor:
        return self.centre + aligned @ torch.linalg.pinv(self.transform)

    def groups(self) -> list[tuple[HeadGroup, Inputs]]:
        """The heads of the mixture."""
        return [(self.group, self._latent_inputs)]

    def latents_by_head(self) -> Tensor:
        """(heads, latents) bool: the aligned latents that each head of the mixture reads."""
        return self.group.heads.masks.bool()

    def latents_read(self) -> Tensor:
        return self.latents_by_head().any(0)

    @torch.no_grad()
    def columns_outside(self, x: Tensor) -> list[str]:
        if not self.ivae.coder.names_columns:
            return []
        far = (self._excess(self.encoded(x)[0]) > FAR).any(0)
        return [self.problem.columns[latent] for latent in far.nonzero()[:, 0].tolist()]

    def infer(self, x: Tensor) -> Prediction:
        return self._mix(x, with_uncertainty=True)

    def infer_quickly(self, x: Tensor) -> Prediction:
        return self._mix(x, with_uncertainty=self.settings.weighting in ("exponential", "inverse"))

    def _mix(self, x: Tensor, with_uncertainty: bool) -> Prediction:
        groups, settings = self.groups(), self.settings
        if self.steps_taken < settings.steps:
            return self._frequencies(len(x), sum(group.n_heads for group, _ in groups))
        z, spread, features = self.encoded(x)
        small = self._thumbnails(x)
        centres, misfit = self.centres(z, spread, features, small), self.familiarity(z)
        uncertainty = torch.zeros_like(centres[..., 0])
        if with_uncertainty:
            parts = [
                group.uncertainty(*inputs(z, spread, features, group.draws), z) for group, inputs in groups
            ]
            uncertainty = torch.cat(parts, 1)
        informative = torch.cat([group.informative for group, _ in groups])
        eligible = informative | ~informative.any()
        if settings.weighting == "fit":
            own, spare = fit_weights(misfit.fault, self.latents_by_head(), eligible, settings.alpha)
            stand_ins = centres  # A learnt latent is no sensor that could break alone.
            if spare.any() and self.ivae.coder.names_columns:
                mended = self.unaligned(misfit.stand_in) if self.keeps_features else features
                stand_ins = self.centres(misfit.stand_in, spread, mended)
            both = mix_heads(
                self.likelihood, torch.cat([centres, stand_ins], 1), torch.cat([own, spare], 1), uncertainty
            )
            mixture = replace(
                both, weights=own + spare, stand_in=spare.sum(1) * self.ivae.coder.names_columns
            )
        else:
            typical = torch.cat([group.typical_uncertainty for group, _ in groups])
            relative = uncertainty / typical if settings.scale_alpha else uncertainty
            weights = head_weights(relative, eligible, settings.resolved("weighting"), settings.alpha)
            mixture = mix_heads(self.likelihood, centres, weights, uncertainty)
        if self.familiarity.is_known:
            mixture = replace(mixture, misfit=misfit.score)
        if not self.range.is_known:
            return mixture
        return hedged(
            self.likelihood, mixture, self._excess(z).amax(1), (misfit.score * self.latents_read()).amax(1)
        )

    def centres(self, z: Tensor, spread: Tensor, features: Tensor, small: Tensor | None = None) -> Tensor:
        """(rows, heads, parameters): what each head of the mixture predicts. `small` holds thumbnails."""
        fits = []
        for group, inputs in self.groups():
            fits.append(group.centres(inputs(z, spread, features, group.draws[:0])[0], z))
            if self.blend and group is self.group:
                fits[-1] = self.blend(fits[-1], z, features if small is None else small)
        return torch.cat(fits, 1)

    def encoded(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The aligned latents, q's spread and the full features of rows to predict."""
        if self.range.is_known:  # A model from before ranges were kept predicts as it did, however far out.
            x = self.ivae.coder.scaler.within_reach(x)
        mean, spread, features = self.ivae.encode(x)
        return self.aligned(mean), spread, features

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
