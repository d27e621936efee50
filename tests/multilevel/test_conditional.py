"""What is known of the effects given the data: errors of predictions for known groups, and quantile residuals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")


def linear_rows(rows, counts, seed=0):
    """Groups `a`, which lie in `b`, and `c` and `d`, which are crossed with them."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {name: random.permutation(rows) % count for name, count in zip("acd", counts, strict=True)}
    )
    frame = frame.assign(b=frame["a"] // 2, x=random.normal(size=rows))
    effects = sum(random.normal(0, 2, rows)[frame[name]] for name in "abcd")
    return frame.assign(
        y=effects + frame["x"] * random.normal(size=rows)[frame["c"]] + random.normal(size=rows)
    )


def conditional_variances(fit, frame, new):
    """Each new row's Var(Z b | y) given the parameters, by Henderson's equations in dense algebra."""
    table = fit.variances()
    columns = []
    for row in table.itertuples():
        both = pd.concat([frame, new])
        scale = row.estimate * (both[["x"]].to_numpy() if row.term == "x" else 1)
        columns.append(pd.get_dummies(both[row.group]).to_numpy(float) * scale)
    fitted, wanted = np.split(np.hstack(columns), [len(frame)])
    information = fitted.T @ fitted / fit.coef["sigma"] ** 2 + np.eye(fitted.shape[1])
    return (wanted.T * linalg.solve(information, wanted.T, assume_a="pos")).sum(axis=0)


def shuffled_pairs(frame):
    """Rows that pair groups which the data never did."""
    return frame[:40].assign(c=frame["c"][-40:].to_numpy(), d=frame["d"][40:80].to_numpy())


def variances_given_parameters(fit, new):
    from oddsmith.inference.prediction.predictor import PredictionBlock
    from oddsmith.inference.prediction.sources import rows_of, source_of

    predictor = fit._predictor("known")
    (rows,) = source_of(fit._problem, predictor, new).executor.map(rows_of)
    return PredictionBlock(predictor, rows).covariances(np.zeros(1, int), 0 * fit._fitted.covariance.matrix)[
        0, 0
    ]


def test_the_error_of_a_prediction_is_hendersons():
    frame = linear_rows(600, (30, 20, 8))
    fit = om.fit("y ~ x + (1 | a) + (1 | c) + (1 | d)", frame.assign(y=frame["y"] + frame["x"]), "gaussian")
    sds = fit.variances()["estimate"]
    design = np.hstack([np.ones((600, 1)), frame[["x"]], *(pd.get_dummies(frame[name]) for name in "acd")])
    penalty = np.diag(np.concatenate([[0, 0], np.repeat(sds**-2, [30, 20, 8])]))
    inverse = np.linalg.inv(design.T @ design / fit.coef["sigma"] ** 2 + penalty)
    expected = np.sqrt(((design @ inverse) * design).sum(axis=1))
    # The product adds the little that comes from having estimated the variances.
    assert_allclose(fit.predict()["std_error"], expected, rtol=0.01)


@pytest.mark.parametrize("terms", ["(1 | a) + (1 | b) + (x || c) + (1 | d)", "(1 | a) + (1 | c) + (1 | e)"])
def test_covariances_hold_for_new_pairs_of_groups_and_after_saving(terms, tmp_path):
    frame = linear_rows(400, (40, 12, 5))
    if "e" in terms:
        # Three sets of rows that share no group.
        frame = frame.eval("e = a % 3").eval("c = 3 * c + e").eval("y = y + 3 * e")
    fit = om.fit(f"y ~ x + {terms}", frame, "gaussian")
    new = shuffled_pairs(frame)
    if "e" in terms:
        new = new.assign(c=new["c"] - new["c"] % 3 + new["e"]).query("c in @frame.c")
    assert_allclose(variances_given_parameters(fit, new), conditional_variances(fit, frame, new), rtol=1e-6)
    fit.save(tmp_path / "model.json")
    assert om.load(tmp_path / "model.json").predict(new).equals(fit.predict(new))


def test_a_large_saved_model_keeps_most_of_the_covariances(tmp_path):
    frame = linear_rows(12_000, (1_000, 600, 4))
    fit = om.fit("y ~ x + (1 | a) + (1 | c) + (1 | d)", frame, "gaussian")
    fit.save(path := tmp_path / "model.json")
    assert path.stat().st_size < 6e6
    assert_allclose(
        om.load(path).predict(frame[:500])["std_error"], fit.predict(frame[:500])["std_error"], rtol=0.05
    )


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g) + (1 | c)"])
@pytest.mark.parametrize("family", ["poisson", "gaussian", "binomial"])
def test_quantile_residuals_of_a_true_model_are_independent_and_standard_normal(family, terms):
    random = np.random.default_rng(0)
    g = np.repeat(np.arange(3_000), 2)
    c = random.integers(10, size=len(g))
    eta = random.normal(0, 1.5, 3_000)[g] + ("c" in terms) * random.normal(size=10)[c]
    outcomes = {
        "poisson": random.poisson(np.exp(eta)),
        "gaussian": random.normal(eta),
        "binomial": random.logistic(eta) > 0,
    }
    fit = om.fit(f"y ~ 1 + {terms}", {"y": outcomes[family], "g": g, "c": c}, family)
    residuals = fit.residuals("quantile", seed=1)["quantile"].to_numpy()
    assert residuals.mean() == pytest.approx(0, abs=0.04)
    assert residuals.std() == pytest.approx(1, abs=0.03)
    assert stats.kstest(residuals, "norm").pvalue > 0.001
    assert np.corrcoef(residuals[::2], residuals[1::2])[0, 1] == pytest.approx(0, abs=0.06)
    assert_allclose(fit.residuals(seed=1)["quantile"], residuals)


def test_so_are_those_of_a_posterior():
    random = np.random.default_rng(0)
    g = np.repeat(np.arange(300), 2)
    data = {"y": random.poisson(np.exp(2 + random.normal(size=300)[g])), "g": g}
    posterior = om.sample("y ~ 1 + (1 | g)", data, "poisson", draws=200, chains=1, seed=1)
    assert posterior.residuals("quantile", seed=1)["quantile"].std() == pytest.approx(1, abs=0.09)
