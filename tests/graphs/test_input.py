import subprocess
import sys

import numpy as np
import pytest

from cgu_domainbed.errors import InputError
from cgu_domainbed.graphs import sample_dags

RNG = np.random.default_rng(0)
DATA = np.c_[RNG.normal(size=(40, 2)) @ [[1, 1], [0, 1]], RNG.integers(2, size=(40, 2))]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": np.where(np.eye(40, 4, 2), np.nan, DATA)}, "row 0, column 2"),
        ({"data": DATA[0]}, "shape"),
        ({"data": DATA[:1]}, "at least 2 rows"),
        ({"data": [[1, 2], [3]]}, "an array or a data frame"),
        ({"data": [["a", 1], [2, 2], [3, 1]]}, "among numbers"),
        ({"data": np.ma.masked_greater(DATA, 1)}, "NaN"),
        ({"data": DATA * 1j}, "complex"),
        ({"data": RNG.normal(size=(20, 13)), "method": "exact"}, "at most 12"),
        ({"data": RNG.integers(2, size=(20, 7)), "discrete": range(7)}, "at most 6"),
        ({"method": "gflownet"}, "dag_gflownet"),
        ({"n_samples": 0}, "n_samples"),
        ({"seed": -1}, "seed"),
        ({"discrete": [0]}, "fractions"),
        ({"targets": [4]}, "0 to 3"),
        ({"targets": [3], "domain": -1}, "both a target and the domain"),
        ({"targets": [0, 2], "discrete": [2]}, "one discrete column"),
        ({"forbidden": np.zeros((3, 3))}, "mask"),
        ({"forbidden": [(0, 9)]}, "0 to 3"),
        ({"required": [(0, 1), (1, 2), (2, 0)]}, "2 → 0 closes a cycle"),
        ({"required": [(0, 1)], "forbidden": [(0, 1)]}, "0 → 1 cannot be drawn"),
        ({"required": [(0, 3)], "domain": 3}, "enters the domain"),
        ({"required": [(0, 2), (1, 2)], "max_parents": 1}, "2 continuous parents"),
        ({"targets": "y"}, "holds 'y'. Give column numbers"),
        ({"efort": 2}, "Did you mean 'effort'"),
        ({"effort": float("nan")}, "positive"),
        ({"chains": 1}, "2 or more"),
        ({"temperatures": 1.5}, "whole number"),
        ({"max_parents": -1}, "max_parents"),
        ({"method": "dibs", "device": "abacus"}, "device"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        sample_dags(**{"data": DATA} | arguments)


def test_a_mask_and_pairs_forbid_the_same_edges():
    mask = np.zeros((4, 4), int)
    mask[0, 1] = mask[2, 3] = 1
    dags = sample_dags(DATA, "exact", 50, forbidden=mask)
    np.testing.assert_array_equal(dags, sample_dags(DATA, "exact", 50, forbidden={(0, 1), (2, 3)}))
    assert dags[:, 1, 0].any()
    assert not dags[:, 0, 1].any()
    assert not sample_dags(DATA, forbidden=np.ones((4, 4))).any()


def test_units_and_category_codes_do_not_matter_and_the_data_is_left_alone():
    rescaled = DATA * [1e200, 1e-200, 7, 3] + [0, 0, -2, 10]
    before, roles = rescaled.copy(), {"discrete": [2], "targets": [2], "domain": 3}
    np.testing.assert_array_equal(
        sample_dags(rescaled, "exact", **roles), sample_dags(DATA, "exact", **roles)
    )
    np.testing.assert_array_equal(rescaled, before)


def test_duplicate_columns_are_joined():
    dags = sample_dags(DATA[:, [0, 1, 0]], "exact", 50)
    assert (dags[:, 0, 2] + dags[:, 2, 0] == 1).all()


def test_numba_samplers_leave_torch_unimported():
    code = "import sys, cgu_domainbed.graphs.samplers.mc3, cgu_domainbed.graphs.samplers.exact\n"
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)
