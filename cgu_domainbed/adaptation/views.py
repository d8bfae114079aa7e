"""A view is the graphs that leave out the same links. A new site's unlabelled rows choose among the views."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.adaptation.fitting import FEWEST_ROWS, MOST_ROWS, Adaptation, Anchored, fit_adaptation
from cgu_domainbed.adaptation.gauge import Gauge
from cgu_domainbed.adaptation.link import links_in_training
from cgu_domainbed.cuts.cut import windowed
from cgu_domainbed.findings import Findings
from cgu_domainbed.fitted import Fitted
from cgu_domainbed.heads.predictors import Training
from cgu_domainbed.shortcuts.sample import MOST_LATENTS, Sample, tamed
from cgu_domainbed.shortcuts.thresholds import NEGLIGIBLE


class View(Fitted):
    """The first three fields are those of `Anchored`."""

    is_cut: Tensor
    is_stable: Tensor
    dependence: float | None
    heads: Tensor
    """Each head's share of the view."""
    odds: float
    gauge: Gauge | None

    def relinked(self, z: Tensor, stable: Tensor, discrete: bool, frequencies: Tensor | None) -> Adaptation:
        """What its cut latents say of y in a domain, from its aligned latents and `stable` predictions."""
        arrays = [each.cpu().numpy() for each in (z.double(), stable.double(), self.is_cut, self.is_stable)]
        rows = Anchored(arrays[0], arrays[1], discrete, arrays[2], arrays[3], self.dependence)
        return fit_adaptation(rows, None if frequencies is None else frequencies.double().cpu().numpy())


def views_of(
    training: Training, shares: Tensor, column: np.ndarray, n_domains: int
) -> tuple[list[View], Findings]:
    """The best cut's view and each rival's, and their links in training. `shares` is (views, heads)."""
    cut, active = training.cut, training.basis.active
    sample = Sample.of(training.rows[:MOST_ROWS], training.basis, training.likelihood)
    cuts, odds = cut.leading.all(0)[None] & active, [1.0]
    if cut.rivals:
        cuts, odds = torch.cat([cuts, cut.rivals.left_out & active]), odds + cut.rivals.odds.tolist()
        gauged = sample.with_latents(tamed(sample.z))
        seen = np.isin(range(len(active)), gauged.strongest((active & ~cuts.all(0)).numpy(), MOST_LATENTS))
    views, findings = [], Findings(views=[])
    for is_cut, heads, chance, weight in zip(cuts, shares, odds, cut.weights.tolist(), strict=True):
        is_stable = active & ~is_cut & (not cut.explains_away)  # Otherwise the others recover the shortcut.
        left_out, found = is_cut.numpy(), {}
        if is_cut.any():
            stable = sample.z[:, is_stable.numpy()]
            found = links_in_training(sample.z[:, left_out], sample.y, stable, sample.domain, n_domains)
        gauge = Gauge.of(gauged, column, seen & ~left_out, seen & left_out) if cut.rivals else None
        views.append(View(is_cut, is_stable, found.get("dependence"), heads, chance, gauge))
        latents = np.flatnonzero(left_out).tolist()
        findings["views"].append({"cut": latents, "support": weight, "heads": int((heads > 0).sum())})
        if found and len(views) == 1:
            findings["links"] = {"latents": latents, **found}
    return views, findings


def weights_at(views: Sequence[View], z: np.ndarray | None = None) -> Tensor:
    """Each view's weight: as it was fitted, or at a site with these aligned latents."""
    gauges, fits = [view.gauge for view in views if view.gauge], [0.0] * len(views)
    if gauges and z is not None:
        fits = [gauge.log_fit(z, gauges[0].freed_columns) for gauge in gauges]
    return windowed(torch.tensor([view.odds for view in views]).log() + torch.tensor(fits).float())


def weighed_at(views: Sequence[View], z: Tensor, columns: Sequence[str]) -> tuple[Tensor, dict[str, Any]]:
    """The views' weights at a site, and findings. Few rows, or a slight change, leave them as fitted."""
    fitted, gauge = weights_at(views), views[0].gauge
    if len(z) < FEWEST_ROWS or gauge is None:
        return fitted, {}
    rows = z[torch.linspace(0, len(z) - 1, min(len(z), MOST_ROWS)).long()].double().cpu().numpy()
    weights, names = weights_at(views, rows), np.array(columns)
    gains = {str(np.unique(names)[column]): gain for column, gain in gauge.gains(rows).items()}
    findings: dict[str, Any] = {"gains": gains}
    if (weights - fitted).abs().max() < NEGLIGIBLE:
        return fitted, findings
    before, now = (view.is_cut.cpu().numpy() for view in (views[0], views[int(weights.argmax())]))
    changes = {"failed": now & ~before, "restored": before & ~now}
    findings |= {key: list(dict.fromkeys(names[latents].tolist())) for key, latents in changes.items()}
    return weights, findings | {"weights": weights.tolist()}
