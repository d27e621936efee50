"""From the fits to each imputation to one pooled fit, by Rubin's rules on all the parameters at once.

The pooled fit has the working coordinates of one of the fits, the *reference*, and takes from it the degrees of
freedom that complete data would have. It holds no rows.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy.linalg

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.diagnostics import Note, OddsmithError
from oddsmith.estimators.objective import Deviances, Estimate
from oddsmith.fitting.fitted import Fitted, RowSummaries, fit_problem
from oddsmith.imputation.pooling.problems import naming_imputation, require_same_coefficients, without_rows
from oddsmith.model.problem import Problem
from oddsmith.optimize.convergence import Convergence
from oddsmith.optimize.subspace import Subspace
from oddsmith.progress import tracked
from oddsmith.uncertainty.covariance import Covariance
from oddsmith.uncertainty.rubin import Pooling, added_covariance, barnard_rubin

if TYPE_CHECKING:
    from oddsmith.estimators.absorbed.effects import AbsorbedEffects
    from oddsmith.estimators.gee.working_correlation import WorkingCorrelation
    from oddsmith.uncertainty.survey.summary import DesignSummary

_NO_DEVIANCES = Deviances(math.nan, math.nan, math.nan, math.nan)


def fit_each(problems: Sequence[Problem]) -> tuple[Fitted, ...]:
    fits = []
    for number, problem in enumerate(tracked(problems, len(problems), "Imputations"), 1):
        with naming_imputation(number):
            fits.append(fit_problem(problem))
    # An estimator may drop further columns, such as those that absorbed effects explain.
    require_same_coefficients([fitted.problem for fitted in fits])
    return tuple(fits)


def pool(fits: Sequence[Fitted], notes: Sequence[Note] = ()) -> Fitted:
    """The mean of the estimates with its covariance. `notes` come before those of the fits."""
    reference = _reference(fits)
    maps = [_coefficient_map(fitted.model.layout, reference.model.layout) for fitted in fits]
    group_terms = None
    if reference.groups is not None:
        from oddsmith.imputation.pooling.groups import GroupTerms

        group_terms = GroupTerms(fits, reference)
        maps = [scipy.linalg.block_diag(*pair) for pair in zip(maps, group_terms.root_maps(), strict=True)]
    estimates = np.array([to @ fitted.estimate.parameters for to, fitted in zip(maps, fits, strict=True)])
    estimate = _estimate(fits, maps, estimates.mean(axis=0))
    covariance = _covariance(fits, reference, maps, estimates)
    pooled = Fitted(
        without_rows(reference.problem, [fitted.problem for fitted in fits]),
        reference.method,
        estimate,
        covariance,
        (*notes, *_notes_on_rows(fits, reference), *merged_notes([fitted.notes for fitted in fits])),
        None,
        _convergence(fits),
        summaries=RowSummaries(_NO_DEVIANCES, ()),
        correlation=_working_correlation(fits, reference),
        absorbed=_absorbed(fits, reference),
    )
    return pooled if group_terms is None else group_terms.pooled_into(pooled)


def _reference(fits: Sequence[Fitted]) -> Fitted:
    """Of the fits with the commonest kind of errors, the one whose degrees of freedom are the median."""
    ((commonest, _),) = Counter(fitted.covariance.description for fitted in fits).most_common(1)
    alike = [fitted for fitted in fits if fitted.covariance.description == commonest]
    inverse_df = [np.nansum(1 / np.asarray(fitted.covariance.coefficient_df)) for fitted in alike]
    return alike[int(np.argsort(inverse_df, kind="stable")[(len(alike) - 1) // 2])]


def _coefficient_map(source: Layout, target: Layout) -> Array:
    """The matrix that takes working coefficients of one layout to those of another with the same reported ones."""
    identity = np.eye(source.size)
    if source is target:
        return identity
    return np.array([target.working(column) for column in source.reported(identity).T]).T


def _estimate(fits: Sequence[Fitted], maps: Sequence[Array], mean: Array) -> Estimate:
    """A coefficient that is infinite in any imputation is so in their mean."""
    directions = []
    null_directions = []
    limits = []
    for to, fitted in zip(maps, fits, strict=True):
        estimate = fitted.estimate
        if (direction := estimate.direction) is not None:
            directions.append(to[: len(direction), : len(direction)] @ direction)
        if estimate.null_directions is not None:
            null_directions.append(to @ estimate.null_directions)
        if estimate.limits is not None:
            limits.append(estimate.limits)
    with np.errstate(invalid="ignore"):
        return Estimate(
            mean,
            math.nan,
            math.nan,
            np.broadcast_to(np.nan, (len(mean), len(mean))),
            Subspace.whole(len(mean)),
            all(fitted.estimate.converged for fitted in fits),
            direction=np.mean(directions, axis=0) if directions else None,
            null_directions=np.unique(np.hstack(null_directions), axis=1) if null_directions else None,
            limits=np.sum(limits, axis=0) if limits else None,
        )


def _covariance(
    fits: Sequence[Fitted], reference: Fitted, maps: Sequence[Array], estimates: Array
) -> Covariance:
    m = len(fits)
    within = np.zeros((estimates.shape[1],) * 2)
    excesses = []
    for to, fitted in zip(maps, fits, strict=True):
        within += _mapped(to, fitted.covariance.matrix) / m
        if fitted.covariance.unseen_excess is not None:
            excesses.append(_mapped(to, fitted.covariance.unseen_excess))
    complete = reference.covariance
    pooling = Pooling(m, within, added_covariance(estimates), complete.df)
    return Covariance(
        within + pooling.added,
        complete.description,
        basis=complete.basis,
        df=pooling,
        coefficient_df=barnard_rubin(m, pooling.shares(reference.model.layout), complete.coefficient_df),
        dispersion=float(np.mean([fitted.covariance.dispersion for fitted in fits])),
        unseen_excess=np.mean(excesses, axis=0) if excesses else None,
        design=_design(fits),
        pooling=pooling,
    )


def _design(fits: Sequence[Fitted]) -> "DesignSummary | None":
    """A survey's, with the means of its population and its design effects."""
    designs = [design for fitted in fits if (design := fitted.design) is not None]
    if not designs:
        return None
    effects = np.mean([np.asarray(design.effects) for design in designs], axis=0)
    return replace(
        designs[0], population=float(np.mean([design.population for design in designs])), effects=effects
    )


def _working_correlation(fits: Sequence[Fitted], reference: Fitted) -> "WorkingCorrelation | None":
    """The mean of those of GEE."""
    if (correlation := reference.correlation) is None:
        return None
    alike = [
        fitted.correlation
        for fitted in fits
        if fitted.correlation and fitted.correlation.labels == correlation.labels
    ]
    return replace(
        correlation,
        description=f"{correlation.name}, estimated in each imputation",
        matrix=np.mean([other.matrix for other in alike], axis=0),
        dispersion=float(np.mean([other.dispersion for other in alike])),
    )


def _absorbed(fits: Sequence[Fitted], reference: Fitted) -> "AbsorbedEffects | None":
    """The reference's, with the mean of the effects."""
    if reference.absorbed is None:
        return None
    absorbed = [fitted.absorbed for fitted in fits if fitted.absorbed]
    levels = [[labels.names() for _, labels in effects.factors] for effects in absorbed]
    if any(names != levels[0] for names in levels):
        raise OddsmithError(
            "The absorbed factors have different levels in different imputations, so their effects cannot be "
            "pooled. Choose the rows by columns that have no imputed values."
        )
    return replace(reference.absorbed, values=np.mean([effects.values for effects in absorbed], axis=0))


def _mapped(to: Array, covariance: Array) -> Array:
    """The covariance in the pooled coordinates. Mostly they are its own, which spares two large products."""
    is_identity = np.count_nonzero(to) == len(to) and (to.diagonal() == 1).all()
    return covariance if is_identity else to @ covariance @ to.T


def _convergence(fits: Sequence[Fitted]) -> Convergence:
    """The work of all the searches, and how the worst of them ended."""
    records = [fitted.convergence for fitted in fits if fitted.convergence is not None]
    worst = max(records, key=lambda record: (not record.converged, record.decrement))
    return replace(
        worst,
        iterations=sum(record.iterations for record in records),
        evaluations=sum(record.evaluations for record in records),
    )


def _notes_on_rows(fits: Sequence[Fitted], reference: Fitted) -> Iterator[Note]:
    """A condition on an imputed column keeps other rows in each imputation."""
    counts = [fitted.problem.sample.rows for fitted in fits]
    if min(counts) < max(counts):
        yield Note(
            "imputed",
            (),
            f"Which rows are used depends on imputed values: there are from {min(counts):,} to {max(counts):,}. "
            f"The counts of observations and excluded rows are from imputation {fits.index(reference) + 1}.",
        )


def merged_notes(by_imputation: Sequence[Sequence[Note]]) -> Iterator[Note]:
    """Each note once. One that differs between the imputations is given as in the first that has it."""
    alike: dict[tuple[str, tuple[str, ...], int], list[tuple[int, Note]]] = {}
    for number, notes in enumerate(by_imputation, 1):
        earlier = Counter[tuple[str, tuple[str, ...]]]()
        for note in notes:
            subject = note.kind, note.terms
            alike.setdefault((*subject, earlier[subject]), []).append((number, note))
            earlier[subject] += 1
    m = len(by_imputation)
    for (number, first), *others in alike.values():
        if len(others) == m - 1 and all(note == first for _, note in others):
            yield first
        else:
            more = f", and likewise in {len(others):,} more of the {m:,}" if others else f" of {m:,}"
            yield replace(first, message=f"In imputation {number}{more}: {first.message}")
