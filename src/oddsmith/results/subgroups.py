"""A subgroup analysis: the models that it needs, and the result that users hold."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from oddsmith import mention
from oddsmith.data.columns import Factor
from oddsmith.diagnostics import OddsmithError, warn
from oddsmith.formula import Term, Variable, parse_variable
from oddsmith.formula.syntax import Call, Chain, Literal, Name
from oddsmith.inference.prediction.margins import groups_cut_from
from oddsmith.inference.prediction.sources import names_in
from oddsmith.model.assumptions import Assumption
from oddsmith.present.fit_view import FitView
from oddsmith.present.measures import EffectOptions
from oddsmith.present.subgroups import division, in_one_unit, main_effect_named
from oddsmith.present.tables.publication import PLOT_ENDINGS, TABLE_ENDINGS, PublicationTable, require_ending
from oddsmith.present.tables.subgroups import CAVEATS, SubgroupTable
from oddsmith.results.origin import Origin, Originating

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A column with more values than this is a measurement or an identifier, and a page has no room for its subgroups.
_MOST_SUBGROUPS = 60
# A number with more is taken for a measurement, unless the user makes it a factor.
_MOST_CODES = 10
# For a comparison with a number, the signs that hold where it is false, and where it is true.
_SIDES = {">=": ("<", "≥"), ">": ("≤", ">"), "<=": (">", "≤"), "<": ("≥", "<")}
_EXPRESSION_SIGNS = frozenset("(`<>=!%")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Subgroups(PublicationTable):
    """What `subgroups` returns: a table like that of `ratio_table`, which also has a forest plot."""

    _table: SubgroupTable

    def plot(
        self, *, ax: Any = None, to: str | os.PathLike[str] | None = None, caption: bool = True
    ) -> "Figure":
        """Draw the forest plot, on the axes `ax` or in the file `to`, and return its Matplotlib figure."""
        from oddsmith.present.plots import show
        from oddsmith.present.plots.canvas import with_caption
        from oddsmith.present.plots.subgroups import subgroup_forest

        return show(with_caption(partial(subgroup_forest, self._table), caption), ax, to, self.inputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table as .md, .html, .tex, .docx or .csv, or the plot as .png, .svg, .pdf or .tiff."""
        if require_ending(path, (*TABLE_ENDINGS, *PLOT_ENDINGS), "subgroups") in PLOT_ENDINGS:
            self.plot(to=path)
        else:
            super().save(path)


def subgroups(
    fit: Originating,
    term: str,
    by: str | Sequence[str],
    options: EffectOptions,
    labels: Mapping[str, str] | None,
    digits: int | None,
    title: str | None,
) -> Subgroups:
    view = fit._view(labels)
    view.problem.rows("A subgroup analysis")
    view.problem.assumptions.require("A subgroup analysis", Assumption.NO_SHRINKAGE)
    exposure = main_effect_named(view, term)
    if not (texts := names_in("by", by)):
        raise OddsmithError(
            f"Name the columns that make the subgroups, as in {mention.option('by', ['sex'])}."
        )
    origin = fit._origin
    variables = {_subgroup_variable(view, origin, text, exposure): text for text in texts}
    for variable, text in variables.items():
        labels = _labels_for(view, variable, text) | dict(labels or {})
    view = fit._view(labels)
    divisions = [division(view, exposure, None, options)]
    new = [other for other in variables if Term((exposure, other)) not in view.distribution.main.side.terms]
    if new:
        _required(origin).require_unchanged(fit._problem)
    for variable, text in variables.items():
        interacting = view
        if variable in new:
            terms = f"{variable.text} + {exposure.text}:{variable.text}"
            interacting = _required(origin).with_terms(fit._problem, terms)._view(labels)
            _warn_of_trouble(view, interacting, text)
            _require_comparable(view, interacting, exposure, variable, text)
        divisions.append(division(interacting, exposure, variable, options))
    table = SubgroupTable.of(in_one_unit(divisions), options.level, digits)
    return Subgroups(table.sheet(title, options.ci), table.frame(), view.problem.inputs, _table=table)


def _warn_of_trouble(view: FitView, interacting: FitView, text: str) -> None:
    for note in interacting.result.notes:
        if note.kind in CAVEATS and note not in view.result.notes:
            warn(f"In the subgroups by {text}: {note.message}")


def _required(origin: Origin | None) -> Origin:
    if origin is None:
        raise OddsmithError(
            mention.python_only(
                "Subgroups need the data, which a selected, pickled or single imputation's model does not keep. "
                "Fit its formula with om.fit."
            )
        )
    return origin


def _subgroup_variable(view: FitView, origin: Origin | None, text: str, exposure: Variable) -> Variable:
    """The model's own variable if it has one with levels, and otherwise the column or expression as a factor."""
    variable = _read(text)
    if set(variable.columns) & set(exposure.columns):
        raise OddsmithError(
            f"{text} is made from {exposure.label} itself. Choose subgroups by other columns."
        )
    outcome = view.problem.formula.responses
    if any(set(variable.columns) & set(response.columns) for response in outcome):
        raise OddsmithError(f"{text} is made from the outcome. Choose subgroups by other columns.")
    if variable.is_column and (groups := groups_cut_from(variable.label, view.foci)) and groups.derived:
        variable = groups.derived.variable
    for known, encoding in view.problem.model.layout.schema.encodings.items():
        is_two_valued = known.is_column and known.label in view.foci and view.foci[known.label].levels
        if variable.label == known.label and (encoding.levels or is_two_valued):
            _require_few(text, len(encoding.levels or view.foci[known.label].levels), _MOST_SUBGROUPS)
            return known
    if variable.is_column or variable.is_column_as_factor:
        values = _required(origin).values_of(variable.columns[0])
        is_number = not isinstance(values, Factor)
        count = len(values) if isinstance(values, Factor) else int(np.isfinite(values).sum())
        _require_few(text, count, _MOST_CODES if is_number and variable.is_column else _MOST_SUBGROUPS)
        if any(known.label == variable.label for known in view.problem.model.layout.schema.encodings):
            # The model keeps the column as a number, and a formula cannot have both x and C(x).
            return parse_variable(f"C(I({Name(variable.columns[0]).text}))")
    return variable if variable.is_column_as_factor else parse_variable(f"C({variable.text})")


def _read(text: str) -> Variable:
    """A column's name may have spaces or dashes. Only a call or a comparison makes it an expression."""
    return parse_variable(text) if _EXPRESSION_SIGNS.intersection(text) else Variable.of(Name(text))


def _require_few(text: str, count: int, most: int) -> None:
    if count > most:
        raise OddsmithError(
            f"{text} has {count:,} values, which are too many for subgroups. Group them, as in "
            f'"cut({text}, quantiles=3)".'
            + f' For one of each, write "C({text})".'
            * (count <= _MOST_SUBGROUPS)
        )


def _require_comparable(
    view: FitView, interacting: FitView, exposure: Variable, by: Variable, text: str
) -> None:
    """The rows that have a value of `by` must have several, and every level of the exposure."""
    before = view.problem.model.layout.schema.encodings
    after = interacting.problem.model.layout.schema.encodings
    if len(after[by].levels) == 1:
        raise OddsmithError(
            f"{text} is the same in all the rows used, so it makes no subgroups. Leave it out."
        )
    _require_few(text, len(after[by].levels), _MOST_SUBGROUPS)
    if after[exposure].levels != before[exposure].levels:
        raise OddsmithError(
            f"Some level of {exposure.label} occurs only in rows where {text} is missing. Give those rows a "
            "value, or merge that level with another."
        )


def _labels_for(view: FitView, variable: Variable, text: str) -> dict[str, str]:
    """Names for an expression and its levels: those that the user gave under its `text`, or else plain ones."""
    written = _read(text)
    label = variable.label
    if label in written.columns:
        return {}
    truths = ["No", "Yes"]
    match written.expression:
        case Name(column) | Call("C", (Name(column),)):
            text = column
            name = view.name(column)
        case Call("cut", (Name(column), *_)):
            name = view.name(column)
        case Chain((operator,), (Name(column), Literal(value))) if operator in _SIDES:
            name = view.name(column)
            truths = [f"{sign}{value}" for sign in _SIDES[operator]]
        case _:
            name = written.spelled_with({column: view.name(column) for column in written.columns})
            name = name.replace(" >= ", " ≥ ").replace(" <= ", " ≤ ").replace("`", "")
    of_levels = {
        label + key.removeprefix(text): value
        for key, value in view.labels.items()
        if key.startswith(f"{text}[")
    }
    name = name if text == label else view.labels.get(text, name)
    return {label: name, f"{label}[False]": truths[0], f"{label}[True]": truths[1]} | of_levels
