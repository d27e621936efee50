"""The counts of a flow chart, as a table to print or save."""

from collections.abc import Mapping
from pathlib import Path

from oddsmith.model.conditions import flow_table
from oddsmith.model.estimation_sample import EstimationSample
from oddsmith.present.conditions import worded_conditions
from oddsmith.present.tables.publication import PublicationTable
from oddsmith.present.tables.sheet import Row, Sheet
from oddsmith.present.terminal import printable


def published_flow(
    sample: EstimationSample, labels: Mapping[str, str], title: str | None, inputs: tuple[Path, ...]
) -> PublicationTable:
    """The exclusions that a missing value caused get a column only if there are some."""
    flow = flow_table(sample.given, (*sample.conditions, *sample.exclusions))
    counts = {"excluded": ["Excluded"], "unknown": ["Of those,", "unknown"], "rows": ["Remaining"]}
    notes = []
    if flow["unknown"].any():
        notes.append("Unknown: a missing value left the condition open.")
    else:
        del counts["unknown"]
    if sample.missing:
        names = {**sample.column_labels, **labels}
        by_column = "; ".join(f"{names.get(name, name)}: {count:,}" for name, count in sample.missing.items())
        notes.append(f"Missing values in {by_column}.")
    others = (step.criterion[:1].upper() + step.criterion[1:] for step in sample.exclusions)
    steps = ["All observations", *worded_conditions(sample, labels), *others]
    rows = [
        Row(
            [
                printable(step),
                *(f"{flow[name][index]:,}" if index or name == "rows" else "" for name in counts),
            ]
        )
        for index, step in enumerate(steps)
    ]
    sheet = Sheet(
        "Selection of the sample" if title is None else printable(title),
        [["Inclusion criterion"], *counts.values()],
        [False] + [True] * len(counts),
        rows,
        list(map(printable, notes)),
    )
    return PublicationTable(sheet, flow, inputs)
