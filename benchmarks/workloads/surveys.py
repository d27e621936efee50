"""Logistic fits to complex surveys. Contenders must agree on the sum of the standard errors."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

from benchmarks import synthetic
from benchmarks.python_call import Call
from benchmarks.r_call import RCall
from benchmarks.workload import Recipe, Workload

COLUMNS = 20
FORMULA = f"y ~ {synthetic.terms(COLUMNS)}"
REPLICATES = 80
FAY = 0.5
# The sum is about 0.2, and R stops its iterations early enough to move it by 1e-6.
TOLERANCE = 1e-5
# svy takes the replicates' deviations from their mean, not from the full estimate, and so has smaller errors.
CENTRING_TOLERANCE = 3e-3


def clustered_sample(recipe: Recipe, rows: float, strata: int, clusters: int) -> pd.DataFrame:
    """Rows in no order, with unequal weights, and an effect of each cluster on the outcome."""
    frame = synthetic.predictors(recipe, rows, COLUMNS)
    units = synthetic.groups(recipe, len(frame), strata * clusters)
    log_odds = synthetic.signal(recipe, frame) + synthetic.effects(recipe, units, 0.3) - 0.5
    stratum, psu = np.divmod(np.asarray(units), clusters)
    weights = recipe.random.lognormal(5, 0.5, len(frame))
    return frame.assign(y=synthetic.binary(recipe, log_odds), stratum=stratum, psu=psu, w=weights)


def fay_sample(recipe: Recipe) -> pd.DataFrame:
    """The replicates are the first rows of a Hadamard matrix, as balanced as their number allows."""
    frame = clustered_sample(recipe, 5e4, REPLICATES - 1, 2)
    signs = hadamard(128)[:REPLICATES, 1 + frame["stratum"]] * (2 * frame["psu"].to_numpy() - 1)
    weights = frame["w"].to_numpy() * (1 + (1 - FAY) * signs)
    replicates = pd.DataFrame({f"rep{number}": column for number, column in enumerate(weights, 1)})
    return pd.concat([frame.drop(columns=["stratum", "psu"]), replicates], axis=1)


def ours(**design: Any) -> Call:
    def run(frame: pd.DataFrame) -> pd.DataFrame:
        import oddsmith as om

        return om.fit(FORMULA, frame, om.Binomial(), survey=om.Survey("w", **design)).table()

    return Call(name="oddsmith", run=run, figure=lambda table, frame: table["std_error"].sum())


def svy(has_replicates: bool) -> Call:
    """It is handed a Polars frame, which is its own kind."""

    def as_polars(frame: pd.DataFrame) -> Any:
        import polars

        return polars.from_pandas(frame)

    def run(frame: Any) -> Any:
        import svy

        if has_replicates:
            design = svy.Design(wgt="w", rep_wgts=svy.BrrWgts(prefix="rep", n_reps=REPLICATES, fay_coef=FAY))
        else:
            design = svy.Design(wgt="w", stratum="stratum", psu="psu")
        method = "replication" if has_replicates else "taylor"
        return svy.Sample(frame, design).glm.fit(
            "y", x=synthetic.names(COLUMNS), family="binomial", method=method
        )

    def errors(model: Any, frame: pd.DataFrame) -> float:
        return sum(coefficient.se for coefficient in model.coefs)

    tolerance = CENTRING_TOLERANCE if has_replicates else TOLERANCE
    return Call(name="svy", prepare=as_polars, run=run, figure=errors, tolerance=tolerance)


def r_survey(run: str) -> RCall:
    return RCall(
        name="R survey", package="survey", run=run, figure="sum(SE(model))", slow=True, tolerance=TOLERANCE
    )


WORKLOADS = [
    Workload(
        "survey",
        lambda recipe: clustered_sample(recipe, 3e5, 100, 4),
        ours(strata="stratum", clusters="psu"),
        (
            svy(has_replicates=False),
            r_survey(
                "design <- svydesign(~psu, strata = ~stratum, weights = ~w, nest = TRUE, data = data)\n"
                f"model <- svyglm({FORMULA}, design, family = quasibinomial())"
            ),
        ),
        speedup=5,
    ),
    Workload(
        "replicates",
        fay_sample,
        ours(replicates="rep*", method="brr", fay=FAY),
        (svy(has_replicates=True),),
        speedup=5,
    ),
]
