"""The flags that write a report, tables and plots to files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from oddsmith.cli.flags import panel
from oddsmith.cli.flags.output import IntervalOptions
from oddsmith.cli.flags.parsing import head_and_settings, name_and_value
from oddsmith.data.large.paths import files_of
from oddsmith.data.writing import require_writable
from oddsmith.diagnostics import OddsmithError
from oddsmith.results.output import Output
from oddsmith.results.side_by_side import SideBySide

# The options of plots that are not text. `links` is a list, or yes for all.
_LISTS = ("terms", "outcomes", "links")
_SWITCHES = ("crude", "observed", "line", "links")
_NUMBERS = {"bins": int, "seed": int, "threshold": float}
_TRUTHS = {"yes": True, "true": True, "no": False, "false": False}


class _Plot(NamedTuple):
    kind: str
    path: Path
    options: dict[str, Any]


def _number(kind: type, name: str, text: str) -> Any:
    try:
        return kind(text)
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        raise OddsmithError(f"{name} takes {wanted}, not {text!r}.") from None


def _plot(text: str) -> _Plot:
    """From such as "curve=age.png; x=age; by=sex; at=dose=2"."""
    head, settings = head_and_settings(text)
    kind, file = name_and_value(head, "--plot", "forest=forest.png")
    options: dict[str, Any] = {}
    for name, value in settings:
        if name == "at":
            column, fixed = name_and_value(value, "--plot", '"curve=age.png; at=sex=male"')
            options.setdefault("at", {})[column] = fixed
        else:
            options[name] = _plot_option(name, value)
    return _Plot(kind, Path(file), options)


def _plot_option(name: str, text: str) -> object:
    if name in _SWITCHES and text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    if name in _LISTS:
        return [item.strip() for item in text.split(",")]
    if name in _SWITCHES:
        raise OddsmithError(f"In --plot, {name} is yes or no, not {text!r}.")
    return _number(_NUMBERS[name], name, text) if name in _NUMBERS else text


@panel("Files for publication")
@dataclass(frozen=True, kw_only=True)
class PublishOptions:
    """
    Args:
        report: Write a report to this .html or .docx file.
        table: Write the table of ratios to this .md, .html, .tex, .docx or .csv file. It can be repeated.
        plot: A kind of plot and its .png, .svg, .pdf or .tiff file, then any options, as in forest=forest.png or
            "curve=age.pdf; x=age; by=sex". It can be repeated. The kinds are forest, curve, boundary,
            cumulative, roc, calibration, residuals, qq, rootogram, groups, trace, density and predictive.
        label: A name to show for a column or level, as in "lwt=Weight" or "race[2]=Black". It can be repeated.
        per: The step of a number that its ratio is for, as in lwt=10. It can be repeated.
        title: The title of the report or table.
    """

    report: Path | None = None
    table: tuple[Path, ...] = ()
    plot: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    per: tuple[str, ...] = ()
    title: str | None = None

    def _labels(self) -> dict[str, str]:
        return dict(name_and_value(text, "--label", "lwt=Weight") for text in self.label)

    def _steps(self) -> dict[str, float]:
        pairs = (name_and_value(text, "--per", "lwt=10") for text in self.per)
        return {name: _number(float, "--per", step) for name, step in pairs}

    def check(
        self, inputs: Sequence[Path | None], by: str | None = None, others: Iterable[Path | None] = ()
    ) -> None:
        """Refuse now what would fail only after a long fit. `others` are the command's other outputs."""
        if not (self.report or self.table or self.plot):
            if self != PublishOptions():
                raise OddsmithError("--label, --per and --title go with --report, --table or --plot.")
            return
        if by is not None:
            raise OddsmithError("--report, --table and --plot are for one fit, and --by makes several.")
        from oddsmith.present.tables.publication import require_ending

        self._labels()
        self._steps()
        input_files = [file for source in inputs for file in files_of(source)]
        taken = {require_writable(path, ()) for path in others if path is not None}
        for path, endings, what in self._outputs():
            target = require_writable(path, input_files)
            require_ending(path, endings, what)
            if target in taken:
                raise OddsmithError(f"Two outputs would go to {str(path)!r}. Give each a file of its own.")
            taken.add(target)

    def _outputs(self) -> Iterator[tuple[Path, tuple[str, ...], str]]:
        """Each file, the endings that it may have, and what it is."""
        from oddsmith.present.tables.publication import PLOT_ENDINGS, REPORT_ENDINGS, TABLE_ENDINGS

        if self.report:
            yield self.report, REPORT_ENDINGS, "a report"
        for path in self.table:
            yield path, TABLE_ENDINGS, "a table"
        for plot in map(_plot, self.plot):
            # Matplotlib loads only if there is a plot.
            from oddsmith.present.plots import KINDS, plot_named

            plot_named(KINDS, plot.kind, plot.options)
            yield plot.path, PLOT_ENDINGS, "a plot"

    def write(self, fit: Output | SideBySide, output: IntervalOptions) -> None:
        shared: dict[str, Any] = {"labels": self._labels(), "level": output.level}
        ratios: dict[str, Any] = {"per": self._steps(), "ci": output.ci}
        if self.table:
            table = fit.ratio_table(title=self.title, **shared, **ratios)
            for path in self.table:
                table.save(path)
        for kind, path, options in map(_plot, self.plot):
            defaults = ratios if kind == "forest" else {}
            fit.plot(kind, to=path, **shared, **(defaults | options))
        if self.report:
            fit.report(self.report, title=self.title, **shared, **ratios)
