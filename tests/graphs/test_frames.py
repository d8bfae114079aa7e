"""A frame with names and text gives the graphs of the same table as coded numbers."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cgu_domainbed.errors import InputError
from cgu_domainbed.graphs import blanket_roles, sample_dags

RNG = np.random.default_rng(0)
CODED = np.c_[RNG.normal(size=(40, 2)) @ [[1, 1], [0, 1]], RNG.integers(2, size=(40, 2))]
NAMES = ["dose", "level", "outcome", "site"]
FRAME = pd.DataFrame(CODED, columns=NAMES).assign(
    outcome=np.where(CODED[:, 2], "well", "ill"), site=pd.Categorical(np.where(CODED[:, 3], "south", "north"))
)
MASK = pd.DataFrame(False, NAMES, NAMES)
MASK.loc["level", "outcome"] = True
SHUFFLED = MASK.iloc[[2, 0, 3, 1], ::-1]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table])
def test_names_and_text(library):
    by_place = {"targets": [2], "domain": 3, "forbidden": [(0, 1)], "required": [(3, 0)]}
    by_name = {
        "targets": "outcome",
        "domain": "site",
        "forbidden": [("dose", 1)],
        "required": {("site", "dose")},
    }
    np.testing.assert_array_equal(
        sample_dags(library(FRAME), "exact", 50, **by_name),
        sample_dags(CODED, "exact", 50, discrete=[2], **by_place),
    )


@pytest.mark.parametrize("argument", ["forbidden", "required"])
@pytest.mark.parametrize(
    "edges",
    [
        SHUFFLED,
        SHUFFLED.astype(int).loc[["level"], ["outcome", "dose"]],
        pl.from_pandas(SHUFFLED.reset_index()),
        pl.from_pandas(MASK),
        pd.DataFrame(MASK.to_numpy()).iloc[::-1],
        pl.DataFrame({"from": ["level"], "to": ["outcome"]}),
    ],
    ids=["shuffled", "part", "row names in a column", "in order", "numbered", "pairs"],
)
def test_labelled_edges_are_matched_by_name(argument, edges):
    expected = sample_dags(CODED, "exact", 50, discrete=[2, 3], **{argument: [(1, 2)]})
    np.testing.assert_array_equal(sample_dags(FRAME, "exact", 50, **{argument: edges}), expected)


def test_blankets_by_name():
    assert blanket_roles([MASK.to_numpy()], "outcome", "site", NAMES).parents.tolist() == [[0, 1, 0, 0]]
    assert blanket_roles([MASK, SHUFFLED], "outcome").parents.tolist() == [[0, 1, 0, 0]] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": "outcom"}, "Did you mean 'outcome'"),
        ({"forbidden": MASK.rename(index={"dose": "doses"})}, "Did you mean 'dose'"),
        ({"forbidden": pl.from_pandas(SHUFFLED)}, "rows have no names"),
        ({"discrete": pd.Series({"site": True})}, "discrete holds True"),
        ({"forbidden": pd.DataFrame([[1, 0]])}, "give a list of pairs"),
        ({"required": [("outcome", "site")], "domain": "site"}, "'outcome' → 'site' cannot be drawn"),
        ({"data": FRAME.assign(outcome=FRAME["outcome"].shift())}, "row 0, column 'outcome'"),
        ({"data": FRAME.assign(dose=["?", *CODED[1:, 0]])}, r"'dose' holds '\?' among numbers"),
        ({"data": FRAME.assign(who=[f"p{row}" for row in range(40)])}, "'who' holds 'p0' among IDs"),
        ({"data": FRAME.rename(columns={"dose": "site"}), "domain": "site"}, "names 2 columns"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        sample_dags(**{"data": FRAME} | arguments)
