"""What follows a logistic fit with twenty predictors. The fit itself is not timed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from benchmarks import synthetic
from benchmarks.contenders import oddsmith_fit
from benchmarks.python_call import Call
from benchmarks.r_call import RCall
from benchmarks.workload import Workload

FORMULA = f"y ~ {synthetic.terms(20)}"
FIT = oddsmith_fit(FORMULA, "Binomial")


def after_fit(run: Callable[[Any], pd.DataFrame], figure: Callable[[pd.DataFrame], float]) -> Call:
    return Call(name="oddsmith", prepare=FIT.run, run=run, figure=lambda table, frame: figure(table))


def after_glm(name: str, run: str, figure: str) -> RCall:
    fit = f"model <- glm({FORMULA}, binomial, data)"
    return RCall(name=name, package="MASS", prepare=fit, run=run, figure=figure)


WORKLOADS = [
    Workload(
        "profile",
        partial(synthetic.logistic_data, rows=1e5, count=20),
        # The widths are summed in standard errors, so that the tolerance means the same at every scale.
        after_fit(
            lambda fit: fit.table(ci="profile"),
            lambda table: ((table["conf_high"] - table["conf_low"]) / table["std_error"]).sum(),
        ),
        (
            replace(
                after_glm(
                    "R confint",
                    "bounds <- suppressMessages(confint(model))",
                    "sum((bounds[, 2] - bounds[, 1]) / sqrt(diag(vcov(model))))",
                ),
                tolerance=0.01,  # R interpolates each bound on a spline.
            ),
        ),
        speedup=10,
    ),
    Workload(
        "anova",
        partial(synthetic.logistic_data, rows=1e5, count=20),
        after_fit(lambda fit: fit.anova(test="lr"), lambda table: table["statistic"].sum()),
        (after_glm("R drop1", 'tests <- drop1(model, test = "LRT")', "sum(tests$LRT, na.rm = TRUE)"),),
        speedup=10,
    ),
    Workload(
        "margins",
        partial(synthetic.logistic_data, rows=1e6, count=20),
        Call(name="oddsmith", prepare=FIT.run, run=lambda fit: fit.margins()),
        (replace(FIT, name="oddsmith's fit"),),
        speedup=1 / 3,
        memory=1.3,
    ),
]
