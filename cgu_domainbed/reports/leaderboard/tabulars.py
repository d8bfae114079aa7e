"""A table of text as LaTeX tabulars that stay legible with long names and many columns."""

import re
import textwrap
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from cgu_domainbed.reports.leaderboard.blocks import Block
from cgu_domainbed.reports.leaderboard.escaping import latex

APART = "‡"
# In characters. A wider table is continued below, so that fitting it to the line shrinks it little.
_TABLE_WIDTH, _LABEL_WIDTH, _HEADING_WIDTH = 110, 30, 16
_MINUS = re.compile(r"(?<![^ \[])-(?=\d)")


@dataclass(frozen=True)
class Tabular:
    groups: list[list[list[str]]]  # The rows between two rules, in LaTeX. The first holds the header.

    @property
    def n_lines(self) -> int:
        return sum(1 + max(cell.count(r"\\") for cell in row) for rows in self.groups for row in rows)


def tabulars(
    table: Block,
    bold: Collection[tuple[str, int]] = (),
    apart: Collection[str] = (),
    raw: Mapping[str, str] | None = None,
) -> list[Tabular]:
    """`bold` holds labels and columns. The rows in `apart` are marked, and go below a rule.

    `raw` holds the LaTeX for some labels. All other text is escaped.
    """
    found = []
    for columns in _column_groups(table):
        header = [wrapped(table.items[0], _LABEL_WIDTH, "b")]
        header += [wrapped(table.items[column], _HEADING_WIDTH, "b", "c") for column in columns]
        groups: dict[bool, list[list[str]]] = {False: [], True: []}
        for row in table.rows:
            label = row[0]
            cells = [_number(row[column], (label, column) in bold) for column in columns]
            mark = APART * (label in apart)
            # The braces keep a leading bracket from the line break before it.
            name = (
                f"{{{raw[label]}}}{latex(mark)}"
                if raw and label in raw
                else wrapped(label + mark, _LABEL_WIDTH)
            )
            groups[label in apart].append([name, *cells])
        found.append(Tabular([[header], *filter(None, groups.values())]))
    return found


def wrapped(text: str, width: int, anchor: str = "t", align: str = "l") -> str:
    lines = [latex(line) for line in textwrap.wrap(text, width)]
    if len(lines) < 2:
        return "".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{align}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _column_groups(table: Block) -> list[range]:
    n_columns = len(table.items) - 1
    labels = min(_LABEL_WIDTH, max(len(row[0]) for row in [table.items, *table.rows]))
    widths = [
        2 + max(min(_HEADING_WIDTH, len(table.items[column])), *(len(row[column]) for row in table.rows))
        for column in range(1, n_columns + 1)
    ]
    n_groups = min(n_columns, -(-sum(widths) // (_TABLE_WIDTH - labels)))
    size = -(-n_columns // n_groups)
    return [range(start, min(start + size, n_columns + 1)) for start in range(1, n_columns + 1, size)]


def _number(text: str, is_bold: bool) -> str:
    mean, space, rest = _MINUS.sub("−", text).partition(" ")
    return (rf"\textbf{{{latex(mean)}}}" if is_bold else latex(mean)) + space + latex(rest)
