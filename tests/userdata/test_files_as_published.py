"""Site files, missing marks and row counters give the same data as one clean table."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cgu_domainbed import load
from cgu_domainbed.cli import main
from cgu_domainbed.data.encoding import TableEncoder
from cgu_domainbed.data.tables import TableFormat, locate, read_table, stream_table
from cgu_domainbed.errors import InputError
from cgu_domainbed.userdata import read_for_model
from cgu_domainbed.userdata.labelled import read_labelled
from cgu_domainbed.userdata.source import Source

SITES = ["bern", "oslo", "rome"]
QUICK = ["--set", "steps=30", "n_graphs=2", "head_steps=10", "sampler_effort=0.05"]


@pytest.fixture
def study():
    random = np.random.default_rng(0)
    marker = random.normal(size=120).round(2)
    return pd.DataFrame(
        {
            "site": np.repeat(SITES, 40),
            "age": random.integers(20, 90, 120),
            "marker": marker,
            "smoker": random.choice(["never", "once", "daily"], 120),
            "outcome": np.where(marker + random.normal(size=120) > 0, "case", "control"),
        }
    )


def labelled(path, domain="site", **options):
    return read_labelled(Source(data=path, target=["outcome"], domain=domain, **options), {})


def write_sites(study, folder, suffix=".csv", **options):
    folder.mkdir(exist_ok=True)
    for site, rows in study.groupby("site"):
        rows.drop(columns="site").to_csv(folder / f"{site}{suffix}", index=False, **options)
    return folder


def assert_same(data, clean):
    pd.testing.assert_frame_equal(data.table.reset_index(drop=True), clean.table.reset_index(drop=True))
    assert (data.y.tolist(), data.domains.tolist()) == (clean.y.tolist(), clean.domains.tolist())


def test_site_files_are_stacked_however_each_was_saved(study, tmp_path):
    study.to_csv(tmp_path / "clean.csv", index=False)
    folder = write_sites(study, tmp_path / "sites")
    oslo = study.query("site == 'oslo'").drop(columns="site")
    oslo.iloc[:, ::-1].rename(columns=str.upper).to_csv(
        folder / "oslo.csv", sep=";", decimal=",", index=False
    )
    (folder / "README.txt").write_text("Three sites.")
    (folder / ".~lock.bern.csv").write_text("x")
    for data, domain in ((folder, None), (folder / "*.csv", "File")):
        found = labelled(data, domain)
        assert_same(found, labelled(tmp_path / "clean.csv"))
    assert locate(found.table, 41) == f"{folder / 'oslo.csv'}, line 3"


def test_site_files_whose_columns_differ_are_refused(study, tmp_path):
    folder = write_sites(study, tmp_path)
    pd.read_csv(folder / "oslo.csv").drop(columns="age").to_csv(folder / "oslo.csv", index=False)
    with pytest.raises(InputError, match=r"oslo\.csv has no column 'age', which .*bern\.csv has"):
        read_table(folder)
    with pytest.raises(InputError, match=r"oslo\.csv has no column 'age'"):
        next(stream_table(folder, {"age": "number"}))
    assert len(read_table(folder, ignore=["age"])) == 120


def test_a_column_has_one_kind_in_all_site_files(tmp_path):
    (tmp_path / "a.csv").write_text("kids,ward,dose\n" + "".join(f"{n % 3},,{n}\n" for n in range(30)))
    (tmp_path / "b.csv").write_text("kids,ward,dose\n3+,east,5 mg\n3+,,6\n")
    with pytest.raises(InputError, match=r"b\.csv, line 2: '5 mg' in column 'dose'"):
        read_table(tmp_path)
    frame = read_table(tmp_path, ignore=["dose"])
    assert list(frame["kids"].cat.categories) == ["0", "1", "2", "3+"]
    assert frame["ward"].dropna().tolist() == ["east"]


def test_a_code_is_one_category_however_each_site_wrote_it(tmp_path):
    (tmp_path / "a.csv").write_text("thal,version\n7.0,1.0\n6.0,1.1\n")
    (tmp_path / "b.csv").write_text("thal,version\n7,1.0\n3,1.10\n")
    frame = read_table(tmp_path, categorical=["thal", "version"])
    assert frame.to_dict("list") == {"thal": ["7", "6", "7", "3"], "version": ["1.0", "1.1", "1.0", "1.10"]}


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    for site in "ab":
        (tmp_path / site).mkdir()
        (tmp_path / site / "data.csv").write_text("x,y\n1,2\n")
    assert read_table(tmp_path / "*" / "data.csv", categorical=["file"])["file"].tolist() == [
        "a/data.csv",
        "b/data.csv",
    ]


def test_headerless_site_files_go_through_fit_and_predict(study, tmp_path, capsys):
    folder, model = write_sites(study, tmp_path / "sites", ".data", header=False), tmp_path / "model.cgu"
    files = [str(folder / f"{site}.data") for site in SITES[:2]]
    fit = ["fit", *files, "--target", "outcome", "--columns", "age,marker,smoker,outcome", *QUICK]
    assert main([*fit, "--out", files[0]]) == 1
    assert "would overwrite" in capsys.readouterr().err
    assert main([*fit, "--out", str(model)]) == 0
    assert load(model).domains_.tolist() == SITES[:2]
    assert read_for_model(load(model)).domains.tolist() == study["site"][:80].tolist()

    assert (
        main(["predict", str(model), str(folder), "--keep", "file", "--out", str(tmp_path / "out.csv")]) == 0
    )
    written = pd.read_csv(tmp_path / "out.csv")
    assert written["file"].tolist() == study["site"].tolist()
    np.testing.assert_allclose(written["probability_case"], load(model).predict_proba(study)[:, 0], atol=1e-4)

    gaps = study.assign(smoker=study["smoker"].mask(study.index % 2 == 0))
    for name, mark in (("blank", ""), ("marked", "NA")):
        gaps.to_csv(path := tmp_path / f"{name}.csv", na_rep=mark, index=False)
        assert main(["predict", str(model), str(path), "--out", str(tmp_path / f"{name}.tsv")]) == 0
        assert read_for_model(load(model), path).X["smoker"].isna().sum() == 60
    assert (tmp_path / "blank.tsv").read_text() == (tmp_path / "marked.tsv").read_text()


@pytest.mark.filterwarnings("ignore:Left out", "ignore:Read as missing")
@pytest.mark.parametrize("mark", ["NA", ".", ".a", "?", " ", "#N/A", "#NULL!"])
@pytest.mark.parametrize("codes", [False, True])
def test_a_mark_in_any_column_is_a_missing_cell(study, tmp_path, mark, codes):
    if codes:
        study = study.assign(**{name: pd.factorize(study[name])[0] for name in ("site", "smoker", "outcome")})
    study = study.astype(object).mask(np.random.default_rng(1).random(study.shape) < 0.1)
    study.to_csv(tmp_path / "clean.csv", index=False)
    study.to_csv(tmp_path / "marked.csv", index=False, na_rep=mark)
    options = {"task": "classification", "categorical": ["smoker"]}
    data = labelled(tmp_path / "marked.csv", **options)
    assert_same(data, labelled(tmp_path / "clean.csv", **options))
    assert (len(set(data.y)), len(set(data.domains))) == (2, 3)


def test_na_stays_a_value_among_codes_or_on_request(study, tmp_path):
    study.replace({"bern": "NA", "oslo": "EU", "rome": "AS"}).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.warns(UserWarning, match="Read as a value: 'NA' in 'site'"):
        assert set(labelled(path).domains) == {"NA", "EU", "AS"}
    with pytest.warns(UserWarning, match="Left out 40 row"):
        assert set(labelled(path, format=TableFormat(missing=["NA"])).domains) == {"EU", "AS"}
    study.replace({"bern": "NA"}).to_csv(path, index=False)
    with pytest.warns(UserWarning, match="Read as a value"):
        assert "NA" in labelled(path, format=TableFormat(missing=[""])).domains


COUNTERS = {
    "rownames": np.arange(1, 121),
    "Lfd. Nr.": np.random.default_rng(0).permutation(140)[:120],
    "No": np.tile(np.arange(60) * 17 + 1, 2),
    "Unnamed: 0": np.random.default_rng(0).permutation(np.tile(np.arange(60), 2)),
    "序号": np.tile(np.arange(1, 41), 3),
    "car": [f"Mazda {number}" for number in range(120)],
}
MEASUREMENTS = {
    "hour": np.arange(120) % 24,
    "year": np.tile(np.arange(1980, 2020), 3),
    "NO": np.random.default_rng(0).integers(0, 90, 120),
    "income": np.random.default_rng(0).choice(10**5, 120, replace=False),
}


@pytest.mark.parametrize("name", COUNTERS | MEASUREMENTS)
def test_counters_are_left_out_with_a_note_and_measurements_are_not(study, tmp_path, name):
    study.insert(0, name, (COUNTERS | MEASUREMENTS)[name])
    study.to_csv(path := tmp_path / "study.csv", index=False)
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        used = TableEncoder().fit(labelled(path).table).kinds
    assert (name not in used) == any(name in str(note.message) for note in notes) == (name in COUNTERS)


def test_a_counter_that_is_a_known_cause_is_kept(study, tmp_path, capsys):
    study.assign(day=np.arange(120), visit=np.arange(120) % 40).to_csv(
        path := tmp_path / "a.csv", index=False
    )
    fit = ["fit", str(path), "--target=outcome", "--domain=site", "--out", str(tmp_path / "model"), *QUICK]
    with pytest.warns(UserWarning, match="Left out 'visit'"):
        assert main([*fit, "--causes", "day"]) == 0
    assert "Columns left out: 'visit' numbers" in capsys.readouterr().out
    assert load(tmp_path / "model").encoder_.kinds["day"] == "number"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", ["{site}/{split}/{label}", "{split}/{site}/{label}"])
def test_every_command_passes_over_a_level_of_splits(tmp_path, capsys, layout):
    root, model = tmp_path / "photos", str(tmp_path / "model")
    for site, split, label in itertools.product("ab", ("train", "val"), ("cat", "dog")):
        (folder := root / layout.format(site=site, split=split, label=label)).mkdir(parents=True)
        for shade in range(4):
            Image.new("L", (8, 8), shade + 100 * (label == "dog")).save(folder / f"{shade}.png")
    assert main(["fit", str(root), "--out", model, *QUICK]) == 0
    found = read_for_model(load(model))
    assert found.y.tolist() == [path.parent.name for path in found.paths]
    assert set(found.domains) == {"a", "b"}
    assert main(["predict", model, str(root), "--adapt", "--out", str(tmp_path / "out.csv")]) == 0
    said = capsys.readouterr().out
    assert "are from training domains" in said
    assert "Site 'b' (16 rows)" in said
