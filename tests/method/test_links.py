"""The judge's statistics, against closed forms and their null distributions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from cgu_domainbed.shortcuts.directions import Shift
from cgu_domainbed.shortcuts.links import Links
from cgu_domainbed.shortcuts.sample import MOST_CLASSES, MOST_ROWS, Sample, one_hot


def sample_of(x, y, domain):
    return Sample(stats.zscore(x), stats.zscore(y)[:, None], domain, discrete=False)


def links_of(x, y, domain, column=None):
    return Links(sample_of(x, y, domain), np.arange(x.shape[1]) if column is None else np.array(column))


def test_a_shortcuts_slopes_and_shift_are_those_of_its_gains():
    rng, domain, gains = np.random.default_rng(0), np.arange(90_000) % 3, np.array([0.5, 1.25, 2.0])
    y = rng.normal(size=len(domain))
    x = np.column_stack([gains[domain] * y + rng.normal(size=len(y)), rng.normal(size=len(y))])
    links, variance = links_of(x, y, domain), 1 + np.mean(gains**2)
    assert links.slopes[:, 0] == pytest.approx(gains / variance**0.5, abs=0.01)
    assert links.shift == pytest.approx([gains.var(ddof=1) / variance, 0], rel=0.1, abs=1e-4)
    assert links.signal == pytest.approx(gains.mean() ** 2 / variance, abs=0.01)


@pytest.mark.parametrize("what", ["nothing", "a cause's spread", "the target's noise", "every mean"])
def test_a_link_that_holds_is_seldom_said_to_shift(what):
    alarms, domain = 0, np.arange(900) % 3
    for seed in range(100):
        cause, noise, other, idle = np.random.default_rng(seed).normal(size=(4, 900))
        cause *= 1 + domain * (what == "a cause's spread")
        y = (cause if what != "the target's noise" else 0) + noise * (
            1 + domain * (what == "the target's noise")
        )
        x = np.column_stack([y + other if what == "the target's noise" else cause, idle])
        offsets = 2 * domain * (what == "every mean")
        alarms += links_of(x + offsets[:, None], y - offsets, domain).sure_shift.any()
    assert alarms <= 10


def test_no_direction_is_said_to_shift_among_domains_that_are_alike():
    sizes = []
    for seed in range(100):
        x = np.random.default_rng(seed).normal(size=(600, 6))
        sizes.append(Shift.of(sample_of(x[:, 1:], x[:, :3].sum(1), np.arange(600) % 3)).size)
    assert np.count_nonzero(sizes) <= 6


@settings(derandomize=True, deadline=None, max_examples=20)
@given(seed=st.integers(0, 999))
def test_the_order_of_rows_and_columns_and_their_signs_change_nothing(seed):
    rng, domain = np.random.default_rng(seed), np.arange(600) % 3
    y = rng.normal(size=600)
    x = rng.normal(size=(3, 4))[domain] * y[:, None] + rng.normal(size=(600, 4))
    rows, columns = rng.permutation(600), rng.permutation(4)
    again = links_of(-x[rows][:, columns], y[rows], 2 - domain[rows])
    assert again.shift == pytest.approx(links_of(x, y, domain).shift[columns])


def test_a_columns_features_make_one_link():
    rng, domain = np.random.default_rng(0), np.arange(9000) % 3
    y, noise, idle = rng.normal(size=(3, 9000))
    shortcut = (0.5 + domain) * y + noise
    whole = links_of(np.column_stack([shortcut, idle]), y, domain)
    shared = rng.normal(size=9000)
    split = links_of(np.column_stack([shortcut + shared, idle, shared]), y, domain, [0, 1, 0])
    assert split.shift == pytest.approx(whole.shift, abs=0.005)


def test_small_domains_are_tested_whole_and_classes_are_capped():
    domain, y = np.repeat([0, 1], [40_000, 50]), np.append(np.arange(40_000) % 30, np.zeros(50, int))
    rows = Sample(domain[:, None], one_hot(y), domain, True).rows_to_test(np.random.default_rng(0))
    assert (len(set(rows)), domain[rows].sum(), len(set(y[rows]))) == (MOST_ROWS, 50, MOST_CLASSES)
