"""The covariance of the estimates, and the degrees of freedom that go with it."""

from dataclasses import fields
from typing import Any

import numpy as np

from oddsmith.data.columns import Array
from oddsmith.design.layout import Layout
from oddsmith.model.survey import Survey
from oddsmith.results.saved.entries import Entry, array, number
from oddsmith.results.saved.sampling import record_design, restore_design
from oddsmith.uncertainty.components.summary import VarianceComponents
from oddsmith.uncertainty.covariance import Basis, Covariance
from oddsmith.uncertainty.degrees_of_freedom import (
    ByCoefficient,
    Constant,
    DegreesOfFreedom,
    Least,
    LeverageBound,
    VarianceMoments,
)
from oddsmith.uncertainty.rubin import Pooling
from oddsmith.uncertainty.satterthwaite import InvariantSatterthwaite, Satterthwaite
from oddsmith.uncertainty.survey.summary import Wishart


def record_covariance(covariance: Covariance) -> dict[str, Any]:
    return {
        "description": covariance.description,
        "basis": covariance.basis.value,
        "dispersion": number(covariance.dispersion),
        "matrix": array(covariance.matrix),
        "unseen_excess": array(covariance.unseen_excess),
        "df": array(covariance.coefficient_df),
        "derived_df": None if covariance.derived_df is None else number(covariance.derived_df),
        **_record_df(covariance.df.portable),
        "variance_components": _record_components(covariance.components),
        **({} if covariance.design is None else {"design": record_design(covariance.design)}),
    }


def _record_components(components: VarianceComponents | None) -> dict[str, Any] | None:
    if components is None:
        return None
    return {field.name: array(getattr(components, field.name)) for field in fields(components)}


def _record_df(df: DegreesOfFreedom) -> dict[str, Any]:
    """The entry from which any combination's degrees of freedom follow, unless all have the same."""
    match df:
        case Pooling():
            return {"pooling": _record_pooling(df)}
        case Satterthwaite():
            return {"information_derivatives": array(df.slopes)}
        case InvariantSatterthwaite():
            return {"variance_slopes": {"covariance": array(df.covariance), "slopes": array(df.slopes)}}
        case VarianceMoments():
            moments = {"root": array(df.root), "covariance": array(df.covariance)}
            return {"variance_moments": moments | {"most": number(df.most)}}
        case ByCoefficient():
            return {
                "by_coefficient": {
                    "variances": array(df.variances),
                    "df": array(df.df),
                    "most": number(df.most),
                    "bound": df.bound
                    and {"covariance": array(df.bound.covariance), "weighted": array(df.bound.weighted)},
                }
            }
        case Least():
            return {"least_of": [_record_df(way) for way in df.ways]}
    assert isinstance(df, Constant)
    return {}


def _record_pooling(pooling: Pooling) -> dict[str, Any]:
    complete = pooling.complete
    return {
        "imputations": pooling.m,
        "within": array(pooling.within),
        "added": array(pooling.added),
        "complete": {
            "df": None if complete.constant is None else number(complete.constant),
            "matrix": array(complete.covariance) if isinstance(complete, Satterthwaite) else None,
            **_record_df(complete),
        },
    }


def _restore_pooling(entry: Entry, layout: Layout, size: int, is_survey: bool) -> Pooling:
    within = entry["within"].array(size, size, finite=False)
    complete = entry["complete"]
    matrix = complete["matrix"].array(size, size, finite=False) if complete["matrix"] else within
    df = _restore_df(complete, layout, matrix)
    if df is None:
        df = (Wishart if is_survey else Constant)(complete["df"].positive(finite=False))
    return Pooling(entry["imputations"].whole(2), within, entry["added"].array(size, size, finite=False), df)


def restore_covariance(entry: Entry, layout: Layout, size: int, survey: Survey | None) -> Covariance:
    """That of `size` parameters, of which the first are the layout's coefficients."""
    matrix = entry["matrix"].array(size, size, finite=False)
    design = restore_design(entry["design"], survey, layout.size)
    pooling = (
        _restore_pooling(entry["pooling"], layout, size, design is not None) if entry["pooling"] else None
    )
    df = pooling or _restore_df(entry, layout, matrix)
    coefficient_df: float | Array
    if df is None:
        coefficient_df = entry["df"].positive(finite=False)
        df = Constant(coefficient_df) if design is None else Wishart(design.df)
    else:
        coefficient_df = entry["df"].array(layout.size, finite=False)
    entry["basis"].require(entry["basis"].text() in list(Basis), f"one of {', '.join(Basis)}")
    return Covariance(
        matrix,
        entry["description"].text(),
        basis=Basis(entry["basis"].text()),
        df=df,
        coefficient_df=coefficient_df,
        derived_df=entry["derived_df"].positive(finite=False) if entry["derived_df"] else None,
        dispersion=entry["dispersion"].number(finite=False),
        unseen_excess=entry["unseen_excess"].array(size, size) if entry["unseen_excess"] else None,
        components=_restore_components(
            entry["variance_components"], size - layout.size, pooling.complete if pooling else df
        ),
        design=design,
        pooling=pooling,
    )


def _restore_components(entry: Entry, count: int, df: DegreesOfFreedom) -> VarianceComponents | None:
    if not entry:
        return None
    entry.require(count > 0 and isinstance(df, InvariantSatterthwaite), "that of a model with group terms")
    assert isinstance(df, InvariantSatterthwaite)
    return VarianceComponents(
        change=entry["change"].array(count + 1),
        loadings=entry["loadings"].array(count + 1, len(df.slopes)),
        totals=entry["totals"].array(count),
        covariance=entry["covariance"].array(count, count),
    )


def _restore_df(entry: Entry, layout: Layout, matrix: Array) -> DegreesOfFreedom | None:
    if not entry["least_of"]:
        return _restore_one_way(entry, layout, matrix)
    ways = [_restore_one_way(way, layout, matrix) for way in entry["least_of"].items()]
    entry["least_of"].require(bool(ways) and all(ways), "a list of degrees of freedom")
    return Least(tuple(filter(None, ways)))


def _restore_one_way(entry: Entry, layout: Layout, matrix: Array) -> DegreesOfFreedom | None:
    size = len(matrix)
    if slopes := entry["information_derivatives"]:
        # Sigma is the last coefficient, and the first of the parameters that the information depends on.
        fixed = layout.size - 1
        entry.require(fixed >= 0 and size > layout.size, "that of a linear model with group terms")
        return Satterthwaite(matrix, slopes.array(size - fixed, fixed, fixed, finite=False))
    if adjusted := entry["variance_slopes"]:
        square = layout.size, layout.size
        return InvariantSatterthwaite(
            adjusted["covariance"].array(*square), adjusted["slopes"].array(None, *square)
        )
    if moments := entry["variance_moments"]:
        root = moments["root"].array(size, None)
        rank = root.shape[1]
        pairs = rank * (rank + 1) // 2
        return VarianceMoments(root, moments["covariance"].array(pairs, pairs), moments["most"].positive())
    if by_coefficient := entry["by_coefficient"]:
        return _restore_by_coefficient(by_coefficient, layout, size)
    return None


def _restore_by_coefficient(entry: Entry, layout: Layout, size: int) -> ByCoefficient:
    df = entry["df"].array(size)
    entry["df"].require(
        size == layout.size and bool(np.all(df > 0)), "a positive figure for each coefficient"
    )
    bound = None
    if matrices := entry["bound"]:
        bound = LeverageBound(
            matrices["covariance"].array(size, size), matrices["weighted"].array(size, size)
        )
    return ByCoefficient(layout, entry["variances"].array(size), df, entry["most"].positive(), bound)
