"""What a summary says about group terms, and the result of a bootstrap."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from oddsmith import mention
from oddsmith.fitting.fitted import Fitted
from oddsmith.inference.group_measures import Modelled, has_latent_scale, has_odds_ratios
from oddsmith.inference.group_tables import intraclass_table, median_ratio_table, variance_table
from oddsmith.present.document import Document, Grid, NoteParagraph, Paragraph, Printable, number


def variance_grid(fitted: Fitted, level: float) -> Grid:
    percent = f"{100 * level:g}%"
    names = {"group": "Group", "kind": "Kind", "conf_low": f"{percent} low", "conf_high": f"{percent} high"}
    return Grid(variance_table(fitted, level).rename(columns=names), "Group effects")


def group_measures(fitted: Fitted, level: float) -> Iterator[tuple[str, str]]:
    """The measures that are one number for each grouping, which takes a model with intercepts alone."""
    assert fitted.groups is not None
    if any(term.term.effects.terms or term.sets for term in fitted.groups.structure.terms):
        return
    for name, applies, table in (
        ("Intraclass correlation", has_latent_scale, intraclass_table),
        ("Median odds ratio", has_odds_ratios, median_ratio_table),
    ):
        if applies(fitted):
            rows = table(fitted, level).itertuples()
            yield name, ", ".join(f"{row.group} {number(row.estimate)}" for row in rows)


def conditional_remarks(fitted: Modelled) -> list[Paragraph]:
    """Under a link other than the identity or the logarithm, averaging over groups shrinks a coefficient."""
    if not fitted.model.distribution.outcome.levels:
        return []
    what = "Odds ratios" if has_odds_ratios(fitted) else "Coefficients"
    return [
        Paragraph(
            f"{what} are conditional on the group: they compare rows with the same group effects. For "
            f"effects averaged over the population of groups, use {mention.method('margins')}."
        )
    ]


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Printable):
    """`draws` has a row for each replicate, and `table` their summary. `failed` more could not be fitted."""

    table: pd.DataFrame
    draws: pd.DataFrame
    failed: int
    level: float

    def tables(self) -> dict[str, object]:
        return {"table": self.table, "draws": self.draws, "failed": self.failed}

    def document(self) -> Document:
        title = f"Parametric bootstrap, {len(self.draws):,} replicates, {100 * self.level:g}% percentile intervals"
        note = NoteParagraph(f"{self.failed:,} more could not be fitted, and are left out.")
        return Document(title, [Grid(self.table), *([note] if self.failed else [])])
