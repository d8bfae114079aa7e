"""Letting a linear score see a cause such as the hour of the day, whose effect rises and falls."""

import numpy as np
from scipy import stats
from sklearn.preprocessing import SplineTransformer

KNOTS = 6
LEVEL = 0.001  # Of the test for each column's curve, over all the columns together.


def straightened(z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The columns of `z`. One whose curve tells more of `y` than its line is replaced by that curve."""
    z, y, n_rows = z - z.mean(0), y - y.mean(0), len(z)
    if (degrees := n_rows - z.shape[1] - KNOTS - 2) < n_rows / 2:
        return z
    slopes = np.linalg.solve(z.T @ z + np.eye(z.shape[1]), z.T @ y)
    residuals, straight = y - z @ slopes, z.copy()
    for column in np.flatnonzero(z.std(0)):
        ranks = stats.rankdata(z[:, [column]], axis=0)  # No extreme value can then have a curve to itself.
        basis = SplineTransformer(KNOTS, 2).fit_transform(ranks)
        line = np.outer(z[:, column], slopes[column])
        curve = basis @ np.linalg.lstsq(basis, residuals + line, rcond=None)[0]
        left = np.square(residuals + line - curve).sum()
        gain = np.square(residuals).sum() - left
        p_value = stats.f.sf(gain / KNOTS / (left / degrees + 1e-12), KNOTS, degrees)
        if gain > np.square(line).sum() and p_value < LEVEL / z.shape[1]:
            straight[:, column] = np.linalg.svd(curve, full_matrices=False)[0][:, 0] * n_rows**0.5
    return straight
