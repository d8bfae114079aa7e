"""The README's table. Its figures are cells of the other tables."""

from collections.abc import Callable

from benchmarks.publish.suite import CONTROLS, OURS, REAL

Lookup = Callable[[str, str, str], str]
"""From the names of a table, a row and a column, to that cell."""

LIGHT, DIGITS = "Light tunnel, 2,000 rows", "Two colours, 25,000 rows"
# A label, the table, its row, the baseline, and the row among the controls.
HEADLINES = [
    ("Coloured MNIST, colours reversed: accuracy, %", "suite-shortcuts", DIGITS, "ERM", DIGITS),
    ("Light tunnel, real, with a shortcut: worst site, %", "suite-shortcuts", LIGHT, "Boosting", LIGHT),
    ("PACS photos, frozen ResNet-18: accuracy, %", "suite-photos", "Mean", "ERM", "Frozen PACS"),
    ("Six real tables with no known shortcut: error", "suite-ordinary", "Geometric mean", "Boosting", REAL),
]


def table(cell: Lookup) -> list[list[str]]:
    rows = [["Data", "Baseline", *OURS.values(), *CONTROLS.values()]]
    for label, source, row, baseline, controlled in HEADLINES:
        ours = (cell(source, row, method) for method in OURS.values())
        controls = (cell("suite-controls", controlled, control) for control in CONTROLS.values())
        rows.append([label, f"{baseline}: {cell(source, row, baseline)}", *ours, *controls])
    return rows
