"""`cgu predict`'s flags, sets and summary, and the domain that it calibrates each row for."""

import csv
import io
import warnings

import numpy as np
import pandas as pd
import pytest

from cgu_domainbed import load
from cgu_domainbed.cli import main
from cgu_domainbed.data.tables import TableFormat, sources
from cgu_domainbed.spreadsheet_cells import as_text, joined
from cgu_domainbed.userdata.labels import spelt_as
from cgu_domainbed.userdata.predictions import Predictions
from cgu_domainbed.userdata.reader import Reader
from tests.release.make_models import MODELS
from tests.userdata.conftest import QUICK

ODD = "=dose; mg"
UNCERTAINTY = ["total_uncertainty", "aleatoric_uncertainty", "epistemic_uncertainty"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each site has its own offset, so a new one has larger errors. Site 4 is held out."""
    folder, rng = tmp_path_factory.mktemp("sites"), np.random.default_rng(0)
    site, dose, age = np.arange(600) % 4 + 1, rng.normal(size=600), rng.normal(size=600)
    y = 2 * dose + age + 3 * site + 0.1 * rng.normal(size=600)
    grade = np.where(y > np.median(y), "=high", "low; mild")
    frame = pd.DataFrame({ODD: dose, "age": age, "Site ID": site, "y": y, "grade": grade})
    frame.round(3).to_csv(folder / "t.csv", index=False)
    for target, other in (("y", "grade"), ("grade", "y")):
        options = ["--target", target, "--ignore", other, "--domain", "Site ID", "--holdout", "4"]
        assert (
            main(["fit", str(folder / "t.csv"), *options, "--out", str(folder / target), "--set", *QUICK])
            == 0
        )
    return folder


@pytest.fixture
def rows(folder):
    return pd.read_csv(folder / "t.csv")[:40]


@pytest.fixture
def predict(cgu, folder):
    def run(target, rows, *options):
        rows.to_csv("new.csv", index=False)
        said = cgu(f"predict {folder / target} new.csv --out out.csv", *options)
        return pd.read_csv("out.csv", keep_default_na=False), said

    return run


def split(cell):
    return next(csv.reader([cell], delimiter=";", skipinitialspace=True))


def are_wide(out, folder, rows):
    usual, wide = (load(folder / "y").predict_interval(rows, new_domain=new)[1] for new in (False, True))
    assert (wide > usual + 0.01).all()
    is_wide = np.isclose(out["upper"], wide, atol=1e-4)
    np.testing.assert_allclose(out["upper"][~is_wide], usual[~is_wide], atol=1e-4)
    return is_wide.tolist()


def test_shifted_columns_are_flagged_and_summed_up_once(cgu, folder, rows, monkeypatch):
    rows[[ODD, "age"]] = rows[[ODD, "age"]].clip(-2, 2)
    rows.loc[::4, ODD] += 20
    rows.loc[[0, 1], "age"] -= 50
    rows.to_parquet("new.parquet")
    monkeypatch.setattr(sources, "PARQUET_CELLS", 30)
    said = cgu(f"predict {folder / 'y'} new.parquet --out out.csv")
    out = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert list(out) == ["prediction", "lower", "upper", *UNCERTAINTY, "unfamiliar", "unfamiliar_columns"]
    assert out["unfamiliar"].tolist() == [
        "true" if row % 4 == 0 or row == 1 else "false" for row in range(40)
    ]
    assert [split(cell) for cell in out["unfamiliar_columns"][:5]] == [
        ["age", f"'{ODD}"],
        ["age"],
        [],
        [],
        [f"'{ODD}"],
    ]
    assert f"Unfamiliar rows: 11 of 40 (27.5%).\nColumns at fault: '{ODD}' (10), 'age' (2)." in said
    assert "new domain: 10 of 40 (25.0%), where column 'Site ID' is '4' " in said
    assert "training range" not in said
    assert said.count("would run as a formula") == 1


def test_the_summary_stays_out_of_the_csv(folder, capsys):
    assert main(["predict", str(folder / "y"), str(folder / "t.csv")]) == 0
    out, err = capsys.readouterr()
    assert pd.read_csv(io.StringIO(out))["prediction"].astype(float).count() == 600 == out.count("\n") - 1
    assert err.startswith("Unfamiliar rows: ")


def test_each_row_is_calibrated_for_its_own_domain(predict, folder, rows):
    labels = {
        "1": False,
        "2.0": False,
        " 3 ": False,
        "01": False,
        "4": True,
        "": True,
        "Leeds": True,
        "1.5": True,
    }
    rows = rows[:8].drop(columns="Site ID").assign(site_id=list(labels))
    out, said = predict("y", rows)
    assert are_wide(out, folder, rows) == list(labels.values())
    assert "4 of 8 (50.0%), where column 'site_id' is '4', blank, 'Leeds', '1.5'" in said
    assert "All rows are from training domains" in predict("y", rows[:4], "--keep", "SITE ID")[1]
    for choice in ("new", "training"):
        out, said = predict("y", rows, "--domain-is", choice)
        assert set(are_wide(out, folder, rows)) == {choice == "new"}
        assert f"All rows got the intervals of a {choice} domain" in said
    for unknown in (rows.drop(columns="site_id"), rows.assign(site_id=None)):
        assert all(are_wide(predict("y", unknown)[0], folder, rows))


def test_sets_hold_the_labels_as_text(predict, folder, rows):
    out, _ = predict("grade", rows, "--level", "0.8")
    assert list(out)[3:] == [*UNCERTAINTY, "unfamiliar", "unfamiliar_columns", "prediction_set"]
    usual, wide = (load(folder / "grade").predict_set(rows, 0.8, new) for new in (False, True))
    assert (usual != wide).any()
    members, names = np.where(rows[["Site ID"]] == 4, wide, usual), np.array(["'=high", "low; mild"])
    assert [split(cell) for cell in out["prediction_set"]] == [names[row].tolist() for row in members]


def test_a_list_of_signed_labels_is_left_alone():
    assert as_text(joined([-1, 1, "+2"])) == "-1; 1; +2"
    with pytest.warns(UserWarning, match="formula"):
        assert as_text("-1; SUM(A1)") == "'-1; SUM(A1)"


def test_kept_columns_keep_their_names(predict, rows):
    mine = {"unfamiliar": "a", "cgu_unfamiliar": "b", "prediction_set": "c"}
    out, said = predict("grade", rows.assign(**mine), "--keep", *mine)
    assert out.iloc[0, :3].to_dict() == mine
    assert list(out)[-3:] == ["cgu_cgu_unfamiliar", "unfamiliar_columns", "cgu_prediction_set"]
    assert "the model's is 'cgu_prediction_set'" in said


def test_one_training_domain(cgu, folder, rows):
    cgu(f"fit {folder / 't.csv'} --target y --ignore grade --domain site_id --holdout 2 3 4 --out model")
    said = cgu(f"predict model {folder / 't.csv'} --out out.csv")
    assert said.count("and not a new domain, as the model had one domain") == 1
    np.testing.assert_allclose(
        pd.read_csv("out.csv")["upper"][:40], load("model").predict_interval(rows)[1], atol=1e-4
    )
    assert "cannot be calibrated" in cgu(f"predict model {folder / 't.csv'} --domain-is new", status=1)


@pytest.mark.parametrize("choice", ["auto", "new"])
def test_a_model_of_the_earlier_release(cgu, choice):
    old = MODELS / "frame"
    said = cgu(f"predict {old / 'model.cgu'} {old / 'inputs.csv'} --out out.csv --domain-is {choice}")
    assert list(pd.read_csv("out.csv"))[3:] == [*UNCERTAINTY, "prediction_set"]
    assert "cannot flag unfamiliar rows" in said
    assert said.count("left-out domains") == 1


def test_far_rows_are_counted_where_no_flag_tells_of_them(cgu, folder, rows):
    model = load(folder / "y")
    model.learner_.model.familiarity.limits.fill_(np.inf)
    model.save("model")
    rows.loc[:2, "age"] = 100
    rows.to_csv("new.csv", index=False)
    said = cgu("predict model new.csv")
    assert said.count("outside the training range") == 1
    assert "range: 3 of 40" in said


def test_extreme_inputs_leave_intervals_open(folder, rows, tmp_path):
    rows[:4].assign(age=[1e30, -1e30, 1e12, 1e6]).to_csv(tmp_path / "new.csv", index=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (out,) = Predictions(Reader(load(folder / "y"), tmp_path / "new.csv", TableFormat()), level=1e-12)
    assert (out["lower"] < out["upper"]).all()


def test_labels_and_headers_that_look_alike(cgu, folder, predict, rows):
    meant = spelt_as(["007", "7", "07", "", "LEEDS"], ["007", "Leeds", "7"])
    assert meant.tolist() == ["007", "7", "07", "", "Leeds"]
    assert "where column 'Site ID' is '4'" in predict("y", rows.assign(site_id="other"))[1]
    rows.rename(columns={"Site ID": "SITE ID"}).assign(site_id=1).to_csv("new.csv", index=False)
    assert "several columns like" in cgu(f"predict {folder / 'y'} new.csv", status=1)


def test_images_by_their_folders_or_their_table(cgu, scans):
    small = "--holdout west --set steps=20 n_latents=3 encoder_width=16 --out model"
    cgu(f"fit scans {small}")
    assert "24 of 72 (33.3%), where the domain folder is 'west'" in cgu("predict model scans --out out.csv")
    assert list(pd.read_csv("out.csv"))[-2:] == ["unfamiliar", "prediction_set"]
    for level in ("scans/east", "scans/east/dark", "scans/east/dark/01.png"):
        assert "All rows are from training domains" in cgu(f"predict model {level}")
    scans.to_csv("list.csv", index=False)
    assert "all, as their domains are not known" in cgu("predict model list.csv")
    cgu(f"fit list.csv --target level --domain site {small}")
    assert "24 of 72 (33.3%), where column 'site' is 'west'" in cgu("predict model list.csv")
