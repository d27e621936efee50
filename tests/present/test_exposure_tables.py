"""The figures are worked by hand from the counts of low birth weight.

By smoking they are 29/115 and 30/74. With uterine irritability they are 22/100, 23/61, 7/15 and 7/13.
"""

import pandas as pd
import pytest
from example_data import BIRTHWT_FILE

import oddsmith as om

LABELS = {"smoke": "Smoking", "smoke[0]": "No", "smoke[1]": "Yes"}


def cells(table):
    return [list(row.cells) for row in table.sheet.rows]


@pytest.mark.parametrize(
    ("measure", "header", "estimate"),
    [
        ("odds ratio", "Odds ratio (95% CI)", "2.02 (1.08 to 3.78)"),
        ("risk ratio", "Risk ratio (95% CI)", "1.61 (1.06 to 2.44)"),
        ("risk difference", "Risk difference, % (95% CI)", "15.3 (1.6 to 29.0)"),
    ],
)
def test_a_contrast_is_given_in_the_measure_asked_for(measure, header, estimate):
    table = om.fit("low ~ smoke", BIRTHWT_FILE).contrast_table("smoke", measure=measure, labels=LABELS)
    assert table.sheet.flat_header == ["Smoking", header, "p"]
    assert cells(table)[0][:2] == ["Yes vs No", estimate]


def test_a_measure_that_other_options_contradict_is_refused():
    fit = om.fit("low ~ smoke", BIRTHWT_FILE)
    with pytest.raises(om.OddsmithError, match="Leave out exponentiate"):
        fit.contrast_table("smoke", measure="risk difference", exponentiate=True)
    with pytest.raises(om.OddsmithError, match="Leave out scale"):
        fit.contrast_table("smoke", measure="odds ratio", scale="response")


def test_contrasts_have_a_section_for_each_group_and_say_how_they_are_adjusted():
    fit = om.fit("low ~ smoke + C(race) * ui + age", BIRTHWT_FILE)
    table = fit.contrast_table("race", by="smoke", measure="risk ratio", labels=LABELS)
    pairs = ["2 vs 1", "3 vs 1", "3 vs 2"]
    assert [row[0] for row in cells(table)] == ["Smoking = No", *pairs, "Smoking = Yes", *pairs]
    notes = " ".join(table.sheet.notes)
    assert "simultaneous for the 3 comparisons of each section" in notes
    assert "Adjusted for Smoking, ui, age." in notes
    assert "Interacting predictors are averaged" in " ".join(fit.contrast_table("race").sheet.notes)


def test_interaction_has_the_counts_and_ratio_of_each_combination_and_then_the_measures():
    rows = cells(om.fit("low ~ smoke * ui", BIRTHWT_FILE).interaction_table("smoke", "ui", labels=LABELS))
    assert [[*row[:3], row[3].split()[0]] for row in rows] == [
        ["Smoking = No, ui = 0", "100", "22 (22.0%)", "1"],
        ["Smoking = Yes, ui = 0", "61", "23 (37.7%)", "1.71"],
        ["Smoking = No, ui = 1", "15", "7 (46.7%)", "2.12"],
        ["Smoking = Yes, ui = 1", "13", "7 (53.8%)", "2.45"],
        ["RERI", "", "", "−0.39"],
        ["Attributable proportion", "", "", "−0.16"],
        ["Synergy index", "", "", "0.79"],
    ]


def test_a_recoded_reference_keeps_its_own_counts():
    births = pd.read_csv(BIRTHWT_FILE).eval("abstains = 1 - smoke")
    table = om.fit("low ~ abstains * ui", births).interaction_table("abstains", "ui", recode=True)
    assert cells(table)[0][:4] == ["abstains = 1, ui = 0", "100", "22 (22.0%)", "1 (reference)"]


def test_an_attributable_fraction_is_in_percent():
    fit = om.fit("low ~ smoke", BIRTHWT_FILE)
    ((label, estimate, _),) = cells(fit.attributable_table("smoke"))
    assert (label, estimate.split()[0]) == ("Population attributable fraction", "19.2")
    ((label, estimate, _),) = cells(fit.attributable_table("smoke", among="exposed", digits=0))
    assert (label, estimate.split()[0]) == ("Attributable fraction among the exposed", "38")


def test_notes_give_the_files_labels_the_offset_and_the_rows_left_out(tmp_path):
    births = pd.read_csv(BIRTHWT_FILE)
    births["lwt"] = births["lwt"].mask(births.index.isin(births.index[births["race"] == 1][:3]))
    births.to_stata(
        tmp_path / "births.dta",
        variable_labels={"race": "Race", "smoke": "Smoking"},
        value_labels={"race": {1: "White", 2: "Black", 3: "Other"}},
    )
    formula = "ftv ~ smoke + lwt + offset(log(age))"
    fit = om.fit(formula, tmp_path / "births.dta", "poisson", where="race == 1")
    for table in (fit.ratio_table(), fit.contrast_table("smoke"), fit.attributable_table("smoke")):
        notes = " ".join(table.sheet.notes)
        assert "93 observations where Race = White. Missing values excluded 3 more." in notes
        assert "The offset is log(age)." in notes and "Smoking" in str(table)
