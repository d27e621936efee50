"""`oddsmith compare`."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

import oddsmith
from oddsmith.cli.flags.model import FamilyOptions, FitOptions
from oddsmith.cli.flags.output import IntervalOptions
from oddsmith.cli.flags.parsing import head_and_settings
from oddsmith.cli.flags.publishing import PublishOptions
from oddsmith.cli.printing import print_json, print_text
from oddsmith.data import to_frame
from oddsmith.design.rows import missing_values
from oddsmith.diagnostics import OddsmithError, require_choice
from oddsmith.model.request import Request


def compare(
    file: Path,
    /,
    *models: str,
    family: FamilyOptions = FamilyOptions(),
    options: FitOptions = FitOptions(),
    output: IntervalOptions = IntervalOptions(),
    publishing: PublishOptions = PublishOptions(),
) -> None:
    """Fit several models to the rows that are complete for all, and test each against the one before it.

    Args:
        file: A CSV, Excel, Parquet, SPSS, Stata or SAS file.
        models: Two or more formulas. Family options for one model alone follow it after semicolons, as in
            "visits ~ age; family=negbin; zero=1".
    """
    if len(models) < 2:
        raise OddsmithError("Give the file and then two or more formulas, each in quotes.")
    output.check()
    publishing.check([file])
    requests = [_request(model, family) for model in models]
    table = options.table(file, requests, "This command")
    missing = np.zeros(len(table), bool)
    for is_missing in missing_values(table, list(table.columns)).values():
        missing |= is_missing
    frame = to_frame(table.take(np.flatnonzero(~missing)))
    keywords: dict[str, Any] = options.keywords() | {"sheet": None}
    fits = [oddsmith.fit(request.formula, frame, request.family, **keywords) for request in requests]
    comparison = oddsmith.compare(*fits)
    publishing.write(oddsmith.side_by_side(*fits), output)
    if output.json:
        counts = {"nobs": fits[0].nobs, "dropped": int(missing.sum())}
        print_json(counts | {"comparison": comparison} | comparison.attrs)
        return
    rows = f"{fits[0].nobs:,}"
    if missing.any():
        rows += f" ({missing.sum():,} of {len(missing):,} rows dropped for lacking a value in some model)"
    print_text({"comparison": comparison.document(("Observations", rows)).text()})


def _request(model: str, shared: FamilyOptions) -> Request:
    """A formula, with the shared family options unless it overrides them."""
    formula, settings = head_and_settings(model)
    overrides: dict[str, Any] = dict(settings)
    # A switch has no text form.
    textual = [field.name for field in fields(shared) if field.type == str | None]
    for name in overrides:
        require_choice("family option", name, textual)
    return Request(formula, replace(shared, **overrides).build())
