import re
from itertools import product

import numpy as np
import pytest

from cgu_domainbed.reports.leaderboard.hparams import host_domains


def assert_same_figures(domainbed, folder, report, capsys):
    from domainbed.lib.reporting import load_records
    from domainbed.scripts.collect_results import print_results_tables

    methods = {"training-domain": "IIDAccuracy", "leave-one-out": "LeaveOneOut", "oracle": "Oracle"}
    for selection, name in methods.items():
        method = getattr(domainbed.model_selection, f"{name}SelectionMethod")
        print_results_tables(load_records(folder), method, latex=False)
        theirs = [re.split(r" {2,}", line.strip()) for line in capsys.readouterr().out.splitlines()]
        theirs = [row for row in theirs if row[0] in ("ERM", "IRM")]
        text = report("--brief", "--selection", selection, path=folder).replace("±", "+/-")
        ours = [re.split(r" *\| *", line.strip("| ")) for line in re.findall(r"^\| [EI]RM .*", text, re.M)]
        assert ours and len(ours) in (len(theirs), len(theirs) // 2)  # one dataset gets no summary
        for our, their in zip(ours, theirs, strict=False):
            last = len(their) - 1  # the host's Avg has no error
            assert [*our[:last], our[last].split()[0]] == their


@pytest.mark.parametrize("levels", [3, 10_000], ids=["many ties", "few ties"])
def test_random_sweeps(domainbed, folder, write_job, report, capsys, levels):
    rng = np.random.default_rng(levels)
    for (dataset, n), algorithm, trial, draw in product(
        [("ColoredMNIST", 3), ("PACS", 4)], ["ERM", "IRM"], range(3), range(3)
    ):
        for envs in {tuple(sorted({i, j})) for i in range(n) for j in range(n)}:
            scores = (rng.integers(levels, size=(4, n, 2)) / (levels + 0.1)).tolist()
            write_job(scores, envs, trial, draw, dataset=dataset, algorithm=algorithm)
    assert_same_figures(domainbed, folder, report, capsys)


def test_the_hosts_own_sample_sweep(domainbed, host, report, capsys):
    assert_same_figures(domainbed, host.path / "domainbed/misc/test_sweep_data", report, capsys)


def test_domain_names(domainbed):
    for name in domainbed.datasets.DATASETS:
        dataset = getattr(domainbed.datasets, name)
        if dataset.__module__ == "domainbed.datasets" and "Debug" not in name:
            assert host_domains(name) == dataset.ENVIRONMENTS
