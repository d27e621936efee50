"""A posterior whose draws come from several imputations."""

from collections.abc import Sequence
from functools import cached_property

from oddsmith.estimators.bayes.posterior import Posterior, Sampler
from oddsmith.imputation.imputed_data import ImputedData
from oddsmith.imputation.pooling.mixture import mixed_posterior
from oddsmith.imputation.pooling.problems import ImputedProblems, stacked
from oddsmith.model.problem import Problem
from oddsmith.model.request import Request
from oddsmith.results.sampled import SampledFit


def sample_imputations(request: Request, data: ImputedData, sampler: Sampler) -> SampledFit:
    source = ImputedProblems.of(request, data)
    return MixedFit(mixed_posterior(source.problems, sampler, source.notes), source.problems)


class MixedFit(SampledFit):
    """What `om.sample` returns for imputations. Its averages run over the rows of all of them."""

    def __init__(self, posterior: Posterior, problems: Sequence[Problem]) -> None:
        super().__init__(posterior)
        self._problems = problems

    @cached_property
    def _averaged(self) -> Problem:
        return stacked(self._problem, self._problems)
