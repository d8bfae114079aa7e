"""The three stages that CGU-Bayes and CMBRL share: latents, blankets, heads."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.encoders.scaling import ROWS_A_PASS, at_least_float32
from cgu_domainbed.heads.fitting import needs_more
from cgu_domainbed.heads.intervention import training_rows
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.latent.ivae import IVAE
from cgu_domainbed.latent.supervision import Supervisor
from cgu_domainbed.methods.adaptive import AdaptiveLearner
from cgu_domainbed.methods.blankets import Blankets
from cgu_domainbed.methods.learner import MOST_ROWS, stage
from cgu_domainbed.methods.uncut import WANTED
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import N_FOLDS, Batch, EpochCounter, Rows, RowStore
from cgu_domainbed.settings import Settings
from cgu_domainbed.shortcuts.cut import RULES, Cut
from cgu_domainbed.shortcuts.findings import report
from cgu_domainbed.shortcuts.search import Decision, Knowledge, search

COLUMN_STEPS = 30
MEMORISING_EPOCHS = 10


class StagedLearner(AdaptiveLearner):
    """The torch module behind `CGUBayes`, `CGUBayesPlusPlus` and `CMBRL`.

    It trains the encoder, and then `finish` calls `judge_stability`, `find_blankets` and `fit_heads`, which a
    subclass may replace. Start from `CGUBayesLearner` or `CMBRLLearner`.

    Args:
        problem: The shape of the inputs, the kind of target and the number of domains.
        settings: A `Settings`.
        seed: The seed of all its randomness.
        pretrained: Whether a backbone loads its pretrained weights. This is optional, and true by default.
    """

    settings_type = Settings
    reads_columns = True

    blankets: Tensor
    """(heads, latents): with `~cuts`, what each head predicts from."""

    def find_blankets(self, z: Tensor, rows: Rows, candidates: Tensor, noise: Noise) -> Blankets:
        """Stage 2: choose the latents that each head predicts from.

        Args:
            z: Samples of the latents, of shape (rows, latents).
            rows: The same rows' `y`, which is one-hot for classes, and their `domain`, numbered from 0.
            candidates: A boolean tensor (latents,) of those that may be chosen.
            noise: The source of randomness. `noise.seed()` gives a seed for another library.

        Returns:
            The `Blankets`.
        """
        raise NotImplementedError

    def finish(self, progress: bool = False) -> None:
        """Run every stage after the encoder's training. The last training step calls this.

        Args:
            progress: Whether to show a progress bar for each stage.
        """
        # These stages are small, and full of steps that a GPU would only wait on.
        device, seed = self.device, self.noise.seed()
        self.cpu()
        rows, known = self._settled_rows(), self.knowledge()
        if self.settings.class_balanced:  # The batches were, and the rows are not.
            self.totals = rows.y.sum(0).double()

        @cache
        def blankets_in(basis: Basis) -> Blankets:
            noise, chosen = Noise(seed), rows.is_independent
            independent = rows if chosen.all() else rows[chosen]  # A copy of the features would be large.
            return self.find_blankets(basis.draw(independent, noise), independent, basis.active, noise)

        for _ in stage([0], "judging stability", progress):
            decision = self.judge_stability(rows, known, blankets_in, seed)
            if self.supervision_waits and not decision.cuts:
                rows = self._supervised(rows)
                decision = replace(decision, basis=Basis.standardising(rows, bounded=False))
            self.centre, self.transform = decision.basis.centre, decision.basis.transform
        for _ in stage([0], "finding blankets", progress):
            blankets = blankets_in(decision.basis)
        for _ in stage([0], "training the heads", progress):
            if (twins := WANTED.get()) is not None:
                twins += self._uncut_twins(rows, decision, blankets, known, device)
            self._last_stage(rows, decision, blankets, known)
        self.to(device)

    def knowledge(self) -> Knowledge:
        """The latents that the user named as causes or as shortcuts."""
        return Knowledge.of(self.problem.columns, self.problem.causes, self.problem.shortcuts, self.ivae)

    def judge_stability(
        self, rows: Rows, known: Knowledge, blankets_in: Callable[[Basis], Blankets], seed: int
    ) -> Decision:
        """Between stages 1 and 2: test what to cut. The paper's recipe only standardises the latents.

        Args:
            rows: The encoded training rows.
            known: Which latents the user declared as causes or as shortcuts.
            blankets_in: A function that runs stage 2 in a given basis of the latents.
            seed: The seed of the search.

        Returns:
            A `Decision`: the outcome, the aligned basis, and the latents that each stable view leaves out.
        """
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
            among=rows.is_independent & (self.supervisor.unmemorised(rows) if self.is_supervised else True),
        )

    def fit_heads(self, rows: Rows, basis: Basis, blankets: Blankets, cut: Cut, known: Knowledge) -> None:
        """Stage 3: train one head on each blanket, less the cut.

        Args:
            rows: The encoded training rows.
            basis: The map from the encoder's latents to the aligned ones.
            blankets: The result of `find_blankets`.
            cut: What each head must not predict from.
            known: Which latents the user declared as causes or as shortcuts.
        """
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
        self.findings["widened"] = widened
        self.train_heads(training, cut.visible(self.blankets))

    def _last_stage(self, rows: Rows, decision: Decision, blankets: Blankets, known: Knowledge) -> None:
        cut = _cut_by(self.settings.resolved("cut"), decision, blankets, known)
        self.cuts = cut.axes
        self.fit_heads(rows, decision.basis, blankets, cut, known)
        self._learn_what_is_familiar(rows)
        if not self.likelihood.discrete and self.settings.head_loss == "squared":
            self._match_the_total(rows)
        self.findings |= {
            "rows": len(rows),
            "subjects": len(rows.subject.unique()),
            **report(decision, cut, known),
        }
        self.record_links(rows, cut.levels)

    def _uncut_twins(
        self, rows: Rows, decision: Decision, blankets: Blankets, known: Knowledge, device: torch.device
    ) -> list["StagedLearner"]:
        """What `also_uncut` promises. It is called before the heads draw any noise."""
        if decision.cuts and self.supervision_waits and not self.settings.align:
            return []  # With cut="none" there would be no search, and so the supervision would have run.
        ours, none = (
            _cut_by(rule, decision, blankets, known) for rule in (self.settings.resolved("cut"), "none")
        )
        if ours.axes.equal(none.axes) and not ours.explains_away:
            return [self]
        twin = copy.deepcopy(self)
        twin.settings = replace(self.settings, cut="none")
        twin.as_given.pop("cut", None)
        twin._last_stage(rows, decision, blankets, known)
        return [twin.to(device)]

    @torch.no_grad()
    def _match_the_total(self, rows: Rows) -> None:
        """Heads that stop early have not met enough of a skewed target's rare large values, and run low."""
        excess = torch.zeros(self.likelihood.size)
        for start in range(0, len(rows), ROWS_A_PASS):
            part = rows[start : start + ROWS_A_PASS]
            inputs = self.aligned(part.mean), part.spread, part.features, part.thumbnails
            fits = self.mixture(*inputs, self.weights_need_uncertainty, update=None).parameters
            excess += (self.likelihood.mean(fits) - part.y).sum(0)
        self.targets.centre -= self.targets.scale * excess / len(rows)

    def _learn_what_is_familiar(self, rows: Rows) -> None:
        z = self.aligned(rows.mean)
        self.range.fit(z, self.latents_read() & self.ivae.coder.names_columns)
        # A shortcut that has changed must not make the latents that go with it look unfamiliar.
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
        self.build_heads()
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
        self.supervisor.load_state_dict(other.supervisor.state_dict())
        self.is_supervised = other.is_supervised
        self.targets.load_state_dict(other.targets.state_dict())
        self.steps_taken = self.training_steps

    def training_state(self) -> dict[str, Any]:
        return super().training_state() | {"epochs": (self.epochs.draws, list(self.epochs.seen))}

    def load_training_state(self, state: dict[str, Any]) -> None:
        super().load_training_state(state)
        self.epochs.draws, self.epochs.seen = state["epochs"][0], set(state["epochs"][1])

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        self.totals += batch.y.sum(0)
        self.ivae.coder.scaler.observe(batch.x)
        condition = torch.cat([batch.y, F.one_hot(batch.domain, self.problem.n_domains)], 1)
        loss, z, log = self.ivae.loss(batch.x, condition, self.noise, self._dropout(batch))
        if self.is_supervised:
            log["supervised"] = self.supervisor.loss(z, batch.y, batch.subject % N_FOLDS)
            loss = loss + self.supervision * log["supervised"]
        return loss, log

    def _dropout(self, batch: Batch) -> float:
        """The prior sees y, so an encoder that meets a row often learns its label, and fools the heads."""
        if self.ivae.coder.names_columns or not self.ivae.coder.features_are_inputs:
            return self.settings.feature_dropout
        risk = min(self.epochs.count(batch.ids) / MEMORISING_EPOCHS - 1, 1)
        return max(self.settings.feature_dropout, risk * self.settings.resolved("repeat_dropout"))

    @torch.no_grad()
    def collect(self, batch: Batch) -> None:
        """Columns and quantities stay in their own units and precision, until `_settled_rows`."""
        if new := self.store.admit(batch.ids):
            x, y, coder = batch.x[new], at_least_float32(batch.y[new]), self.ivae.coder
            mean, spread, features = self.ivae.encode(x)
            if coder.names_columns:
                mean = at_least_float32(x) if x.is_floating_point() else x.double()
            small = self.thumbnails(x)
            are_read = self.keeps_features or self.supervision_waits or (self.blend and small is None)
            if coder.names_columns or not are_read:
                features = torch.zeros(len(new), 0)
            rows = Rows(mean, spread.clone(), features, y, batch.domain[new], batch.subject[new], small)
            self.store.add(rows.mapped(Tensor.cpu))

    def _settled_rows(self) -> Rows:
        """The collected rows, with columns and quantities scaled anew by all of them."""
        rows, scaler = self.store.drain(), self.ivae.coder.scaler
        if self.ivae.coder.names_columns:
            scaler.refit(rows.mean)
            x = torch.cat([scaler(part) for part in rows.mean.split(ROWS_A_PASS)])
            rows = replace(rows, mean=x, features=x if self.keeps_features else rows.features)
        if not self.likelihood.discrete:
            self.targets.refit(rows.y)
            rows = replace(rows, y=self.targets(rows.y))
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


def _cut_by(rule: str, decision: Decision, blankets: Blankets, known: Knowledge) -> Cut:
    return RULES[rule](decision, blankets.domain_children).obeying(known)
