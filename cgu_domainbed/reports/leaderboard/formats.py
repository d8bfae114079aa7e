"""Writing a report as Markdown, LaTeX, HTML or CSV."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cgu_domainbed.reports.leaderboard import escaping
from cgu_domainbed.reports.leaderboard.document import Block, document
from cgu_domainbed.reports.leaderboard.scores import Board, Cell
from cgu_domainbed.reports.leaderboard.sweep import DATA_KEYS, Sweep

_CSV_COLUMNS = ["selection", "dataset", "simulated", "metric", "unit", "algorithm", "domain"]
_CSV_COLUMNS += ["mean", "stderr", "n_trials", "note", "trials", "draws", "steps", "jobs", "hparams"]


def render(sweep: Sweep, boards: list[Board], format: str = "markdown", brief: bool = False) -> str:
    """`brief` leaves out the chosen steps and hyperparameters."""
    if format == "csv":
        return _csv(boards, brief)
    blocks = list(document(sweep, boards, brief))
    if format == "markdown":
        return "\n\n".join(map(_markdown, blocks)) + "\n"
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=format == "html",
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["tex"] = escaping.latex
    return templates.get_template(f"{format}.jinja").render(title=sweep.title, blocks=blocks)


def _markdown(block: Block) -> str:
    if block.kind == "list":
        return "\n".join(f"- {escaping.markdown(item)}" for item in block.items)
    if not block.rows:
        prefix = {"title": "# ", "section": "## ", "subsection": "### "}.get(block.kind, "")
        return prefix + escaping.markdown(block.text)
    rows = [list(map(escaping.markdown, row)) for row in [block.items, *block.rows]]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    if block.kind == "details":
        widths[-1] = 3  # long, so not padded
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _csv(boards: list[Board], brief: bool) -> str:
    text = io.StringIO()
    columns = _CSV_COLUMNS[: _CSV_COLUMNS.index("trials")] if brief else _CSV_COLUMNS
    if any(board.saw_target for board in boards):  # Only then, so that other sweeps keep their columns.
        at = columns.index("metric")
        columns = [*columns[:at], "task", "saw_unlabelled_target_data", *columns[at:]]
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for board in boards:
        about = {"selection": board.selection, "dataset": board.dataset, "simulated": board.simulated}
        about |= {"metric": board.metric.key, "unit": board.metric.unit}
        about |= {"task": board.task, "saw_unlabelled_target_data": board.saw_target}
        writer.writerows(about | row for row in _csv_rows(board))
    return text.getvalue()


def _csv_rows(board: Board) -> Iterator[dict[str, Any]]:
    def row(label: str, domain: str, cell: Cell) -> dict[str, Any]:
        figures = {"mean": cell.mean, "stderr": cell.error, "n_trials": len(cell.by_trial)}
        return {"algorithm": label, "domain": domain, "note": cell.note} | figures

    for line in board.lines:
        for domain, cell, choices in zip(board.domains, line.cells, line.choices, strict=True):
            jobs = [choice.job for choice in choices]
            chosen = {
                "trials": [job.trial for job in jobs],
                "draws": [job.draw for job in jobs],
                "steps": [choice.step for choice in choices],
                "jobs": [job.name for job in jobs],
                "hparams": [{k: v for k, v in job.hparams.items() if k not in DATA_KEYS} for job in jobs],
            }
            yield row(line.label, domain, cell) | {key: json.dumps(values) for key, values in chosen.items()}
        if len(board.domains) > 1:
            yield row(line.label, "Avg", line.average)
            if line.worst is None:
                yield row(line.label, "Worst", Cell(note="a domain's cell is empty"))
            else:
                worst = line.cells[line.worst]
                note = "; ".join(filter(None, [f"domain {board.domains[line.worst]}", worst.note]))
                yield row(line.label, "Worst", worst) | {"note": note}
