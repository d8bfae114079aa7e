"""`cgu adapt` and `cgu predict --adapt`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cgu_domainbed import load
from cgu_domainbed.cli import main
from cgu_domainbed.data.tables import TableFormat, sources
from cgu_domainbed.userdata import adapting
from cgu_domainbed.userdata.predictions import Predictions
from cgu_domainbed.userdata.reader import Reader
from tests.release.make_models import MODELS
from tests.userdata.conftest import QUICK

INPUTS = ["dose", "marker"]


def simulated(links, size, seed):
    """The dose alone gets 75% of the outcomes right. The marker follows the target by each site's link."""
    rng = np.random.default_rng(seed)
    site = rng.permutation(np.repeat(list(links), size))
    dose, noise, error = rng.normal(size=(3, len(site)))
    level, link = dose + noise, np.array([links[name] for name in site])
    columns = {"dose": dose, "marker": link * (np.sign(level) + level / 2) + 0.4 * error, "level": level}
    frame = pd.DataFrame(columns).round(4)
    return frame.assign(id=range(len(site)), site=site, outcome=np.where(level > 0, "ill", "well"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapt")
    simulated({"a": 1, "b": 0.5}, 400, seed=0).to_csv(folder / "t.csv", index=False)
    settings = [setting for setting in QUICK if setting != "cut=none"]
    for target, other in (("outcome", "level"), ("level", "outcome")):
        options = f"--target {target} --ignore id {other} --domain site --shortcuts marker".split()
        assert (
            main(["fit", str(folder / "t.csv"), *options, "--out", str(folder / target), "--set", *settings])
            == 0
        )
    return folder


@pytest.fixture
def new(cgu, models):
    """new.csv mixes two sites whose markers point opposite ways. The models lie beside it."""
    for name in ("outcome", "level"):
        shutil.copy(models / name, name)
    rows = simulated({"Leeds": 1, "York": -1}, 300, seed=1)
    rows.to_csv("new.csv", index=False)
    return rows


def predicted(cgu, words):
    said = cgu(f"predict {words} --out out.csv")
    return pd.read_csv("out.csv"), said


def test_each_site_gets_its_own_link(cgu, new, monkeypatch):
    plain, said = predicted(cgu, "outcome new.csv --keep id")
    assert "adapt" not in said.lower()
    new.to_parquet("new.parquet")
    monkeypatch.setattr(sources, "PARQUET_CELLS", 700)
    monkeypatch.setattr(adapting, "MOST_CELLS", 700)
    out, said = predicted(cgu, "outcome new.parquet --keep id --adapt")
    assert list(out) == list(plain) and out["id"].tolist() == new["id"].tolist()
    assert (plain["prediction"] == new["outcome"]).mean() < 0.8
    for site, rows in new.groupby("site"):
        assert (out["prediction"][rows.index] == rows["outcome"]).mean() > 0.95
        expected = load("outcome").adapt(rows[INPUTS]).predict_proba(rows)[:, 0]
        np.testing.assert_allclose(out["probability_ill"][rows.index], expected, atol=1e-6)
        assert f"Site {site!r} (300 rows): The shortcuts' link to the target was learnt again" in said


def test_quantities_and_their_intervals(cgu, new):
    out, _ = predicted(cgu, "level new.csv --adapt")
    assert (out["prediction"] - new["level"]).std() < 0.75  # The dose alone leaves 1.
    york = new[new["site"] == "York"]
    expected = load("level").adapt(york[INPUTS]).predict_interval(york, new_domain=True)
    np.testing.assert_allclose(out.loc[york.index, ["lower", "upper"]].T, expected, atol=1e-4)
    assert "has no classes" in cgu("predict level new.csv --adapt --class-frequencies", status=1)


def test_an_adapted_model_serves_other_rows_of_its_site(cgu, new):
    assert "Site 'York' (300 rows): The shortcuts' link" in cgu(
        "adapt outcome new.csv --site york --out york"
    )
    source = {"path": str(Path("new.csv").absolute()), "site": "York"}
    assert load("york").metadata_ == load("outcome").metadata_ | {"adapted_on": source}
    later = simulated({"York": -1}, 300, seed=2)
    later.to_csv("later.csv", index=False)
    out, said = predicted(cgu, "york later.csv")
    assert (out["prediction"] == later["outcome"]).mean() > 0.95
    assert "This model is adapted to site 'York' of " in said


def test_adapting_again_starts_from_the_original(cgu, new):
    cgu("adapt outcome new.csv --site York --out york")
    cgu("adapt outcome new.csv --site Leeds --out once")
    assert "is set aside" in cgu("adapt york new.csv --site Leeds --out twice")
    assert Path("once").read_bytes() == Path("twice").read_bytes()
    model = load("york")
    before = model.predict_proba(new)
    (again,), (fresh,) = (
        Predictions(Reader(some, Path("new.csv"), TableFormat()), adapt=True)
        for some in (model, load("outcome"))
    )
    assert again.equals(fresh) and (model.predict_proba(new) == before).all()


def test_targets_change_nothing(cgu, new):
    new.drop(columns="outcome").to_csv("new.csv", index=False)
    without, said = predicted(cgu, "outcome new.csv --adapt")
    assert "no labels" not in said
    new.assign(outcome=["", "ill", "?!"] * 200).to_csv("new.csv", index=False)
    out, said = predicted(cgu, "outcome new.csv --adapt")
    assert out.equals(without) and said.count("ignores the target: 'outcome'") == 1
    said = cgu("adapt outcome new.csv --site York --out york")
    assert "ignores the target" in said and "from 300 unlabelled rows" in said


def test_several_sites_are_not_pooled(cgu, new):
    said = cgu("adapt outcome new.csv --out model", status=1)
    assert all(words in said for words in ("'Leeds' (300", "'York' (300", "--site NAME", "predict --adapt"))
    assert "Did you mean 'York'?" in cgu("adapt outcome new.csv --site Yrok --out model", status=1)
    assert not Path("model").exists()


def test_blank_and_absent_sites(cgu, new):
    named, _ = predicted(cgu, "outcome new.csv --adapt")
    new.replace({"York": ""}).to_csv("blank.csv", index=False)
    out, said = predicted(cgu, "outcome blank.csv --adapt")
    assert out.equals(named) and "Site (blank) (300 rows)" in said
    cgu("adapt outcome blank.csv --out blank --site", "")
    new.loc[new["site"] == "York", INPUTS].to_csv("york.csv", index=False, sep=";", decimal=",")
    assert "All rows as one site (300 rows)" in cgu("adapt outcome york.csv --decimal , --out york")
    assert load("york").metadata_["adapted_on"]["site"] is None
    assert (load("york").predict_proba(new) == load("blank").predict_proba(new)).all()
    assert "has no column 'site'" in cgu("adapt outcome york.csv --site York --out york", status=1)


def test_too_few_rows_change_no_prediction(cgu, new):
    new.assign(site="Hull")[:5].to_csv("few.csv", index=False)
    said = cgu("adapt outcome few.csv --out model")
    assert said.count("too few") == 1 and "No prediction changes" in said
    assert (load("model").predict_proba(new) == load("outcome").predict_proba(new)).all()


def test_class_frequencies(cgu, new):
    rows = simulated({"Hull": 0}, 2000, seed=3)
    rows = rows[(rows["outcome"] == "ill") | (rows["id"] % 9 == 0)]
    rows.to_csv("hull.csv", index=False)
    assert "class frequencies" in cgu("adapt outcome hull.csv --class-frequencies --out hull")
    out, _ = predicted(cgu, "outcome hull.csv --adapt --class-frequencies")
    assert out["probability_ill"].mean() == pytest.approx(0.9, abs=0.07)
    np.testing.assert_allclose(out["probability_ill"], load("hull").predict_proba(rows)[:, 0], atol=1e-6)
    assert "Add --adapt" in cgu("predict outcome hull.csv --class-frequencies", status=1)


def test_each_of_many_sites_gets_a_line_and_too_many_are_refused(cgu, new):
    new.assign(site=new["site"].where(new["id"] >= 20, new["id"] % 10)).to_csv("many.csv", index=False)
    _, said = predicted(cgu, "outcome many.csv --adapt")
    assert "Site '0' (2 rows)" in said and said.count("too few") == 10
    new.assign(site=new["id"]).to_csv("ids.csv", index=False)
    assert "over 100 sites" in cgu("predict outcome ids.csv --adapt", status=1)
    assert "Site '599' (1 row)" in cgu("adapt outcome ids.csv --site 599 --out model")


def test_a_large_site_is_sampled_from_end_to_end(new, monkeypatch):
    new.assign(dose=new["id"], site=["x", "x", "y"] * 200).to_parquet(data := Path("new.parquet"))
    monkeypatch.setattr(sources, "PARQUET_CELLS", 100)
    monkeypatch.setattr(adapting, "MOST_ROWS", 50)
    reader = Reader(load("outcome"), data, TableFormat())
    samples = dict(adapting.samples(reader, adapting.find_sites(reader)))
    assert [(sample["dose"] // 12).tolist() for sample in samples.values()] == [list(range(50))] * 2
    assert set(samples["x"]["dose"] % 3) == {0, 1} and set(samples["y"]["dose"] % 3) == {2}


@pytest.mark.parametrize("out", ["outcome", "new.csv", "other.csv", "scan.png"])
def test_out_spares_the_model_and_the_data(cgu, new, out):
    Path(out).touch()
    before = Path(out).read_bytes()
    assert out in cgu(f"adapt outcome new.csv --site York --out {out}", status=1)
    assert Path(out).read_bytes() == before


def test_a_model_of_the_earlier_release(cgu):
    old = MODELS / "frame"
    cgu(f"adapt {old / 'model.cgu'} {old / 'inputs.csv'} --out model")
    out, said = predicted(cgu, f"model {old / 'inputs.csv'}")
    assert "This model is adapted" in said
    assert out.equals(predicted(cgu, f"{old / 'model.cgu'} {old / 'inputs.csv'} --adapt")[0])


def test_images_by_their_folders_or_their_table(cgu, scans):
    scans.to_csv("list.csv", index=False)
    cgu("fit list.csv --target shade --domain site --set steps=20 n_latents=3 encoder_width=16 --out model")
    for data in ("scans", "list.csv"):
        assert "holds 3 sites" in cgu(f"adapt model {data} --out west", status=1)
        said = cgu(f"adapt model {data} --site west --out west")
        assert "Site 'west' (24 rows)" in said and said.count("uses no labels") == 1

    # Frequencies are learnt even with nothing cut, so they show which images each site was given.
    for index in range(40):
        shutil.copy(scans["file"][index % 12], f"scans/east/dark/copy{index}.png")
    shutil.rmtree("scans/east/light")
    out, _ = predicted(cgu, "model scans --adapt --class-frequencies")
    pixels = np.stack([np.asarray(Image.open(f"scans/{name}"))[None] for name in out["image"]])
    east, model = out["image"].str.startswith("east").to_numpy(), load("model")
    expected = model.predict_proba(pixels)
    adapted = model.adapt(pixels[east], class_frequencies=True).predict_proba(pixels[east])
    assert not np.allclose(adapted, expected[east], rtol=1e-3, atol=0)
    expected[east] = adapted
    np.testing.assert_allclose(out[["probability_dark", "probability_light"]], expected, rtol=1e-3)

    # Classes are not sites, even with folders inside them.
    shutil.copytree("scans/north", "deep/dark/batch/more")
    shutil.copytree("scans/north", "deep/light/batch/more")
    for data, site in {"deep": None, "scans/west": "west", "scans/west/dark": "west"}.items():
        adapted, _ = adapting.adapt_to_one(Reader(model, Path(data), TableFormat()), None, False)
        assert adapted.metadata_["adapted_on"]["site"] == site
    for site in ("north", "west"):
        shutil.copytree(f"scans/{site}/dark", f"flat/{site}")
    assert "All rows as one site (24 rows)" in cgu("adapt model flat --out adapted")
