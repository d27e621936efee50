"""Saved models: versioned JSON that holds no rows and no code. docs/saving.md defines the format.

A file that any release has written must open in every later one. The names in a file are therefore the
format's own, and a change to the classes behind them is absorbed here.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from oddsmith.data.writing import write_atomically
from oddsmith.diagnostics import OddsmithError
from oddsmith.model.problem import Problem
from oddsmith.results.base import Result
from oddsmith.results.fit import Fit
from oddsmith.results.saved.entries import Entry
from oddsmith.results.saved.envelope import damaged, opened, read_bytes, sealed
from oddsmith.results.saved.fitted import record_fitted, restore_fitted
from oddsmith.results.saved.problem import record_problem, restore_problem


def load(path: str | os.PathLike[str]) -> Any:
    """Open the `Fit` or `SampledFit` that `save` has written. No file can run code.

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
    return sealed(_record(result))


def from_bytes(raw: bytes, name: str, inputs: tuple[Path, ...] = ()) -> Any:
    """`name` is what errors call the file, and `inputs` are the files that no output may replace."""
    content = opened(raw, name)
    try:
        return _restore(content, replace(restore_problem(content["model"]), inputs=inputs))
    except OddsmithError as error:
        raise damaged(name, error) from None


# The modules for groups and draws load on first use, so that a plain model opens quickly.
def _record(result: Any) -> dict[str, Any]:
    content = {"model": record_problem(result._problem)}
    if isinstance(result, Fit):
        content["fit"], found = record_fitted(result._fitted), result._fitted.groups
        if found is not None:
            from oddsmith.results.saved.groups import record_effects, record_structure

            content["model"]["groups"] = record_structure(
                found.structure, [own.labels for own in found.effects]
            )
            content["fit"]["group_effects"] = record_effects(found)
        return content
    from oddsmith.results.saved.groups import record_structure
    from oddsmith.results.saved.posterior import record_posterior

    posterior = result._posterior
    if posterior.structure is not None:
        content["model"]["groups"] = record_structure(posterior.structure, posterior.labels)
    return content | {"posterior": record_posterior(posterior)}


def _restore(content: Entry, problem: Problem) -> Result:
    if not (content["posterior"] or problem.formula.right.groups):
        return Fit(restore_fitted(problem, content["fit"], None))
    from oddsmith.results.saved.groups import restore_effects, restore_structure

    if not content["posterior"]:
        structure, named = restore_structure(problem, content["model"]["groups"])
        size = problem.model.layout.size + structure.size
        effects = restore_effects(structure, named, size, content["fit"]["group_effects"])
        return Fit(restore_fitted(problem, content["fit"], effects))
    from oddsmith.results.sampled import SampledFit
    from oddsmith.results.saved.posterior import restore_posterior

    if not problem.formula.right.groups:
        return SampledFit(restore_posterior(problem, None, (), content["posterior"]))
    structure, named = restore_structure(problem, content["model"]["groups"])
    return SampledFit(restore_posterior(problem, structure, named, content["posterior"]))


def _named(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise OddsmithError(f"Give the path of a file, such as 'model.json', not {type(path).__name__}.")
    return repr(os.fspath(path))
