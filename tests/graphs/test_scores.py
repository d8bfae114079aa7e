import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from cgu_domainbed.graphs import blanket_roles, sample_dags
from cgu_domainbed.graphs.problem import make_problem
from cgu_domainbed.graphs.scores import make_score
from cgu_domainbed.graphs.scores.kernels import ALL_NEIGHBOURS, REMOVALS, score_families


def local(problem, node, parents):
    return score_families(make_score(problem), [node], np.isin(np.arange(problem.n_nodes), parents)[None])[0][
        0
    ]


def sequential_evidence(rows, groups=None):
    """The normal-Wishart marginal likelihood as a product of Student predictives, with a mean a group."""
    n, size = rows.shape
    if not size:
        return 0.0
    groups = np.zeros(n) if groups is None else groups
    means, counts = dict.fromkeys(groups, np.zeros(size)), dict.fromkeys(groups, 1)
    scatter, total = 0.5 * np.eye(size), 0.0
    for seen, (row, g) in enumerate(zip(rows, groups, strict=True)):
        df, inflation = seen + 3, 1 + 1 / counts[g]
        total += stats.multivariate_t(means[g], scatter * inflation / df, df).logpdf(row)
        scatter = scatter + np.outer(row - means[g], row - means[g]) / inflation
        counts[g] += 1
        means[g] = means[g] + (row - means[g]) / counts[g]
    return total


@pytest.mark.parametrize("parents", [[], [2], [1, 2, 3]])
def test_bge_matches_sequential_prediction(parents):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(15, 4)) @ rng.normal(size=(4, 4)) + 7
    x = stats.zscore(data)
    expected = sequential_evidence(x[:, [*parents, 0]]) - sequential_evidence(x[:, parents])
    assert local(make_problem(data), 0, parents) == pytest.approx(expected)


def test_discrete_parents_split_the_regression_even_with_empty_and_tiny_cells():
    rng = np.random.default_rng(1)
    y, u = np.repeat([[0, 0], [0, 1], [1, 0], [2, 1]], [8, 6, 1, 2], axis=0).T
    x = stats.zscore(rng.normal(size=(17, 2)))
    cells = [x[(y == a) & (u == b)] for a in range(3) for b in range(2)]
    expected = sum(sequential_evidence(cell) - sequential_evidence(cell[:, 1:]) for cell in cells)
    assert local(make_problem(np.c_[x, y, u], [2], [2], 3), 0, [1, 2, 3]) == pytest.approx(expected)


def test_discrete_child_scores_as_discriminant_analysis():
    rng = np.random.default_rng(2)
    y = np.arange(20) % 3
    x = stats.zscore(rng.normal(size=(20, 2)) + y[:, None])
    urn = sum(np.log(((y[:i] == y[i]).sum() + 1 / 3) / (i + 1)) for i in range(20))
    expected = urn + sequential_evidence(x, y) - sequential_evidence(x)
    assert local(make_problem(np.c_[x, y], [2]), 2, [0, 1]) == pytest.approx(expected)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(0, 5), st.booleans(), st.sampled_from([REMOVALS, ALL_NEIGHBOURS]))
def test_gains_are_differences_of_scores(seed, node, continuous_target, neighbours):
    rng = np.random.default_rng(seed)
    other, y, u = rng.integers(3, size=(3, 60))
    y = np.where(rng.random(60) < 0.6, u, y)
    data = np.c_[rng.normal(size=(60, 4)) + np.c_[3 * u, y, y * u, other], other, y, u]
    score = make_score(make_problem(data, [4] if continuous_target else [4, 5], [5], 6))
    parents = (rng.random(7) < 0.5) & (np.arange(7) != node)
    asked = np.flatnonzero((np.arange(7) != node) & (parents | (neighbours == ALL_NEIGHBOURS)))

    own, gains = score_families(score, [node], parents[None], neighbours)
    toggled = score_families(score, [node] * len(asked), parents ^ np.eye(7, dtype=bool)[asked])[0]
    np.testing.assert_allclose(own + gains[0, asked], toggled)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("interaction", [False, True])
def test_only_the_shortcut_is_unstable_under_label_shift(shortcut_table, interaction, continuous):
    data, roles = shortcut_table(interaction=interaction, continuous=continuous)
    found = blanket_roles(sample_dags(data, "exact", 200, **roles), [3], 4)
    np.testing.assert_allclose(found.unstable.mean(axis=0), [0, 1, 0, 0, 0], atol=0.1)
    np.testing.assert_allclose(found.domain_children.mean(axis=0), [0, 1, 0, 0, 0], atol=0.1)
    assert found.blanket[:, 0].all()


@pytest.mark.parametrize("discrete", [[], [2]])
def test_causes_stay_parents_when_the_domain_moves_the_intercept(discrete):
    rng = np.random.default_rng(3)
    causes, u = rng.normal(size=(3000, 2)), rng.integers(3, size=3000)
    y = causes.sum(axis=1) + u - 1 + rng.logistic(size=3000)
    dags = sample_dags(
        np.c_[causes, y > 0 if discrete else y, u], "exact", discrete=discrete, targets=[2], domain=3
    )
    found = blanket_roles(dags, [2], 3)
    assert found.parents[:, :2].mean() > 0.9
    assert found.domain_children.mean() < 0.05


def test_covariate_shift_is_not_a_shortcut_for_continuous_targets():
    rng = np.random.default_rng(4)
    u = rng.integers(3, size=3000)
    cause = rng.normal(u)
    dags = sample_dags(
        np.c_[cause, rng.normal(cause), rng.normal(-cause), u], "exact", targets=[1, 2], domain=3
    )
    found = blanket_roles(dags, [1, 2], 3)
    assert (found.parents & found.domain_children & ~found.unstable)[:, 0].mean() > 0.9
