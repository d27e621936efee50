"""The part for theta, which the negative binomial and the beta-binomial share."""

from collections.abc import Mapping

from oddsmith.design.parts import CONSTANT, Part, Remarks, Role
from oddsmith.families.wording import Fact
from oddsmith.formula import RightHandSide


def theta_part(sides: Mapping[str, RightHandSide], simpler_model: str) -> Part:
    """Log theta, as one number or as the `dispersion` side. An infinite theta gives the `simpler_model`."""
    side = sides.get("dispersion", CONSTANT)
    if side == CONSTANT:
        boundary = (
            "The counts are not overdispersed: theta is infinite, and the fit is that of the "
            f"{simpler_model} model."
        )
        return Part("dispersion", role=Role.DISPERSION, parameter="theta", remarks=Remarks(boundary))
    boundary = (
        "Theta has no finite estimate in some or all rows. Where it is infinite the counts are not "
        f"overdispersed, and the fit is that of the {simpler_model} model."
    )
    return Part("dispersion", side, role=Role.DISPERSION, remarks=Remarks(boundary))


def theta_facts(part: Part) -> list[Fact]:
    if part.logged:
        return []
    return [("Dispersion part", "the log of theta; a positive coefficient means less overdispersion")]


def theta_meaning(name: str) -> str:
    return f"precision (theta) of {name}"
