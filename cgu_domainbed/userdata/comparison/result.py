"""What a comparison returns."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from cgu_domainbed.figures import save
from cgu_domainbed.outputs import COMPARISON_PLOT, SCORES, writing
from cgu_domainbed.spreadsheet_cells import as_text
from cgu_domainbed.userdata.comparison import plot, tables
from cgu_domainbed.userdata.comparison.fold import ADAPTED


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Each model's scores on held-out sites. Printed, it gives the tables, the remarks and the advice.

    Attributes:
        scores: A row for each `site`, `target` and `model`, with the site's `rows` and a column for each
            measure. An undefined score is NaN.
        sites: A row for each site: its `fold` and, of the model that held it out, the `outcome`, whether it
            made a `cut`, the `cut_columns`, the outcome of its `adaptation` to the site, the share of the
            site's rows that it finds `unfamiliar`, and the `unfamiliar_columns`.
        predictions: A row for each row of the data, and a column for each model, from the fold that held
            the row out. With several targets the columns are pairs of model and target.
        measure: The column of `scores` that the advice rests on.
        best: The model to use, as `scores` names it, or None if none beats the constant.
        advice: One sentence on what to use.
        remarks: What else bears on the scores.
    """

    scores: pd.DataFrame
    sites: pd.DataFrame
    predictions: pd.DataFrame
    measure: str
    best: str | None
    advice: str
    remarks: list[str]

    @property
    def summary(self) -> pd.DataFrame:
        """A DataFrame like `scores`, with each model's `mean` and `worst` over the sites in `over`."""
        return tables.summarise(self.scores)

    def plot(self, path: str | Path | None = None) -> Figure:
        """Draw the scores.

        Args:
            path: The file to write, whose suffix sets the type. Without one the figure is pyplot's, so a
                notebook or `pyplot.show()` shows it.

        Returns:
            The matplotlib figure.
        """
        if path is None:
            from matplotlib import pyplot

            return plot.draw(self.scores, self.advice, pyplot.figure)
        figure = plot.draw(self.scores, self.advice)
        save(lambda: figure, Path(path).expanduser(), COMPARISON_PLOT)
        return figure

    def save(self, path: str | Path) -> None:
        """Write `scores` and `summary` to one table.

        Args:
            path: The CSV file to write. It is separated by tabs if its name ends in `.tsv`.
        """
        by_site = self.scores.astype({"site": object, "rows": "Int64"}).assign(over="site")
        table = pd.concat([by_site, self.summary])[["over", *self.scores]]
        table.insert(5, "saw_held_out_inputs", table["model"] == ADAPTED)
        table[["site", "target"]] = table[["site", "target"]].map(lambda cell: as_text(str(cell)), "ignore")
        path = Path(path).expanduser()
        with writing(path, SCORES) as scratch:
            table.to_csv(scratch, sep="\t" if path.suffix.lower() == ".tsv" else ",", index=False)

    def __repr__(self) -> str:
        parts = [tables.as_lines(self.scores), "\n".join(self.remarks), self.advice]
        return "\n\n".join(filter(None, parts))
