"""A report as CSV, with one line a cell."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from cgu_domainbed.reports.leaderboard.board import Board, Cell
from cgu_domainbed.reports.leaderboard.costs import training_seconds
from cgu_domainbed.reports.leaderboard.differences import Difference, differences
from cgu_domainbed.reports.leaderboard.further import BESIDE
from cgu_domainbed.reports.leaderboard.hparams import used_hparams
from cgu_domainbed.spreadsheet_cells import as_text

_FIGURES = ["metric", "unit", "algorithm", "domain", "mean", "stderr", "n_trials", "note"]
_CHOICES = ["trials", "draws", "steps", "jobs", "hparams", "seconds", "parameters"]
_DIFFERENCES = ["baseline", "difference", "difference_low", "difference_high", "n_pairs", "difference_note"]


def spreadsheet(boards: list[Board], brief: bool, baseline: str | None) -> str:
    columns = ["selection", "dataset", "simulated"]
    # Only where they say something, so that other sweeps keep their columns.
    columns += ["task", "saw_unlabelled_target_data"] * any(board.saw_target for board in boards)
    columns += ["trained_on"] * any(board.sources for board in boards)
    columns += _FIGURES + _CHOICES * (not brief) + _DIFFERENCES * (baseline is not None)
    columns += ["nll", "nll_stderr", "ece", "ece_stderr"] * any(BESIDE in board.further for board in boards)
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for board in (each for main in boards for each in _with_further(main)):
        about = {"selection": board.selection, "dataset": board.dataset, "simulated": board.simulated}
        about |= {"metric": board.metric.key, "unit": board.metric.unit}
        about |= {"task": board.task, "saw_unlabelled_target_data": board.saw_target}
        about |= {"trained_on": json.dumps(board.sources) if board.sources else ""}
        for row in _rows(board, baseline):
            writer.writerow({key: as_text(value) for key, value in (about | row).items()})
    return text.getvalue()


def _with_further(board: Board) -> list[Board]:
    further = {each.metric.key: each for name, own in board.further.items() for each in own if name != BESIDE}
    return [board, *(each for key, each in further.items() if key != board.metric.key)]


def _beside(board: Board) -> dict[tuple[str, str], dict[str, Any]]:
    """More columns, by row and domain. More lines would spoil a mean that a program takes over them."""
    found: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for other in board.further.get(BESIDE, []):
        for line in other.lines:
            for domain, cell in zip([*board.domains, "Avg"], [*line.cells, line.average], strict=True):
                key = other.metric.key
                found[line.label, domain] |= {key: cell.mean, f"{key}_stderr": cell.error}
    return found


def _rows(board: Board, baseline: str | None) -> Iterator[dict[str, Any]]:
    def row(label: str, domain: str, cell: Cell) -> dict[str, Any]:
        figures = {"mean": cell.mean, "stderr": cell.error, "n_trials": len(cell.by_trial)}
        return {"algorithm": label, "domain": domain, "note": cell.note} | figures | beside[label, domain]

    def compared(difference: Difference) -> dict[str, Any]:
        low, high = difference.interval or (None, None)
        values = baseline, difference.mean, low, high, difference.n_pairs, difference.note
        return dict(zip(_DIFFERENCES, values, strict=True))

    beside = _beside(board)
    found = {} if baseline is None else differences(board, baseline)
    for line in board.lines:
        *gaps, mean_gap = [*map(compared, found.get(line.label, []))] or [{}] * (len(board.domains) + 1)
        for domain, cell, choices, gap in zip(board.domains, line.cells, line.choices, gaps, strict=True):
            jobs = [choice.job for choice in choices]
            chosen = {
                "trials": [job.trial for job in jobs],
                "draws": [job.draw for job in jobs],
                "steps": [choice.step for choice in choices],
                "jobs": [job.name for job in jobs],
                "hparams": [used_hparams(job) for job in jobs],
                "seconds": [training_seconds(job) for job in jobs],
                "parameters": [job.parameters for job in jobs],
            }
            yield row(line.label, domain, cell) | {key: json.dumps(one) for key, one in chosen.items()} | gap
        if len(board.domains) > 1:
            yield row(line.label, "Avg", line.average) | mean_gap
            if line.worst is None:
                yield row(line.label, "Worst", Cell(note="a domain's cell is empty"))
            else:
                worst = line.cells[line.worst]
                note = "; ".join(filter(None, [f"domain {board.domains[line.worst]}", worst.note]))
                yield row(line.label, "Worst", worst) | {"note": note}
