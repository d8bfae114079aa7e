import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from cgu_domainbed.errors import InputError
from cgu_domainbed.graphs import blanket_roles, graph_uncertainty


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([[0], [0, 1]]))
def test_blanket_is_what_no_other_nodes_can_separate(seed, targets):
    rng = np.random.default_rng(seed)
    order = rng.permutation(8)
    dag = np.triu(rng.random((8, 8)) < 0.3, 1)[np.ix_(order, order)]
    graph, others = nx.DiGraph(dag), set(range(8)) - set(targets)
    expected = {v for v in others if not nx.is_d_separator(graph, set(targets), {v}, others - {v})}
    assert set(np.flatnonzero(blanket_roles(dag[None], targets).blanket[0])) == expected


def test_each_role():
    dag = np.zeros((7, 7), int)
    y, u = 5, 6
    dag[[0, y, y, 3, u, u], [y, 1, 2, 1, 2, 4]] = 1
    found = {
        name: np.flatnonzero(role[0]).tolist() for name, role in vars(blanket_roles([dag], [y], u)).items()
    }
    assert found == {
        "parents": [0],
        "children": [1, 2],
        "spouses": [3],
        "blanket": [0, 1, 2, 3],
        "domain_children": [2, 4],
        "unstable": [2],
    }


def test_uncertainty_is_the_mean_pairwise_distance():
    blankets = np.random.default_rng(0).integers(2, size=(9, 6))
    assert graph_uncertainty(blankets) == pytest.approx(pdist(blankets, "cityblock").mean())
    assert graph_uncertainty(blankets[:1]) == 0


@pytest.mark.parametrize(
    ("dags", "targets", "message"),
    [
        (np.zeros((3, 3)), [0], "shape"),
        (np.zeros((1, 3, 3)), [], "empty"),
        (np.zeros((1, 3, 3)), [3], "0 to 2"),
    ],
)
def test_bad_arguments(dags, targets, message):
    with pytest.raises(InputError, match=message):
        blanket_roles(dags, targets)
