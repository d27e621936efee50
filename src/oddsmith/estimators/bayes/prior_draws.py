"""Independent draws from a model's prior, as points."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError, require_whole
from oddsmith.estimators.bayes.indices import TermPlaces
from oddsmith.estimators.bayes.posterior import MOST_VALUES, Posterior
from oddsmith.estimators.bayes.priors import LKJ, Prior, Univariate
from oddsmith.estimators.bayes.rows import ordered_cuts, walls_of, whole_rows

_CANDIDATES = 20_000


def prior_points(posterior: Posterior, count: int, random: np.random.Generator) -> Array:
    indices = posterior.indices
    most = MOST_VALUES // (10 * indices.size)
    require_whole("n, the number of draws,", count, 1, most)
    points = np.empty((count, indices.size))
    points[:, : indices.coefficients] = _coefficients(posterior, count, random)
    for own in indices.terms:
        _fill_term(own, posterior.prior.of_term(indices, own), points, random)
    return points


def _draws(priors: Sequence[Prior], count: int, random: np.random.Generator) -> Array:
    """(priors, count), from all but the priors of correlations."""
    return np.array([prior.draw(random, count) for prior in priors if isinstance(prior, Univariate)])


def _fill_term(own: TermPlaces, priors: Sequence[Prior], points: Array, random: np.random.Generator) -> None:
    count, q = len(points), own.term.size
    lower, factor = np.tril_indices(q, -1), np.tile(np.eye(q), (count, 1, 1))
    if isinstance(priors[-1], LKJ):
        shapes = priors[-1].shapes(q)
        factor[:, *lower] = 2 * random.beta(shapes, shapes, (count, len(shapes))) - 1
        # Each partial correlation takes its share of the length that those before it in the row have left.
        factor[:, :, 1:] *= np.sqrt(np.cumprod(1 - factor**2, axis=2))[:, :, :-1]
    sds = _draws(priors, count, random).T
    points[:, own.sds], points[:, own.correlations] = sds, (factor @ factor.mT)[:, *lower]
    effects = sds[:, :, None] * factor @ random.standard_normal((count, *own.shape))
    points[:, own.effects] = effects.reshape(count, -1)


def _coefficients(posterior: Posterior, count: int, random: np.random.Generator) -> Array:
    """Working coefficients (count, size), whose cuts are in order in every fitted row."""
    prior, cuts = posterior.prior, ordered_cuts(posterior.problem.model.layout)
    priors = prior.coefficients
    logged = np.array([each.support == "positive" for each in priors])

    def working(size: int, rising: slice | None) -> Array:
        combined = _draws(priors, size, random)
        combined[logged] = np.log(combined[logged])
        if rising is not None:
            combined[rising] = _rising(priors[rising], size, random)
        return np.linalg.solve(prior.rows, combined).T

    if cuts is None:
        return working(count, None)
    span = slice(cuts.start, cuts.stop)
    # If the priors are on the thresholds all shifted alike, it is enough to put their own draws in order.
    shifts = np.delete(prior.rows[span], span, axis=1)
    if cuts.width == 1 and np.allclose(shifts, shifts[0], rtol=1e-9, atol=0):
        return working(count, span)
    walls = np.ones((1, 1))
    if cuts.width > 1:
        posterior.problem.rows("The prior of non-parallel cuts")
        walls = walls_of(cuts, whole_rows(posterior.problem)[2])
    kept = np.zeros((0, len(priors)))
    for attempt in range(1, 2001):
        found = working(_CANDIDATES, None)
        for some in np.array_split(np.random.default_rng(0).permutation(walls.T), -(-walls.shape[1] // 20)):
            gaps = np.diff(found[:, span].reshape(len(found), cuts.part.copies, cuts.width), axis=1) @ some.T
            found = found[(gaps <= 0).all(axis=(1, 2))]
        kept = np.concatenate([kept, found])
        if len(kept) >= count:
            return kept[:count]
        if attempt >= 20 and len(kept) * 2000 < count * attempt:
            break
    raise OddsmithError(
        "Under these priors the cuts are too rarely in order to be drawn from. Ask for fewer draws, or give "
        "the non-parallel terms narrower priors and all the thresholds a prior."
    )


def _rising(priors: Sequence[Prior], count: int, random: np.random.Generator) -> Array:
    """Draws (priors, count) from independent priors, given that they come out in rising order.

    Each prior offers many candidates. A candidate's weight is the number of rising paths that end in it,
    and a draw follows one such path backwards. Rejection would need a factorial number of tries.
    """
    candidates = np.sort(_draws(priors, max(_CANDIDATES, 10 * count), random), axis=1)
    totals = [np.linspace(0, 1, candidates.shape[1] + 1)]
    for below, above in pairwise(candidates):
        paths = np.cumsum(np.append(0, totals[-1][np.searchsorted(below, above)]))
        if not paths[-1]:
            raise OddsmithError("The thresholds' priors leave no room for them to be in order. Widen them.")
        totals.append(paths / paths[-1])
    out, ceiling = np.empty((len(priors), count)), np.full(count, np.inf)
    for k in reversed(range(len(priors))):
        reach = totals[k][np.searchsorted(candidates[k], ceiling)]
        out[k] = ceiling = candidates[k, np.searchsorted(totals[k], reach * (1 - random.random(count))) - 1]
    return out
