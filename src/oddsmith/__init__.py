"""Regression for outcomes that are categories or counts."""

from oddsmith.diagnostics import Note, OddsmithError, OddsmithWarning

__all__ = ["Note", "OddsmithError", "OddsmithWarning"]
