"""Tests of whether an ordinal model's terms have the same effect at every cut."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError
from oddsmith.estimators.estimator import Solution
from oddsmith.estimators.log_likelihood import LogLikelihood
from oddsmith.families.alternatives import parallel_terms, split_at_cuts, with_nonparallel
from oddsmith.families.ordinal.splits import Splits
from oddsmith.fitting.fitted import Fitted
from oddsmith.formula import Term
from oddsmith.inference.coefficients import as_frame, wald_table
from oddsmith.inference.testing.comparison import needs_constraints, nested_test
from oddsmith.inference.testing.hypotheses import wald_test
from oddsmith.inference.testing.nesting import Nesting, nesting
from oddsmith.model.blocks import Block
from oddsmith.model.variants import variant, with_distribution
from oddsmith.uncertainty.covariance import Basis

OVERALL = "(all terms)"
# Each cut takes a binary model, and a set of coefficients.
MOST_LEVELS = 50
# The size of the tests on which the advice rests.
_SIGNIFICANCE = 0.05


def parallel_lines(fitted: Fitted) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The tests, overall and by term; the coefficients at each cut; and remarks on what was left out.

    A term's tests are of type II: the terms within it may differ by cut, and the interactions that contain it
    may not. Any other hypothesis would change with a reference level or an origin (Nelder, 1977).
    """
    terms = _testable_terms(fitted)
    batches = {OVERALL: terms} | {term.label: (term,) for term in terms}
    rows: list[dict[str, Any]] = []
    remarks = []
    splits = None if fitted.problem.formula.right.groups else split_at_cuts(fitted.model.distribution)
    by_cut = None if splits is None else _separate_fits(fitted, splits)
    if by_cut is not None:
        for label, batch in batches.items():
            containing = [term for term in terms if term not in batch and any(map(term.contains, batch))]
            rows.append({"test": "Brant", "term": label, **_brant(by_cut, batch, containing)})
        if by_cut.estimate.limits is not None:
            remarks.append(
                "A binary model is separated, so Brant's test has no value for the terms concerned."
            )
    if by_cut is not None and fitted.procedure.estimator.penalty:
        remarks.append("Cuts that can cross have no penalised likelihood, so there is only Brant's test.")
    else:
        freed: dict[tuple[Term, ...], Fitted] = {(): fitted}

        def with_freed(chosen: tuple[Term, ...]) -> Fitted:
            if chosen not in freed:
                freed[chosen] = _freed(fitted, chosen)
            return freed[chosen]

        for label, batch in batches.items():
            within = tuple(term for term in terms if any(tested.contains(term) for tested in batch))
            smaller = with_freed(tuple(term for term in within if term not in batch))
            rows.append(_freeing_test(smaller, with_freed(within)) | {"term": label})
        by_cut = by_cut or freed[terms]
        if any(len(larger.estimate.notes) > len(fitted.estimate.notes) for larger in freed.values()):
            remarks.append(
                "Some nonparallel cuts would cross and are held back. Their likelihood-ratio tests are then "
                "conservative, and they have no Wald test."
            )
    coefficients = as_frame(by_cut.model.layout, wald_table(by_cut, 0.95), exponentiate=False)
    varying = [
        bool(entry.model_part.threshold and entry.formula_term) for entry in by_cut.model.layout.coefficients
    ]
    cuts = coefficients[varying].rename(columns={"part": "cut"}).reset_index(drop=True)
    return pd.DataFrame(rows), cuts, remarks


def _testable_terms(fitted: Fitted) -> tuple[Term, ...]:
    distribution = fitted.model.distribution
    terms = parallel_terms(distribution)
    count = len(distribution.outcome.levels)
    if terms is None:
        raise OddsmithError(
            "Proportional odds is an assumption of the cumulative, adjacent and continuation models of the "
            f'"ordinal" family, not of this fit ({distribution.wording.title}).'
        )
    if not 2 < count <= MOST_LEVELS:
        raise OddsmithError(
            f"Testing proportional odds takes 3 to {MOST_LEVELS} levels, and {distribution.outcome.name!r} has "
            f"{count:,}. {'With two there is nothing to assume.' if count < 3 else 'Merge some levels.'}"
        )
    coded = {entry.formula_term for entry in fitted.model.layout.coefficients if entry.model_part.beside}
    if not coded:
        raise OddsmithError("No term has one coefficient for all the cuts, so there is nothing to test.")
    fitted.problem.rows("Testing proportional odds")
    fitted.require_converged("Testing proportional odds")
    return tuple(term for term in terms if term in coded)


def _freed(fitted: Fitted, batch: Sequence[Term]) -> Fitted:
    """The fit in which these terms, too, differ by cut."""
    problem = fitted.problem
    parallel = parallel_terms(fitted.model.distribution)
    assert parallel is not None
    varying = [term for term in problem.formula.right.terms if term in batch or term not in parallel]
    return fitted.refit(variant(problem, with_nonparallel(problem.family, varying)))


def _freeing_test(smaller: Fitted, larger: Fitted) -> dict[str, Any]:
    if not (smaller.estimate.converged and larger.estimate.converged):
        return {"test": "did not converge"}
    within = nesting(smaller.problem, larger.problem) if needs_constraints(larger) else None
    return nested_test(smaller, larger, within or Nesting(boundary=False), larger)


def _separate_fits(fitted: Fitted, splits: Splits) -> Fitted:
    """The binary models as one fit, with the covariance that their sharing the rows gives them."""
    problem = with_distribution(fitted.problem, splits)
    objective = LogLikelihood(problem.likelihood)
    estimate = objective.maximise()
    separate = Fitted(problem, objective.kind, estimate, fitted.covariance, (), objective)
    limit = separate.likelihood
    if fitted.covariance.basis is Basis.SANDWICH:
        solution = Solution(objective, estimate, ())
        return replace(separate, covariance=fitted.procedure.sandwich.covariance(problem, solution))
    model = limit.model
    point = estimate.parameters

    def weights(block: Block) -> Array:
        each_trial = splits.score_covariance(model.linear(block.predictors, point))
        return block.weighted(each_trial * splits.trials(block.y))

    scores = limit.gram(weights)
    cuts = model.layout.sections[-1]
    within_cut = np.kron(np.eye(cuts.part.copies), np.ones((cuts.width, cuts.width)))
    inverse = estimate.space.inverse(scores * within_cut) * (1.0 if estimate.converged else np.nan)
    matrix = inverse @ scores @ inverse * fitted.covariance.dispersion
    return replace(separate, covariance=replace(fitted.covariance, matrix=matrix, unseen_excess=None))


def _brant(separate: Fitted, tested: Sequence[Term], assumed: Sequence[Term]) -> dict[str, float]:
    """Brant's (1990) Wald test that the `tested` terms do not change from cut to cut, if the `assumed` do not."""
    layout = separate.model.layout
    cuts = layout.sections[-1]

    def differences(terms: Sequence[Term]) -> Array:
        chosen = [entry.formula_term in terms for entry in layout.coefficients[: cuts.width]]
        return np.kron(np.diff(np.eye(cuts.part.copies), axis=0), np.eye(cuts.width)[chosen])

    given = differences(assumed)
    rows = layout.working_combinations(np.vstack([given, differences(tested)]))
    return wald_test(separate, rows, given=len(given)).columns()


def next_step(fitted: Fitted, tests: pd.DataFrame) -> tuple[str | None, str]:
    """The `nonparallel` option of the model to try next, if any, and the same in words.

    It goes by the last kind of test that has a result, with Bonferroni's correction over the terms.
    """
    done = tests[(tests["term"] == OVERALL) & tests["p_value"].notna()]
    if done.empty:
        return None, "No test could be made. Merge rare levels of the outcome, or use fewer terms."
    if done["p_value"].iloc[-1] >= _SIGNIFICANCE:
        return None, "There is no evidence, at the 5% level, that the effects differ by cut. Keep this model."
    p_values = (
        tests[tests["test"] == done["test"].iloc[-1]].set_index("term")["p_value"].drop(OVERALL).dropna()
    )
    culprits = set(p_values.index[p_values <= max(_SIGNIFICANCE / max(len(p_values), 1), p_values.min())])
    terms = fitted.problem.formula.right.terms
    parallel = parallel_terms(fitted.model.distribution) or ()
    chosen = [term for term in terms if term.label in culprits or term not in parallel] or terms
    # An interaction that differs by cut takes its main effects along, or the reference levels would matter.
    option = " + ".join(term.text for term in terms if any(other.contains(term) for other in chosen))
    return option, (
        f"The effects differ by cut. Next, fit the model with {mention.option('nonparallel', option)}, or "
        'the "multinomial" family, which assumes no order. With many rows even a small difference is '
        "significant, so first judge whether the coefficients above differ enough to matter."
    )
