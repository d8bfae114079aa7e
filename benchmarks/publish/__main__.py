"""Regenerate every table and the plot from results/records. `make results` runs this."""

from benchmarks.publish.adaptation import plot_flips
from benchmarks.publish.tables import PAGES, RECORDS, filled


def main() -> None:
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
    plot_flips(RECORDS).savefig(RECORDS.parent / "plots" / "adaptation.png", dpi=110)


if __name__ == "__main__":
    main()
