"""A model fitted by sampling its posterior."""

import numpy as np
import pandas as pd

from oddsmith.bayes.posterior import Posterior
from oddsmith.inference.posterior import coefficient_table, effect_table, variance_table
from oddsmith.present.document import Document
from oddsmith.present.posterior import posterior_summary
from oddsmith.results.base import Result


class SampledFit(Result):
    """What `om.sample` returns. Print it for the summary.

    An `estimate` is a posterior mean and a `std_error` a posterior standard deviation. `ci` is
    `"quantile"` for equal tails, or `"hdi"` for the shortest interval.
    """

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior.problem, posterior.notes)
        self._posterior = posterior

    def document(self) -> Document:
        return posterior_summary(self._posterior)

    @property
    def seed(self) -> int:
        """The seed that repeats these draws, whether it was given or not."""
        return self._posterior.seed

    @property
    def divergences(self) -> int:
        """How many of the draws ended in a divergence."""
        return int(self._posterior.draws.diverging.sum())

    @property
    def coef(self) -> pd.Series:
        return self._coefficient_draws.mean().rename("estimate")

    @property
    def vcov(self) -> pd.DataFrame:
        return self._coefficient_draws.cov()

    @property
    def _coefficient_draws(self) -> pd.DataFrame:
        return self.draws().iloc[:, 2 : 2 + self._posterior.places.coefficients]

    def priors(self) -> pd.DataFrame:
        """Each parameter's `prior`, whether it is the `default`, and what it is `on`, if not the term itself."""
        beliefs = self._posterior.prior.beliefs
        rows = [(belief.name, belief.prior, belief.default, belief.on) for belief in beliefs]
        return pd.DataFrame(rows, columns=["term", "prior", "default", "on"])

    def table(self, exponentiate: bool = False, ci: str = "quantile", level: float = 0.95) -> pd.DataFrame:
        """Each parameter's posterior, the probability of its likelier sign, and how well it was sampled.

        `exponentiate` summarises the draws of the ratios, and their estimate is the median.
        """
        return coefficient_table(self._posterior, exponentiate, ci, level)

    def variances(self, ci: str = "quantile", level: float = 0.95) -> pd.DataFrame:
        """The standard deviations and correlations of the group effects."""
        return variance_table(self._posterior, ci, level)

    def group_effects(self, ci: str = "quantile", level: float = 0.95) -> pd.DataFrame:
        """Each group's effects."""
        return effect_table(self._posterior, ci, level)

    def draws(self) -> pd.DataFrame:
        """A row for each draw: `chain`, `draw`, the coefficients, then standard deviations and correlations."""
        values = self._posterior.reported
        chain, draw = np.indices(values.shape[:2]).reshape(2, -1) + 1
        frame = pd.DataFrame(values.reshape(len(chain), -1), columns=self._posterior.names)
        return pd.concat([pd.DataFrame({"chain": chain, "draw": draw}), frame], axis=1)
