"""The bias of a non-linear model with a parameter for each of many small sets of rows (Neyman and Scott, 1948).

With T observations in each level of a factor, the other estimates are off by a share of about 1 / (T - 1),
however many levels there are. In matched pairs, a log odds ratio is doubled (Breslow and Day, 1980).
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from oddsmith.diagnostics import Note
from oddsmith.families import Counts
from oddsmith.formula import Term
from oddsmith.model.problem import Problem

# With no more observations than this for a level, the bias exceeds a tenth.
_FEW_OBSERVATIONS = 10
# With fewer levels the sample is merely small, and the bias slight beside the standard errors.
_MANY_LEVELS = 10


def incidental_parameter_notes(problem: Problem, absorbed: Mapping[Term, int]) -> Iterator[Note]:
    """`absorbed` has the number of levels of each factor in absorb()."""
    distribution = problem.model.distribution
    # The slopes of linear and Poisson models equal the conditional ones, so they have no such bias.
    is_poisson = distribution.traits.canonical and isinstance(distribution, Counts)
    if distribution.linear_model is not None or is_poisson:
        return
    # With grouped counts, each trial is an observation.
    observations = problem.sample.trials or problem.sample.nobs
    for term, count in {**_levels_by_term(problem), **absorbed}.items():
        per_level = observations / count
        if count >= _MANY_LEVELS and per_level <= _FEW_OBSERVATIONS and _has_others(problem, term):
            name = term.label
            if isinstance(distribution, Counts):
                example = "any theta comes out too large"
                alternative = f", or fit plain Poisson counts with errors clustered by {name}"
            else:
                example = "with pairs, a log odds ratio doubles"
                alternative = f" or, for matched sets with a binary outcome, strata({name})"
            yield Note.advising(
                "incidental_parameters",
                (name,),
                f"{name} has {count:,} levels with about {per_level:.2g} observations in each. A coefficient for "
                f"each biases the other estimates of this model, and more levels do not help: {example}.",
                f"Write (1 | {name}) instead{alternative}.",
            )


def _levels_by_term(problem: Problem) -> dict[Term, int]:
    """For each term made only of factors, how many of its cells the model tells apart, unless all have few."""
    layout = problem.model.layout
    levels: dict[Term, int] = {}
    for section in layout.sections:
        if section.width + 1 < _MANY_LEVELS:
            continue
        coding = section.columns.coding
        kept = section.columns.kept
        columns = Counter(coding.terms[column] for column in kept[coding.is_indicator[kept]].tolist())
        # One more for the reference level.
        levels |= {term: count + 1 for term, count in columns.items() if term is not None}
    return levels


def _has_others(problem: Problem, term: Term) -> bool:
    """Whether there is anything to bias: another term, or a parameter such as theta."""
    coefficients = problem.model.layout.coefficients
    return any(entry.formula_term not in (term, None) or entry.model_part.parameter for entry in coefficients)
