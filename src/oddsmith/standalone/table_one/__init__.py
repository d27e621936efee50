"""Table 1: the characteristics of a study's participants, overall and by group."""

from collections.abc import Mapping, Sequence
from typing import Any

from oddsmith import mention
from oddsmith.data.missing_codes import Missing
from oddsmith.diagnostics import OddsmithError, warn
from oddsmith.model.survey import Survey
from oddsmith.present.rounding import require_digits
from oddsmith.present.tables.publication import PublicationTable
from oddsmith.standalone.table_one.characteristics import characteristics_of
from oddsmith.standalone.table_one.layout import Layout, figures_frame
from oddsmith.standalone.table_one.participants import Participants, Weighting, as_texts


def describe(
    data: Any,
    columns: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    where: str | Sequence[str] | None = None,
    missing: Missing = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    survey: Survey | None = None,
    means: str | Sequence[str] | None = None,
    medians: str | Sequence[str] | None = None,
    overall: bool = True,
    smd: bool = True,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    title: str | None = None,
    sheet: str | int | None = None,
) -> PublicationTable:
    """Table 1: counts and shares, means or medians, missing values and standardised differences.

    It prints, saves itself as Word, Markdown, HTML, LaTeX or CSV, and has its figures unrounded in `.frame`.

    Args:
        data: As for `fit`, imputations included. The rows must fit in memory.
        columns: Names, or expressions as in a formula, such as `"cut(age, c(20, 50, Inf))"`. By default all.
        by: The column or expression whose groups are compared. Several give their combinations.
        where: As for `fit`.
        missing: As for `fit`.
        weights: The column that says how many times each row occurs.
        sampling_weights: The column of survey or inverse-probability weights. Counts stay unweighted.
        survey: As for `fit`. Only its weights matter here.
        means: The columns to show as mean (SD), even if they are skewed or have few values.
        medians: The columns to show as median (quartiles).
        overall: With `by`, whether there is a column for all the groups together.
        smd: With `by`, whether there is a column of standardised differences.
        labels: Names to show for columns, and for levels as in `"race[2]"`. By default those of the file.
        digits: The decimals of means and medians. By default one, or more for numbers that vary little.
        title: In place of the automatic one.
        sheet: The sheet of an Excel file, by name or position.
    """
    decimals = None if digits is None else require_digits(digits)
    as_means = as_texts("means", means)
    as_medians = as_texts("medians", medians)
    if both := [name for name in as_means if name in as_medians]:
        raise OddsmithError(
            f"{both[0]!r} is in both {mention.option('means', flag='--mean')} and "
            f"{mention.option('medians', flag='--median')}. Keep one."
        )
    participants = Participants.read(
        data,
        as_texts("columns", columns),
        as_texts("by", by),
        where,
        missing,
        Weighting.of(weights, sampling_weights, survey),
        sheet,
    )
    # What the reader noticed is for the analyst, and has no place below a journal's table.
    for note in participants.original.notes:
        warn(note.message)
    characteristics, left_out = characteristics_of(participants, as_means, as_medians)
    layout = Layout(participants, characteristics, participants.reader_labels(labels or {}), decimals)
    return PublicationTable(
        layout.sheet(title, overall, smd, left_out),
        figures_frame(participants, characteristics),
        participants.inputs,
    )
