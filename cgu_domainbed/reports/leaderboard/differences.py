"""Differences from a baseline row, paired by trial: a trial gives all rows the same splits of the data."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from cgu_domainbed.reports.leaderboard.board import Board, Cell

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    mean: float | None = None  # None without a pair
    interval: tuple[float, float] | None = None  # Student's t; None without two pairs
    n_pairs: int = 0
    note: str = ""  # why there is no mean, or what it lacks


def differences(board: Board, baseline: str) -> dict[str, list[Difference]]:
    """Each other row minus the baseline, by domain and then on average. Empty if the board lacks it."""
    rows = {line.label: line.cells for line in board.lines if not line.source}
    if (base := rows.pop(baseline, None)) is None:
        return {}
    scale = board.metric.scale
    return {
        label: [
            *(_paired([pair], scale) for pair in zip(cells, base, strict=True)),
            _paired(list(zip(cells, base, strict=True)), scale),
        ]
        for label, cells in rows.items()
    }


def _paired(domains: list[tuple[Cell, Cell]], scale: int) -> Difference:
    """A trial is the unit: its domains share data, so they are averaged and not counted as more samples."""
    cells = [cell for pair in domains for cell in pair]
    if any(cell.mean is None for cell in cells):
        return Difference(note="the row or the baseline has an empty cell")
    trials = sorted(set.intersection(*(set(cell.by_trial) for cell in cells)))
    if not trials:
        return Difference(note="no trial is complete in both the row and the baseline")
    gaps = [[ours.by_trial[trial] - base.by_trial[trial] for ours, base in domains] for trial in trials]
    values, n = scale * np.mean(gaps, axis=1), len(trials)
    note, mean = "", float(values.mean())
    if n < (run := len(set().union(*(cell.by_trial for cell in cells)))):
        note = f"only {n} of {run} trials can be paired"
    elif any(cell.note for cell in cells):
        note = "the row or the baseline has an incomplete cell"
    if n == 1:
        return Difference(mean, None, n, note)
    margin = float(stdtrit(n - 1, (1 + CONFIDENCE) / 2) * values.std(ddof=1) / np.sqrt(n))
    return Difference(mean, (mean - margin, mean + margin), n, note)
