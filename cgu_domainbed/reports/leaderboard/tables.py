"""Boards as tables of text: scores, differences from a baseline, ablations, and averages over datasets."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cgu_domainbed.reports.leaderboard.board import CONFIDENCE, Board, Cell, Line, average
from cgu_domainbed.reports.leaderboard.legends import cautions, extent
from cgu_domainbed.reports.leaderboard.metrics import CALIBRATION, FURTHER, Metric
from cgu_domainbed.reports.leaderboard.sweep import SAW_TARGET, grouped

_EMPTY, _INCOMPLETE, _NOT_GIVEN = "X", "†", "–"


@dataclass(frozen=True)
class Options:
    """The user's say in a report. The last four are for the format `latex-table`."""

    format: str = "markdown"
    brief: bool = False  # without the chosen steps and hyperparameters, the costs and the curves
    baseline: str | None = None  # the label of the row that the others are compared with
    metrics: Collection[str] = ()  # the tables of `FURTHER` that are wanted
    decimals: int | None = None  # of a percentage; a plain fraction gets two more
    caption: str | None = None  # opens the first table's
    label: str | None = None  # of the first table, and the start of the others'
    references: Collection[str] = ()  # the labels of rows that do not compete, besides oracles
    raw: Mapping[str, str] = field(default_factory=dict)  # by label, the LaTeX that is set in its place


@dataclass(frozen=True)
class Table:
    """A part of a report, which every format can write. Without rows it is a heading and its text."""

    title: str
    legend: str = ""
    notes: list[str] = field(default_factory=list)  # on its marks, and warnings
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    higher_is_better: list[bool | None] = field(default_factory=list)  # for each column in which rows compete
    selection: str = ""  # that chose its scores
    level: int = 3  # of its heading
    is_long: bool = False  # if so, it may be folded away or broken over pages


class _Column(NamedTuple):
    heading: str
    texts: dict[str, str]  # by row
    cells: dict[str, Cell]
    higher_is_better: bool | None


def score_tables(boards: list[Board], labels: list[str], options: Options) -> Iterator[Table]:
    """Only boards that share a selection, a task, a metric and a number of sources are averaged."""
    for of_task in grouped(boards, lambda board: (board.selection, board.task)).values():
        for board in of_task:
            yield from _tables_of(board, options)
        for alike in grouped(of_task, lambda b: (b.metric.key, b.at_once and len(b.other_domains))).values():
            if len(alike) > 1 and not all(board.is_empty for board in alike):
                yield _averages(alike, labels, options)


def row_heading(board: Board) -> str:
    """Marked too, since tables get copied without their headings."""
    return "Algorithm" + f" ({SAW_TARGET})" * board.saw_target


def _tables_of(board: Board, options: Options) -> Iterator[Table]:
    if board.is_empty:
        gaps = _gaps([_column(*column, board, options) for column in board.columns])
        yield Table(f"{board.heading()}: {_caption(board.metric)}", "Every cell is empty.", gaps)
        return
    for scored in [board, *map(board.scored, board.other_metrics)]:
        yield _scores(scored, options, CALIBRATION if "calibration" in board.further else [])
        if options.baseline is not None:
            yield _differences(scored, options)
    held_out = f"Held out: {', '.join(board.domains)}{', averaged' * (len(board.domains) > 1)}."
    for name in (name for name in board.further if name in options.metrics):
        title, legend = FURTHER[name]
        columns = [_mean_column(board, metric, options) for metric in board.further[name]]
        yield _table(board, title, columns, f"{held_out} {legend} {extent(board)}")
    for (name, setting), series in board.ablations().items():
        columns = []
        for others, cells in series.items():
            rows = {f"{setting} = {value}": cell for value, cell in cells.items()}
            columns.append(_column(others or board.metric.title, rows, board, options))
        table = _table(board, f"{_caption(board.metric)} of {name}, by {setting}", columns, held_out)
        yield replace(table, header=[table.header[0].replace("Algorithm", "Setting"), *table.header[1:]])


def _scores(board: Board, options: Options, beside: list[Metric]) -> Table:
    columns, legend = [_column(*column, board, options) for column in board.columns], extent(board)
    if len(columns) > 1 and options.format != "latex-table":
        columns.append(_column("Worst", board.worst, board, options, _worst))
    if beside:
        columns += [_mean_column(board, metric, options) for metric in beside]
        legend += f" {FURTHER['calibration'][1]} Both are means over the domains, and lower is better."
    table = _table(board, _caption(board.metric), columns, legend)
    return replace(table, notes=[*table.notes, *_sources([board]), *cautions(board)])


def _differences(board: Board, options: Options) -> Table:
    metric, gaps = board.metric, board.minus(options.baseline)
    subject = f"{metric.name} minus that of {options.baseline}"
    if not gaps.lines:
        return Table(f"{board.heading()}: {subject}", "There is nothing to compare here.")
    unit = "percentage points" if metric.scale == 100 else metric.unit
    legend = (
        f"The mean difference{f' in {unit}' * bool(unit)}, paired by trial, and its {CONFIDENCE:.0%} "
        f"Student-t interval. {'Above' if metric.higher_is_better else 'Below'} zero is better. The "
        "intervals cover the spread over trials, not over new domains, and are not corrected for multiple "
        "comparisons."
    )
    columns = [_column(*column, board, options, _difference) for column in gaps.columns]
    return replace(_table(board, subject, columns, legend), higher_is_better=[])


def _averages(boards: list[Board], labels: list[str], options: Options) -> Table:
    first, lines = boards[0], []
    for label in (label for label in labels if any(label in board.averages for board in boards)):
        cells = [board.averages.get(label, Cell(note="the row was not run there")) for board in boards]
        # Here the host averages domains first and trials second, which can round the other way.
        cells = [Cell.over(c.by_trial, first.metric, c.note) if c.by_trial else c for c in cells]
        lines.append(Line(label, cells, average(cells, first.metric)))
    names = [board.name + f", only {', '.join(board.domains)}" * board.is_partial for board in boards]
    by_dataset = replace(first, domains=names, lines=lines)
    columns = [_column(*column, by_dataset, options) for column in by_dataset.columns]
    table = _table(first, _caption(first.metric), columns, name="Averages")
    # In a paper, this table may be the only one that is shown.
    warnings = [f"{board.name}: {caution}" for board in boards for caution in cautions(board)]
    return replace(table, notes=[*table.notes, *_sources(boards), *warnings])


def _table(board: Board, subject: str, columns: list[_Column], legend: str = "", name: str = "") -> Table:
    labels = dict.fromkeys(label for column in columns for label in column.texts)
    header = [row_heading(board), *(column.heading for column in columns)]
    rows = [[label, *(column.texts.get(label, _NOT_GIVEN) for column in columns)] for label in labels]
    title, higher = f"{board.heading(name)}: {subject}", [column.higher_is_better for column in columns]
    return Table(title, legend, _gaps(columns), header, rows, higher, board.selection)


def _score(cell: Cell, decimals: int) -> str:
    error = "" if cell.error is None else f" ± {cell.error:.{decimals}f}"
    return f"{cell.mean:.{decimals}f}{error}{_INCOMPLETE * bool(cell.note)}"


def _worst(cell: Cell, decimals: int) -> str:
    return f"{_score(replace(cell, error=None), decimals)} ({cell.domain})"


def _difference(cell: Cell, decimals: int) -> str:
    ends = ", ".join(f"{end:+.{decimals}f}" for end in cell.interval or ())
    return f"{cell.mean:+z.{decimals}f} {f'[{ends}]' if ends else '(1 trial)'}{_INCOMPLETE * bool(cell.note)}"


def _column(
    heading: str, cells: dict[str, Cell], board: Board, options: Options, show: Callable[..., str] = _score
) -> _Column:
    decimals = _decimals(board, options)
    texts = {label: _EMPTY if cell.mean is None else show(cell, decimals) for label, cell in cells.items()}
    return _Column(heading, texts, cells, board.metric.higher_is_better)


def _mean_column(board: Board, metric: Metric, options: Options) -> _Column:
    scored = board.scored(metric)
    cells = scored.worst if metric.takes_worst else scored.averages
    return _column(metric.title[0].upper() + metric.title[1:], cells, scored, options)


def _decimals(board: Board, options: Options) -> int:
    if (metric := board.metric).decimals is not None:
        return metric.decimals if options.decimals is None else options.decimals + 2 * (metric.scale == 1)
    largest = max(abs(cell.mean or 0) for line in board.lines for cell in line.cells)
    return max(0, 3 - math.floor(math.log10(largest))) if largest else 1


def _caption(metric: Metric) -> str:
    return f"held-out {metric.title}{'' if metric.higher_is_better else ', lower is better'}"


def _sources(boards: list[Board]) -> list[str]:
    sources = dict.fromkeys((line.label, line.source) for board in boards for line in board.lines)
    return [f"{label}: from {source}. It was not run here." for label, source in sources if source]


def _gaps(columns: list[_Column]) -> list[str]:
    """A sentence for each reason why cells are empty or incomplete."""
    places: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for column in columns:
        for label, cell in column.cells.items():
            if cell.note:
                places[_EMPTY if cell.mean is None else _INCOMPLETE, cell.note][label].append(column.heading)
    sentences, every = [], [column.heading for column in columns]
    for (mark, note), rows in places.items():
        where = "; ".join(label + f" on {', '.join(own)}" * (own != every) for label, own in rows.items())
        sentences.append(f"{mark} for {where}: {note}.")
    return sentences
