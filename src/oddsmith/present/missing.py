"""Tables of what was missing, what was imputed, and how the chains mixed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.data.columns import Array, Factor, Level, is_missing
from oddsmith.diagnostics import OddsmithError, listing
from oddsmith.imputation.imputed_data import Chains, ImputedData, cells_of
from oddsmith.imputation.mixing import Mixing
from oddsmith.present.document import Aside, Document, Facts, Grid, Paragraph, note_paragraphs

# Numbers with no more values than this are compared value by value.
_FEW_VALUES = 6
_MOST_PATTERNS_SHOWN = 10
# A wider table of patterns would not fit a page.
_MOST_COLUMNS_SHOWN = 8
_STATISTICS = ("mean", "sd", "minimum", "median", "maximum")


def missing_masks(data: ImputedData) -> dict[str, Array]:
    """Where each imputed column was missing, from the most incomplete one to the least."""
    masks = {name: is_missing(data.original.columns[name]) for name in data.cells}
    return dict(sorted(masks.items(), key=lambda entry: -entry[1].sum()))


def missing_table(data: ImputedData) -> pd.DataFrame:
    """For each imputed column, its missing cells, their share of the rows, and how they were imputed."""
    methods = {} if data.model is None else data.model.methods
    rows = [
        (
            name,
            int(mask.sum()),
            mask.mean(),
            len(data.cells[name].rows),
            methods.get(name, "imputed elsewhere"),
        )
        for name, mask in missing_masks(data).items()
    ]
    return pd.DataFrame(rows, columns=["column", "missing", "share", "imputed", "method"])


def patterns(data: ImputedData) -> tuple[list[str], Array, Array]:
    """The c imputed columns, their distinct patterns of blanks (p, c), commonest first, and the rows with each."""
    masks = missing_masks(data)
    if not masks:
        return [], np.zeros((1, 0), bool), np.array([len(data.original)])
    counts = pd.DataFrame(np.column_stack(list(masks.values()))).value_counts()
    return list(masks), counts.index.to_frame().to_numpy(bool), counts.to_numpy()


def pattern_table(data: ImputedData) -> pd.DataFrame:
    """A row for each pattern: its rows, their share, and for each imputed column whether it is missing."""
    names, blanks, counts = patterns(data)
    sizes = pd.DataFrame({"rows": counts, "share": counts / counts.sum()})
    return pd.concat([sizes, pd.DataFrame(blanks, columns=names)], axis=1)


def observed_and_imputed(data: ImputedData, name: str) -> tuple[Array, Array]:
    """A column's observed cells, and its imputed ones (m, k)."""
    column = data.original.columns[name]
    return cells_of(column)[~is_missing(column)], data.cells[name].values


def compared_levels(data: ImputedData, name: str) -> dict[Any, Level] | None:
    """The level that each cell stands for, in a factor or in numbers with few values. None for other numbers."""
    column = data.original.columns[name]
    observed, imputed = observed_and_imputed(data, name)
    values = np.union1d(observed, imputed[~np.isnan(imputed)])
    if isinstance(column, Factor):
        return {code: column.levels[code] for code in values.tolist() if code >= 0}
    labels = data.original.description(name).value_labels
    return (
        {value: labels.get(value, f"{value:g}") for value in values.tolist()}
        if len(values) <= _FEW_VALUES
        else None
    )


def imputed_table(data: ImputedData) -> pd.DataFrame:
    """Each level's share, or summaries of numbers, in the observed cells and in all the imputed ones."""

    def rows() -> Iterator[tuple[str, str, float, float]]:
        for name in missing_masks(data):
            observed, imputed = observed_and_imputed(data, name)
            if (levels := compared_levels(data, name)) is None:
                for row in zip(_STATISTICS, _summaries(observed), _summaries(imputed), strict=True):
                    yield name, *row
                continue
            for cell, level in levels.items():
                yield name, f"share of {level}", _share(observed, cell), _share(imputed, cell)

    return pd.DataFrame(rows(), columns=["column", "statistic", "observed", "imputed"])


def _share(cells: Array, cell: float) -> float:
    return float(np.mean(cells == cell)) if cells.size else np.nan


def _summaries(cells: Array) -> list[float]:
    return pd.Series(cells.ravel(), dtype=float).agg(["mean", "std", "min", "median", "max"]).tolist()


def chains_of(data: ImputedData) -> Chains:
    if data.chains is None:
        cause = "were made elsewhere" if data.model is None else "had no cell to draw"
        raise OddsmithError(f"These imputations {cause}, so they have no chains.")
    return data.chains


def chains_table(data: ImputedData) -> pd.DataFrame:
    """For each monitored quantity, its mean and sd over the chains at the end, and the measures of `Mixing`."""
    chains = chains_of(data)
    mixing = Mixing.of(chains.values)
    return pd.DataFrame(
        {
            "quantity": chains.names,
            "mean": chains.values[:, -1].mean(axis=0),
            "sd": chains.values[:, -1].std(axis=0, ddof=1),
            "autocorrelation": mixing.autocorrelation,
            "drift": mixing.drift,
            "mixed": mixing.mixed,
        }
    )


def imputation_facts(data: ImputedData) -> list[tuple[str, str]]:
    _, blanks, counts = patterns(data)
    complete = counts[~blanks.any(axis=1)].sum()
    facts = [
        ("Imputations", f"{data.m}"),
        ("Rows", f"{len(data.original):,}, of which {complete:,} had all the imputed columns"),
    ]
    if (model := data.model) is not None:
        facts.append(("Compatible with", model.formula.text))
        named = {"Auxiliary": model.auxiliary, "Groups and weights": model.design, "Where": model.where}
        facts += [(label, listing(names)) for label, names in named.items() if names]
        facts.append(("Seed", str(model.seed)))
    if data.chains is not None:
        chains, rounds, _ = data.chains.values.shape
        verdict = "mixed" if Mixing.of(data.chains.values).mixed.all() else "NOT mixed"
        facts.append(("Chains", f"{chains} of {rounds} rounds, {verdict}"))
    return facts


def missing_blocks(data: ImputedData) -> list[Paragraph | Facts | Grid]:
    """The tables of a summary or a report."""
    if not data.cells:
        return [Paragraph("No cell was imputed.")]
    names, blanks, counts = patterns(data)
    commonest = pd.DataFrame(
        {
            "Rows": counts,
            "Share": counts / counts.sum(),
            "Missing": [listing(np.array(names)[row], _MOST_COLUMNS_SHOWN) or "(none)" for row in blanks],
        }
    )
    of_all = (
        f": the {_MOST_PATTERNS_SHOWN} commonest of {len(counts):,}"
        if len(counts) > _MOST_PATTERNS_SHOWN
        else ""
    )
    return [
        Grid(missing_table(data).rename(columns=str.capitalize), "Missing values"),
        Grid(commonest.head(_MOST_PATTERNS_SHOWN), f"Patterns{of_all}"),
        Grid(imputed_table(data).rename(columns=str.capitalize), "Observed and imputed values"),
        Aside(
            "Imputed values differ from observed ones where the rows that lack them differ too. Look for "
            "differences that the other columns cannot explain."
        ),
    ]


def imputation_document(data: ImputedData) -> Document:
    blocks = [Facts(imputation_facts(data)), *missing_blocks(data), *note_paragraphs(data.notes)]
    return Document("Multiple imputation", blocks)
