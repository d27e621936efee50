import json

import pytest
from example_data import BIRTHWT_FILE
from inference_cases import R, data

from oddsmith.cli import main

BIRTHS = str(BIRTHWT_FILE)


def output(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_tests_of_a_fit(capsys):
    flags = ["--anova", "--test", "-age = 0", "--test", "race", "--select", "bic", "--keep", "age"]
    found = output(capsys, "fit", BIRTHS, "low ~ age + smoke * C(race)", *flags)
    assert [row["statistic"] for row in found["anova"]] == pytest.approx(R["anova"]["binary"]["statistic"])
    assert found["test"]["joint"][0]["df"] == 3
    assert found["select"]["best"][0]["formula"].startswith("low ~ age")
    assert main(["fit", BIRTHS, "low ~ age + smoke * C(race)", *flags]) == 0
    text = capsys.readouterr().out
    assert "Choice of terms by BIC" in text and "type II, likelihood-ratio χ²" in text


def test_part_search_and_ratios(capsys):
    flags = ["--family=poisson", "--zero=smoke", "--anova-part=zero", "--select=aic", "--search=stepwise"]
    found = output(capsys, "fit", BIRTHS, "ftv ~ age", *flags, "--test=10 * age", "--exponentiate")
    assert [row["term"] for row in found["anova"]] == ["smoke"]
    assert found["select"]["best"][0]["search"] == "stepwise"
    (ratio,) = found["test"]["combinations"]
    assert ratio["combination"] == "exp(10 * age)"
    assert ratio["estimate"] == pytest.approx(found["table"][1]["estimate"] ** 10)


def test_tests_of_assumptions(capsys, tmp_path):
    data("papers").to_csv(file := tmp_path / "papers.csv")
    found = output(
        capsys, "fit", file, "art ~ fem + ment", "--family=poisson", "--overdispersion", "--excess-zeros"
    )
    assert found["overdispersion"][2]["statistic"] == pytest.approx(R["counts"]["negbin"])
    assert found["excess_zeros"][1]["statistic"] == pytest.approx(R["counts"]["inflated"])
    flags = ["--family=ordinal", "--levels=Low,Medium,High", "--model=adjacent", "--weights=Freq"]
    data("homes").to_csv(file)
    found = output(capsys, "fit", file, "Sat ~ Infl + Cont", *flags, "--proportional-odds")
    assert found["proportional_odds"]["tests"][0]["statistic"] == pytest.approx(R["parallel"]["adjacent"])


def test_compare_uses_the_rows_that_all_models_have(capsys, tmp_path):
    data("papers").to_csv(file := tmp_path / "papers.csv", index=False)
    file.write_text(file.read_text() + "0,3,Men,Single,0,2.5,,1,1\n")
    models = ["art ~ fem", "art ~ fem + ment", "art ~ fem + ment; family=negbin"]
    found = output(capsys, "compare", file, *models, "--family", "poisson")
    assert (found["nobs"], found["dropped"]) == (915, 1)
    assert found["comparison"][2]["statistic"] == pytest.approx(R["counts"]["negbin"])
    assert main(["compare", str(file), *models, "--family", "poisson"]) == 0
    assert "1 of 916 rows dropped" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", BIRTHS, "low ~ age"], "two or more formulas"),
        (["compare", BIRTHS, "low ~ age", "low ~ lwt; lnk=probit"], "Did you mean 'link'"),
        (["compare", BIRTHS, "low ~ age", "smoke ~ age"], "outcomes"),
        (["fit", BIRTHS, "low ~ age", "--test", "agee"], "Did you mean 'age'"),
        (["fit", BIRTHS, "low ~ age", "--keep", "age"], "--select"),
        (["validate", BIRTHS, "low ~ age", "--select", "aic", "--sample"], "Leave out --sample"),
        (["sample", BIRTHS, "low ~ age", "--absorbed-effects"], "is for oddsmith fit"),
    ],
)
def test_bad_input(capsys, arguments, message):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err
