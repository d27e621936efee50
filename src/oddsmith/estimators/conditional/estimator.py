"""The estimators for a binary outcome with `strata()`."""

from collections.abc import Iterator
from dataclasses import dataclass

from oddsmith.design.sets import MatchedSets
from oddsmith.diagnostics import Note, OddsmithError
from oddsmith.estimators.conditional.likelihood import (
    CaseControlPairs,
    ConditionalLikelihood,
    ConditionalLogLikelihood,
    PenalisedConditional,
)
from oddsmith.estimators.conditional.sets import with_sets
from oddsmith.estimators.conditional.units import SetUnits
from oddsmith.estimators.estimator import ExtremumEstimator, Solution
from oddsmith.estimators.log_likelihood import in_limit
from oddsmith.estimators.notes import estimate_notes
from oddsmith.estimators.objective import Objective
from oddsmith.estimators.single_level import Firth
from oddsmith.families.binomial import ConditionalBinary
from oddsmith.model.assumptions import Assumption
from oddsmith.model.problem import Problem


@dataclass(frozen=True)
class ConditionalMaximumLikelihood(ExtremumEstimator):
    """Maximises the likelihood of which rows are the cases, given how many each set has."""

    def estimate(self, problem: Problem) -> Solution:
        if not isinstance(problem.model.distribution, ConditionalBinary):
            raise OddsmithError(
                "strata() is for a binary outcome, or Poisson counts, where a set's total removes its intercept. "
                "For a choice, give each alternative a row, with an outcome that marks the chosen one. Otherwise "
                "use a group term, such as (1 | set), or for a linear model absorb(set)."
            )
        problem = with_sets(problem)
        sets = problem.sets
        assert sets is not None and sets.executor is not None
        model = CaseControlPairs(problem.model.distribution, problem.model.layout)
        likelihood = ConditionalLikelihood(model, sets.executor, problem.likelihood.constant)
        objective = self._objective(likelihood)
        estimate = objective.maximise()
        units = SetUnits(
            in_limit(likelihood, estimate.direction).model,
            sets.executor,
            estimate.parameters,
            has_sampling_weights=not problem.assumptions.include(Assumption.EQUAL_SAMPLING),
        )
        notes = (*_uninformative_notes(problem, sets), *estimate_notes(problem.likelihood, estimate))
        return Solution(objective, estimate, notes, units_of=units, problem=problem)

    def _objective(self, likelihood: ConditionalLikelihood) -> Objective:
        return ConditionalLogLikelihood(likelihood)


@dataclass(frozen=True)
class ConditionalFirth(ConditionalMaximumLikelihood):
    """The same with Firth's penalty, which keeps the estimates finite where few sets are discordant."""

    method = Firth.method
    penalty = Firth.penalty

    def _objective(self, likelihood: ConditionalLikelihood) -> Objective:
        return PenalisedConditional(likelihood)


def _uninformative_notes(problem: Problem, sets: MatchedSets) -> Iterator[Note]:
    counts = sets.counts
    reasons = {
        "with no event": counts.without_cases,
        "with only events": counts.without_controls,
        "whose rows agree in every predictor": counts.concordant,
    }
    if problem.model.layout.size and (count := counts.total - counts.discordant):
        by_reason = ", ".join(f"{number:,.10g} {reason}" for reason, number in reasons.items() if number)
        verb = "carries" if count == 1 else "carry"
        yield Note(
            "uninformative_sets",
            (sets.key.term.label,),
            f"{count:,.10g} of the {counts.total:,.10g} sets {verb} no information: {by_reason}.",
        )
