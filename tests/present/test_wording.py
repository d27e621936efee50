"""A paper's table holds neither advice for the analyst nor the notation of a program."""

import pytest
from example_data import BIRTHWT

import oddsmith as om
from oddsmith.formula.cutting import worded_interval

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")


def text_of(table):
    return " ".join(str(table).split())


@pytest.mark.parametrize(
    ("formula", "family", "finding", "advice"),
    [
        ("low ~ smoke + I(bwt < 1500)", None, "There is no finite estimate", "firth"),
        ("lwt ~ smoke", "poisson", "so the errors and tests allow for it.", "negbin"),
        ("low ~ bwt", om.Binomial(link="log"), "exactly 0 or 1", "A logit model"),
    ],
)
def test_notes_keep_the_finding_and_lose_the_advice(formula, family, finding, advice, tmp_path):
    fit = om.fit(formula, BIRTHWT, family)
    assert advice in text_of(fit)
    fit.save(tmp_path / "model.json")
    assert om.load(tmp_path / "model.json").notes == fit.notes
    text = text_of(fit.ratio_table())
    assert finding in text and advice not in text


@pytest.mark.parametrize(
    ("label", "worded"),
    [
        ("(30,Inf]", ">30"),
        ("[65,Inf)", "≥65"),
        ("(-Inf,110]", "≤110"),
        ("[-Inf,-1.5)", "<−1.5"),
        ("[0,18.5]", "0 to 18.5"),
        ("(18.5,25]", ">18.5 to 25"),
        ("[2020-01-01,2021-01-01)", "2020-01-01 to <2021-01-01"),
        ("(none,some]", "(none,some]"),
        (3, 3),
    ],
)
def test_intervals_in_words(label, worded):
    assert worded_interval(label) == worded


def test_every_table_words_its_intervals_unless_they_are_labelled():
    age = "cut(age, c(14, 20, 25, Inf))"
    fit = om.fit(f"low ~ smoke + {age}", BIRTHWT)
    tables = [
        fit.ratio_table(),
        fit.contrast_table("age"),
        fit.subgroups("smoke", age),
        om.describe(BIRTHWT, [age]),
    ]
    for text in map(text_of, tables):
        assert ">20 to 25" in text and "Inf]" not in text
    assert "oldest" in text_of(fit.ratio_table(labels={f"{age}[(25,Inf]]": "oldest"}))
    assert "(25,Inf]" in fit.contrasts("age")["contrast"].iloc[-1]
