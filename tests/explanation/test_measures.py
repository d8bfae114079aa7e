import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cgu_domainbed.reports.explanation.trust import loss_after_rejecting, reliability


@pytest.mark.parametrize("excess", [0.0, 0.2])
def test_calibration_error_is_the_overconfidence(excess):
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.5, 1, 100_000)
    actual, error = reliability(confidence, rng.random(len(confidence)) < confidence - excess)
    assert error == pytest.approx(excess, abs=0.006)
    assert (actual.index - actual).to_numpy() == pytest.approx(np.full(10, excess), abs=0.02)


def test_equal_confidences_share_a_bin():
    actual, error = reliability(np.full(400, 0.5), np.arange(400) < 200)
    assert (actual.index.tolist(), actual.tolist(), error) == ([0.5], [0.5], 0)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3)), min_size=1, max_size=12))
def test_rejection_is_the_mean_over_the_orders_of_tied_rows(rows):
    losses, uncertainty = np.array(rows).T
    n = len(rows)
    curve = loss_after_rejecting(losses, uncertainty, np.arange(n) / n)
    for kept, value in zip(range(n, 0, -1), curve, strict=True):
        chances = [
            np.clip((kept - (uncertainty < u).sum()) / (uncertainty == u).sum(), 0, 1) for u in uncertainty
        ]
        assert value == pytest.approx(losses @ chances / kept)
