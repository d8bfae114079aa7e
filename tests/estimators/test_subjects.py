"""Subjects whose rows repeat."""

import numpy as np
import pandas as pd
import pytest

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, compare, load
from cgu_domainbed.cli import main
from cgu_domainbed.data.encoding.subjects import find_subjects, subject_codes
from cgu_domainbed.errors import InputError

QUICK = {"random_state": 0, "verbose": False, "sampler_effort": 0.05}
BRIEF = QUICK | {"head_steps": 5, "n_graphs": 2}
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.estimators.UndecidedWarning")


def visits(n_patients, seed=0):
    """Ten rows each. Four traits tell the patients apart, and most of y is the patient's own level."""
    rng, patient = np.random.default_rng(seed), np.arange(10 * n_patients) // 10
    frame = pd.DataFrame(rng.normal(size=(n_patients, 4))[patient], columns=list("abcd"))
    frame["dose"] = rng.normal(size=len(frame))
    y = frame["a"] + frame["dose"] + 1.5 * rng.normal(size=n_patients)[patient]
    return frame.assign(patient=patient), y + 0.3 * rng.normal(size=len(y)), patient % 3


@pytest.mark.parametrize("seed", range(3))
def test_new_patients_are_covered_and_no_noise_is_cut(seed):
    with pytest.warns(UserWarning, match="'patient' names subjects"):
        model = CGUBayesRegressor(**QUICK).fit(*visits(150, seed))
    x, y, _ = visits(500, 99)
    for new_domain in (None, False):
        lower, upper = model.predict_interval(x.drop(columns="patient"), new_domain=new_domain)
        assert 0.85 < ((lower <= y) & (y <= upper)).mean() < 0.98
    assert not model.cuts_.any(axis=None) and "patient" not in model.latent_names_
    assert model.findings_["subjects"] == model.findings_["evidence"]["rows_tested"] == 150


def test_a_name_labels_and_the_default_give_one_model(tmp_path):
    x, y, site = visits(30)
    by_name = CGUBayesRegressor(**BRIEF).fit(x, y, site, groups="Patient")
    by_labels = CGUBayesRegressor(**BRIEF).fit(
        x.drop(columns="patient"), y, site, "P" + x["patient"].map(str)
    )
    with pytest.warns(UserWarning, match="groups=False"):
        by_default = CGUBayesRegressor(**BRIEF).fit(x, y, site)
    assert by_name.predict(x).tolist() == by_labels.predict(x).tolist() == by_default.predict(x).tolist()
    by_name.save(tmp_path / "model")
    assert load(tmp_path / "model").group_column_ == "patient"
    assert CGUBayesRegressor(**BRIEF).fit(x, y, site, groups=False).findings_["subjects"] == 300


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("patent", "Did you mean 'patient'"),
        (np.arange(7), "one label a row"),
        (np.zeros(300), "one subject"),
    ],
)
def test_bad_groups_are_refused(groups, message):
    x, y, site = visits(30)
    with pytest.raises(InputError, match=message):
        CGUBayesRegressor(**BRIEF).fit(x if isinstance(groups, str) else x[["a"]], y, site, groups)


ROW = np.arange(300)


@pytest.mark.parametrize(
    ("name", "values", "is_subject"),
    [
        ("subject#", ROW // 10, True),
        ("ID", ROW % 7, True),
        ("Patient ID", [f"x{row // 30}" for row in ROW], True),
        ("record", [f"P{row // 10:03}" for row in ROW], True),
        ("family_id", ROW // 10, True),
        ("patient_id", ROW, False),  # No row repeats.
        ("id", ROW % 100, False),  # It numbers each site's rows.
        ("subject", ROW // 100, False),  # It is the domain.
        ("subject", np.array(["art", "maths", "music", "law", "Latin", "Greek"])[ROW % 6], False),
        ("patient_age", ROW // 10, False),
        ("patient", ROW // 10 / 7, False),
        ("day", ROW // 10, False),
        ("scanner_id", ROW // 50, False),
        ("product_id", ROW % 30, False),  # Each is at every site, so it may well be an input.
    ],
)
def test_which_columns_plainly_name_subjects(name, values, is_subject):
    frame = pd.DataFrame({name: values})
    assert (find_subjects(frame, ROW // 100) == name) == is_subject
    assert find_subjects(frame, ROW // 100, vouched=[name]) is None


@pytest.mark.parametrize("n_patients", [2, 4])
def test_very_few_subjects_still_give_a_model(n_patients):
    x, y, site = visits(n_patients)
    model = CGUBayesRegressor(**QUICK).fit(x, y, site, "patient")
    assert np.isfinite(model.predict_interval(x, new_domain=False)).all()


def test_rows_without_a_subject_are_not_one_subject():
    assert subject_codes(pd.Series(["b", None, "a", "b", None, "c"]), 6).tolist() == [0, 3, 1, 0, 4, 2]


@pytest.fixture
def table(tmp_path):
    x, y, site = visits(30)
    x.assign(y=y, site=site, ward=x["patient"] // 2).to_csv(tmp_path / "visits.csv", index=False)
    return tmp_path / "visits.csv"


@pytest.mark.parametrize(
    ("options", "column", "count"),
    [
        ([], "patient", 30),
        (["--ignore", "patient"], "patient", 30),
        (["--group", "ward", "--ignore", "ward"], "ward", 15),
        (["--group", "none"], None, 300),
    ],
)
def test_the_command_uses_the_subjects_and_says_so(table, capsys, options, column, count):
    out = table.with_name("model.cgu")
    command = f"fit {table} --target y --domain site --out {out} --set head_steps=5 sampler_effort=0.01"
    assert main([*command.split(), *options]) == 0
    assert (f"Subjects: {count} in column {column!r}" in capsys.readouterr().out) == bool(column)
    model = load(out)
    assert (model.group_column_, model.findings_["subjects"]) == (column, count)
    assert column not in model.latent_names_


def test_compare_hands_them_to_each_fold(table, monkeypatch):
    fit, counts = CGUBayesRegressor.fit, []

    def counted(self, *args, groups, **named):
        counts.append(len(set(groups)))
        return fit(self, *args, groups=groups, **named)

    monkeypatch.setattr(CGUBayesRegressor, "fit", counted)
    options = {"target": "y", "domain": "site", "ignore": "patient", "jobs": 1} | BRIEF
    compare(table, **options)
    with pytest.warns(UserWarning, match="names subjects"):
        compare(pd.read_csv(table), **options)
    assert counts == [20] * 6


@pytest.mark.filterwarnings("ignore")
def test_a_class_that_no_judged_row_has_leaves_the_judge_undecided():
    subject, x = np.arange(600) // 20, np.random.default_rng(0).normal(size=(600, 2))
    model = CGUBayesClassifier(**BRIEF).fit(x, np.arange(600) == 47, subject % 3, groups=subject)
    assert model.findings_["outcome"] == "undecided"
