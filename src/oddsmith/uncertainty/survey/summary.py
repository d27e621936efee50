"""What a design-based covariance keeps of its design. It holds no rows, and is saved."""

from dataclasses import dataclass

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.estimators.supplement import Supplement
from oddsmith.families.wording import Fact
from oddsmith.model.problem import Problem
from oddsmith.model.survey import Survey
from oddsmith.uncertainty.degrees_of_freedom import Constant, FReference, hotelling


@dataclass(frozen=True)
class Wishart(Constant):
    """The degrees of freedom d of a covariance that is a sum of d independent outer products, as a survey's is.

    Wald's χ² for q hypotheses, times (d - q + 1) / (d q), is then F on q and d - q + 1 (Korn and Graubard, 1990).
    """

    def joint(self, contrasts: Array) -> FReference:
        return hotelling(len(contrasts), 0.0, self.df)


@dataclass(frozen=True, eq=False)
class DesignSummary(Supplement):
    """The `survey` as it was described, and what its data showed.

    Attributes:
        population: The sum of the weights of the rows that were used.
        strata, clusters: How many the first stage has, in the domain or not. Replicates do not show them.
        effects: The design effect of each reported coefficient, once they are known.
    """

    survey: Survey
    df: int
    population: float
    strata: int | None = None
    clusters: int | None = None
    effects: Array | None = None

    def columns(self, layout: Layout, df: Array) -> dict[str, Array]:
        return {} if self.effects is None else {"Deff": self.effects}

    def sample_facts(self, problem: Problem) -> list[Fact]:
        return self.facts()

    def facts(self) -> list[Fact]:
        """The lines that describe it, above a model or a table."""
        design = self._stages() if self.survey.replicates is None else self._replicates()
        return [
            ("Survey", f"{design}; {self.df:,} {'degree' if self.df == 1 else 'degrees'} of freedom"),
            (
                "Population",
                f"{self.population:,.{0 if self.population >= 100 else 2}f}, the sum of the weights",
            ),
        ]

    def _stages(self) -> str:
        first, *later = self.survey.stages
        units = f"{self.clusters:,} " + (f"clusters ({first.clusters})" if first.clusters else "single rows")
        strata = f"{self.strata:,} {'stratum' if self.strata == 1 else 'strata'} ({first.strata}), "
        text = strata * bool(first.strata) + units
        text += "".join(f", then {stage.clusters or 'rows'} within them" for stage in later)
        corrections = [stage.fpc for stage in self.survey.stages if stage.fpc]
        return text + f", with an fpc ({', '.join(corrections)})" * bool(corrections)

    def _replicates(self) -> str:
        survey = self.survey
        names = survey.replicate_columns
        method = {"brr": "BRR", "sdr": "successive-difference"}.get(str(survey.method), survey.method)
        fay = f", Fay's factor {survey.fay:g}" * bool(survey.fay)
        least, greatest = min(survey.scales), max(survey.scales)
        scale = f"{least:.4g}" + f" to {greatest:.4g}" * (greatest > least)
        return f"{len(names):,} {method} replicates ({names[0]} to {names[-1]}){fay}, scale {scale}"
