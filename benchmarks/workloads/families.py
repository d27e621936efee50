"""The further ordinal and count families, each against its R peer on 100,000 rows and ten predictors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import synthetic
from benchmarks.contenders import EARLY_STOP, oddsmith_fit
from benchmarks.r_call import r_fit
from benchmarks.workload import Contender, Recipe, Workload

FORMULA = f"y ~ {synthetic.terms(10)}"
SECOND = synthetic.names(2)  # The predictors of the non-parallel, scale or zero part.
SECOND_PART = synthetic.terms(2)
Outcome = Callable[[Recipe, pd.DataFrame], Any]


def nonparallel(recipe: Recipe, frame: pd.DataFrame) -> pd.Categorical:
    # The slopes differ too little for the lines to cross at any row.
    tilt = np.outer(synthetic.signal(recipe, frame[SECOND], 0.1), synthetic.THRESHOLDS)
    return synthetic.graded(
        recipe.random.logistic(synthetic.signal(recipe, frame)), synthetic.THRESHOLDS + tilt
    )


def scale(recipe: Recipe, frame: pd.DataFrame) -> pd.Categorical:
    spread = np.exp(synthetic.signal(recipe, frame[SECOND], 0.3))
    return synthetic.graded(recipe.random.logistic(synthetic.signal(recipe, frame), spread))


def scored(scores: list[float], recipe: Recipe, frame: pd.DataFrame) -> pd.Categorical:
    """Equal steps in the scores give the adjacent-category model, and others the stereotype model."""
    return synthetic.choice(recipe, np.outer(synthetic.signal(recipe, frame, 1.5), scores), ordered=True)


def continuation(recipe: Recipe, frame: pd.DataFrame) -> pd.Categorical:
    goes_on = recipe.random.logistic(synthetic.signal(recipe, frame)[:, None] - synthetic.THRESHOLDS / 2) > 0
    return pd.Categorical(goes_on.cumprod(axis=1).sum(axis=1), ordered=True)


def zero_heavy(part: str, distribution: str, recipe: Recipe, frame: pd.DataFrame) -> np.ndarray:
    def draw(log_mean: np.ndarray) -> np.ndarray:
        if distribution == "poisson":
            return recipe.random.poisson(np.exp(log_mean))
        return synthetic.negative_binomial(recipe, log_mean)

    log_mean = 1 + synthetic.signal(recipe, frame, 0.4)
    counts = draw(log_mean)
    while part == "hurdle" and (zeros := counts == 0).any():
        counts[zeros] = draw(log_mean[zeros])
    return counts * synthetic.binary(recipe, 1 + synthetic.signal(recipe, frame[SECOND], 0.7))


def workload(
    name: str, outcome: Outcome, family: str, options: dict[str, str], *peers: Contender
) -> Workload:
    def data(recipe: Recipe) -> pd.DataFrame:
        frame = synthetic.predictors(recipe, 1e5, 10)
        return frame.assign(y=outcome(recipe, frame))

    return Workload(name, data, oddsmith_fit(FORMULA, family, options), peers, speedup=5)


PARALLEL_TERMS = " + ".join(name for name in synthetic.names(10) if name not in SECOND)
WORKLOADS = [
    workload(
        "nonparallel",
        nonparallel,
        "Ordinal",
        {"nonparallel": SECOND_PART},
        r_fit("ordinal", "clm", f"y ~ {PARALLEL_TERMS}, nominal = ~ {SECOND_PART}"),
        r_fit("VGAM", "vglm", f"{FORMULA}, cumulative(parallel = FALSE ~ {SECOND_PART})", slow=True),
    ),
    workload(
        "scale",
        scale,
        "Ordinal",
        {"scale": SECOND_PART},
        r_fit("ordinal", "clm", f"{FORMULA}, scale = ~ {SECOND_PART}"),
    ),
    workload(
        "adjacent",
        partial(scored, [0, 0.25, 0.5, 0.75, 1]),
        "Ordinal",
        {"model": "adjacent"},
        r_fit("VGAM", "vglm", f"{FORMULA}, acat(parallel = TRUE)"),
    ),
    workload(
        "continuation",
        continuation,
        "Ordinal",
        {"model": "continuation"},
        r_fit("VGAM", "vglm", f"{FORMULA}, sratio(parallel = TRUE)"),
    ),
    workload(
        "stereotype",
        partial(scored, [0, 0.15, 0.55, 0.7, 1]),
        "Ordinal",
        {"model": "stereotype"},
        r_fit("VGAM", "rrvglm", f"{FORMULA}, multinomial, Rank = 1", tolerance=EARLY_STOP),
    ),
    *(
        workload(
            f"{part}_{distribution}",
            partial(zero_heavy, part, distribution),
            family,
            {part: SECOND_PART},
            r_fit("pscl", fitter, f'{FORMULA} | {SECOND_PART}, dist = "{distribution}"'),
        )
        for part, fitter in {"zero": "zeroinfl", "hurdle": "hurdle"}.items()
        for distribution, family in {"poisson": "Poisson", "negbin": "NegativeBinomial"}.items()
    ),
]
