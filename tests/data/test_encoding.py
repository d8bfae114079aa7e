import datetime
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from cgu_domainbed.data.encoding import TableEncoder
from cgu_domainbed.data.numbers import dressed_number
from cgu_domainbed.data.tables import read_table, stream_table
from cgu_domainbed.errors import InputError

FRAME = pd.DataFrame({"Body mass": [1, 2, None, 9, 4, 2], "ward": ["b", "a", "a", "b", "z", None]})
MATRIX = [
    [1, 0, 0, 1, 0, 0],
    [2, 0, 1, 0, 0, 0],
    [2, 1, 1, 0, 0, 0],
    [9, 0, 0, 1, 0, 0],
    [4, 0, 0, 0, 1, 0],
    [2, 0, 0, 0, 0, 1],
]


def test_matrix_and_names():
    encoder = TableEncoder().fit(FRAME)
    assert encoder.transform(FRAME).tolist() == MATRIX
    assert encoder.transform(FRAME).dtype == np.float32
    assert encoder.feature_names[1:5] == ["Body mass is missing", "ward=a", "ward=b", "ward is rare"]
    assert encoder.source_columns == ["Body mass"] * 2 + ["ward"] * 4
    assert encoder.categories == {"ward": ["a", "b"]}


def test_a_saved_encoder_reads_reordered_and_respelt_columns():
    encoder = TableEncoder.from_dict(json.loads(json.dumps(TableEncoder().fit(FRAME).to_dict())))
    messy = pd.DataFrame({"WARD ": FRAME["ward"].str.upper(), "note": "x", "body_mass": FRAME["Body mass"]})
    assert encoder.transform(messy).tolist() == MATRIX


def test_unseen_values_are_pooled_or_explained():
    new = pd.DataFrame({"Body mass": [1], "ward": ["new"]})
    assert TableEncoder().fit(FRAME).transform(new).tolist() == [[1, 0, 0, 0, 1, 0]]
    with pytest.warns(UserWarning, match="'ward'.*'new'"):
        assert TableEncoder().fit(FRAME[:4]).transform(new).tolist() == [[1, 0, 0, 0]]


def test_columns_that_could_only_be_memorised_are_left_out_aloud():
    rows = np.arange(60)
    frame = pd.DataFrame(
        {
            "patientId": rows,
            "paid": rows**2 % 127,
            "name": [f"person {row}" for row in rows],
            "day": pd.date_range("2020-01-01", periods=30).repeat(2).astype(str),
            "stamp": pd.date_range("2020-01-01", periods=60),
            "blank": np.nan,
            "lists": [[row] for row in rows],
        }
    )
    with pytest.warns(UserWarning, match="'name' looks like an ID.*'day' holds dates"):
        encoder = TableEncoder().fit(frame)
    assert encoder.feature_names == ["paid"]
    assert set(encoder.left_out) == set(frame) - {"paid"}
    assert len(TableEncoder(["day"]).fit(frame[["day"]]).feature_names) == 30
    with pytest.raises(InputError, match="No column can be a feature"):
        TableEncoder().fit(frame[["name"]])


def test_a_frame_and_its_file_encode_alike(tmp_path):
    frame = pd.DataFrame({"flag": [True, False] * 2, "code": [7, None, 7, None], "x": [0.5, 1, 2, 3]})
    encoder = TableEncoder(["code"]).fit(frame)
    frame.to_csv(tmp_path / "table.csv", index=False)
    (chunk,) = stream_table(tmp_path / "table.csv", encoder.kinds)
    np.testing.assert_array_equal(encoder.transform(chunk), encoder.transform(frame))


def test_bad_input(tmp_path):
    encoder = TableEncoder().fit(FRAME)
    with pytest.raises(InputError, match="Did you mean 'wards'"):
        encoder.transform(FRAME.rename(columns={"ward": "wards"}))
    with pytest.raises(InputError, match="row 0: 'heavy'"):
        encoder.transform(FRAME.assign(**{"Body mass": "heavy"}))
    (tmp_path / "table.csv").write_text("x\n1\n\ninf\n")
    with pytest.raises(InputError, match="line 4: 'inf'"):
        TableEncoder().fit(read_table(tmp_path / "table.csv"))
    with pytest.raises(InputError, match="Upgrade"):
        TableEncoder.from_dict(encoder.to_dict() | {"version": 2})
    with pytest.raises(InputError, match="damaged"):
        TableEncoder.from_dict(encoder.to_dict() | {"columns": [{"kind": "number"}]})


def test_an_encoder_of_the_first_release_gives_the_same_matrix():
    columns = [
        {"kind": "number", "name": "Body mass", "median": 2.0, "flags_missing": True},
        {"kind": "text", "name": "ward", "levels": ["a", "b"], "pools_rare": True, "flags_missing": True},
    ]
    encoder = TableEncoder.from_dict({"version": 1, "categorical": [], "left_out": {}, "columns": columns})
    assert encoder.transform(FRAME).tolist() == MATRIX


FLAGS = {
    "bool": [True, False],
    "nullable": pd.array([True, False]),
    "int": [1, 0],
    "float": [1.0, 0.0],
    "text of floats": ["1.0", "0.0"],
    "python": ["True", "False"],
    "excel": ["TRUE", "FALSE"],
    "words": ["Yes", "no"],
    "categorical": pd.Categorical(["true", "false"]),
    "r": ["T", "F"],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fitted", FLAGS)
def test_a_flag_is_the_same_however_it_is_saved(fitted):
    frame = pd.DataFrame({"smokes": FLAGS[fitted]})
    encoder = TableEncoder.from_dict(TableEncoder().fit(frame).to_dict())
    yes, no = encoder.transform(frame).tolist()
    assert yes != no
    for cells in FLAGS.values():
        assert encoder.transform(pd.DataFrame({"smokes": cells})).tolist() == [yes, no]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "cells", [[7, -2, 1.5], ["007", "-2.0", "1.50"], pd.Categorical(["7,0", "-02", "+1,5"])], ids=str
)
def test_a_code_is_the_same_however_it_is_saved(cells):
    encoder = TableEncoder("code").fit(pd.DataFrame({"code": ["-2", "1.5", "7"]}))
    assert encoder.transform(pd.DataFrame({"code": cells})).tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("levels", "cell"), [(["0", "1", "2"], "NO"), (["F", "M"], "0"), (["07", "7"], "7.0"), (["1", "2"], "10")]
)
def test_an_ambiguous_spelling_is_not_guessed(levels, cell):
    encoder = TableEncoder().fit(pd.DataFrame({"code": levels}))
    with pytest.warns(UserWarning, match="unseen"):
        assert not encoder.transform(pd.DataFrame({"code": [cell]})).any()


def test_yes_is_no_quantity():
    with pytest.raises(InputError, match="row 0: 'yes'"):
        TableEncoder().fit(FRAME).transform(FRAME.assign(**{"Body mass": "yes"}))


def test_polars_keeps_marks_as_text_where_pandas_sees_missing_cells():
    text = b"ward,Body mass\nb,1\na,2\na,NA\nb,9\nz,4\nNA,2\n"
    assert TableEncoder().fit(FRAME).transform(pl.read_csv(text)).tolist() == MATRIX


DRESSED = {
    "limit": lambda n: "<0.5" if n % 3 == 0 else f"{n}.5",
    "mostly below the limit": lambda n: f"{n}.5" if n % 4 == 3 else "ND",
    "unit": "{} mg/dL".format,
    "joined unit": "{}kg".format,
    "degrees": "{}°C".format,
    "per cent": "{}%".format,
    "currency": "${}.50".format,
    "currency after": "{} €".format,
    "clock": "10:{:02}".format,
    "pressure": "1{:02}/80".format,
    "footnote": "{}¹".format,
    "slip": lambda n: str(n % 2) if n else "oops",
}
CATEGORIES = {
    "doses": lambda n: f"{n % 4} mg",
    "counts": lambda n: ["0", "1", "2", "3+"][n % 4],
    "diagnoses": lambda n: f"E{n // 4}.9",
    "pictures": lambda n: f"{n // 4:03}.png",
    "beds": lambda n: f"{n // 4}A",
    "subjects": lambda n: f"01-{n // 4:03}",
}


def saved_as(way, cells, folder):
    frame = pd.DataFrame({"value": cells, "x": 0.5})
    if way == "csv":
        frame.to_csv(folder / "table.csv", index=False)
    elif way == "parquet":
        frame.to_parquet(folder / "table.parquet")
    return frame if way == "frame" else read_table(folder / f"table.{way}")


@pytest.mark.parametrize("way", ["frame", "csv", "parquet"])
@pytest.mark.parametrize("dress", DRESSED)
def test_text_that_is_mostly_digits_is_refused(tmp_path, dress, way):
    cells = list(map(DRESSED[dress], range(60)))
    with pytest.raises(InputError, match=r"in column 'value' is not a number.*`categorical`") as refusal:
        TableEncoder().fit(saved_as(way, cells, tmp_path))
    assert repr(cells[0]) in str(refusal.value)
    frame = pd.DataFrame({"value": cells})
    assert dressed_number(frame["value"]) == cells[0]
    assert TableEncoder(["value"]).fit(frame).kinds == {"value": "text"}
    with pytest.raises(InputError, match="in column 'value' is not a number"):
        TableEncoder().fit(pd.DataFrame({"value": [0.5, 2]})).transform(frame)


@pytest.mark.parametrize("way", ["frame", "csv", "parquet"])
@pytest.mark.parametrize("name", CATEGORIES)
def test_codes_and_a_few_amounts_are_categories(tmp_path, name, way):
    cells = list(map(CATEGORIES[name], range(60)))
    assert dressed_number(pd.Series(cells)) is None
    assert TableEncoder().fit(saved_as(way, cells, tmp_path)).categories == {"value": sorted(set(cells))}


@pytest.mark.parametrize("way", ["frame", "parquet"])
def test_numbers_that_are_stored_as_text_are_numbers(tmp_path, way):
    with pytest.warns(UserWarning, match="'value' is stored as text"):
        frame = saved_as(way, [f"{n}.25" for n in range(20)] + ["NA"], tmp_path)
        encoder = TableEncoder().fit(frame)
    assert encoder.transform(frame)[:20, 0].tolist() == [n + 0.25 for n in range(20)]
    assert way != "frame" or frame["value"][0] == "0.25"  # The caller's frame is unchanged.


def test_one_column_of_a_frame_is_never_read_for_two():
    encoder = TableEncoder().fit(pd.DataFrame({"T-1": [1.5, 2], "T1": [3.5, 4]}))
    with pytest.raises(InputError, match="no column 'T-1'"):
        encoder.transform(pd.DataFrame({"T1": [1.0]}))


def test_fitting_an_array_or_a_frame_does_not_load_the_reader():
    program = """
import sys, numpy, pandas
from cgu_domainbed import CGUBayesClassifier
X = numpy.random.default_rng(0).normal(size=(60, 2))
for inputs in (X, pandas.DataFrame(X)):
    model = CGUBayesClassifier(method="CMBRL", steps=4, head_steps=4, cut="none", verbose=False)
    model.fit(inputs, X[:, 0] > 0, domains=[0, 1] * 30).predict(inputs)
print([name for name in sys.modules if name.startswith(("cgu_domainbed.data.tables", "chardet"))])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.filterwarnings("error")
def test_a_no_break_space_is_a_space():
    encoder = TableEncoder().fit(pd.DataFrame({"city": ["Oslo", "São Paulo"]}))
    assert encoder.transform(pd.DataFrame({"city": ["São\xa0Paulo"]})).tolist() == [[0, 1]]


def test_clock_times_of_a_frame_are_refused_too():
    with pytest.raises(InputError, match="row 0: '10:00:00' in column 'drawn'"):
        TableEncoder().fit(pd.DataFrame({"drawn": [datetime.time(10, minute) for minute in range(20)] * 3}))
