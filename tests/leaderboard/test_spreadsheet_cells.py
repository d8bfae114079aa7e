"""Text stays text in every file that a spreadsheet opens."""

import csv
import io

import pandas as pd
import pytest

from cgu_domainbed.spreadsheet_cells import as_text, joined

FORMULAS = ["=SUM(A1)", "+A1", "-A1", "+$A$1", "-ve", "@x", "\t=1", " +A1", "-2+3", "--1", "-1; A1", "＝A1"]


@pytest.mark.parametrize("text", FORMULAS)
def test_formulas_get_an_apostrophe(text):
    with pytest.warns(UserWarning, match="formula"):
        assert as_text(text) == f"'{text}"


@pytest.mark.parametrize("cell", [-3.5, "-3.5", "-.5", "-1e-05", "+90%", "-20C", "-1; 1", "-", "+/-", "A+"])
def test_numbers_and_plain_labels_are_left_alone(cell):
    assert as_text(cell) == cell


@pytest.mark.filterwarnings("ignore:Text that a spreadsheet")
def test_predictions_keep_headers_kept_cells_and_classes_as_text():
    from cgu_domainbed.userdata.predictions import write_csv

    part = pd.DataFrame({"+B2": ["+A1", "-7"], "prediction": ["-C3", "ok"], "set": joined(["a", "+A1"])})
    write_csv([part.assign(lower=-1.5)], file := io.StringIO())
    assert list(csv.reader(io.StringIO(file.getvalue()))) == [
        ["'+B2", "prediction", "set", "lower"],
        ["'+A1", "'-C3", "a; '+A1", "-1.5"],
        ["-7", "ok", "a; '+A1", "-1.5"],
    ]
