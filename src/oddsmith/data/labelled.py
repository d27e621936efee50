"""SPSS, Stata and SAS files, whose numbers may stand for labels. pyreadstat reads them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Factor, Table
from oddsmith.data.database import damaged
from oddsmith.data.frames import row_numbers, typed_table
from oddsmith.data.labels import relabelled
from oddsmith.data.names import Selection
from oddsmith.data.text import narrowed
from oddsmith.diagnostics import Note, import_extra, listing


def labelled_table(path: Path, kind: str, selection: Selection) -> Table:
    """The table in a file that `pyreadstat.read_<kind>` reads. Declared missing codes are missing."""
    pyreadstat = import_extra("pyreadstat", "formats")
    reader = getattr(pyreadstat, f"read_{kind}")
    try:
        stored = reader(str(path), metadataonly=True)[1].column_names
        selected = {name: stored[i] for name, i in selection.positions_in_file(stored).items()}
        frame, about = reader(str(path), usecols=list(selected.values()) or None)
        label_sets = about.value_labels
        if kind == "sas7bdat" and (catalogue := _catalogue(path)):
            label_sets = pyreadstat.read_sas7bcat(str(catalogue))[1].value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise damaged(error) from error
    table = typed_table({name: frame[key] for name, key in selected.items()}, row_numbers(1, len(frame)))
    columns, notes = dict(table.columns), []
    for name, key in selected.items():
        column = columns[name]
        labels = label_sets.get(about.variable_to_label.get(key), {})
        if not isinstance(column, Factor):
            columns[name] = narrowed(column)
        if not labels:
            continue
        codes, values = frame[key].replace("", np.nan).factorize(sort=True)
        named = [f"{_shown(value)} = {labels[value]!r}" for value in values if value in labels]
        if named and (len(named) == len(values) or isinstance(column, Factor)):
            columns[name] = _labelled_factor(codes, values.tolist(), labels)
        elif named:
            message = (
                f"Column {name!r} is read as numbers, since only some of its values have labels "
                f"({listing(named, 6)}). If one of these means a missing value, declare it so in the file."
            )
            notes.append(Note("labels", (name,), message))
    return Table(columns, table.row_labels, tuple(notes))


def _catalogue(path: Path) -> Path | None:
    """SAS keeps value labels in a second file."""
    candidates = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _labelled_factor(codes: Array, values: list[Any], labels: Mapping[Any, str]) -> Factor:
    """Levels in the order of their codes. Two codes with one label stay apart."""
    texts = [labels.get(value, "").strip() or _shown(value) for value in values]
    uses = Counter(texts)
    levels = [
        text if uses[text] == 1 else f"{text} ({_shown(value)})"
        for text, value in zip(texts, values, strict=True)
    ]
    return replace(relabelled(codes, levels, levels), coded=True)


def _shown(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)
