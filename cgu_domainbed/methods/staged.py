"""The three stages that CGU-Bayes and CMBRL share: latents, blankets, heads."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.adaptation.fitting import Adaptation
from cgu_domainbed.adaptation.shortcuts import Links
from cgu_domainbed.adaptation.updates import Update
from cgu_domainbed.errors import InputError
from cgu_domainbed.fitted import outline, rebuilt
from cgu_domainbed.graphs import ConvergenceWarning, graph_uncertainty
from cgu_domainbed.graphs.additive import straightened
from cgu_domainbed.heads.coverage import Coverage
from cgu_domainbed.heads.familiarity import Familiarity
from cgu_domainbed.heads.fitting import Training, probe_errors
from cgu_domainbed.heads.mixture import Encoded, Mixture
from cgu_domainbed.heads.uncertainty import Prediction, mix_heads
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.latent.encoding import encode_rows
from cgu_domainbed.latent.ivae import IVAE, Coder
from cgu_domainbed.latent.supervision import Supervisor
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.methods import recipes
from cgu_domainbed.methods.blankets import Blankets, EmptyBlanketWarning, checked
from cgu_domainbed.methods.learner import AllRows, Learner, stage
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import N_FOLDS, Batch, Rows
from cgu_domainbed.settings import Settings
from cgu_domainbed.shortcuts.cut import Cut, cut_from
from cgu_domainbed.shortcuts.findings import report
from cgu_domainbed.shortcuts.search import Decision, Knowledge, search

COLUMN_STEPS = 30  # Columns have only their noise to learn.
MEMORISING_EPOCHS = 10
FITTED = ("cut", "mixture", "familiarity", "coverage", "links", "update")


class StagedLearner(Learner):
    """The torch module behind `CGUBayes`, `CGUBayesPlusPlus` and `CMBRL`.

    It learns latents without labels, calls `judge_stability`, and trains on with labels behind the cut. Then
    `finish` calls `find_blankets` and `fit_heads`. A subclass may replace any of those. Start from
    `CGUBayesLearner` or `CMBRLLearner`.

    Args:
        problem: The shape of the inputs, the kind of target and the number of domains.
        settings: A `Settings`.
        seed: The seed of all its randomness.
        pretrained: Whether a backbone loads its pretrained weights. This is optional, and true by default.
    """

    settings_type = Settings
    reads_columns = True
    settings: Settings
    totals: Tensor

    @staticmethod
    def choose_parts(settings: Settings, likelihood: Likelihood, coder: Coder, device: str) -> recipes.Parts:
        raise NotImplementedError

    def build(self, pretrained: bool) -> None:
        problem, settings = self.problem, self.settings
        self.ivae = IVAE(problem.input_shape, self.likelihood.size + problem.n_domains, settings, pretrained)
        self.supervisor = Supervisor(self.ivae.n_latents, self.likelihood)
        self.register_buffer("totals", torch.zeros(self.likelihood.size, dtype=torch.float64))
        self.known = Knowledge.of(problem.columns, problem.causes, problem.shortcuts, self.ivae)
        self.parts = self.choose_parts(settings, self.likelihood, self.ivae.coder, "cpu")
        self.cut: Cut | None = None  # From the judge's verdict until the last step.
        self.mixture: Mixture | None = None
        self.familiarity: Familiarity | None = None
        self.coverage: Coverage | None = None
        self.links: Links | None = None
        self.update: Update | None = None

    @property
    def training_steps(self) -> int:
        steps = self.settings.steps
        return min(steps, COLUMN_STEPS) if self.ivae.coder.names_columns else steps

    def step(self, batch: Batch, all_rows: AllRows, progress: bool = False) -> dict[str, float]:
        self.all_rows = all_rows
        if not (self.steps_taken or self.known.columns):
            self._rehearse(batch)
        if self.settings.supervision and not (self.cut or self.mixture) and self._labelled_steps >= 0:
            self._judge_unlabelled()
        log = super().step(batch, all_rows, progress)
        del self.all_rows
        return log

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Stage 1. With `supervision` the labels wait for the judge, from whom they would hide a shortcut."""
        settings, coder = self.settings, self.ivae.coder
        sees_y = (batch.subject % N_FOLDS != 0) & bool(self.cut) | (not settings.supervision)
        self.totals += batch.y.sum(0)
        coder.scaler.observe(batch.x)
        if coder.trunk.is_pretrained:
            coder.trunk.requires_grad_(bool(self.cut) or not settings.supervision)
        y = batch.y * sees_y.to(self.device)[:, None]
        condition = torch.cat([y, F.one_hot(batch.domain, self.problem.n_domains)], 1)
        loss, z, log = self.ivae.loss(batch.x, condition, self.noise, *self._dropouts(batch))
        if self.cut:
            log["supervised"] = self.supervisor.loss(z, batch, self.cut, self._base_rate())
            loss = loss + settings.resolved("supervision") * log["supervised"]
        return loss, log

    @torch.no_grad()
    def finish(self, progress: bool = False) -> None:
        """Run every stage after the encoder's training. The last training step calls this.

        Args:
            progress: Whether to show a progress bar for each stage.
        """
        self.parts = self.choose_parts(self.settings, self.likelihood, self.ivae.coder, str(self.device))
        for _ in stage([0], "judging stability", progress):
            rows = self._rows()
            basis, cut = self.cut.cpu().followed(rows) if self.cut else self._judge(rows)
        for _ in stage([0], "finding blankets", progress):
            blankets = self._blankets(rows, basis, basis.active & ~cut.axes.all(0), self.noise)
            if self.settings.cut == "domain_children":
                cut = Cut(cut.axes | blankets.domain_children & ~self.known.causes, cut.shortcut, cut.n_rows)
        for _ in stage([0], "training the heads", progress):
            self.fit_heads(rows, basis, blankets, cut, self.known)
        self.cut = None
        self.to(self.device)

    def infer(self, x: Tensor, quickly: bool = False) -> Prediction:
        if not (self.mixture and self.familiarity):
            weights = torch.ones(len(x), 1, device=self.device)
            return mix_heads(self.likelihood, self._base_rate().expand(len(x), 1, -1), weights, 0 * weights)
        rows = self.encoded(x)
        prediction = self.mixture(rows, self.parts.weighting, self._updated, quickly)
        return self.familiarity(prediction, rows.z, self.mixture.range)

    @property
    def fitted(self) -> Mixture:
        if not self.mixture:
            raise InputError("This checkpoint is from before the last step, so it has no heads.")
        return self.mixture

    def encoded(self, x: Tensor) -> Encoded:
        mean, spread, features = self.ivae.encode(x := self.ivae.coder.scaler.within_reach(x))
        return Encoded(x, self.fitted.basis.of(mean), spread, features, self.fitted.basis)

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
        basis, rotate = Basis.standardising(rows, bounded=bool(known.columns)), bool(self.settings.align)
        if not rotate and self.settings.cut != "evidence":
            return Decision("not_examined", basis)
        return search(
            rows, basis, self.likelihood, known, seed, rotate, lambda: blankets_in(basis).domain_children
        )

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
        return self.parts.blankets(z, rows, candidates, noise)

    def fit_heads(self, rows: Rows, basis: Basis, blankets: Blankets, cut: Cut, known: Knowledge) -> None:
        """Stage 3: train one head on each blanket, less the cut.

        Args:
            rows: The encoded training rows.
            basis: The map from the encoder's latents to the aligned ones.
            blankets: The result of `find_blankets`.
            cut: What each head must not predict from.
            known: Which latents the user declared as causes or as shortcuts.
        """
        members, saw_labels = blankets.members | known.causes, self.cut is not None
        training = Training(self.likelihood, rows, basis, blankets.graphs, members, cut, saw_labels)
        mixture, coverage, found = self.parts.heads(training, self.noise)
        if self.coverage:
            coverage.new_domain = self.coverage.new_domain
        z, is_new = training.encoded.z, rows.are_unlabelled | (not saw_labels)
        # A shortcut that has changed must not make the latents that go with it look unfamiliar.
        linked, hedges = basis.active & ~cut.axes.any(0), self.parts.heads.refines
        self.familiarity = Familiarity.of(self.likelihood, z[is_new], mixture.range.reads, linked, hedges)
        self.mixture, self.coverage = mixture, coverage
        self.links, links = Links.of(training, self.problem.n_domains)
        self.findings |= found | links | {"rows": len(rows), "subjects": len(rows.subject.unique())}
        self.findings |= {
            "widened": list(found["members"]) != ["graphs"],
            "noise_scale": self.parts.heads.noise_scale,
        }
        self.findings["new_domain_is_optimistic"] = False
        self._report(blankets, members & ~cut.axes)

    @torch.no_grad()
    def adaptation_to(self, batches: Iterable[Tensor], class_frequencies: bool = False) -> Adaptation:
        if not (self.mixture and self.links):
            raise InputError("This checkpoint is from before the last step, so it has no heads to adapt.")
        encoded = (self.encoded(self.shaped(x)) for x in batches)
        trained = self._base_rate().exp() if class_frequencies else None
        return self.links.adaptation(self.mixture, self.parts.weighting, encoded, trained)

    def use(self, adaptation: Adaptation | None) -> None:
        super().use(adaptation)
        self.update = adaptation.update.to(self.device) if adaptation and adaptation.update else None

    def fitted_parts(self) -> dict[str, Any]:
        return {name: outline(getattr(self, name)) for name in FITTED}

    def restore_parts(self, outlines: Mapping[str, Any], prefix: str, state: Mapping[str, Tensor]) -> None:
        given = {"likelihood": self.likelihood, "head": self.settings.head}
        for name in FITTED:
            part = rebuilt(outlines.get(name), prefix + name, state, given)
            setattr(self, name, part and part.to(self.device))

    def _updated(self, fits: Tensor, z: Tensor) -> Tensor:
        return (self.update(fits, z) if self.update else fits) + self.fitted.class_offsets

    def _rows(self) -> Rows:
        return encode_rows(self.ivae, self.targets, self.likelihood, map(self.checked, self.all_rows()))

    def _rehearse(self, batch: Batch) -> None:
        """Run a second stage that is the user's on one batch, so that a fault in it costs no training."""
        if callable(self.settings.sampler) or type(self).find_blankets is not StagedLearner.find_blankets:
            rows = encode_rows(self.ivae, self.targets, self.likelihood, [self.checked(batch)])
            basis = Basis(rows.mean.mean(0), torch.eye(self.ivae.n_latents))
            self._blankets(rows, basis, basis.active, Noise(0))

    def _judge(self, rows: Rows) -> tuple[Basis, Cut]:
        known, follows, seed = self.known, self.settings.cut == "evidence", self.noise.seed()
        decision = self.judge_stability(
            rows, known, lambda basis: self._blankets(rows, basis, basis.active, Noise(seed)), seed
        )
        cut = cut_from(decision, rows, known, self.likelihood, self.parts.n_heads, follows)
        self.findings |= report(decision, cut, known)
        return decision.basis, cut

    @torch.no_grad()
    def _judge_unlabelled(self) -> None:
        basis, cut = self._judge(rows := self._rows())
        errors = probe_errors(self.likelihood, rows, basis, cut, self.noise)
        self.cut, self.coverage = (
            cut.to(self.device),
            Coverage(self.likelihood, errors, errors, False).to(self.device),
        )

    def _blankets(self, rows: Rows, basis: Basis, candidates: Tensor, noise: Noise) -> Blankets:
        rows = rows.independent()
        z = basis.draw(rows, noise)
        if self.known.columns:
            z = torch.from_numpy(straightened(z.double().numpy(), rows.y.double().numpy())).float()
        return checked(self.find_blankets(z, rows, candidates, noise), (self.parts.n_heads, len(candidates)))

    def _report(self, blankets: Blankets, read: Tensor) -> None:
        if blankets.graphs is not None:
            self.findings["graph_uncertainty"] = graph_uncertainty(read.numpy())
        if blankets.diagnostics:
            self.findings["sampler"] = blankets.diagnostics
        if not blankets.are_settled:
            message = (
                "The graph sampler has not converged on the target's blanket. Raise `sampler_effort`, or "
                "read the blankets as good candidates, not as frequencies."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        if not read.any():
            message = "The target's blanket is empty, so the heads on it predict the base rate for every row."
            warnings.warn(message, EmptyBlanketWarning, stacklevel=2)

    @property
    def _labelled_steps(self) -> int:
        return self.steps_taken - math.ceil(self.settings.collection_share * self.settings.steps)

    def _dropouts(self, batch: Batch) -> tuple[float, float]:
        """On the inputs, and on the features. An encoder that meets a row often would learn its class.

        Quantities get none on the inputs, where it would change the very levels that are to be read.
        """
        settings, rate = self.settings, 0.0
        if self.cut and self.likelihood.discrete and not self.ivae.coder.trunk.is_pretrained:
            epochs = self._labelled_steps * len(batch.y) / self.cut.n_rows
            rate = settings.resolved("repeat_dropout") * min(epochs / MEMORISING_EPOCHS, 1)
        return rate, settings.feature_dropout

    def _base_rate(self) -> Tensor:
        if self.likelihood.discrete:
            return self.likelihood.marginal(self.totals[None]).float()
        return torch.zeros(self.likelihood.n_parameters, device=self.device)  # The targets are standardised.


class CGUBayesLearner(StagedLearner):
    """The `StagedLearner` of `CGUBayes`, with a head for each of `n_graphs` sampled graphs.

    It takes the arguments of `StagedLearner`. Its `find_blankets` must return the graphs too.
    """

    name, choose_parts = "CGUBayes", staticmethod(recipes.cgu_bayes)


class CGUBayesPlusPlusLearner(StagedLearner):
    name, choose_parts = "CGUBayesPlusPlus", staticmethod(recipes.cgu_bayes_plus_plus)


class CMBRLLearner(StagedLearner):
    """The `StagedLearner` of `CMBRL`, with one head on a blanket that independence tests find.

    It takes the arguments of `StagedLearner`. The paper does not name its test. Ours is a partial F test of
    each latent given all the others.
    """

    name, choose_parts = "CMBRL", staticmethod(recipes.cmbrl)
