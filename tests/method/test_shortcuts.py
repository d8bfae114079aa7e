"""The proposers and the alignment."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from cgu_domainbed.methods.blankets import p_values
from cgu_domainbed.shortcuts.alignment import align
from cgu_domainbed.shortcuts.factors import factors
from cgu_domainbed.shortcuts.sample import Cells, Sample


@settings(derandomize=True, deadline=None, max_examples=25)
@given(seed=st.integers(0, 999), n_axes=st.integers(1, 3))
def test_alignment_isolates_each_factor(seed, n_axes):
    rng = np.random.default_rng(seed)
    patterns, root = rng.normal(size=(n_axes, 5)), rng.normal(size=(5, 9))
    transform, axes = align(patterns, root @ root.T)
    np.testing.assert_allclose(patterns @ transform, np.eye(5)[axes], atol=1e-8)
    covariance = transform.T @ root @ root.T @ transform
    np.testing.assert_allclose(np.delete(covariance[axes], axes, 1), 0, atol=1e-7)


def test_the_interaction_is_the_textbook_contrast():
    rng = np.random.default_rng(0)
    y, domain = rng.integers(2, size=300), rng.integers(2, size=300)
    z = rng.normal(size=(300, 1)) + (y * domain)[:, None]
    cells = [z[(y == a) & (domain == b)] for a in (0, 1) for b in (0, 1)]
    contrast = np.dot([1, -1, -1, 1], [cell.mean() for cell in cells])
    model = Cells(z, np.eye(2)[y], domain)
    assert model.degrees == 1
    assert model.interaction.item() == pytest.approx(contrast**2 / sum(1 / len(cell) for cell in cells))


def found_in(z, y):
    return factors(Sample(stats.zscore(z), np.eye(y.max() + 1)[y], np.arange(len(y)) % 2, discrete=True))


def test_a_hidden_two_valued_factor_is_found_and_none_is_invented():
    rng = np.random.default_rng(0)
    side, sources = rng.random(600) < 0.5, rng.normal(size=(600, 12))
    y = (side ^ (rng.random(600) < 0.2)).astype(int)
    assert found_in(sources, y) == []
    sources[:, 0] = side + 0.05 * sources[:, 0]
    (found,) = found_in(sources @ rng.normal(size=(12, 12)), y)
    assert np.mean(found == side) in (0, 1)


def test_a_factor_with_a_value_for_each_class_is_found_and_none_is_invented():
    rng = np.random.default_rng(0)
    y, sources = rng.integers(5, size=2000), rng.normal(size=(2000, 12))
    colour = np.where(rng.random(2000) < 0.9, y, rng.integers(5, size=2000))
    sources[:, :5] += np.eye(5)[y]
    assert found_in(sources, y) == []
    sources[:, 5:10] = np.eye(5)[colour] + 0.05 * sources[:, 5:10]
    assert (found_in(sources @ rng.normal(size=(12, 12)), y)[-1] == colour).all()


def test_cmbrls_test_equals_a_regression_t_test():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(60, 3)), rng.normal(size=60)
    design = np.column_stack([np.ones(60), z])
    coefficients, squares = np.linalg.lstsq(design, y)[:2]
    errors = np.sqrt(squares / 56 * np.linalg.inv(design.T @ design).diagonal())
    expected = 2 * stats.t.sf(np.abs(coefficients / errors), 56)[1:]
    np.testing.assert_allclose(p_values(z, design[:, :1], np.column_stack([np.ones(60), y])), expected)
