import gzip
import warnings

import numpy as np
import pandas as pd
import pytest

import oddsmith as om
from oddsmith.data import load_table
from oddsmith.data.columns import Spelling
from oddsmith.data.loading import load_selection
from oddsmith.data.names import Selection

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
    "write.table with commas": R_TABLE.replace(" ", ",").replace("Very,", "Very "),
    "write.table with decimal commas": R_TABLE.replace(".", ","),
    "write.csv2": '"";"pain";"dose";"age"'
    + R_TABLE[19:].replace(" ", ";").replace("y;", "y ").replace(".", ","),
    "aligned": R_TABLE.replace('" ', '"    ').replace("\n", " \n"),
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
        ("cp1252", ["é", "e"]),
        ("cp1252", ["España", "Niño"]),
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


@pytest.mark.parametrize("label", ["é", "½", "男", "🙂", "a\u00a0b", "Zürich\vHB"])
def test_a_little_utf_8_is_enough(save, label):
    assert om.read(save("x,y\n" + f"{label},1\nplain,2\n" * 60)).x.iloc[0] == label


def test_quotes_as_readr_doubles_them_between_tabs(save):
    frame = om.read(save('g\tx\nSt ""Mary""\t1\n""best"" ever\t2\n5"" tall\t3\n""\t4\n'))
    assert frame.g.tolist()[:3] == ['St "Mary"', '"best" ever', '5" tall']
    assert frame.g.isna().iloc[3]
    assert frame.x.tolist() == [1, 2, 3, 4]


def test_a_really_large_file_with_a_late_accent(tmp_path):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"x": random.normal(size=30_000), "town": "Basel"})
    frame.loc[29_000:, "town"] = ["Zürich", "Genève"] * 500
    frame.to_csv(tmp_path / "large.csv.gz", index=False, sep=";", decimal=",", encoding="cp1252")
    assert quietly(tmp_path / "large.csv.gz").to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_quotes_after_a_backslash_as_r_writes_them(save, separator):
    rows = [['"g"', '"x"'], *[['"a"', "1"]] * 600, [r'"say \"b, c\""', "2"], [r'"C:\d"', "3"]]
    frame = om.read(save("".join(separator.join(cells) + "\n" for cells in rows)))
    assert frame.g.tolist()[-2:] == ['say "b, c"', r"C:\d"]


def test_a_cell_may_end_in_a_backslash(save):
    assert om.read(save('g,x\n"C:\\",1\n"D:\\",2\n')).g.tolist() == ["C:\\", "D:\\"]


def test_two_spaces_enclose_an_empty_cell_unless_they_align(save):
    np.testing.assert_array_equal(om.read(save("y x z\n1 2 3\n4  6\n7 8 \n")).x, [2, np.nan, 8])
    np.testing.assert_array_equal(om.read(save("y x z\n1  2 3\n4 15 6\n")).x, [2, 15])


def test_a_comma_in_the_header_of_a_semicolon_file(save):
    assert om.read(save("y;weight, kg\n1;71,5\n0;82,5\n")).to_dict("list") == {
        "y": [1, 0],
        "weight, kg": [71.5, 82.5],
    }


def test_semicolons_make_the_comma_a_decimal_mark(save):
    assert om.read(save("y;x\n1;1,125\n0;12,375\n")).x.tolist() == [1.125, 12.375]


@pytest.mark.parametrize("separator", [",", "\t"])
def test_an_unused_column_does_not_settle_a_decimal_mark(save, separator):
    path = save('income;ticked\n"45,123";"1,2"\n"12,500";"1,3"\n'.replace(";", separator))
    assert "could be 45123 or 45.123" in doubt(path, "income")


def test_unused_columns_stop_nothing(tmp_path):
    path = tmp_path / "data.csv"
    rows = ["y,g,staff,rate,note", "yes,a,**,**,Zürich", *["no,a,3,1.5,Genève", "yes,b,4,2.5,"] * 20_000]
    path.write_bytes(
        "\n".join([*rows, 'no,b,1,1,"' + "long " * 50_000 + '"\n']).encode() + b"no,b,1,1,\xff\n"
    )
    assert len(load_table(path, ["y", "g"])) == 40_003
    with pytest.raises(om.OddsmithError, match=r"'note', row 40004: .* mixes text encodings"):
        load_table(path, ["note"])


@pytest.mark.parametrize("closing", ['screen 15"', '"fine"'])
def test_stray_quotes_swallow_no_rows(save, closing):
    remarks = ["ok", '"unsure', "ok", "ok", closing, "ok"]
    path = save("y\tx\tremark\n" + "".join(f"1\t{x}\t{remark}\n" for x, remark in enumerate(remarks)))
    with pytest.raises(om.OddsmithError, match="Row 3 cannot be split"):
        load_table(path, ["y", "x"])


def test_a_repeated_name_matters_only_if_it_is_asked_for(save):
    path = save("y,Other,x,Other\n1,a,2,b\n")
    with pytest.warns(om.OddsmithWarning, match=r"column 4 is called 'Other\.1'"):
        assert om.read(path).to_dict("list") == {"y": [1], "Other": ["a"], "x": [2], "Other.1": ["b"]}
    with pytest.raises(om.OddsmithError, match="'Other' is a duplicate: columns 2, 4"):
        load_table(path, ["Other"])


QUALTRICS = (
    'StartDate,Progress,Q1,Q2\nStart Date,Progress,"Do you smoke,\nnow?",Age\n'
    + ",".join(f'"{{""ImportId"":""{name}""}}"' for name in ("startDate", "progress", "QID1", "QID2"))
    + "\n2024-03-01 10:00:00,100,Yes,31\n2024-03-01 11:00:00,50,No,\n"
)
SURVEY_MONKEY = (
    "Respondent ID,Email,Do you smoke?,Which apply?,,\n,,Response,Cough,Fever,Other (please specify)\n"
    "101,,Yes,Cough,Fever,\n102,,No,,Fever,tired\n"
)


def test_the_headings_of_survey_tools_are_no_observations(save):
    with pytest.warns(om.OddsmithWarning, match="Rows 2 and 3 hold a survey tool's headings"):
        frame = om.read(save(QUALTRICS))
    assert (frame.Q1.to_dict(), frame.Progress.tolist()) == ({4: "Yes", 5: "No"}, [100, 50])
    with pytest.warns(om.OddsmithWarning, match="Row 2 holds a survey tool's headings"):
        frame = om.read(save(SURVEY_MONKEY))
    assert frame["Do you smoke?"].tolist() == ["Yes", "No"]
    assert list(frame.columns[3:]) == ["Which apply?", "Fever", "Other (please specify)"]


def test_a_row_of_questions_is_refused_though_the_used_columns_are_text(save):
    path = save("id,smokes,region\nRespondent,Do you smoke?,Where?\n1,Yes,N\n2,No,S\n3,No,N\n")
    with pytest.raises(om.OddsmithError, match="Row 2 looks like units or a second header"):
        load_table(path, ["smokes", "region"])


def test_redcap_rows_of_repeated_instruments_are_mostly_blank(save):
    header = "\ufeffrecord_id,redcap_repeat_instrument,redcap_repeat_instance,age,race___1,race___2,dose\n"
    frame = om.read(
        save(header + "".join(f'"P {k}",,,{30 + k},0,1,\n"P {k}",visit,1,,,,2.5\n' for k in range(9)))
    )
    assert (len(frame), frame.age.count(), frame.dose.count()) == (18, 9, 9)


@pytest.mark.parametrize(
    ("cells", "spelling", "value"),
    [
        (["1,250"], Spelling(decimal_mark=","), 1.25),
        (["1,250"], Spelling(decimal_mark="."), 1250),
        (["2.5"], Spelling(decimal_mark=","), 2.5),
        (["01/02/1970"], Spelling(day_first=True), 31),
        (["01/02/1970"], Spelling(day_first=False), 1),
        (["1970-01-02T00:00:00+09:00", "1970-01-03T00:00:00-0500"], Spelling(), 1),
    ],
)
def test_the_spelling_of_a_fit_settles_what_new_cells_leave_open(save, cells, spelling, value):
    table = load_selection(column(save, cells), Selection(["x"], spellings={"x": spelling}))
    assert table.columns["x"][0] == value


def test_a_late_code_that_is_the_same_number_stays_apart(save):
    table = load_selection(late(save, "1,007,a"), Selection(["x"], codes=["x"]))
    assert {"007", "7"} <= set(table.columns["x"].levels)
