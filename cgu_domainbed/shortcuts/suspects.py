"""The few directions that explain how the latents' dependence on Y changes with the domain."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from cgu_domainbed.shortcuts.bayes_factor import log_bayes_factor
from cgu_domainbed.shortcuts.cells import CellModel, between_domains, fit_cells
from cgu_domainbed.shortcuts.clusters import two_clump_splits

MOST_SUSPECTS = 12
DOUBTFUL = -2.0  # Log odds down to which a suspect is still worth testing.
NAMED_BONUS = 3.0  # Log prior odds for named directions over fitted ones.


@dataclass(frozen=True)
class Suspect:
    pattern: np.ndarray
    """How the latents move when this factor does."""
    kind: str
    """`latent` (one coordinate), `clumps` (a two-valued factor) or `fitted` (from the cell means)."""
    log_odds: float = 0.0
    """That it shifts, having paid for the search."""


def find_suspects(
    z: np.ndarray, y: np.ndarray, domain: np.ndarray, cells: CellModel, *, coordinates: bool, rotate: bool
) -> list[Suspect]:
    """Explain the Y×U interaction by named directions or by fitted ones, whichever has more evidence.

    Two domains and two classes leave a single interaction, however many factors shift, so only named
    directions can tell several apart. `coordinates` says that single latents mean something, as
    columns do; `rotate` allows directions that are not coordinates.
    """
    if not cells.degrees:
        return []
    units = [Suspect(unit, "latent") for unit in np.eye(z.shape[1])] if coordinates else []
    clumps = [_clump(side, cells, y, domain) for side in two_clump_splits(z, y)] if rotate else []
    # Clumps also stand alone, since a greedy search could be led astray by a column that mixes two.
    explanations = []
    for candidates in [units + clumps, *([clumps] if units and clumps else []), *([[]] if rotate else [])]:
        explanations.append(explanation := _Explanation(cells))
        explanation.add_named(candidates)
        if explanation.suspects:
            explanation.evidence += (
                -2 * NAMED_BONUS if _look_mixed(explanation.suspects, cells) else NAMED_BONUS
            )
        if rotate:
            explanation.add_fitted(least_log_odds=5 if explanation.suspects else DOUBTFUL)
    # Where every direction shifts, nothing stable would be left to predict from.
    usable = [explanation for explanation in explanations if not explanation.is_exhausted]
    if not usable:
        return []
    best = max(usable, key=lambda explanation: explanation.evidence)
    if coordinates:
        best.add_rescaled(units, domain)
    return best.suspects


def _look_mixed(suspects: list[Suspect], cells: CellModel) -> bool:
    """Mixed columns also shift one by one, but nearly all do, or they move with the others given y."""
    is_named = np.zeros(len(cells.covariance), bool)
    for suspect in suspects:
        if suspect.kind == "latent" and suspect.log_odds > NAMED_BONUS:  # A cause can be named by chance.
            is_named[suspect.pattern.argmax()] = True
    if is_named.sum() < 2:
        return False
    if len(suspects) > 0.7 * len(is_named):
        return True
    spread = np.sqrt(cells.covariance.diagonal())
    correlations = (cells.covariance / np.outer(spread, spread))[is_named][:, ~is_named]
    return bool(np.abs(correlations).max() > max(0.05, 4 / len(cells.residuals) ** 0.5))


def _clump(side: np.ndarray, cells: CellModel, y: np.ndarray, domain: np.ndarray) -> Suspect:
    # Within the cells, so that what merely goes with y is not taken for part of the factor.
    within = fit_cells(side[:, None].astype(float), y, domain).residuals[:, 0]
    return Suspect(cells.residuals.T @ within / max(within @ within, 1e-9), "clumps")


class _Explanation:
    """A greedy account of the interaction, in coordinates where its noise is white."""

    def __init__(self, cells: CellModel) -> None:
        self.cells = cells
        self.root = linalg.cholesky(cells.covariance, lower=True)
        self.whitener = linalg.inv(self.root)
        self.scatter = self.whitener @ cells.interaction @ self.whitener.T
        self.unexplained = np.eye(len(self.root))  # Projects the suspects out.
        self.suspects: list[Suspect] = []
        self.evidence = 0.0  # The log Bayes factor against no interaction.

    @property
    def is_exhausted(self) -> bool:
        return len(self.suspects) > min(MOST_SUSPECTS, len(self.root) - 1)

    def add_named(self, candidates: list[Suspect]) -> None:
        while candidates and not self.is_exhausted:
            directions = np.array([self._direction(candidate) for candidate in candidates])
            explained = ((directions @ self.scatter) * directions).sum(1)
            best = int(explained.argmax())
            log_odds = log_bayes_factor(explained[best], self.cells.degrees) - math.log(len(candidates))
            if log_odds < (0 if self.suspects else DOUBTFUL):
                return
            self._add(replace(candidates[best], log_odds=log_odds))
            # The order in which they were picked is no part of the explanation.
            self.evidence += log_odds + math.log(len(self.suspects))

    def add_fitted(self, least_log_odds: float = DOUBTFUL) -> None:
        for taken in range(self.cells.degrees):
            if self.is_exhausted:
                return
            values, vectors = linalg.eigh(self.unexplained @ self.scatter @ self.unexplained)
            p, q = len(self.root) - len(self.suspects), self.cells.degrees - taken
            noise_edge = p + q - 1 + 2 * math.sqrt((p - 1) * (q - 1))  # Where noise puts the top eigenvalue.
            log_odds = log_bayes_factor(values[-1], noise_edge) - 1
            if log_odds < least_log_odds:
                return
            self._add(Suspect(self.root @ vectors[:, -1], "fitted", log_odds))
            self.evidence += log_bayes_factor(values[-1] - (noise_edge - p - q + 1), p + q - 1) - 1

    def add_rescaled(self, units: list[Suspect], domain: np.ndarray) -> None:
        """Coordinates that keep their link to y but change their noise, which the cell means cannot show."""
        if any(suspect.kind == "fitted" for suspect in self.suspects):
            return
        spreads = between_domains(np.abs(self.cells.residuals), domain)
        for unit, spread, link in zip(units, spreads, self.cells.target_chi_square, strict=True):
            log_odds = min(
                log_bayes_factor(spread, len(np.unique(domain)) - 1),
                log_bayes_factor(link, self.cells.target_degrees),
            ) - math.log(len(units))
            is_new = all(
                np.abs(suspect.pattern).argmax() != unit.pattern.argmax() for suspect in self.suspects
            )
            has_room = len(self.suspects) < min(MOST_SUSPECTS, len(units) - 1)
            if log_odds > 5 and is_new and has_room and self._direction(unit).any():
                self._add(replace(unit, log_odds=log_odds))

    def _direction(self, suspect: Suspect) -> np.ndarray:
        """What the suspect adds to those already taken, as a unit vector; zero if next to nothing."""
        whole = self.whitener @ suspect.pattern
        novel = self.unexplained @ whole
        length = np.linalg.norm(novel)
        return novel / length if length > 0.05 * np.linalg.norm(whole) else 0 * novel

    def _add(self, suspect: Suspect) -> None:
        direction = self._direction(suspect)
        self.unexplained -= np.outer(direction, direction)
        self.suspects.append(suspect)
