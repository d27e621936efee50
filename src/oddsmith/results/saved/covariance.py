"""The covariance of the estimates, and the degrees of freedom that go with it."""

from typing import Any

from oddsmith.results.saved.entries import Entry, array, number
from oddsmith.uncertainty.covariance import Basis, Covariance
from oddsmith.uncertainty.degrees_of_freedom import Constant, DegreesOfFreedom
from oddsmith.uncertainty.satterthwaite import Satterthwaite


def record_covariance(covariance: Covariance) -> dict[str, Any]:
    df = covariance.df
    return {
        "description": covariance.description,
        "basis": covariance.basis.value,
        "dispersion": number(covariance.dispersion),
        "df": array(covariance.coefficient_df),
        "derived_df": None if covariance.derived_df is None else number(covariance.derived_df),
        "matrix": array(covariance.matrix),
        "information_derivatives": array(df.slopes) if isinstance(df, Satterthwaite) else None,
    }


def restore_covariance(entry: Entry, coefficients: int, size: int) -> Covariance:
    """That of `size` parameters, of which the first are the `coefficients`."""
    matrix = entry["matrix"].array(size, size, finite=False)
    df: DegreesOfFreedom
    if entry["information_derivatives"]:
        # Sigma is the last coefficient, and the first of the parameters that the information depends on.
        fixed = coefficients - 1
        entry.require(fixed >= 0 and size > coefficients, "that of a linear model with group terms")
        df = Satterthwaite(
            matrix, entry["information_derivatives"].array(size - fixed, fixed, fixed, finite=False)
        )
        coefficient_df: Any = entry["df"].array(coefficients, finite=False)
    else:
        coefficient_df = entry["df"].positive(finite=False)
        df = Constant(coefficient_df)
    entry["basis"].require(entry["basis"].text() in list(Basis), f"one of {', '.join(Basis)}")
    return Covariance(
        matrix,
        entry["description"].text(),
        basis=Basis(entry["basis"].text()),
        df=df,
        coefficient_df=coefficient_df,
        derived_df=entry["derived_df"].positive(finite=False) if entry["derived_df"] else None,
        dispersion=entry["dispersion"].number(finite=False),
    )
