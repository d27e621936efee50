"""Regression for outcomes that are categories or counts."""

import importlib
from typing import TYPE_CHECKING, Any

from oddsmith.diagnostics import Note, OddsmithError, OddsmithWarning

if TYPE_CHECKING:
    from oddsmith.data import read
    from oddsmith.standalone.cross_table import crosstab
    from oddsmith.standalone.growth import growth_curve

__all__ = ["Note", "OddsmithError", "OddsmithWarning", "crosstab", "growth_curve", "read"]

# Names that load on first use, with their modules, so that importing the package stays quick.
_LAZY = {"crosstab": "standalone.cross_table", "growth_curve": "standalone.growth", "read": "data"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'oddsmith' has no attribute {name!r}")
    return getattr(importlib.import_module(f"oddsmith.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]
