"""Counts, with a log link, and their zero-inflated and hurdle forms."""

from oddsmith.families.counts.negative_binomial import NegativeBinomial
from oddsmith.families.counts.poisson import Poisson

__all__ = ["NegativeBinomial", "Poisson"]
