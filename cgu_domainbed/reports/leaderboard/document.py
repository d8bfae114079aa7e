"""Laying out a report as headings, paragraphs, lists and tables, which every format can write."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal

from cgu_domainbed.reports.leaderboard.metrics import MAIN_METRICS, Metric
from cgu_domainbed.reports.leaderboard.scores import Board, Cell, average
from cgu_domainbed.reports.leaderboard.selection import METHODS
from cgu_domainbed.reports.leaderboard.sweep import DATA_KEYS, SAW_TARGET, Job, Sweep, counted
from cgu_domainbed.sweeps.host_tasks import SHARE

_EMPTY, _INCOMPLETE = "X", "†"


@dataclass(frozen=True)
class Block:
    kind: Literal["title", "section", "subsection", "paragraph", "list", "scores", "details"]
    text: str = ""
    items: list[str] = field(default_factory=list)  # of a list, or a table's column headings
    rows: list[list[str]] = field(default_factory=list)


def document(sweep: Sweep, boards: list[Board], brief: bool = False) -> Iterator[Block]:
    finished = counted(sum(job.finished for job in sweep.jobs), "finished job")
    yield Block("title", sweep.title)
    yield Block("paragraph", f"{finished}. Cells hold the mean ± its standard error over trials.")
    if sweep.notes:
        yield Block("list", items=sweep.notes)
    for selection, group in groupby(boards, key=lambda board: board.selection):
        yield Block("section", METHODS[selection].title)
        yield Block("paragraph", METHODS[selection].summary)
        for _, of_task in groupby(group, key=lambda board: board.task):
            yield from _task(list(of_task), sweep.labels)
    if not brief:
        yield Block("section", "Chosen steps and hyperparameters")
        yield from _details(sweep, [board for board in boards if board.metric in MAIN_METRICS])


def _task(boards: list[Board], labels: list[str]) -> Iterator[Block]:
    explained = {board.dataset for board in boards if board.is_empty and board.metric in MAIN_METRICS}
    for board in boards:
        if board.metric in MAIN_METRICS or board.dataset not in explained:
            yield from _board(board)
    for metric in MAIN_METRICS:
        yield from _summary([board for board in boards if board.metric == metric], labels)


def _heading(subject: str, board: Board) -> str:
    return f"{subject}, domain adaptation ({SAW_TARGET})" if board.saw_target else subject


def _row_heading(board: Board) -> str:
    """Marked too, since tables get copied without their headings."""
    return f"Algorithm ({SAW_TARGET})" if board.saw_target else "Algorithm"


def _board(board: Board) -> Iterator[Block]:
    yield Block("subsection", f"{_heading(board.name, board)}: {_caption(board.metric)}")
    if board.is_empty:
        yield Block("paragraph", "Every cell is empty.")
    else:
        decimals = board.metric.decimals or _decimals([cell for line in board.lines for cell in line.cells])
        several = len(board.domains) > 1
        rows = []
        for line in board.lines:
            row = [line.label, *(_text(cell, decimals) for cell in line.cells)]
            if several:
                worst = _EMPTY
                if line.worst is not None:
                    cell = replace(line.cells[line.worst], error=None)
                    worst = f"{_text(cell, decimals)} ({board.domains[line.worst]})"
                row += [_text(line.average, decimals), worst]
            rows.append(row)
        yield Block(
            "scores", items=[_row_heading(board), *board.domains, *["Avg", "Worst"] * several], rows=rows
        )
        yield Block("paragraph", _extent(board))
    if gaps := _gaps(board):
        yield Block("list", items=gaps)


def _caption(metric: Metric) -> str:
    return f"held-out {metric.title}{'' if metric.higher_is_better else ', lower is better'}"


def _decimals(cells: list[Cell]) -> int:
    largest = max(abs(cell.mean or 0) for cell in cells)
    return max(0, 3 - math.floor(math.log10(largest))) if largest else 1


def _text(cell: Cell, decimals: int) -> str:
    if cell.mean is None:
        return _EMPTY
    error = "" if cell.error is None else f" ± {cell.error:.{decimals}f}"
    return f"{cell.mean:.{decimals}f}{error}{_INCOMPLETE if cell.note else ''}"


def _extent(board: Board) -> str:
    def span(numbers: set[int], noun: str) -> str:
        return (f"{min(numbers)} to " if len(numbers) > 1 else "") + counted(max(numbers), noun)

    cells = [choices for line in board.lines for choices in line.choices if choices]
    trials = {len(choices) for choices in cells}
    draws = span({choice.n_draws for choices in cells for choice in choices}, "hyperparameter draw")
    text = f"{span(trials, 'trial')}, {draws}."
    if 1 in trials:
        text += " One trial says nothing of the spread."
    if board.saw_target:
        shares = sorted({choice.job.settings.get(SHARE, 0) for choices in cells for choice in choices})
        percent = " or ".join(f"{100 * share:g}%" for share in shares)
        text += (
            f" Each job was given {percent} of the held-out in-split without labels, and scored on the rest."
        )
    return text if board.covers_all_domains else f"{text} The other domains were not held out."


def _gaps(board: Board) -> list[str]:
    """A sentence for each reason why cells are empty or incomplete."""
    places: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for line in board.lines:
        for domain, cell in zip(board.domains, line.cells, strict=True):
            if cell.note:
                places[_EMPTY if cell.mean is None else _INCOMPLETE, cell.note][line.label].append(domain)
    sentences = []
    for (mark, note), rows in places.items():
        where = "; ".join(
            label if domains == board.domains else f"{label} on {', '.join(domains)}"
            for label, domains in rows.items()
        )
        sentences.append(f"{mark} for {where}: {note}.")
    return sentences


def _summary(boards: list[Board], labels: list[str]) -> Iterator[Block]:
    """The datasets that share a metric, side by side."""
    if len(boards) < 2 or all(board.is_empty for board in boards):
        return
    metric = boards[0].metric
    columns = [{line.label: line.average for line in board.lines} for board in boards]
    rows = []
    for label in (label for label in labels if any(label in column for column in columns)):
        cells = [column.get(label, Cell()) for column in columns]
        # Here the host averages domains first and trials second, which can round the other way.
        cells = [Cell.over(cell.by_trial, metric, cell.note) if cell.by_trial else cell for cell in cells]
        rows.append(
            [label, *(_text(cell, metric.decimals or 0) for cell in [*cells, average(cells, metric)])]
        )
    names = [b.name if b.covers_all_domains else f"{b.name}, only {', '.join(b.domains)}" for b in boards]
    yield Block("subsection", f"{_heading('Averages', boards[0])}: {_caption(metric)}")
    yield Block("scores", items=[_row_heading(boards[0]), *names, "Avg"], rows=rows)
    if any(_EMPTY in row[1:] for row in rows):
        reason = "the row was not run on that dataset, or has an empty cell in its table."
        yield Block("list", items=[f"{_EMPTY}: {reason}"])


def _details(sweep: Sweep, boards: list[Board]) -> Iterator[Block]:
    jobs: dict[tuple[str, str, str], list[Job]] = defaultdict(list)
    for job in (job for job in sweep.jobs if job.finished):
        jobs[job.dataset, job.task, job.label].append(job)
    fixed = {key: _fixed_hparams(row) for key, row in jobs.items()}

    for board in (board for board in boards if not board.is_empty):
        rows = []
        for line in board.lines:
            for domain, choices in zip(board.domains, line.choices, strict=True):
                for choice in choices:
                    job, shared = choice.job, fixed[board.dataset, board.task, line.label].keys() | DATA_KEYS
                    drawn = {key: value for key, value in job.hparams.items() if key not in shared}
                    score = f"{board.metric.scale * board.metric.value(choice):.{board.metric.decimals}f}"
                    numbers = map(str, (job.trial, job.draw, choice.step))
                    rows.append([line.label, domain, *numbers, score, _pairs(drawn) or "all fixed"])
        yield Block("subsection", f"{_heading(board.name, board)}: {METHODS[board.selection].title}")
        header = ["Algorithm", "Held out", "Trial", "Draw", "Step", board.metric.title, "Hyperparameters"]
        yield Block("details", items=header, rows=rows)

    names = {(board.dataset, board.task): _heading(board.name, board) for board in boards}
    for (dataset, task), name in names.items():
        if labels := [label for label in sweep.labels if (dataset, task, label) in fixed]:
            yield Block("subsection", f"{name}: hyperparameters that were the same in every draw")
            yield Block("list", items=[f"{label}: {_pairs(fixed[dataset, task, label])}" for label in labels])


def _fixed_hparams(jobs: list[Job]) -> dict[str, Any]:
    fixed = {key: value for key, value in jobs[0].hparams.items() if key not in DATA_KEYS}
    for job in jobs:
        fixed = {key: value for key, value in fixed.items() if job.hparams.get(key) == value}
    return fixed


def _pairs(hparams: dict[str, Any]) -> str:
    def show(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)

    return ", ".join(f"{key}={show(value)}" for key, value in sorted(hparams.items()))
