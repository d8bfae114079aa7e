"""How well a graph fits a site's unlabelled rows: the paper's p(x | G), for a site in place of a row."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.fitted import Fitted
from cgu_domainbed.shortcuts.links import Links, by_column
from cgu_domainbed.shortcuts.sample import MOST_CLASSES, Sample, tamed
from cgu_domainbed.shortcuts.thresholds import SHARPNESS, USUAL

MOST_LINKS = 16  # The strongest. The others' changes are lost in their usual drift.


class Gauge(Fitted):
    """A graph's links. With no labels, each shows in how its column moves with what the others predict."""

    maps: Tensor
    """(2, latents, variates): the `own` and the `others` of `Links`."""
    of_variate: Tensor
    """Each variate's column, in order."""
    links: Tensor
    """(4, links): the `slope`, `share` and `anchor` of `Links`; and 1 if the graph leaves the link out."""
    usual: Tensor
    """(2, 2, links): the mean and the variance of each of the `readings`, between the training domains."""

    @classmethod
    def of(cls, sample: Sample, column: np.ndarray, kept: np.ndarray, freed: np.ndarray) -> Self:
        """Each column of the `freed` latents is measured as if it alone joined those that are `kept`."""
        sample = replace(sample, y=sample.y[:, np.argsort(-sample.y.sum(0))[:MOST_CLASSES]])
        groups = [kept] * bool(kept.any()) + [freed & (column == each) for each in np.unique(column[freed])]
        parts = (_measured(sample, column, kept | group, group, group is not kept) for group in groups)
        maps, of_variate, links, columns = (np.concatenate(each, -1) for each in zip(*parts, strict=True))
        order, links = np.argsort(of_variate, kind="stable"), links[:, np.argsort(columns)]
        directions, figures = torch.tensor(maps[..., order]).float(), torch.tensor(links).float()
        gauge = cls(directions, torch.tensor(of_variate[order]), figures, torch.zeros(0))
        readings = (gauge.readings(sample.z[rows]) for rows in sample.comparable.T.astype(bool))
        (values, sampling), sizes = map(np.stack, zip(*readings, strict=True)), sample.comparable.sum(0)
        centre = np.average(values, 0, sizes)
        between = np.average(np.square(values - centre), 0, sizes)
        between[0] -= np.average(sampling, 0, sizes)  # Small domains differ by chance as well.
        gauge.usual = torch.tensor(np.stack([centre, between.clip(0)])).float()
        return gauge

    def readings(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each link's change as a multiple of itself, and its column's offset; and the change's variance."""
        z, of_variate, slope = tamed(z), self.of_variate.cpu().numpy(), _array(self.links)[0] + 1e-12
        offset, (own, others) = z.mean(0) @ _array(self.maps)[0], (z - z.mean(0)) @ _array(self.maps)
        products, squares = by_column(of_variate, own * others), by_column(of_variate, others * others)
        change = products.sum(0) / (size := squares.sum(0) + 1e-12)
        variance = np.square(products - change * squares).sum(0) / np.square(size * slope)
        return np.stack([change / slope, by_column(of_variate, offset)]), variance

    @property
    def freed_columns(self) -> Tensor:
        return self.of_variate.unique()[self.links[3] > 0]

    def gains(self, z: np.ndarray) -> dict[int, float]:
        """Each column's link as a multiple of the trained one."""
        gains = 1 + self.readings(z)[0][0] - _array(self.usual)[0, 0]
        return dict(zip(self.of_variate.unique().tolist(), gains.round(3).tolist(), strict=True))

    def log_fit(self, z: np.ndarray, shortcuts: Tensor) -> float:
        """0 where all is as in training. Each term grows as a logarithm, as real sites often lie far out.

        Training showed that the links of the columns in `shortcuts` change, so that is no surprise here.
        """
        (values, sampling), (centre, between) = self.readings(z), _array(self.usual)
        (change, offset), (_, share, anchor, is_freed) = values - centre, _array(self.links)
        change, off = change.clip(-3, 0), offset**2 / (1 + between[1])  # A link that has grown does no harm.
        doubt = between[0] + sampling + USUAL / anchor.clip(1e-9) + USUAL / share.clip(1e-9)
        # The log odds of a gain of 0 against 1. A slope does not vouch for a column that is far off.
        is_wrong = np.where(is_freed, (change + 0.5) / (doubt + off), -(change + 0.5) / doubt).clip(0)
        # Two links that disagree may not show which has failed. Then the smaller change is the likelier.
        seemed_stable = ~torch.isin(self.of_variate.unique(), shortcuts).cpu().numpy()
        has_changed = is_freed * seemed_stable * change**2 * share / (1 - share).clip(1e-3)
        # An offset counts even if its column is left out, and more if it is kept and moves the prediction.
        is_off = np.where(is_freed, 1, 1.5) * np.log1p(off / 4)
        return -2 * SHARPNESS * float(np.sum(np.arcsinh(is_wrong) + np.log1p(has_changed) + is_off))


def _array(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()


def _measured(
    sample: Sample, column: np.ndarray, latents: np.ndarray, wanted: np.ndarray, is_freed: bool
) -> tuple[np.ndarray, ...]:
    """A gauge's first three fields and its columns, for the strongest `wanted` links among the `latents`."""
    links = Links(sample.with_latents(sample.z[:, latents]), column[latents])
    ranked = np.argsort(-links.share)
    chosen = ranked[np.isin(links.columns[ranked], column[wanted])][:MOST_LINKS]
    variates, maps = np.isin(links.of_variate, chosen), np.zeros((2, len(latents), len(links.of_variate)))
    maps[:, latents] = links.own, links.others
    figures = np.stack([links.slope, links.share, links.anchor, np.full(len(ranked), is_freed)])
    of_variate = links.columns[links.of_variate[variates]]
    return maps[..., variates], of_variate, figures[:, chosen], links.columns[chosen]
