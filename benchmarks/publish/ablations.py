"""The tables of results/claims.md that come from sweeps. They are of the last step."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from cgu_domainbed.reports.leaderboard.board import Board, Cell
from cgu_domainbed.reports.leaderboard.reading import read_sweep
from cgu_domainbed.reports.leaderboard.scores import leaderboard

Table = list[list[str]]


@cache
def last_step(records: Path, name: str) -> Board:
    return leaderboard(read_sweep(records / f"{name}.jsonl.gz"), ["last-step"])[0]


def _text(cell: Cell, decimals: int | None = 1) -> str:
    if cell.note or cell.mean is None:
        raise ValueError(f"A published cell must be complete: {cell.note}")
    return f"{cell.mean:.{decimals}f} ± {cell.error:.{decimals}f}"


def _scores(board: Board, label: str, *keys: str) -> list[str]:
    metrics = {metric.key: metric for table in board.further.values() for metric in table}
    metrics[board.metric.key] = board.metric
    return [_text(board.scored(metrics[key]).averages[label], metrics[key].decimals) for key in keys]


def _gap(board: Board, label: str, baseline: str) -> str:
    gap = board.minus(baseline).averages[label]
    return "{:+z.1f} ({:+z.1f} to {:+z.1f})".format(gap.mean, *gap.interval)


def _grid(sweep: str, name: str, row: str, *columns: str) -> Callable[[Path], Table]:
    def table(records: Path) -> Table:
        (series,) = (each for (of, _), each in last_step(records, sweep).ablations().items() if of == name)
        first, *_ = by_column = list(series.values())
        lines = ([row.format(value), *(_text(cells[value]) for cells in by_column)] for value in first)
        return [["", *columns], *lines]

    return table


def samplers(records: Path) -> Table:
    board = last_step(records, "table-8")
    rows = [["Sampler", "In-domain", "Held-out", "Latents used"]]
    for line in (line for line in board.lines if line.label in board.grids):
        used = np.mean([choice.job.log["blanket_latents"][-1] for choice in line.choices])
        name = f"`{board.grids[line.label][1]['sampler']}`"
        rows.append([name, *_scores(board, line.label, "in_domain", "accuracy"), f"{used:.1f}"])
    return rows


def uncertainty(records: Path) -> Table:
    keys = ["accuracy", *(f"rejecting_{share}" for share in (5, 10, 15)), "nll", "ece", "auroc_errors"]
    rows = [["", "All rows", "Less 5%", "Less 10%", "Less 15%", "NLL", "ECE", "AUROC for errors"]]
    for data, sweep in (("Digits", "cmnist"), ("PACS", "pacs-small")):
        board = last_step(records, sweep)
        labels = [line.label for line in board.lines if line.label not in board.grids]
        rows += [[f"{data}: {label}", *_scores(board, label, *keys)] for label in labels]
    return rows


def members(records: Path) -> Table:
    rows = [
        ["", "Without members", "Equal weights", "exp(−U_e)", "exp(−U_e) less equal, with its 95% interval"]
    ]
    for name, sweep, base, mixed in (
        ("Digits, paper recipe", "cmnist", "Paper recipe", "Paper recipe with members"),
        ("Digits", "cmnist", "CGUBayes", "With members"),
        ("PACS", "pacs-small", "CGUBayes", "With members"),
    ):
        board = last_step(records, sweep)
        equal, weighted = (f"{mixed}, weighting={rule}" for rule in ("uniform", "exponential"))
        scores = (_scores(board, label, "accuracy")[0] for label in (base, equal, weighted))
        rows.append([name, *scores, _gap(board, weighted, equal)])
    return rows


TABLES = {
    "graphs": _grid("table-7", "Graphs", "L = {}", "No weights", "1/U_e", "exp(−α·U_e)"),
    "graphs-robust": _grid("cmnist", "Ablation", "L = {}", "No weights", "exp(−α·U_e)"),
    "alpha": _grid("table-7", "Sharpness", "α = {}", "Held-out"),
    "latents": _grid("figure-6", "CGUBayes", "{} latents", "As published", "With our departures"),
    "table-8": samplers,
    "uncertainty": uncertainty,
    "members": members,
}
