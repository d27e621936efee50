import json

import pandas as pd
import pytest
from example_data import RESPIRATORY, RESPIRATORY_FILE

import oddsmith as om
from oddsmith.cli import main

FILE, FORMULA = str(RESPIRATORY_FILE), "status ~ treatment + (1 | centre)"


def run(capsys, *flags):
    return main(["sample", FILE, FORMULA, *flags]), *capsys.readouterr()


def test_json_holds_what_python_gives(capsys, tmp_path):
    priors = ["--prior", "treatment=StudentT(4, scale=2)", "--prior", "sd(centre) ~ halfnormal(1e0)"]
    flags = "--seed 3 --chains 2 --draws 2000 --json --ci hdi --level 0.9 --exponentiate --margins --loo"
    flags += " --test treatment --group-effects --posterior-predictive 2 --prior-predictive 2 --list-draws"
    flags += " --icc --r-squared"
    status, out, _ = run(capsys, *priors, *flags.split(), "--save", str(tmp_path / "model.json"))
    found, priors = json.loads(out), {"treatment": om.StudentT(4, 0, 2), "sd(centre)": om.HalfNormal(1)}
    fit = om.sample(FORMULA, RESPIRATORY, priors=priors, seed=3, chains=2, draws=2000)
    for rows, expected in [
        (found["table"], fit.table(True, "hdi", 0.9)),
        (found["variances"], fit.variances("hdi", 0.9)),
        (found["margins"], fit.margins(level=0.9)),
        (found["test"]["combinations"], fit.test("treatment", level=0.9, exponentiate=True, ci="hdi").table),
        (found["intraclass_correlation"], fit.intraclass_correlation(0.9, ci="hdi")),
        (found["draws"], fit.draws()),
    ]:
        pd.testing.assert_frame_equal(pd.DataFrame(rows), expected, check_dtype=False)
    assert (status, found["seed"], found["loo"]["totals"][0]["elpd"]) == (0, 3, pytest.approx(fit.loo().elpd))
    assert found["priors"][1]["prior"] == "StudentT(4, 0, 2)" and len(found["group_effects"]) == 2
    assert len(found["prior_predictive"]) == len(found["posterior_predictive"]) == 444
    pd.testing.assert_series_equal(om.load(tmp_path / "model.json").coef, fit.coef)


def test_text_gives_the_summary_and_what_was_asked_for(capsys):
    status, out, err = run(capsys, "--seed", "1", "--ci", "hdi", "--classification")
    assert (status, err) == (0, "")
    assert all(text in out for text in ("Bayesian", "Priors", "95% hdi intervals", "Accuracy"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prior", "Normal(0, 1)"], "takes a name and a prior"),
        (["--prior", "treatment=Normal(0, abs(-1))"], "takes a name and a prior"),
        (["--prior", "treatment=Gamma(1, 1)"], "There is no prior 'Gamma'"),
        (["--prior", "treatment=Normal(0, 1 + 1)"], "Normal takes the numbers mean, sd"),
        (["--prior", "treatment=Normal(0, 1, 2)"], "Normal takes the numbers mean, sd"),
        (["--prior", "treatment=Normal(0, mean=1)"], "Normal takes the numbers mean, sd"),
        (["--prior", "treatment=StudentT(scale=1)"], "StudentT takes the numbers df, mean, scale"),
        (["--prior", "treatment=Normal(0, nan)"], "must be a finite number"),
        (["--prior", "treat=Normal()"], "The choices are: Intercept, treatment"),
        (["--prior", "treatment=Normal()", "--prior", "treatment=Normal(1)"], "two priors"),
        (["--ci", "wald"], "quantile, hdi"),
        (["--level", "95"], "level"),
        (["--chains", "0"], "chains is a whole number"),
        (["--no-reml"], "for oddsmith fit"),
        (["--save", FILE], "respiratory.csv"),
    ],
)
def test_bad_input_exits_with_one_line(capsys, flags, message):
    status, out, err = run(capsys, *flags)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err
