"""Dose-response curves. Figures are from lrm, contrast and anova of R's rms, with the knots of ns(lwt, df=3)."""

import numpy as np
import pytest
from example_data import BIRTHWT, BIRTHWT_FILE
from pytest import approx

import oddsmith as om
from oddsmith.cli import main

FIGURES = ["estimate", "conf_low", "conf_high"]


@pytest.fixture(scope="module")
def fit():
    return om.fit("low ~ smoke + ns(lwt, df=3)", BIRTHWT)


def test_ratios_against_the_reference_and_the_tests_of_shape(fit):
    frame = fit.dose_response("lwt", 120, [100, 160]).frame
    expected = [[1.76469680, 1.00935139, 3.0853029], [1, 1, 1], [0.87533413, 0.38343957, 1.9982545]]
    assert frame[FIGURES].to_numpy() == approx(np.array(expected))
    assert frame[["p_overall", "p_nonlinear"]].iloc[0].tolist() == approx([0.090510316, 0.422520656])


def test_standardised_risk_ratios(fit):
    """From glm's predictions, averaged by hand."""
    frame = fit.dose_response("lwt", 120, [160], measure="risk ratio").frame
    assert frame[FIGURES].iloc[1].tolist() == approx([0.90991475, 0.50471345, 1.6404256])


@pytest.mark.parametrize(("measure", "at_160"), [(None, 0.87533413), ("risk ratio", 0.90991475)])
def test_the_plot(fit, measure, at_160):
    (axes,) = fit.plot("ratio", x="lwt", reference=120, measure=measure).axes
    assert np.interp([120, 160], *axes.lines[0].get_data()) == approx([1, at_160], rel=1e-3)
    assert axes.get_yscale() == "log" and "Non-linearity: p = 0.423" in axes.texts[0].get_text()


def test_the_caption_can_be_left_out(fit):
    assert "The reference is" in fit.plot("ratio").get_supxlabel()
    assert not fit.plot("ratio", caption=False).get_supxlabel()


def test_non_linearity_is_tested_however_the_curve_is_written():
    squared = om.fit("low ~ lwt + I(lwt^2)", BIRTHWT)
    for model in (squared, om.fit("low ~ poly(lwt, 2)", BIRTHWT)):
        assert model.dose_response().frame["p_nonlinear"][0] == approx(squared.table()["p_value"].iloc[2])
    for formula in ("low ~ lwt", "low ~ log(lwt)"):
        assert om.fit(formula, BIRTHWT).dose_response().frame["p_nonlinear"].isna().all()


def test_a_curve_for_each_level_of_a_modifier():
    fit = om.fit("low ~ smoke * lwt", BIRTHWT)
    alone = om.fit("low ~ lwt", BIRTHWT, where="smoke == 1").table().iloc[1][FIGURES].to_numpy(float)
    for options in ({"by": "smoke"}, {"at": {"smoke": 1}}):
        last = fit.dose_response("lwt", 120, [130], **options).frame[FIGURES].iloc[-1]
        assert last.tolist() == approx(np.exp(10 * alone))
    assert "depends on smoke" in fit.dose_response("lwt").markdown()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "smoke"}, "not a numeric predictor"),
        ({"reference": 20}, "80 to 250"),
        ({"reference": "heavy"}, "lwt"),
        ({"at": {"lwt": 100}}, "different predictors"),
    ],
)
def test_refusals(fit, options, message):
    with pytest.raises(om.OddsmithError, match=message):
        fit.plot("ratio", **options)


def test_the_command_line(tmp_path, capsys):
    model = [str(BIRTHWT_FILE), "low ~ smoke + ns(lwt, df=3)"]
    assert main(["dose-response", *model, "--versus", "120", "--values", "100,160"]) == 0
    assert "1.76 (1.01 to 3.09)" in capsys.readouterr().out
    assert main(["fit", *model, "--plot", f"ratio={tmp_path / 'curve.svg'}; x=lwt; reference=120"]) == 0
    assert "The reference is 120." in (tmp_path / "curve.svg").read_text("utf-8")


def test_a_posterior_has_contour_probabilities():
    """With one coefficient for the bend, that is the share of its draws beyond 0 or twice their mean."""
    fit = om.sample("low ~ lwt + I(lwt^2)", BIRTHWT, seed=1)
    bend = fit.draws()["I(lwt^2)"]
    table = fit.dose_response("lwt")
    assert table.frame["p_nonlinear"][0] == approx(np.mean(abs(bend - bend.mean()) >= abs(bend.mean())))
    assert "Non-linearity: contour p = " in " ".join(str(table).split())
