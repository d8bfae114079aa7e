"""A report as CSV, with one line a cell."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

from cgu_domainbed.reports.leaderboard.board import Board, Cell
from cgu_domainbed.reports.leaderboard.details import training_seconds
from cgu_domainbed.reports.leaderboard.hparams import used_hparams
from cgu_domainbed.reports.leaderboard.metrics import CALIBRATION
from cgu_domainbed.reports.leaderboard.tables import Options
from cgu_domainbed.spreadsheet_cells import as_text

_FIGURES = ["algorithm", "domain", "mean", "stderr", "n_trials", "note"]
_CHOICES: dict[str, Any] = {
    "trials": lambda choice: choice.job.trial,
    "draws": lambda choice: choice.job.draw,
    "steps": lambda choice: choice.step,
    "jobs": lambda choice: choice.job.name,
    "hparams": lambda choice: used_hparams(choice.job),
    "seconds": lambda choice: training_seconds(choice.job),
    "parameters": lambda choice: choice.job.parameters,
}
_DIFFERENCES = ["baseline", "difference", "difference_low", "difference_high", "n_pairs", "difference_note"]


def spreadsheet(boards: list[Board], options: Options) -> str:
    columns = ["selection", "dataset", "simulated"]
    # Only where they say something, so that other sweeps keep their columns.
    columns += ["task", "saw_unlabelled_target_data"] * any(board.saw_target for board in boards)
    columns += ["trained_on"] * any(board.at_once for board in boards)
    columns += ["metric", "unit", *_FIGURES]
    columns += [*_CHOICES] * (not options.brief) + _DIFFERENCES * (options.baseline is not None)
    columns += ["nll", "nll_stderr", "ece", "ece_stderr"] * any("calibration" in b.further for b in boards)
    writer = csv.DictWriter(text := io.StringIO(), columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for board in boards:
        about = {"selection": board.selection, "dataset": board.dataset, "simulated": board.simulated}
        about |= {"task": board.task, "saw_unlabelled_target_data": board.saw_target}
        about |= {"trained_on": json.dumps(board.other_domains) * board.at_once}
        further = [metric for name, own in board.further.items() if name in options.metrics for metric in own]
        others = {each.key: each for each in board.other_metrics + further if each.key != board.metric.key}
        # As columns, since more lines would spoil a mean that a program takes over them.
        beside = list(map(board.scored, CALIBRATION)) if "calibration" in board.further else []
        for scored in [board, *map(board.scored, others.values())]:
            about |= {"metric": scored.metric.key, "unit": scored.metric.unit}
            for row in _rows(scored, beside if scored is board else [], options.baseline):
                writer.writerow({key: as_text(value) for key, value in (about | row).items()})
    return text.getvalue()


def _rows(board: Board, beside: list[Board], baseline: str | None) -> Iterator[dict[str, Any]]:
    gaps, worst = board.minus(baseline), board.worst
    for label in board.averages:
        for index, (domain, cells) in enumerate(board.columns):
            row = _figures(label, domain, cells[label])
            if index < len(board.domains):
                row |= {key: json.dumps([*map(read, cells[label].choices)]) for key, read in _CHOICES.items()}
            if gap := gaps.columns[index][1].get(label):
                values = baseline, gap.mean, *(gap.interval or (None, None)), len(gap.by_trial), gap.note
                row |= zip(_DIFFERENCES, values, strict=True)
            for other in beside:
                cell = other.columns[index][1].get(label, Cell())
                row |= {other.metric.key: cell.mean, f"{other.metric.key}_stderr": cell.error}
            yield row
        if len(board.domains) > 1:
            note = "; ".join(filter(None, [f"domain {worst[label].domain}", worst[label].note]))
            yield _figures(label, "Worst", worst[label]) | {"note": note}


def _figures(label: str, domain: str, cell: Cell) -> dict[str, Any]:
    values = label, domain, cell.mean, cell.error, len(cell.by_trial), cell.note
    return dict(zip(_FIGURES, values, strict=True))
