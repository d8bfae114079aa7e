import csv
import gzip
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cgu_domainbed.data.tables import (
    TableFormat,
    charsets,
    delimited,
    find_column,
    locate,
    read_table,
    stream_table,
)
from cgu_domainbed.errors import InputError

CLEAN = "age,weight,city\n34,71.5,Zürich\n51,-1203.25,Oslo\n29,64,NA\n"
TRUTH = {"age": [34, 51, 29], "weight": [71.5, -1203.25, 64.0], "city": ["Zürich", "Oslo", "NA"]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   "),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1203", "1.203"),
    "quoted thousands": CLEAN.replace("-1203.25", '"-1,203.25"'),
    "padded": CLEAN.replace(",", " , ").replace("Oslo", '"Oslo"'),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Patients, by city\n\n" + CLEAN,
    "spreadsheet notes": "Patients,,\nOperator,Ann,\n,,\n" + CLEAN,
    "excel hint": "sep=;\n" + GERMAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "comment": CLEAN.replace("51", "# second ward\n51"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("\n", ",\n").replace("city,", "city"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
    "broken bars": CLEAN.replace(",", "¦").replace("age", "sep=¦\nage"),
    "no last line break": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
}


def save(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_table(tmp_path, way):
    frame = read_table(save(tmp_path, SAVED[way]))
    assert frame.to_dict("list") == TRUTH
    assert list(map(str, frame.dtypes)) == ["int64", "float64", "category"]


def test_parquet_and_gzip(tmp_path):
    pd.DataFrame(TRUTH).to_parquet(tmp_path / "table.parquet")
    assert read_table(tmp_path / "table.parquet").to_dict("list") == TRUTH
    (chunk,) = stream_table(tmp_path / "table.parquet", {"Age": "text", "weight": "number"})
    assert chunk.to_dict("list") == {"Age": ["34", "51", "29"], "weight": TRUTH["weight"]}
    assert read_table(save(tmp_path, gzip.compress(CLEAN.encode()), "table.csv.gz")).to_dict("list") == TRUTH
    with pytest.raises(InputError, match="damaged"):
        read_table(save(tmp_path, (tmp_path / "table.parquet").read_bytes()[:-20], "cut.parquet"))


def test_a_guessed_encoding_is_stated_and_can_be_set(tmp_path):
    with pytest.warns(UserWarning, match="cp1252"):
        assert read_table(save(tmp_path, CLEAN.encode("cp1252"))).to_dict("list") == TRUTH
    path = save(tmp_path, "a,b\n1,Łódź\n".encode("cp1250"))
    assert read_table(path, TableFormat(encoding="cp1250"))["b"].tolist() == ["Łódź"]
    with pytest.raises(InputError, match="`encoding`"):
        read_table(path, TableFormat(encoding="utf-8"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n\n", "no rows"),
        ("a,b\n# None yet\n", "no rows"),
        ("1.5,2\n3.5,4\n", "line 1 holds numbers"),
        ("a,b,a\n1,2,3\n", "more than one column named 'a'"),
        ("a,b\n1,2\n3,4\n\n5,6,7\n8,9\n1,2\n", "line 5 has 3 cell"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8,9\n1,2", "line 5 has 2 cell"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3 cannot be split"),
        ('a,b\n1,"two\nlines"\n2,x\n\noops,y\n3,z\n', "line 6: 'oops' in column 'a'"),
        ('a,b\n1,"x"\n2,"y\n3,"z"\n', "line 3 cannot be split"),
        ('a,b\n1,"two\nlines"\n# note\n2,x\n3,y,z\n4,x\n5,x\n6,x\n', "line 6 has 3 cell"),
        (",".join(f"c{at}" for at in range(10_001)) + "\n" + "1," * 10_000 + "1\n", "the limit is 10,000"),
        ("a;b\n1.5;x\n2,5;y\n3.5;z\n", "line 3: '2,5'"),
        ("a;b\n1.234;x\n", "line 2: '1.234'.*Set `decimal`"),
        ('a,b\n"1,234",x\n', "Set `decimal`"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4 summarises"),
        (b"PK\x03\x04....", "workbook"),
        ("a;b;c\n1;2\n3;4;5;6\n7\n", "line 2 has 2 cell"),
        ("a\tb\n1\t2\t3\n4\n", "line [23] has"),
        ("63,1,?,2.5\n44,0,3,1.5\n", "line 1 holds numbers.*its 4 columns with `columns`"),
        ("% A study\n@RELATION study\n@attribute a numeric\n@data\n1\n", "is an ARFF file"),
        ('[\n {"a": 1, "b": 2},\n {"a": 3, "b": 4}\n]', "is a JSON file"),
        ('{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n', "is a JSON file"),
        ("<html><table><tr><td>1,2</td></tr></table></html>", "is an XML or HTML file"),
        (bytes(range(32)) * 9, "binary data"),
        ("a,b\n" + "1,x\n" * 99 + "2,y\0\n", "line 101 holds binary data"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_tables_are_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(save(tmp_path, content))


def test_an_ambiguous_number_follows_the_option_or_the_other_columns(tmp_path):
    path = save(tmp_path, "a;b\n1.234;x\n")
    assert read_table(path, TableFormat(decimal=","))["a"].item() == 1234
    assert read_table(path, TableFormat(decimal="."))["a"].item() == 1.234
    assert read_table(save(tmp_path, "a;b\n1.234;0,5\n"))["a"].item() == 1234
    assert read_table(save(tmp_path, "a;b\n1e-3;x\n-;y\n"))["a"].iloc[0] == 0.001
    assert read_table(save(tmp_path, "a,b\n1.234,x\n"))["a"].item() == 1.234


def test_kinds_of_columns(tmp_path):
    path = save(tmp_path, ",zip,children,x,junk\n" + "0,007,1,?,1\n1,010,3+,2,a\n2,007,0,NA,2\n" * 2)
    frame = read_table(path, categorical=["ZIP"], ignore=["Junk"])
    assert list(frame) == ["Unnamed: 0", "zip", "children", "x"]
    assert frame["zip"].tolist()[:2] == ["007", "010"]
    assert frame["children"].tolist()[:2] == ["1", "3+"]
    np.testing.assert_array_equal(frame["x"][:3], [np.nan, 2, np.nan])
    assert locate(frame, 1) == f"{path}, line 3"


def test_columns_are_found_loosely_but_never_guessed():
    assert find_column(["Stress X", "y"], "stress_x") == "Stress X"
    assert find_column(["a", "A"], "A") == "A"
    with pytest.raises(InputError, match="Did you mean 'Season'"):
        find_column(["Season", "Hour"], "seson")
    with pytest.raises(InputError, match="several"):
        find_column(["a b", "A_B"], "ab")


def test_a_stream_keeps_kinds_and_decimal_mark_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
    path = save(tmp_path, "code;x\n01;0,5\n02;1.234\nA;\n")
    chunks = list(stream_table(path, {"x": "number", "code": "text"}))
    assert [chunk["code"].item() for chunk in chunks] == ["01", "02", "A"]
    np.testing.assert_array_equal([chunk["x"].item() for chunk in chunks], [0.5, 1234, np.nan])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    rows=st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text('ab ,;"\n\té', max_size=6)),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t"),
    block=st.sampled_from([1, 30, 10_000]),
)
def test_whatever_the_csv_module_writes_comes_back_with_its_lines(tmp_path_factory, rows, separator, block):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    rows = [(number, f"x{text}x") for number, text in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("n", "t"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", block)
        frame = read_table(path, TableFormat(decimal="."))
    assert list(zip(frame["n"], frame["t"], strict=True)) == rows
    assert frame.index.tolist() == np.cumsum([2] + [1 + text.count("\n") for _, text in rows[:-1]]).tolist()


@pytest.mark.parametrize(
    ("encoding", "city"),
    [
        ("cp1252", "Logroño"),
        ("cp1252", "Nîmes Besançon Orléans"),
        ("cp1250", "Plzeň České Budějovice"),
        ("cp1254", "İstanbul Şanlıurfa Muğla"),
        ("big5", "臺北市 高雄市 醫院"),
        ("cp1251", "Новосибирск"),
        ("gb18030", "北京市朝阳区"),
        ("cp932", "東京都 大阪府 札幌市"),
    ],
)
def test_an_old_encoding_is_found_far_below_the_header(tmp_path, encoding, city):
    path = save(tmp_path, ("n,city\n" + "1,Oslo\n" * 50_000 + f"2,{city}\n" * 3).encode(encoding))
    with pytest.warns(UserWarning, match=encoding):
        assert read_table(path)["city"].iloc[-1] == city


def test_an_old_encoding_that_shows_only_past_the_search_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(charsets, "_SEARCHED_BLOCKS", 1)
    path = save(tmp_path, ("n,city\n" + "1,Oslo\n" * 50_000 + "2,Zürich\n").encode("cp1252"))
    with pytest.raises(InputError, match="Set `encoding`"):
        read_table(path)
    assert read_table(path, TableFormat(encoding="cp1252"))["city"].iloc[-1] == "Zürich"


def test_a_binary_format_is_refused(tmp_path):
    pd.DataFrame({"a": [1, 2]}).to_stata(tmp_path / "study.dta")
    with pytest.raises(InputError, match=r"study\.dta holds binary data"):
        read_table(tmp_path / "study.dta")


def test_a_workbook_is_read_like_its_csv(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        [],
        [None, "Patients"],
        [None, *TRUTH],
        *([None, *row] for row in zip(*TRUTH.values(), strict=True)),
    ]:
        book.active.append(row)
    book.create_sheet("Empty")
    book.save(path := tmp_path / "study.xlsx")
    frame = read_table(path)
    assert frame.to_dict("list") == TRUTH
    assert locate(frame, 0) == f"{path}, row 4"
    assert read_table(path, categorical=["age"])["age"].tolist() == ["34", "51", "29"]

    book.create_sheet("Notes").append(["Seen in spring"])
    book.save(path := tmp_path / "notes.xlsx")
    with pytest.warns(UserWarning, match="only 'Sheet' is a table"):
        assert read_table(path).to_dict("list") == TRUTH
    book["Notes"].append(["age", "in years"])
    book.save(path := tmp_path / "two.xlsx")
    with pytest.raises(InputError, match=r"'Sheet', 'Notes'\. Choose one with `sheet`"):
        read_table(path)
    assert read_table(path, TableFormat(sheet="Sheet")).to_dict("list") == TRUTH


def test_a_workbook_may_hold_numbers_as_text(tmp_path):
    pd.DataFrame({"typed": ["0,5", "1.200,5"], "stored": [1.234, 2.345]}).to_excel(
        tmp_path / "a.xlsx", index=False
    )
    assert read_table(tmp_path / "a.xlsx").to_dict("list") == {
        "typed": [0.5, 1200.5],
        "stored": [1.234, 2.345],
    }


def test_columns_name_a_file_without_a_header(tmp_path):
    named, rows = TableFormat(columns=list(TRUTH)), CLEAN.partition("\n")[2]
    for content in (rows, "# Exported today\n" + rows, CLEAN):
        assert read_table(save(tmp_path, content), named).to_dict("list") == TRUTH
    assert read_table(save(tmp_path, ",,x\n" + rows), named).index.tolist()[-1] == 4
    path = save(tmp_path, "A,B,C\n" + rows)
    with pytest.raises(InputError, match="line 1 holds names of its own"):
        read_table(path, named)
    assert read_table(path, TableFormat(columns=list(TRUTH), header_line=1)).to_dict("list") == TRUTH
    with pytest.raises(InputError, match="has 3 columns, and `columns` names 2"):
        read_table(save(tmp_path, rows), TableFormat(columns=["a", "b"]))


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_the_row_names_of_r_do_not_shift_the_columns(tmp_path, separator):
    rows = ['"age" "city"', '"1" 34 "Bern"', '"2" 51 "Oslo"', '"3" 29 "Rome"']
    with pytest.warns(UserWarning, match="one name fewer"):
        frame = read_table(save(tmp_path, "\n".join(rows).replace(" ", separator)))
    assert frame.to_dict("list") == {
        "Unnamed: 0": [1, 2, 3],
        "age": TRUTH["age"],
        "city": ["Bern", "Oslo", "Rome"],
    }


def test_marks_for_missing_numbers(tmp_path):
    marks = ["NA", ".", ".a", ".Z", "._", "#NULL!", "#N/A", " ", "?", "-9", "-9.0", "refused"]
    path = save(tmp_path, "a,b\n1.5,x\n" + "".join(f"{mark},x\n" for mark in marks) + "2,refused\n")
    frame = read_table(path, TableFormat(missing=["-9", "refused"]))
    np.testing.assert_array_equal(frame["a"], [1.5, *[np.nan] * len(marks), 2])
    assert frame["b"].isna().tolist() == [False] * (len(marks) + 1) + [True]


def test_a_flag_is_read_where_a_number_is_expected(tmp_path):
    (chunk,) = stream_table(save(tmp_path, "a,b\nTRUE,x\nfalse,y\n1,z\nNo,x\n"), {"a": "number"})
    assert chunk["a"].tolist() == [1, 0, 1, 0]
    with pytest.raises(InputError, match="line 3: 'no'"):
        read_table(save(tmp_path, "dose,b\n20,x\nno,y\n"), kinds={"dose": "number"})


CELLS = st.sampled_from(["1", "007", "2.5", "1.234", "NA", "", " "])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(CELLS | st.sampled_from(["3+", "x"]), CELLS), max_size=10))
def test_the_size_of_the_blocks_does_not_change_the_table(tmp_path_factory, cells):
    rows = ["1,2", *map(",".join, cells)]
    path, results = save(tmp_path_factory.mktemp("table"), "\n".join(["a,b", *rows])), []
    for size in (1, 10_000):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(delimited, "BLOCK_CHARACTERS", size)
            try:
                results.append(read_table(path).to_csv())
            except InputError as error:
                results.append(str(error))
    assert results[0] == results[1]


def test_a_late_decimal_comma_settles_the_blocks_before_it(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
    assert read_table(save(tmp_path, "a\tb\n1.234\tx\n2.500\tx\n0,5\ty\n"))["a"].tolist() == [1234, 2500, 0.5]


def test_a_decimal_comma_holds_for_the_block_that_was_split_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
    path = save(tmp_path, "a\tb\n1\tx\n2\tx\n3\tx\n0,5\tx\n1.234\tx\n")
    assert [chunk["a"].item() for chunk in stream_table(path, {"a": "number"})] == [1, 2, 3, 0.5, 1234]


def test_the_types_of_parquet(tmp_path):
    frame = pd.DataFrame(
        {
            "flag": [True, None],
            "code": ["007", None],
            "ward": pd.Categorical(["a", None], ["a", "b"]),
            "n": [1, None],
        }
    )
    frame.assign(lists=[[1], [2]]).to_parquet(path := tmp_path / "table.parquet")
    with pytest.raises(InputError, match="Column 'lists'"):
        read_table(path)
    found = read_table(path, ignore=["lists"])
    assert found.iloc[0].tolist() == ["True", "007", "a", 1]
    assert found.iloc[1].isna().all()


def test_a_stray_quote_is_a_letter(tmp_path):
    frame = read_table(save(tmp_path, 'disk,n\n5" floppy,1\nnone at all,2\n3" floppy,3\n'))
    assert frame["disk"].tolist() == ['5" floppy', "none at all", '3" floppy']


def test_a_column_of_mixed_codes_is_text_in_every_block(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
    path = save(tmp_path, "code,n\n007,1\n,2\nA,3\nB,4\n2020-01-01,5\n")
    assert read_table(path)["code"].dropna().tolist() == ["007", "A", "B", "2020-01-01"]


def test_merged_cells_hold_the_merged_value(tmp_path):
    book = openpyxl.Workbook()
    rows = [["Trial"], ["arm", "left", "right"], ["drug", 1, 2], [None, 3.5, None], ["placebo", 5, 6]]
    for row in rows:
        book.active.append([None, *row])
    for cells in ("B1:D1", "B3:B4", "C4:D4"):
        book.active.merge_cells(cells)
    book.save(path := tmp_path / "merged.xlsx")
    assert read_table(path).to_dict("list") == {
        "arm": ["drug", "drug", "placebo"],
        "left": [1, 3.5, 5],
        "right": [2, 3.5, 6],
    }


def test_merged_cells_that_cannot_be_filled_are_refused(tmp_path):
    cell = '<table:table-cell office:value-type="string" office:string-value="{}" {}/>'.format
    rows = [
        cell("arm", "") + cell("ward", ""),
        cell("drug", 'table:number-rows-spanned="2"') + cell("east", ""),
        "<table:covered-table-cell/>" + cell("west", ""),
    ]
    sheet = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path := tmp_path / "merged.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Trial">{sheet}</table:table>')
    with pytest.raises(InputError, match="merged across rows"):
        read_table(path)


def test_a_workbook_names_the_package_that_it_needs(tmp_path, monkeypatch):
    pd.DataFrame(TRUTH).to_excel(path := tmp_path / "a.xlsx")
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match="pip install python-calamine"):
        read_table(path)


def test_one_column_is_never_read_for_two(tmp_path):
    kinds = {"CD4-": "number", "CD4": "number"}
    frame = read_table(save(tmp_path, "CD4,CD4-\n1,2\n", "a.csv"), kinds=kinds)
    assert frame.to_dict("list") == {"CD4-": [2], "CD4": [1]}
    for header in ("CD4", "cd4"):
        with pytest.raises(InputError, match="no column 'CD4-'"):
            read_table(save(tmp_path, f"{header},x\n1,2\n", "b.csv"), kinds=kinds)
    save(tmp_path, "CD4\n1\n", "a.csv"), save(tmp_path, "CD4,CD4-\n1,2\n", "b.csv")
    with pytest.raises(InputError, match=r"a\.csv has no column 'CD4-'"):
        read_table(tmp_path)


@pytest.mark.filterwarnings("error")
def test_a_partitioned_folder_gives_its_partitions_as_columns(tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "site": ["A", "A", "St. Mary/2"], "year": [2020, 2021, 2020]})
    frame.to_parquet(folder := tmp_path / "run=1", partition_cols=["site", "year"])
    (folder / "_SUCCESS").touch()
    assert read_table(folder).to_dict("list") == frame.astype({"year": str}).to_dict("list")
    assert read_table(folder, categorical=["file"])["file"].tolist() == frame["site"].tolist()
    chunks = stream_table(folder, {"Site": "text", "year": "number"})
    assert [chunk.to_numpy().tolist()[0] for chunk in chunks] == frame[["site", "year"]].to_numpy().tolist()
    (folder / "site=A").rename(folder / "site=__HIVE_DEFAULT_PARTITION__")
    assert read_table(folder)["site"].isna().sum() == 2


def test_each_file_is_checked_for_a_row_of_totals(tmp_path):
    save(tmp_path, "a,b\nx,1\ny,2\nTotal,3\n", "one.csv"), save(tmp_path, "a,b\nx,1\n", "two.csv")
    with pytest.raises(InputError, match=r"one\.csv, line 4 summarises"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("header", "row", "first"),
    [
        ("image", "my photo {}.png", {"image": "my photo 0.png"}),
        ("image", "scan {} left.png", {"image": "scan 0 left.png"}),
        ("body mass", "{}.5", {"body mass": 0.5}),
        ('"city" "ward"', '"New York" "w{}"', {"city": "New York", "ward": "w0"}),
        ("#\nage mass", "{} 2.5", {"age": 0, "mass": 2.5}),
    ],
)
def test_spaces_separate_only_numbers_and_quoted_cells(tmp_path, header, row, first):
    path = save(tmp_path, "\n".join([header, *map(row.format, range(6))]))
    assert read_table(path).iloc[0].to_dict() == first


@pytest.mark.parametrize("rows", [3, 2000])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_cells_of_several_lines_do_not_hide_the_separator(tmp_path, rows, separator):
    frame = pd.DataFrame({"dose": np.arange(rows) + 0.5, "note": "well, then; so\nand a second line\nthird"})
    (tmp_path / "t.csv").write_text(frame.to_csv(index=False, sep=separator))
    assert read_table(tmp_path / "t.csv").to_dict("list") == frame.to_dict("list")


def test_a_null_byte_among_the_first_lines_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,\0\n")
    with pytest.raises(InputError, match="line 3 holds binary data"):
        read_table(tmp_path / "t.csv", TableFormat(encoding="utf-8"))
