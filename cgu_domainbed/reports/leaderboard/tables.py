"""Boards as tables of text: scores, differences from a baseline, ablations, and averages over datasets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import mode

from cgu_domainbed.reports.leaderboard.blocks import Block, heading, row_heading
from cgu_domainbed.reports.leaderboard.board import Board, Cell, Line
from cgu_domainbed.reports.leaderboard.cautions import cautions
from cgu_domainbed.reports.leaderboard.differences import CONFIDENCE, Difference, differences
from cgu_domainbed.reports.leaderboard.further import BESIDE, TABLES
from cgu_domainbed.reports.leaderboard.grids import Ablation, ablations
from cgu_domainbed.reports.leaderboard.metrics import MAIN_METRICS, Metric
from cgu_domainbed.reports.leaderboard.scores import average
from cgu_domainbed.reports.leaderboard.sweep import span
from cgu_domainbed.sweeps.host_tasks import SHARE
from cgu_domainbed.sweeps.manifest import Grids

EMPTY, _INCOMPLETE, _NOT_GIVEN = "X", "†", "–"


def board_tables(
    board: Board, grids: Grids, baseline: str | None, for_paper: bool = False
) -> Iterator[Block]:
    yield score_table(board, for_paper)
    if board.is_empty:
        return
    if baseline is not None:
        yield difference_table(board, baseline)
    yield from (_further_table(board, name) for name in board.further if name != BESIDE)
    if board.metric in MAIN_METRICS:
        yield from (_ablation_table(board, ablation) for ablation in ablations(board, grids))


def score_table(board: Board, for_paper: bool = False) -> Block:
    """It has no rows if every cell is empty. A paper gets no worst domain, and no error of a lone trial."""
    title = f"{heading(board.name, board)}: {_caption(board.metric)}"
    notes = _gaps(board.domains, {line.label: line.cells for line in board.lines})
    if board.is_empty:
        return Block("scores", title, legend="Every cell is empty.", notes=notes)
    decimals, several = _decimals(board), len(board.domains) > 1
    has_worst, rows = several and not for_paper, []
    beside = _averages(board.further.get(BESIDE, []))
    others = {row[0]: row[1:] for row in beside.rows}
    for line in board.lines:
        cells = [*line.cells, *[line.average] * several]
        row = [line.label, *(_text(cell, decimals) for cell in cells)]
        if has_worst and line.worst is None:
            row.append(EMPTY)
        elif has_worst and line.worst is not None:
            row.append(
                f"{_text(replace(cells[line.worst], error=None), decimals)} ({board.domains[line.worst]})"
            )
        rows.append(row + others.get(line.label, [_NOT_GIVEN] * len(beside.items)))
    columns = [*board.domains, *["Avg"] * several, *["Worst"] * has_worst]
    notes += beside.notes + _sources(board.lines)
    if for_paper or board.metric in MAIN_METRICS:  # The other metrics follow it, and share its choices.
        notes += [f"Warning: {caution}" for caution in cautions(board)]
    legend = _extent(board)
    draws = {(c.job.draw, c.n_draws) for line in board.lines for choices in line.choices for c in choices}
    if for_paper and draws == {(0, 1)}:
        legend += " The hyperparameters were not searched."
    if beside.items:
        legend += f" {TABLES[BESIDE].legend}" + " They are averaged over the domains." * several
    higher = [board.metric.higher_is_better] * len(columns) + beside.higher_is_better
    return Block("scores", title, [row_heading(board), *columns, *beside.items], rows, legend, notes, higher)


def _averages(boards: list[Board]) -> Block:
    """A column for each board, of its means over the domains. The rows' labels have no heading."""
    columns = [board.metric.title[0].upper() + board.metric.title[1:] for board in boards]
    cells: dict[str, list[Cell]] = defaultdict(list)
    for line in (line for board in boards for line in board.lines):
        note = next((cell.note for cell in line.cells if cell.mean is None), line.average.note)
        cells[line.label].append(replace(line.average, note=note))
    decimals = list(map(_decimals, boards))
    rows = [[label, *map(_text, row, decimals)] for label, row in cells.items()]
    higher = [board.metric.higher_is_better for board in boards]
    return Block("scores", "", columns, rows, "", _gaps(columns, cells), higher)


def _further_table(board: Board, name: str) -> Block:
    table, several = _averages(board.further[name]), len(board.domains) > 1
    where = (
        f"Means over {len(board.domains)} held-out domains." if several else f"Held out: {board.domains[0]}."
    )
    return replace(
        table,
        text=f"{heading(board.name, board)}: {TABLES[name].title}",
        items=[row_heading(board), *table.items],
        legend=f"{where} {TABLES[name].legend} {_extent(board)}",
    )


def _ablation_table(board: Board, ablation: Ablation) -> Block:
    columns = [name or board.metric.title for name in ablation.series]
    by_value = zip(ablation.values, *ablation.series.values(), strict=True)
    cells = {f"{ablation.setting} = {value}": row for value, *row in by_value}
    return Block(
        "scores",
        f"{heading(board.name, board)}: {_caption(board.metric)} of {ablation.name}, by {ablation.setting}",
        [row_heading(board).replace("Algorithm", "Setting"), *columns],
        [[label, *(_text(cell, _decimals(board)) for cell in row)] for label, row in cells.items()],
        f"Held out: {', '.join(board.domains)}{', averaged' * (len(board.domains) > 1)}.",
        _gaps(columns, cells),
        [board.metric.higher_is_better] * len(columns),
    )


def _sources(lines: Iterable[Line]) -> list[str]:
    sources = dict.fromkeys((line.label, line.source) for line in lines if line.source)
    return [f"{label}: from {source}. It was not run here." for label, source in sources]


def difference_table(board: Board, baseline: str) -> Block:
    """It has no rows if there is nothing to compare."""
    title = f"{heading(board.name, board)}: {board.metric.name} minus that of {baseline}"
    columns = [*board.domains, *["Avg"] * (len(board.domains) > 1)]
    found = {label: row[: len(columns)] for label, row in differences(board, baseline).items()}
    if not found:
        is_alone = any(line.label == baseline for line in board.lines)
        return Block(
            "scores", title, legend=f"{baseline} is {'the only' if is_alone else 'no'} row of this table."
        )
    unit = "percentage points" if board.metric.scale == 100 else board.metric.unit
    legend = (
        f"The mean difference{f' in {unit}' * bool(unit)}, paired by trial, and its {CONFIDENCE:.0%} "
        f"Student-t interval. {'Above' if board.metric.higher_is_better else 'Below'} zero is better. The "
        "intervals cover the spread over trials, not over new domains, and are not corrected for multiple "
        "comparisons."
    )
    if any(one.n_pairs == 1 for row in found.values() for one in row):
        legend += " One trial gives no interval."
    decimals = _decimals(board)
    rows = [[label, *(_difference_text(one, decimals) for one in row)] for label, row in found.items()]
    return Block("scores", title, [row_heading(board), *columns], rows, legend, _gaps(columns, found))


def summary_tables(boards: list[Board], labels: list[str], for_paper: bool = False) -> Iterator[Block]:
    """Side by side, the boards of one selection and task that share a metric and a number of sources."""
    for metric in MAIN_METRICS:
        for n_sources in sorted({len(board.sources) for board in boards}):
            alike = [board for board in boards if (board.metric, len(board.sources)) == (metric, n_sources)]
            if len(alike) > 1 and not all(board.is_empty for board in alike):
                yield _summary(alike, labels, for_paper)


def _summary(boards: list[Board], labels: list[str], for_paper: bool) -> Block:
    metric = boards[0].metric
    columns = [{line.label: line.average for line in board.lines} for board in boards]
    rows = []
    for label in (label for label in labels if any(label in column for column in columns)):
        cells = [column.get(label, Cell()) for column in columns]
        # Here the host averages domains first and trials second, which can round the other way.
        cells = [Cell.over(cell.by_trial, metric, cell.note) if cell.by_trial else cell for cell in cells]
        cells.append(average(cells, metric))
        rows.append([label, *(_text(cell, metric.decimals or 0) for cell in cells)])
    names = [b.name if b.covers_all_domains else f"{b.name}, only {', '.join(b.domains)}" for b in boards]
    notes = _sources(line for board in boards for line in board.lines)
    if any(EMPTY in row[1:] for row in rows):
        notes.append(f"{EMPTY}: the row was not run on that dataset, or has an empty cell in its table.")
    if for_paper:  # There this table may be the only one that is shown.
        if any(text.endswith(_INCOMPLETE) for row in rows for text in row[1:]):
            notes.append(f"{_INCOMPLETE}: some trials or draws are missing.")
        notes += [f"Warning on {board.name}: {caution}" for board in boards for caution in cautions(board)]
    title = f"{heading('Averages', boards[0])}: {_caption(metric)}"
    higher = [metric.higher_is_better] * (len(names) + 1)
    return Block("scores", title, [row_heading(boards[0]), *names, "Avg"], rows, "", notes, higher)


def _caption(metric: Metric) -> str:
    return f"held-out {metric.title}{'' if metric.higher_is_better else ', lower is better'}"


def _decimals(board: Board) -> int:
    if board.metric.decimals is not None:
        return board.metric.decimals
    largest = max(abs(cell.mean or 0) for line in board.lines for cell in line.cells)
    return max(0, 3 - math.floor(math.log10(largest))) if largest else 1


def _text(cell: Cell, decimals: int) -> str:
    if cell.mean is None:
        return EMPTY
    error = "" if cell.error is None else f" ± {cell.error:.{decimals}f}"
    return f"{cell.mean:.{decimals}f}{error}{_INCOMPLETE if cell.note else ''}"


def _difference_text(difference: Difference, decimals: int) -> str:
    if difference.mean is None:
        return EMPTY
    ends = ", ".join(f"{end:+.{decimals}f}" for end in difference.interval or ())
    interval = f"[{ends}]" if ends else "(1 trial)"
    return f"{difference.mean:+z.{decimals}f} {interval}{_INCOMPLETE if difference.note else ''}"


def _extent(board: Board) -> str:
    cells = {line.label: [choices for choices in line.choices if choices] for line in board.lines}
    trials = {label: [len(choices) for choices in row] for label, row in cells.items() if row}
    draws = {label: [choice.n_draws for choices in cells[label] for choice in choices] for label in trials}
    text = f"{_by_row(trials, 'trial')}, {_by_row(draws, 'hyperparameter draw')}."
    if any(1 in row for row in trials.values()):
        text += " One trial says nothing of the spread."
    if board.sources:
        text += " Each job held out all of these domains at once."
    if board.saw_target:
        shares = sorted({job.settings.get(SHARE, 0) for line in board.lines for job in line.jobs})
        percent = " or ".join(f"{100 * share:g}%" for share in shares)
        text += (
            f" Each job was given {percent} of the held-out in-split without labels, and scored on the rest."
        )
    return text if board.covers_all_domains else f"{text} The other domains were not held out."


def _by_row(numbers: dict[str, list[int]], noun: str) -> str:
    """The usual number, and each row that has another."""
    spans = {label: span(row) for label, row in numbers.items()}
    usual = mode(spans.values())
    others = "; ".join(f"{text} for {label}" for label, text in spans.items() if text != usual)
    return f"{usual} {noun}{'s' * (usual != '1')}" + f" ({others})" * bool(others)


def _gaps(columns: list[str], rows: dict[str, list[Cell]] | dict[str, list[Difference]]) -> list[str]:
    """A sentence for each reason why cells are empty or incomplete."""
    places: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for label in rows:
        cells: Sequence[Cell | Difference] = rows[label]
        for column, cell in zip(columns, cells, strict=True):
            if cell.note:
                places[EMPTY if cell.mean is None else _INCOMPLETE, cell.note][label].append(column)
    sentences = []
    for (mark, note), labels in places.items():
        where = "; ".join(
            label if own == columns else f"{label} on {', '.join(own)}" for label, own in labels.items()
        )
        sentences.append(f"{mark} for {where}: {note}.")
    return sentences
