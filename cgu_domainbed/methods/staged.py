"""The three stages that CGU-Bayes and CMBRL share: latents, blankets, heads."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from cgu_domainbed.adaptation.fitting import Adaptation
from cgu_domainbed.adaptation.views import views_of
from cgu_domainbed.cuts.cut import Cut, cut_from
from cgu_domainbed.errors import InputError
from cgu_domainbed.formats import DESCRIPTION_KEY
from cgu_domainbed.graphs.additive import straightened
from cgu_domainbed.heads.coverage import ErrorTable
from cgu_domainbed.heads.mixture import Encoded, Mixture
from cgu_domainbed.heads.predictors import Training, probe_errors
from cgu_domainbed.heads.uncertainty import Prediction, of_one_head
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.latent.ivae import IVAE, BackboneCoder, Coder
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.methods import recipes
from cgu_domainbed.methods.blankets import Blankets, by_graphs, by_tests, ending_with, report_blankets
from cgu_domainbed.methods.first_stage import FirstStage, FrozenTargets, encode_rows
from cgu_domainbed.methods.learner import AllRows, Learner, Losses, stage
from cgu_domainbed.model import Model, class_offsets
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Batch, Rows
from cgu_domainbed.settings import Settings
from cgu_domainbed.shortcuts.findings import report
from cgu_domainbed.shortcuts.search import Decision, Knowledge, search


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
    fitted_parts = ("cut", "probe", "frozen", "model")
    settings: Settings
    choose_parts: ClassVar[Callable[[Settings, Likelihood, Coder], recipes.Parts]]

    def build(self, pretrained: bool) -> None:
        self.first_stage = FirstStage(self.problem, self.settings, self.noise, pretrained)
        self.known = Knowledge.of(self.problem, self.ivae.coder)
        self.parts = type(self).choose_parts(self.settings, self.likelihood, self.ivae.coder)
        self.cut: Cut | None = None  # These three last from the judge's verdict until the last step.
        self.probe: ErrorTable | None = None
        self.frozen: FrozenTargets | None = None
        self.model: Model | None = None

    def step(self, batch: Batch, all_rows: AllRows, progress: bool = False) -> dict[str, float]:
        self.all_rows = all_rows
        if not (self.steps_taken or self.known.columns):
            self._rehearse(batch)
        is_due = self.settings.supervision and self.steps_taken >= self.first_stage.judged_at
        if is_due and not (self.cut or self.model):
            self._cut_before_labels()
        log = super().step(batch, all_rows, progress)
        del self.all_rows
        return log

    def loss(self, batch: Batch) -> Losses:
        return self.first_stage.loss(batch, self.steps_taken, self.cut, self.frozen, self.parts.restyle)

    @torch.no_grad()
    def finish(self, progress: bool = False) -> None:
        """Run every stage after the encoder's training. The last training step calls this.

        Args:
            progress: Whether to show a progress bar for each stage.
        """
        self.frozen = None
        for weight, average in zip(self.first_stage.weights(), self.recent, strict=False):
            weight.copy_(average)
        for _ in stage("judging stability", progress):
            rows = self._encode(self.all_rows())  # Stage 1 was trained on Eq. 7.
            basis, cut = self.cut.cpu().followed(rows) if self.cut else self._judge(rows)  # Our addition.
        for _ in stage("finding blankets", progress):
            blankets = self._blankets_behind(cut, rows, basis)  # Stage 2: G ~ p(G | Z, Y, U).
        if self.settings.cut == "domain_children":
            cut.axes |= blankets.domain_children & ~self.known.causes
        for _ in stage("training the heads", progress):
            self.fit_heads(rows, basis, blankets, cut, self.known)  # Stage 3: Eq. 8, one head a graph.
        self.cut = self.probe = None
        self.to(self.device)

    def infer(self, x: Tensor, quickly: bool = False) -> Prediction:
        if self.model:
            return self.model(self.encoded(x), self.parts.weighting, quickly)  # Eq. 1 to 3.
        return of_one_head(self.likelihood, self.first_stage.base_rate().expand(len(x), -1))

    def judge_stability(
        self, rows: Rows, known: Knowledge, blankets_in: Callable[[Basis], Blankets], seed: int
    ) -> Decision:
        """Between stages 1 and 2: judge what to cut. The paper's recipe only standardises the latents.

        Args:
            rows: The encoded training rows.
            known: Which latents the user declared as causes or as shortcuts.
            blankets_in: A function that runs stage 2 in a given basis, for a judge that wants its graphs.
            seed: The seed of the search.

        Returns:
            A `Decision`: the outcome, the aligned basis, and each likely cut with its odds.
        """
        basis, rotate = Basis.standardising(rows, bounded=bool(known.columns)), self.settings.align
        if not rotate and self.settings.cut != "evidence":
            return Decision("not_examined", basis)
        return search(rows, basis, self.likelihood, known, seed, rotate)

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
        discrete, device = self.likelihood.discrete, str(self.device)
        return by_graphs(z, rows, candidates, noise, self.settings, discrete, device)

    def fit_heads(self, rows: Rows, basis: Basis, blankets: Blankets, cut: Cut, known: Knowledge) -> None:
        """Stage 3: train one head on each blanket, less the cut.

        Args:
            rows: The encoded training rows.
            basis: The map from the encoder's latents to the aligned ones.
            blankets: The result of `find_blankets`.
            cut: What each head must not predict from.
            known: Which latents the user declared as causes or as shortcuts.
        """
        members, saw_labels = blankets.members | known.causes, bool(self.cut)
        training = Training(self.likelihood, rows, basis, blankets.graphs, members, cut, saw_labels)
        offsets = class_offsets(rows.y.sum(0), self.settings.class_balanced)
        mixture, coverage, shares, found = self.parts.heads(training, offsets, self.noise)
        coverage.new_domain = self.probe or coverage.new_domain
        views, described = views_of(training, shares, known.column, self.problem.n_domains)
        familiarity = self.parts.heads.familiarity(training, mixture)
        self.model = Model(mixture, familiarity, coverage, offsets, nn.ModuleList(views), None)
        self.findings |= found | described | report_blankets(blankets, (members & ~cut.axes)[cut.in_use])
        self.findings |= {"rows": len(rows), "subjects": len(rows.subject.unique())}

    @property
    def training_steps(self) -> int:
        return self.first_stage.steps

    @property
    def ivae(self) -> IVAE:
        return self.first_stage.ivae

    @property
    def mixture(self) -> Mixture:
        assert self.model
        return self.model.mixture

    def encoded(self, x: Tensor) -> Encoded:
        mean, spread, features = self.ivae.encode(x := self.ivae.coder.scaler.within_reach(x))
        return Encoded(x, self.mixture.basis.of(mean), spread, features, self.mixture.basis)

    @torch.no_grad()
    def adaptation_to(self, batches: Iterable[Tensor], class_frequencies: bool = False) -> Adaptation:
        if not self.model:
            raise InputError("This checkpoint is from before the last step, so it has no heads to adapt.")
        trained = self.first_stage.base_rate().exp() if class_frequencies else None
        rows = (self.encoded(self.shaped(x)) for x in batches)
        return self.model.adaptation(rows, self.parts.weighting, trained, self.known.columns)

    def use(self, adaptation: Adaptation | None) -> None:
        super().use(adaptation)
        if self.model:
            self.model.site = adaptation.site.to(self.device) if adaptation and adaptation.site else None

    def handover(self) -> dict[str, Tensor]:
        """What `finish` starts from, but for the networks' weights. It is asked within `finish`."""
        wanted = "cut.", "probe.", DESCRIPTION_KEY
        state = {name: value.clone() for name, value in self.state_dict().items() if name.startswith(wanted)}
        return state | {"noise": self.noise.generator.get_state()}

    def take_over(self, state: dict[str, Tensor], handover: dict[str, Tensor]) -> None:
        """Take another learner's finished `state` and its `handover`, so that only the last step is left."""
        for name in ("first_stage", "targets"):
            own = {key.removeprefix(f"{name}."): v for key, v in state.items() if key.startswith(f"{name}.")}
            self.get_submodule(name).load_state_dict(own)
        self._rebuild_parts(handover)
        if self.cut:  # Among learnt latents all heads have one cut.
            self.cut.axes = self.cut.axes[:1].repeat(self.parts.n_heads, 1)
        self.set_extra_state(handover[DESCRIPTION_KEY])
        self.noise.generator.set_state(handover["noise"])
        self.steps_taken, self.first_stage.steps = self.settings.steps - 1, 0

    @property
    def _averages(self) -> bool:
        return bool(self.cut and self.settings.average_weights and self.ivae.coder.trunk.is_pretrained)

    def _train(self, batch: Batch) -> dict[str, float]:
        log = super()._train(batch)
        if self._averages:  # Step t counts in proportion to t. So the start fades, however long the run is.
            weights = [weight.detach() for weight in self.first_stage.weights()]
            self.recent = self.recent or [weight.clone() for weight in weights]
            step = self.steps_taken - self.first_stage.judged_at + 1
            torch._foreach_lerp_(self.recent, weights, 2 / (step + 1))
        return log

    def _rate(self, full: float) -> float:
        # Layers that have warmed up keep the backbone's pace, or their noise would distort its features.
        full = self.settings.backbone_lr if self.frozen else full
        return full if self._averages else super()._rate(full)  # The average does what slowing down would.

    @torch.no_grad()
    def _cut_before_labels(self) -> None:
        """A backbone is still frozen, so one pass gives the features for all of this."""
        rows, coder = self._encode(self.all_rows()), self.ivae.coder
        if isinstance(coder, BackboneCoder):
            rows = self.first_stage.warm_up(coder, rows, None)
        basis, cut = self._judge(rows)
        self.probe = probe_errors(self.likelihood, rows, basis, cut, self.noise).to(self.device)
        self.cut = cut.to(self.device)
        if isinstance(coder, BackboneCoder):
            self.first_stage.warm_up(coder, rows, self.cut)
            ids, order = rows.ids.sort()
            features = coder.feature_scaler(rows.features[order].to(self.device))
            self.frozen = FrozenTargets(ids, features.bfloat16()).to(self.device)

    @torch.no_grad()
    def _encode(self, batches: Iterable[Batch]) -> Rows:
        return encode_rows(self.ivae, self.targets, self.likelihood, map(self.checked, batches))

    def _rehearse(self, batch: Batch) -> None:
        """Run a second stage that is the user's on one batch, so that a fault in it costs no training."""
        if callable(self.settings.sampler) or type(self).find_blankets.__module__ != __name__:
            rows = self._encode([batch])
            basis = Basis(rows.mean.mean(0), torch.eye(self.ivae.n_latents))
            self._blankets(rows, basis, basis.active, Noise(0))

    def _judge(self, rows: Rows) -> tuple[Basis, Cut]:
        known, follows, seed = self.known, self.settings.cut == "evidence", self.noise.seed()
        decision = self.judge_stability(
            rows, known, lambda basis: self._blankets(rows, basis, basis.active, Noise(seed)), seed
        )
        cut = cut_from(decision, rows, known, self.likelihood, self.parts.n_heads, follows)
        self.findings |= report(decision, known, self.problem.n_domains) | {"offset": cut.explains_away}
        return decision.basis, cut

    def _blankets_behind(self, cut: Cut, rows: Rows, basis: Basis) -> Blankets:
        """A rival's are drawn as if the links that it leaves out, but does not cut, had failed."""
        blankets, rivals = self._blankets(rows, basis, basis.active & ~cut.common, self.noise), []
        for head, left_out in enumerate(cut.rivals.left_out if cut.rivals else [], len(cut.leading)):
            failed = left_out & ~cut.axes[head]
            found = self._blankets(rows, basis, basis.active & ~left_out, self.noise, failed)
            rivals.append(replace(found, members=found.members & ~failed))
        return ending_with(blankets, rivals)

    def _blankets(
        self, rows: Rows, basis: Basis, candidates: Tensor, noise: Noise, failed: Tensor | None = None
    ) -> Blankets:
        if len(chosen := rows.independent) < len(rows):  # A needless copy would be large.
            rows = rows[chosen]
        z = basis.of(rows.mean + rows.spread * noise.normal(rows.mean))
        if failed is not None:
            z = z[noise.permutation(len(z))].where(failed, z)
        if self.known.columns:
            z = torch.from_numpy(straightened(z.double().numpy(), rows.y.double().numpy())).float()
        found, shape = self.find_blankets(z, rows, candidates, noise), (self.parts.n_heads, len(candidates))
        masks = (found.members, found.domain_children) if isinstance(found, Blankets) else [None]
        if not all(isinstance(m, Tensor) and (m.shape, m.dtype) == (shape, torch.bool) for m in masks):
            raise InputError(f"`find_blankets` must return Blankets of boolean tensors of shape {shape}.")
        return found


class CGUBayesLearner(StagedLearner):
    """The `StagedLearner` of `CGUBayes`, with a head for each of `n_graphs` sampled graphs.

    It takes the arguments of `StagedLearner`. Its `find_blankets` must return the graphs too.
    """

    name, choose_parts = "CGUBayes", recipes.cgu_bayes


class CGUBayesPlusPlusLearner(StagedLearner):
    name, choose_parts = "CGUBayesPlusPlus", recipes.cgu_bayes_plus_plus


class CMBRLLearner(StagedLearner):
    """The `StagedLearner` of `CMBRL`, with one head on a blanket that independence tests find.

    It takes the arguments of `StagedLearner`. Each latent gets a partial F test, given all the others.
    """

    name, choose_parts = "CMBRL", recipes.cmbrl

    def find_blankets(self, z: Tensor, rows: Rows, candidates: Tensor, noise: Noise) -> Blankets:
        return by_tests(z, rows, candidates, self.settings.significance)
