"""Any text as LaTeX, and a table as tabulars that stay legible with long names and many columns."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Collection, Mapping

from cgu_domainbed.reports.leaderboard.tables import Table

APART = "‡"
Tabular = list[list[list[str]]]  # The rows between each two rules, in LaTeX. The first is the header.
# In characters. A wider table is continued below, so that fitting it to the line shrinks it little.
_TABLE_WIDTH, _LABEL_WIDTH, _HEADING_WIDTH = 110, 30, 16

# What pdflatex sets from UTF-8 without a package. Some Latin letters need another font encoding.
_LACKING = re.compile("[«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų]|[^ -~¡-ž–—‘’“”•…‰€™←-↓]")
_MATHS = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi πpi ρrho "
    "ςvarsigma σsigma τtau υupsilon φvarphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma "
    "ΥUpsilon ΦPhi ΨPsi ΩOmega ±pm ∞infty ≈approx ≠neq ≤leq ≥geq \\backslash"
)
_COMMANDS = {entry[0]: f"$\\{entry[1:]}$" for entry in _MATHS.split()}
_COMMANDS |= {char: f"\\{char}" for char in "#$%&_{}"} | {char: f"\\{char}{{}}" for char in "^~`"}
_COMMANDS |= {char: f"${char}$" for char in "<>|"} | {"−": "$-$", '"': r'\texttt{"}'}
_COMMANDS |= {"†": r"$^\dagger$", APART: r"$^\ddagger$"}
_COMMANDS |= {char: f"{{{char}}}" for char in "[]*"}  # Or a line break before them reads them as its options.


def escaped(text: str) -> str:
    chars = (
        _COMMANDS.get(char) or (f"(U+{ord(char):04X})" if _LACKING.match(char) else char)
        for char in unicodedata.normalize("NFC", " ".join(text.split()))
    )
    return re.sub("-(?=-)", "-{}", "".join(chars))  # TeX would join two hyphens into a dash.


def wrapped(text: str, width: int, anchor: str = "t", align: str = "l") -> str:
    if len(lines := list(map(escaped, textwrap.wrap(text, width)))) < 2:
        return "".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{align}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def tabulars(
    table: Table,
    bold: Collection[tuple[str, int]] = (),
    apart: Collection[str] = (),
    raw: Mapping[str, str] = {},
) -> list[Tabular]:
    """`bold` holds labels and columns. The rows in `apart` are marked, and go below a rule.

    `raw` holds the LaTeX for some labels. All other text is escaped.
    """
    header = [wrapped(table.header[0], _LABEL_WIDTH, "b")]
    header += [wrapped(heading, _HEADING_WIDTH, "b", "c") for heading in table.header[1:]]
    groups: Tabular = [[header], [], []]
    for label, *cells in table.rows:
        mark = APART * (label in apart)
        # The braces keep a leading bracket from the line break before it.
        name = f"{{{raw[label]}}}{escaped(mark)}" if label in raw else wrapped(label + mark, _LABEL_WIDTH)
        numbers = [_number(text, (label, column) in bold) for column, text in enumerate(cells, 1)]
        groups[2 if mark else 1].append([name, *numbers])
    size = _columns_abreast(table)
    return [
        [[[row[0], *row[start : start + size]] for row in rows] for rows in groups if rows]
        for start in range(1, len(header), size)
    ]


def _columns_abreast(table: Table) -> int:
    labels, *columns = zip(table.header, *table.rows, strict=True)
    room = _TABLE_WIDTH - min(_LABEL_WIDTH, max(map(len, labels)))
    width = sum(2 + max(min(_HEADING_WIDTH, len(heading)), *map(len, cells)) for heading, *cells in columns)
    return math.ceil(len(columns) / math.ceil(width / room))


def _number(text: str, is_bold: bool) -> str:
    mean, space, rest = re.sub(r"(?<![^ \[])-(?=\d)", "−", text).partition(" ")
    return (rf"\textbf{{{escaped(mean)}}}" if is_bold else escaped(mean)) + space + escaped(rest)
