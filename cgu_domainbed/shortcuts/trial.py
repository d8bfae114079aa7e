"""Putting suspects to the test."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.heads.training import cross_predict
from cgu_domainbed.likelihoods import Gaussian, Likelihood
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.alignment import align
from cgu_domainbed.shortcuts.bayes_factor import log_bayes_factor
from cgu_domainbed.shortcuts.cells import CellModel, fit_cells, widens_with_link
from cgu_domainbed.shortcuts.evidence import (
    Probe,
    marginal_shift_evidence,
    probe_domain,
    run_probes,
    slope_evidence,
    z_score,
)
from cgu_domainbed.shortcuts.mechanism import fit_mechanism
from cgu_domainbed.shortcuts.suspects import Suspect

NEARLY_DETERMINED = 0.1  # The share of y's variance that is left.
REVEALS_DOMAIN = 0.25  # The share of U's entropy that is removed.
LEAK = 0.1  # The share of an axis's variance, within the cells, that the other latents recover.
FEWEST_SURPRISES = 30  # Rows' worth of unexplained variance that an offset must leave.
CONVINCING = 8.0  # Log odds.
STRETCHED_CAUSE = 4.0  # Log odds against an axis that shifts as a cause would.


class Trial:
    """The rows, aligned to some suspects."""

    def __init__(
        self, rows: Rows, likelihood: Likelihood, cells: CellModel, suspects: list[Suspect], noise: Noise
    ) -> None:
        self.rows, self.likelihood, self.suspects, self.noise = rows, likelihood, suspects, noise
        transform, self.axes = align(np.array([suspect.pattern for suspect in suspects]), cells.covariance)
        self.transform = torch.from_numpy(transform).float()
        self.transform /= (rows.mean @ self.transform).std(0).clamp_min(0.03)
        self.z = rows.mean @ self.transform
        self.cells = fit_cells(self.z.double().numpy(), rows.y.double().numpy(), rows.domain.numpy())
        self.widens = widens_with_link(self.z.numpy(), self.cells.residuals, rows.domain.numpy())
        self.each_axis = torch.eye(self.z.shape[1], dtype=torch.bool)[self.axes]
        self.is_axis = self.each_axis.any(0)
        # A mark of the domain that says nothing of y would let the probes know U, and so blind the test.
        is_mark = (self.cells.domain_share > 0.5) & np.array(
            [log_bayes_factor(link, self.cells.target_degrees) < 0 for link in self.cells.target_chi_square]
        )
        self.rest = ~self.is_axis & ~torch.from_numpy(is_mark)
        self.evidence: dict[str, Any] = {}
        self._axes_reveal_domain = False

    def judge_together(self) -> tuple[str, float]:
        """The verdict, and the log odds that some axis is a shortcut."""
        whole, rest = self._probe([self.rest | self.is_axis, self.rest])
        # All the axes may be guilty, or only one: testing them jointly would dilute its evidence.
        single = max(self._slope(whole, axis) for axis in self.each_axis) - math.log(len(self.axes))
        slope = max(self._slope(whole, self.is_axis), single)
        unexplained = self._unexplained(self.is_axis)
        self.evidence = {
            "suspects": len(self.suspects),
            "slope_log_odds": slope,
            "target_variance_left_by_axes": unexplained,
            "domain_revealed_by_all": whole.domain_share,
            "domain_revealed_by_rest": rest.domain_share,
            "rest_predicts_target_z": z_score(rest.target_gain),
        }
        is_fitted = any(suspect.kind == "fitted" for suspect in self.suspects)
        if is_fitted and self._reveals_domain_given_target() > REVEALS_DOMAIN:
            return "no_confined_shift", -np.inf
        self._axes_reveal_domain = whole.domain_share - rest.domain_share > REVEALS_DOMAIN
        is_suggestive = self.is_blind() or self._corroborates(slope, max(s.log_odds for s in self.suspects))
        if slope < CONVINCING and is_suggestive and z_score(rest.target_gain) > 3 and self._is_stable(rest):
            return "stable_without", CONVINCING
        return "target_shifts", slope

    def is_blind(self) -> bool:
        """Do the axes leave so little doubt about Y, or U, that the slope test has nothing to compare?"""
        return self._blinds(self.evidence["target_variance_left_by_axes"], self._axes_reveal_domain)

    def judge_each(self) -> list[float]:
        """Each axis's slope evidence beside the stable latents alone, so that no other axis can mask it."""
        probes = self._probe([self.rest | axis for axis in self.each_axis])
        slopes = []
        for suspect, axis, probe in zip(self.suspects, self.each_axis, probes, strict=True):
            reveals_domain = probe.domain_share - self.evidence["domain_revealed_by_rest"] > REVEALS_DOMAIN
            slope = self._slope(probe, axis)
            if self._corroborates(slope, suspect.log_odds) or self._blinds(
                self._unexplained(axis), reveals_domain
            ):
                slope = max(slope, CONVINCING)
            slopes.append(slope)
        return slopes

    def _blinds(self, unexplained: float, reveals_domain: bool) -> bool:
        is_certain = reveals_domain or (self.likelihood.discrete and unexplained < NEARLY_DETERMINED)
        return is_certain and self._target_holds_still

    def _corroborates(self, slope_log_odds: float, shift_log_odds: float) -> bool:
        """A strong shortcut leaves few errors, so its slope evidence is slight though its shift is plain."""
        return slope_log_odds > 0 and shift_log_odds > 5 * CONVINCING and self._target_holds_still

    @cached_property
    def _target_holds_still(self) -> bool:
        """A dominant cause can look like a shortcut, but when it shifts, y's own distribution does too."""
        return marginal_shift_evidence(self.rows.y.double().numpy(), self.rows.domain.numpy()) < 0

    def needs_offset(self) -> bool:
        """Do the other latents recover an axis, by a route that alignment, being linear, cannot close?"""
        within = torch.from_numpy(self.cells.residuals).float()
        hidden = within[:, self.is_axis] / within[:, self.is_axis].std(0).clamp_min(1e-3)
        model = Gaussian(hidden.shape[1])
        fit = cross_predict(model, self.z, hidden, ~self.is_axis[None], self.rows.fold, self.noise)[:, 0]
        leak = self.evidence["leak"] = float(1 - (hidden - model.mean(fit)).square().mean(0).min())
        return leak > LEAK and self._unexplained(self.is_axis) * len(self.rows) > 4 * FEWEST_SURPRISES

    def _is_stable(self, rest: Probe) -> bool:
        """Without a cause that shifts, y would depend on the domain; without a shortcut it does not."""
        return (
            slope_evidence(rest, self._predicted(rest)) < 3
            and self._reveals_domain_given_target() < REVEALS_DOMAIN
        )

    def _reveals_domain_given_target(self) -> float:
        if "domain_revealed_given_target" not in self.evidence:
            rows, always = self.rows, torch.ones(self.rows.y.shape[1], dtype=torch.bool)
            masks = torch.stack([torch.cat([seen, always]) for seen in (self.rest, self.rest & False)])
            inputs = torch.cat([self.z, rows.y], 1)
            (_, both), (_, target) = probe_domain(inputs, rows.domain, rows.fold, masks, self.noise)
            self.evidence["domain_revealed_given_target"] = (both - target) / max(1 - target, 0.1)
        return self.evidence["domain_revealed_given_target"]

    def _unexplained(self, axes: Tensor) -> float:
        y = self.rows.y
        fit = fit_mechanism(self.likelihood, self.z[:, axes], y, self.rows.domain)
        return float((y - self.likelihood.mean(fit)).square().sum() / (y - y.mean(0)).square().sum())

    def _probe(self, masks: list[Tensor]) -> list[Probe]:
        rows = self.rows
        return run_probes(
            self.likelihood, self.z, rows.y, rows.domain, rows.fold, torch.stack(masks), self.noise
        )

    def _slope(self, probe: Probe, axes: Tensor) -> float:
        values = self.z[:, axes].double().numpy()
        if not self.likelihood.discrete:
            # A stronger shortcut may keep its own slope, and take its weight from the other latents instead.
            values = np.hstack([values, self._predicted(probe)])
        return slope_evidence(probe, values) - STRETCHED_CAUSE * bool(self.widens[axes.numpy()].all())

    def _predicted(self, probe: Probe) -> np.ndarray:
        return self.rows.y[:, self.likelihood.discrete :].numpy() - probe.target_residuals
