"""The distribution of a linear model's outcome, where its errors are not normal or not of one variance.

Least squares needs neither, but imputation does: the outcome's density weighs the candidates for a missing
covariate, and an auxiliary column moves a missing outcome as far as that density lets it. With a skewed outcome,
a normal density biases the slopes by as much as a quarter, however large the sample.

So the density is estimated, by a log-linear model of the outcome's intervals (Goodman, 1979; Efron and Tibshirani,
1996). For the standardised linear predictor z of the analysis model, interval k has

    log P(k | z) = a_k + (z, z², v, v z) B (s_k, s_k², u_k, u_k²)' - c,

where s_k is the interval's mean, u_k its normal score, and c makes the sum 1. The term z s_k alone gives the
normal, Poisson and gamma distributions, among others (Rathouz and Gao, 2009), and the rest let the shape change
with z. If the errors' size also depends on complete covariates, v is the combination of those that predicts it,
and otherwise 0. Incomplete covariates act only through z, so they stay compatible with the analysis model.

In shapes, K counts the intervals, G the groups of rows with about the same z, and S the strata of v.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, log_softmax, ndtr, ndtri, softmax

from oddsmith.data.columns import Array
from oddsmith.imputation.column_models import residuals_of
from oddsmith.imputation.scales import Intervals
from oddsmith.optimize.newton import newton
from oddsmith.optimize.optimum import Evaluation
from oddsmith.optimize.subspace import Subspace

# With fewer residuals, the estimated shape would add more noise than it removes bias.
_FEWEST_RESIDUALS = 100
# The intervals are about a quarter of the outcome's standard deviation wide, which is too coarse for errors that
# have less than this share of its variance.
_LEAST_ERROR_SHARE = 0.15
# A departure from normal errors counts from so many standard errors.
_STANDARD_ERRORS = 3.0
# The quantiles of z that part the groups. If z is normal, they are 0.15 standard deviations apart.
_GROUP_SHARES = ndtr(np.linspace(-3.3, 3.3, 45))
# The quantiles of v that part the strata.
_STRATUM_SHARES = ndtr(np.linspace(-1.5, 1.5, 6))
# The prior standard deviation of each entry of B, which keeps it finite under separation.
_PRIOR_SD = 5.0
# Added to the variances of standardised covariates.
_RIDGE = 1e-6
# The search ends at this Newton decrement. Its last step then leaves a small share of one standard error.
_TOLERANCE = 0.5
# Observed values can be reweighted to a mean between these quantiles of theirs, and still keep a spread.
_REACH = (0.02, 0.98)
# Newton's steps in that reweighting, each of at most one over the outcome's standard deviation.
_TILTING_STEPS = 8


@dataclass(frozen=True, eq=False)
class OutcomeDensity:
    """One draw of the model: its `coefficients`, and the `log_probabilities` (S, G, K) at rising `means` (G,).

    Between those means it is interpolated, and beyond them it stays the same.
    """

    shape: "OutcomeShape"
    coefficients: Array
    means: Array
    log_probabilities: Array

    def log_likelihoods(self, y: Array, means: Array, rows: Array) -> Array:
        """Of the outcomes' intervals in these rows, where the analysis model has these means."""
        return self._interpolated(means, rows, self.shape.intervals.encode(y).astype(np.intp))

    def probabilities(self, means: Array, rows: Array) -> tuple[Array, Array]:
        """Those (K, n) of all the intervals, and the shifts (n,) that give draws from them the linear `means`.

        Where few outcomes are observed, only the analysis model says what their mean is. So each row's
        probabilities are multiplied by the exp(t s_k) that gives them that mean (Rathouz and Gao, 2009). The shift
        is 0 unless it is beyond the reach of the observed values.
        """
        intervals = self.shape.intervals
        values = intervals.means[:, None]
        spread = intervals.donors.std()
        targets = np.clip(means, *np.quantile(intervals.donors, _REACH))
        logits = self._interpolated(targets, rows, np.arange(len(values))[:, None])
        for _ in range(_TILTING_STEPS):
            probabilities = softmax(logits, axis=0)
            current = (probabilities * values).sum(axis=0)
            gaps = targets - current
            variances = (probabilities * (values - current) ** 2).sum(axis=0)
            logits += gaps / np.maximum(variances, spread * np.abs(gaps) + 1e-300) * (values - current)
        return softmax(logits, axis=0), means - targets

    def _interpolated(self, means: Array, rows: Array, levels: Array) -> Array:
        strata = self.shape.strata[rows]
        positions = np.interp(means, self.means, np.arange(len(self.means)))
        below = np.floor(np.nan_to_num(positions)).astype(np.intp)
        low = self.log_probabilities[strata, below, levels]
        high = self.log_probabilities[strata, np.minimum(below + 1, len(self.means) - 1), levels]
        return low + (positions - below) * (high - low)


@dataclass(frozen=True, eq=False)
class OutcomeShape:
    """What all draws of the density share.

    Attributes:
        scores: The standardised s, s², u and u² (K, 4) of the outcome's `intervals`.
        strata: Each row's stratum, whose mean v is among the `spreads` (S,).
    """

    intervals: Intervals
    scores: Array
    strata: Array
    spreads: Array

    @classmethod
    def of(cls, intervals: Intervals, v: Array) -> "OutcomeShape":
        counts = np.diff(intervals.starts, append=len(intervals.donors))
        normal = ndtri((intervals.starts + counts / 2) / counts.sum())
        standardised = (intervals.means - intervals.donors.mean()) / intervals.donors.std()
        scores = np.column_stack([standardised, _second_degree(standardised), normal, _second_degree(normal)])
        return cls(intervals, scores, *_grouped(v, _STRATUM_SHARES))

    def drawn(
        self, y: Array, means: Array, rows: Array, last: OutcomeDensity | None, random: np.random.Generator
    ) -> OutcomeDensity:
        """A draw given some rows' outcomes and fitted means, by the Bayesian bootstrap (Rubin, 1981).

        A normal approximation would be quicker, but some of its draws would fill the table's empty corners.
        """
        groups, group_means = _grouped(means, _GROUP_SHARES)
        sizes = (len(self.spreads), len(group_means), len(self.scores))
        levels = self.intervals.encode(y).astype(np.intp)
        cells = np.ravel_multi_index((self.strata[rows], groups, levels), sizes)
        counts = np.bincount(cells, minlength=np.prod(sizes)).reshape(-1, len(self.scores))
        design = self._design((group_means - means.mean()) / (means.std() or 1))
        precision = np.where(np.arange(design.shape[2]) < len(self.scores) - 1, 0, _PRIOR_SD**-2)
        posterior = _TablePosterior(design, random.standard_gamma(counts), precision)
        start = np.zeros(len(precision))
        if last is not None and posterior.value(last.coefficients) > posterior.value(start):
            start = last.coefficients
        optimum = newton(posterior, start, Subspace.whole(len(start)), _TOLERANCE)
        coefficients = max(optimum.point, optimum.point + optimum.step, key=posterior.value)
        log_probabilities = posterior.log_probabilities(coefficients).reshape(sizes)
        return OutcomeDensity(self, coefficients, group_means, log_probabilities)

    def _design(self, z: Array) -> Array:
        """For each cell (S G, K): indicators of the intervals but the first, and the products that B weighs."""
        v = np.repeat(self.spreads, len(z))
        z = np.tile(z, len(self.spreads))
        terms = [z, _second_degree(z), *((v, v * z) if len(self.spreads) > 1 else ())]
        width = len(self.scores)
        indicators = np.broadcast_to(np.eye(width)[:, 1:], (len(z), width, width - 1))
        return np.concatenate([indicators, *(term[:, None, None] * self.scores for term in terms)], axis=2)


def _grouped(values: Array, shares: Array) -> tuple[Array, Array]:
    """Each value's group between these quantiles, and the groups' rising means. None of the groups is empty."""
    cuts = np.sort(values)[(shares * len(values)).astype(np.intp)]
    # A value that many rows share, as a factor's level gives, is a group of its own.
    groups = np.searchsorted(np.union1d(cuts, np.nextafter(cuts[1:][np.diff(cuts) == 0], -np.inf)), values)
    groups = (np.cumsum(np.bincount(groups) > 0) - 1)[groups]
    return groups, np.bincount(groups, values) / np.bincount(groups)


def _second_degree(values: Array) -> Array:
    """The square, standardised as that of a standard normal variable is."""
    return (values**2 - 1) / np.sqrt(2)


@dataclass(frozen=True, eq=False)
class _TablePosterior:
    """Each row of `counts` (S G, K) is multinomial, with logits that are linear in the `design` (S G, K, p)."""

    design: Array
    counts: Array
    precision: Array

    def log_probabilities(self, coefficients: Array) -> Array:
        return log_softmax(self.design @ coefficients, axis=1)

    def value(self, coefficients: Array) -> float:
        likelihood = np.vdot(self.counts, self.log_probabilities(coefficients))
        return float(likelihood - self.precision @ coefficients**2 / 2)

    def __call__(self, coefficients: Array, order: int) -> Evaluation:
        probabilities = np.exp(self.log_probabilities(coefficients))
        centred = (self.design - probabilities[:, None] @ self.design).reshape(-1, len(coefficients))
        expected = probabilities * self.counts.sum(axis=1, keepdims=True)
        gradient = self.counts.ravel() @ centred - self.precision * coefficients
        information = (centred.T * expected.ravel()) @ centred + np.diag(self.precision)
        return Evaluation(self.value(coefficients), gradient, information)


def is_resolved(means: Array, residuals: Array) -> bool:
    """Whether a linear model's errors are many and wide enough for the intervals to show their shape."""
    is_wide = residuals.var() > _LEAST_ERROR_SHARE * np.var(means + residuals)
    return len(residuals) >= _FEWEST_RESIDUALS and bool(is_wide)


def departs_from_normal(means: Array, residuals: Array) -> bool:
    """Whether the residuals are skewed, have other tails than normal ones, or vary more at some means.

    The last is Breusch and Pagan's test in Koenker's (1981) form.
    """
    errors = _standardised(residuals)
    departures = (
        np.mean(errors**3) / np.sqrt(6),
        np.mean(errors**4 - 3) / np.sqrt(24),
        np.mean(_standardised(means) * _standardised(errors**2)),
    )
    return bool(np.abs(departures).max() * np.sqrt(len(errors)) > _STANDARD_ERRORS)


def spread_index(means: Array, residuals: Array, covariates: Array, fitted: Array) -> Array:
    """v for all rows of the complete `covariates` (n, p), from the `fitted` rows' means and residuals.

    It is 0 unless the covariates predict the residuals' size better than the means alone do (Glejser, 1969).
    """
    z = _standardised(means)
    powers = np.column_stack([z, _second_degree(z)])
    sizes = residuals_of(np.abs(residuals), powers)
    predictors = residuals_of(covariates[fitted], powers)
    # What the means determine is left as rounding error, which the ridge keeps from counting.
    gram = predictors.T @ predictors + _RIDGE * len(z) * np.eye(predictors.shape[1])
    slopes = np.linalg.solve(gram, sizes @ predictors)
    critical = chdtri(len(slopes), 2 * ndtr(-_STANDARD_ERRORS))
    is_clear = sizes @ predictors @ slopes > critical * sizes.var()
    return _standardised(covariates @ slopes) if is_clear else np.zeros(len(covariates))


def _standardised(values: Array) -> Array:
    return (values - values.mean()) / (values.std() or 1)
