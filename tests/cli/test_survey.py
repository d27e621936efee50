import json

import numpy as np
import pandas as pd
import pytest
from survey_cases import DESIGNS, DOMAIN, SAMPLE, SAMPLE_FILE, R, assert_figures

import oddsmith as om
from oddsmith.cli import main

FILE = str(SAMPLE_FILE)
WHERE = ["--where", DOMAIN[0], "--where", DOMAIN[1]]
FLAGS = {
    "two_stages": "--survey-strata region --survey-clusters school --survey-clusters class "
    "--fpc schools --fpc classes",
    "fay": "--replicates fay_* --replicate-method brr --fay 0.3",
    "jkn": "--replicates jkn_* --replicate-method jackknife --replicate-scale 0.5",
}


def run(capsys, design, *arguments):
    assert main([*arguments, "--survey-weights", "w", *FLAGS[design].split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("design", FLAGS)
def test_fit(capsys, design):
    result = run(capsys, design, "fit", FILE, "y ~ x + g", *WHERE)
    assert_figures(pd.DataFrame(result["table"]), R["domains"][design])
    assert [step["step"] for step in result["flow"]][1:3] == DOMAIN


@pytest.mark.parametrize("design", ["two_stages", "fay"])
def test_each_level_of_by_is_a_domain(capsys, design):
    data = run(capsys, design, "fit", FILE, "y ~ x", "--by", "g")
    expected = om.fit("y ~ x", SAMPLE, survey=DESIGNS[design], where="g == 'c'").table()
    assert_figures(pd.DataFrame(data[2]["table"]), expected)


@pytest.mark.parametrize("design", ["two_stages", "fay"])
def test_compare_keeps_the_design_whole(capsys, design):
    result = run(capsys, design, "compare", FILE, "count ~ x", "count ~ x + y", "--family", "poisson")
    expected = om.fit("count ~ x + y", SAMPLE, "poisson", survey=DESIGNS[design]).table()["p_value"][2]
    assert result["dropped"] == 4
    np.testing.assert_allclose(result["comparison"][1]["p_value"], expected)


def test_crosstab(capsys):
    result = run(capsys, "two_stages", "crosstab", FILE, "g", "grade")
    np.testing.assert_allclose(
        result["tests"][0]["p_value"], R["tables"]["two_stages"]["test"]["p_value"], rtol=1e-6
    )


def test_a_design_needs_its_weights(capsys):
    assert main(["fit", FILE, "y ~ x", "--survey-strata", "region"]) != 0
    assert "--survey-weights" in capsys.readouterr().err
