"""The search for shortcuts, on simulated tables whose graph is known."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from cgu_domainbed.data.synthetic_tables import simulate_table
from cgu_domainbed.likelihoods import Categorical, Gaussian
from cgu_domainbed.methods.cmbrl import p_values
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.alignment import align
from cgu_domainbed.shortcuts.cells import fit_cells, widens_with_link
from cgu_domainbed.shortcuts.clusters import two_clump_splits
from cgu_domainbed.shortcuts.cut import draw_axes
from cgu_domainbed.shortcuts.investigation import Axis, Case, investigate, still_suspected


def examine(table, classes):
    likelihood = Categorical(classes) if classes else Gaussian(1)
    order = np.random.default_rng(0).permutation(len(table.y))
    x = torch.tensor(stats.zscore(table.x)[order]).float()
    y = likelihood.features(torch.tensor((table.y if classes else stats.zscore(table.y))[order])).float()
    rows = Rows(x, 0 * x, x[:, :0], y, torch.tensor(table.domain[order]), torch.arange(len(x)) % 10)
    case = investigate(rows, likelihood, Noise(0), coordinates=True, rotate=True)
    return case, {axis.latent for axis in case.axes if axis.chance > 0.5}


@pytest.mark.parametrize(
    ("classes", "shortcuts", "options"),
    [
        (2, [(2, 1), (0.5, 1.2)], {}),
        (2, [(5, 3)], {}),
        (2, [(2, 1)], {"cause_shift": 1}),
        (3, [(2, 1)], {}),
        (None, [(2, 1), (0.5, 1.2)], {}),
        (2, [], {"cause_shift": 1}),
        (None, [], {"cause_shift": 1}),
        (2, [], {"label_shift": 0.5}),
    ],
)
def test_exactly_the_shortcuts_are_cut(classes, shortcuts, options):
    _, cut = examine(simulate_table(0, shortcuts, n_domains=2, n_classes=classes, **options), classes)
    assert cut == set(range(4, 4 + len(shortcuts)))


def test_one_shortcut_in_few_mixed_columns_costs_one_axis():
    table = simulate_table(
        1, [(2, 1)], n_domains=2, rows=1200, n_classes=None, mixed=True, n_noise=1, n_causes=3
    )
    case, cut = examine(table, None)
    assert len(cut) == 1
    assert [axis.kind for axis in case.axes] == ["fitted"]


def test_a_stretched_cause_widens_and_a_stronger_shortcut_does_not():
    table = simulate_table(0, [(2, 1)], n_domains=2, cause_shift=1)
    cells = fit_cells(table.x, np.eye(2)[table.y], table.domain)
    assert widens_with_link(table.x, cells.residuals, table.domain)[[1, 3, 4]].tolist() == [True, True, False]


def test_a_dominant_cause_that_widens_is_kept():
    table = simulate_table(0, [], n_domains=2, n_classes=None)
    table.x[:, 0] *= 1 + table.domain
    table.y[:] = 2 * table.x[:, 0] + 0.5 * table.x[:, 1] + 0.3 * table.x[:, 7]
    table.x[:, 7] = np.random.default_rng(1).normal(size=len(table.y))
    assert examine(table, None)[1] == set()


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
    model = fit_cells(z, np.eye(2)[y], domain)
    assert model.degrees == 1
    assert model.interaction.item() == pytest.approx(contrast**2 / sum(1 / len(cell) for cell in cells))


def test_a_hidden_two_valued_factor_is_found_and_none_is_invented():
    rng = np.random.default_rng(0)
    side, sources = rng.random(600) < 0.5, rng.normal(size=(600, 12))
    y = np.eye(2)[(side ^ (rng.random(600) < 0.2)).astype(int)]
    assert two_clump_splits(sources, y) == []
    sources[:, 0] = side + 0.05 * sources[:, 0]
    (found,) = two_clump_splits(sources @ rng.normal(size=(12, 12)), y)
    assert np.mean(found == side) in (0, 1)


def test_doubt_shows_as_differing_graphs():
    case = Case(torch.eye(3), "target_shifts", [Axis(0, "latent", 0.7, 0, 0), Axis(2, "latent", 0.3, 0, 0)])
    assert draw_axes(case, 10).sum(0).tolist() == [7, 0, 3]
    assert draw_axes(case, 1).tolist() == [[True, False, False]]


def test_cmbrls_test_equals_a_regression_t_test():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(60, 3)), rng.normal(size=60)
    design = np.column_stack([np.ones(60), z])
    coefficients, squares = np.linalg.lstsq(design, y)[:2]
    errors = np.sqrt(squares / 56 * np.linalg.inv(design.T @ design).diagonal())
    expected = 2 * stats.t.sf(np.abs(coefficients / errors), 56)[1:]
    np.testing.assert_allclose(p_values(z, design[:, :1], np.column_stack([np.ones(60), y])), expected)


def test_a_doubtful_clump_is_kept_only_while_nothing_is_proven():
    kinds = ["clumps", "clumps", "latent"]
    assert still_suspected(kinds, [1.0, 0.3, 0.3]) == [True, False, True]
    assert still_suspected(kinds, [0.6, 0.3, 0.05]) == [True, True, False]
