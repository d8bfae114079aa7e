"""`cgu fit` and `cgu predict` on tables."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cgu_domainbed import CGUBayesClassifier, compare, load
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.data.tables import sources
from cgu_domainbed.errors import InputError
from cgu_domainbed.spreadsheet_cells import as_text
from cgu_domainbed.userdata import read_for_model
from tests.release.make_models import MODELS
from tests.userdata.conftest import QUICK, held_out_accuracy

FIT = "fit patients.csv --target outcome --domain site --ignore id pressure balance --out model"


def predictions():
    return pd.read_csv("out.csv", dtype={"prediction": str, "id": str})


def test_codes_survive_and_rows_keep_their_order(cgu, patients):
    said = cgu(FIT, "--holdout", "7")
    assert "classification into 2 classes" in said
    assert held_out_accuracy(said, "007") == "100.0%"
    assert list(load("model").domains_) == ["010", "020"]

    shuffled = patients.sample(frac=1, random_state=0)
    shuffled[["sex", "id", "Dose mg"]].to_csv("new.csv", index=False)
    cgu("predict model new.csv --keep id --out out.csv")
    out = predictions()
    assert out["id"].tolist() == shuffled["id"].tolist()
    assert out["prediction"].tolist() == shuffled["outcome"].tolist()
    assert ((out["probability_01"] > out["probability_02"]) == (out["prediction"] == "01")).all()
    chances = out[["probability_01", "probability_02"]]
    np.testing.assert_allclose(out["total_uncertainty"], -(chances * np.log(chances)).sum(axis=1), atol=1e-5)

    data = read_for_model(load("model"))
    assert data.y.tolist() == patients["outcome"].tolist()
    assert data.domains.tolist() == patients["site"].tolist()
    unlabelled = read_for_model(load("model"), "new.csv")
    assert (len(unlabelled.X), unlabelled.y, unlabelled.domains) == (180, None, None)


def test_a_shortcut_is_cut(cgu):
    table = simulate_table(0, rows=1500, n_noise=0)
    pd.DataFrame(table.x).add_prefix("x").assign(y=table.y, site=table.domain).to_parquet("data.parquet")
    options = "--target y --domain site --holdout 2 --set align=true cut=evidence --out model"
    said = cgu(f"fit data.parquet {options}")
    data = read_for_model(model := load("model"))
    assert "A shortcut was found and cut." in said
    assert f"Cut: “{model.cut_columns_[0]}”." in said
    # The shortcut flips in the last domain, where a model that used it would be worse than chance.
    assert model.score(data.X[data.domains == "2"], data.y[data.domains == "2"]) > 0.7


def test_too_few_rows_are_reported_once(cgu, patients):
    patients[:30].to_csv("patients.csv", index=False)
    assert cgu(FIT, "--set", "cut=evidence").count("too few to tell") == 1


def test_several_targets_in_their_own_units_and_in_many_blocks(cgu, patients, monkeypatch):
    said = cgu("fit patients.csv --target pressure,balance --domain site --ignore outcome --out model")
    assert "regression" in said and "'id' is an ID" in said
    patients.to_parquet("new.parquet")
    monkeypatch.setattr(sources, "PARQUET_CELLS", 100)
    cgu("predict model new.parquet --level 0.5 --out out.csv")
    out = predictions()
    lower, _ = load("model").predict_interval(patients, level=0.5)
    for index, name in enumerate(["pressure", "balance"]):
        assert (out[f"prediction_{name}"] - patients[name]).abs().mean() < 0.15 * patients[name].std()
        np.testing.assert_allclose(out[f"lower_{name}"], lower[:, index], atol=1e-3)


def test_a_spreadsheet_export_gives_the_same_predictions(cgu, patients):
    cgu(FIT)
    clean = cgu("predict model patients.csv")
    text = patients.iloc[:, ::-1].rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    Path("patients.csv").write_text(f"Ward export\n\n{text}\n;;;;;;\n", encoding="utf-16")
    cgu(FIT)
    assert cgu("predict model patients.csv") == clean.replace("column 'site'", "column 'SITE'")


def test_the_task_can_be_overridden(cgu, patients):
    assert "Task: regression\n" in cgu(FIT, "--task", "regression")
    assert load("model").predict(patients).mean() == pytest.approx(
        patients["outcome"].astype(int).mean(), abs=0.1
    )


def test_gaps_rare_classes_and_tiny_domains_are_explained(cgu, patients):
    patients.loc[4, "outcome"], patients.loc[5, "outcome"], patients.loc[6, "site"] = None, "03", "tiny"
    patients.to_csv("patients.csv", index=False)
    said = cgu(FIT)
    assert "1 row(s) with no 'outcome', from patients.csv, line 6" in said
    assert "'03' has 1" in said and "'tiny' has 1" in said
    assert "none will be found or cut" in cgu("fit patients.csv --target outcome --ignore site --out model")


def test_a_label_that_one_site_has_is_named_once(cgu, patients):
    patients["outcome"] = (patients["Dose mg"] > 0).astype(int).mask(patients.index % 9 == 0, -1)
    patients.to_csv("patients.csv", index=False)
    assert cgu(FIT).count("only one domain: -1 in '007'") == 1


def test_an_ignored_column_may_be_absent_from_some_site_files(cgu, patients):
    for site, rows in patients.groupby("site"):
        rows.drop(columns=["site", "balance"] if site == "007" else "site").to_csv(
            f"at{site}.csv", index=False
        )
    assert "at007 (60)" in cgu("fit at*.csv --target outcome --ignore id balance --out model")


def test_the_partitions_of_a_parquet_folder_are_its_sites(cgu, patients):
    for half in (patients[:90], patients[90:]):
        half.drop(columns=["id", "balance"]).to_parquet("study", partition_cols=["site"])
    for option in ("", "--domain site"):
        said = cgu(f"fit study --target outcome {option} --out model")
        assert "Domains: 007 (60), 010 (60), 020 (60)" in said and "site" not in load("model").encoder_.kinds
    said = cgu("predict model study --keep site --adapt --out out.csv")
    assert "All rows are from training domains" in said and "Site '010' (60 rows)" in said
    assert predictions()["site"].value_counts().tolist() == [60] * 3
    assert (
        "020 " in cgu("compare study --target outcome --jobs 1 --folds 2 --set", *QUICK).split("Accuracy")[1]
    )


@pytest.mark.parametrize("dressed", ["<{}", "{} mg", "{}%"])
def test_a_target_that_is_mostly_digits_is_never_classes(cgu, patients, dressed):
    patients["pressure"] = [
        dressed.format(value) if value < 110 else str(value) for value in patients["pressure"]
    ]
    patients.to_csv("patients.csv", index=False)
    assert "in column 'pressure' is not a number" in cgu(
        "fit patients.csv --target pressure --out model", status=1
    )
    with pytest.raises(InputError, match="in column 'pressure' is not a number"):
        compare(patients, target="pressure", domain="site")
    with pytest.raises(InputError, match="is not a number"):
        compare(patients[["Dose mg"]], patients["pressure"].tolist(), patients["site"])


def test_an_input_never_stands_for_a_target_of_a_like_name(cgu, patients):
    table = patients[["site"]].assign(T1=patients["Dose mg"], **{"T-1": patients["pressure"]})
    table.to_csv("patients.csv", index=False)
    table.drop(columns="T-1").to_csv("new.csv", index=False)
    cgu("fit patients.csv --target T-1 --domain site --out model")
    assert read_for_model(load("model"), "new.csv").y is None


def test_formulas_in_labels_and_kept_columns_stay_text(cgu, patients):
    patients["outcome"] = patients["outcome"].map({"01": "=1+1", "02": "-ve"})
    patients.assign(**{"@note": "-2+3"}).to_csv("patients.csv", index=False)
    cgu(FIT)
    cgu("predict model patients.csv --keep @note --out out.csv")
    assert set(predictions()["prediction"]) == {"'=1+1", "'-ve"}
    assert set(predictions()["'@note"]) == {"'-2+3"}


@pytest.mark.parametrize("text", ["-3.5", "-1e-05", "+90%", "-", "+/-", "A+", "a=b", "007"])
def test_ordinary_labels_are_left_alone(text):
    assert as_text(text) == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target outcom", "Did you mean 'outcome'?"),
        ("--domain site", "Name the column to predict"),
        ("--target outcome --domain id", "not an ID"),
        ("--target id --task classification", "A class has many rows"),
        ("--target outcome --domain outcome", "only one of"),
        ("--target sex --task regression", "regression needs numbers"),
        ("--target sex pressure", "one model for each target"),
        ("--target outcome --domain site --holdout 021", "no domain '021'"),
        ("--target outcome --domain site --holdout 7 10 20", "Leave at least one"),
        ("--target outcome --holdout 7", "name the column of domains"),
        ("--target outcome --set n_graph=3", "Did you mean 'n_graphs'?"),
        ("--target outcome --set lr=fast", "must be a number"),
        ("--target outcome --method CMBR", "Did you mean 'CMBRL'?"),
        ("--target outcome --seed -1", "--seed must be"),
        ("--target outcome --images frozen", "names images"),
        ("--target outcome --out patients.csv", "is an input"),
        ("--target outcome --out .", "is a folder"),
    ],
)
def test_a_refused_fit_names_the_cause_and_spares_the_earlier_model(cgu, patients, options, message):
    Path("model").write_bytes(earlier := (MODELS / "cmbrl" / "model.cgu").read_bytes())
    assert message in cgu(f"fit patients.csv --out model {options}", status=1)
    assert Path("model").read_bytes() == earlier


def test_a_failed_prediction_spares_the_earlier_output(cgu, patients, monkeypatch):
    cgu(FIT)
    cgu("predict model patients.csv --out out.csv")
    earlier = Path("out.csv").read_text()
    patients.loc[179, "Dose mg"] = np.inf
    patients.to_parquet("new.parquet")
    monkeypatch.setattr(sources, "PARQUET_CELLS", 100)
    assert "row 180" in cgu("predict model new.parquet --out out.csv", status=1)
    assert "damaged" in cgu("predict patients.csv new.parquet --out out.csv", status=1)
    Path("photos").mkdir()
    assert "fitted on a table" in cgu("predict model photos --out out.csv", status=1)
    assert "is an input" in cgu("predict model . --out out.csv", status=1)
    assert Path("out.csv").read_text() == earlier
    assert not list(Path().glob(".*"))


@pytest.mark.filterwarnings("ignore")
def test_models_from_python(cgu, patients):
    model = CGUBayesClassifier(steps=3, head_steps=1, sampler_effort=0.01, n_graphs=1, verbose=False)
    model.fit(patients[["Dose mg"]], patients["outcome"]).save("model")
    cgu("predict model patients.csv --out out.csv")
    assert predictions()["prediction"].tolist() == model.predict(patients).tolist()
    model.fit(patients[["Dose mg"]].to_numpy(), patients["outcome"]).save("model")
    assert "trained on arrays" in cgu("predict model patients.csv", status=1)


def test_a_command_leaves_the_callers_warnings_as_they_were(cgu):
    before = warnings.formatwarning
    cgu("predict absent.pt absent.csv --out scores.csv", status=1)
    assert warnings.formatwarning is before
