"""The rows of an experiment's grids, as scores against a setting."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from cgu_domainbed.reports.leaderboard.board import Board, Cell
from cgu_domainbed.sweeps.manifest import Grids


@dataclass(frozen=True)
class Ablation:
    name: str
    setting: str  # the grid's first
    values: list[str]
    series: dict[str, list[Cell]]  # by the values of its other settings; each averages the held-out domains


def ablations(board: Board, grids: Grids) -> Iterator[Ablation]:
    cells: dict[tuple[str, str], dict[tuple[str, str], Cell]] = defaultdict(dict)
    for line in (line for line in board.lines if line.label in grids):
        name, point = grids[line.label]
        (setting, value), *others = point.items()
        cells[name, setting][str(value), ", ".join(f"{key} = {v}" for key, v in others)] = line.average
    for (name, setting), found in cells.items():
        values, series = ([*dict.fromkeys(part)] for part in zip(*found, strict=True))
        columns = {
            one: [found.get((value, one), Cell(note="that row is not in this report")) for value in values]
            for one in series
        }
        yield Ablation(name, setting, values, columns)
