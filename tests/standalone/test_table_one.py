"""Table 1, the list of columns and the flow table, against R with its survey package, and by hand."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import oddsmith as om
from oddsmith.cli import main

FROM_R = json.loads(Path(__file__).with_name("table_one_from_r.json").read_text())
BIRTHS = pd.read_csv("examples/birthwt.csv")
BIRTHS["lwt"] = BIRTHS.lwt.where(BIRTHS.index % 7 > 0)
BIRTHS["lwt_group"] = BIRTHS.lwt_group.where(BIRTHS.index % 11 > 0)
BIRTHS["w"] = 1 + BIRTHS.index % 5 / 3
COLUMNS = ["age", "lwt", "ui", "lwt_group"]


def lines(table):
    return [table.sheet.padded(row) for row in table.sheet.rows]


@pytest.mark.parametrize("case", FROM_R)
def test_against_r(case):
    by, _, weighted = case.partition(" ")
    frame = om.describe(BIRTHS, COLUMNS, by=by, survey=om.Survey("w") if weighted else None).frame
    expected = FROM_R[case]
    np.testing.assert_allclose(
        frame.groupby("term").smd.first()[["lwt", "lwt_group"]], expected["smd"], rtol=1e-9
    )
    groups = frame[frame.group != "Overall"]
    for figure in ("mean", "sd", "q1", "median", "q3"):
        np.testing.assert_allclose(groups[groups.term == "lwt"][figure], expected[figure], rtol=1e-9)
    categories = groups[groups.term == "lwt_group"]
    np.testing.assert_allclose(categories.share, expected["share"], rtol=1e-9)
    assert categories.n.tolist() == pd.crosstab(BIRTHS.lwt_group, BIRTHS[by]).to_numpy().ravel().tolist()


def test_as_a_journal_prints_it():
    people = {
        "arm": ["a", "a", "a", "b", "b", "b", None],
        "age": [20, 30, 40, 40, 60, 999, 70],
        "Stay (days)": [1, 2, 9, 3, 4, 5, 6],
        "smokes": ["yes", "no", "no", "yes", "yes", "no", "no"],
    }
    table = om.describe(people, by="arm", missing={"age": 999}, medians="Stay (days)", labels={"age": "Age"})
    assert table.sheet.flat_header == ["Characteristic", "Overall (N = 6)", "a (N = 3)", "b (N = 3)", "SMD"]
    assert lines(table) == [
        # 20 / √((100 + 200) / 2)
        ["Age, mean (SD)", "38.0 (14.8)", "30.0 (10.0)", "50.0 (14.1)", "1.633"],
        ["Missing", "1", "0", "1", ""],
        ["Stay (days), median (IQR)", "3.5 (2.2 to 4.8)", "2.0 (1.5 to 5.5)", "4.0 (3.5 to 4.5)", "0.000"],
        # (1/3) / √(2/9)
        ["smokes, n (%)", "3 (50.0%)", "1 (33.3%)", "2 (66.7%)", "0.707"],
    ]
    assert "1 observation that lacks arm" in table.markdown()


def test_frequencies_are_repeated_rows():
    counted = BIRTHS.assign(times=BIRTHS.index % 3)
    repeated = counted.loc[counted.index.repeat(counted.times)]
    columns = [*COLUMNS, "cut(age, quantiles=3)"]
    table = om.describe(counted, columns, by="race", weights="times", where="ht == 0")
    pd.testing.assert_frame_equal(
        table.frame, om.describe(repeated[repeated.ht == 0], columns, by="race").frame
    )


def test_imputations_are_averaged_and_a_raw_stack_is_refused():
    copies = [BIRTHS.fillna({"lwt": value}) for value in (100, 150)]
    stack = pd.concat([copy.assign(**{".imp": number}) for number, copy in enumerate([BIRTHS, *copies])])
    table = om.describe(om.imputations(stack), "lwt", by="smoke")
    overall = table.frame.iloc[0]
    assert overall["mean"] == pytest.approx(np.mean([copy.lwt.mean() for copy in copies]))
    assert overall["sd"] ** 2 == pytest.approx(np.mean([copy.lwt.var() for copy in copies]))
    assert (overall.n, overall.missing, overall.imputed) == (189, 0, 27)
    with pytest.raises(om.OddsmithError, match="stack of imputations"):
        om.describe(stack, "lwt")


def test_groups_with_no_level_in_common_differ_infinitely():
    assert lines(om.describe(BIRTHS, "I(smoke == 1)", by="smoke"))[0][-1] == "∞"


def test_names_dates_free_text_and_empty_columns():
    rows = BIRTHS[["age"]].assign(
        **{"height-cm": BIRTHS.bwt / 20, "blank": np.nan},
        comment=[f"case {number}" for number in BIRTHS.index],
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(BIRTHS.index, "D"),
    )
    table = om.describe(rows)
    assert ["day, median (IQR)", "2020-04-04 (2020-02-17 to 2020-05-21)"] in lines(table)
    assert ["Missing", "189"] in lines(table)
    assert "numbers: comment." in table.markdown()
    assert om.describe(rows, ["height-cm", "age + day"]).frame.term.tolist() == ["height-cm", "age", "day"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "agee"}, "Did you mean 'age'"),
        ({"columns": "log(agee)"}, "Did you mean 'age'"),
        ({"columns": "cut(age)"}, "Give breaks"),
        ({"by": "lwt"}, "quantiles=4"),
        ({"columns": "age", "medians": "lwt"}, "no described column 'lwt'"),
        ({"medians": "lwt_group"}, "holds labels"),
        ({"weights": "w"}, "whole numbers"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(om.OddsmithError, match=message):
        om.describe(BIRTHS, **options)


@pytest.fixture
def labelled(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    pyreadstat.write_dta(
        BIRTHS[["low", "lwt", "race", "smoke"]].fillna({"lwt": 999}).astype("int32"),
        tmp_path / "births.dta",
        column_labels={"lwt": "Weight (lb)", "smoke": "Smoking"},
        variable_value_labels={"smoke": {0: "Never", 1: "Current"}, "lwt": {999: "Refused"}},
    )
    return str(tmp_path / "births.dta")


def test_the_command_lists_the_columns(labelled, capsys):
    assert main(["describe", labelled, "--json"]) == 0
    _, weight, _, smoke = json.loads(capsys.readouterr().out)["table"]
    assert (weight["label"], weight["missing"]) == ("Weight (lb)", 0)
    assert weight["values"] == f"{BIRTHS.lwt.min():.0f} to 999 (999 = Refused)"
    assert (smoke["type"], smoke["values"]) == ("labelled", "0 = Never, 1 = Current")
    assert om.codebook(labelled, missing="refused").frame.missing.tolist() == [0, 27, 0, 0]


def test_the_commands_write_table_one_and_the_flow(labelled, tmp_path):
    shared = ["--missing", "lwt=999", "--where", "race != 2", "--table", str(tmp_path / "table.csv")]
    left = BIRTHS[BIRTHS.race != 2]
    assert main(["describe", labelled, "lwt", "--by", "smoke", "--no-overall", *shared]) == 0
    written = pd.read_csv(tmp_path / "table.csv")
    never = left.lwt[left.smoke == 0]
    assert written.columns[1] == f"Never (N = {len(never)})"
    assert written.iloc[0, :2].tolist() == [
        "Weight (lb), mean (SD)",
        f"{never.mean():.1f} ({never.std():.1f})",
    ]
    assert main(["flow", labelled, "low ~ lwt", *shared]) == 0
    assert pd.read_csv(tmp_path / "table.csv").Remaining.dropna().tolist() == [
        189,
        len(left),
        left.lwt.count(),
    ]


def test_the_flow_words_its_conditions_with_the_labels(labelled):
    where = ["smoke == 'Never' & (race %in% 1:2 | lwt >= 100)", "!is.na(race)"]
    table = om.fit("low ~ lwt", labelled, where=where, missing=999).flow_table(labels={"race": "Race"})
    steps = ["Smoking = Never and (Race is one of 1, 2 or Weight (lb) ≥ 100)", "Race is known"]
    assert [line[0] for line in lines(table)] == ["All observations", *steps, "No missing value"]


def test_labels_that_may_be_slips_bring_a_warning():
    with pytest.warns(om.OddsmithWarning, match="letter case"):
        om.describe({"size": ["large", "LARGE", "small"]})
