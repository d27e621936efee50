"""Regression for outcomes that are categories or counts."""

import importlib
from typing import TYPE_CHECKING, Any

from oddsmith.diagnostics import Note, OddsmithError, OddsmithWarning

if TYPE_CHECKING:
    from oddsmith.api import fit as fit
    from oddsmith.api import sample as sample
    from oddsmith.data import read as read
    from oddsmith.estimators.bayes.priors import LKJ as LKJ
    from oddsmith.estimators.bayes.priors import Exponential as Exponential
    from oddsmith.estimators.bayes.priors import HalfNormal as HalfNormal
    from oddsmith.estimators.bayes.priors import HalfStudentT as HalfStudentT
    from oddsmith.estimators.bayes.priors import Normal as Normal
    from oddsmith.estimators.bayes.priors import StudentT as StudentT
    from oddsmith.families import BetaBinomial as BetaBinomial
    from oddsmith.families import Binomial as Binomial
    from oddsmith.families import Gaussian as Gaussian
    from oddsmith.families import Multinomial as Multinomial
    from oddsmith.families import NegativeBinomial as NegativeBinomial
    from oddsmith.families import OneVsRest as OneVsRest
    from oddsmith.families import Ordinal as Ordinal
    from oddsmith.families import Poisson as Poisson
    from oddsmith.model.penalty import Lasso as Lasso
    from oddsmith.model.penalty import Ridge as Ridge
    from oddsmith.model.survey import Survey as Survey
    from oddsmith.results.comparison import compare as compare
    from oddsmith.results.fit import Fit as Fit
    from oddsmith.results.imputations import Imputations as Imputations
    from oddsmith.results.imputations import imputations as imputations
    from oddsmith.results.imputations import impute as impute
    from oddsmith.results.loading import load as load
    from oddsmith.results.penalised import PenalisedFit as PenalisedFit
    from oddsmith.results.pooled import PooledFit as PooledFit
    from oddsmith.results.sampled import SampledFit as SampledFit
    from oddsmith.results.side_by_side import side_by_side as side_by_side
    from oddsmith.standalone.codebook import codebook as codebook
    from oddsmith.standalone.cross_table import crosstab as crosstab
    from oddsmith.standalone.growth import growth_curve as growth_curve
    from oddsmith.standalone.table_one import describe as describe

# Names that load on first use, with their modules, so that importing the package stays quick.
_LAZY = {
    "BetaBinomial": "families",
    "Binomial": "families",
    "Exponential": "estimators.bayes.priors",
    "Fit": "results.fit",
    "Gaussian": "families",
    "HalfNormal": "estimators.bayes.priors",
    "HalfStudentT": "estimators.bayes.priors",
    "Imputations": "results.imputations",
    "LKJ": "estimators.bayes.priors",
    "Lasso": "model.penalty",
    "Multinomial": "families",
    "NegativeBinomial": "families",
    "Normal": "estimators.bayes.priors",
    "OneVsRest": "families",
    "Ordinal": "families",
    "PenalisedFit": "results.penalised",
    "Poisson": "families",
    "PooledFit": "results.pooled",
    "Ridge": "model.penalty",
    "SampledFit": "results.sampled",
    "StudentT": "estimators.bayes.priors",
    "Survey": "model.survey",
    "codebook": "standalone.codebook",
    "compare": "results.comparison",
    "crosstab": "standalone.cross_table",
    "describe": "standalone.table_one",
    "fit": "api",
    "growth_curve": "standalone.growth",
    "imputations": "results.imputations",
    "impute": "results.imputations",
    "load": "results.loading",
    "read": "data",
    "sample": "api",
    "side_by_side": "results.side_by_side",
}

__all__ = ["Note", "OddsmithError", "OddsmithWarning"]
__all__ += list(_LAZY)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("oddsmith")
    if name not in _LAZY:
        raise AttributeError(f"module 'oddsmith' has no attribute {name!r}")
    return getattr(importlib.import_module(f"oddsmith.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]
