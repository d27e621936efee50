"""What `fit` and `sample` share: one model or, with --by, one for each level of a column, and their files."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from oddsmith.cli.flags.model import FitOptions
from oddsmith.cli.flags.output import OutputOptions
from oddsmith.cli.flags.parsing import missing_codes
from oddsmith.cli.flags.publishing import PublishOptions
from oddsmith.cli.flags.saving import SaveOptions
from oddsmith.cli.models import AnyFit, ModelOptions
from oddsmith.cli.outputs import check_outputs, names_for_files
from oddsmith.cli.printing import Sections, print_json, print_text, show
from oddsmith.data import to_frame
from oddsmith.data.columns import Level, Table
from oddsmith.diagnostics import OddsmithError, OddsmithWarning, warn
from oddsmith.formula import factor_of
from oddsmith.formula.syntax import Literal, Name
from oddsmith.model.request import Request
from oddsmith.present.terminal import printable

# With more levels, --by has been given an identifier or a measurement.
MOST_STRATA = 1000


@dataclass(frozen=True)
class Fitting:
    """`results` gives what is printed for a fit. `holdout` is a further input, which no output may replace."""

    file: Path
    formula: str
    model: ModelOptions
    output: OutputOptions
    saving: SaveOptions
    publishing: PublishOptions
    results: Callable[[Any], Sections]
    holdout: Path | None = None

    def run(self, by: str | None) -> None:
        self.output.check()
        self.model.imputation.check()
        self.publishing.check([self.file, self.holdout], others=[self.saving.save])
        check_outputs(self.saving.files(), [self.file, self.holdout])
        if by is not None:
            self._run_by(by)
            return
        fit = self._estimate(self.model, self.file)
        self.saving.write(fit)
        self.publishing.write(fit, self.output)
        show(self.results(fit), self.output.json)

    def _estimate(self, model: ModelOptions, data: Any) -> AnyFit:
        with warnings.catch_warnings():
            # The summary gives the same notes.
            warnings.simplefilter("ignore", OddsmithWarning)
            return model.estimate(data, self.formula, self.output.seed)

    def _run_by(self, by: str) -> None:
        request = Request(self.formula, self.model.family.build())
        table = self.model.options.table(self.file, [request], "--by", by)
        levels, codes = _levels(table, by)
        names = names_for_files(levels)
        self._check_files_by(names)
        fits = {}
        sections = {}
        strata = self._strata(table, request, by, levels, codes)
        for level, (model, frame) in zip(levels, strata, strict=True):
            try:
                fits[level] = self._estimate(model, frame)
                sections[level] = self.results(fits[level])
            except OddsmithError as error:
                raise OddsmithError(f"Where {by} is {level}: {error}") from None
        # Only now, so that a level that cannot be fitted leaves no files of the others.
        for name, fit in zip(names, fits.values(), strict=True):
            self.saving.for_level(name).write(fit)
            self.publishing.for_level(name).write(fit, self.output)
        self.publishing.for_all_levels().write_levels(by, table.description(by).label, fits, self.output)
        _show_levels(by, sections, self.output.json)

    def _check_files_by(self, names: Sequence[str]) -> None:
        together = self.publishing.for_all_levels()
        together.require_room_for(len(names))
        files = together.files()
        for name in names:
            files += [*self.saving.for_level(name).files(), *self.publishing.for_level(name).files()]
        check_outputs(files, [self.file, self.holdout])

    def _strata(
        self, table: Table, request: Request, by: str, levels: Sequence[Level], codes: np.ndarray
    ) -> Iterator[tuple[ModelOptions, Any]]:
        """For each level, the model's flags and the frame that give its rows.

        In a survey each level is a domain of the whole frame, and with imputations of the file: --impute then
        imputes each level by itself. Otherwise the frame has only its rows and, unless something names the
        column, not that, so that a dot skips it.
        """
        if self.model.imputation.is_wanted:
            yield from ((self._within(self.model.options, by, level), self.file) for level in levels)
            return
        options = replace(self.model.options, sheet=None)
        if options.survey.build() is not None:
            whole = to_frame(table)
            yield from ((self._within(options, by, level), whole) for level in levels)
            return
        named, _ = replace(request, where=options.where).wanted()
        if by not in named and options.missing:
            # The codes go on to each level's fit, for its saved model to remember, but not those of `by`.
            others = [text for text in options.missing if by not in (missing_codes([text]) or ())]
            options = replace(options, missing=others)
        for code in range(len(levels)):
            frame = to_frame(table.take(np.flatnonzero(codes == code)))
            yield replace(self.model, options=options), frame if by in named else frame.drop(columns=by)

    def _within(self, options: FitOptions, by: str, level: Level) -> ModelOptions:
        where = [*(options.where or ()), f"{Name(by).text} == {Literal(level).text}"]
        return replace(self.model, options=replace(options, where=where))


def _levels(table: Table, by: str) -> tuple[Sequence[Level], np.ndarray]:
    """The column's levels, and each row's position among them, which is negative where it has none."""
    strata = factor_of(table, by).without_unused()
    if not 0 < len(strata.levels) <= MOST_STRATA:
        raise OddsmithError(f"--by takes 1 to {MOST_STRATA:,} levels, and {by!r} has {len(strata.levels):,}.")
    if missing := int((strata.codes < 0).sum()):
        warn(f"Left out {missing:,} rows where {by} is missing.")
    return strata.levels, strata.codes


def _show_levels(by: str, strata: dict[Level, Sections], as_json: bool) -> None:
    if as_json:
        print_json([{"by": {by: level}} | sections for level, sections in strata.items()])
        return
    for level, sections in strata.items():
        print_text({"by": printable(f"==== {by} = {level} ===="), **sections, "end": ""})
