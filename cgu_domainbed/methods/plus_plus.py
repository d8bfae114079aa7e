"""CGU-Bayes++: predictors on the encoder's full features join the weighted mixture."""

import math

import torch
from torch import Tensor, nn

from cgu_domainbed.heads.group import HeadGroup
from cgu_domainbed.heads.ridge import solve_heads
from cgu_domainbed.heads.training import Task, batch_size, held_out_folds, train_heads
from cgu_domainbed.latent.ivae import COLUMN_NOISE
from cgu_domainbed.methods.cgu_bayes import CGUBayesLearner
from cgu_domainbed.methods.staged import Inputs
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.cells import fit_cells
from cgu_domainbed.shortcuts.cut import draw_axes, make_cut
from cgu_domainbed.shortcuts.investigation import Case

HEADS_A_MEMBER = 5
NARROW = 200  # Features.
LEAST_GAIN = 0.75  # Of the best member's, on held-out training rows.


class CGUBayesPlusPlusLearner(CGUBayesLearner):
    """A member's U_e comes from noise on its features, as a graph's comes from the encoder's samples.

    Weights cannot see a shortcut that has flipped, since a member is confidently wrong there. So the
    members get the same cut as the graphs.
    """

    name = "CGUBayesPlusPlus"
    keeps_features = True

    feature_centre: Tensor
    feature_scale: Tensor
    shortcut_patterns: Tensor
    """(latents, features): how the features move with each cut axis."""

    def build(self, pretrained: bool) -> None:
        super().build(pretrained)
        settings, n_latents, n_features = self.settings, self.ivae.n_latents, self.ivae.coder.n_features
        self.member_names = settings.members.split(",")
        widths = {"erm": settings.head_width, "linear": 0}
        self.members = nn.ModuleDict(
            {
                name: HeadGroup(
                    self.likelihood, HEADS_A_MEMBER, n_features, n_latents, width, settings.n_draws
                )
                for name, width in widths.items()
                if name in self.member_names
            }
        )
        self.member_noise = COLUMN_NOISE if self.ivae.coder.names_columns else settings.member_noise
        self.register_buffer("feature_centre", torch.zeros(n_features))
        self.register_buffer("feature_scale", torch.tensor(1.0))
        self.register_buffer("shortcut_patterns", torch.zeros(n_latents, n_features))

    def groups(self) -> list[tuple[HeadGroup, Inputs]]:
        graphs = super().groups() if "graphs" in self.member_names else []
        return graphs + [(group, self._feature_inputs) for group in self._member_groups().values()]

    def latents_read(self) -> Tensor:
        read = super().latents_read() & ("graphs" in self.member_names)
        # The other members read all the features, less the cut axes.
        return read | ~self.cuts.any(0) if self.members else read

    def train_groups(self, rows: Rows, case: Case, active: Tensor) -> None:
        if "graphs" in self.member_names:
            super().train_groups(rows, case, active)
        z = self.aligned(rows.mean)
        axes = draw_axes(case, 1) if self.settings.resolved("cut") == "evidence" else self.cuts[:1] & False
        cut = make_cut(case, axes.expand(HEADS_A_MEMBER, -1), self.likelihood, z, rows.y, rows.domain)
        self.feature_centre = rows.features.mean(0)
        self.feature_scale = rows.features.var(0, correction=0).mean().sqrt().clamp_min(1e-6)
        if axes.any() and cut.offsets is None:
            cells = fit_cells(z[:, axes[0]].double().numpy(), rows.y.double().numpy(), rows.domain.numpy())
            within = torch.from_numpy(cells.residuals).float()
            self.shortcut_patterns[axes[0]] = torch.linalg.pinv(within) @ (
                rows.features - self.feature_centre
            )

        features = self._cleaned(z, rows.features)
        # Features from a trained trunk have seen the labels that the supervised term saw.
        only_first = self.supervision > 0 and not self.ivae.coder.features_are_inputs
        held_out = held_out_folds(rows.fold, HEADS_A_MEMBER, only_first)

        def draw(index: Tensor) -> Tensor:
            return features[index].add_(self.noise.normal(features[index]), alpha=self.member_noise)

        masks = torch.ones(HEADS_A_MEMBER, features.shape[1])
        task = Task(self.likelihood, features, rows.y, masks, held_out, draw, cut.offsets)
        # Wide inputs make each step dear, and are fitted in fewer.
        steps = math.ceil(self.settings.head_steps * min(1, NARROW / features.shape[1]))
        gains = self.findings.setdefault("gains", {})
        for name, group in self._member_groups().items():
            if group.width:
                heads = train_heads(task, group.width, steps, self.noise, batch_size(len(rows)))
            else:
                with self.noise.initialising():
                    heads = solve_heads(task, self.member_noise)
            self.install(group, self._feature_inputs, heads, rows, cut, held_out)
            gains[name] = task.gain(heads)
        # U_e does not say how good a member is: a poor one can be just as sure.
        best = max(gains.values())
        for name, group in ({"graphs": self.group} | self._member_groups()).items():
            if gains.get(name, best) < LEAST_GAIN * best and best > 0:
                group.informative.fill_(False)

    def _member_groups(self) -> dict[str, HeadGroup]:
        return {name: group for name, group in self.members.items() if isinstance(group, HeadGroup)}

    def _cleaned(self, z: Tensor, features: Tensor) -> Tensor:
        return (features - self.feature_centre - z @ self.shortcut_patterns) / self.feature_scale

    def _feature_inputs(
        self, z: Tensor, spread: Tensor, features: Tensor, draws: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self._cleaned(z, features), (self.member_noise * draws).expand(len(z), -1, -1)
