"""Whatever has labels is matched by name, whichever library made it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.errors import InputError

QUICK = {"method": "CMBRL", "steps": 4, "head_steps": 30, "align": False, "cut": "none"}
QUICK |= {"verbose": False, "random_state": 0}
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(120, 2)), columns=["dose", "age"]).assign(ward=RNG.choice(["a", "b"], 120))
Y = pd.Series(np.where(X["dose"] > 0, "well", "ill"), name="outcome")
SITES = pd.Series(["north", "south"] * 60, name="site")
LIBRARIES = {
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "categorical": lambda frame: pl.from_pandas(frame).cast({"ward": pl.Categorical}),
    "table": pa.table,
    "batch": pa.RecordBatch.from_pandas,
}
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.estimators.AdaptationWarning")


@pytest.fixture(scope="module")
def model():
    return CGUBayesClassifier(**QUICK).fit(X, Y, SITES)


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_method_matches_reordered_columns(model, library):
    other = LIBRARIES[library](X[["age", "dose", "ward"]])
    assert model.score(other, pl.from_pandas(Y)) > 0.9
    for method in ("predict_proba", "predict_set", "latents", "unfamiliar"):
        np.testing.assert_array_equal(getattr(model, method)(other), getattr(model, method)(X))
    np.testing.assert_array_equal(model.uncertainty(other).total, model.uncertainty(X).total)
    np.testing.assert_array_equal(model.adapt(other).predict_proba(X), model.predict_proba(X))
    with pytest.raises(InputError, match="no column 'age'"):
        model.predict(LIBRARIES[library](X.rename(columns={"age": "height"})))


def test_adapting_names_the_other_columns_of_any_frame(model):
    with pytest.warns(UserWarning, match="ignores what is not an input: 'outcome'"):
        model.adapt(pl.from_pandas(X.assign(outcome=Y)))


@pytest.mark.parametrize(("frame", "series"), [(pl.from_pandas, pl.from_pandas), (pa.table, pa.array)])
def test_fitting_on_another_library_gives_the_same_model(model, frame, series):
    other = CGUBayesClassifier(**QUICK).fit(frame(X), series(Y), series(SITES))
    assert (list(other.classes_), list(other.domains_)) == (["ill", "well"], ["north", "south"])
    np.testing.assert_array_equal(other.predict_proba(X[X.columns[::-1]]), model.predict_proba(X))


def test_a_model_with_names_and_no_encoder_matches_them_too(tmp_path):
    """The first release saved such a model after a fit on polars."""
    old = CGUBayesClassifier(**QUICK).fit(X[["dose", "age"]].to_numpy(), Y, SITES)
    old.feature_names_in_ = np.array(["dose", "age"], object)
    old.save(tmp_path / "model")
    assert load(tmp_path / "model").score(pl.from_pandas(X[["age", "dose"]]), Y) > 0.9


def test_labelled_masks_choose_columns():
    causes = pd.Series({"ward": False, "age": True, "dose": False})
    model = CGUBayesClassifier(causes=causes, categorical=X.columns[2:], **QUICK).fit(X, Y, SITES)
    assert (model.learner_.problem.causes, model.encoder_.categorical) == (("age",), ["ward"])


def test_several_targets_are_scored_by_name(tmp_path):
    targets = pd.DataFrame({"up": X["dose"], "down": -X["dose"]})
    CGUBayesRegressor(**QUICK).fit(X, pl.from_pandas(targets), SITES).save(tmp_path / "model")
    assert load(tmp_path / "model").score(X, targets[["down", "up"]]) > 0.9


def test_rows_in_another_order_are_pointed_out():
    with pytest.warns(UserWarning, match=r"y has the index of X in another order.*y\.loc\[X\.index\]"):
        CGUBayesClassifier(**QUICK).fit(X, Y.sort_values(), SITES)
