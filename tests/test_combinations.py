"""Each pair of the options that shape a fit gives what another route does, or is refused with a remedy.

The manual's table says which of the two, and is read here.
"""

import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from example_data import EXAMPLES, ROOT
from numpy.testing import assert_allclose
from scipy import optimize, special

import oddsmith as om
from oddsmith.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")

# Each option as the manual's table heads it, and the words by which a refusal names it.
NAMES = {
    "Survey": "survey",
    "Imputations": "imputations|Pooling",
    "where": "where",
    "cluster": "cluster",
    "Group terms": "group terms",
    "strata()": r"strata\(\)",
    "absorb()": r"absorb\(\)|Absorbed",
    "Penalty": "penalty",
    "Firth": "firth",
    "Bayesian": r"om\.sample|Sampling",
    "Streaming": "memory limit",
}
REMEDY = re.compile(r"\. .*\b(leave|give|write|use|remove|fit the|read them|gives finite|keeps the)\b", re.I)
TERMS = {"Group terms": " + (1 | site)", "strata()": " + strata(pair)", "absorb()": " + absorb(ward)"}
KEYWORDS = {
    "Survey": {"survey": om.Survey("w", strata="region", clusters="site")},
    "where": {"where": "age > 28"},
    "cluster": {"cluster": "site"},
    "Penalty": {"penalty": om.Lasso(seed=1, folds=3)},
    "Firth": {"method": "firth"},
    "Bayesian": {"draws": 400, "chains": 1, "seed": 1},
}
SLOPES = ["x", "z"]
FIGURES = ["estimate", "std_error", "conf_low", "conf_high"]


def study():
    """Pairs lie within sites. One site has nobody over 28, so a survey's domain lacks one of its clusters."""
    random = np.random.default_rng(1)
    number = np.arange(300)
    site = number // 10
    rows = pd.DataFrame({"site": site, "region": site % 3, "pair": number // 2, "ward": number % 7})
    rows["x"] = random.normal(size=len(rows))
    rows["z"] = random.integers(0, 2, len(rows))
    rows["w"] = random.uniform(0.5, 3, len(rows))
    rows["age"] = np.where(site == 4, 20, random.integers(20, 70, len(rows)))
    log_odds = 0.8 * rows["x"] - 0.6 * rows["z"] + random.normal(size=30)[site]
    rows["y"] = random.binomial(1, special.expit(log_odds))
    return rows


ROWS = study()
COPIES = [
    ROWS.assign(x=ROWS["x"].mask(ROWS.index % 5 == 0, np.roll(ROWS["x"], shift))) for shift in (1, 2, 3)
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The rows and the stack of imputations, each in three files that cut through sites and pairs."""
    stack = pd.concat(copy.assign(**{".imp": number}) for number, copy in enumerate(COPIES, start=1))
    paths = {}
    for name, rows in {"rows": ROWS, "stack": stack}.items():
        paths[name] = tmp_path_factory.mktemp(name)
        for part in range(3):
            rows.iloc[part::3].to_parquet(paths[name] / f"{part}.parquet")
    return paths


def fitted(options, data=ROWS, terms="", **keywords):
    formula = "y ~ x + z" + terms + "".join(TERMS.get(option, "") for option in options)
    for option in options:
        keywords = KEYWORDS.get(option, {}) | keywords
    return (om.sample if "Bayesian" in options else om.fit)(formula, data, **keywords)


def combined(pair, folders, monkeypatch):
    if "Streaming" not in pair:
        return fitted(pair, om.imputations(COPIES) if "Imputations" in pair else ROWS)
    with monkeypatch.context() as patch:
        # As on a machine that the files outgrow, since not every function takes a memory_limit.
        patch.setattr("oddsmith.data.large.sources.default_limit", lambda: 2000)
        return fitted(pair, om.imputations(folders["stack"]) if "Imputations" in pair else folders["rows"])


def slopes(fit):
    return fit.table().set_index("term").loc[SLOPES]


def assert_same(fit, expected):
    """The coefficients, and the average effects that follow from them."""
    assert fit.nobs == expected.nobs
    assert_allclose(slopes(fit)[FIGURES], slopes(expected)[FIGURES], 1e-5)
    assert_allclose(fit.margins(SLOPES)[FIGURES], expected.margins(SLOPES)[FIGURES], 1e-5)


def against_memory(fit, other, folders):
    with pytest.raises(om.OddsmithError, match="memory"):
        fit.residuals()
    assert_same(fit, fitted([other], pd.read_parquet(folders["rows"])))


def against_chosen_rows(fit, other):
    is_chosen = ROWS["age"] > 28
    if other == "Survey":
        # A domain is the whole design, with no weight outside it.
        assert_same(fit, fitted([other], ROWS.assign(w=ROWS["w"] * is_chosen)))
        assert not np.allclose(fit.vcov, fitted([other], ROWS[is_chosen]).vcov, rtol=1e-3)
    else:
        assert_same(fit, fitted([other], ROWS[is_chosen]))


def against_rubins_rules(fit, other):
    singles = [fitted([other], copy) for copy in COPIES]
    # A posterior's figures carry Monte Carlo error.
    tolerance = 0.15 if other == "Bayesian" else 1e-5
    for figures_of in (slopes, lambda result: result.margins(SLOPES)):
        tables = [figures_of(single) for single in singles]
        estimates = np.array([table["estimate"] for table in tables])
        within = np.mean([table["std_error"] ** 2 for table in tables], axis=0)
        between = (1 + 1 / len(COPIES)) * estimates.var(axis=0, ddof=1)
        # Mixed draws follow the law of total variance, which lacks Rubin's allowance for few imputations.
        errors = np.sqrt(within + (estimates.var(axis=0) if other == "Bayesian" else between))
        pooled = figures_of(fit)
        assert_allclose((pooled["estimate"] - estimates.mean(axis=0)) / errors, 0, atol=tolerance)
        assert_allclose(pooled["std_error"], errors, tolerance)


def against_dummies(fit, other):
    """The manual calls the clustered errors of margins approximate, since no sandwich shows the effects' own."""
    expected = fitted([other], terms=" + C(ward)")
    assert_allclose(slopes(fit)[FIGURES], slopes(expected)[FIGURES], 1e-5)
    assert_allclose(fit.margins(SLOPES)["estimate"], expected.margins(SLOPES)["estimate"], 1e-5)
    assert_allclose(fit.margins(SLOPES)["std_error"], expected.margins(SLOPES)["std_error"], 0.05)


def discordant_pairs():
    """Each case less its control. The conditional logit of pairs is a logit of these, with no intercept."""
    pairs = ROWS.groupby("pair")[[*SLOPES, "y"]].diff().dropna().query("y != 0")
    return pairs[SLOPES].mul(pairs["y"], axis=0).to_numpy(), ROWS.loc[pairs.index, "site"].to_numpy()


def logit_by_hand(design, y, firth):
    """The estimates, their information, and each row's score."""

    def information(beta):
        risks = special.expit(design @ beta)
        return design.T * (risks * (1 - risks)) @ design

    def loss(beta):
        loglik = special.log_expit((2 * y - 1) * (design @ beta)).sum()
        return -loglik - firth * np.linalg.slogdet(information(beta))[1] / 2

    beta = optimize.minimize(loss, np.zeros(design.shape[1]), jac="3-point", tol=1e-9).x
    return beta, information(beta), design * (y - special.expit(design @ beta))[:, None]


def clustered_by_hand(information, scores, clusters):
    totals = pd.DataFrame(scores).groupby(clusters).sum().to_numpy()
    return np.linalg.norm(totals @ np.linalg.inv(information), axis=0)


def against_firth_of_differences(fit):
    differences, _ = discordant_pairs()
    estimates, information, _ = logit_by_hand(differences, 1, firth=True)
    assert_allclose(fit.coef, estimates, 1e-5)
    assert_allclose(fit.vcov, np.linalg.inv(information), 1e-5)


def against_sandwich(fit, other):
    if other == "strata()":
        design, sites = discordant_pairs()
        estimates, information, scores = logit_by_hand(design, 1, firth=False)
    else:
        design = ROWS[SLOPES].assign(intercept=1).to_numpy()
        sites = ROWS["site"].to_numpy()
        estimates, information, scores = logit_by_hand(design, ROWS["y"].to_numpy(), firth=True)
    errors = clustered_by_hand(information, scores, sites)[:2]
    assert_allclose(slopes(fit)["estimate"], estimates[:2], 1e-5)
    assert_allclose(slopes(fitted(["cluster", other], vcov="CR0"))["std_error"], errors, 1e-5)
    # The default's correction for 30 clusters is small.
    assert_allclose(slopes(fit)["std_error"], 1.05 * errors, 0.05)


def against_folds_by_hand(fit):
    """The estimates ignore the clusters. With as many folds as clusters, each cluster is held out in turn."""
    assert_allclose(fit.coef, fitted([], penalty=om.Lasso(fit.strength)).coef, atol=1e-5)
    by_region = fitted([], cluster="region", penalty=om.Lasso(seed=1, folds=3)).path().iloc[-1]
    losses = []
    for _, held_out in ROWS.groupby("region"):
        trained = fitted([], ROWS.drop(held_out.index), penalty=om.Lasso(by_region["strength"]))
        risks = trained.predict(held_out)["estimate"]
        losses.extend(-2 * np.log(risks.where(held_out["y"] == 1, 1 - risks)))
    assert_allclose(by_region["cv_deviance"], np.mean(losses), 1e-4)


def against_maximum_likelihood(fit):
    """With weak priors and 300 rows, the posterior is near the likelihood."""
    expected = slopes(fitted(["Group terms"]))
    assert_allclose((slopes(fit)["estimate"] - expected["estimate"]) / expected["std_error"], 0, atol=0.3)
    assert_allclose(slopes(fit)["std_error"], expected["std_error"], 0.15)


def check(fit, pair, folders):
    """By a route that does without one of the two options."""
    routes = {
        "Streaming": lambda other: against_memory(fit, other, folders),
        "Imputations": lambda other: against_rubins_rules(fit, other),
        "where": lambda other: against_chosen_rows(fit, other),
        "absorb()": lambda other: against_dummies(fit, other),
        "Penalty": lambda _: against_folds_by_hand(fit),
        "cluster": lambda other: against_sandwich(fit, other),
        "strata()": lambda _: against_firth_of_differences(fit),
        "Bayesian": lambda _: against_maximum_likelihood(fit),
    }
    option = next(option for option in routes if option in pair)
    (other,) = set(pair) - {option}
    routes[option](other)


@pytest.fixture(scope="module")
def documented():
    """The options that each combines with, by the manual."""
    manual = (ROOT / "docs/reference/limits.md").read_text("utf-8")
    table = re.search(r"^\| Option \| Cannot be used with \|\n.*\n((?:\|.*\n)+)", manual, re.M)
    options = set(map(str.lower, NAMES))
    partners = {}
    for line in table[1].replace("`", "").splitlines():
        option, cell = (cell.strip().lower() for cell in line.strip("|").split("|"))
        refused = set(filter(None, cell.split(", ")))
        assert refused < options, line
        partners[option] = options - refused
    assert set(partners) == options
    return partners


@pytest.mark.parametrize("pair", list(combinations(NAMES, 2)), ids=" and ".join)
def test_each_pair_is_right_or_refused(pair, documented, folders, monkeypatch):
    first, second = map(str.lower, pair)
    assert (second in documented[first]) == (first in documented[second])
    if second in documented[first]:
        check(combined(pair, folders, monkeypatch), pair, folders)
        return
    with pytest.raises(om.OddsmithError) as refusal:
        combined(pair, folders, monkeypatch)
    message = str(refusal.value)
    assert all(re.search(NAMES[option], message, re.I) for option in pair), message
    assert REMEDY.search(message), message


@pytest.mark.parametrize(
    ("function", "keywords", "remedy"),
    [
        (om.sample, {"sampling_weights": "w"}, "does not take sampling_weights.*Use om.fit"),
        (om.sample, {"memory_limit": "2GB"}, "does not take memory_limit.*can stream"),
        (om.sample, {"correlation": "ar1"}, "does not take correlation.*group term"),
        (om.fit, {"priors": {"x": om.Normal(0, 1)}}, "does not take priors.*use om.sample"),
        (om.impute, {"penalty": om.Ridge()}, "does not take penalty.*om.fit"),
    ],
)
def test_an_option_of_another_function_gets_a_remedy(function, keywords, remedy):
    with pytest.raises(om.OddsmithError, match=remedy):
        function("y ~ x", ROWS, **keywords)
    with pytest.raises(TypeError, match="unexpected keyword argument 'wieghts'"):
        function("y ~ x", ROWS, wieghts="w")


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--survey-weights lwt", "Use oddsmith fit."),
        ("--cluster race", "add a group term"),
        ("--strength 1", "narrower --prior"),
        ("--method firth", "keep the estimates finite"),
    ],
)
@pytest.mark.parametrize("command", [["sample"], ["table", "--sample"]], ids=" ".join)
def test_the_command_line_gives_the_same_remedies(command, flags, remedy, capsys):
    assert main([command[0], str(EXAMPLES / "birthwt.csv"), "low ~ age", *command[1:], *flags.split()]) != 0
    message = " ".join(capsys.readouterr().err.split())
    assert f"sample does not take {flags.split()[0]}." in message and remedy in message
