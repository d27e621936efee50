"""What every kind of fit has."""

import os

from oddsmith.diagnostics import Note
from oddsmith.estimation.problem import Problem
from oddsmith.families import Family
from oddsmith.present.document import Printable


class Result(Printable):
    def __init__(self, problem: Problem, notes: tuple[Note, ...]) -> None:
        self._problem, self._notes = problem, notes

    @property
    def formula(self) -> str:
        """The formula, written out in full."""
        return self._problem.formula.text

    @property
    def family(self) -> Family:
        assert self._problem.request.family is not None
        return self._problem.request.family

    @property
    def nobs(self) -> float:
        """The number of rows used, or the sum of their frequency weights."""
        nobs = self._problem.census.nobs
        return int(nobs) if nobs == int(nobs) else nobs

    @property
    def has_groups(self) -> bool:
        """Whether the formula has group terms."""
        return bool(self._problem.formula.right.groups)

    @property
    def notes(self) -> list[Note]:
        """What a reader should know: dropped rows and columns, separation, boundaries, convergence."""
        return list(self._notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, without the fitted rows, for `om.load` and `oddsmith predict`."""
        from oddsmith.results.saved import save

        save(self, path)
