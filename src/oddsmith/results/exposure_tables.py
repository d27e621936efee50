"""Comparisons and measures of impact as tables for a paper. Their modules load on first use."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from oddsmith import mention
from oddsmith.data.columns import Level
from oddsmith.diagnostics import OddsmithError
from oddsmith.inference.prediction.sources import names_in
from oddsmith.results.exposures import Exposures
from oddsmith.results.output import Labels, Output
from oddsmith.runtime import serial_blas
from oddsmith.uncertainty.wald import require_level

if TYPE_CHECKING:
    from oddsmith.present.fit_view import FitView
    from oddsmith.present.tables.publication import PublicationTable


class ExposureTables(Output, Exposures):
    """Each table prints and saves like `ratio_table`, and takes its `digits` and `title`."""

    def contrast_table(
        self,
        term: str,
        *,
        measure: str | None = None,
        by: str | Sequence[str] | None = None,
        kind: str = "pairwise",
        scale: str = "link",
        adjust: str | None = "auto",
        exponentiate: bool = False,
        reference: Level | None = None,
        scores: Mapping[Level, float] | Sequence[Level] | None = None,
        at: Mapping[str, Any] | None = None,
        data: Any = None,
        level: float = 0.95,
        groups: str = "population",
        labels: Labels = None,
        digits: int | None = None,
        title: str | None = None,
    ) -> "PublicationTable":
        """`contrasts` as a table for a paper. Print it, or `save` it.

        A `measure`, such as `"odds ratio"`, `"risk ratio"` or `"risk difference"`, takes the place of `scale` and
        `exponentiate`.
        """
        from oddsmith.inference.exposures.contrasts import Contrasts
        from oddsmith.present.rounding import require_digits
        from oddsmith.present.tables.contrasts import contrast_table

        view = self._view(labels)
        if measure is not None:
            scale, exponentiate = _scale_for(view, measure, scale, exponentiate)
        naming = replace(self._naming(view.labels), versus="vs", for_paper=True)
        by = names_in("by", by)
        level = require_level(level)
        asked = Contrasts(
            term, by, at, kind, scale, adjust, exponentiate, reference, scores, data, level, naming
        )
        digits = require_digits(digits)
        with serial_blas():
            averaged = partial(self._averaged_groups, data, groups)
            frame = asked.table(self._averaged, self._coefficients, averaged)
            return contrast_table(view, asked, frame, groups, digits, title)

    def interaction_table(
        self,
        a: str,
        b: str,
        *,
        case_control: bool = False,
        recode: bool = False,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        data: Any = None,
        level: float = 0.95,
        groups: str = "population",
        labels: Labels = None,
        digits: int | None = None,
        title: str | None = None,
    ) -> "PublicationTable":
        """`additive_interaction` as a table for a paper, with counts. Print it, or `save` it."""
        from oddsmith.inference.exposures.interaction import AdditiveInteraction
        from oddsmith.present.rounding import require_digits
        from oddsmith.present.tables.impact import interaction_table

        view = self._view(labels)
        naming = replace(self._naming(view.labels), for_paper=True)
        asked = AdditiveInteraction(
            (a, b), names_in("by", by), at, case_control, recode, data, require_level(level), naming
        )
        digits = require_digits(digits)
        with serial_blas():
            averaged = partial(self._averaged_groups, data, groups)
            frame = asked.table(self._averaged, self._coefficients, averaged)
            return interaction_table(view, asked, frame, groups, digits, title)

    def attributable_table(
        self,
        term: str | Sequence[str],
        *,
        reference: Level | Mapping[str, Level] | None = None,
        among: str = "all",
        case_control: bool = False,
        by: str | Sequence[str] | None = None,
        rows: str = "auto",
        data: Any = None,
        level: float = 0.95,
        groups: str = "population",
        labels: Labels = None,
        digits: int | None = None,
        title: str | None = None,
    ) -> "PublicationTable":
        """`attributable_fraction` as a table for a paper, in percent. Print it, or `save` it."""
        from oddsmith.inference.exposures.attributable import AttributableFraction
        from oddsmith.present.rounding import require_digits
        from oddsmith.present.tables.impact import attributable_table

        view = self._view(labels)
        naming = replace(self._naming(view.labels), for_paper=True)
        terms = names_in("term", term)
        level = require_level(level)
        asked = AttributableFraction(
            terms, reference, names_in("by", by), among, case_control, rows, data, level, naming
        )
        digits = require_digits(digits)
        with serial_blas():
            frame = asked.table(self._problem, partial(self._averaged_groups, data, groups))
            return attributable_table(view, asked, frame, groups, digits, title)


def _scale_for(view: "FitView", measure: str, scale: str, exponentiate: bool) -> tuple[str, bool]:
    """The `scale` and `exponentiate` that give the measure. Those that were given must not ask for another."""
    from oddsmith.present.effects import Standardised
    from oddsmith.present.measures import standardisation_for

    standardised = standardisation_for(view, measure)
    is_ratio = standardised is not Standardised.DIFFERENCE
    asked = mention.option("measure", measure)
    if standardised is Standardised.RATE_DIFFERENCE:
        raise OddsmithError(
            f"{asked} is for tables of ratios, subgroups and doses. For contrasts of rates, give "
            f"{mention.option('scale', 'response', flag='--on')}, and set the person-time to 1000 with "
            f"{mention.option('at')}."
        )
    if exponentiate and not is_ratio:
        raise OddsmithError(f"{asked} gives no ratios. Leave out {mention.option('exponentiate')}.")
    if scale == "response" and measure == "odds ratio":
        response = mention.option("scale", scale, flag="--on")
        raise OddsmithError(f"{asked} is on the scale of the link. Leave out {response}.")
    return "response" if standardised else scale, is_ratio
