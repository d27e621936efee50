"""What the report of a pooled fit adds: the missing values, the complete cases, and checks of one imputation."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from oddsmith.diagnostics import OddsmithError
from oddsmith.imputation.imputed_data import ImputedData
from oddsmith.present.fit_view import FitView
from oddsmith.present.report import sheets
from oddsmith.present.report.contents import Settings, checks, of_fit
from oddsmith.present.report.page import Block, Report, Section, Text
from oddsmith.present.tables.ratios import model_table
from oddsmith.present.terminal import printable


def of_pooled_fit(
    view: FitView,
    first: FitView,
    complete_cases: Callable[[], FitView],
    data: ImputedData,
    settings: Settings,
) -> Report:
    """`first` is the fit to the first imputation."""
    report = of_fit(view, settings)
    caveat = Text(f"These checks need one set of data, and are of the first of the {data.m:,} imputations.")
    sections = []
    for section in report.sections:
        sections.append(
            replace(section, blocks=[caveat, *checks(first, settings)])
            if section.title == "Checks"
            else section
        )
        if section.title == "Estimates":
            sections.append(
                Section("Missing data", list(_beside_complete_cases(view, complete_cases, settings)))
            )
    return replace(report, sections=sections)


def _beside_complete_cases(
    view: FitView, complete_cases: Callable[[], FitView], settings: Settings
) -> Iterator[Block]:
    try:
        views = {"Imputed": view, "Complete cases": complete_cases()}
        title = "Estimates after imputation, and from the complete cases alone"
        table = model_table(views, "", settings.ci, settings.level, settings.per, 2, False, title)
    except OddsmithError as error:
        yield Text(printable(f"No estimates from the complete cases: {error}"))
    else:
        yield sheets.shortened(table.sheet)
