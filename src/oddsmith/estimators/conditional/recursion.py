"""The distribution of the cases within a set, given their number, without listing the ways to choose them.

With B_j(k) the sum over the ways to choose k cases among the first j rows,

    B_j(k) = B_(j-1)(k) + exp(η_j) B_(j-1)(k - 1)

(Howard, 1972; Gail, Lubin and Rubinstein, 1981). It is run in logarithms, since B overflows in large sets.
The odds that row i is a case are exp(η_i) B₋ᵢ(m - 1) / B₋ᵢ(m), where B₋ᵢ leaves that row out, and so joins the
recursion over the earlier rows to that over the later ones. A set costs n m P operations, and n m numbers.

Set g has the rows from starts[g] up to starts[g + 1], of which cases[g] are cases.
"""

from typing import NamedTuple

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.families.elementary import exp, log, log1p
from oddsmith.runtime import compiled, inlined, vectorised

# Stands for log 0. Unlike -inf, it can be subtracted from itself.
_IMPOSSIBLE = -1e100
# A term this far below the largest, in logarithms, adds nothing. Smaller numbers would be slow to multiply.
_NEGLIGIBLE = -200.0


class Moments(NamedTuple):
    """`log_totals` (G,) are log B(m), `probabilities` (n,) are E[y_i], and `covariances` (n, P) Cov[y_i, T]."""

    log_totals: Array
    probabilities: Array
    covariances: Array


def moments(eta: Array, design: Array, starts: Array, cases: Array) -> Moments:
    """For predictors `eta` (n,), and T of the columns of `design` (n, P). Every set has a case, and P may be 0."""
    result = Moments(np.empty(len(cases)), np.empty(len(eta)), np.empty(design.shape))
    _single_case_moments(eta, design, starts, cases, *result)
    if (cases > 1).any():
        _many_case_moments(eta, design, starts, cases, *result)
    return result


def conditional_logits(eta: Array, design: Array, starts: Array, cases: Array) -> tuple[Array, Array]:
    """Each row's log odds of being a case (n,), and their gradient in the coefficients (n, P).

    Both keep their accuracy however near to 0 or 1 the probability is. A set with no case or no control has
    infinite log odds, which nothing moves.
    """
    signs, fewer = _by_the_fewer(starts, cases)
    logits = np.full(len(eta), -np.inf)
    gradients = np.zeros(design.shape)
    _logits_of_sets(signs * eta, design, starts, fewer, logits, gradients)
    return signs * logits, gradients


def draw_cases(eta: Array, starts: Array, cases: Array, random: np.random.Generator) -> Array:
    """Random outcomes (n,) in which each set has its number of cases (Chen and Liu, 1997)."""
    signs, fewer = _by_the_fewer(starts, cases)
    is_chosen = np.zeros(len(eta), bool)
    _choose_rows(signs * eta, starts, fewer, random.logistic(size=len(eta)), is_chosen)
    return is_chosen == (signs > 0)


def _by_the_fewer(starts: Array, cases: Array) -> tuple[Array, Array]:
    """Choosing the cases is choosing the controls with -η, and the recursion is shorter for the fewer of them.

    The results are each row's sign of η, and each set's number to choose.
    """
    sizes = np.diff(starts)
    return np.repeat(np.where(2 * cases > sizes, -1.0, 1.0), sizes), np.minimum(cases, sizes - cases)


@compiled
def _choose_rows(eta: Array, starts: Array, cases: Array, errors: Array, is_chosen: Array) -> None:
    """Row by row, given how many are still to be chosen. `errors` are standard logistic."""
    for g in range(len(cases)):
        later = _later_totals(eta[starts[g] : starts[g + 1]], cases[g])
        left = cases[g]
        for j in range(len(later)):
            i = starts[g] + j
            is_chosen[i] = eta[i] + later[j, left] - later[j, left + 1] > errors[i]
            left -= is_chosen[i]


@vectorised
def _single_case_moments(
    eta: Array,
    design: Array,
    starts: Array,
    cases: Array,
    log_totals: Array,
    probabilities: Array,
    covariances: Array,
) -> None:
    """With one case, the probabilities are exp(η_i) / Σ exp(η). Other sets get figures that mean nothing."""
    for g in range(len(cases)):
        largest = eta[starts[g]]
        for i in range(starts[g] + 1, starts[g + 1]):
            largest = max(largest, eta[i])
        for i in range(starts[g], starts[g + 1]):
            probabilities[i] = eta[i] - largest
        log_totals[g] = largest
    for i in range(len(eta)):
        probabilities[i] = _share(probabilities[i])
    totals = np.zeros(len(cases))
    mean = np.empty(design.shape[1])
    for g in range(len(cases)):
        for i in range(starts[g], starts[g + 1]):
            totals[g] += probabilities[i]
        mean[:] = 0.0
        for i in range(starts[g], starts[g + 1]):
            probability = probabilities[i] / totals[g]
            probabilities[i] = probability
            for p in range(len(mean)):
                mean[p] += probability * design[i, p]
        for i in range(starts[g], starts[g + 1]):
            probability = probabilities[i]
            for p in range(len(mean)):
                covariances[i, p] = probability * (design[i, p] - mean[p])
    for g in range(len(cases)):
        log_totals[g] += log(totals[g])


@compiled
def _many_case_moments(
    eta: Array,
    design: Array,
    starts: Array,
    cases: Array,
    log_totals: Array,
    probabilities: Array,
    covariances: Array,
) -> None:
    """Cov[y_i, T] is the gradient of E[y_i], and so that of its logit times p (1 - p)."""
    logits = np.empty(len(eta))
    for g in range(len(cases)):
        if cases[g] == 1:
            continue
        rows = slice(starts[g], starts[g + 1])
        log_totals[g] = _logits_of_set(eta[rows], design[rows], cases[g], logits[rows], covariances[rows])
        for i in range(starts[g], starts[g + 1]):
            odds = _share(-abs(logits[i]))
            probabilities[i] = (1.0 if logits[i] > 0 else odds) / (1 + odds)
            for p in range(design.shape[1]):
                covariances[i, p] *= odds / (1 + odds) ** 2


@compiled
def _logits_of_sets(
    eta: Array, design: Array, starts: Array, cases: Array, logits: Array, gradients: Array
) -> None:
    for g in range(len(cases)):
        if cases[g]:
            rows = slice(starts[g], starts[g + 1])
            _logits_of_set(eta[rows], design[rows], cases[g], logits[rows], gradients[rows])


@compiled
def _logits_of_set(eta: Array, design: Array, cases: int, logits: Array, gradients: Array) -> float:
    """Fill in one set's logits and their gradients E[T | y_i = 1] - E[T | y_i = 0], and return log B(m)."""
    log_total = _sweep(eta, design, cases, logits, gradients)
    rows, width = design.shape
    if width:
        reversed_design = np.empty((rows, width))
        for i in range(rows):
            for p in range(width):
                reversed_design[i, p] = design[rows - 1 - i, p]
        from_later = np.empty((rows, width))
        _sweep(eta[::-1].copy(), reversed_design, cases, np.empty(rows), from_later)
        for i in range(rows):
            for p in range(width):
                gradients[i, p] += design[i, p] + from_later[rows - 1 - i, p]
    return log_total


@vectorised
def _sweep(eta: Array, design: Array, cases: int, logits: Array, shifts: Array) -> float:
    """Fill in the logits, and by how much y_i = 1 against 0 shifts the mean of T over the rows before i.

    The result is log B(m). Entry k + 1 of an array is for k cases, so that entry 0 stands for -1.
    """
    rows, width = design.shape
    shares = np.empty(cases + 2)
    later = _later_totals(eta, cases)
    earlier = later[rows - 1].copy()
    extended = earlier.copy()
    # The mean of T over the earlier rows, given their number of cases.
    means = np.zeros((cases + 2, width))
    if_case = np.empty(cases + 1)
    if_control = np.empty(cases + 1)
    for i in range(rows):
        for k in range(cases + 1):
            if_case[k] = earlier[k + 1] + later[i, cases - k]
            if_control[k] = earlier[k + 1] + later[i, cases - k + 1]
        logits[i] = eta[i] + _normalise(if_case) - _normalise(if_control)
        _add_row(earlier, eta[i], extended, shares)
        earlier, extended = extended, earlier
        shifts[i] = 0.0
        for k in range(min(i + 1, cases), 0, -1):
            change = if_case[k] - if_control[k]
            share = shares[k + 1]
            for p in range(width):
                shifts[i, p] += change * means[k + 1, p]
                means[k + 1, p] += share * (means[k, p] + design[i, p] - means[k + 1, p])
    return earlier[cases + 1]


@compiled
def _later_totals(eta: Array, cases: int) -> Array:
    """Entry (i, k + 1) is log B(k) of the rows after i."""
    shares = np.empty(cases + 2)
    later = np.full((len(eta), cases + 2), _IMPOSSIBLE)
    later[len(eta) - 1, 1] = 0.0
    for i in range(len(eta) - 1, 0, -1):
        _add_row(later[i], eta[i], later[i - 1], shares)
    return later


@vectorised
def _add_row(before: Array, eta: float, after: Array, shares: Array) -> None:
    """One step of the recursion for log B. `shares` get the chance that the new row is one of the k cases."""
    for k in range(len(before) - 1):
        as_case = before[k] + eta
        as_control = before[k + 1]
        odds = _share(-abs(as_case - as_control))
        after[k + 1] = max(as_case, as_control) + log1p(odds)
        shares[k + 1] = (1.0 if as_case > as_control else odds) / (1 + odds)


@vectorised
def _normalise(terms: Array) -> float:
    """Turn logarithms into probabilities in proportion, and return the logarithm of their sum."""
    largest = terms[0]
    for k in range(len(terms)):
        largest = max(largest, terms[k])
    total = 0.0
    for k in range(len(terms)):
        terms[k] = _share(terms[k] - largest)
        total += terms[k]
    for k in range(len(terms)):
        terms[k] /= total
    return largest + log(total)


@inlined
def _share(log_share: float) -> float:
    return exp(_NEGLIGIBLE if log_share < _NEGLIGIBLE else log_share)
