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
    columns += ["metric", "unit", "algorithm", "domain", "mean", "stderr", "n_trials", "note"]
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
            for row in _rows(scored, scored.minus(options.baseline), beside * (scored is board), options):
                writer.writerow({key: as_text(value) for key, value in (about | row).items()})
    return text.getvalue()


def _rows(board: Board, gaps: Board, beside: list[Board], options: Options) -> Iterator[dict[str, Any]]:
    def figures(label: str, domain: str, cell: Cell) -> dict[str, Any]:
        place = {"algorithm": label, "domain": domain}
        return place | {
            "mean": cell.mean,
            "stderr": cell.error,
            "n_trials": len(cell.by_trial),
            "note": cell.note,
        }

    for line in board.lines:
        for index, (domain, cells) in enumerate(board.columns):
            row = figures(line.label, domain, cell := cells[line.label])
            if index < len(board.domains):
                row |= {name: json.dumps([*map(read, cell.choices)]) for name, read in _CHOICES.items()}
            if gap := gaps.columns[index][1].get(line.label):
                ends = gap.interval or (None, None)
                row |= zip(
                    _DIFFERENCES,
                    (options.baseline, gap.mean, *ends, len(gap.by_trial), gap.note),
                    strict=True,
                )
            for other in beside:
                cell = other.columns[index][1].get(line.label, Cell())
                row |= {other.metric.key: cell.mean, f"{other.metric.key}_stderr": cell.error}
            yield row
        if len(board.domains) == 1:
            continue
        if (worst := line.worst(board.metric)) is None:
            yield figures(line.label, "Worst", Cell(note="a domain's cell is empty"))
        else:
            note = "; ".join(filter(None, [f"domain {board.domains[worst]}", line.cells[worst].note]))
            yield figures(line.label, "Worst", line.cells[worst]) | {"note": note}
