"""Independent draws from a model's prior, as points."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Section
from oddsmith.diagnostics import OddsmithError, require_whole
from oddsmith.estimators.bayes.indices import TermIndices
from oddsmith.estimators.bayes.joint_prior import JointPrior
from oddsmith.estimators.bayes.posterior import MOST_VALUES, Posterior
from oddsmith.estimators.bayes.priors import LKJ, Prior, Univariate
from oddsmith.estimators.bayes.rows import AllRows, nonparallel_rows, ordered_thresholds

# The work of drawing holds about this many copies of the result.
_COPIES = 10
# How many draws are proposed at a time where thresholds must be in order.
_CANDIDATES = 20_000
# Rejection sampling ends after this many rounds, and from the round after the few if its rate cannot suffice.
_MOST_ROUNDS = 2_000
_FEW_ROUNDS = 20
# Most candidates fail in the first few rows, so rows are checked this many at a time.
_ROWS_AT_A_TIME = 20


def prior_points(posterior: Posterior, count: int, random: np.random.Generator) -> Array:
    indices = posterior.indices
    require_whole("n, the number of draws,", count, 1, MOST_VALUES // (_COPIES * indices.size))
    points = np.empty((count, indices.size))
    points[:, : indices.coefficients] = _coefficients(posterior, count, random)
    for term in indices.terms:
        _fill_term(term, posterior.prior.of_term(indices, term), points, random)
    return points


def _draws(priors: Sequence[Prior], count: int, random: np.random.Generator) -> Array:
    """(priors, count), from all but the priors of correlations."""
    return np.array([prior.draw(random, count) for prior in priors if isinstance(prior, Univariate)])


def _fill_term(
    term: TermIndices, priors: Sequence[Prior], points: Array, random: np.random.Generator
) -> None:
    """Correlations come by the vine method of Lewandowski, Kurowicka and Joe (2009)."""
    count = len(points)
    q = term.term.size
    below_diagonal = np.tril_indices(q, -1)
    root = np.tile(np.eye(q), (count, 1, 1))
    if isinstance(priors[-1], LKJ):
        shapes = priors[-1].shapes(q)
        root[:, *below_diagonal] = 2 * random.beta(shapes, shapes, (count, len(shapes))) - 1
        # Each partial correlation takes its share of the length that those before it in the row have left.
        root[:, :, 1:] *= np.sqrt(np.cumprod(1 - root**2, axis=2))[:, :, :-1]
    sds = _draws(priors, count, random).T
    effects = sds[:, :, None] * root @ random.standard_normal((count, *term.shape))
    points[:, term.sds] = sds
    points[:, term.correlations] = (root @ root.mT)[:, *below_diagonal]
    points[:, term.effects] = effects.reshape(count, -1)


def _coefficients(posterior: Posterior, count: int, random: np.random.Generator) -> Array:
    """Working coefficients (count, size), whose thresholds are in order in every fitted row."""
    prior = posterior.prior
    thresholds = ordered_thresholds(posterior.model.layout)
    if thresholds is None:
        return _working_draws(prior, count, random)
    if thresholds.width > 1:
        posterior.problem.rows("The prior of non-parallel cuts")
        rows = nonparallel_rows(thresholds, AllRows.of(posterior.problem).chunk)
        return _by_rejection(prior, thresholds, rows, count, random)
    span = slice(thresholds.start, thresholds.stop)
    # If the priors are on the thresholds all shifted alike, it is enough to put their own draws in order.
    shifts = np.delete(prior.combinations[span], span, axis=1)
    if np.allclose(shifts, shifts[0], rtol=1e-9, atol=0):
        return _working_draws(prior, count, random, rising=span)
    return _by_rejection(prior, thresholds, np.ones((1, 1)), count, random)


def _working_draws(
    prior: JointPrior, count: int, random: np.random.Generator, rising: slice | None = None
) -> Array:
    """Working coefficients (count, size). The combinations in `rising` are drawn in rising order."""
    priors = prior.coefficients
    combinations = _draws(priors, count, random)
    is_logged = np.array([marginal.support == "positive" for marginal in priors])
    combinations[is_logged] = np.log(combinations[is_logged])
    if rising is not None:
        combinations[rising] = _rising(priors[rising], count, random)
    return np.linalg.solve(prior.combinations, combinations).T


def _by_rejection(
    prior: JointPrior, thresholds: Section, rows: Array, count: int, random: np.random.Generator
) -> Array:
    """Draws whose thresholds are in order in all these `rows` (columns, n) of the thresholds' columns."""
    shuffled = np.random.default_rng(0).permutation(rows.T)
    runs = np.array_split(shuffled, -(-len(shuffled) // _ROWS_AT_A_TIME))
    span = slice(thresholds.start, thresholds.stop)
    kept = np.zeros((0, len(prior.combinations)))
    for rounds in range(1, _MOST_ROUNDS + 1):
        candidates = _working_draws(prior, _CANDIDATES, random)
        for run in runs:
            by_threshold = candidates[:, span].reshape(-1, thresholds.part.copies, thresholds.width)
            rises = np.diff(by_threshold, axis=1) @ run.T
            candidates = candidates[(rises <= 0).all(axis=(1, 2))]
        kept = np.concatenate([kept, candidates])
        if len(kept) >= count:
            return kept[:count]
        if rounds >= _FEW_ROUNDS and len(kept) * _MOST_ROUNDS < count * rounds:
            break
    raise OddsmithError(
        "Under these priors the cuts are too rarely in order to be drawn from. Ask for fewer draws, or give "
        "the non-parallel terms narrower priors and all the thresholds a prior."
    )


def _rising(priors: Sequence[Prior], count: int, random: np.random.Generator) -> Array:
    """Draws (priors, count) from independent priors, given that they come out in rising order.

    This is forward filtering and backward sampling, over many candidates from each prior. A candidate's
    weight is the number of rising paths that end in it. Rejection would need a factorial number of tries.
    """
    candidates = np.sort(_draws(priors, max(_CANDIDATES, _COPIES * count), random), axis=1)
    cumulative_weights = [np.linspace(0, 1, candidates.shape[1] + 1)]
    for below, above in pairwise(candidates):
        paths = np.cumsum(np.append(0, cumulative_weights[-1][np.searchsorted(below, above)]))
        if not paths[-1]:
            raise OddsmithError("The thresholds' priors leave no room for them to be in order. Widen them.")
        cumulative_weights.append(paths / paths[-1])
    draws = np.empty((len(priors), count))
    ceiling = np.full(count, np.inf)
    for k in reversed(range(len(priors))):
        weight_below = cumulative_weights[k][np.searchsorted(candidates[k], ceiling)]
        chosen = np.searchsorted(cumulative_weights[k], weight_below * (1 - random.random(count))) - 1
        draws[k] = ceiling = candidates[k, chosen]
    return draws
