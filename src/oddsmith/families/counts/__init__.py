"""Counts, with a log link, and their zero-truncated, zero-inflated and hurdle forms."""

from oddsmith.families.counts.base import Counts
from oddsmith.families.counts.negative_binomial import NegativeBinomial
from oddsmith.families.counts.poisson import Poisson

__all__ = ["Counts", "NegativeBinomial", "Poisson"]
