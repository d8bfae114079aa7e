"""Regenerate every table and plot from results/records. `make results` runs this."""

from matplotlib.figure import Figure

from benchmarks.publish.ablations import last_step
from benchmarks.publish.adaptation import plot_flips
from benchmarks.publish.tables import PAGES, RECORDS, ROOT, board, filled, study
from cgu_domainbed.outputs import DIAGRAM, REPORT_PLOT
from cgu_domainbed.reports.leaderboard.plots import PICTURES

PLOTS = ROOT / "results" / "plots"
PLOTTED = ("cmnist", "cmnist-mao", "pacs-frozen", "pacs-dinov2", "blt-synthetic")
# Each study's title, the column that is drawn, and what that holds.
PANELS = {
    "departures": ("CGU-Bayes: departures in turn", "Held-out", "Held-out accuracy, %"),
    "identifiability": ("Identifiability", "MCC, %", "MCC between two runs, %"),
    "joint-departures": ("Joint CMBRL: departures in turn", "Held-out", "Held-out accuracy, %"),
    "groups": ("Joint CMBRL: groups", "Held-out", "Held-out accuracy, %"),
    "components": ("Joint CMBRL: components, J", "Held-out", "Held-out accuracy, %"),
}


def plot_studies() -> Figure:
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    for place, (name, (title, column, meaning)) in zip((1, 3, 2, 4, 6), PANELS.items(), strict=True):
        axes = figure.add_subplot(3, 2, place)
        seeds = study(name)[column].rename(lambda label: label.replace("`", ""))
        means = seeds.groupby(level=0, sort=False).mean()
        axes.barh(means.index, means, color="lightsteelblue")
        axes.plot(seeds, seeds.index, "o", color="0.25", markersize=3)
        axes.set(title=title, xlabel=meaning, xlim=(0, 100))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Bars: means. Dots: seeds.", fontsize=9)
    return figure


def main() -> None:
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
    PLOTS.mkdir(exist_ok=True)
    for sweep in PLOTTED:
        (path := PLOTS / f"{sweep}.png").unlink(missing_ok=True)
        PICTURES["plot"].write([board(sweep)], path, REPORT_PLOT)
    for sweep, name in (("figure-6", "grids"), ("pacs-members", "rejection")):
        (path := PLOTS / f"{sweep}.png").unlink(missing_ok=True)
        PICTURES[name].write([last_step(RECORDS, sweep)], path, DIAGRAM)
    plot_studies().savefig(PLOTS / "studies.png", dpi=110)
    plot_flips(RECORDS).savefig(PLOTS / "adaptation.png", dpi=110)


if __name__ == "__main__":
    main()
