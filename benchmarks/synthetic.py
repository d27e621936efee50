"""Synthetic data: correlated normal predictors `x1`, `x2`, ..., and an outcome `y` drawn from the model."""

import numpy as np
import pandas as pd

from benchmarks.workload import Recipe

CORRELATION = 0.3
THRESHOLDS = np.array([-1.5, -0.5, 0.5, 1.5])
THETA = 2.0


def names(count: int) -> list[str]:
    return [f"x{number}" for number in range(1, count + 1)]


def terms(count: int) -> str:
    return " + ".join(names(count))


def predictors(recipe: Recipe, rows: float, count: int) -> pd.DataFrame:
    size = recipe.rows(rows)
    shared = np.sqrt(CORRELATION) * recipe.random.standard_normal(size)
    own = np.sqrt(1 - CORRELATION)
    return pd.DataFrame({name: shared + own * recipe.random.standard_normal(size) for name in names(count)})


def signal(recipe: Recipe, frame: pd.DataFrame, spread: float = 1.0) -> np.ndarray:
    """A random combination of the columns, with this standard deviation."""
    combination = frame.to_numpy() @ recipe.random.standard_normal(frame.shape[1])
    return spread * combination / combination.std()


def groups(recipe: Recipe, rows: int, count: int) -> pd.Categorical:
    """Rows dealt at random to groups, so that the groups are unequal and not sorted."""
    return pd.Categorical(recipe.random.integers(count, size=rows))


def effects(recipe: Recipe, factor: pd.Categorical, spread: float) -> np.ndarray:
    """Each row's share of a normal effect per level."""
    return recipe.random.normal(0, spread, len(factor.categories))[factor.codes]


def binary(recipe: Recipe, log_odds: np.ndarray) -> np.ndarray:
    return (recipe.random.logistic(log_odds) > 0).astype(int)


def negative_binomial(recipe: Recipe, log_mean: np.ndarray) -> np.ndarray:
    return recipe.random.negative_binomial(THETA, THETA / (THETA + np.exp(log_mean)))


def choice(recipe: Recipe, utilities: np.ndarray, ordered: bool = False) -> pd.Categorical:
    """A level for each row, with probabilities proportional to exp(utilities), which is rows × levels."""
    return pd.Categorical(recipe.random.gumbel(utilities).argmax(axis=1), ordered=ordered)


def graded(latent: np.ndarray, thresholds: np.ndarray = THRESHOLDS) -> pd.Categorical:
    """How many thresholds, the same for all or rows × cuts, each latent value exceeds."""
    return pd.Categorical((latent[:, None] > thresholds).sum(axis=1), ordered=True)


def logistic_data(recipe: Recipe, rows: float, count: int) -> pd.DataFrame:
    frame = predictors(recipe, rows, count)
    return frame.assign(y=binary(recipe, signal(recipe, frame) - 0.5))
