"""How much the groups explain, as functions of the parameters. Fits and posteriors share them."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.design.chunks import Chunk
from oddsmith.design.parts import Ratio
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.multilevel.structure import Structure
from oddsmith.families import Numeric
from oddsmith.model.blocks import Model
from oddsmith.model.problem import Problem


class Modelled(Protocol):
    """A fit or a posterior."""

    @property
    def problem(self) -> Problem: ...

    @property
    def model(self) -> Model: ...


@dataclass(frozen=True)
class Measure:
    """A value (groupings, sets), which is `back` of `log_of` the parameters. The latter is unbounded."""

    log_of: Callable[[Array], Array]
    back: Callable[[Array], Array]


def needs_groups(purpose: str) -> OddsmithError:
    return OddsmithError(f"{purpose} is for a model with group terms. Add one, such as (1 | g).")


def _group_variances(fitted: Modelled, structure: Structure, parameters: Array) -> Array:
    """The variance (groupings, sets) that each grouping adds to a predictor, on average over the rows.

    A term's working columns are orthonormal, so this is a sum of squares of Λ.
    """
    squares = ((structure.root(parameters) * fitted.model.distribution.main.unit) ** 2).sum(axis=1)
    out = np.zeros((len(structure.groupings), structure.loaded))
    for term, span in zip(structure.terms, structure.spans, strict=True):
        out[term.grouping] += squares[span].reshape(structure.loaded, -1).sum(axis=1)
    return out


def has_latent_scale(fitted: Modelled) -> bool:
    """Whether the error's variance is known without the rows."""
    distribution = fitted.model.distribution
    latent = distribution.traits.latent_variance
    return distribution.linear_model is not None or (latent is not None and bool(np.isfinite(latent)))


def has_odds_ratios(fitted: Modelled) -> bool:
    return fitted.model.distribution.main.ratio is Ratio.ODDS


def _error_variance(fitted: Modelled, structure: Structure, purpose: str) -> Callable[[Array], float]:
    """The variance within groups on the predictor's scale, as a function of the parameters.

    For counts it is log(1 + variance / mean²) at the mean count (Nakagawa, Johnson and Schielzeth, 2017).
    """
    model = fitted.model
    distribution = model.distribution
    if distribution.linear_model is not None:
        return lambda parameters: float(np.exp(2 * parameters[model.sigma_index]))
    if has_latent_scale(fitted) and (latent := distribution.traits.latent_variance):
        return lambda parameters: latent
    # The formula for numbers needs a log link, which is what makes the coefficients ratios.
    if not isinstance(distribution, Numeric) or distribution.main.ratio is Ratio.NONE:
        raise OddsmithError(
            f"{purpose} needs a latent error with one finite variance, which this model lacks."
        )
    fitted.problem.rows(f"{purpose} of counts")

    def of_counts(parameters: Array) -> float:
        moments = _predictor_moments(fitted, parameters)
        eta = moments.means[:, None]
        eta[0] = np.log(moments.mean_rate) + _group_variances(fitted, structure, parameters).sum() / 2
        return float(np.log1p(distribution.variance(eta) / distribution.response(0, eta)[0] ** 2)[0])

    return of_counts


class _Moments(NamedTuple):
    """Over the rows: each predictor's mean, its variance without offsets, and the mean of exp of the first."""

    means: Array
    variances: Array
    mean_rate: float


def _predictor_moments(fitted: Modelled, parameters: Array) -> _Moments:
    """Each chunk's sum of squares is about its own mean, so that no digits are lost."""
    model = fitted.model

    def of_chunk(chunk: Chunk) -> tuple[float, Array, Array, Array, float]:
        weights = chunk.frequencies
        predictors = model.layout.predictors(chunk.values, 0, len(chunk), None)
        eta = model.linear(predictors, parameters)
        without_offsets = predictors.product(parameters)
        centre = without_offsets @ weights / weights.sum()
        squares = (without_offsets - centre[:, None]) ** 2 @ weights
        with np.errstate(over="ignore"):
            return weights.sum(), centre, squares, eta @ weights, np.exp(eta[0]) @ weights

    sizes, centres, squares, totals, rates = map(
        np.array, zip(*fitted.problem.rows().map(of_chunk), strict=True)
    )
    size = sizes.sum()
    between = sizes @ (centres - sizes @ centres / size) ** 2
    return _Moments(
        totals.sum(axis=0) / size, (squares.sum(axis=0) + between) / (size - 1), rates.sum() / size
    )


def measure_labels(structure: Structure) -> dict[str, Any]:
    """The columns that name the values of a `Measure`."""
    sets = structure.terms[0].sets
    labels = {"group": np.repeat([grouping.label for grouping in structure.groupings], structure.loaded)}
    return labels | ({"outcome": sets * len(structure.groupings)} if sets else {})


def intraclass(fitted: Modelled, structure: Structure) -> Measure:
    """The correlation of two rows that share a group, and therefore the groups that it is nested in."""
    error = _error_variance(fitted, structure, "The intraclass correlation")
    nested = structure.nested
    # Whether two rows in one group of the first grouping are also in one group of the second.
    shared = np.eye(len(structure.groupings), dtype=bool)
    shared[:nested, :nested] = np.tri(nested, dtype=bool).T
    shared[:, nested - 1] |= structure.divisible

    def log_odds(parameters: Array) -> Array:
        variances = _group_variances(fitted, structure, parameters)
        return np.log(shared @ variances) - np.log(~shared @ variances + error(parameters))

    return Measure(log_odds, lambda x: 1 / (1 + np.exp(-x)))


def median_ratio(fitted: Modelled, structure: Structure) -> Measure:
    """exp(√2 sd Φ⁻¹(¾)): the median ratio between two random groups, the higher over the lower.

    It is due to Larsen, Petersen, Budtz-Jørgensen and Endahl (2000).
    """
    if not has_odds_ratios(fitted):
        raise OddsmithError(
            f"The median odds ratio is for a logit link. Use {mention.method('variances')} for this model."
        )
    quartile = NormalDist().inv_cdf(0.75)
    return Measure(
        lambda parameters: np.log(2 * _group_variances(fitted, structure, parameters)) / 2,
        lambda x: np.exp(quartile * np.exp(x)),
    )


def explained_shares(fitted: Modelled, structure: Structure, points: Array) -> pd.Series:
    """The shares of the predictor's variance due to the fixed part, and to it and the groups together.

    They are due to Nakagawa and Schielzeth (2013). Each is its median over the `points`, rows of parameters.
    """
    fitted.problem.rows(mention.method("r_squared"))
    error = _error_variance(fitted, structure, "R²")
    sections = fitted.model.layout.sections
    if any(section.part.threshold and section.part.terms for section in sections):
        raise OddsmithError(
            "R² needs one predictor for all cuts, so it has no meaning with nonparallel terms."
        )

    def shares_at(parameters: Array) -> Array:
        fixed = _predictor_moments(fitted, parameters).variances[: structure.loaded]
        varying = _group_variances(fitted, structure, parameters).sum(axis=0)
        return np.array([fixed, fixed + varying]) / (fixed + varying + error(parameters))

    shares = np.median([shares_at(point) for point in points], axis=0)
    suffixes = [f"[{label}]" for label in structure.terms[0].sets] or [""]
    names = [kind + suffix for kind in ("marginal", "conditional") for suffix in suffixes]
    return pd.Series(shares.ravel(), names, name="estimate")
