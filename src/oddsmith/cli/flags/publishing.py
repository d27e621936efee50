"""The flags that write a report, tables and plots to files."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oddsmith.cli.flags import panel
from oddsmith.cli.flags.output import IntervalOptions
from oddsmith.data.large.paths import files_of
from oddsmith.data.writing import require_writable
from oddsmith.diagnostics import OddsmithError
from oddsmith.results.output import Output
from oddsmith.results.side_by_side import SideBySide

_LISTS = ("terms", "outcomes", "links")
_SWITCHES = ("crude", "observed", "line", "links")
_NUMBERS = {"bins": int, "seed": int, "threshold": float}


def _pair(text: str, flag: str, example: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip()):
        raise OddsmithError(f"{flag} takes a name and a value, as in {flag} {example}, not {text!r}.")
    return name.strip(), value.strip()


def _number(kind: type, name: str, text: str) -> Any:
    try:
        return kind(text)
    except ValueError:
        raise OddsmithError(f"{name} takes a {'whole ' * (kind is int)}number, not {text!r}.") from None


def _plot(text: str) -> tuple[str, Path, dict[str, Any]]:
    """The kind, file and options of such as "curve=age.png; x=age; by=sex; at=dose=2"."""
    (kind, file), *settings = (
        _pair(part, "--plot", "forest=forest.png") for part in re.split(r";\s*(?=\w+\s*=)", text)
    )
    options: dict[str, Any] = {}
    for name, value in settings:
        if name == "at":
            options.setdefault("at", {}).update([_pair(value, "--plot", '"curve=age.png; at=sex=male"')])
        elif name in _SWITCHES and value.lower() in ("yes", "true", "no", "false"):
            options[name] = value.lower() in ("yes", "true")
        elif name in _LISTS:
            options[name] = [item.strip() for item in value.split(",")]
        elif name in _SWITCHES:
            raise OddsmithError(f"In --plot, {name} is yes or no, not {value!r}.")
        else:
            options[name] = _number(_NUMBERS[name], name, value) if name in _NUMBERS else value
    return kind, Path(file), options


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
        return dict(_pair(text, "--label", "lwt=Weight") for text in self.label)

    def _steps(self) -> dict[str, float]:
        pairs = (_pair(text, "--per", "lwt=10") for text in self.per)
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
        from oddsmith.present.tables.publication import (
            PLOT_ENDINGS,
            REPORT_ENDINGS,
            TABLE_ENDINGS,
            require_ending,
        )

        self._labels(), self._steps()
        outputs: list[tuple[Path, tuple[str, ...], str]] = []
        outputs += [(self.report, REPORT_ENDINGS, "a report")] if self.report else []
        outputs += [(path, TABLE_ENDINGS, "a table") for path in self.table]
        for kind, path, options in map(_plot, self.plot):
            from oddsmith.present.plots import KINDS, plot_named

            plot_named(KINDS, kind, options)
            outputs.append((path, PLOT_ENDINGS, "a plot"))
        read = [file for source in inputs for file in files_of(source)]
        taken = {require_writable(path, ()) for path in others if path is not None}
        for path, endings, what in outputs:
            target = require_writable(path, read)
            require_ending(path, endings, what)
            if target in taken:
                raise OddsmithError(f"Two outputs would go to {str(path)!r}. Give each a file of its own.")
            taken.add(target)

    def write(self, fit: Output | SideBySide, output: IntervalOptions) -> None:
        shared: dict[str, Any] = {"labels": self._labels(), "level": output.level}
        ratios: dict[str, Any] = {"per": self._steps(), "ci": output.ci}
        if self.table:
            table = fit.ratio_table(title=self.title, **shared, **ratios)
            for path in self.table:
                table.save(path)
        for kind, path, options in map(_plot, self.plot):
            fit.plot(kind, to=path, **shared, **(ratios if kind == "forest" else {}) | options)
        if self.report:
            fit.report(self.report, title=self.title, **shared, **ratios)
