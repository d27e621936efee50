"""What a fit keeps of its working correlation."""

from dataclasses import dataclass

from oddsmith.data.columns import Array


@dataclass(frozen=True, eq=False)
class WorkingCorrelation:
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
