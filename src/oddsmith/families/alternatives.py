"""How the families stand to each other: which lies within which, and where to go when an assumption fails."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from oddsmith.families.base import Distribution, Family
from oddsmith.families.counts import NegativeBinomial, Poisson
from oddsmith.families.counts.base import CountFamily, Counts
from oddsmith.families.counts.zeros import HURDLE
from oddsmith.families.links import NAMES
from oddsmith.families.multinomial import BaselineLogit
from oddsmith.families.ordinal import Ordinal
from oddsmith.families.ordinal.adjacent import Adjacent
from oddsmith.families.ordinal.cumulative import Cumulative
from oddsmith.families.ordinal.splits import Splits
from oddsmith.families.ordinal.stereotype import Stereotype
from oddsmith.formula import RightHandSide, Term


def are_kin(one: Distribution, other: Distribution) -> bool:
    """Whether their parts of the same name mean the same, so that they differ only by terms or whole parts."""
    if isinstance(one, Counts) and isinstance(other, Counts):
        return (one.form == HURDLE) == (other.form == HURDLE)
    if type(one) is not type(other):
        return False
    levels, others = one.outcome.levels, other.outcome.levels
    in_order = levels == others or set(levels) != set(others)
    return isinstance(one, BaselineLogit) or (in_order and one.options == other.options)


def is_special_case(inner: Distribution, outer: Distribution) -> bool:
    """Whether `inner` is `outer` with its coefficients tied across the levels."""
    return isinstance(inner, Adjacent | Stereotype) and isinstance(outer, BaselineLogit)


def dispersion_pair(family: Family) -> tuple[Family, Family] | None:
    """The family with the Poisson variance, and with more."""
    if not isinstance(family, CountFamily):
        return None
    return Poisson(family.zero, family.hurdle), NegativeBinomial(family.zero, family.hurdle)


def inflation_pair(family: Family) -> tuple[Family, Family] | None:
    """The family without a zero part, and with one."""
    if not isinstance(family, CountFamily):
        return None
    return replace(family, zero=None, hurdle=None), family if family.sides() else replace(family, zero="1")


def with_other_links(family: Any, links: Sequence[str] | None) -> dict[str, Family] | None:
    """The family under each of these links but its own, by default all. None if it has no choice of link."""
    if not hasattr(family, "link"):
        return None
    wanted = NAMES if links is None else links
    return {name: replace(family, link=name) for name in wanted if name != family.link}


def parallel_terms(distribution: Distribution) -> tuple[Term, ...] | None:
    """The terms that share their coefficients among the cuts, where the model would let them differ."""
    first = distribution.parts[0]
    return first.terms if first.beside else None


def with_nonparallel(family: Family, terms: Sequence[Term]) -> Family:
    """An ordinal family in which just these terms differ among the cuts."""
    assert isinstance(family, Ordinal)
    return replace(family, nonparallel=RightHandSide(True, tuple(terms)).text if terms else None)


def split_at_cuts(distribution: Distribution) -> Splits | None:
    """The separate binary models that a cumulative model implies, if it has no scale part."""
    if not isinstance(distribution, Cumulative) or len(distribution.parts) > 2:
        return None
    right = distribution.parts[0].side
    parts = Splits.parts_for(
        distribution.outcome, right, {"nonparallel": RightHandSide(True, right.terms)}, distribution.link
    )
    return Splits(distribution.outcome, parts, distribution.link)
