import datetime
import gzip
import subprocess
import sys
import zipfile
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import oddsmith as om
from oddsmith.data import load_table

SHEETS = Path(__file__).with_name("sheets")
ROWS = [["arm", "dose", "ill"], ["a", 1.125, True], ["b", 2, False], ["a", "3", True]]
EXPECTED = {"arm": ["a", "b", "a"], "dose": [1.125, 2, 3], "ill": [True, False, True]}


def workbook(path, merge=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    book.save(path)
    return path


def test_a_sheet_with_a_title_and_a_margin(tmp_path):
    frame = om.read(workbook(tmp_path / "a.xlsx", data=[[], ["Trial"], *([None, *row] for row in ROWS)]))
    assert frame.to_dict("list") == EXPECTED
    assert frame.index.tolist() == [4, 5, 6]


def test_choosing_a_sheet(tmp_path):
    path = workbook(tmp_path / "a.xlsx", about=[["key", "value"], ["year", 2024]], data=ROWS)
    assert om.read(path, "data").to_dict("list") == om.read(path, 1).to_dict("list") == EXPECTED
    table = load_table(path, ["dose"])
    assert table.columns["dose"].tolist() == EXPECTED["dose"]
    assert "Sheet 'data' was read" in table.notes[0].message
    with pytest.raises(om.OddsmithError, match="Did you mean 'data'"):
        om.read(path, "Daten")


def test_a_faulty_sheet_is_not_passed_over_for_another(tmp_path):
    path = workbook(tmp_path / "a.xlsx", new=[["dose", "dose"], [1, 2]], old=ROWS)
    with pytest.raises(om.OddsmithError, match=r"Sheet 'new'.*duplicate"):
        load_table(path, ["dose"])


def test_merged_labels_and_dates(tmp_path):
    day = datetime.date(2024, 2, 1)
    rows = [["arm", "day"], ["a", day], [None, datetime.datetime(2024, 2, 1, 12)], ["b", day]]
    frame = om.read(workbook(tmp_path / "a.xlsx", merge="A2:A3", data=rows))
    assert frame.arm.tolist() == ["a", "a", "b"]
    assert frame.day.tolist() == [pd.Timestamp(day), pd.Timestamp(2024, 2, 1, 12), pd.Timestamp(day)]


def test_content_outranks_the_extension(tmp_path):
    assert om.read(workbook(tmp_path / "a.csv", data=ROWS)).to_dict("list") == EXPECTED
    (tmp_path / "a.xls").write_text("x\ty\n1\t2\n")
    assert om.read(tmp_path / "a.xls").to_dict("list") == {"x": [1], "y": [2]}


def test_parquet_types(tmp_path):
    noon = datetime.datetime(1970, 1, 2, 14, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
    columns = {
        "nested": [{"a": [1]}, None],
        "a": [1, None],
        "A": ["x", None],
        "money": [Decimal("1.25"), None],
        "flag": [True, None],
        "time": [noon, None],
        "day": [datetime.date(1970, 1, 3), None],
        "nothing": [None, None],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a[1].parquet")
    loaded = load_table(path, [], everything=True).columns
    assert list(loaded) == list(columns)[1:]
    for name, value in {"a": 1, "money": 1.25, "time": 1 + 14 / 24, "day": 2, "nothing": np.nan}.items():
        np.testing.assert_allclose(loaded[name], [value, np.nan], rtol=1e-15)
    assert (loaded["A"].levels, loaded["A"].codes.tolist()) == (("x",), [0, -1])
    assert (loaded["flag"].levels, loaded["flag"].codes.tolist()) == ((False, True), [1, -1])
    with pytest.raises(om.OddsmithError, match="'nested' holds values of type"):
        load_table(path, ["nested"])


def categoricals():
    """Levels in an order that is neither alphabetical nor that of the rows, whose first few lack some."""
    rng = np.random.default_rng(1)
    pain, arm = rng.choice(["none", "mild", "bad"], 900), rng.choice(["placebo", "drug", None], 900)
    pain[:300], arm[:100] = rng.choice(["mild", "bad"], 300), None
    return pd.DataFrame(
        {
            "pain": pd.Categorical(pain, ["none", "unused", "mild", "bad"], ordered=True),
            "trial.arm": pd.Categorical(arm, ["placebo", "drug"]),
            "site": pd.Categorical(np.repeat([10, 2, 7], 300)),
        }
    )


@pytest.mark.parametrize("route", ["file", "folder", "arrow"])
def test_categoricals_keep_their_order_outside_pandas(tmp_path, route):
    frame, formula = categoricals(), "pain ~ trial.arm + site"
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=100)
    data = {"file": tmp_path / "a.parquet", "folder": tmp_path, "arrow": pa.table(frame)}[route]
    fit = om.fit(formula, data)
    assert list(fit.coef.index) == ["trial.arm[drug]", "site[7]", "site[10]", "none|mild", "mild|bad"]
    np.testing.assert_allclose(fit.coef, om.fit(formula, frame).coef, rtol=1e-6)
    assert "file" not in [note.kind for note in fit.notes]


def test_parquet_from_polars(tmp_path):
    words = ["mild", "bad", None, "none"]
    ranked = pl.Series(words, dtype=pl.Enum(["none", "mild", "bad"]))
    frame = pl.DataFrame({"Ranked": ranked, "plain": pl.Series(words, dtype=pl.Categorical)})
    frame.write_parquet(tmp_path / "a.parquet", row_group_size=2)
    ranked, plain = load_table(tmp_path / "a.parquet", ["ranked", "plain"]).columns.values()
    assert (ranked.levels, ranked.ordered) == (("none", "mild", "bad"), True)
    assert ranked.codes.tolist() == [1, 2, -1, 0]
    assert (plain.levels, plain.ordered) == (("bad", "mild", "none"), False)


def test_parquet_says_when_an_order_is_lost(tmp_path):
    pain = pd.Categorical(["mid", "low", "high"], ["low", "mid", "high"], ordered=True)
    pd.DataFrame({"pain": pain}, index=[7, 3, 1]).to_parquet(tmp_path / "a.parquet", use_dictionary=False)
    with pytest.warns(om.OddsmithWarning, match="'pain' had ordered levels"):
        frame = om.read(tmp_path / "a.parquet")
    assert frame.to_dict("list") == {"pain": ["mid", "low", "high"]}
    assert not frame.pain.cat.ordered


@pytest.mark.parametrize("column", ["dose", "arm"])
def test_a_failed_formula_is_named(tmp_path, column):
    path = workbook(tmp_path / "a.xlsx", data=[*ROWS, ["#N/A", "#N/A", True], ["#DIV/0!", "#DIV/0!", False]])
    with pytest.raises(om.OddsmithError, match=f"'{column}', row 6: '#DIV/0!' is a spreadsheet formula's"):
        om.fit(f"ill ~ {column}", path)


def test_spss_labels_in_code_order_and_missing_codes(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"pain": [3, 1, 9, 2], "age": [30, 999, 41, 52], "sex": ["m", "f", "", "f"]}),
        path := tmp_path / "a.sav",
        variable_value_labels={
            "pain": {1: "None", 2: "Mild", 3: "Bad", 9: "Refused"},
            "age": {999: "Unknown"},
            "sex": {"f": "Woman", "m": "Man"},
        },
        missing_ranges={"pain": [9], "age": [{"lo": 900, "hi": 999}]},
    )
    frame = om.read(path)
    assert frame.pain.cat.categories.tolist() == ["None", "Mild", "Bad"]
    assert frame.pain.cat.codes.tolist() == [2, 0, -1, 1]
    assert (frame.sex.cat.categories.tolist(), frame.sex.cat.codes.tolist()) == (
        ["Woman", "Man"],
        [1, 0, -1, 0],
    )
    np.testing.assert_array_equal(frame.age, [30, np.nan, 41, 52])
    assert load_table(path, ["pain"]).columns["pain"].coded
    assert load_table(frame, ["pain"]).columns["pain"].coded


def test_stata_labels_and_extended_missing_values(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"pain": [2, 1, "a", 3], "age": [30, 99, 41, 52]}),
        path := tmp_path / "a.dta",
        variable_value_labels={"pain": {1: "Some", 2: "Some", 3: "Bad"}, "age": {99: "Unknown"}},
        missing_user_values={"pain": ["a"]},
    )
    with pytest.warns(om.OddsmithWarning, match="'age' is read as numbers.*99 = 'Unknown'"):
        frame = om.read(path)
    assert frame.pain.cat.categories.tolist() == ["Some (1)", "Some (2)", "Bad"]
    assert frame.pain.cat.codes.tolist() == [1, 0, -1, 2]
    assert frame.age.tolist() == [30, 99, 41, 52]


def test_sas_transport_file(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"ARM": ["a", "b"], "DOSE": [1.5, None]}), tmp_path / "a.xpt")
    columns = load_table(tmp_path / "a.xpt", ["arm", "dose"]).columns
    assert columns["arm"].levels == ("a", "b")
    np.testing.assert_array_equal(columns["dose"], [1.5, np.nan])


def refusal(path, **options):
    with pytest.raises(om.OddsmithError) as caught:
        om.read(path, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_paths_that_hold_no_table(tmp_path):
    (tmp_path / "data.csv").touch()
    assert "is a folder" in refusal(tmp_path)
    assert "is empty" in refusal(tmp_path / "data.csv")
    assert "Did you mean 'data.csv'" in refusal(tmp_path / "date.csv")
    assert "no file" in refusal(tmp_path / "absent" / "data.csv")
    assert "no file" in refusal("a\0b")
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data.csv", "x\n1\n")
    assert "unpack" in refusal(tmp_path / "data.zip")
    (tmp_path / "data.csv").write_text("x\n1\n")
    assert "Only an Excel file" in refusal(tmp_path / "data.csv", sheet=0)


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet", "sav", "dta", "sas7bdat"])
def test_binary_junk(tmp_path, extension):
    (path := tmp_path / f"a.{extension}").write_bytes(np.random.default_rng(0).bytes(5000))
    assert "Save" in refusal(path)


@pytest.mark.parametrize(
    ("extension", "write"),
    [
        ("xlsx", pd.DataFrame.to_excel),
        ("parquet", pd.DataFrame.to_parquet),
        ("sav", pyreadstat.write_sav),
        ("dta", pyreadstat.write_dta),
        ("gz", lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv().encode()))),
    ],
)
def test_files_cut_short(tmp_path, extension, write):
    write(pd.DataFrame({"x": np.arange(300.0) / 7}), path := tmp_path / f"a.{extension}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert "again" in refusal(path)


def test_polars_is_not_needed(tmp_path):
    frame = pd.DataFrame({"x": np.arange(30_000) / 7, "g": "a"})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "large.csv")
    frame[:5].to_csv(tmp_path / "small.csv")
    script = """
import sys
sys.modules["polars"] = None
import oddsmith as om
assert len(om.read("small.csv")) == 5
assert om.read("a.parquet").to_dict("list") == om.read("large.csv").to_dict("list")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("extension", ["xls", "xlsb", "ods"])
def test_other_workbooks(extension):
    """Written by xlwt, pyxlsbwriter and odfpy, with a title above the header."""
    frame = om.read(SHEETS / f"trial.{extension}", "data")
    assert frame.index.tolist() == [4, 5, 6]
    assert (frame.arm.tolist()[::2], frame.ill.tolist()) == (["a", "é"], [True, False, True])
    np.testing.assert_array_equal(frame.dose, [1.125, 2, np.nan])
    assert frame.day.tolist() == list(map(pd.Timestamp, ["2024-02-01", "2024-02-01 12:00", "2024-03-13"]))


def test_merged_labels_and_errors_in_an_old_workbook():
    assert om.read(SHEETS / "trial.xls", "data").arm.tolist() == ["a", "a", "é"]
    with pytest.warns(om.OddsmithWarning, match="row 3: '#DIV/0!'"):
        om.read(SHEETS / "trial.xls", "failed")


@pytest.mark.parametrize(
    ("extension", "write"),
    [("por", pyreadstat.write_por), ("zsav", partial(pyreadstat.write_sav, compress=True))],
)
def test_portable_and_compressed_spss(tmp_path, extension, write):
    write(pd.DataFrame({"age": [30, None, 52.5], "sex": ["m", "", "f"]}), path := tmp_path / f"a.{extension}")
    age, sex = load_table(path, ["age", "sex"]).columns.values()
    np.testing.assert_array_equal(age, [30, np.nan, 52.5])
    assert (sex.levels, sex.codes.tolist()) == (("f", "m"), [1, -1, 0])


def test_lazy_columns_are_not_patterns():
    frame = pl.LazyFrame({"*": [1, 2], "^x.*$": [3, 4], "x": [5, 6]})
    assert [list(column) for column in load_table(frame, ["^x.*$", "*"]).columns.values()] == [[3, 4], [1, 2]]
