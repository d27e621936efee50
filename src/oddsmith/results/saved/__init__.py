"""Saved models: versioned JSON that holds no rows and no code. docs/saving.md defines the format.

A file that any release has written must open in every later one. The names in a file are therefore the
format's own, and a change to the classes behind them is absorbed here.
"""

import os
from dataclasses import replace
from pathlib import Path

from oddsmith.data.writing import write_atomically
from oddsmith.diagnostics import OddsmithError
from oddsmith.results.base import Result
from oddsmith.results.fit import Fit
from oddsmith.results.saved.envelope import damaged, opened, read_bytes, sealed
from oddsmith.results.saved.fitted import record_fitted, restore_fitted
from oddsmith.results.saved.problem import record_problem, restore_problem


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a model that `save` has written. No file can run code.

    The model prints, tests hypotheses and predicts as the original did. What needs the fitted rows refuses.
    """
    name, file = _named(path), Path(path).expanduser()
    return from_bytes(read_bytes(file, name), name, (file.absolute(),))


def save(result: Result, path: str | os.PathLike[str]) -> None:
    name, raw = _named(path), to_bytes(result)
    # A file that would not open is found out now, while the fit is still there.
    from_bytes(raw, f"The model for {name}")
    write_atomically(path, lambda draft: draft.write_bytes(raw), inputs=result._problem.inputs)


def to_bytes(result: Result) -> bytes:
    assert isinstance(result, Fit)
    return sealed({"model": record_problem(result._problem), "fit": record_fitted(result._fitted)})


def from_bytes(raw: bytes, name: str, inputs: tuple[Path, ...] = ()) -> Fit:
    """`name` is what errors call the file, and `inputs` are the files that no output may replace."""
    content = opened(raw, name)
    try:
        problem = replace(restore_problem(content["model"]), inputs=inputs)
        return Fit(restore_fitted(problem, content["fit"]))
    except OddsmithError as error:
        raise damaged(name, error) from None


def _named(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise OddsmithError(f"Give the path of a file, such as 'model.json', not {type(path).__name__}.")
    return repr(os.fspath(path))
