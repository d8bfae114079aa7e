"""Proposing sets of columns, by leaving them out one at a time in several plausible orders."""

from collections.abc import Iterator

import numpy as np

from cgu_domainbed.shortcuts.cells import between_domains, fit_cells
from cgu_domainbed.shortcuts.sample import Sample, centred, one_hot, orthonormal, rank_scores, without
from cgu_domainbed.shortcuts.views import View

# After how many columns a view is proposed. Past the first few, longer strides keep wide tables quick.
DEPTHS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 24, 36, 54)


def column_views(sample: Sample, columns: np.ndarray) -> Iterator[list[View]]:
    """Paths of ever narrower views. `columns` is (columns that may be cut, latents): the latents of each."""
    scores = rank_scores(sample.z)
    cells = fit_cells(scores, sample.y, sample.domain)
    interaction = cells.interaction.diagonal() / cells.covariance.diagonal()
    given_target = without(scores, orthonormal(np.column_stack([np.ones(len(sample)), sample.y])))
    drift = interaction + sum(
        between_domains(part, sample.domain) for part in (given_target, abs(given_target))
    )
    orders = [np.argsort(-(columns * shift).max(1)) for shift in (interaction, drift)]
    for order in [*orders, _by_residuals(sample, columns)]:
        cuts = (columns[order[:depth]].any(0) for depth in DEPTHS if depth <= len(order))
        yield [View.without_columns(is_cut) for is_cut in cuts if not is_cut.all()]


def _by_residuals(sample: Sample, columns: np.ndarray) -> np.ndarray:
    """Each time, the column whose removal leaves a linear model's residuals least tied to the domain."""
    domains, y = orthonormal(centred(one_hot(sample.domain))), centred(sample.y)
    z = np.column_stack([sample.z, np.ones(len(sample))])
    # Every candidate is scored from these moments, without another pass over the rows.
    gram, products = z.T @ z + 1e-3 * np.eye(z.shape[1]), z.T @ y
    grams, shifts = (np.stack([(z * domain[:, None]).T @ part for domain in domains.T]) for part in (z, y))
    total = np.square(y).sum()

    def tie(is_cut: np.ndarray) -> float:
        kept = np.append(~is_cut, True)
        inverse = np.linalg.inv(gram[kept][:, kept])
        slopes = inverse @ products[kept]
        gradients = shifts[:, kept] - grams[:, kept][:, :, kept] @ slopes
        return (gradients * (inverse @ gradients)).sum() / max(total - (slopes * products[kept]).sum(), 1e-9)

    order: list[int] = []
    while len(order) < min(len(columns), DEPTHS[-1]):
        is_cut, left = columns[order].any(0), np.setdiff1d(np.arange(len(columns)), order)
        order.append(min(left, key=lambda column: tie(is_cut | columns[column])))
    return np.array(order, int)


def restorations(view: View, columns: np.ndarray) -> list[View]:
    """The view with one of its cut columns put back, for each of them."""
    if view.kind != "latent":
        return []
    cuts = (view.is_cut & ~column for column in columns if view.is_cut[column].any())
    return [View.without_columns(is_cut) for is_cut in cuts if is_cut.any()]
