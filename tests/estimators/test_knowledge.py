"""`causes` and `shortcuts`, on their way to the learner's problem."""

import numpy as np
import pandas as pd
import pytest

from cgu_domainbed import CGUBayesClassifier, load
from cgu_domainbed.errors import InputError

TINY = {"steps": 4, "verbose": False, "random_state": 0}
STAGED = TINY | {"method": "CMBRL", "head_steps": 5, "align": False, "cut": "none"}
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"Dose mg": RNG.normal(size=60), "ward": RNG.choice(["a", "b"], 60), "id": range(60)})
FRAME.loc[3, "Dose mg"] = np.nan
Y, SITES = pd.Series(FRAME["Dose mg"] > 0, name="cured"), pd.Series(np.arange(60) % 2, name="site")
pytestmark = pytest.mark.filterwarnings("ignore:Left out")


def test_names_reach_the_problem_and_are_saved(tmp_path):
    model = CGUBayesClassifier(causes="dose_mg", shortcuts=["Ward"], **STAGED).fit(FRAME, Y, SITES)
    model.save(tmp_path / "model")
    again = load(tmp_path / "model")
    problem = again.learner_.problem
    assert problem == model.learner_.problem
    assert problem.columns == ("Dose mg", "Dose mg", "ward", "ward")
    assert (problem.causes, problem.shortcuts) == (("Dose mg",), ("ward",))
    assert (again.causes, again.shortcuts) == ("dose_mg", ["Ward"])


def test_an_arrays_columns_go_by_position():
    model = CGUBayesClassifier(causes=0, shortcuts=[np.int64(2), "x1"], **STAGED)
    problem = model.fit(RNG.normal(size=(60, 3)), Y, SITES).learner_.problem
    assert (problem.columns, problem.causes, problem.shortcuts) == (("x0", "x1", "x2"), ("x0",), ("x2", "x1"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"causes": ["wart"]}, "`causes`.*Did you mean 'ward'"),
        ({"causes": "ward", "shortcuts": "WARD"}, "in both"),
        ({"causes": "cured"}, "`causes`: the input has no column 'cured'"),
        ({"shortcuts": "site"}, "`shortcuts`: the input has no column 'site'"),
        ({"shortcuts": "id"}, "left out.*`categorical`"),
        ({"shortcuts": ["ward", "Dose mg"]}, "every input column"),
        ({"causes": [1.5]}, "Give column names"),
        ({"causes": "ward", "encoder": "mlp"}, "Set encoder='columns'"),
        ({"causes": "ward", "recipe": "paper"}, "Set encoder='columns'"),
        ({"causes": "ward", "method": "CMBRLJoint"}, "Use CGUBayes"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        CGUBayesClassifier(**TINY | arguments).fit(FRAME, Y, SITES)


def test_images_have_no_columns():
    with pytest.raises(InputError, match="images have none"):
        CGUBayesClassifier(causes=0, **TINY).fit(np.zeros((60, 1, 4, 4)), Y, SITES)
