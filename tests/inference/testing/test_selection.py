import numpy as np
import pytest
from inference_cases import SATISFACTION, R, data, fit
from numpy.testing import assert_allclose

import oddsmith as om

LARGER = "lwt + age + smoke * C(race) + ht + ui + ptl + ftv"


def terms(selection):
    return set(selection.best.anova("wald")["term"])


def test_the_published_example():
    chosen = om.fit("vs ~ mpg * am", data("cars")).select()
    assert (chosen.formula, chosen.search) == ("vs ~ mpg + am", "all subsets")
    assert chosen.table["terms"].tolist() == ["mpg + am", "mpg + am + mpg:am", "mpg", "1", "am"]
    assert_allclose(chosen.table["aic"], [26.646, 27.125, 29.533, 45.860, 46.953], atol=5e-4)
    assert "vs ~ mpg + am" in str(chosen)


@pytest.mark.parametrize("search", ["stepwise", "all"])
def test_choices_match_step_in_r(search):
    models = {
        "binary": fit("binary", LARGER),
        "ordinal": fit("ordinal", "(Type + Infl + Cont)**2"),
        "poisson": fit("inflated", "fem * mar + kid5 + phd + ment", family="poisson"),
    }
    for name, model in models.items():
        assert terms(model.select(search=search)) == set(R["select"][name])
    assert terms(models["binary"].select("bic", search=search)) == set(R["select"]["binary_bic"])


def test_multinomial_criteria_match_r():
    assert_allclose(
        fit("multinomial", "Infl * Cont").select().table["aic"], sorted(R["select"]["multinomial"])
    )


def test_the_best_fit_keeps_the_rows_and_needs_only_its_own_columns():
    births = data("births").assign(ftv=lambda frame: frame["ftv"].mask(frame.index % 9 == 0))
    chosen = om.fit("low ~ ftv + C(race) + lwt + ht", births).select("bic")
    direct = om.fit(chosen.formula, births.dropna())
    assert "ftv" not in chosen.formula
    assert (chosen.best.nobs, chosen.table["bic"][0]) == (168, pytest.approx(direct.bic))
    assert_allclose(chosen.best.predict(births.drop(columns="ftv")), direct.predict(births), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "right", "options"),
    [
        ("inflated", "fem + phd + ment", {"family": om.NegativeBinomial(hurdle=".")}),
        ("ordinal", "Infl + id", {"family": om.Ordinal(levels=SATISFACTION, nonparallel=".")}),
        (
            "ordinal",
            "Infl + Cont + Infl:Cont",
            {"family": om.Ordinal(levels=SATISFACTION, model="stereotype")},
        ),
        ("binary", "0 + C(race) + smoke + ftv", {}),
        ("binary", "smoke + ftv + offset(age / 50)", {"method": "firth"}),
    ],
)
def test_the_best_fit_has_the_criterion_of_its_row(name, right, options):
    whole = fit(name, right, **options)
    chosen = whole.select("bic")
    assert chosen.best.bic == pytest.approx(chosen.table["bic"][0])
    assert chosen.best.bic < whole.bic


def test_aliased_twins_do_not_stop_a_stepwise_search():
    assert terms(fit("binary", "ftv + I(2 * ftv) + smoke").select(search="stepwise")) == {"smoke"}


def test_kept_terms_bring_what_they_contain():
    assert terms(fit("binary", LARGER).select("bic", keep="smoke:race")) >= {"smoke", "race", "smoke:race"}


def test_quasi_uses_the_dispersion_of_the_whole_model():
    table = om.fit("breaks ~ wool * tension", data("breaks"), "poisson", vcov="quasi").select().table
    dispersion = R["quasi"]["poisson"]["dispersion"]
    assert_allclose(table["qaic"], -2 * table["loglik"] / dispersion + 2 * (table["parameters"] + 1))


def test_many_terms_are_searched_stepwise():
    columns = {f"x{k}": column for k, column in enumerate(np.random.default_rng(1).normal(size=(18, 300)))}
    model = om.fit("I(x0 + x1 > 0) ~ " + " + ".join(list(columns)[1:]), columns)
    chosen = model.select("bic")
    assert (chosen.search, chosen.table["terms"][0]) == ("stepwise", "x1")
    with pytest.raises(om.OddsmithError, match="subsets"):
        model.select(search="all")


def test_refusals():
    with pytest.raises(om.OddsmithError, match="Did you mean 'smoke'"):
        fit("binary").select(keep="smok")
    with pytest.raises(om.OddsmithError, match="aic, bic"):
        fit("binary").select("r2")
    with pytest.raises(om.OddsmithError, match="robust"):
        fit("binary", sampling_weights="survey").select()
