"""The three stages that CGU-Bayes and CMBRL share: latents, blankets, heads."""

from collections.abc import Callable
from dataclasses import asdict, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.data.wild_cells import WildCells, warn_of
from cgu_domainbed.encoders.scaling import at_least_float32, bounded_spread
from cgu_domainbed.heads.extrapolation import FAR, TrainingRange, hedged
from cgu_domainbed.heads.group import HeadGroup
from cgu_domainbed.heads.network import BatchedHeads
from cgu_domainbed.heads.training import (
    Task,
    batch_size,
    cross_predict,
    held_out_folds,
    predict_rows,
    train_heads,
)
from cgu_domainbed.heads.uncertainty import Prediction, head_weights, mix_heads
from cgu_domainbed.latent.ivae import IVAE
from cgu_domainbed.methods.learner import MOST_ROWS, Learner, stage
from cgu_domainbed.methods.settling import settle, tamed, target_names
from cgu_domainbed.rows import N_FOLDS, Batch, EpochCounter, Rows, RowStore
from cgu_domainbed.settings import Settings
from cgu_domainbed.shortcuts.cut import Cut, draw_axes, make_cut
from cgu_domainbed.shortcuts.investigation import Case, investigate

ACTIVE = 0.02  # A latent's variance between rows, over its variance within one.
COLUMN_STEPS = 100
FEW_ROWS = 10_000
# Of q's spread, in the samples that heads train on.
NOISE_ON_FEW_ROWS, NOISE_ON_MANY_ROWS = (1.0, 2.0), (0.5,)
MEMORISING_EPOCHS = 10
CALIBRATION_ROWS = 20_000
UNCERTAINTY_ROWS = 512

# From (aligned latents, q's spread, full features, noise draws) to a group's inputs and their deviations.
Inputs = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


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
    """(heads, latents), before any cut or widening."""
    cuts: Tensor

    @property
    def n_heads(self) -> int:
        raise NotImplementedError

    def find_blankets(
        self, z: Tensor, rows: Rows, candidates: Tensor, settled: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each head's blanket, and the children of U, among the candidate latents: both (heads, latents).

        The `settled` latents are known to be children of Y, and of U where `self.cuts` says so.
        """
        raise NotImplementedError

    def build(self, pretrained: bool) -> None:
        problem, settings = self.problem, self.settings
        self.ivae = IVAE(problem.input_shape, self.likelihood.size + problem.n_domains, settings, pretrained)
        n_latents = self.ivae.n_latents
        self.supervisor = nn.Linear(n_latents, self.likelihood.size)
        self.supervision = 0.0 if self.ivae.coder.names_columns else settings.resolved("supervision")
        self.register_buffer("totals", torch.zeros(self.likelihood.size, dtype=torch.float64))
        self.register_buffer("centre", torch.zeros(n_latents))
        self.register_buffer("transform", torch.eye(n_latents))
        for name in ("blankets", "cuts"):
            self.register_buffer(name, torch.zeros(self.n_heads, n_latents, dtype=torch.bool))
        self.group = HeadGroup(
            self.likelihood, self.n_heads, n_latents, n_latents, settings.head_width, settings.n_draws
        )
        self.range = TrainingRange(n_latents)
        self.epochs, self.store = EpochCounter(MOST_ROWS), RowStore(MOST_ROWS)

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
        self.targets.load_state_dict(other.targets.state_dict())
        self.steps_taken = self.training_steps

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        self.totals += batch.y.sum(0)
        self.ivae.coder.scaler.observe(batch.x)
        condition = torch.cat([batch.y, F.one_hot(batch.domain, self.problem.n_domains)], 1)
        loss, z, log = self.ivae.loss(batch.x, condition, self.noise, self._dropout(batch))
        if self.supervision:
            # Zeros for the log variances, if any, make this a squared error.
            fit = F.pad(self.supervisor(z), (0, self.likelihood.n_parameters - self.likelihood.size))
            is_labelled = (batch.ids % N_FOLDS != 0).to(z.device)
            log["supervised"] = (self.likelihood.nll(fit, batch.y) * is_labelled).mean()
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
            if coder.names_columns or not self.keeps_features:
                features = torch.zeros(len(new), 0)
            parts = mean, spread.clone(), features, y, batch.domain[new], batch.ids[new] % N_FOLDS
            self.store.add(Rows(*(part.cpu() for part in parts)))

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

    def finish(self, progress: bool = False) -> None:
        # These stages are small, and full of steps that a GPU would only wait on.
        device = self.device
        self.cpu()
        rows = self._settled_rows()
        for _ in stage([0], "looking for shortcuts", progress):
            case, active = self._align(rows)
        for _ in stage([0], "finding blankets", progress):
            self._choose_blankets(rows, case, active)
        for _ in stage([0], "training the heads", progress):
            self.train_groups(rows, case, active)
        self.range.fit(self.aligned(rows.mean))
        self.findings |= {
            "rows": len(rows),
            "verdict": case.verdict,
            "axes": [asdict(axis) for axis in case.axes],
            "offset": case.use_offset,
            "evidence": case.evidence,
        }
        self.to(device)

    def aligned(self, z: Tensor) -> Tensor:
        return (z - self.centre) @ self.transform

    def unaligned(self, aligned: Tensor) -> Tensor:
        return self.centre + aligned @ torch.linalg.pinv(self.transform)

    def groups(self) -> list[tuple[HeadGroup, Inputs]]:
        """The heads of the mixture."""
        return [(self.group, self._latent_inputs)]

    def latents_read(self) -> Tensor:
        """(latents,) bool: the aligned latents that some head of the mixture reads."""
        return self.group.heads.masks.bool().any(0)

    @torch.no_grad()
    def columns_outside(self, x: Tensor) -> list[str]:
        if not self.ivae.coder.names_columns:
            return []
        far = (self._excess(self._encoded(x)[0]) > FAR).any(0)
        return [self.problem.columns[latent] for latent in far.nonzero()[:, 0].tolist()]

    def infer(self, x: Tensor) -> Prediction:
        groups, settings = self.groups(), self.settings
        if self.steps_taken < settings.steps:
            return self._frequencies(len(x), sum(group.n_heads for group, _ in groups))
        z, spread, features = self._encoded(x)
        outputs = [group(*inputs(z, spread, features, group.draws), z) for group, inputs in groups]
        centres, uncertainty = (torch.cat(parts, 1) for parts in zip(*outputs, strict=True))
        typical = torch.cat([group.typical_uncertainty for group, _ in groups])
        informative = torch.cat([group.informative for group, _ in groups])
        relative = uncertainty / typical if settings.resolved("scale_alpha") else uncertainty
        weights = head_weights(relative, informative | ~informative.any(), settings.weighting, settings.alpha)
        mixture = mix_heads(self.likelihood, centres, weights, uncertainty)
        return hedged(self.likelihood, mixture, self._excess(z).amax(1)) if self.range.is_known else mixture

    def _encoded(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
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

    def _align(self, rows: Rows) -> tuple[Case, Tensor]:
        settings = self.settings
        variance = rows.mean.var(0, correction=0)
        active = variance > ACTIVE * rows.spread.square().mean(0)
        self.centre = rows.mean.mean(0)
        scale = bounded_spread(rows.mean) if self.ivae.coder.names_columns else variance.sqrt()
        standardise = torch.diag(active / scale.clamp_min(1e-12))[:, active]
        case = Case(torch.eye(int(active.sum())), "not_examined")
        if (rotate := settings.resolved("align")) or settings.resolved("cut") == "evidence":
            standardised = replace(rows, mean=(rows.mean - self.centre) @ standardise)
            coordinates = self.ivae.coder.names_columns or not rotate
            case = investigate(
                standardised, self.likelihood, self.noise, coordinates=coordinates, rotate=rotate
            )
        self.transform = torch.zeros_like(self.transform)
        self.transform[:, active] = standardise @ case.transform
        numbers = active.nonzero()[:, 0].tolist()
        axes = [replace(axis, latent=numbers[axis.latent]) for axis in case.axes]
        return replace(case, transform=self.transform, axes=axes), active

    def _choose_blankets(self, rows: Rows, case: Case, active: Tensor) -> None:
        rule = self.settings.resolved("cut")
        # An axis is made to be independent of the other latents given (y, u), so it needs no search.
        settled = torch.zeros_like(active)
        if rule == "evidence":
            settled[[axis.latent for axis in case.axes]] = True
            self.cuts = draw_axes(case, self.n_heads)
        z = self.aligned(rows.mean + rows.spread * self.noise.normal(rows.mean))
        blankets, domain_children = self.find_blankets(z, rows, active & ~settled, settled)
        self.blankets = blankets | settled
        if rule == "domain_children":
            self.cuts = domain_children

    def train_groups(self, rows: Rows, case: Case, active: Tensor) -> None:
        z, settings = self.aligned(rows.mean), self.settings
        cut = make_cut(case, self.cuts, self.likelihood, z, rows.y, rows.domain)
        held_out = held_out_folds(rows.fold, self.n_heads, only_first=self.supervision > 0)

        refine = settings.resolved("refine_heads")
        masks, widest = cut.visible(self.blankets), cut.visible(active.expand_as(self.blankets))
        # The graph score is linear, so a blanket can miss a cause.
        widened = refine and self._predicts_better(widest.all(0), masks.float().mean(0) > 0.5, z, rows)

        def attempt(noise_scale: float) -> tuple[BatchedHeads, float]:
            def draw(index: Tensor) -> Tensor:
                spread = noise_scale * rows.spread[index]
                return z[index] + (spread * self.noise.normal(spread)) @ self.transform

            task = Task(self.likelihood, z, rows.y, widest if widened else masks, held_out, draw, cut.offsets)
            size = batch_size(len(rows))
            heads = train_heads(task, settings.head_width, settings.head_steps, self.noise, size)
            return heads, task.gain(heads)

        scales: tuple[float, ...] = (1.0,)
        if refine and not self.ivae.coder.names_columns:
            scales = NOISE_ON_FEW_ROWS if len(rows) < FEW_ROWS else NOISE_ON_MANY_ROWS
        attempts = {scale: attempt(scale) for scale in scales}
        noise_scale = max(attempts, key=lambda scale: attempts[scale][1])
        heads, gain = attempts[noise_scale]
        self.findings |= {"widened": widened, "noise_scale": noise_scale, "gains": {"graphs": gain}}
        self.install(self.group, self._latent_inputs, heads, rows, cut, held_out)

    def _predicts_better(self, wide: Tensor, narrow: Tensor, z: Tensor, rows: Rows) -> bool:
        if not (wide & ~narrow).any():
            return False
        fits = cross_predict(self.likelihood, z, rows.y, torch.stack([wide, narrow]), rows.fold, self.noise)
        wide_loss, narrow_loss = self.likelihood.criterion(
            fits, rows.y[:, None], torch.full((len(z), 2), 1 / len(z))
        )
        return bool(wide_loss < narrow_loss)

    @torch.no_grad()
    def install(
        self, group: HeadGroup, inputs: Inputs, heads: BatchedHeads, rows: Rows, cut: Cut, held_out: Tensor
    ) -> None:
        """Put trained heads into their group, and adjust them on the rows that each held out."""
        group.heads.load_state_dict(heads.state_dict())
        rows, held_out = rows[:CALIBRATION_ROWS], held_out[:CALIBRATION_ROWS]
        z = self.aligned(rows.mean)
        centres = inputs(z, rows.spread, rows.features, group.draws[:0])[0]
        if cut.offsets is not None:
            fits = predict_rows(heads, centres)
            for axes in cut.axes.unique(dim=0):
                group.rebalance((cut.axes == axes).all(1), axes, z, rows.y, held_out, fits)
        few = slice(UNCERTAINTY_ROWS)
        _, uncertainty = group(*inputs(z[few], rows.spread[few], rows.features[few], group.draws), z[few])
        group.calibrate(rows.y, held_out, group.centres(centres, z), uncertainty)
