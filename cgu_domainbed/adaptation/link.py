"""How the shortcuts move with the target, as the slopes B of  shortcut = y B + stable C + noise.

Without labels the stable prediction stands in for y, since the noise has mean zero given the stable inputs.
The danger is C: a shortcut that merely follows the stable inputs also moves with their prediction.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, stats

from cgu_domainbed.shortcuts.sample import centred

SIGNIFICANCE = 0.003  # Three standard errors. A false link costs far more than a missed one gains.
ROUNDING = 1e-8  # A variance, in the units of standardised latents.
ROWS_A_CONTROL = 5
DECIMALS = 4


@dataclass(frozen=True)
class Link:
    slopes: np.ndarray
    """(targets or classes, shortcuts): B."""
    direct: np.ndarray
    """(stable latents, shortcuts): C."""
    to_direct: np.ndarray
    """(stable latents, rows): gives C from what B leaves of the shortcuts. It is 0 if C is not needed."""
    chi_square: float
    degrees: int
    anchor_squares: float
    """The sum of squares of the stable prediction that C could not imitate."""

    @property
    def p_value(self) -> float:
        """Of there being no link."""
        return float(stats.chi2.sf(self.chi_square, self.degrees)) if self.degrees else 1.0

    @property
    def described(self) -> dict[str, Any]:
        return {"p_value": self.p_value, "slopes": self.slopes.T.round(DECIMALS).tolist()}

    @property
    def trust(self) -> float:
        """The share of the link to use. It rises from 0, so that one that passed by luck does little harm."""
        return 1 - float(stats.chi2.isf(SIGNIFICANCE, self.degrees) / self.chi_square) ** 2


def whitening(values: np.ndarray) -> np.ndarray:
    """A map to uncorrelated columns of variance 1, without the directions that do not vary.

    Its floor is absolute, unlike `whitener`'s: an anchor that hardly varies must not be blown up.
    """
    values = centred(values)
    variances, directions = np.linalg.eigh(values.T @ values / len(values))
    return directions[:, variances > ROUNDING] / np.sqrt(variances[variances > ROUNDING])


def link_without_labels(
    shortcuts: np.ndarray, anchor: np.ndarray, stable: np.ndarray, dependence: float | None
) -> Link:
    """Generalised least squares on the `anchor`, the stable prediction's mean, with C as a random effect.

    C is allowed the `dependence` that training showed, or more if these rows show more. If neither tells
    of it, it is allowed any.
    """
    n_rows, s, m, x = len(anchor), centred(shortcuts), centred(anchor), centred(stable)
    controls = np.argsort(-np.square(x.T @ m).sum(1) / (np.square(x).sum(0) + ROUNDING))
    controls = controls[: n_rows // ROWS_A_CONTROL]
    to_s, to_m, to_x = whitening(s), whitening(m), whitening(x[:, controls]) / n_rows**0.5
    both, basis = np.hstack([m @ to_m, s @ to_s]), x[:, controls] @ to_x
    along, (d, k, p) = basis.T @ both, (to_m.shape[1], to_s.shape[1], to_x.shape[1])
    inside = along.T @ along
    outside = both.T @ both - inside + ROUNDING * np.eye(d + k)
    # How much more the residuals may vary along the stable latents than across them.
    shown = _dependence_shown(along, outside, d, n_rows - 1 - p - d)
    if dependence is None:
        dependence = float(shown is None)
    inflation = max(1 + n_rows * dependence, shown or 1)
    scatter = outside + inside / inflation
    slopes, residual = _regressed(scatter, d)
    wilks = np.linalg.slogdet(scatter[d:, d:])[1] - np.linalg.slogdet(residual)[1]
    from_s, from_m = linalg.pinv(to_s), linalg.pinv(to_m)
    slopes, to_direct = to_m @ slopes @ from_s, np.zeros(x.T.shape)
    to_direct[controls] = (1 - 1 / inflation) * to_x @ basis.T
    return Link(
        slopes,
        to_direct @ (s - m @ slopes),
        to_direct,
        float((n_rows - 1 - p - (d + k + 1) / 2) * wilks),  # Bartlett's approximation.
        d * k,
        float(np.trace(from_m.T @ scatter[:d, :d] @ from_m)),
    )


def sharpened(link: Link, shortcuts: np.ndarray, chances: np.ndarray, stable: np.ndarray) -> Link:
    """B and C after a step of EM. The classes' `chances` given the shortcuts too are nearer to y."""
    s, y, x = centred(shortcuts), centred(chances), centred(stable)
    doubt = np.diag(chances.sum(0)) - chances.T @ chances
    left = y - x @ (link.to_direct @ y)
    slopes = linalg.pinvh(left.T @ y + doubt, rtol=1e-9) @ left.T @ s
    return replace(link, slopes=slopes, direct=link.to_direct @ (s - y @ slopes))


def _dependence_shown(along: np.ndarray, outside: np.ndarray, d: int, degrees: int) -> float | None:
    """The shortcuts' F ratio on the stable directions that the anchor does not take, where B has no part."""
    across = linalg.null_space(along[:, :d].T).T @ along[:, d:] if len(along) else along
    if not across.size:
        return None
    return float(degrees * np.mean(across * np.linalg.solve(_regressed(outside, d)[1], across.T).T))


def _regressed(scatter: np.ndarray, d: int) -> tuple[np.ndarray, np.ndarray]:
    """The slopes of the other columns on the first `d`, and the scatter that is left."""
    slopes = np.linalg.solve(scatter[:d, :d], scatter[:d, d:])
    return slopes, scatter[d:, d:] - scatter[d:, :d] @ slopes


def links_in_training(
    shortcuts: np.ndarray, y: np.ndarray, stable: np.ndarray, domain: np.ndarray, n_domains: int
) -> dict[str, Any]:
    """Each domain's `slopes`, and the `dependence`: the share of the shortcuts' variance that C explains."""
    slopes: list[Any] = []
    explained, total = 0.0, ROUNDING
    for each in range(n_domains):
        if (rows := domain == each).sum() <= y.shape[1] + stable.shape[1] + 1:
            slopes.append(None)
            continue
        s, target = centred(shortcuts[rows]), centred(y[rows])
        _, without, spare = _least_squares(target, s)
        fitted, left, fewer = _least_squares(np.hstack([target, centred(stable[rows])]), s)
        explained += without - left * spare / fewer
        total += np.square(s).sum()
        slopes.append(fitted[: y.shape[1]].T.round(DECIMALS).tolist())
    dependence = max(float(explained / total), 0.0) if any(slopes) else None
    return {"slopes": slopes, "dependence": dependence}


def _least_squares(design: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float, int]:
    """The coefficients, the squares that are left, and their degrees of freedom."""
    white = whitening(design)
    fitted = white @ (design @ white).T @ values / len(design)
    return fitted, float(np.square(values - design @ fitted).sum()), len(design) - 1 - white.shape[1]
