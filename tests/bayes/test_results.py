"""What a sampled fit reports, against the same figures worked out from its draws."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from example_data import BIRTHWT, RESPIRATORY
from numpy.testing import assert_allclose
from sampled_cases import births, brief, trial
from scipy import stats
from scipy.special import expit, logit

import oddsmith as om
from oddsmith.estimators.bayes.pointwise import leave_one_out

FIGURES = ["estimate", "std_error", "conf_low", "conf_high"]


def figures(draws, level=0.95, centre=np.mean):
    ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return np.array([centre(draws, axis=0), np.std(draws, axis=0, ddof=1), *ends]).T


def birth_chances(**changes):
    data = BIRTHWT.assign(**changes)
    columns = [1 + 0 * data["lwt"], data["smoke"], data["lwt"], data["race"] == 2, data["race"] == 3]
    return expit(births().draws().to_numpy()[:, 2:] @ np.array(columns, float))


def trial_predictor(data):
    columns = [
        1 + 0 * data["age"],
        data["baseline"] == "poor",
        data["month"],
        data["treatment"] == "treatment",
    ]
    return trial().draws().to_numpy()[:, 2:8] @ np.array(
        [*columns, data["gender"] == "male", data["age"]], float
    )


def averaged(eta, sds):
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    return expit(eta[..., None] + sds[:, None, None] * nodes) @ weights / weights.sum()


def test_the_table_summarises_the_draws():
    fit, draws = births(), births().draws().to_numpy()[:, 2:]
    assert_allclose(fit.table(level=0.8)[FIGURES], figures(draws, 0.8))
    assert_allclose(fit.table(exponentiate=True)[FIGURES], figures(np.exp(draws), centre=np.median))
    assert_allclose(
        fit.table()["p_direction"], np.maximum((draws > 0).mean(axis=0), (draws < 0).mean(axis=0))
    )
    assert_allclose(fit.vcov, np.cov(draws.T))
    assert "Odds ratio" in fit._repr_html_()


def test_a_highest_density_interval_is_the_shortest():
    ordered = np.sort(trial().draws()["sd(centre)"])
    start = np.argmin(ordered[3600:] - ordered[:-3600])
    found = trial().variances("hdi", 0.9).iloc[1]
    assert (found["conf_low"], found["conf_high"]) == pytest.approx(ordered[[start, start + 3600]], abs=0.005)
    assert found["conf_high"] < trial().variances(level=0.9)["conf_high"][1]


def test_predictions_and_margins_come_from_every_draw():
    fit, chances = births(), birth_chances()
    assert_allclose(fit.predict(level=0.9), figures(chances, 0.9))
    slopes = (chances * (1 - chances)).mean(axis=1) * fit.draws()["lwt"]
    exposed, spared = birth_chances(smoke=1), birth_chances(smoke=0)
    expected = figures(np.column_stack([(exposed - spared).mean(axis=1), slopes]))
    assert_allclose(fit.margins(["smoke", "lwt"])[FIGURES], expected, rtol=1e-6)
    races = [(BIRTHWT["race"] == race).to_numpy() for race in (1, 2, 3)]
    ratios = np.column_stack([exposed[:, own].mean(axis=1) / spared[:, own].mean(axis=1) for own in races])
    assert_allclose(fit.margins("smoke", by="race", kind="ratio")[FIGURES], figures(ratios, centre=np.median))
    assert_allclose(fit.residuals("response")["response"], BIRTHWT["low"] - chances.mean(axis=0))
    hits = (chances.mean(axis=0) >= 0.5) == BIRTHWT["low"]
    assert np.trace(fit.classification().confusion) == hits.sum()


def test_known_groups_keep_their_draws_and_new_ones_are_averaged_over():
    fit, rows = trial(), RESPIRATORY.iloc[[0, 200, 443]]
    exported, eta = fit.to_arviz().posterior, trial_predictor(rows)
    subject, centre = (
        exported[f"{name}_effect"]
        .stack(sample=("chain", "draw"))
        .sel({f"{name}_level": rows[name].tolist()})[0]
        .to_numpy()
        .T
        for name in ("subject", "centre")
    )
    sds = fit.draws()[["sd(subject)", "sd(centre)"]].to_numpy().T
    assert_allclose(fit.predict(rows), figures(expit(eta + subject + centre)))
    assert_allclose(fit.predict(rows, groups="typical"), figures(expit(eta)))
    assert_allclose(fit.predict(rows.assign(subject=-1)), figures(averaged(eta + centre, sds[0])), atol=1e-3)
    assert_allclose(fit.predict(rows, groups="population"), figures(averaged(eta, np.hypot(*sds))), atol=1e-3)
    arms = [
        averaged(trial_predictor(rows.assign(treatment=arm)), np.hypot(*sds))
        for arm in ("placebo", "treatment")
    ]
    expected = figures((arms[1] - arms[0]).mean(axis=1))
    assert_allclose(fit.margins("treatment", data=rows)[FIGURES].iloc[0], expected, atol=1e-3)
    assert_allclose(fit.group_effects()[FIGURES].iloc[0], figures(subject[:, 0]))


def test_measures_of_the_groups():
    fit = trial()
    subject, centre = fit.draws()[["sd(subject)", "sd(centre)"]].to_numpy().T ** 2
    shares = np.column_stack([subject + centre, centre]) / (subject + centre + np.pi**2 / 3)[:, None]
    assert_allclose(fit.intraclass_correlation().iloc[:, 1:], figures(shares, centre=np.median)[:, [0, 2, 3]])
    ratio = np.exp(np.sqrt(2 * subject) * stats.norm.ppf(0.75))
    assert fit.median_odds_ratio()["estimate"][0] == pytest.approx(np.median(ratio))
    fixed = trial_predictor(RESPIRATORY).var(axis=1, ddof=1)
    marginal = np.median(fixed / (fixed + subject + centre + np.pi**2 / 3))
    assert fit.r_squared()["marginal"] == pytest.approx(marginal, abs=0.01)


def test_combinations_and_doses():
    draws = births().draws()
    gap = draws["race[2]"] - draws["race[3]"]
    row = births().test("race[2] - race[3] = 0.1").table.iloc[0]
    assert_allclose(row[FIGURES].to_numpy(float), figures(gap))
    assert (row["p_below"], row["p_above"]) == ((gap < 0.1).mean(), (gap > 0.1).mean())

    data = {"dose": [1, 2, 4, 8, 16], "dead": [1, 4, 9, 14, 19], "alive": [19, 16, 11, 6, 1]}
    fit = om.sample("cbind(dead, alive) ~ log(dose)", data, om.Binomial("probit"), seed=1)
    intercept, slope = fit.draws().to_numpy().T[2:]
    doses = np.exp((stats.norm.ppf([[0.5], [0.9]]) - intercept) / slope).T
    assert_allclose(fit.effective_dose(p=[0.5, 0.9])[FIGURES], figures(doses, centre=np.median), rtol=0.01)
    with pytest.raises(om.OddsmithError, match="not determined"):
        brief("low ~ ftv", BIRTHWT, draws=3000).effective_dose(p=expit(logit(0.3) - 3))


def test_residuals_of_counts_use_the_predictive_distribution():
    fit = brief("ftv ~ age", BIRTHWT, "poisson", draws=2000)
    means = np.exp(fit.draws().to_numpy()[:, 2:] @ [np.ones(len(BIRTHWT)), BIRTHWT["age"]])
    found, y = fit.residuals(seed=1), BIRTHWT["ftv"].to_numpy()
    assert_allclose(
        found["pearson"], (y - means.mean(axis=0)) / np.sqrt(means.mean(axis=0) + means.var(axis=0))
    )
    below, upto = (stats.poisson.cdf(k, means).mean(axis=0) for k in (y - 1, y))
    assert stats.norm.cdf(found["quantile"]).clip(below, upto) == pytest.approx(
        stats.norm.cdf(found["quantile"])
    )


def test_predictive_draws_keep_or_renew_the_groups_effects():
    fit = trial()
    kept, renewed = fit.posterior_predictive(300, seed=1), fit.simulate(300, seed=1)
    assert fit.posterior_predictive(2, seed=1).equals(fit.posterior_predictive(2, seed=1))
    for simulated, groups in ((kept, "known"), (renewed, "population")):
        expected = fit.predict(groups=groups, interval=False)["estimate"]
        assert_allclose((simulated == 1).mean(axis=1), expected, atol=4.2 * 0.5 / 300**0.5)
    # A patient's first two visits share one new effect.
    visits = (renewed == 1).to_numpy()
    assert np.mean([np.corrcoef(visits[row : row + 2])[0, 1] for row in range(0, 444, 4)]) > 0.35


def test_compare_cross_validates():
    small = om.sample("low ~ smoke", BIRTHWT, seed=1)
    table = om.compare(small, births())
    gaps = small.loo().rows["elpd"] - births().loo().rows["elpd"]
    assert_allclose(table["elpd"], [small.loo().elpd, births().loo().elpd])
    assert_allclose(
        table.loc[0, ["difference", "difference_error"]].tolist(), [gaps.sum(), gaps.std() * 189**0.5]
    )
    # Under weak priors it estimates what AIC does.
    assert -2 * table["elpd"][0] == pytest.approx(om.fit("low ~ smoke", BIRTHWT).aic, abs=0.6)
    with pytest.raises(om.OddsmithError, match="different rows"):
        om.compare(small, trial())
    with pytest.raises(om.OddsmithError, match="maximum likelihood"):
        om.compare(small, om.fit("low ~ smoke", BIRTHWT))
    swayed = om.sample("y ~ 1", {"y": [1, 2, 0, 1, 3, 200]}, "poisson", seed=1)
    with pytest.warns(om.OddsmithWarning, match="Pareto k"):
        assert om.compare(swayed, swayed)["unreliable_rows"].all()


def test_arviz_reads_the_export():
    exported = births().to_arviz(log_likelihood=True)
    import arviz

    summary, table = arviz.summary(exported, round_to="none"), births().table()
    assert_allclose(
        summary[["mean", "r_hat", "ess_bulk"]], table[["estimate", "rhat", "ess_bulk"]], rtol=1e-6
    )
    tails = arviz.ess(exported, method="tail", prob=(0.05, 0.95))
    found = np.concatenate([values.to_numpy().ravel() for values in tails.data_vars.values()])
    assert_allclose(found, table["ess_tail"], rtol=1e-6)
    # ArviZ 1 renamed this.
    loo = arviz.loo(exported)
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(
        births().loo().elpd, abs=0.01
    )


def test_no_matrix_of_draws_by_rows_is_held(monkeypatch):
    """With the pieces made small, so that a small fit has many."""
    monkeypatch.setenv("ODDSMITH_THREADS", "1")
    monkeypatch.setattr("oddsmith.inference.prediction.predictor._BLOCK_VALUES", 50_000)
    monkeypatch.setattr("oddsmith.estimators.bayes.pointwise._PIECE_VALUES", 20_000)
    fit, data = trial(), RESPIRATORY
    fit.predict(data.head()), births().loo()
    tracemalloc.start()
    fit.predict(), fit.margins("age", groups="known"), leave_one_out(fit._posterior)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.3 * 8 * len(data) * len(fit.draws())


def test_refusals():
    with pytest.raises(om.OddsmithError, match=r"aic is for a fit by om\.fit.* Use loo"):
        _ = births().aic
    with pytest.raises(om.OddsmithError, match="group terms"):
        births().variances()
    with pytest.raises(om.OddsmithError, match="quantile, hdi"):
        births().table(ci="wald")
    with pytest.raises(om.OddsmithError, match="number of draws"):
        births().prior_draws(0)


@pytest.mark.parametrize(("draws", "repeats"), [(20, 1), (100, 4), (100, 25)])
def test_too_few_distinct_draws_to_smooth_give_plain_importance_sampling(draws, repeats):
    posterior = brief("low ~ smoke", BIRTHWT, draws=draws)._posterior
    stuck = np.repeat(posterior.draws.points[:, ::repeats], repeats, axis=1)
    fit = om.SampledFit(replace(posterior, draws=replace(posterior.draws, points=stuck)))
    each = fit.draws()
    eta = each["Intercept"].to_numpy() + np.outer(BIRTHWT["smoke"], each["smoke"])
    inverse_chances = 1 + np.exp((1 - 2 * BIRTHWT[["low"]].to_numpy()) * eta)
    found = fit.loo()
    assert found.elpd == pytest.approx(-np.log(inverse_chances.mean(axis=1)).sum(), rel=0.005)
    assert repeats == 4 or (np.isinf(found.rows["pareto_k"]).all() and found.notes[-1].kind == "influential")
