"""Fitting a problem in the way that its formula calls for."""

from oddsmith.inference.fitted import Fitted
from oddsmith.inference.fitting.single_level import fit_single_level
from oddsmith.model.problem import Problem


def fit_problem(problem: Problem) -> Fitted:
    if not problem.formula.right.groups:
        return fit_single_level(problem)
    from oddsmith.inference.fitting.multilevel import fit_multilevel

    return fit_multilevel(problem)
