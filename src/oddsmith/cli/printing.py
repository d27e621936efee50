"""Printing a command's results as text or as JSON."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from oddsmith.present.document import Grid

# Results by name: DataFrames, or objects that print themselves and have `tables()`.
Sections = dict[str, Any]


def by_row(frame: pd.DataFrame) -> pd.DataFrame:
    """With the file's row numbers as a column, since printed tables have no index."""
    return frame.reset_index(names="row", allow_duplicates=True)


def print_text(sections: Sections) -> None:
    text = "\n\n".join(_text(name, result) for name, result in sections.items())
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _text(name: str, result: object) -> str:
    if not isinstance(result, pd.DataFrame):
        return str(result)
    title = result.attrs.get("title", name.replace("_", " ").capitalize())
    return "\n".join(Grid(result, title).lines())


def show(sections: Sections, as_json: bool) -> None:
    (print_json if as_json else print_text)(sections)


def print_json(content: object) -> None:
    print(_json(content, "\n"))


def _json(value: Any, newline: str) -> str:
    """Indented as by `json.dumps`, which would take half a minute over a table of a million rows.

    `newline` is a line break with the indentation of the value's own line.
    Strict JSON has no word for NaN or infinity: they become null, "inf" and "-inf".
    """
    deeper = newline + "  "
    if isinstance(value, pd.DataFrame):
        return _enclosed("[]", _records(value, deeper), newline)
    if hasattr(value, "tables"):
        notes = {"notes": value.notes} if hasattr(value, "notes") else {}
        return _json(value.tables() | notes, newline)
    if is_dataclass(value) and not isinstance(value, type):
        return _json(asdict(value), newline)
    if isinstance(value, Mapping):
        entries = [f"{json.dumps(str(key))}: {_json(item, deeper)}" for key, item in value.items()]
        return _enclosed("{}", entries, newline)
    if isinstance(value, list | tuple):
        return _enclosed("[]", [_json(item, deeper) for item in value], newline)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        value = None if math.isnan(value) else str(value)
    return json.dumps(None if value is pd.NA else value)


def _enclosed(brackets: str, entries: list[str], newline: str) -> str:
    if not entries:
        return brackets
    deeper = newline + "  "
    return brackets[0] + deeper + f",{deeper}".join(entries) + newline + brackets[1]


def _records(frame: pd.DataFrame, newline: str) -> list[str]:
    """Each row as an object, by filling one template."""

    def cells(column: pd.Series) -> Iterable[str]:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
            return (repr(cell) if math.isfinite(cell) else _json(cell, "") for cell in column.tolist())
        if isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype):
            codes, distinct = pd.factorize(column, use_na_sentinel=False)
            texts = [_json(cell, "") for cell in distinct]
            return (texts[code] for code in codes.tolist())
        return (_json(cell, newline + "  ") for cell in column)

    columns = {json.dumps(str(name)).replace("%", "%%"): cells(column) for name, column in frame.items()}
    template = _enclosed("{}", [f"{key}: %s" for key in columns], newline)
    return [template % row for row in zip(*columns.values(), strict=True)]
