"""What a fit keeps about the variances of its group effects, for their intervals and for predictions."""

from dataclasses import dataclass

from oddsmith.data.columns import Array


@dataclass(frozen=True, eq=False)
class VarianceComponents:
    """The m entries of the working effects' covariance Σ = ΛΛ', in the order of the structure's entries.

    `change` and `loadings` have one more row, for a factor on the variance of every row given its effects.

    Attributes:
        change: What the adjustment adds to the estimates, (m + 1,).
        loadings: Their slopes in the k combinations that the degrees of freedom allow for, (m + 1, k).
        totals: The adjusted Σ, plus the covariance of the error with which a typical group shows its
            effects, (m,). In a balanced design it is a mean square, and has a scaled Wishart distribution.
        covariance: That of the adjusted estimates, with none held at 0, (m, m).
    """

    change: Array
    loadings: Array
    totals: Array
    covariance: Array
