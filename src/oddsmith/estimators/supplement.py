"""What a way of fitting keeps beside the coefficients, such as a working correlation or a survey's design."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.families.base import Traits
from oddsmith.families.wording import Fact
from oddsmith.model.problem import Problem


class Supplement:
    """It describes itself, so that a summary or a comparison need not know of it. By default it says nothing."""

    # Sentences that explain its `columns`.
    legend: ClassVar[tuple[str, ...]] = ()

    def sample_facts(self, problem: Problem) -> Sequence[Fact]:
        """A summary's lines on how the rows hang together."""
        return ()

    def method_facts(self) -> Sequence[Fact]:
        """Its lines on how the estimates were made."""
        return ()

    def error_facts(self) -> Sequence[Fact]:
        """Its lines on how their errors were made."""
        return ()

    def columns(self, layout: Layout, df: Array) -> Mapping[str, Array]:
        """Further columns of the table of coefficients, given their degrees of freedom."""
        return {}

    def tables(self) -> Mapping[str, pd.DataFrame]:
        """Further tables, by title."""
        return {}

    def measures(self, traits: Traits) -> Mapping[str, float]:
        """Further figures for the fit as a whole, by label."""
        return {}

    def further_estimates(self, parameters: Array) -> Sequence[tuple[str, float]]:
        """The names and values of any parameters beyond the coefficients, as they are reported."""
        return ()

    def choices(self) -> Mapping[str, str]:
        """The options that tell it from others in a comparison of fits."""
        return {}
