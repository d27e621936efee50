"""Whether a user's prior conflicts with the data, by the conflict p-value of Marshall and Spiegelhalter (2007).

The parameter is split in two (Presanis, Ohlssen, Spiegelhalter and De Angelis, 2013). One copy has the user's
prior alone, and the other the data under the weak defaults. With P = Pr(prior's copy > data's copy), the p-value
is 2 min(P, 1 - P). For a normal prior and likelihood that is Box's (1980) prior predictive check.

A positive prior has its mode at zero, so only data above it conflict with it, and the p-value is P.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import betainc, ndtr, ndtri

from oddsmith.data.columns import Array
from oddsmith.diagnostics import Note, listing
from oddsmith.estimators.bayes.indices import ParameterIndices
from oddsmith.estimators.bayes.joint_prior import JointPrior
from oddsmith.estimators.bayes.priors import LKJ, Prior, Univariate

# The chance of a false alarm for a whole model, shared among the user's priors by Bonferroni's rule.
_FALSE_ALARMS = 0.01
# The data's copy is sampled only if the posterior leaves room for a conflict of this many standard deviations.
# That is well short of the 2.33 that the mildest alarm takes, since the screen is only a normal approximation.
_SCREEN = 2.0
# The screen gives Monte Carlo error this many of its standard errors. A prior so tight that the data do not
# move it passes only by that margin, so one of 2 would let a few in a hundred such conflicts go unseen.
_MONTE_CARLO_MARGIN = 4.0
# The farthest quantiles of the data's copy that a short run estimates well.
_TAIL = 0.025
# Standard normal nodes for the integral that gives P.
_NODES = np.linspace(-8, 8, 1601)
_MOST_DESCRIBED = 3


@dataclass(frozen=True, eq=False)
class UserPrior:
    """A user's prior for the reported parameter at `index`, with the parameter's marginal `cdf` under it."""

    index: int
    name: str
    prior: Prior
    cdf: Callable[[Array], Array]
    is_logged: bool

    def may_conflict(self, draws: Array, ess: float) -> bool:
        """Judged from the posterior's draws alone.

        On the scale where the prior is standard normal, a normal likelihood that gives the posterior mean m and
        variance v lies m / sqrt(1 - v) standard deviations of the prior predictive distribution from zero.
        """
        scores = ndtri(np.clip(self.cdf(draws), ndtr(_NODES[0]), ndtr(_NODES[-1])))
        shift = scores.mean() if self.prior.support == "positive" else abs(scores.mean())
        shift += _MONTE_CARLO_MARGIN * scores.std() / np.sqrt(ess)
        variance = scores.var() * (1 + _MONTE_CARLO_MARGIN * np.sqrt(2 / ess))
        return not shift < _SCREEN * np.sqrt(max(1 - variance, 0))

    def p_value(self, draws: Array) -> float:
        """From draws of the data's copy.

        They are too few to show its far tails, so it is taken as a two-piece normal through their median and
        outer quantiles. A group's standard deviation stays on its own scale, where zero is within reach.
        """
        low, median, high = np.quantile(np.log(draws) if self.is_logged else draws, [_TAIL, 0.5, 1 - _TAIL])
        values = median + _NODES * np.where(_NODES < 0, median - low, high - median) / ndtri(1 - _TAIL)
        cdf = self.cdf(np.exp(values) if self.is_logged else values)
        above = 1 - float(np.average(cdf, weights=np.exp(-(_NODES**2) / 2)))
        return above if self.prior.support == "positive" else 2 * min(above, 1 - above)


def user_priors(joint: JointPrior, indices: ParameterIndices) -> list[UserPrior]:
    sizes = [
        term.term.size for term in indices.terms for _ in range(term.variances.start, term.variances.stop)
    ]
    priors = []
    for index, assignment in enumerate(joint.assignments):
        if assignment.default:
            continue
        prior = assignment.prior
        if isinstance(prior, Univariate):
            cdf: Callable[[Array], Array] = prior.cdf
        else:
            assert isinstance(prior, LKJ)
            cdf = partial(_correlation_cdf, prior.shapes(sizes[index - indices.coefficients])[0])
        is_logged = prior.support == "positive" and index < indices.coefficients
        priors.append(UserPrior(index, assignment.name, prior, cdf, is_logged))
    return priors


def _correlation_cdf(shape: float, values: Array) -> Array:
    """Under an LKJ prior, every correlation is Beta(shape, shape) on (-1, 1)."""
    return betainc(shape, shape, np.clip((values + 1) / 2, 0, 1))


@np.errstate(all="ignore")
def conflict_notes(
    priors: list[UserPrior], posterior: Array, ess: Array, under_defaults: Callable[[], Array]
) -> Iterator[Note]:
    """`posterior` holds draws (draws, parameters), and `under_defaults` samples them without these priors."""
    if not any(prior.may_conflict(posterior[:, prior.index], ess[prior.index]) for prior in priors):
        return
    draws = under_defaults()
    p_values = {prior: prior.p_value(draws[:, prior.index]) for prior in priors}
    conflicting = [prior for prior in priors if p_values[prior] < _FALSE_ALARMS / len(priors)]
    if not conflicting:
        return
    names = tuple(prior.name for prior in conflicting)
    worst = sorted(conflicting, key=p_values.__getitem__)[:_MOST_DESCRIBED]
    details = " ".join(_described(prior, draws[:, prior.index]) for prior in worst)
    yield Note(
        "prior_conflict",
        names,
        f"The data conflict with your prior for {listing(names, 6)}. {details} The posterior may agree with "
        "neither. Check each prior's unit, and that an intercept's is for predictors of 0, or widen it.",
    )


def _described(prior: UserPrior, draws: Array) -> str:
    low, high = np.quantile(draws, [_TAIL, 1 - _TAIL])
    return f"{prior.name} has the prior {prior.prior}, and the data put it from {low:.3g} to {high:.3g}."
