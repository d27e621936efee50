"""A model fitted by sampling its posterior."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from oddsmith import mention
from oddsmith.diagnostics import warn
from oddsmith.estimators.bayes.export import to_arviz
from oddsmith.estimators.bayes.pointwise import LeaveOneOut, leave_one_out
from oddsmith.estimators.bayes.posterior import Posterior, reported
from oddsmith.estimators.bayes.prior_draws import prior_points
from oddsmith.inference import posterior_tables
from oddsmith.inference.prediction.labelled_rows import Source
from oddsmith.inference.prediction.predictor import Predictor
from oddsmith.inference.prediction.random_effects import SampledEffects
from oddsmith.inference.prediction.simulation import generator, simulate
from oddsmith.inference.prediction.sources import source_of
from oddsmith.inference.testing.combinations import read_hypotheses
from oddsmith.inference.testing.loo import loo_table, reliability_notes, require_comparable
from oddsmith.present.conventions import Conventions
from oddsmith.present.document import Document
from oddsmith.present.posterior import Combinations, CrossValidation, posterior_summary
from oddsmith.results.exposure_tables import ExposureTables
from oddsmith.results.validating import Validating
from oddsmith.runtime import serial_blas
from oddsmith.uncertainty.draws import FromDraws

if TYPE_CHECKING:
    import xarray


class SampledFit(Validating, ExposureTables):
    """What `om.sample` returns. Print it for the summary.

    An `estimate` is a posterior mean and a `std_error` a posterior standard deviation. `ci` is
    `"quantile"` for equal tails, or `"hdi"` for the shortest interval.
    """

    _why_absent = "for a fit by om.fit, and this one was sampled"
    _absent: ClassVar = {
        "loglik deviance aic bic qic": "Use loo(), or om.compare.",
        "anova select proportional_odds": "Sample the rival models and give them to om.compare.",
        "goodness_of_fit overdispersion excess_zeros": "Compare the data with posterior_predictive().",
        "convergence": "See the columns on mixing in table(), and divergences.",
        "absorbed_effects working_correlation": "Use group terms, and group_effects().",
        "population design_effects": "A survey is fitted by om.fit.",
        "influence": "See pareto_k in loo().rows.",
        "bootstrap": "The draws already give its intervals: see table() and draws().",
    }

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior.problem, posterior.notes)
        self._posterior = posterior

    def _encoded(self) -> bytes:
        from oddsmith.results.saved.contents import encode_posterior

        return encode_posterior(self._posterior)

    def _conventions(self) -> Conventions:
        kinds = {None: "equal-tailed", "quantile": "equal-tailed", "hdi": "highest-density"}
        estimates = "Ratios are posterior medians, and coefficients means."
        notes = {ci: f"{estimates} CrI is the {kind} credible interval." for ci, kind in kinds.items()}
        # A sampler's note on convergence may only ask for more draws.
        failure = "failed a check of its sampling"
        return Conventions(
            "CrI", "equal-tailed", notes, failure, source="posterior", qualifiers=("Bayesian",)
        )

    def document(self, level: float = 0.95) -> Document:
        return posterior_summary(self._posterior, level)

    def _predictor(self, groups: str) -> Predictor:
        posterior = self._posterior
        predictor = Predictor(posterior.model, FromDraws(posterior.draws.pooled))
        if posterior.structure is None or groups == "typical":
            return predictor
        return replace(predictor, groups=SampledEffects.of(posterior, known=groups == "known"))

    @property
    def _coefficient_predictor(self) -> Predictor:
        return self._predictor("typical")

    def _with_drawn_effects(self, random: np.random.Generator) -> Predictor:
        predictor = self._predictor("known")
        return replace(predictor, uncertainty=FromDraws(random.choice(predictor.points, 1)))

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
        """The coefficients' posterior means, by name."""
        return self._coefficient_draws.mean().rename("estimate")

    @property
    def vcov(self) -> pd.DataFrame:
        """The coefficients' posterior covariance."""
        return self._coefficient_draws.cov()

    @property
    def _coefficient_draws(self) -> pd.DataFrame:
        return self.draws().iloc[:, 2 : 2 + self._posterior.indices.coefficients]

    def priors(self) -> pd.DataFrame:
        """Each parameter's `prior`, whether it is the `default`, and what it is `on`, if not the term itself."""
        assignments = self._posterior.prior.assignments
        rows = [(given.name, given.prior, given.default, given.on) for given in assignments]
        return pd.DataFrame(rows, columns=["term", "prior", "default", "on"])

    def table(self, exponentiate: bool = False, ci: str = "quantile", level: float = 0.95) -> pd.DataFrame:
        """Each parameter's posterior, the probability of its likelier sign, and how well it was sampled.

        `exponentiate` summarises the draws of the ratios, and their estimate is the median.
        """
        return posterior_tables.coefficient_table(self._posterior, exponentiate, ci, level)

    def variances(self, ci: str = "quantile", level: float = 0.95) -> pd.DataFrame:
        """The standard deviations and correlations of the group effects."""
        return posterior_tables.variance_table(self._posterior, ci, level)

    def group_effects(self, level: float = 0.95, *, ci: str = "quantile") -> pd.DataFrame:
        """Each group's effects."""
        return posterior_tables.effects_table(self._posterior, ci, level)

    def intraclass_correlation(self, level: float = 0.95, *, ci: str = "quantile") -> pd.DataFrame:
        """For each grouping, the correlation of two rows of one group. The estimate is the median."""
        return posterior_tables.intraclass_table(self._posterior, ci, level)

    def median_odds_ratio(self, level: float = 0.95, *, ci: str = "quantile") -> pd.DataFrame:
        """For each grouping, the median odds ratio between two random groups. The estimate is the median."""
        return posterior_tables.median_ratio_table(self._posterior, ci, level)

    def r_squared(self) -> pd.Series:
        """The posterior medians of Nakagawa and Schielzeth's `marginal` and `conditional` R²."""
        return posterior_tables.r_squared(self._posterior)

    def test(
        self,
        *hypotheses: Any,
        values: Any = None,
        level: float = 0.95,
        exponentiate: bool = False,
        ci: str = "quantile",
    ) -> Combinations:
        """The posterior of each expression, and its probabilities of being below and above its value.

        The arguments are those of `Fit.test`. Text may also be an inequality, such as `"smoke > log(1.5)"`, and
        the result then has the `probability` that all of those hold.
        """
        layout = self._posterior.model.layout
        points = layout.reported(self._posterior.draws.pooled.T).T
        read = read_hypotheses(layout, hypotheses, values, points)
        return Combinations(
            *posterior_tables.combination_table(self._posterior, read, exponentiate, ci, level)
        )

    def draws(self) -> pd.DataFrame:
        """A row for each draw: `chain`, `draw`, the coefficients, then standard deviations and correlations."""
        values = self._posterior.reported
        chain, draw = np.indices(values.shape[:2]).reshape(2, -1) + 1
        frame = pd.DataFrame(values.reshape(len(chain), -1), columns=self._posterior.names)
        return pd.concat([pd.DataFrame({"chain": chain, "draw": draw}), frame], axis=1)

    def prior_draws(self, n: int = 1000, *, seed: int | None = None) -> pd.DataFrame:
        """`n` independent draws from the prior, with the parameters' columns of `draws`."""
        posterior = self._posterior
        points = prior_points(posterior, n, generator(seed, "prior"))
        return pd.DataFrame(
            reported(posterior.model.layout, posterior.indices, points), columns=posterior.names
        )

    def prior_predictive(self, n: int = 100, data: Any = None, *, seed: int | None = None) -> pd.DataFrame:
        """As `posterior_predictive`, from the prior alone. The outcomes set only the defaults' scale."""
        points = prior_points(self._posterior, n, generator(seed, "prior"))
        predictor = replace(self._predictor("known"), uncertainty=FromDraws(points))
        counted = predictor.model.distribution.outcome.grouped
        return simulate(predictor, source_of(self._problem, predictor, data, outcome=counted), n, seed)

    def posterior_predictive(
        self, n: int = 100, data: Any = None, *, seed: int | None = None
    ) -> pd.DataFrame:
        """`n` data sets like the fitted one, each from one draw: `simulate` with the groups' own effects."""
        return self.simulate(n, data, seed=seed, groups="known")

    @cached_property
    def _left_out(self) -> LeaveOneOut:
        with serial_blas():
            return leave_one_out(self._posterior)

    def loo(self) -> CrossValidation:
        """How well the model predicts each row from the others, by Pareto-smoothed importance sampling."""
        left_out = self._left_out
        names = ("elpd", "parameters", "pareto_k")
        rows = Source.fitted(self._problem, mention.method("loo")).frame(
            names, [np.array([getattr(left_out, name) for name in names])]
        )
        notes = (*(note for note in self._notes if note.kind == "convergence"), *reliability_notes(left_out))
        return CrossValidation(
            *left_out.total(left_out.elpd), left_out.total(left_out.parameters)[0], rows, notes
        )

    @classmethod
    def _compared(cls, fits: Sequence[Self]) -> pd.DataFrame:
        problems = [fit._problem for fit in fits]
        require_comparable(problems)
        for number, fit in enumerate(fits, 1):
            failures = (
                f"In model {number}: {note.message}" for note in fit._notes if note.kind == "convergence"
            )
            doubts = (note.message for note in reliability_notes(fit._left_out, f"model {number}"))
            for message in (*failures, *doubts):
                warn(message)
        return loo_table(problems, [fit._left_out for fit in fits])

    def to_arviz(self, log_likelihood: bool = False) -> "xarray.DataTree":
        """The draws and the sampler's statistics for ArviZ. `log_likelihood` adds a draws-by-rows matrix.

        Before version 1, ArviZ takes its own `InferenceData`, which is then returned in place of the tree.
        """
        return to_arviz(self._posterior, log_likelihood)
