"""What a fit keeps of its working correlation."""

from dataclasses import dataclass

import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.diagnostics import amount
from oddsmith.estimators.supplement import Supplement
from oddsmith.families.base import Traits
from oddsmith.families.wording import Fact

# A wider matrix would not fit on a line.
_MOST_TIMES_SHOWN = 12


@dataclass(frozen=True, eq=False)
class WorkingCorrelation(Supplement):
    """The estimated correlation of a cluster's rows.

    Attributes:
        structure: As the option of `fit` spells it.
        description: For a summary, such as "exchangeable, 0.354 between any two rows".
        matrix: The correlations at all the times if they are unstructured, else those of the first few rows of
            a cluster. Two times that never occur together have NaN.
        axis: What the `labels` of the matrix's rows and columns are.
        dispersion: The mean square of Pearson's residuals.
        smallest: The fewest rows in any of the `clusters`, as `largest` is the most.
        amplification: (P, P) See `feedback`. None where it is negligible, and in a saved model.
    """

    structure: str
    description: str
    matrix: Array
    axis: str
    labels: tuple[str, ...]
    dispersion: float
    clusters: int
    smallest: float
    largest: float
    amplification: Array | None = None

    @property
    def name(self) -> str:
        return "AR(1)" if self.structure == "ar1" else self.structure

    @property
    def frame(self) -> pd.DataFrame:
        labels = list(self.labels)
        return pd.DataFrame(self.matrix.copy(), pd.Index(labels, name=self.axis), labels)

    def method_facts(self) -> list[Fact]:
        sizes = dict.fromkeys([amount(self.smallest), amount(self.largest)])
        clusters = f"{self.clusters:,}, of size {' to '.join(sizes)}"
        return [("Clusters", clusters), ("Working correlation", self.description)]

    def tables(self) -> dict[str, pd.DataFrame]:
        """The matrix, unless one number in the description says it all."""
        if self.structure != "unstructured" or len(self.labels) > _MOST_TIMES_SHOWN:
            return {}
        return {"Working correlation": self.frame.reset_index(allow_duplicates=True)}

    def measures(self, traits: Traits) -> dict[str, float]:
        """The dispersion, where the family has none of its own and the data can show it to differ from 1."""
        has_dispersion = (traits.fixed_variance or traits.quasi_likelihood) and not traits.working_variance
        return {"Dispersion": self.dispersion} if has_dispersion else {}

    def choices(self) -> dict[str, str]:
        return {"correlation": self.structure}
