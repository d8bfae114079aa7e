"""The probe and the two invariance tests, against refitting, a textbook statistic and the null law."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from cgu_domainbed.shortcuts import probe
from cgu_domainbed.shortcuts.invariance import ChiSquare, Evidence
from cgu_domainbed.shortcuts.sample import MOST_CLASSES, MOST_ROWS, Sample, one_hot


def evidence(z, y, domain):
    discrete = y.dtype.kind != "f"
    targets = one_hot(y) if discrete else stats.zscore(y)[:, None]
    return Evidence(Sample(stats.zscore(z), targets, domain, discrete), stats.zscore(z))


def test_the_probes_residuals_are_those_of_refitting_without_the_row(monkeypatch):
    monkeypatch.setattr(probe, "PENALTIES", (1e12,))
    rng = np.random.default_rng(0)
    x, y, strata = rng.normal(size=(40, 3)), rng.normal(size=(40, 1)), one_hot(np.arange(40) % 2)
    design = np.hstack([x, strata])
    refitted = [
        y[row] - design[row] @ np.linalg.lstsq(np.delete(design, row, 0), np.delete(y, row, 0))[0]
        for row in range(40)
    ]
    np.testing.assert_allclose(probe.Probe(x, x, strata).fit(y).residuals, refitted, atol=1e-6)


def test_the_probe_learns_a_product_and_finds_nothing_in_noise():
    rng = np.random.default_rng(0)
    z, domain = rng.normal(size=(2000, 3)), np.arange(2000) % 2
    assert evidence(z, z[:, 0] * z[:, 1], domain).signal > 0.8
    assert evidence(z, rng.normal(size=2000), domain).signal < 0.005


@settings(derandomize=True, deadline=None, max_examples=30)
@given(degrees=st.integers(2, 500), excess=st.floats(0, 200), z=st.floats(0, 3.5))
def test_z_is_the_normal_quantile_of_the_noncentral_law(degrees, excess, z):
    value = stats.ncx2.isf(stats.norm.sf(z), degrees, excess + 1e-9)
    assert ChiSquare(value, degrees).z(excess) == pytest.approx(z, abs=0.15)


@pytest.mark.parametrize("discrete", [True, False])
def test_the_statistics_have_their_null_mean_where_the_other_side_shifts(discrete):
    domain, ratios = np.arange(900) % 3, []
    for rng in map(np.random.default_rng, range(20)):
        causes = rng.normal(size=(900, 3)) + 0.4 * domain[:, None]
        caused = causes[:, 0] - causes[:, 1] + rng.logistic(size=900)
        shifted = rng.normal(size=900) + 0.5 * domain
        caused, shifted = (y > 0.3 if discrete else y for y in (caused, shifted))
        effects = rng.normal(size=(900, 3)) + shifted[:, None]
        tests = evidence(causes, caused, domain).target, evidence(effects, shifted, domain).inputs
        ratios.append([test.broad.value / test.broad.degrees for test in tests])
    assert np.mean(ratios, 0) == pytest.approx(1, abs=0.25)


def test_each_test_sees_its_own_kind_of_shift():
    rng, domain = np.random.default_rng(0), np.arange(4000) % 2
    y = rng.random(4000) < 0.3 + 0.4 * domain
    noise = rng.normal(size=(4000, 2))

    def significant(z):
        found = evidence(z, y, domain)
        return [test.is_significant for test in (found.target, found.link, found.inputs)]

    assert significant(noise + y[:, None]) == [True, False, False]
    assert significant(noise + (y * (2 - 1.5 * domain))[:, None]) == [True, True, True]


def test_the_interaction_is_the_f_statistic_of_a_slope_for_each_domain():
    rng, domain = np.random.default_rng(0), np.arange(600) % 3
    y = rng.normal(size=600)
    z = y * (1 + 0.2 * domain) + 0.5 * domain + rng.normal(size=600)
    levels = one_hot(domain)
    common, own = (
        np.linalg.lstsq(np.column_stack([levels, slopes]), z)[1].item() for slopes in (y, levels * y[:, None])
    )
    found = evidence(z[:, None], y, domain).interaction.broad
    assert found == pytest.approx(((common - own) / (own / 594), 2), rel=0.01)


@pytest.mark.parametrize("rows", [4000, 12_000])
def test_the_size_of_a_shift_does_not_grow_with_the_rows(rows):
    # Slopes of 1 ± 0.2 under unit noise: χ² is rows · 0.04 / 1.12, and the errors are rows / 8.
    rng, domain = np.random.default_rng(0), np.arange(rows) % 2
    z = rng.normal(size=(rows, 1))
    y = z[:, 0] * (0.8 + 0.4 * domain) + rng.normal(size=rows)
    assert evidence(z, y, domain).target.size == pytest.approx(8 * 0.04 / 1.12, rel=0.3)


def test_small_domains_are_tested_whole_and_classes_are_capped():
    domain, y = np.repeat([0, 1], [40_000, 50]), np.append(np.arange(40_000) % 30, np.zeros(50, int))
    rows = Sample(domain[:, None], one_hot(y), domain, True).rows_to_test(np.random.default_rng(0))
    assert (len(set(rows)), domain[rows].sum(), len(set(y[rows]))) == (MOST_ROWS, 50, MOST_CLASSES)
