"""The estimator with a ridge, lasso or elastic-net penalty."""

import secrets
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.data.partitions import Partitions
from oddsmith.design.layout import lay_out
from oddsmith.diagnostics import Note, OddsmithError, listing, unknown
from oddsmith.estimators.estimator import ExtremumEstimator, Solution
from oddsmith.estimators.log_likelihood import LogLikelihood
from oddsmith.estimators.null_model import null_deviance
from oddsmith.estimators.objective import Deviances, Estimate, Objective
from oddsmith.estimators.penalised.coordinates import Coordinates
from oddsmith.estimators.penalised.folds import FoldedChunk, with_folds, without_folds
from oddsmith.estimators.penalised.groups import Strengths
from oddsmith.estimators.penalised.losses import Loss, Totals
from oddsmith.estimators.penalised.path import PathEnd, PathSearch, PenaltyPath
from oddsmith.estimators.penalised.separated_folds import without_impossible_tests
from oddsmith.estimators.penalised.tall import TallLoss
from oddsmith.estimators.penalised.wide import WideLoss
from oddsmith.formula import Term, parse_side
from oddsmith.model.assumptions import Assumption
from oddsmith.model.blocks import Model
from oddsmith.model.likelihood import Likelihood
from oddsmith.model.penalty import Penalty
from oddsmith.model.problem import Problem
from oddsmith.optimize.optimum import Evaluation, Termination
from oddsmith.optimize.subspace import Subspace

# A Hessian is formed for at most this many coefficients, at which each fold's takes 128 MB.
MOST_STREAMED_COEFFICIENTS = 4_000
# Otherwise the standardised columns are held in memory, up to this many numbers.
MOST_HELD_NUMBERS = 500_000_000
# With this many rows for each coefficient, the folds' Hessians are alike enough to be shared.
_ROWS_PER_COEFFICIENT = 5
# A theta beyond this is on its way to infinity, and stopped only because the likelihood had become flat.
_ENDLESS_THETA = 1e6


@dataclass(frozen=True, eq=False)
class PenalisedEstimate(Estimate):
    """It has no information matrix. `value` is the log-likelihood less the penalty times the observations."""

    _: KW_ONLY
    path: PenaltyPath


@dataclass(frozen=True, eq=False)
class PenalisedLikelihood(Objective):
    """Its ratios are no tests, so it is never maximised again under constraints."""

    problem: Problem

    @property
    def kind(self) -> str:
        return "penalised maximum likelihood"

    def __call__(self, parameters: Array, order: int) -> Evaluation:
        raise self._refusal()

    def maximise(
        self, space: Subspace | None = None, start: Array | None = None, guess: Array | None = None
    ) -> Estimate:
        raise self._refusal()

    def _refusal(self) -> OddsmithError:
        return self.problem.assumptions.refusal("A likelihood ratio", Assumption.NO_SHRINKAGE)

    def deviances(self, estimate: Estimate) -> Deviances:
        """Shrunk coefficients use no whole number of degrees of freedom."""
        null, _ = null_deviance(self.likelihood, estimate)
        return Deviances(self.likelihood.deviance(estimate.parameters), np.nan, null, np.nan)


@dataclass(frozen=True)
class Penalised(ExtremumEstimator):
    """Minimises the mean negative log-likelihood plus the penalty of `options`, at a given or chosen strength."""

    options: Penalty

    penalty = "a penalty"

    def estimate(self, problem: Problem) -> Solution:
        _require_suitable_model(problem)
        options = self.options
        likelihood = problem.likelihood
        free_terms = _free_terms(problem, options)
        if free_terms:
            _require_finite_estimates(likelihood, free_terms)
        if options.strength is None:
            seed = secrets.randbelow(2**31) if options.seed is None else int(options.seed)
            options = replace(options, seed=seed)
            chunks = with_folds(problem, options.folds, seed)
        else:
            chunks = without_folds(problem)
        coordinates = Coordinates.of(likelihood, free_terms)
        totals = Totals.of(problem.model, coordinates.origin, chunks)
        loss = _loss(problem, coordinates, chunks, totals, is_ridge=options.mix == 0)
        untested = 0
        if free_terms and options.strength is None:
            chunks, untested = without_impossible_tests(
                problem.model, coordinates, loss, chunks, options.folds
            )
        if untested:
            totals = Totals.of(problem.model, coordinates.origin, chunks)
            loss = _loss(problem, coordinates, chunks, totals, is_ridge=options.mix == 0)
        is_wide = totals.training[0] < coordinates.groups.size / problem.model.distribution.main.copies
        end = PathSearch(loss, coordinates, totals, options).run(is_wide)
        estimate = _estimate(likelihood, coordinates, end, float(totals.training[0]))
        return Solution(
            PenalisedLikelihood(likelihood, problem),
            estimate,
            (*_notes(coordinates, end, untested), *_boundary_notes(problem.model, estimate)),
        )


def _require_suitable_model(problem: Problem) -> None:
    right = problem.formula.right
    distribution = problem.model.distribution
    cluster = mention.option("cluster")
    if right.groups:
        raise OddsmithError(
            f"A penalty cannot be used with group terms. Give the groups as {cluster}, to predict for new ones, "
            "or as a term with C(), whose effects a ridge penalty shrinks much as a group term does."
        )
    if right.absorbed:
        name = right.absorbed[0].text
        raise OddsmithError(
            f"A penalty cannot be used with absorb(). Write C({name}) as a term, and to leave its effects "
            f"unpenalised, give {mention.option('free', name)}."
        )
    if right.strata is not None:
        raise OddsmithError(
            f"A penalty cannot be used with strata(). For matched sets, {mention.option('method', 'firth')} keeps "
            "the estimates finite."
        )
    if any(part.divides or part.multiplies for part in distribution.parts):
        raise OddsmithError(
            "A penalty cannot be used with a scale or with scores, which could undo its shrinkage. Use an ordinal "
            "model without them, or a multinomial one."
        )
    if distribution.constraints is not None:
        remedy = "Use parallel slopes, or adjacent categories or continuation ratios, which cannot cross."
        raise OddsmithError(
            "A penalty cannot be used where probabilities can leave the range 0 to 1. "
            + (
                remedy
                if distribution.ordered
                else "Use the logit link, and take risk ratios from the margins."
            )
        )


def _free_terms(problem: Problem, options: Penalty) -> set[Term]:
    """Those that were named, in any part, and every term within them. A label will do, as race for C(race)."""
    sides = [part.side for part in problem.model.distribution.parts]
    asked = [term for text in options.free for term in parse_side(text, problem.formula.right.columns).terms]
    if not asked:
        return set()
    terms = {term: _labels(term) for side in sides for term in side.terms}
    known = set(terms.values())
    for term in asked:
        if _labels(term) not in known:
            raise unknown("term to leave free", term.label, [term.label for term in terms])
    wanted = [_labels(term) for term in asked]
    return {term for term, labels in terms.items() if any(labels <= named for named in wanted)}


def _labels(term: Term) -> frozenset[str]:
    return frozenset(variable.label for variable in term.variables)


def _require_finite_estimates(likelihood: Likelihood, free_terms: set[Term]) -> None:
    """The penalty does not hold the free terms, so an ordinary fit to those alone must determine them."""
    layout = likelihood.model.layout
    parts = []
    for part in likelihood.model.distribution.parts:
        side = replace(part.side, terms=tuple(term for term in part.side.terms if term in free_terms))
        parts.append(replace(part, side=side, terms=tuple(filter(part.takes, side.terms))))
    smaller = lay_out(parts, layout.schema, layout.sections[0].columns.coding.scales, likelihood.executor)
    remedy = f"Take it out of {mention.option('free')}, so that the penalty holds it."
    if aliased := [name for _, name in smaller.aliased()]:
        raise OddsmithError(
            f"The free term {aliased[0]} is constant, an empty cell, or a sum of other free terms. {remedy}"
        )
    model = Model(replace(likelihood.model.distribution, parts=tuple(parts)), smaller)
    limits = LogLikelihood(Likelihood(model, likelihood.executor)).maximise().limits
    for index in np.flatnonzero(limits) if limits is not None else ():
        if smaller.coefficients[index].formula_term is not None:
            raise OddsmithError(
                f"The free term {smaller.names[index]} separates the outcomes, and would be infinite. {remedy}"
            )


def _loss(
    problem: Problem,
    coordinates: Coordinates,
    chunks: Partitions[FoldedChunk],
    totals: Totals,
    is_ridge: bool,
) -> Loss:
    """With a Hessian if the rows are many or streamed, and otherwise with the columns in memory."""
    model = problem.model
    size = model.layout.size
    rows = problem.rows().rows
    groups = coordinates.groups.ungrouped() if is_ridge else coordinates.groups
    numbers = rows * sum(part.basis.shape[0] for part in coordinates.parts)
    can_hold_columns = chunks.in_memory and numbers <= MOST_HELD_NUMBERS
    if size <= MOST_STREAMED_COEFFICIENTS and (rows >= _ROWS_PER_COEFFICIENT * size or not can_hold_columns):
        return TallLoss(model, coordinates, groups, chunks, totals)
    if not can_hold_columns:
        remedy = (
            "Use fewer terms"
            if chunks.in_memory
            else f"Raise {mention.option('memory_limit')}, or use fewer terms"
        )
        raise OddsmithError(
            f"The model has {size:,} coefficients and {rows:,} rows. With more than "
            f"{MOST_STREAMED_COEFFICIENTS:,} coefficients, a penalised fit needs the rows in memory, and at most "
            f"{MOST_HELD_NUMBERS:,} rows times columns. {remedy}."
        )
    loss = WideLoss.of(model, coordinates, groups, chunks, totals)
    return loss.in_row_space() if is_ridge else loss


def _estimate(
    likelihood: Likelihood, coordinates: Coordinates, end: PathEnd, count: float
) -> PenalisedEstimate:
    """A linear model's sigma is the root of the mean squared residual."""
    model = likelihood.model
    path = end.path
    (parameters,) = coordinates.working(end.point[None])
    if model.distribution.linear_model is not None:
        parameters[model.sigma_index] = np.log(likelihood.deviance(parameters) / count) / 2
    loglik = likelihood(parameters, 1).value + likelihood.constant
    strengths = Strengths.of(path.strength / coordinates.unit, path.penalty.mix)
    (penalty,) = coordinates.groups.penalty(end.point[None], strengths)
    size = len(parameters)
    return PenalisedEstimate(
        parameters,
        loglik - count * float(penalty),
        loglik,
        np.broadcast_to(np.nan, (size, size)),
        Subspace.whole(size),
        end.converged,
        termination=Termination.OPTIMAL if end.converged else Termination.ITERATION_LIMIT,
        path=path,
    )


def _boundary_notes(model: Model, estimate: Estimate) -> Iterator[Note]:
    for section in model.layout.sections:
        part = section.part
        if (
            part.logged
            and part.remarks.boundary
            and estimate.parameters[section.start] > np.log(_ENDLESS_THETA)
        ):
            yield Note("boundary", (str(part.parameter),), part.remarks.boundary)


def _notes(coordinates: Coordinates, end: PathEnd, untested: int) -> Iterator[Note]:
    path = end.path
    if names := tuple(dict.fromkeys(term.label for term in coordinates.constant)):
        phrase = "it does" if len(names) == 1 else "they do"
        yield Note(
            "aliased", names, f"Left {listing(names)} at zero: {phrase} not vary, or only as other terms do."
        )
    if not end.converged:
        yield Note.advising(
            "convergence",
            (),
            "The fit did not converge, so these estimates do not minimise the penalised deviance.",
            f"Use a greater {mention.option('strength')}, or a simpler family.",
        )
    if untested:
        yield Note(
            "separated_folds",
            path.free_terms,
            f"The cross-validated deviance leaves out {untested:,} of the rows. When they are held out, the free "
            "terms separate the outcomes, and give theirs no chance at any strength.",
        )
    if path.is_cross_validated and path.chosen == 0:
        yield Note(
            "penalty", (), "Cross-validation chose the strongest penalty: no penalised term clearly predicts."
        )
    elif path.is_cross_validated and path.chosen == len(path.strengths) - 1:
        yield Note(
            "penalty",
            (),
            "Cross-validation chose the weakest penalty on the path, where the fit hardly changes any more.",
        )
