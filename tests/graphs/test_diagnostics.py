import numpy as np
import pytest
from scipy.signal import lfilter

from cgu_domainbed.graphs.diagnostics import disagreement, effective_sample_size, still_improving


@pytest.mark.parametrize("rho", [0, 0.8])
def test_effective_sample_size_of_an_autoregression(rho):
    traces = lfilter([1], [1, -rho], np.random.default_rng(0).normal(size=(4, 20_000)))
    assert effective_sample_size(traces) == pytest.approx(traces.size * (1 - rho) / (1 + rho), rel=0.1)


def test_chains_in_different_modes_are_worth_a_draw_each():
    traces = np.random.default_rng(0).normal(size=(4, 500)) + 100 * np.arange(4)[:, None]
    assert effective_sample_size(traces) < 5


def test_disagreement_is_the_worst_standard_error():
    runs = np.zeros((4, 10, 2, 2))
    runs[:2, :, 0, 1] = 1
    assert disagreement(runs) == pytest.approx(np.std([0, 0, 1, 1], ddof=1) / 2)


def test_a_rising_objective_is_told_from_a_level_one():
    noise, steps = np.random.default_rng(0).normal(size=200), np.arange(200)
    assert still_improving(list(steps + noise))
    assert still_improving(list(np.minimum(steps, 100) + noise)) is None
