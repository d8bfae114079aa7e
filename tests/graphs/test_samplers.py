import networkx as nx
import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax

from cgu_domainbed.graphs import SAMPLERS, ConvergenceWarning, blanket_roles, infer_posterior, sample_dags
from cgu_domainbed.graphs.problem import make_problem
from cgu_domainbed.graphs.scores import make_score
from cgu_domainbed.graphs.scores.kernels import score_families

pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.graphs.ConvergenceWarning")

CASES = {
    "plain": {},
    "limited": {"max_parents": 1},
    "forbidden": {"forbidden": [(0, 1), (2, 0), (3, 1)]},
    "mixed": {"discrete": [2], "targets": [2], "domain": 3},
    "required": {"required": [(2, 0), (0, 3)], "max_parents": 2},
}


def vague_data(case):
    """So few rows that hundreds of graphs matter."""
    rng = np.random.default_rng(0)
    data = rng.normal(size=(25, 4)) @ (np.eye(4) + np.triu(np.full((4, 4), 0.5), 1))
    if case == "mixed":
        data[:, 2:] = data[:, 2:] > 0
    return data


def enumerated(dags, case):
    """The log score of every graph; -inf for those that the case's constraints rule out."""
    options = CASES[case]
    score = make_score(make_problem(vague_data(case), **options))
    families = dags.transpose(0, 2, 1).reshape(-1, 4)
    scores = score_families(score, np.tile(np.arange(4), len(dags)), families)[0].reshape(-1, 4).sum(axis=1)
    banned = [(0, 3), (1, 3), (2, 3), (3, 2)] if case == "mixed" else options.get("forbidden", [])
    for i, j in banned:
        scores[dags[:, i, j]] = -np.inf
    for i, j in options.get("required", []):
        scores[~dags[:, i, j]] = -np.inf
    scores[dags.sum(axis=1).max(axis=1) > options.get("max_parents", 3)] = -np.inf
    return scores


def frequencies(samples, dags):
    bits = 1 << np.arange(16)
    counts = np.bincount(samples.reshape(-1, 16) @ bits, minlength=1 << 16)
    return counts[dags.reshape(-1, 16) @ bits] / len(samples)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("method", "n_samples"), [("exact", 50_000), ("mc3", 10_000)])
def test_matches_enumeration_graph_by_graph(four_node_dags, case, method, n_samples):
    truth = softmax(enumerated(four_node_dags, case))
    posterior = infer_posterior(vague_data(case), method, n_samples, **CASES[case])
    found = frequencies(posterior.dags, four_node_dags)
    assert found[truth > 0].sum() == pytest.approx(1)
    independent_error = np.sqrt(2 * truth * (1 - truth) / np.pi / n_samples).sum()
    assert np.abs(found - truth).sum() < 1.6 * independent_error
    assert np.abs(np.tensordot(found - truth, four_node_dags, 1)).max() < 0.02
    assert posterior.diagnostics["converged"]


def test_exact_evidence(four_node_dags):
    evidence = infer_posterior(vague_data("plain"), "exact", 1).diagnostics["log_evidence"]
    assert evidence == pytest.approx(logsumexp(enumerated(four_node_dags, "plain")))


@pytest.mark.parametrize(("case", "proposals"), [("plain", 1), ("mixed", 4), ("required", 1)])
def test_gflownet_matches_enumeration(four_node_dags, case, proposals):
    truth = np.tensordot(softmax(enumerated(four_node_dags, case)), four_node_dags, 1)
    options = CASES[case] | {"effort": 0.4, "proposals": proposals}
    posterior = infer_posterior(vague_data(case), "dag_gflownet", 3000, **options)
    assert np.abs(posterior.dags.mean(axis=0) - truth).max() < 0.05
    assert posterior.diagnostics["balance_residual"] < 0.3


def test_mc3_finds_a_sharp_posterior():
    rng = np.random.default_rng(1)
    weights = np.triu(rng.random((8, 8)) < 0.4, 1) * rng.uniform(0.5, 1.5, (8, 8))
    data = rng.normal(size=(20_000, 8)) @ np.linalg.inv(np.eye(8) - weights)
    exact = sample_dags(data, "exact", 2000).mean(axis=0)
    assert np.abs(sample_dags(data, "mc3", 2000).mean(axis=0) - exact).max() < 0.07


@pytest.mark.parametrize("method", ["mc3", "dag_gflownet", "dibs", "bcd_nets", "bayesdag"])
def test_sees_a_pure_interaction(method):
    """Neither Y nor U moves column 0's mean or spread on its own."""
    rng = np.random.default_rng(0)
    y, u = rng.integers(2, size=(2, 1000))
    data = np.c_[2 * (y == u) + rng.normal(size=1000), rng.normal(size=1000), y, u]
    dags = sample_dags(data, method, 40, discrete=[2], targets=[2], domain=3, effort=0.3)
    unstable = blanket_roles(dags, [2], 3).unstable.mean(axis=0)
    # The three gradient samplers seldom change their order, and Y comes first in half of the orders.
    assert unstable[0] > (0.9 if method in ("mc3", "dag_gflownet") else 0.25)
    assert unstable[1] < 0.1


@pytest.mark.parametrize("method", SAMPLERS)
def test_constraints_and_seed_hold_however_short_the_run(shortcut_table, method):
    data, roles = shortcut_table(n=200)
    data = np.c_[data, data[:, :2] @ [[1, 1], [1, -2]]]
    arguments = roles | {"forbidden": [(3, 0), (0, 3), (4, 1)], "max_parents": 1, "effort": 0.01}
    torch_state = torch.get_rng_state()
    dags = sample_dags(data, method, 33, seed=5, **arguments)

    assert dags.shape == (33, 7, 7)
    assert set(np.unique(dags)) == {0, 1}
    assert all(nx.is_directed_acyclic_graph(nx.DiGraph(dag)) for dag in dags)
    assert not dags[:, :, 4].any()
    assert not dags[:, [4, 3, 0, 4], [3, 0, 3, 1]].any()
    latents = [0, 1, 2, 5, 6]
    assert dags[:, latents][:, :, latents].sum(axis=1).max() == 1
    with torch.inference_mode():
        np.testing.assert_array_equal(sample_dags(data, method, 33, seed=5, **arguments), dags)
    assert (sample_dags(data, method, 33, seed=6, **arguments) != dags).any()
    assert torch.equal(torch.get_rng_state(), torch_state)


@pytest.mark.parametrize("method", SAMPLERS)
def test_required_edges_are_there_and_explain_what_they_can(method):
    """The truth is 0 → 1 → 2. Given the first edge, only 1 → 2 keeps 0 and 2 apart. 3 is noise."""
    data = np.random.default_rng(0).normal(size=(500, 4))
    data[:, :3] = data[:, :3].cumsum(axis=1)
    dags = sample_dags(data, method, 40, required=[(0, 1), (3, 0)], max_parents=1, effort=0.1)
    assert dags[:, [0, 3], [1, 0]].all() and dags.sum(axis=1).max() == 1
    assert all(nx.is_directed_acyclic_graph(nx.DiGraph(dag)) for dag in dags)
    assert dags[:, 1, 2].mean() > (0.9 if method in ("exact", "mc3", "dag_gflownet") else 0.1)


@pytest.mark.parametrize("method", SAMPLERS)
def test_degenerate_tables(method):
    """A constant column, a duplicate, a single domain, and fewer rows than columns."""
    x = np.random.default_rng(0).normal(size=(5, 3))
    data = np.c_[x, x[:, 0], np.full(5, 0.1), [0, 1, 2, 0, 1], np.zeros(5)]
    posterior = infer_posterior(data, method, 20, discrete=[5], targets=[5], domain=6, effort=0.02)
    assert not (posterior.dags + posterior.dags.transpose(0, 2, 1))[:, [4, 6]].any()
    assert np.isfinite(list(posterior.diagnostics.values())).all()
    assert sample_dags(x[:, :1], method, 2).tolist() == [[[0]], [[0]]]


@pytest.mark.parametrize("method", ["mc3", "dag_gflownet", "dibs", "bcd_nets", "bayesdag"])
def test_a_short_run_warns(method):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(2000, 14)) @ rng.normal(size=(14, 14))
    with pytest.warns(ConvergenceWarning, match="effort") as caught:
        assert infer_posterior(data, method, 8, effort=0.003).diagnostics["converged"] == 0
    assert caught[0].filename == __file__
