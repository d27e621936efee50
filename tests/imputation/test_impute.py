"""Drawing imputations. Expected values are those from which the data were simulated."""

import numpy as np
import pandas as pd
import pytest

import oddsmith as om

FORMULA = "y ~ age + log(income) + score + visits + smokes + grade + C(region) + z"


def estimates(fit):
    return fit.table().set_index("term")["estimate"]


def drawn(imputed, name):
    return imputed.cells[name].values


def simple(rows=150, seed=0):
    random = np.random.default_rng(seed)
    z, noise = random.normal(size=(2, rows))
    x = z / 2 + noise
    frame = pd.DataFrame({"x": x, "z": z, "y": random.normal(x), "g": np.arange(rows) % 15})
    frame["event"] = 1 * (random.logistic(x) > 0.5)
    frame["count"] = random.poisson(np.exp(x / 2)) * (random.random(rows) < 0.8)
    frame["level"] = np.digitize(random.logistic(x), [-1, 1])
    frame["wins"] = random.binomial(8, 1 / (1 + np.exp(-random.normal(x))))
    return frame.assign(losses=8 - frame["wins"], x=frame["x"].mask(random.random(rows) < 0.25))


@pytest.fixture(scope="module")
def imputed(mixed):
    return om.impute(FORMULA, mixed, m=3, seed=1)


def test_imputed_values_are_possible_ones(imputed, mixed):
    assert (drawn(imputed, "age") % 1 == 0).all()
    assert drawn(imputed, "income").min() > 0
    for name in ("score", "visits", "region"):
        assert np.isin(drawn(imputed, name), mixed[name].dropna()).all()
    methods = imputed.missing().set_index("column")["method"]
    assert methods[["age", "income", "smokes", "grade", "region"]].tolist() == [
        "linear",
        "log-linear",
        "logistic",
        "ordinal logistic",
        "multinomial logistic",
    ]


def test_only_missing_cells_are_filled_and_stored(imputed, mixed):
    completed = imputed.complete(2)
    assert completed.notna().all().all()
    assert ((completed.astype(object) == mixed.astype(object)) | mixed.isna()).all().all()
    assert sum(cells.values.size for cells in imputed.cells.values()) == 3 * mixed.isna().sum().sum()


def test_tables_of_the_missing_values(imputed, mixed):
    pattern = imputed.pattern()
    assert pattern["rows"].sum() == len(mixed)
    assert pattern["rows"][0] == len(mixed.dropna())
    assert pattern["rows"][pattern["age"]].sum() == mixed["age"].isna().sum()
    table = imputed.distributions().set_index(["column", "statistic"])
    assert table.loc[("age", "mean"), "observed"] == pytest.approx(mixed["age"].mean())
    assert table.loc["grade"].sum().tolist() == pytest.approx([1, 1])
    assert imputed.mixing()["mixed"].all()
    assert "Observed and imputed values" in str(imputed)


@pytest.mark.parametrize("kind", ["pattern", "chains", "imputed"])
def test_plots(imputed, kind, tmp_path):
    imputed.plot(kind, to=tmp_path / "plot.svg", columns=["age", "grade"])
    assert "grade" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize("ending", ["sav", "dta"])
def test_stacks_for_spss_and_stata_give_the_same_fit(imputed, ending, tmp_path):
    imputed.save(tmp_path / f"stack.{ending}")
    again = om.imputations(tmp_path / f"stack.{ending}")
    pd.testing.assert_series_equal(estimates(om.fit(FORMULA, again)), estimates(om.fit(FORMULA, imputed)))


def test_a_square_and_an_interaction_stay_unbiased():
    random = np.random.default_rng(2)
    z = random.normal(size=4000)
    x = random.normal(z / 2)
    y = random.normal(0.6 * x * z - 0.4 * x**2)
    frame = pd.DataFrame({"x": np.where(random.logistic(y) > 0, np.nan, x), "z": z, "y": y})
    formula = "y ~ x * z + I(x^2)"
    fit = om.fit(formula, om.impute(formula, frame, "gaussian", m=5, seed=1))
    assert estimates(fit)[["x:z", "I(x^2)"]].tolist() == pytest.approx([0.6, -0.4], abs=0.05)


def test_an_auxiliary_column_corrects_a_missing_outcome():
    random = np.random.default_rng(3)
    y = random.normal(size=2000)
    helper = random.normal(y, 0.5)
    frame = pd.DataFrame({"y": np.where(random.logistic(2 * helper) > 0, np.nan, y), "helper": helper})
    assert frame["y"].mean() < -0.4
    fit = om.fit("y ~ 1", om.impute("y ~ 1", frame, "gaussian", auxiliary="helper", m=5, seed=1))
    assert estimates(fit)["Intercept"] == pytest.approx(y.mean(), abs=0.07)


def test_groups_keep_their_variance_and_one_value_of_a_group_level_column():
    random = np.random.default_rng(4)
    g = np.arange(800) % 40
    w, means = random.normal(size=(2, 40))
    x = random.normal(2 * means[g])
    frame = pd.DataFrame({"g": g, "w": w[g], "x": x, "y": random.normal(w[g] + random.normal(size=40)[g])})
    frame["w"] = frame["w"].mask((g < 8) | (random.random(800) < 0.2))
    frame["x"] = frame["x"].mask(random.random(800) < 0.5)
    completed = om.impute("y ~ x + w + (1 | g)", frame, "gaussian", m=2, seed=1).complete(1)
    assert (completed.groupby("g")["w"].nunique() == 1).all()
    assert completed["w"][g >= 8].tolist() == w[g][g >= 8].tolist()
    assert completed.groupby("g")["x"].var().mean() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("event ~ ns(x, df=3)", om.Binomial(link="probit")),
        ("event ~ z + I(x > 0)", om.Binomial(link="log")),
        ("event ~ x", "poisson"),
        ("cbind(wins, losses) ~ x", "binomial"),
        ("count ~ z + offset(x)", "poisson"),
        ("count ~ x", om.NegativeBinomial(zero="x")),
        ("count ~ x", om.Poisson(hurdle="1")),
        ("level ~ x + z", om.Ordinal(nonparallel="z")),
        ("level ~ x", om.Ordinal(model="stereotype")),
        ("level ~ x + (1 | g)", "multinomial"),
        ("level ~ x", "onevsrest"),
    ],
)
def test_every_family_informs_the_imputations(formula, family):
    frame = simple(400)
    outcome = formula.split()[0].removeprefix("cbind(").removesuffix(",")
    imputed = om.impute(formula, frame, family, m=10, seed=1)
    observed = frame[outcome][frame["x"].isna()]
    partial = drawn(imputed, "x").mean(axis=0) - frame["z"][frame["x"].isna()] / 2 * ("z" in formula)
    assert np.corrcoef(partial, observed)[0, 1] > 0.2


def test_separation_and_a_rare_level_do_not_stop_it():
    frame = simple()
    labels = np.where(frame["z"] > 0, "high", "low").astype(object)
    labels[0] = "rare"
    labels[10:50] = None
    imputed = om.impute("event ~ label + z", frame.assign(label=labels), m=10, seed=1)
    is_high = np.array([imputed.complete(k)["label"][10:50] == "high" for k in range(1, 11)])
    assert (is_high == (frame["z"][10:50] > 0).to_numpy()).mean() > 0.8


def test_a_seed_repeats_on_any_number_of_cores(monkeypatch):
    results = []
    for threads, seed in [("1", 5), ("3", 5), ("1", 6)]:
        monkeypatch.setenv("ODDSMITH_THREADS", threads)
        results.append(drawn(om.impute("event ~ x + z", simple(), m=4, seed=seed), "x"))
    assert (results[0] == results[1]).all()
    assert (results[0] != results[2]).all()


def test_more_missing_information_gets_more_imputations():
    frame = simple(400).dropna()
    few, many = (frame.assign(x=frame["x"].mask(np.arange(len(frame)) % 10 < lost)) for lost in (1, 6))
    assert om.impute("event ~ x", few, seed=1).m == 20
    assert om.impute("event ~ x", many, seed=1).m >= 40


def test_chains_that_do_not_mix_get_a_note():
    frame = simple(1000).dropna()
    frame["x"] = frame["x"].mask(np.arange(len(frame)) >= 5)
    with pytest.warns(om.OddsmithWarning, match="had not mixed"):
        assert not om.impute("y ~ x", frame, "gaussian", m=2, seed=1).mixing()["mixed"].all()


def test_where_and_missing_groups_leave_rows_alone():
    frame = simple()
    frame["g"] = frame["g"].mask(frame.index < 20)
    with pytest.warns(om.OddsmithWarning, match="which lack g"):
        imputed = om.impute("event ~ x", frame, where="z > 0", cluster="g", m=2, seed=1)
    still_missing = frame["x"].isna() & ((frame["z"] <= 0) | (frame.index < 20))
    assert imputed.complete(1)["x"].isna().equals(still_missing)


def test_later_changes_to_the_frame_do_not_reach_the_imputations():
    frame = simple()
    imputed = om.impute("event ~ x", frame, m=2, seed=1)
    frame.loc[:, "z"] = 0.0
    assert imputed.complete(0)["z"].equals(simple()["z"])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("event ~ x + empty", {}, "'empty' has no observed value"),
        ("event ~ x", {"auxiliary": "absent"}, "no column 'absent'"),
        ("event ~ x", {"auxiliary": "name"}, "'name' has 150 levels"),
        ("event ~ x + z", {"auxiliary": "total"}, "is a linear function of the other columns"),
        ("event ~ x + (x | g)", {}, "random slopes"),
        ("event ~ x + strata(g)", {}, r"write \(1 \| g\)"),
        ("I(wins / 8) ~ x", {"family": "binomial"}, "holds shares"),
        ("event ~ x", {"m": 1}, "m is a whole number from 2"),
    ],
)
def test_refusals(formula, options, message):
    frame = simple().assign(
        empty=np.nan, total=lambda frame: frame["x"] + frame["z"], name=[f"n{k}" for k in range(150)]
    )
    with pytest.raises(om.OddsmithError, match=message):
        om.impute(formula, frame, **options)


def test_a_fit_says_what_the_imputation_did_not_respect():
    imputed = om.impute("event ~ x", simple(), where="z > 0", m=2, seed=1)
    with pytest.warns(om.OddsmithWarning) as warned:
        om.fit("event ~ x", imputed, cluster="g")
    assert ["did not respect g" in str(warned[0].message), "same where" in str(warned[1].message)] == [
        True,
        True,
    ]


def test_the_report_shows_the_imputation(tmp_path):
    om.fit("event ~ x", om.impute("event ~ x", simple(), m=2, seed=1)).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(
        text in page for text in ("Observed and imputed values", "patterns of missing values", "each round")
    )


def test_overdispersed_counts_do_not_bias_a_poisson_fit():
    random = np.random.default_rng(5)
    x = random.normal(size=3000)
    counts = random.poisson(np.exp(2 + x / 2) * random.exponential(size=3000))
    frame = pd.DataFrame({"count": counts, "x": np.where(random.random(3000) < 0.4, np.nan, x)})
    fit = om.fit("count ~ x", om.impute("count ~ x", frame, "poisson", m=5, seed=1))
    assert estimates(fit)["x"] == pytest.approx(0.5, abs=0.06)


def test_clusters_with_a_bounded_link():
    imputed = om.impute("event ~ x", simple(), om.Binomial(link="log"), cluster="g", m=2, seed=1)
    assert imputed.mixing()["mixed"].all()


def test_rows_that_a_condition_on_an_imputed_column_leaves_out_are_warned_of(mixed):
    lacking = mixed["age"].isna().sum()
    with pytest.warns(om.OddsmithWarning, match=f"Nothing was imputed in {lacking} rows that lack age"):
        om.impute("y ~ age + smokes", mixed, where="age >= 45", m=2, seed=1)
