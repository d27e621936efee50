import csv
import io

import docx
import numpy as np
import pandas as pd
import pytest
from report_pages import AWKWARD, plain
from specimens import FOLDER, TRIAL

import oddsmith as om


def rows_of(table):
    return list(csv.reader(io.StringIO(table.csv())))


def test_crude_and_adjusted_ratios_with_counts(fit):
    header, _, reference, smokers, *_ = rows_of(fit.ratio_table())
    assert header == ["Term", "N", "Events n (%)", "Crude OR (95% CI)", "p", "Adjusted OR (95% CI)", "p"]
    assert reference == ["0", "115", "29 (25.2%)", "1 (reference)", "", "1 (reference)", ""]
    # Woolf's interval of 30 × 86 / (44 × 29), and R's glm.
    assert smokers == [
        "1",
        "74",
        "30 (40.5%)",
        "2.02 (1.08 to 3.78)",
        "0.028",
        "2.89 (1.38 to 6.06)",
        "0.005",
    ]


def test_crude_ratios_use_the_rows_of_the_adjusted_model(births):
    gaps = births.assign(lwt=births.lwt.where(births.age > 19))
    frame = om.fit("low ~ smoke + lwt", gaps).ratio_table().frame.set_index(["model", "term", "level"])
    (a, b), (c, d) = pd.crosstab(*(gaps.dropna()[name] for name in ("smoke", "low"))).to_numpy()
    assert frame["estimate"]["crude", "smoke", "1"] == pytest.approx(a * d / (b * c))


def test_per_and_labels(fit):
    table = fit.ratio_table(
        crude=False, per={"lwt": 10}, labels={"lwt": "Weight", "race[2]": "Black"}, digits=3
    )
    cells = {row[0]: row[3] for row in rows_of(table)}
    assert cells["Weight, per 10"].startswith(f"{np.exp(-0.1326):.3f} (")
    assert cells["Black"].startswith("3.633 (")


def test_a_column_has_one_number_of_decimals(fit, births):
    assert "0.99 (0.97 to 1.00)" in str(fit.ratio_table())
    assert "0.987 (0.975 to 0.999)" in str(fit.ratio_table(digits=3))
    # In ounces the estimate and its limits would merge, so the whole column takes the decimals that part them.
    rows = rows_of(om.fit("low ~ smoke + lwt + C(race)", births.assign(lwt=16 * births.lwt)).ratio_table())
    assert rows[3][5].startswith("2.886 (") and rows[4][5] == "0.999 (0.998 to 1.000)"


def test_only_a_logit_gives_odds_ratios(births):
    text = str(om.fit("low ~ smoke", births, om.Binomial("probit")).ratio_table())
    assert "Coefficient" in text and "0 (reference)" in text and "dds" not in text


def test_each_part_says_what_it_acts_on():
    firsts = [row[0] for row in rows_of(om.fit("visits ~ x", TRIAL, om.Poisson(hurdle="x")).ratio_table())]
    assert "Odds of visits = 0: odds ratios" in firsts
    assert "Mean of visits before its zeros are cut off: rate ratios" in firsts


def test_models_side_by_side(fit, births):
    small = om.fit("low ~ smoke", births)
    rows = {row[0]: row[1:] for row in rows_of(om.side_by_side({"A": small, "B": fit}).ratio_table())}
    assert rows["Term"] == ["A OR (95% CI)", "B OR (95% CI)"]
    assert rows["2"] == ["", "3.63 (1.33 to 9.89)"]
    assert rows["AIC"] == ["233.8", "225.0"]


def test_no_criteria_for_models_of_different_rows(fit, births):
    rows = {
        row[0]: row[1:]
        for row in rows_of(om.side_by_side(om.fit("low ~ lwt", births[9:]), fit).ratio_table())
    }
    assert rows["Observations"] == ["180", "189"] and "AIC" not in rows


def test_loaded_sampled_and_multilevel_fits():
    fits = [om.load(FOLDER / f"{name}.json") for name in ("sampled", "multilevel-nested")]
    assert "95% CrI" in str(fits[0].ratio_table())
    assert "conditional on the effects of clinic" in " ".join(str(om.side_by_side(fits)).split())
    with pytest.raises(om.OddsmithError, match="fitted rows"):
        fits[1].ratio_table(crude=True)


def test_labels_stay_text_in_every_format(awkward, tmp_path):
    table = awkward.ratio_table()
    table.save(tmp_path / "table.docx")
    cells = [row.cells[0].text for row in docx.Document(tmp_path / "table.docx").tables[0].rows]
    for label in AWKWARD:
        assert label in cells and label in str(table) and label in plain(table.html())
    assert "<script" not in table.html() and "<b>" not in table.html()
    assert "'=1+1" in [row[0] for row in rows_of(table)]
    for escaped in (r"50\% \& up\_", r"\$x\$", "{[}bold{]}", r"\_a\textbar{}b\textbackslash{}"):
        assert escaped in table.latex()
    for escaped in (r"\<script\>", r"\$x\$", r"\[bold\]", r"\_a\|b\\"):
        assert escaped in table.markdown()


@pytest.mark.parametrize("ending", [".md", ".html", ".tex", ".csv"])
def test_each_format_is_written(fit, tmp_path, ending):
    fit.ratio_table().save(path := tmp_path / f"table{ending}")
    assert "2.89 (1.38 to 6.06)" in path.read_text("utf-8")


def test_a_table_never_replaces_the_data(births, tmp_path):
    births.to_csv(path := tmp_path / "data.csv", index=False)
    fit, before = om.fit("low ~ smoke", path), path.read_bytes()
    for table in (fit.ratio_table(), om.side_by_side(om.fit("low ~ age", births), fit).ratio_table()):
        with pytest.raises(om.OddsmithError, match="input file"):
            table.save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per": {"race": 2}}, "no numeric term 'race'"),
        ({"per": {"lwt": 0}}, "above 0"),
        ({"digits": -1}, "decimals"),
        ({"labels": ["a"]}, "labels maps"),
        ({"ci": "hdi"}, "no ci 'hdi'"),
    ],
)
def test_refusals(fit, options, message):
    with pytest.raises(om.OddsmithError, match=message):
        fit.ratio_table(**options)


def test_a_step_reaches_the_numbers_interactions(births):
    stepped = om.fit("low ~ smoke * lwt", births).ratio_table(per={"lwt": 10})
    rescaled = om.fit("low ~ smoke * lwt", births.assign(lwt=births.lwt / 10)).ratio_table()
    assert [row[1:] for row in rows_of(stepped)[1:13]] == [row[1:] for row in rows_of(rescaled)[1:13]]
    names = ["lwt, per 10 (smoke = 0)", "lwt, per 10 (smoke = 1)", "smoke × lwt, per 10"]
    assert [row[0] for row in rows_of(stepped)[10:13]] == names


def test_word_tables_have_what_only_the_private_parts_of_python_docx_can_give(fit, tmp_path):
    fit.ratio_table().save(tmp_path / "table.docx")
    header, *_, last = docx.Document(tmp_path / "table.docx").tables[0].rows
    assert last.cells[0].paragraphs[0].style.name == "Table text", "Paragraph._p.style has changed"
    assert header._tr.xpath("w:trPr/w:tblHeader"), "Row._tr has changed"
    assert last.cells[0]._tc.xpath("w:tcPr/w:tcBorders/w:bottom"), "Cell._tc has changed"


def test_rates_have_events_exposure_and_a_readable_unit():
    frame = pd.DataFrame({"g": list("aabb"), "people": [4e5, 6e5, 1e5, 1e5], "y": [80, 105, 21, 25]})
    header, _, first, second = rows_of(om.fit("y ~ g + offset(log(people))", frame, "poisson").ratio_table())[
        :4
    ]
    assert header[1:5] == ["N", "Events", "people", "Rate per 100,000"]
    assert (first[1:5], second[1:5]) == (["2", "185", "1,000,000", "18.5"], ["2", "46", "200,000", "23.0"])
