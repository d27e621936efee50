"""`oddsmith predict`."""

import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from oddsmith.cli.flags.effects import counts_in
from oddsmith.data.loading import read_selection
from oddsmith.data.writing import require_writable
from oddsmith.diagnostics import OddsmithError
from oddsmith.present.terminal import printable

if TYPE_CHECKING:
    import pandas as pd

    from oddsmith.results.predictions import Predictions


@Parameter(name="*", group="What to predict")
@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """
    Args:
        kind: response (probabilities or the mean), class, cumulative, linear, zero or count.
        interval: Give standard errors and intervals, or the estimates alone.
        level: The coverage of the intervals.
        threshold: For a binomial class, the probability from which on the event is predicted.
        counts: The counts whose probabilities are wanted, such as 0-5 or 0,1,10. It implies --kind count.
        groups: With group terms: known (each group's own effects), typical or population.
    """

    kind: str | None = None
    interval: Annotated[bool, Parameter(negative="--no-interval")] = True
    level: float = 0.95
    threshold: float | None = None
    counts: str | None = None
    groups: str = "known"

    def keywords(self) -> dict[str, Any]:
        """The keyword arguments of `Fit.predict`."""
        implied = "response" if self.threshold is None else "class"
        if self.counts:
            implied = "count"
        return vars(self) | {"kind": self.kind or implied, "counts": counts_in(self.counts)}


def predict(
    model: Path,
    file: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    keep: tuple[str, ...] = (),
    sheet: str | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
    target: TargetOptions = TargetOptions(),
) -> None:
    """Predict each row of a file from a saved model, as CSV.

    Args:
        model: A file that --save has written.
        file: A CSV, Excel, Parquet, SPSS, Stata or SAS file with the model's predictors.
        output: The file to write in place of standard output: .csv, .tsv, .csv.gz or .parquet.
        keep: A column to copy to the output, such as an identifier. Repeat the flag for several.
        sheet: The sheet of an Excel file.
        memory_limit: Stream the data if the used columns exceed this, such as 2GB.
        scheduler: The address of a Dask scheduler, whose workers read the files and do the work.
    """
    from oddsmith.data.large.output import write_frames
    from oddsmith.results.loading import load

    fit = load(model)
    keywords = target.keywords()
    if (keep or sheet is not None) and (memory_limit or scheduler):
        raise OddsmithError("--keep and --sheet read into memory. Leave out --memory-limit and --scheduler.")

    def write(path: Path) -> None:
        if not keep and sheet is None:
            fit.predict(file, **keywords, to=path, memory_limit=memory_limit, scheduler=scheduler)
            return
        require_writable(path, [model, file])
        write_frames([_with_kept_columns(fit, file, sheet, keep, keywords)], path, [model, file])

    if output is not None:
        write(output)
        return
    # By way of a file, so that an error in a late row leaves no half of a table in a pipe.
    with tempfile.TemporaryDirectory(prefix="oddsmith-") as folder:
        write(path := Path(folder, "predictions.csv"))
        _show(path)


def _with_kept_columns(
    fit: "Predictions", file: Path, sheet: str | None, keep: tuple[str, ...], keywords: dict[str, Any]
) -> "pd.DataFrame":
    """The predictions, after the columns to keep. Those that the model does not use stay as they were written."""
    predictors = fit._problem.model.layout.schema.columns
    formula = fit._problem.formula
    needed = formula.columns if fit._predictor("known").needs_outcome else formula.right.columns
    names = list(dict.fromkeys([*keep, *predictors, *needed]))
    identifiers = [name for name in keep if name not in predictors]
    selection = replace(fit._problem.columns.selection(names), identifiers=identifiers)
    data = read_selection(file, selection, sheet)
    predictions = fit.predict(data, **keywords)
    for position, name in enumerate(dict.fromkeys(keep)):
        if name in ("row", *predictions.columns):
            raise OddsmithError(f"The output has a column {name!r} of its own. Rename the one to keep.")
        predictions.insert(position, name, data[name])
    return predictions


def _show(path: Path) -> None:
    """A pipe gets the file's own bytes, and a terminal gets no control characters."""
    with path.open("rb") as file:
        if not sys.stdout.isatty():
            shutil.copyfileobj(file, sys.stdout.buffer)
            return
        for line in file:
            shown = printable(line.decode().removesuffix("\n"))
            sys.stdout.buffer.write(f"{shown}\n".encode(sys.stdout.encoding, "backslashreplace"))
