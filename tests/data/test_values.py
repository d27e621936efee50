"""Numbers, codes and labels mean the same in every format, and in new rows."""

import datetime
import json
import zipfile
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from pytest import approx
from two_halves import STREAMED, Y, and_loaded, halves, ratio, risks, written

import oddsmith as om
from oddsmith.cli import main

HERE = Path(__file__).parent


pytestmark = pytest.mark.filterwarnings("error::oddsmith.OddsmithWarning")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_stata_13_from_windows():
    content = (HERE / "labelled" / "trial13.dta").read_bytes()
    Path("a.dta").write_bytes(
        content.replace("Orléans café".encode(), "Orléans café".encode("cp1252") + b"\0\0")
    )
    assert om.read("a.dta").town.iloc[0] == "Orléans café"


@pytest.mark.parametrize("options", [{}, STREAMED])
@pytest.mark.parametrize(("first", "scale"), [(10**17, 0), (10**37, 0), (10**20, 2)])
def test_long_decimals_stay_apart(first, scale, options):
    ids = [Decimal(f"{first + k // 20}e-{scale}") for k in range(40)]
    table = pa.table({"y": Y, "id": pa.array(ids, pa.decimal128(38, scale))})
    pq.write_table(table, "a.parquet", row_group_size=10)
    for data in ["a.parquet"] if options else ["a.parquet", table, pl.DataFrame(table), {"y": Y, "id": ids}]:
        for model in and_loaded(om.fit("y ~ C(id)", data, **options)):
            assert risks(model, data) == approx(halves(0.25, 0.75))
        assert len(om.fit("y ~ (1 | id)", data, **options).group_effects()) == 2


def test_decimals_are_the_nearest_floats():
    pq.write_table(pa.table({"x": pa.array([Decimal("1.15"), None], pa.decimal256(50, 20))}), "a.parquet")
    assert om.read("a.parquet").x.iloc[0] == 1.15


@pytest.mark.parametrize("options", [{}, STREAMED])
@pytest.mark.parametrize(("first", "second"), [("1.1", "1.10"), ("007", "7")])
def test_codes_that_differ_in_a_file_stay_apart(first, second, options):
    pd.DataFrame({"y": Y, "plot": halves(first, second)}).to_csv("a.csv", index=False)
    Path("new.csv").write_text(f"plot,other\n{second},1\n")
    fit = om.fit("y ~ C(plot)", "a.csv", **options)
    assert any("leading zeros" in note.message for note in fit.notes) == (first == "007")
    for model in and_loaded(fit):
        assert risks(model, "new.csv") == approx([0.75])
    assert len(om.fit("y ~ (1 | plot)", "a.csv", **options).group_effects()) == 2


@pytest.mark.parametrize("options", [{}, STREAMED])
@pytest.mark.parametrize(
    ("term", "fitted", "new"),
    [
        ('I(x == "yes")', ["no"] * 20 + ["Yes", "yes"] * 10, "YES"),
        ('I(x == "Y")', ["y", "maybe"] * 10 + ["Y"] * 20, "Y"),
        ('I(x %in% c("007", "C3"))', ["A1", "B2"] * 10 + ["007", "C3"] * 10, "007"),
        ('I(x == "TRUE")', halves("unknown", "TRUE"), "TRUE"),
        ('I(x == "-")', halves("+", "-"), "-"),
        ("I(x == True)", halves("FALSE", "TRUE"), "1"),
        ("I(x > 1 & x < 2)", halves("0,5", "1,25"), "1,250"),
        ('I(x > "2023-01-20")', halves("13/01/2023", "01/02/2023"), "01/02/2023"),
    ],
)
def test_new_text_is_read_as_the_fit_read_its_own(term, fitted, new, options):
    pd.DataFrame({"y": Y, "x": fitted}).to_csv("a.csv", index=False, sep=";")
    pd.DataFrame({"id": range(40), "x": new}).to_csv("new.csv", index=False)
    for model in and_loaded(om.fit(f"y ~ {term}", "a.csv", **options)):
        assert risks(model, "new.csv", **options) == approx([0.75] * 40)


def test_new_frames_are_read_as_the_fit_read_its_own():
    fit = om.fit('y ~ I(x == "Y")', {"y": Y, "x": ["y", "maybe"] * 10 + ["Y"] * 20})
    assert risks(fit, {"x": ["y", "Y", " Y "]}) == approx([0.25, 0.75, 0.75])
    fit = om.fit("y ~ I(x == 2)", {"y": Y, "x": halves(1, 2)})
    assert risks(fit, {"x": ["2.0", "1"]}) == approx([0.75, 0.25])
    with pytest.raises(om.OddsmithError, match=r"'two' in row 0\. It holds numbers"):
        fit.predict({"x": "two"})
    with pytest.raises(om.OddsmithError, match="'x' holds dates"):
        fit.predict({"x": datetime.date(1970, 1, 3)})


def test_the_command_line_keeps_codes_apart_in_strata(capsys):
    pd.DataFrame(
        {"y": Y * 2, "plot": halves("1.1", "1.10") * 2, "wave": ["2.1"] * 40 + ["2.10"] * 40}
    ).to_csv("a.csv")
    main(["fit", "a.csv", "y ~ C(plot)", "--by", "wave"])
    printed = capsys.readouterr().out
    assert printed.count("plot[1.10]") == 2 and "wave = 2.10" in printed


def test_a_sheet_does_not_take_a_fits_decimal_comma():
    pd.DataFrame({"y": Y, "x": halves("0,125", "1,125")}).to_csv("a.csv", index=False, sep=";")
    pd.DataFrame({"x": [1.125], "id": [1]}).to_excel("new.xlsx", index=False)
    assert risks(om.fit("y ~ x", "a.csv"), "new.xlsx") == approx([0.75])


SEX = {"sex": {1: "Male", 2: "Female", 9: "Refused"}, "dead": {0: "Alive", 1: "Dead"}}


@pytest.fixture
def survey():
    columns = {"dead": Y, "sex": halves(1, 2), "score": [1, 3] * 10 + [5] * 20}
    return written(
        "sav",
        columns,
        column_labels={"sex": "Sex at birth", "dead": "Died in hospital"},
        variable_value_labels=SEX | {"score": {1: "never", 5: "always"}},
        missing_ranges={"sex": [9], "score": [99]},
    )


@pytest.mark.parametrize(
    "term",
    [
        "sex",
        "I(sex == 2)",
        "I(1 != sex)",
        "I(sex %in% c(2))",
        "I(sex > 1.5)",
        'I(sex > "Male")',
        'I(sex == "Female")',
        "as.numeric(sex)",
        "C(sex, reference=1)",
    ],
)
def test_value_labels_answer_to_their_codes(survey, term):
    Path("codes.csv").write_text("id,sex\n1,2\n2,9\n")
    recoded = written("dta", {"sex": [0, np.nan]}, variable_value_labels={"sex": {0: "Female", 1: "Male"}})
    fit = om.fit(f"dead ~ {term}", survey)
    for model in and_loaded(fit):
        for new in ("codes.csv", recoded, {"sex": [2, 9]}, {"sex": ["Female", "Refused"]}):
            assert risks(model, new) == approx([0.75, np.nan], nan_ok=True)
    assert fit.margins([], at={"sex": [2, "Male"]}, kind="mean").estimate.tolist() == approx([0.75, 0.25])
    assert ratio(f"dead ~ {term}", om.read(survey, columns=["dead", "sex"])) == approx(9)


def test_options_take_codes(survey):
    assert ratio("dead ~ C(sex, reference=2)", survey) == approx(1 / 9)
    for model in and_loaded(om.fit("dead ~ sex", survey, om.Binomial(event=0))):
        assert risks(model, {"sex": 2}) == approx([0.25])
    assert ratio("sex ~ dead", survey, om.Binomial(event=2)) == approx(9)
    assert ratio("dead ~ sex", survey, "poisson") == approx(3)
    assert ratio("sex == 2 ~ I(2 * dead)", survey) == approx(3)
    with pytest.raises(om.OddsmithError, match="Say which is the event"):
        om.fit("sex ~ dead", survey)
    with pytest.raises(om.OddsmithError, match=r"as\.numeric\(sex\)"):
        om.fit("dead ~ log(sex)", survey)


def test_a_partly_labelled_column_stays_numbers_in_new_rows(survey):
    new = written("sav", {"score": [5]}, "new", variable_value_labels={"score": {5: "always"}})
    for term in ("I(score == 5)", 'I(score == "always")', "I(score > 4)"):
        for model in and_loaded(om.fit(f"dead ~ {term}", survey)):
            assert risks(model, new) == approx([0.75])
            assert risks(model, {"score": ["always", "3", "99"]}) == approx([0.75, 0.25, np.nan], nan_ok=True)
    assert list(om.fit('dead ~ C(score, reference="always")', survey).coef.index[1:]) == [
        "score[1]",
        "score[3]",
    ]


@pytest.mark.parametrize("options", [{}, STREAMED])
def test_a_partly_labelled_outcome_answers_to_its_labels(options):
    columns = {"state": [2 - y for y in Y], "x": halves(0, 1)}
    path = written("dta", columns, variable_value_labels={"state": {1: "Ill"}})
    for model in and_loaded(om.fit("state ~ x", path, om.Binomial(event="Ill"), **options)):
        assert risks(model, {"x": 1}) == approx([0.75])
    assert ratio("state ~ x", path, om.Multinomial(reference="Ill"), **options) == approx(1 / 9)
    assert om.fit("state ~ x", path, om.Ordinal(levels=[2, "Ill"]), **options).coef["x"] == approx(np.log(9))


def test_typed_numbers_may_have_the_fitted_files_decimal_comma():
    pd.DataFrame({"y": Y, "dose": halves(0.5, 2.25)}).to_csv("a.csv", sep=";", decimal=",")
    for model in and_loaded(om.fit("y ~ dose", "a.csv")):
        assert risks(model, {"dose": ["2,25", "0,5"]}) == approx([0.75, 0.25])


def test_codes_and_labels_that_clash_are_refused(survey):
    other = written("sav", {"sex": [1]}, "other", variable_value_labels={"sex": {1: "Frau"}})
    with pytest.raises(om.OddsmithError, match="code 1 has the label 'Frau', but it had the label 'Male'"):
        om.fit("dead ~ I(sex == 1)", survey).predict(other)
    kids = written("sav", {"y": Y, "kids": halves(1, 2)}, variable_value_labels={"kids": {1: "0", 2: "1"}})
    with pytest.raises(om.OddsmithError, match="1 is the code of the label '0'"):
        om.fit("y ~ I(kids == 1)", kids)
    fit = om.fit('y ~ I(kids == "1")', kids)
    assert risks(fit, {"kids": "1"}) == approx([0.75])
    with pytest.raises(om.OddsmithError, match="could be its codes or its labels"):
        fit.predict({"kids": 1})


def test_variable_labels_name_things_for_readers(survey):
    fit = om.fit("dead ~ sex", survey)
    for model in (*and_loaded(fit), om.fit("dead ~ sex", om.read(survey, columns=["dead", "sex"]))):
        assert "Sex at birth" in model.ratio_table(crude=False).markdown()
    assert "Gender" in fit.ratio_table(labels={"sex": "Gender"}).markdown()
    assert list(fit.coef.index) == ["Intercept", "sex[Female]"]
    path = written(
        "dta", {"y": Y, "a": range(1, 41), "b": [1, 2] * 20}, column_labels={"a": "Item", "b": "Item"}
    )
    assert "log(Item (a))" in str(om.fit("y ~ log(a) + b", path).ratio_table())


def test_a_folder_of_labelled_files():
    Path("waves").mkdir()
    for wave, rows in (("1", slice(20)), ("2", slice(20, 40))):
        columns = {"dead": Y[rows], "sex": halves(1, 2)[rows], "score": ([1, 3] * 10 + [5] * 20)[rows]}
        labels = SEX | {"score": {1: "never", 5: "always"}}
        written(
            "sav",
            columns,
            f"waves/{wave}",
            variable_value_labels=labels,
            column_labels={"sex": "Sex at birth"},
        )
    for options in ({}, STREAMED):
        assert ratio("dead ~ I(score == 5)", "waves/*.sav", **options) == approx(9)
        fit = om.fit("dead ~ sex", "waves/*.sav", **options)
        assert fit.coef["sex[Female]"] == approx(np.log(9))
        assert "Sex at birth" in fit.ratio_table().markdown()


def test_the_command_line(survey, capsys):
    main(["fit", survey, "dead ~ C(sex, reference=2)", "--event", "0", "--save", "model.json"])
    assert "sex[Male]" in capsys.readouterr().out
    Path("new.csv").write_text("id,sex\n007,1\n")
    for keep in ([], ["--keep", "id"]):
        main(["predict", "model.json", "new.csv", "--output", "out.csv", *keep])
        assert pd.read_csv("out.csv").estimate.item() == approx(0.75)


def test_a_sas_format_with_a_width_finds_its_catalogue(monkeypatch):
    """No free program writes a catalogue, so its reader is replaced."""
    catalogue = SimpleNamespace(value_labels={"SEXF": {1.0: "Male", 2.0: "Female"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda path: (None, catalogue))
    Path("formats.sas7bcat").touch()
    path = written("xport", {"sex": [2.0, 1.0]}, variable_format={"sex": "sexf8."})
    assert om.read(path).sex.tolist() == ["Female", "Male"]


@pytest.mark.parametrize("lost", [3, 80, 160])
def test_a_cut_transport_file_is_refused(lost):
    path = Path(written("xport", {name: np.arange(1.0, 101) for name in "xyz"}))
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(om.OddsmithError, match="ends within a row"):
        om.read(path)


@pytest.mark.parametrize("error", ["#FIELD!", "#SPILL!", "#GETTING_DATA", "#BUSY!", "#NEW_KIND"])
def test_every_spreadsheet_error_is_refused(error):
    book = openpyxl.Workbook()
    for row in [("y", "g"), *zip(Y, "ab" * 20, strict=True)]:
        book.active.append(row)
    book.active.cell(5, 2, error).data_type = "e"
    book.save("a.xlsx")
    for term in ("g", "C(g)"):
        with pytest.raises(om.OddsmithError, match=r"row 5: '#.*formula's error"):
            om.fit(f"y ~ {term}", "a.xlsx")
    with pytest.raises(om.OddsmithError, match=r"row 5: '#.*formula's error"):
        om.fit('y ~ I(g == "a")', {"y": Y, "g": list("ab" * 20)}).predict("a.xlsx")


def test_errors_and_merged_labels_in_opendocument():
    path = HERE / "sheets" / "trial.ods"
    assert om.read(path, "data").arm.tolist() == ["a", "a", "é"]
    with pytest.raises(om.OddsmithError, match="row 3: '#DIV/0!'"):
        om.fit("y ~ x", path, sheet="failed")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile("zero.ods", "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b'"string" office:string-value=""', b'"float" office:value="0"')
            new.writestr(name, content.replace(b"#DIV/0!", b"Err:502"))
    with pytest.raises(om.OddsmithError, match="row 3: 'Err:502'"):
        om.fit("y ~ x", "zero.ods", sheet="failed")


def test_a_number_in_relevel_is_a_position():
    data = {"y": Y, "x": halves(2, 3)}
    for model in and_loaded(om.fit("y ~ relevel(factor(x), ref=2)", data)):
        assert model.coef["x[2]"] == approx(-np.log(9))
    assert ratio('y ~ relevel(factor(x), ref="2")', data) == ratio("y ~ C(x, ref=2)", data) == approx(9)
    for position in (0, 3, 1.5):
        with pytest.raises(om.OddsmithError, match="position"):
            om.fit(f"y ~ relevel(factor(x), ref={position})", data)


@pytest.mark.parametrize("options", [{}, STREAMED])
def test_values_far_outside_the_fitted_range(options):
    pd.DataFrame({"y": Y, "age": np.linspace(17.3, 64.2, 40), "t": 1.0}).to_csv("a.csv", index=False)
    Path("new.csv").write_text("age,t\n" + "40,1\n" * 30 + "999,1\n-80,1\n")
    for model in and_loaded(om.fit("y ~ age + offset(log(t))", "a.csv", "poisson", **options)):
        model.predict({"age": [0, 95], "t": 100_000})
        with pytest.warns(
            om.OddsmithWarning, match=r"'age' is 999 in row 32.*1 more.*between 10 and 70"
        ) as caught:
            risks(model, "new.csv", **options)
        assert options or caught[0].filename == risks.__code__.co_filename
    saved = Path("model.json").read_text()
    assert "17.3" not in saved and [10, 70] in [
        column.get("range") for column in json.loads(saved)["model"]["columns"]
    ]
