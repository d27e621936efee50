"""Groups of rows, and draws of their intercepts given a regression's coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oddsmith.data.columns import Array

# The rows' log-likelihoods (n,), gradients (K, n) and curvatures (K, K, n) at predictors (K, n), to an order.
Derivatives = Callable[[Array, int], tuple[Array, Array, Array]]

# The standard deviation has a half-t prior (Gelman, 2006), with this scale in units of the predictor.
_PRIOR_DF = 3
_PRIOR_SCALE = 2.5
# The tails of the proposal for an intercept are heavier than its posterior's, so that none gets stuck there.
_PROPOSAL_DF = 6
# The standard deviations of the logarithm of the factors by which all the intercepts are stretched together.
_STRETCHES = (0.5, 0.15)
_STARTING_SD = 0.5
_STARTING_STEPS = 8


@dataclass(frozen=True, eq=False)
class Grouping:
    """Each row's group, as `codes` from 0 of which none is unused."""

    label: str
    codes: Array

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes)

    @property
    def count(self) -> int:
        return len(self.sizes)

    @cached_property
    def first_rows(self) -> Array:
        return np.unique(self.codes, return_index=True)[1]

    def means(self, values: Array) -> Array:
        """The mean of each row's group."""
        return (np.bincount(self.codes, values) / self.sizes)[self.codes]

    def holds_constant(self, values: Array) -> bool:
        return bool((values == values[self.first_rows][self.codes]).all())


@dataclass(frozen=True, eq=False)
class RandomIntercepts:
    """Normal `values` with standard deviation `sd`, one for each group, added to a `predictor` of size `unit`.

    In the methods, `eta` (K, n) are predictors that include them, and `groups` (n,) are those rows' groups.
    """

    grouping: Grouping
    predictor: int
    unit: float
    values: Array
    sd: float

    @classmethod
    def zero(cls, grouping: Grouping, predictor: int, unit: float) -> "RandomIntercepts":
        return cls(grouping, predictor, unit, np.zeros(grouping.count), _STARTING_SD * unit)

    def near_mode(self, derivatives: Derivatives, eta: Array, groups: Array) -> "RandomIntercepts":
        """A start from which proposals are accepted: a few Newton steps, none longer than the unit."""
        values = self.values
        for _ in range(_STARTING_STEPS):
            values = self._expansion(derivatives, eta, groups, values)[1]
        return replace(self, values=values, sd=max(float(np.sqrt(np.mean(values**2))), self.sd / 2))

    def redrawn(
        self, derivatives: Derivatives, eta: Array, groups: Array, random: np.random.Generator
    ) -> "RandomIntercepts":
        """New intercepts and standard deviation.

        The latter is drawn given the intercepts and then given their standardised values, since one of the two
        mixes well whether groups are large or small (Yu and Meng, 2011).
        """
        values = self._drawn_values(derivatives, eta, groups, random)
        sd = self._drawn_sd(values, random)

        def log_posterior(stretch: float) -> float:
            likelihood = derivatives(self._moved(eta, groups, stretch * values), 1)[0].sum()
            relative = stretch * sd / (_PRIOR_SCALE * self.unit)
            return likelihood - (_PRIOR_DF + 1) / 2 * np.log1p(relative**2 / _PRIOR_DF) + np.log(stretch)

        stretch = 1.0
        current = log_posterior(stretch)
        for width in _STRETCHES:
            proposal = stretch * np.exp(random.normal(0, width))
            if (proposed := log_posterior(proposal)) - current > -random.exponential():
                stretch = proposal
                current = proposed
        return replace(self, values=stretch * values, sd=stretch * sd)

    def _moved(self, eta: Array, groups: Array, values: Array) -> Array:
        moved = eta.copy()
        moved[self.predictor] += (values - self.values)[groups]
        return moved

    def _expansion(
        self, derivatives: Derivatives, eta: Array, groups: Array, values: Array
    ) -> tuple[Array, Array, Array]:
        """Each group's log posterior at `values`, the end of a Newton step from there, and its standard error."""
        value, gradient, curvature = derivatives(self._moved(eta, groups, values), 2)
        k = self.predictor
        likelihood, score, information = (
            np.bincount(groups, terms, len(values)) for terms in (value, gradient[k], curvature[k, k])
        )
        precision = np.maximum(information, 0) + self.sd**-2
        step = np.clip((score - values / self.sd**2) / precision, -self.unit, self.unit)
        return likelihood - (values / self.sd) ** 2 / 2, values + step, precision**-0.5

    def _drawn_values(
        self, derivatives: Derivatives, eta: Array, groups: Array, random: np.random.Generator
    ) -> Array:
        """A Metropolis-Hastings step in each group, proposed around a Newton step (Gamerman, 1997)."""

        def log_proposal(values: Array, centre: Array, error: Array) -> Array:
            return -(_PROPOSAL_DF + 1) / 2 * np.log1p(
                ((values - centre) / error) ** 2 / _PROPOSAL_DF
            ) - np.log(error)

        current, centre, error = self._expansion(derivatives, eta, groups, self.values)
        proposal = centre + error * random.standard_t(_PROPOSAL_DF, len(centre))
        proposed, *reverse = self._expansion(derivatives, eta, groups, proposal)
        ratio = (
            proposed - current + log_proposal(self.values, *reverse) - log_proposal(proposal, centre, error)
        )
        return np.where(ratio > -random.exponential(size=len(ratio)), proposal, self.values)

    def _drawn_sd(self, values: Array, random: np.random.Generator) -> float:
        """A half-t prior is an inverse gamma whose rate is gamma, so both are conjugate (Huang and Wand, 2013)."""
        rate = random.gamma((_PRIOR_DF + 1) / 2) / (_PRIOR_DF / self.sd**2 + (_PRIOR_SCALE * self.unit) ** -2)
        squares = values @ values + 2 * _PRIOR_DF * rate
        return float(np.sqrt(squares / random.chisquare(len(values) + _PRIOR_DF)))
