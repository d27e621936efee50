"""The profile likelihood of the coefficients: the highest that any values of the absorbed effects give."""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.chunks import InMemory
from oddsmith.design.predictors import LinearPredictors
from oddsmith.design.variables import Values
from oddsmith.estimators.absorbed.rows import SortedRows, chunks_of, recession
from oddsmith.estimators.absorbed.search import FINAL, ROUGH, Derivatives, Point, Search
from oddsmith.estimators.absorbed.within import Dependence, WithinColumns
from oddsmith.estimators.flat_directions import confirmed
from oddsmith.estimators.objective import Estimate, Objective
from oddsmith.families.base import ENDLESS
from oddsmith.families.binomial import Binary
from oddsmith.model.blocks import Model
from oddsmith.model.likelihood import Likelihood
from oddsmith.model.problem import Problem
from oddsmith.optimize.optimum import Evaluation
from oddsmith.optimize.subspace import Subspace

# Residuals below this share of the outcome's spread are the solver's error, so the fit is perfect.
_PERFECT_FIT = 1e-10


def first_fit(problem: Problem, rows: SortedRows) -> Search | Dependence:
    """A search that starts from least squares on the linearised outcomes, or else the columns that are aliased."""
    within, offsets = WithinColumns.of(problem, rows)
    count = within.count
    whole = Subspace.whole(len(within.columns))
    is_linear = rows.distribution.linear_model is not None
    parameters = np.zeros(len(within.columns))
    parameters[count:] = np.log(rows.distribution.outcome.spread) if is_linear else 0.0
    guess = _guessed_predictors(rows)
    derivatives = Derivatives.at(rows, parameters[count:], guess)
    dummies = rows.dummies.weighted(derivatives.curvatures)
    dependence = within.dependence(dummies, whole)
    if len(dependence.pivots):
        return dependence
    response = guess + derivatives.gradients / derivatives.curvatures
    residuals = response - offsets
    effects = dummies.demean(residuals, FINAL if is_linear else ROUGH)
    if is_linear:
        within.demean(dummies, FINAL)
    gram, cross = within.products(dummies.weights, residuals)
    parameters[:count] = np.linalg.solve(gram[:count, :count], cross[:count])
    residuals -= parameters[:count] @ within.columns[:count]
    effects -= parameters[:count] @ within.slopes[:count]
    if is_linear:
        parameters[count:] = _log_sigma(rows, residuals)
    return Search(rows, within, Point(parameters, effects, response - residuals), whole)


def _guessed_predictors(rows: SortedRows) -> Array:
    """The link of each outcome, which is first drawn in from where the link is infinite."""
    distribution = rows.distribution
    if distribution.linear_model is not None:
        return rows.y[0]
    if isinstance(distribution, Binary):
        failures, events = distribution.counts(rows.y)
        return distribution.link.quantile((events + 0.5) / (failures + events + 1))
    return np.log((rows.y[0] + rows.y[0].mean()) / 2)


def _log_sigma(rows: SortedRows, residuals: Array) -> float:
    sigma = np.sqrt(np.average(residuals**2, weights=rows.weights))
    log_sigma = np.log(sigma) if sigma > _PERFECT_FIT * rows.distribution.outcome.spread else -np.inf
    rows.distribution.check_estimate(np.array([log_sigma]))
    return float(log_sigma)


@dataclass(frozen=True, eq=False)
class ProfileLikelihood(Objective):
    """`rows` are those of the levels with finite effects, and `best` found the unconstrained maximum."""

    problem: Problem
    rows: SortedRows
    best: Search

    @property
    def kind(self) -> str:
        return "maximum likelihood"

    def __call__(self, parameters: Array, order: int) -> Evaluation:
        held = Subspace.whole(len(parameters)).holding(np.arange(len(parameters)), parameters)
        search = self.search(held, parameters)
        return Evaluation(search.derivatives.value, search.gradient, search.information)

    def maximise(
        self, space: Subspace | None = None, start: Array | None = None, guess: Array | None = None
    ) -> Estimate:
        return self.estimate_of(self.best if space is None else self.search(space, start))

    def search(self, space: Subspace, start: Array | None) -> Search:
        """Under constraints, less may be separated. So only a finite maximum serves as a start."""
        near: Search | Dependence = self.best
        if self.best.directions or self.best.has_infinite_theta:
            near = first_fit(self.problem, self.rows)
            start = None
        assert isinstance(near, Search)
        search = near.resumed(space, space.entered(near.point.parameters if start is None else start))
        search.run(self.likelihood.tolerance)
        return search

    def estimate_of(self, search: Search) -> Estimate:
        """What is infinite has NaN as its limit, except for theta. The signs take further searches."""
        loglik = search.derivatives.value + self.likelihood.constant
        estimate = Estimate(
            search.point.parameters,
            loglik,
            loglik,
            search.information,
            search.space,
            search.termination.converged,
            termination=search.termination,
            decrement=search.decrement,
        )
        size = len(estimate.parameters)
        null_directions = np.column_stack(
            [np.zeros((size, 0)), *(dependence.null_directions for dependence in search.dependence)]
        )
        is_undetermined = self.likelihood.model.layout.reported_directions(null_directions).any(axis=1)
        limits = np.where(is_undetermined, np.nan, 0.0)
        if search.has_infinite_theta:
            null_directions = np.column_stack([null_directions, np.eye(size)[-1]])
            limits[-1] = np.inf
        if null_directions.size:
            estimate = replace(estimate, null_directions=null_directions, limits=limits)
        return confirmed(estimate)

    def expected_information(self, estimate: Estimate) -> Array:
        derivatives, within = self.linearised(estimate, expected=True)
        return derivatives.profiled(within)[0]

    def linearised(self, estimate: Estimate, expected: bool) -> tuple[Derivatives, WithinColumns]:
        """The rows' derivatives at the unconstrained maximum, with the columns demeaned under their curvatures."""
        best = self.best
        distribution = self.rows.distribution
        is_linear = distribution.linear_model is not None
        if not is_linear and (distribution.traits.canonical or not expected):
            return best.derivatives, best.within
        derivatives = best.derivatives_at(best.point._replace(parameters=estimate.parameters), expected=True)
        if is_linear:
            return derivatives, best.within
        within = best.within.copy()
        dummies = best.rows.dummies.weighted(derivatives.curvatures)
        within.demean(dummies, FINAL)
        derivatives.demean_cross(within, dummies, FINAL)
        return derivatives, within

    def row_likelihood(self, estimate: Estimate) -> Likelihood:
        """The effects at the unconstrained maximum are offsets. Those of separated rows are infinite."""
        model = self.likelihood.model
        rows = self.best.rows
        effects = np.full(self.likelihood.executor.rows, np.nan)
        effects[rows.positions] = rows.dummies.product(self.best.point.effects)
        chunks = chunks_of(self.problem)
        ends = np.cumsum([len(chunk) for chunk in chunks])
        extended = []
        for chunk, offsets in zip(chunks, np.split(effects, ends[:-1]), strict=True):
            offsets = np.where(np.isnan(offsets), ENDLESS * recession(model.distribution, chunk.y), offsets)
            values = Values(np.vstack([chunk.values.numbers, offsets]), chunk.values.codes)
            extended.append(replace(chunk, values=values, cache=None))
        return Likelihood(_WithEffects(model.distribution, model.layout), InMemory(extended))


class _WithEffects(Model):
    """A model whose rows have, as their last number, a further offset to the main predictor."""

    def predictors(self, values: Values, start: int, y: Array) -> LinearPredictors:
        predictors = super().predictors(values, start, y)
        offset = predictors.offsets.get(0, 0.0) + values.numbers[-1, start : start + len(predictors)]
        return replace(predictors, offsets=predictors.offsets | {0: offset})
