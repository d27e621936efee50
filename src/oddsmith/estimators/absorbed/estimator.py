"""Maximum likelihood with absorbed effects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note, OddsmithError, listing
from oddsmith.estimators.absorbed.aliasing import without_aliased
from oddsmith.estimators.absorbed.dummies import EXACT
from oddsmith.estimators.absorbed.effects import AbsorbedEffects
from oddsmith.estimators.absorbed.limits import random_null_parameters, undoing_effects, with_limits
from oddsmith.estimators.absorbed.objective import ProfileLikelihood, first_fit
from oddsmith.estimators.absorbed.rows import AbsorbedFactor, SortedRows, chunks_of, sorted_rows
from oddsmith.estimators.absorbed.search import Search, require_informative_rows
from oddsmith.estimators.absorbed.separation import without_infinite_levels
from oddsmith.estimators.absorbed.units import AbsorbedUnits
from oddsmith.estimators.estimator import ExtremumEstimator, Solution
from oddsmith.estimators.notes import estimate_notes
from oddsmith.estimators.objective import Estimate
from oddsmith.estimators.single_level import with_unbiased_variance
from oddsmith.families import Distribution
from oddsmith.families.binomial import Binary
from oddsmith.families.counts.base import Counts
from oddsmith.families.counts.negative_binomial import NegativeBinomialCounts
from oddsmith.families.counts.zeros import PLAIN
from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import NuisanceEffects, Problem


@dataclass(frozen=True)
class AbsorbedMaximumLikelihood(ExtremumEstimator):
    """The estimates that a dummy variable for each level would give, in memory for the rows plus the levels."""

    def estimate(self, problem: Problem) -> Solution:
        _require_suitable(problem)
        all_rows, factors = sorted_rows(problem)
        rows, infinite_levels = without_infinite_levels(all_rows)
        require_informative_rows(rows)
        while True:
            _require_varying_term(problem)
            search = first_fit(_with_counts(problem, all_rows, rows), rows)
            if isinstance(search, Search):
                break
            problem = without_aliased(problem, search)
        search.run(problem.likelihood.tolerance)
        problem = _with_counts(problem, all_rows, search.rows)
        objective = ProfileLikelihood(problem.likelihood, problem, rows, search)
        estimate = with_limits(objective, objective.maximise())
        if problem.model.distribution.linear_model is not None:
            estimate = with_unbiased_variance(problem, estimate)
        effects = _effects(objective, estimate, factors, infinite_levels)
        notes = (
            *_separated_rows_notes(all_rows, search.rows, effects),
            *_coefficient_notes(objective, estimate),
        )
        units_of = partial(AbsorbedUnits, objective, estimate, factors)
        return Solution(objective, estimate, notes, units_of=units_of, problem=problem, absorbed=effects)


def _require_suitable(problem: Problem) -> None:
    right = problem.formula.right
    name = right.nuisance_factors[0].text
    if not problem.rows().chunks.in_memory:
        raise OddsmithError(
            f"The effects of {name} are absorbed, which needs all the rows in one machine's memory. If they "
            f"fit, {mention.either('read them first with om.read', 'raise --memory-limit')}."
        )
    if right.groups:
        raise OddsmithError(
            f"absorb() cannot be used with group terms. Write (1 | {name}) or C({name}) in its place, or "
            f"give {mention.option('cluster')} in place of the group terms."
        )
    if not _is_concave_in_one_predictor(problem.model.distribution):
        raise OddsmithError(
            "absorb() is for linear, Poisson, negative binomial and binomial models in their usual forms: with no "
            "zero or dispersion part, truncation or linear variance, and for a binomial one with the logit, "
            f"probit, cloglog or loglog link. Write (1 | {name}) or C({name}) here."
        )


def _is_concave_in_one_predictor(distribution: Distribution) -> bool:
    """Whether the log-likelihood is concave in the main predictor, and has at most one other parameter."""
    if isinstance(distribution, Binary):
        has_theta = len(distribution.parts) > 1
        return not (has_theta or distribution.link.is_bounded or distribution.link.restarts)
    if isinstance(distribution, NegativeBinomialCounts) and distribution.is_linear:
        return False
    if isinstance(distribution, Counts):
        return distribution.form == PLAIN and all(part.logged for part in distribution.parts[1:])
    return distribution.linear_model is not None


def _require_varying_term(problem: Problem) -> None:
    """A model may have no term at all, as a null model does. One that has lost all of its terms is a slip."""
    layout = problem.model.layout
    aliased = [name for _, name in layout.aliased()]
    if layout.sections[0].width or not aliased:
        return
    factors = listing(factor.label for factor in problem.formula.right.nuisance_factors)
    raise OddsmithError(
        f"The effects of {factors} leave no variation in {listing(aliased)}, so no coefficient can be "
        "estimated. Add a term that varies within the levels."
    )


def _with_counts(problem: Problem, all_rows: SortedRows, informative: SortedRows) -> Problem:
    """The problem with the numbers of its effects, and of the observations that separation leaves."""
    are_frequencies = problem.assumptions.include(Assumption.EQUAL_SAMPLING)
    nuisance = NuisanceEffects(
        count=all_rows.dummies.rank,
        finite=informative.dummies.rank,
        informative=informative.total_weight if are_frequencies else len(informative),
    )
    problem = replace(problem, nuisance=nuisance)
    if problem.model.distribution.linear_model is not None and problem.residual_df <= 0:
        raise OddsmithError(
            "The model has an effect or coefficient for every row, so no error is left. Absorb fewer or coarser "
            "factors, or use fewer terms."
        )
    return problem


def _effects(
    objective: ProfileLikelihood,
    estimate: Estimate,
    factors: tuple[AbsorbedFactor, ...],
    infinite_levels: Array,
) -> AbsorbedEffects:
    best = objective.best
    derivatives, _ = objective.linearised(estimate, expected=False)
    dummies = best.rows.dummies.weighted(derivatives.curvatures)
    count = best.within.count
    null_parameters = random_null_parameters(best, np.random.default_rng(0))
    return AbsorbedEffects(
        factors,
        values=best.point.effects,
        slopes=best.within.slopes,
        is_informative=best.rows.dummies.counts > 0,
        infinite_levels=infinite_levels,
        directions=np.reshape(best.directions, (-1, len(null_parameters) + len(infinite_levels))),
        null_parameters=null_parameters,
        relation_effects=_relation_effects(objective),
        information=estimate.information[:count, :count],
        dummies=dummies,
        known_null_effects=undoing_effects(best, null_parameters) if null_parameters.any() else None,
    )


def _relation_effects(objective: ProfileLikelihood) -> Array:
    rows = objective.best.rows
    columns = objective.likelihood.model.layout.sections[0].columns
    if not len(columns.aliased):
        return np.zeros(rows.dummies.width)
    mixed = np.concatenate(
        [columns.relation_values(chunk.values)[0] for chunk in chunks_of(objective.problem)]
    )
    return rows.dummies.unweighted().demean(mixed[rows.positions], EXACT)


def _separated_rows_notes(all_rows: SortedRows, rows: SortedRows, effects: AbsorbedEffects) -> Iterator[Note]:
    separated = len(all_rows) - len(rows)
    if not separated:
        return
    names = tuple(factor.grouping.label for factor in effects.factors)
    counts = [int(np.count_nonzero(effects.infinite_levels[span])) for span in effects.spans]
    levels = [
        f"{count:,} level{'s' * (count > 1)} of {name}"
        for name, count in zip(names, counts, strict=True)
        if count
    ]
    outcome = "only zeros" if isinstance(rows.distribution, Counts) else "only one outcome"
    causes = [f"{' and '.join(levels)} with {outcome}"] if levels else []
    causes += ["separation through several factors or terms"] * bool(len(effects.directions))
    message = (
        f"Infinite effects fit {separated:,} of {len(all_rows):,} rows perfectly, so the estimates rest on the "
        f"other {len(rows):,}: {', and '.join(causes)}."
    )
    yield Note("infinite_effects", names, message)


def _coefficient_notes(objective: ProfileLikelihood, estimate: Estimate) -> Iterator[Note]:
    """As for any model, but for separation, whose usual remedies take no absorbed effects."""
    for note in estimate_notes(objective.likelihood, estimate):
        if note.kind == "separation":
            outcome = objective.rows.distribution.outcome.name
            message = (
                f"Separation: with the absorbed effects, {outcome} is predicted perfectly in some rows. There "
                f"is no finite estimate of {listing(note.terms)}; any others are exact."
            )
            note = Note.advising(note.kind, note.terms, message, "Merge rare levels, or drop the term.")
        yield note
