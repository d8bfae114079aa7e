"""Records as Markdown tables, and pages with those tables filled in."""

import json
import re
from functools import cache
from pathlib import Path

import pandas as pd

from benchmarks.markdown import markdown
from benchmarks.publish import ablations, adaptation, demo, headline, photos, planted, suite
from benchmarks.publish.published import PUBLISHED
from cgu_domainbed.reports.leaderboard.board import Board, Cell
from cgu_domainbed.reports.leaderboard.reading import read_sweep
from cgu_domainbed.reports.leaderboard.scores import leaderboard

ROOT = Path(__file__).parents[2]
RECORDS = ROOT / "results" / "records"
PAGES = [ROOT / "README.md", *sorted(set(RECORDS.parent.glob("*.md")) - {RECORDS.parent / "README.md"})]
BLOCK = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
FEWEST_FOR_A_SPREAD = 3
ROW_HEADINGS = {"components": "J", "groups": "Groups"}

Table = list[list[str]]


def filled(page: Path) -> str:
    """The page, with each marked table made afresh."""
    return BLOCK.sub(lambda block: block[1] + _text(block[2]) + block[3], page.read_text("utf-8"))


def _text(name: str) -> str:
    """The small benchmarks print their own tables."""
    printed = RECORDS / f"{name}.md"
    return printed.read_text("utf-8") if printed.exists() else markdown(table(name)) + "\n"


@cache
def table(name: str) -> Table:
    if name == "headline":
        return headline.table(look_up)
    if name in (own := suite.TABLES | adaptation.TABLES | demo.TABLES | photos.TABLES | planted.TABLES):
        return own[name](RECORDS)
    if name in ablations.TABLES:
        rows = ablations.TABLES[name](RECORDS)
    elif name.startswith("baselines-") or name in ("cmnist", "cmnist-mao"):
        rows = _both_selections(name)
    else:
        rows = _leaderboard(name) if (RECORDS / f"{name}.jsonl.gz").exists() else _study(name)
    if name in photos.SWEEPS:
        gaps = photos.from_erm(board(name)) | {"Algorithm": "Less ERM, with its 95% interval"}
        rows = [[*row, gaps.get(row[0], "")] for row in rows]
        rows += [photos.extra_trees(RECORDS)] if name == "yale-b" else []
    if name in PUBLISHED:
        heading, cells = PUBLISHED[name]
        rows = [[*rows[0], heading], *([*row, cells.get(row[0], "")] for row in rows[1:])]
    return rows


def look_up(name: str, row: str, column: str) -> str:
    headings, *rows = table(name)
    return {cells[0]: cells for cells in rows}[row][headings.index(column)]


@cache
def board(sweep: str, selection: str = "training-domain") -> Board:
    """In the main metric, and without the rows of grids, which the claims show."""
    records = read_sweep(RECORDS / f"{sweep}.jsonl.gz")
    labels = [label for label in records.labels if label not in records.grids]
    return leaderboard(records.only_rows(labels), [selection])[0]


def study(name: str) -> pd.DataFrame:
    """One line for each row and seed, indexed by the row's label."""
    runs = map(json.loads, (RECORDS / "studies.jsonl").read_text("utf-8").splitlines())
    lines = [{"row": row} | figures for run in runs for owner, row, figures in run["lines"] if owner == name]
    frame = pd.DataFrame(lines).set_index("row")
    if frame.index.str.isdecimal().all():
        frame = frame.sort_index(key=lambda labels: labels.astype(int))
    return frame


def _leaderboard(name: str) -> Table:
    found = board(name)
    has_average = len(found.domains) > 1
    rows = [["Algorithm", *found.domains, *["Avg"] * has_average, "Trials"]]
    for line in found.lines:
        trials = min(len(cell.by_trial) for cell in line.cells)
        rows.append([line.label, *map(_cell, [*line.cells, *[line.average] * has_average]), str(trials)])
    return rows


def _both_selections(name: str) -> Table:
    """For a sweep with one held-out domain."""
    selected, last = board(name), board(name, "last-step")
    rows = [["Algorithm", "In-domain, last step", "Held-out, selected", "Held-out, last step"]]
    for chosen, line in zip(selected.lines, last.lines, strict=True):
        in_domain = {choice.job.trial: choice.job.validation()[-1] for choice in line.choices}
        cells = Cell.over(in_domain, last.metric), chosen.cells[0], line.cells[0]
        rows.append([line.label, *map(_cell, cells)])
    return rows


def _study(name: str) -> Table:
    frame = study(name)
    rows = [[ROW_HEADINGS.get(name, ""), *frame.columns, "Seeds"]]
    for label, seeds in frame.groupby(level=0, sort=False):
        means, errors = seeds.mean(), seeds.sem(ddof=0)
        figures = (_figure(means[column], errors[column], len(seeds)) for column in frame.columns)
        rows.append([str(label), *figures, str(len(seeds))])
    return rows


def _cell(cell: Cell) -> str:
    if cell.note or cell.mean is None:
        raise ValueError(f"A published cell must be complete: {cell.note}")
    return _figure(cell.mean, cell.error or 0, len(cell.by_trial))


def _figure(mean: float, error: float, count: int) -> str:
    return f"{mean:.1f} ± {error:.1f}" if count >= FEWEST_FOR_A_SPREAD else f"{mean:.1f}"
