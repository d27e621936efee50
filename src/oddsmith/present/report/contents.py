"""What a report says about one fit, or about several."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from oddsmith.diagnostics import OddsmithError, OddsmithWarning, listing
from oddsmith.families.alternatives import parallel_terms
from oddsmith.model.assumptions import Assumption
from oddsmith.present.document import Facts, Grid, Paragraph, amount, printable
from oddsmith.present.effects import Effect, columns_of, effects_of
from oddsmith.present.fit_view import FitView
from oddsmith.present.plots import KINDS, KINDS_FOR_MODELS, drawing
from oddsmith.present.plots.canvas import COLOURS
from oddsmith.present.plots.residuals import has_quantiles
from oddsmith.present.report import sheets
from oddsmith.present.report.page import Block, Picture, Points, Report, Section, Text
from oddsmith.present.report.reading import is_whole, reading
from oddsmith.present.summary import model_facts
from oddsmith.present.tables.ratios import model_table, ratio_table

# Past this many rows times coefficients, a report fits no other model.
_MOST_WORK = 2_000_000
# Roughly how much more a row costs where group effects are integrated out.
_GROUP_COST = 30
_CHECKED_ROWS = 50_000
_MOST_CURVES = 4
# How many coefficients a test of proportional odds may have to estimate, one for each column and cut.
_MOST_FREED = 120
_FOREST_LEVELS, _FOREST_LINES = 15, 45
_GRAVE = ("convergence", "separation", "prior_conflict", "incidental_parameters")


@dataclass(frozen=True)
class Settings:
    title: str | None
    ci: str | None
    level: float
    per: Mapping[str, float] | None


def _is_large(view: FitView) -> bool:
    cost = view.problem.model.layout.size * (_GROUP_COST if view.is_multilevel else 1)
    return view.problem.sample.rows * cost > _MOST_WORK


def _picture(view: FitView, settings: Settings, kind: str, **options: Any) -> Picture:
    return Picture(kind, drawing(KINDS[kind], view, settings.level, options))


def _attempt(what: str, blocks: Callable[[], Iterable[Block | None]]) -> list[Block]:
    """The blocks and what they warned of, or why there are none."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OddsmithWarning)
        try:
            found = [block for block in blocks() if block is not None]
        except OddsmithError as error:
            return [Text(printable(f"No {what}: {error}"))]
    said = dict.fromkeys(str(own.message) for own in caught if own.category is OddsmithWarning)
    return [*found, *(Text(printable(message)) for message in said)]


def of_fit(view: FitView, settings: Settings) -> Report:
    effects = effects_of(view, settings.ci, settings.level, settings.per)
    facts, *summary = view.result.document(settings.level).blocks
    remarks = [block.content for block in summary if isinstance(block, Paragraph)]
    notes = [printable(remark.removeprefix("Note: ")) for remark in remarks if remark.startswith("Note: ")]
    if not view.has_rows:
        notes.append("A saved model holds no rows, so the data, the curves and the checks are left out.")
    elif _is_large(view) and view.has_tests:
        notes.append(
            "With data of this size the report fits no further models. ratio_table() gives crude estimates, "
            "anova() likelihood-ratio tests, and goodness_of_fit() the tests of fit on all the rows."
        )
    grids = [block for block in summary if not isinstance(block, Paragraph)]
    asides = [Text(remark) for remark in remarks if remark.startswith("A centred prior")]
    if settings.ci in ("profile", "hdi"):
        asides.append(Text(f"These tables have {view.conventions.default_interval} intervals."))
    sections = [
        Section("Model", [sheets.sheet_of(facts)]),
        Section("Data", _data(view)),
        Section("Estimates", list(_estimates(view, effects, settings))),
        Section("In plain words", reading(view, effects, settings.level)),
        Section("Fitted values", list(_fitted_values(view, effects, settings))),
        Section("Groups", list(_groups(view, settings))),
        Section("Tests", list(_tests(view, bool(effects))) if view.has_tests else []),
        Section("Checks", list(_checks(view, settings))),
        Section("Notes", [Points(notes)] * bool(notes)),
        Section("All parameters", [*map(_parameters, grids), *asides]),
    ]
    return Report(
        printable(settings.title or f"{view.outcome}: {_model_name(view)}"),
        printable(f"{view.problem.formula.text}, {amount(view.problem.sample.nobs)} observations"),
        [printable(note.message) for note in view.result.notes if note.kind in _GRAVE],
        sections,
    )


def _model_name(view: FitView) -> str:
    kinds = ["multilevel"] * view.is_multilevel + [*view.conventions.qualifiers]
    return view.distribution.wording.title + f" ({', '.join(kinds)})" * bool(kinds)


def _parameters(block: Grid | Facts) -> Block:
    if isinstance(block, Facts):
        # The summary has AIC and BIC on the line of the log-likelihood.
        cells = [cell for label, value in block.pairs for cell in (label, *re.split(r"   ([AB]IC) ", value))]
        return sheets.sheet_of(Facts(list(zip(cells[::2], cells[1::2], strict=True))))
    columns = list(block.frame.columns)
    ratios = [name for name in columns if str(name).endswith(" ratio")]
    notes = [f"The interval is that of the {name.lower()}." for name in ratios]
    return sheets.sheet_of(block, printable(block.title) or "Coefficients", *notes)


def _data(view: FitView) -> list[Block]:
    sample, files = view.problem.sample, [path.name for path in view.problem.inputs]
    if not view.has_rows:
        return []
    source = f" in {listing(files, 3)}" * bool(files)
    used = (
        f"All {sample.rows:,}" if sample.rows == sample.given else f"{sample.rows:,} of the {sample.given:,}"
    )
    said = [f"{used} rows{source} were used.", *(note.message for note in sample.notes)]
    return [Text(printable(" ".join(said))), sheets.data_sheet(view)]


def _forest_terms(effects: Sequence[Effect]) -> list[str]:
    """The terms that fit on a page. Curves and factors of many levels stay in the table.

    So do the terms that share a column with them, which would pass for whole effects if shown alone.
    """
    keys: dict[str, set[object]] = {}
    wide = {effect.term for effect in effects if effect.is_basis or (effect.code or 0) >= _FOREST_LEVELS}
    wide |= {e.term for e in effects if e.is_spread or wide.intersection(e.sharing)}
    for effect in (effect for effect in effects if effect.term not in wide):
        keys.setdefault(effect.term.text, set()).add(effect.key)
    lines = 0
    return [term for term, own in keys.items() if (lines := lines + len(own)) <= _FOREST_LINES]


def _estimates(view: FitView, effects: list[Effect], settings: Settings) -> Iterator[Block]:
    if not effects:
        return
    crude = False if _is_large(view) else None
    yield sheets.shortened(ratio_table(view, crude, settings.ci, settings.level, settings.per, 2).sheet)
    if terms := _forest_terms(effects):
        yield _picture(view, settings, "forest", terms=terms, per=settings.per, ci=settings.ci)


def _curves(view: FitView, effects: list[Effect]) -> Iterator[dict[str, str]]:
    """Interactions and bent effects first, since the table cannot show them; then the other numbers."""
    seen, foci = set[str](), view.foci
    for effect in sorted(effects, key=lambda effect: (-len(effect.term.variables), is_whole(effect))):
        names = [v.label if v.label in foci else v.columns[0] for v in effect.term.variables]
        names = sorted(dict.fromkeys(names), key=lambda name: bool(foci[name].levels))[:2]
        if not seen.issuperset(names) and (len(names) > 1 or not foci[names[0]].levels):
            seen.update(names)
            yield dict(zip(("x", "by"), names, strict=False))
    if not seen and foci:
        yield {"x": next(iter(foci))}


def _fitted_values(view: FitView, effects: list[Effect], settings: Settings) -> Iterator[Block]:
    if not (view.has_rows and effects):
        return
    # For a linear model of whole effects, these would repeat the coefficients.
    if not (view.distribution.linear_model is not None and all(map(is_whole, effects))):
        yield from _attempt(
            "average effects", lambda: [sheets.average_sheet(view, settings.level, settings.per or {})]
        )
    tangled = len({columns_of(effect.term) for effect in effects if not is_whole(effect)})
    for options in list(_curves(view, effects))[: min(max(tangled, 2), _MOST_CURVES)]:
        yield _picture(view, settings, "curve", **options)
    if view.distribution.ordered and len(view.outcome_levels) > 2:
        yield _picture(view, settings, "cumulative")


def _groups(view: FitView, settings: Settings) -> Iterator[Block]:
    if view.is_multilevel:
        yield sheets.variance_sheet(view, settings.level)
        yield _picture(view, settings, "groups")


def _tests(view: FitView, has_terms: bool) -> Iterator[Block]:
    fit, distribution, large = view.result, view.distribution, _is_large(view)

    def terms() -> Iterator[Block]:
        table = fit.anova("wald" if large or not view.has_rows else "auto")
        table["term"] = [
            " × ".join(map(view.name, term.split(":"))) if view.labels else term for term in table["term"]
        ]
        note = "Each term is tested given all the others, except the interactions that contain it (type II)."
        yield sheets.tests_sheet(table, f"Tests of the terms: {table.attrs['test']}", note)

    def proportional_odds() -> Iterator[Block]:
        found = fit.proportional_odds()
        yield sheets.tests_sheet(found.tests, "Tests of the same effect at every cut", found.advice)

    if has_terms:
        yield from _attempt("tests of the terms", terms)
    if large or not view.has_rows:
        return
    if len(view.outcome_levels) > 2 and parallel_terms(distribution):
        if (len(view.outcome_levels) - 1) * view.problem.model.layout.sections[0].stop > _MOST_FREED:
            yield Text("The model is too large to test each cut here. proportional_odds() does that.")
        else:
            yield from _attempt("test of proportional odds", proportional_odds)
    if view.is_count or (distribution.traits.fixed_variance and not view.is_multilevel):
        said = "A small p-value means more variation than the model without a dispersion parameter allows."
        yield from _attempt(
            "test of overdispersion",
            lambda: [sheets.tests_sheet(fit.overdispersion(), "Overdispersion", said)],
        )
    if view.is_count and view.assumes(Assumption.DISTRIBUTION):
        said = "A small p-value means more zeros than the model without a zero part expects."
        yield from _attempt(
            "test of excess zeros", lambda: [sheets.tests_sheet(fit.excess_zeros(), "Excess zeros", said)]
        )


def _goodness(view: FitView) -> Iterator[Block]:
    found = view.result.goodness_of_fit()
    said = "The null model has no predictors. In any other test, a small p-value is a sign of poor fit."
    yield sheets.tests_sheet(found.tests, "Goodness of fit", said, *(note.message for note in found.notes))
    yield from (sheets.sheet_of(block) for block in found.document().blocks if isinstance(block, Facts))


def _checks(view: FitView, settings: Settings) -> Iterator[Block]:
    if view.has_draws:
        yield from (_picture(view, settings, kind) for kind in ("trace", "density"))
    if not view.has_rows:
        return
    if view.has_tests and not _is_large(view):
        yield from _attempt("tests of fit", lambda: _goodness(view))
    levels = view.outcome_levels
    if levels:
        # Estimated group effects would flatter the model, and would be unknown for a new group.
        notes = [
            'Predictions are averaged over the population of groups (groups="population").'
        ] * view.is_multilevel
        yield from _attempt(
            "classification", lambda: [sheets.accuracy_sheet(view, "population", settings.level, *notes)]
        )
        yield from (_picture(view, settings, kind, groups="population") for kind in ("roc", "calibration"))
    all_rows = view.rows.rows
    view = view.excerpt(view.affordable(_CHECKED_ROWS, 10))
    if view.rows.rows < all_rows:
        yield Text(f"The plots below use an even sample of {view.rows.rows:,} of the {all_rows:,} rows.")
    if view.is_count and view.assumes(Assumption.DISTRIBUTION):
        yield _picture(view, settings, "rootogram")
    yield _picture(view, settings, "residuals")
    if has_quantiles(view) and (not levels or view.distribution.outcome.grouped):
        yield _picture(view, settings, "qq")
    if view.has_draws:
        # Any model with an intercept reproduces the overall shares of the levels.
        by = next((name for name, focus in view.foci.items() if focus.levels), next(iter(view.foci), None))
        yield _picture(view, settings, "predictive", by=by if levels else None)


def of_models(subjects: Mapping[str, FitView], comparison: pd.DataFrame | str, settings: Settings) -> Report:
    table = model_table(subjects, comparison, settings.ci, settings.level, settings.per, 2, False, None)
    estimates: list[Block] = [sheets.shortened(table.sheet)]
    terms = _forest_terms([effect for view in subjects.values() for effect in effects_of(view)])
    if terms and len(subjects) <= len(COLOURS):
        options = {"terms": terms, "per": settings.per, "ci": settings.ci}
        estimates.append(
            Picture("forest", drawing(KINDS_FOR_MODELS["forest"], subjects, settings.level, options))
        )
    if isinstance(comparison, str):
        compared: Block = Text(printable(f"The models are not compared. {comparison}"))
    else:
        note = "Each model is tested against the one before it. A lower AIC or BIC is better."
        if "elpd" in comparison:
            note = "elpd measures how well each row is predicted from the others. Higher is better."
        compared = sheets.tests_sheet(
            comparison, "Comparison of the models", note, *comparison.attrs.values()
        )
    facts = [
        replace(
            sheets.sheet_of(Facts([("Model", _model_name(view)), *model_facts(view.problem)])),
            title=name,
        )
        for name, view in subjects.items()
    ]
    notes = [
        (printable(f"{name}: {n.message}"), n.kind) for name, s in subjects.items() for n in s.result.notes
    ]
    sections = [
        Section("Models", facts),
        Section("Estimates", estimates),
        Section("Comparison", [compared]),
        Section("Notes", [Points([text for text, _ in notes])] * bool(notes)),
    ]
    title = printable(settings.title or table.sheet.title)
    return Report(title, listing(subjects), [text for text, kind in notes if kind in _GRAVE], sections)
