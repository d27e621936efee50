"""Draws of a regression's parameters, given completed data.

A linear model's are exact. Any other's coefficients come from the normal approximation at their posterior mode.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from oddsmith.data.columns import Array, Table
from oddsmith.imputation.random_intercepts import RandomIntercepts
from oddsmith.imputation.regression import Parameters, Regression
from oddsmith.optimize.newton import newton
from oddsmith.optimize.optimum import Evaluation, Optimum, Termination
from oddsmith.optimize.subspace import Subspace

# A Newton step from a decrement d ends about d / sqrt(n) standard errors from the mode, or less. This bounds that.
_STEP_ERROR = 0.1
_ITERATIONS = 50
# A draw that gives some row no distribution, as crossed thresholds do, is repeated. The later tries are narrower.
_TRIES = 30
_FULL_WIDTH_TRIES = 15
_NARROWING = 0.6
# Added to the residual sum of squares, in units of the outcome's variance, so that sigma stays above 0.
_LEAST_SQUARES = 1e-8
_LEAST_EIGENVALUE = 1e-12
# Under the usual prior, 1 / sigma², the draws of sigma² are too large on average. The imputed cells are then too
# noisy, which flattens slopes in small samples (von Hippel, 2013). Two more degrees of freedom make them unbiased.
_SIGMA_PRIOR_DF = 2


class Posterior:
    """The log posterior of a regression's coefficients b, given its random intercepts.

    One set of intercepts u may be `coupled`: it then moves as u - A (b - b0), where A regresses it on b. Without
    that, the intercepts of large groups would hold the constant and the group-level coefficients still.
    """

    def __init__(
        self, regression: Regression, table: Table, parameters: Parameters, coupled: int | None = None
    ) -> None:
        self.regression = regression
        self.parameters = parameters
        rows = regression.rows
        some_rows = None if len(rows) == len(table) else rows
        self.y = regression.y(table, some_rows)
        values = regression.values(table, some_rows)
        self.predictors = regression.model.predictors(values, 0, self.y)
        self.derivatives = partial(regression.model.distribution.derivatives, self.y)
        self._coupled = None if coupled is None else parameters.intercepts[coupled]
        if self._coupled is not None:
            self._groups = self._coupled.grouping.codes[rows]
            self._slopes = self._regression_of(self._coupled)

    def at(self, coefficients: Array) -> Parameters:
        """The parameters with these coefficients."""
        change = coefficients - self.parameters.coefficients
        intercepts = tuple(
            replace(term, values=term.values - self._slopes @ change) if term is self._coupled else term
            for term in self.parameters.intercepts
        )
        return Parameters(coefficients, self.parameters.mode, intercepts)

    def eta(self, parameters: Parameters) -> Array:
        return parameters.add_intercepts(
            self.predictors.linear(parameters.coefficients), self.regression.rows
        )

    def __call__(self, coefficients: Array, order: int) -> Evaluation:
        regression = self.regression
        parameters = self.at(coefficients)
        values, gradient, curvature = self.derivatives(self.eta(parameters), 2)
        deviation = coefficients - regression.centre
        score = -regression.precision * deviation
        value = values.sum() + score @ deviation / 2
        self.predictors.add_transposed(gradient, score)
        half = np.diag(regression.precision / 2)
        self.predictors.add_half_gram(curvature, half)
        if (term := self._coupled) is not None:
            intercepts = parameters.intercepts[self.parameters.intercepts.index(term)].values
            cross, diagonal = self._information_of(term, curvature)
            value -= intercepts @ intercepts / (2 * term.sd**2)
            by_group = np.bincount(self._groups, gradient[term.predictor], len(intercepts))
            score -= (by_group - intercepts / term.sd**2) @ self._slopes
            half += self._slopes.T @ (diagonal[:, None] * self._slopes / 2 - cross)
        return Evaluation(float(value), score, half + half.T)

    def _information_of(self, term: RandomIntercepts, curvature: Array) -> tuple[Array, Array]:
        """The information between the intercepts and the coefficients (G, p), and that of the intercepts (G,)."""
        k = term.predictor
        cross = np.zeros((len(term.values), self.predictors.size))
        self.predictors.add_by_group(np.ascontiguousarray(curvature[k]), self._groups, cross)
        return cross, np.maximum(np.bincount(self._groups, curvature[k, k], len(cross)), 0) + term.sd**-2

    def _regression_of(self, term: RandomIntercepts) -> Array:
        """A (G, p). It is taken where the intercepts are 0, since it must not depend on them."""
        model = self.regression.model
        curvature = self.derivatives(self.predictors.linear(self.parameters.coefficients), 2)[2]
        cross, diagonal = self._information_of(term, curvature)
        cross[:, model.indices(part.delayed for part in model.distribution.parts)] = 0
        return np.nan_to_num(cross / diagonal[:, None])

    def maximum(self) -> Optimum:
        """Within one Newton step of the mode. The search starts at the last one, if the rows still allow it."""
        space = Subspace.whole(self.predictors.size)
        tolerance = _STEP_ERROR * np.sqrt(len(self.regression.rows))
        for start in (self.parameters.mode, self.parameters.coefficients, self.regression.centre):
            optimum = newton(self, start, space, tolerance, iterations=_ITERATIONS)
            if optimum.termination is not Termination.NOT_FINITE:
                break
        return optimum

    def allows(self, coefficients: Array) -> bool:
        """Whether every row has a distribution."""
        distribution = self.regression.model.distribution
        if distribution.constraints is None and not any(part.ordered for part in distribution.parts):
            return True
        return bool(np.isfinite(self.derivatives(self.eta(self.at(coefficients)), 1)[0].sum()))


def starting_parameters(regression: Regression, table: Table) -> Parameters:
    """Roughly the mode of the coefficients, and then of the intercepts."""
    posterior = Posterior(regression, table, regression.start())
    mode = posterior.maximum().point
    parameters = replace(posterior.at(mode), mode=mode)
    for index, term in enumerate(parameters.intercepts):
        groups = term.grouping.codes[regression.rows]
        term = term.near_mode(posterior.derivatives, posterior.eta(parameters), groups)
        parameters = with_intercepts(parameters, index, term)
    return parameters


def draw_parameters(
    regression: Regression, table: Table, parameters: Parameters, random: np.random.Generator
) -> tuple[Parameters, Array]:
    """The next draw after these `parameters`, and the predictors (K, n) that it gives the counted rows."""
    draw = _draw_plain_linear if regression.is_plain_linear else _draw_in_turn
    drawn, eta = draw(regression, table, parameters, random)
    if regression.shape is not None:
        y = regression.y(table, regression.rows)[0]
        density = regression.shape.drawn(y, eta[0], regression.rows, parameters.density, random)
        drawn = replace(drawn, density=density)
    return drawn, eta


def _draw_in_turn(
    regression: Regression, table: Table, parameters: Parameters, random: np.random.Generator
) -> tuple[Parameters, Array]:
    """The coefficients given the intercepts, and then each set of intercepts given the rest."""
    coupled = int(random.integers(len(parameters.intercepts))) if parameters.intercepts else None
    posterior = Posterior(regression, table, parameters, coupled)
    is_linear = regression.model.distribution.linear_model is not None
    parameters = (_draw_linear if is_linear else _draw_approximately)(posterior, random)
    for index, term in enumerate(parameters.intercepts):
        groups = term.grouping.codes[regression.rows]
        term = term.redrawn(posterior.derivatives, posterior.eta(parameters), groups, random)
        parameters = with_intercepts(parameters, index, term)
    return parameters, posterior.eta(parameters)


def with_intercepts(parameters: Parameters, index: int, term: RandomIntercepts) -> Parameters:
    terms = parameters.intercepts
    return replace(parameters, intercepts=(*terms[:index], term, *terms[index + 1 :]))


def covariance_root(information: Array) -> Array:
    """R with R R' = H⁻¹. Where H is not clearly positive definite, its eigenvalues count by their size."""
    factor, failed = lapack.dpotrf(information)
    if not failed and (factor.diagonal() ** 2 > _LEAST_EIGENVALUE * information.diagonal()).all():
        return lapack.dtrtri(factor)[0]
    scales = 1 / np.sqrt(np.abs(information.diagonal()))
    eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(information * scales * scales[:, None]))
    return scales[:, None] * vectors / np.sqrt(np.maximum(np.abs(eigenvalues), _LEAST_EIGENVALUE))


def _normal_step(gradient: Array, information: Array, random: np.random.Generator) -> Array:
    """From any point to a draw of the normal distribution whose log density has these derivatives there."""
    root = covariance_root(information)
    return root @ (gradient @ root + random.standard_normal(len(gradient)))


def _drawn_log_sigma(residuals: Array, unit: float, random: np.random.Generator) -> float:
    """Given the slopes, sigma² is the residual sum of squares over chi-squared."""
    squares = residuals @ residuals + _LEAST_SQUARES * unit**2
    return math.log(squares / random.chisquare(len(residuals) + _SIGMA_PRIOR_DF)) / 2


def _draw_linear(posterior: Posterior, random: np.random.Generator) -> Parameters:
    """The slopes given sigma, which are normal, and then sigma."""
    model = posterior.regression.model
    coefficients = posterior.parameters.coefficients.copy()
    slopes = slice(model.sigma_index)
    evaluation = posterior(coefficients, 2)
    assert evaluation.information is not None
    coefficients[slopes] += _normal_step(
        evaluation.gradient[slopes], evaluation.information[slopes, slopes], random
    )
    parameters = posterior.at(coefficients)
    residuals = posterior.y[0] - posterior.eta(parameters)[0]
    coefficients[model.sigma_index] = _drawn_log_sigma(residuals, model.distribution.main.unit, random)
    return replace(parameters, coefficients=coefficients, mode=coefficients)


def _draw_plain_linear(
    regression: Regression, table: Table, parameters: Parameters, random: np.random.Generator
) -> tuple[Parameters, Array]:
    """The draw of `_draw_linear` from X'r and X'X alone, which is quicker. Most regressions are such."""
    section = regression.model.layout.sections[0]
    unit = section.part.unit
    rows = None if len(regression.rows) == len(table) else regression.rows
    y = regression.y(table, rows)[0]
    matrix = section.columns.matrix(regression.values(table, rows), 0, len(y))
    coefficients = parameters.coefficients.copy()
    slopes = coefficients[:-1]
    prior_precision = regression.precision[:-1]
    precision = math.exp(-2 * coefficients[-1])

    residuals = y.copy()
    matrix.add_product(-unit * slopes, residuals)
    gradient = prior_precision * (regression.centre[:-1] - slopes)
    matrix.add_transposed(unit * precision * residuals, gradient)
    half = np.diag(prior_precision / 2)
    matrix.add_square(np.full(len(y), unit**2 * precision), 0, half)
    slopes += _normal_step(gradient, half + half.T, random)

    eta = np.zeros((2, len(y)))
    matrix.add_product(unit * slopes, eta[0])
    eta[1] = coefficients[-1] = _drawn_log_sigma(y - eta[0], unit, random)
    return Parameters(coefficients, coefficients), eta


def _draw_approximately(posterior: Posterior, random: np.random.Generator) -> Parameters:
    optimum = posterior.maximum()
    mode = optimum.point
    if optimum.converged and posterior.allows(mode + optimum.step):
        mode = mode + optimum.step
    assert optimum.evaluation.information is not None
    root = covariance_root(optimum.evaluation.information)
    for attempt in range(_TRIES):
        width = _NARROWING ** max(attempt - _FULL_WIDTH_TRIES, 0)
        coefficients = mode + width * root @ random.standard_normal(len(mode))
        if posterior.allows(coefficients):
            return replace(posterior.at(coefficients), mode=mode)
    return replace(posterior.at(mode), mode=mode)
