import gzip
import warnings

import numpy as np
import pandas as pd
import pytest

import oddsmith as om
from oddsmith.data import load_table

EXPECTED = {
    "pain": ["None", "Mild", "Very bad", "Mild", "None"],
    "dose": [1.5, 20.25, -3.0, 0.125, 7.0],
    "age": [31, 45, 27, 60, 52],
}
LINES = ["pain,dose,age", *(",".join(map(str, row)) for row in zip(*EXPECTED.values(), strict=True))]
CLEAN = "\n".join(LINES) + "\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in LINES)
R_TABLE = '"pain" "dose" "age"\n' + "".join(
    f'"{number}" "{pain}" {dose} {age}\n'
    for number, (pain, dose, age) in enumerate(zip(*EXPECTED.values(), strict=True), 1)
)
SAME = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Pain study, wave 2\n\n" + EUROPEAN,
    "export details": "Exported,2024-03-01\nBy,registry\n,,\n" + CLEAN,
    "comments": "# one\n# two\n" + CLEAN.replace("Very", "# three\nVery"),
    "empty rows": CLEAN.replace("Very", "\n,,\n  \nVery") + ",,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "quotes": QUOTED,
    "spaces around quotes": QUOTED.replace(",", "  ,  "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "joined files": CLEAN.replace("Very", LINES[0] + "\nVery"),
    "row numbers": "".join(f"{number or ''},{line}\n" for number, line in enumerate(LINES)),
    "write.table": R_TABLE,
}


def doubt(path, name):
    return load_table(path, [name]).columns[name].doubt


def quietly(path):
    with warnings.catch_warnings(action="ignore", category=om.OddsmithWarning):
        return om.read(path)


def column(save, cells, separator=","):
    return save(f"x{separator}y\n" + "".join(f'"{cell}"{separator}1\n' for cell in cells))


@pytest.mark.parametrize("form", SAME)
def test_ordinary_forms_give_the_same_table(save, form):
    path = save(SAME[form])
    with warnings.catch_warnings(action="error"):
        assert om.read(path).to_dict("list") == EXPECTED
    assert load_table(path, ["age", "dose"]).columns["dose"].tolist() == EXPECTED["dose"]


def test_rows_are_numbered_as_in_a_spreadsheet(save):
    assert om.read(save(CLEAN)).index.tolist() == [2, 3, 4, 5, 6]
    assert om.read(save("Title\n\n" + CLEAN.replace("Very", "\nVery"))).index.tolist() == [4, 5, 7, 8, 9]


def test_quoted_cells_keep_separators_quotes_and_line_breaks(save):
    frame = om.read(save('x,y\n"a, b",1\n"say ""hi"" , then",2\n"two\nlines",3\n5\'10",4\n'))
    assert frame.x.tolist() == ["a, b", 'say "hi" , then', "two\nlines", "5'10\""]


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", ["Zürich", "Genève", "Basel"]),
        ("cp1250", ["muž", "žena", "dieťa"]),
        ("cp1251", ["мужчина", "женщина", "ребёнок"]),
        ("cp932", ["男性", "女性", "不明"]),
    ],
)
def test_legacy_encodings_are_read_and_named(save, encoding, labels):
    path = save(("x,y\n" + "".join(f"{label},1\n" for label in labels * 3)).encode(encoding))
    with pytest.warns(om.OddsmithWarning, match=f"read as {encoding}"):
        assert om.read(path).x.tolist() == labels * 3


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "#N/A", "NaN", "NULL", ".", " ", "?", ".a"])
def test_missing_numbers(save, gap):
    np.testing.assert_array_equal(om.read(column(save, [1, gap, 2.5])).x, [1, np.nan, 2.5])


def test_a_dash_is_a_gap_among_numbers_but_a_label_among_labels(save):
    with pytest.warns(om.OddsmithWarning, match="'x', '-' was read as a missing value"):
        frame = om.read(save("x,test\n1,+\n-,-\n3,-\n"))
    assert frame.x.isna().tolist() == [False, True, False]
    assert frame.test.tolist() == ["+", "-", "-"]


def test_answers_merge_across_case_but_genotypes_do_not(save):
    with pytest.warns(om.OddsmithWarning, match="'gene' has labels that differ only in letter case"):
        frame = om.read(save("a,gene,sex,t\nYes,AA,F,TRUE\nyes,Aa,F,false\nNO,aa,F,True\n"))
    assert frame.a.str.lower().tolist() == ["yes", "yes", "no"]
    assert len(frame.a.cat.categories) == 2
    assert (frame.gene.tolist(), frame.sex.tolist()) == (["AA", "Aa", "aa"], ["F"] * 3)
    assert frame.t.tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,250.5", "3"], [1250.5, 3]),
        (["1.250,5", "3"], [1250.5, 3]),
        (["1,250,000", "1,250"], [1_250_000, 1250]),
        (["1\u00a0250", "−3"], [1250, -3]),
        (["1e3", ".5"], [1000, 0.5]),
        (["9007199254740993", "9007199254740992"], [2**53 + 1, 2**53]),
    ],
)
def test_spellings_of_numbers(save, cells, values):
    assert om.read(column(save, cells)).x.tolist() == values


@pytest.mark.parametrize("first", ["2024-03-13", "13/03/2024", "3/13/2024", "13.3.2024", "13 Mar 2024"])
def test_dates(save, first):
    path = column(save, [first, ""])
    assert om.read(path).x.iloc[0] == pd.Timestamp(2024, 3, 13)
    np.testing.assert_array_equal(load_table(path, ["x"]).columns["x"], [19795, np.nan])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, 2, "unknown", 4], "row 4: 'unknown' is not a number"),
        (["1,250", 3], "row 2: '1,250' could be 1250 or 1.25"),
        (["1.5", "2,5"], "row 3: '2,5' has a comma where '1.5' has a point"),
        (["01/02/2024", "03/04/2024"], "could be day/month or month/day"),
        (["2024-02-30"], "is not a valid date"),
        ([f"{weight} kg" for weight in range(50, 80)], "is a number written with 'kg'"),
    ],
)
def test_ambiguous_columns_name_the_row_and_the_cause(save, cells, message):
    path = column(save, cells)
    assert message in doubt(path, "x")
    with pytest.warns(om.OddsmithWarning, match=message):
        assert om.read(path).x.tolist() == list(map(str, cells))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Total,25.875,215\n", "Row 7 looks like a totals row"),
        (CLEAN + ",25.875,215\n", "Row 7 looks like a totals row"),
        (CLEAN + "Mean,,43\nSource: the registry\n", "Row 7 looks like a totals row"),
        (CLEAN.replace("age\n", "age\n,mg,years\n"), "Row 2 looks like units"),
        (CLEAN.replace("20.25", "20,25"), "Row 3 has 4 fields"),
        (CLEAN.replace(",45", ""), "Row 3 has 2 fields"),
        (CLEAN.replace("Very", '"Very'), "Row 4 cannot be split"),
        ("1,2\n3,4\n", "Row 1 holds numbers"),
        (LINES[0], "no rows of data"),
        ("\n \n", "empty"),
    ],
)
def test_ambiguous_files_are_refused(save, content, message):
    with pytest.raises(om.OddsmithError, match=message):
        om.read(save(content))


def test_a_level_named_average_is_not_a_totals_row(save):
    assert len(om.read(save("rating,n\npoor,2\nbad,3\naverage,5\n"))) == 3


def test_a_footnote_is_left_out_with_a_note(save):
    with pytest.warns(om.OddsmithWarning, match="left out: 'Source: the registry'"):
        assert om.read(save(CLEAN + "\nSource: the registry,,\n")).to_dict("list") == EXPECTED


def test_a_header_with_empty_cells_is_still_the_header(save):
    assert om.read(save(",,x,y\na,b,1,2\nc,d,3,4\n")).x.tolist() == [1, 3]


def test_only_the_wanted_columns_matter(save):
    table = load_table(save("Y,note,note,x\n1,a,1,2\n0,b,oops,3\n"), ["y", "x"])
    assert {name: values.tolist() for name, values in table.columns.items()} == {"y": [1, 0], "x": [2, 3]}


def test_an_unknown_column_suggests_the_nearest(save):
    with pytest.raises(om.OddsmithError, match=r"no column 'dosis'\. Did you mean 'dose'"):
        load_table(save(CLEAN), ["age", "dosis"])


def test_names_and_paths_stay_text(save):
    save("a,b\n9,9\n", "it's 1.csv")
    frame = om.read(save("x'); --,a,A\nw,1,2\n", "it's [1].csv"))
    assert frame.to_dict("list") == {"x'); --": ["w"], "a": [1], "A": [2]}


def late(save, row, separator=",", last=False):
    """A file whose row 702 is `row`, beyond the rows that the first look takes in."""
    rows = [separator.join([str(i % 2), str(i % 7 + 1), "ab"[i % 2]]) for i in range(700 if last else 800)]
    rows.insert(700, row)
    return save("\n".join([separator.join("yxg"), *rows]) + "\n")


@pytest.mark.parametrize(
    ("row", "separator", "value"),
    [
        ("1,2.6,a", ",", 2.6),
        ("1,NA,a", ",", np.nan),
        ("1, n/a ,a", ",", np.nan),
        ("1,-,a", ",", np.nan),
        ('1,"1,250.5",a', ",", 1250.5),
        ("1,9007199254740993,a", ",", 2**53 + 1),
        ("1;2,5;a", ";", 2.5),
        ("1;2.5;a", ";", 2.5),
        ("\n1,8,a", ",", 8),
        (",,\n1,8,a", ",", 8),
        ("y,x,g\n1,8,a", ",", 8),
        ('1,8,  "a"', ",", 8),
    ],
)
def test_late_surprises(save, row, separator, value):
    frame = quietly(late(save, row, separator))
    assert (len(frame), frame.g.cat.categories.tolist()) == (801, ["a", "b"])
    np.testing.assert_equal(frame.x.iloc[699:702].tolist(), [7, value, 1])
    assert frame.index[700] == 702 + row.count("\n")


@pytest.mark.parametrize(
    ("cell", "separator"),
    [*((cell, ",") for cell in ("oops", "0x1F", "1_000", "+-1")), ("1,250", ";"), ("1.250", ";")],
)
def test_late_doubts_give_their_row(save, cell, separator):
    assert f"row 702: {cell!r}" in doubt(late(save, separator.join(["1", cell, "a"]), separator), "x")


@pytest.mark.parametrize(
    ("row", "last", "message"),
    [
        ("1,2,5,a", False, "Row 702 has 4 fields"),
        ("1,2", False, "Row 702 has 2 fields"),
        ("350,2800,Total", True, "Row 702 looks like a totals row"),
        ("350,2800,", True, "Row 702 looks like a totals row"),
    ],
)
def test_late_faults_count_outside_the_wanted_columns_too(save, row, last, message):
    with pytest.raises(om.OddsmithError, match=message):
        load_table(late(save, row, last=last), ["y"])


def test_a_really_large_file_with_a_late_accent(tmp_path):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"x": random.normal(size=30_000), "town": "Basel"})
    frame.loc[29_000:, "town"] = ["Zürich", "Genève"] * 500
    frame.to_csv(tmp_path / "large.csv.gz", index=False, sep=";", decimal=",", encoding="cp1252")
    assert quietly(tmp_path / "large.csv.gz").to_dict("list") == frame.to_dict("list")
