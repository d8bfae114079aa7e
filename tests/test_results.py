"""The figures in the docs against the records in results/."""

import csv
import io
from pathlib import Path

import pytest

from cgu_domainbed.cli import main

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("experiment", "algorithm", "pages"),
    [
        ("cmnist", "CGUBayes", ["README.md", "docs/results.md"]),
        ("cmnist-gflownet", "CGUBayes, paper recipe", ["README.md", "docs/results.md"]),
        ("cmnist-gflownet", "CGUBayes, DAG-GFlowNet", ["docs/results.md"]),
        ("colored-mnist", "CGUBayes", ["README.md", "docs/results.md"]),
    ],
)
def test_the_docs_quote_the_records(capsys, experiment, algorithm, pages):
    main(["report", str(ROOT / "results" / f"{experiment}.jsonl.gz"), "--format", "csv"])
    wanted = {"selection": "training-domain", "algorithm": algorithm, "domain": "-90%"}
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    (row,) = [row for row in rows if wanted.items() <= row.items()]
    for page in pages:
        assert f"| {float(row['mean']):.1f} " in (ROOT / page).read_text("utf-8")
