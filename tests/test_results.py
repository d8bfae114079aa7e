"""The figures in the README and results/ against the records."""

import gzip
import re

import numpy as np
import pytest

from benchmarks.publish.tables import BLOCK, PAGES, RECORDS, ROOT, filled
from benchmarks.studies.identifiability import mean_correlation
from benchmarks.suite.models import untrained
from benchmarks.suite.split import Split
from cgu_domainbed.reports.leaderboard.reading import read_sweep
from cgu_domainbed.sweeps.experiment import read_experiment

PUBLISHED = ROOT / "sweeps" / "published.toml"
SWEEPS = {file.stem: file for file in sorted(set((ROOT / "sweeps").glob("*.toml")) - {PUBLISHED})} | {
    f"baselines-{file.stem}": file for file in sorted((ROOT / "sweeps" / "baselines").glob("*.toml"))
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_tables_are_those_of_the_records(page):
    text = page.read_text("utf-8")
    assert BLOCK.search(text)
    assert filled(page) == text, "run `make results`"


@pytest.mark.parametrize("name", SWEEPS)
def test_the_records_are_those_of_their_sweep_file(name):
    experiment, records = read_experiment(SWEEPS[name]), RECORDS / f"{name}.jsonl.gz"
    planned = {
        (row.label, draw, trial)
        for row in experiment.rows
        for draw in range(row.draws)
        for trial in experiment.trials
    }
    assert {(job.label, job.draw, job.trial) for job in read_sweep(records).jobs if job.finished} == planned
    assert not re.search(rb'"/\w', gzip.decompress(records.read_bytes())), "an absolute path"


def test_the_longest_sweeps_can_be_planned(domainbed):
    from cgu_domainbed.plugin.sweep import plan

    files = PUBLISHED, ROOT / "sweeps" / "not-run" / "blt.toml", SWEEPS["pacs-small"]
    jobs = {file.stem: len(plan(read_experiment(file))[0]) for file in files}
    assert jobs == {"published": 3 * 108, "blt": 7 * 90, "pacs-small": 8 * 12}


def test_the_mcc_ignores_order_sign_and_scale_but_not_mixing():
    z = np.random.default_rng(0).standard_normal((5000, 2))
    assert mean_correlation(z, z[:, ::-1] * [-3, 2]) == pytest.approx(1)
    assert mean_correlation(z, z @ [[1, 1], [1, -1]]) == pytest.approx(0.5**0.5, abs=0.02)


def test_the_untrained_control_keeps_what_its_random_features_hold():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 3
    x = rng.standard_normal((600, 64)) + rng.standard_normal((3, 64))[y] / 2
    settings = {"encoder": "mlp", "steps": 10, "n_latents": 24}
    split = Split(x[:400], y[:400], np.arange(400) % 2, [(x[400:], y[400:])], True, settings=settings)
    assert untrained(split, seed=0)["error"] < 1 / 3  # Chance is 2 / 3.
