import json

import pandas as pd
import pytest
from example_data import BIRTHWT, BIRTHWT_FILE, RESPIRATORY_FILE
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import poisson

import oddsmith as om
from oddsmith.cli import main

FILE, FORMULA = str(BIRTHWT_FILE), "low ~ smoke * lwt + C(race)"
EVERYTHING = "--margins --risk-ratios --adjusted --effective-dose 0.5 --predict class --simulate 2"
EVERYTHING += " --goodness-of-fit --classification --residuals --influence"


def run(capsys, flags):
    status = main(["fit", FILE, FORMULA, *flags.split()])
    return status, *capsys.readouterr()


def test_json_holds_what_python_gives(capsys):
    found = json.loads(run(capsys, f"{EVERYTHING} --seed 1 --level 0.9 --threshold 0.3 --json")[1])
    fit = om.fit(FORMULA, BIRTHWT)
    expected = [
        (found["margins"], fit.margins(level=0.9)),
        (found["risk_ratios"], fit.margins(kind="ratio", level=0.9)),
        (found["adjusted"], fit.margins(kind="mean", level=0.9)),
        (found["effective_dose"], fit.effective_dose(level=0.9)),
        (found["residuals"], fit.residuals(seed=1)),
        (found["simulations"], fit.simulate(2, seed=1).astype(int)),
        (found["predictions"], fit.predict(kind="class", threshold=0.3).astype(int)),
        (found["classification"]["measures"], fit.classification(threshold=0.3, level=0.9).measures),
        (found["goodness_of_fit"]["tests"], fit.goodness_of_fit().tests),
        (found["influence"]["inflation"], fit.influence().inflation),
    ]
    for records, table in expected:
        numbers = table.select_dtypes("number")
        assert_allclose(pd.DataFrame(records)[list(numbers)].astype(float), numbers)
    assert found["residuals"][0]["row"] == 2


def test_text_has_every_section(capsys):
    text = run(capsys, EVERYTHING)[1]
    for heading in (
        "Margins",
        "Risk ratios",
        "Adjusted",
        "Effective dose",
        "Goodness of fit",
        "AUC",
        "Cook's",
    ):
        assert heading in text


def test_at_within_and_holdout(capsys, tmp_path):
    BIRTHWT[::4].to_csv(tmp_path / "new.csv", index=False)
    flags = f"--margins --term smoke --at lwt=100,140.5 --within race --holdout {tmp_path / 'new.csv'} --json"
    found, fit = json.loads(run(capsys, flags)[1]), om.fit(FORMULA, BIRTHWT)
    columns = ["lwt", "race", "estimate"]
    assert_allclose(
        pd.DataFrame(found["margins"])[columns], fit.margins("smoke", {"lwt": [100, 140.5]}, "race")[columns]
    )
    assert sum(cell["count"] for cell in found["classification"]["confusion"]) == 48


def test_counts_bins_and_groups(capsys):
    found = json.loads(run(capsys, "--bins 5 --json")[1])
    assert {row["bin"] for row in found["goodness_of_fit"]["calibration"]} == {1, 2, 3, 4, 5}
    assert main(["fit", FILE, "ftv ~ 1", "--family=poisson", "--counts=0-2", "--json"]) == 0
    first = json.loads(capsys.readouterr().out)["predictions"][0]
    assert_allclose([first[count] for count in "012"], poisson.pmf([0, 1, 2], BIRTHWT["ftv"].mean()))
    flags = ["--predict=response", "--groups=typical", "--json"]
    assert main(["fit", str(RESPIRATORY_FILE), "status ~ (1 | subject)", *flags]) == 0
    found = json.loads(capsys.readouterr().out)
    assert_allclose([row["estimate"] for row in found["predictions"]], expit(found["table"][0]["estimate"]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--margins --at lwt", "as in --at"),
        ("--counts some", "such as 0-5"),
        ("--at lwt=1", "go with"),
        ("--margins --at lwt=big", "holds numbers"),
    ],
)
def test_bad_flags(capsys, flags, message):
    status, out, error = run(capsys, flags)
    assert (status, out) == (2, "")
    assert message in error
