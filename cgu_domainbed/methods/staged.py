"""The three stages that CGU-Bayes and CMBRL share: latents, blankets, heads."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from cgu_domainbed.adaptation.fitting import Adaptation
from cgu_domainbed.adaptation.views import views_of
from cgu_domainbed.cuts.cut import Cut, cut_from
from cgu_domainbed.cuts.rivals import with_rivals
from cgu_domainbed.errors import InputError
from cgu_domainbed.fitted import outline, rebuilt
from cgu_domainbed.graphs.additive import straightened
from cgu_domainbed.heads.coverage import ErrorTable
from cgu_domainbed.heads.mixture import Encoded, Mixture
from cgu_domainbed.heads.predictors import Training, probe_errors
from cgu_domainbed.heads.uncertainty import Prediction, of_one_head
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.latent.encoding import encode_rows
from cgu_domainbed.latent.first_stage import FirstStage
from cgu_domainbed.latent.frozen import FrozenTargets
from cgu_domainbed.latent.ivae import IVAE, BackboneCoder, Coder
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.methods import recipes
from cgu_domainbed.methods.averaging import WeightAverage
from cgu_domainbed.methods.blankets import Blankets, checked, ending_with, report_blankets
from cgu_domainbed.methods.learner import AllRows, Learner, stage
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

    @staticmethod
    def choose_parts(settings: Settings, likelihood: Likelihood, coder: Coder, device: str) -> recipes.Parts:
        raise NotImplementedError

    def build(self, pretrained: bool) -> None:
        problem = self.problem
        self.first_stage = FirstStage(problem, self.settings, pretrained)
        self.known = Knowledge.of(problem.columns, problem.causes, problem.shortcuts, self.ivae)
        self.parts = self.choose_parts(self.settings, self.likelihood, self.ivae.coder, "cpu")
        self.cut: Cut | None = None  # These four last from the judge's verdict until the last step.
        self.probe: ErrorTable | None = None
        self.frozen: FrozenTargets | None = None
        self.average = WeightAverage()
        self.model: Model | None = None

    def step(self, batch: Batch, all_rows: AllRows, progress: bool = False) -> dict[str, float]:
        self.all_rows = all_rows
        if not (self.steps_taken or self.known.columns):
            self._rehearse(batch)
        if self.steps_taken >= self.first_stage.judged_at and not (self.cut or self.model):
            self._cut_before_labels()
        log = super().step(batch, all_rows, progress)
        del self.all_rows
        return log

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        step, style = self.steps_taken, self.parts.restyle
        return self.first_stage.loss(batch, step, self.cut, self.frozen, style, self.noise)

    def training_state(self) -> dict[str, Any]:
        return super().training_state() | {"average": [self.average.steps, self.average.means]}

    def load_training_state(self, state: dict[str, Any]) -> None:
        super().load_training_state(state)
        steps, means = state.get("average", (0, []))
        self.average = WeightAverage(steps, [mean.to(self.device) for mean in means])

    def handover(self) -> dict[str, Any]:
        """Gather what `finish` starts from, but for the networks' weights. It is asked within `finish`.

        Returns:
            Tensors and plain values, for `take_over`.
        """
        parts = nn.ModuleDict({name: part for name in ("cut", "probe") if (part := getattr(self, name))})
        shapes = {name: outline(part) for name, part in parts.items()}
        described = json.dumps({"parts": shapes, "findings": self.findings})
        return {
            "described": described,
            "tensors": parts.state_dict(),
            "noise": self.noise.generator.get_state(),
        }

    def take_over(self, state: dict[str, Tensor], handover: dict[str, Any]) -> None:
        """Take another learner's first stage as this one's, so that only the last step is left.

        Args:
            state: The `state_dict` of that learner, once finished.
            handover: What its `handover` gave.
        """
        for name in ("first_stage", "targets"):
            own = {key.removeprefix(f"{name}."): v for key, v in state.items() if key.startswith(f"{name}.")}
            self.get_submodule(name).load_state_dict(own)
        described = json.loads(handover["described"])
        for name, shape in described["parts"].items():
            setattr(self, name, rebuilt(shape, name, handover["tensors"], {"likelihood": self.likelihood}))
        if self.cut:  # Among learnt latents all heads have one cut.
            self.cut.axes = self.cut.axes[:1].repeat(self.parts.n_heads, 1)
        self.noise.generator.set_state(handover["noise"])
        self.findings, self.steps_taken, self.first_stage.steps = (
            described["findings"],
            self.settings.steps - 1,
            0,
        )

    @torch.no_grad()
    def finish(self, progress: bool = False) -> None:
        """Run every stage after the encoder's training. The last training step calls this.

        Args:
            progress: Whether to show a progress bar for each stage.
        """
        self.average.write_to(self.first_stage.weights())
        self.parts = self.choose_parts(self.settings, self.likelihood, self.ivae.coder, str(self.device))
        for _ in stage([0], "judging stability", progress):
            rows = self._rows()
            basis, cut = self.cut.cpu().followed(rows) if self.cut else self._judge(rows)
        for _ in stage([0], "finding blankets", progress):
            blankets = self._blankets(rows, basis, basis.active & ~cut.common, self.noise)
            if cut.rivals:
                rivals = zip(cut.rivals.left_out, cut.axes[-cut.n_rivals :], strict=True)
                blankets = ending_with(blankets, [self._rival(rows, basis, *each) for each in rivals])
            if self.settings.cut == "domain_children":
                cut = Cut(cut.axes | blankets.domain_children & ~self.known.causes, cut.shortcut, cut.n_rows)
        for _ in stage([0], "training the heads", progress):
            self.fit_heads(rows, basis, blankets, cut, self.known)
        self.cut, self.probe, self.frozen, self.average = None, None, None, WeightAverage()
        self.to(self.device)

    def infer(self, x: Tensor, quickly: bool = False) -> Prediction:
        if self.model:
            return self.model(self.encoded(x), self.parts.weighting, quickly)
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
        basis, rotate = Basis.standardising(rows, bounded=bool(known.columns)), bool(self.settings.align)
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
        members = blankets.members | known.causes
        training = Training(
            self.likelihood, rows, basis, blankets.graphs, members, cut, saw_labels=bool(self.cut)
        )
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

    @property
    def _averages(self) -> bool:
        return bool(self.cut and self.settings.average_weights and self.ivae.coder.trunk.is_pretrained)

    def _train(self, batch: Batch) -> dict[str, float]:
        log = super()._train(batch)
        if self._averages:
            self.average.add(self.first_stage.weights())
        return log

    def _rate(self, full: float) -> float:
        # Layers that have warmed up keep the backbone's pace, or their noise would distort its features.
        full = self.settings.backbone_lr if self.frozen else full
        return full if self._averages else super()._rate(full)  # The average does what slowing down would.

    @torch.no_grad()
    def _cut_before_labels(self) -> None:
        """A backbone is still frozen, so one pass gives the features for all of this."""
        rows, coder = self._rows(), self.ivae.coder
        if isinstance(coder, BackboneCoder):
            rows = self.first_stage.warm_up(rows, None, self.noise)
        basis, cut = self._judge(rows)
        self.probe = probe_errors(self.likelihood, rows, basis, cut, self.noise).to(self.device)
        self.cut = cut.to(self.device)
        if isinstance(coder, BackboneCoder):
            self.first_stage.warm_up(rows, self.cut, self.noise)
            self.frozen = FrozenTargets.of(rows, coder.feature_scaler).to(self.device)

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
        if follows and known.columns:
            cut = with_rivals(cut, decision, known)
        self.findings |= report(decision, known, self.problem.n_domains) | {"offset": cut.explains_away}
        return decision.basis, cut

    def _rival(self, rows: Rows, basis: Basis, left_out: Tensor, cut: Tensor) -> Blankets:
        """Graphs of the rows as they would be if the links that are left out, but not `cut`, had failed."""
        failed = left_out & ~cut
        found = self._blankets(rows, basis, basis.active & ~left_out, self.noise, failed)
        return replace(found, members=found.members & ~failed)

    def _blankets(
        self, rows: Rows, basis: Basis, candidates: Tensor, noise: Noise, failed: Tensor | None = None
    ) -> Blankets:
        rows = rows.independent()
        z = basis.draw(rows, noise)
        if failed is not None:
            z = z[noise.permutation(len(z))].where(failed, z)
        if self.known.columns:
            z = torch.from_numpy(straightened(z.double().numpy(), rows.y.double().numpy())).float()
        return checked(self.find_blankets(z, rows, candidates, noise), (self.parts.n_heads, len(candidates)))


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
