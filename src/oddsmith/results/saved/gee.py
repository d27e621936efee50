"""What a GEE fit has besides its estimates: the working correlation and QIC."""

from dataclasses import replace
from typing import Any

from oddsmith.estimators.gee.working_correlation import WorkingCorrelation
from oddsmith.fitting.fitted import Fitted
from oddsmith.results.saved.entries import Entry, array, number


def record_gee(correlation: WorkingCorrelation, qic: float) -> dict[str, Any]:
    return {
        "description": correlation.description,
        "axis": correlation.axis,
        "labels": list(correlation.labels),
        "correlations": array(correlation.matrix),
        "dispersion": number(correlation.dispersion),
        "clusters": correlation.clusters,
        "cluster_sizes": [number(correlation.smallest), number(correlation.largest)],
        "qic": number(qic),
    }


def restore_gee(fitted: Fitted, structure: str, entry: Entry) -> Fitted:
    assert fitted.summaries is not None
    labels = tuple(label.text() for label in entry["labels"].items())
    smallest, largest = entry["cluster_sizes"].items(2)
    correlation = WorkingCorrelation(
        structure,
        entry["description"].text(),
        entry["correlations"].array(len(labels), len(labels), finite=False),
        entry["axis"].text(),
        labels,
        entry["dispersion"].positive(),
        entry["clusters"].whole(2),
        smallest.positive(),
        largest.positive(),
    )
    summaries = replace(fitted.summaries, qic=entry["qic"].number(finite=False))
    return replace(fitted, correlation=correlation, summaries=summaries)
