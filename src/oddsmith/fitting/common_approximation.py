"""Putting the likelihoods of several multilevel fits on one approximation, so that they can be compared."""

from collections.abc import Sequence
from dataclasses import replace

from oddsmith.fitting.fitted import Fitted


def on_common_approximation(fits: Sequence[Fitted]) -> tuple[Sequence[Fitted], str | None]:
    """The fits, redone where need be with each grouping's roughest approximation among them, and then its name.

    Otherwise the difference between two approximations would count as evidence. Exact likelihoods stay as
    they are, and so do those whose points were all chosen to make them nearly exact.
    """
    if not any(fitted.groups for fitted in fits):
        return fits, None
    from oddsmith.estimators.multilevel.approximation import common_points
    from oddsmith.estimators.multilevel.marginal import Linear, Marginal

    approximate = {
        index: fitted.objective
        for index, fitted in enumerate(fits)
        if isinstance(fitted.objective, Marginal) and not isinstance(fitted.objective, Linear)
    }
    were_chosen = [fits[index].problem.request.quadrature == "auto" for index in approximate]
    rules = common_points(list(approximate.values()), were_chosen)
    redone = list(fits)
    name = None
    for (index, objective), points in zip(approximate.items(), rules, strict=True):
        if points != objective.points:
            common = replace(objective, points=points, fewer=None)
            redone[index] = replace(fits[index], objective=common, estimate=common.maximise())
            name = common.kind
    return redone, name
