"""How the families stand to each other: which lies within which, and where to go when an assumption fails."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from oddsmith.families.base import Distribution, Family
from oddsmith.families.beta_binomial import BetaBinomial
from oddsmith.families.binomial import Binary, Binomial
from oddsmith.families.counts import NegativeBinomial, Poisson
from oddsmith.families.counts.base import CountFamily, Counts
from oddsmith.families.counts.negative_binomial import NegativeBinomialCounts
from oddsmith.families.links import NAMES
from oddsmith.families.multinomial import BaselineLogit
from oddsmith.families.ordinal import Ordinal
from oddsmith.families.ordinal.adjacent import Adjacent
from oddsmith.families.ordinal.cumulative import Cumulative
from oddsmith.families.ordinal.cuts import Ordered
from oddsmith.families.ordinal.splits import Splits
from oddsmith.families.ordinal.stereotype import Stereotype
from oddsmith.formula import RightHandSide, Term


def are_kin(one: Distribution, other: Distribution) -> bool:
    """Whether their parts of the same name mean the same, so that they differ only by terms or parts."""
    if isinstance(one, Counts) and isinstance(other, Counts):
        variances = {model.is_linear for model in (one, other) if isinstance(model, NegativeBinomialCounts)}
        return len(variances) < 2 and (one.form == other.form or not (one.truncates or other.truncates))
    if isinstance(one, Binary) and isinstance(other, Binary):
        return one.link == other.link and _in_same_order(one, other)
    if type(one) is not type(other):
        return False
    if isinstance(one, Ordered) and isinstance(other, Ordered):
        same_cuts = one.thresholds == other.thresholds or len(one.levels) < 4
        return same_cuts and one.link == other.link and _in_same_order(one, other)
    return isinstance(one, BaselineLogit) or (_in_same_order(one, other) and one.options == other.options)


def _in_same_order(one: Distribution, other: Distribution) -> bool:
    levels = one.outcome.levels
    return levels == other.outcome.levels or set(levels) != set(other.outcome.levels)


def is_special_case(inner: Distribution, outer: Distribution) -> bool:
    """Whether `inner` is `outer` with its coefficients tied across the levels."""
    if isinstance(inner, Ordered) and isinstance(outer, Ordered) and type(inner) is type(outer):
        fewer_thresholds = inner.parts[1].copies < outer.parts[1].copies
        varying = set(inner.parts[1].terms or ()) <= set(outer.parts[1].terms or ())
        scales = [part.side for part in inner.parts[2:]] in ([], [part.side for part in outer.parts[2:]])
        return (
            fewer_thresholds
            and varying
            and scales
            and inner.link == outer.link
            and _in_same_order(inner, outer)
        )
    return isinstance(inner, Adjacent | Stereotype) and isinstance(outer, BaselineLogit)


def dispersion_pair(family: Family) -> tuple[Family, Family] | None:
    """The family whose mean fixes its variance, and the one with theta."""
    if isinstance(family, BetaBinomial):
        return Binomial(family.link), BetaBinomial(family.link)
    if not isinstance(family, CountFamily):
        return None
    poisson = Poisson(family.zero, family.hurdle, truncated=family.truncated)
    if isinstance(family, NegativeBinomial):
        return poisson, replace(family, dispersion=None)
    return poisson, NegativeBinomial(family.zero, family.hurdle, truncated=family.truncated)


def inflation_pair(family: Family) -> tuple[Family, Family] | None:
    """The family without a zero part, and with one."""
    if not isinstance(family, CountFamily) or family.truncated:
        return None
    plain = replace(family, zero=None, hurdle=None)
    return plain, replace(family, zero="1") if family == plain else family


def with_other_links(family: Any, links: Sequence[str] | None) -> dict[str, Family] | None:
    """The family under each of these links but its own, by default all. None if it has no choice of link."""
    if not hasattr(family, "link"):
        return None
    wanted = NAMES if links is None else links
    return {name: replace(family, link=name) for name in wanted if name != family.link}


def parallel_terms(distribution: Distribution) -> tuple[Term, ...] | None:
    """The terms that share their coefficients among the cuts, where the model would let them differ."""
    return distribution.main.terms if distribution.main.beside else None


def with_nonparallel(family: Family, terms: Sequence[Term]) -> Family:
    """An ordinal family in which just these terms differ among the cuts."""
    assert isinstance(family, Ordinal)
    return replace(family, nonparallel=RightHandSide(True, tuple(terms)).text if terms else None)


def split_at_cuts(distribution: Distribution) -> Splits | None:
    """The separate binary models that a cumulative model implies, if it has no scale part."""
    if not isinstance(distribution, Cumulative) or distribution.has_scale:
        return None
    right = distribution.main.side
    parts = Splits.parts_for(
        distribution.outcome, right, {"nonparallel": RightHandSide(True, right.terms)}, distribution.link
    )
    return Splits(distribution.outcome, parts, distribution.link)
