"""Printing a command's results as text or as JSON."""

import json
import math
import sys
from collections.abc import Mapping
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
    texts = (
        "\n".join(Grid(result, result.attrs.get("title", name.replace("_", " ").capitalize())).lines())
        if isinstance(result, pd.DataFrame)
        else str(result)
        for name, result in sections.items()
    )
    encoding = sys.stdout.encoding or "utf-8"
    print("\n\n".join(texts).encode(encoding, "backslashreplace").decode(encoding))


def show(sections: Sections, as_json: bool) -> None:
    (print_json if as_json else print_text)(sections)


def print_json(content: object) -> None:
    print(json.dumps(_plain(content), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """Strict JSON has no word for NaN or infinity: they become null, "inf" and "-inf"."""
    if isinstance(value, pd.DataFrame):
        return _plain(value.to_dict("records"))
    if hasattr(value, "tables"):
        notes = {"notes": value.notes} if hasattr(value, "notes") else {}
        return _plain(value.tables() | notes)
    if is_dataclass(value) and not isinstance(value, type):
        return _plain(asdict(value))
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return _plain(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return None if value is pd.NA else value
