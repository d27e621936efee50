"""The posterior given incomplete data, as the mixture of the imputations' posteriors (Zhou and Reiter, 2010)."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from oddsmith.diagnostics import Note
from oddsmith.estimators.bayes.draws import Draws, divergence_notes, mixing_notes, mixing_of
from oddsmith.estimators.bayes.posterior import Posterior, Sampler, reported, under_same_prior
from oddsmith.imputation.how_many import too_few_to_mix_notes
from oddsmith.imputation.pooling.problems import naming_imputation, without_rows
from oddsmith.model.problem import Problem

# With fewer draws from each imputation, a chain that is stuck there would not show.
_LEAST_DRAWS = 50


def mixed_posterior(problems: Sequence[Problem], sampler: Sampler, notes: Sequence[Note]) -> Posterior:
    """Each chain takes an equal run of draws from every imputation, under the first one's priors.

    The imputations' posteriors differ, and should. So mixing is judged on each draw's distance from the mean of
    its own imputation.
    """
    m = len(problems)
    per_imputation = replace(sampler, draws=max(-(-sampler.draws // m), _LEAST_DRAWS))
    first = per_imputation.estimate(problems[0])
    runs = [first.draws]
    seeds = np.random.SeedSequence([sampler.seed, m]).generate_state(m - 1).tolist()
    for number, (problem, seed) in enumerate(zip(problems[1:], seeds, strict=True), 2):
        with naming_imputation(number):
            runs.append(under_same_prior(first, problem, replace(per_imputation, seed=seed)))
    draws = Draws(
        *(np.concatenate([getattr(run, field.name) for run in runs], axis=1) for field in fields(Draws))
    )
    by_imputation = [reported(first.model.layout, first.indices, run.points) for run in runs]
    means = np.array([values.mean(axis=(0, 1)) for values in by_imputation])
    centred = np.concatenate(
        [values - mean for values, mean in zip(by_imputation, means, strict=True)], axis=1
    )
    mixing = mixing_of(centred)
    return replace(
        first,
        problem=without_rows(first.problem, problems),
        draws=draws,
        mixing=mixing,
        notes=(
            *notes,
            *(note for note in first.notes if note.kind != "convergence"),
            *too_few_to_mix_notes(first.names, means, centred.var(axis=(0, 1))),
            *mixing_notes(first.names, mixing),
            *divergence_notes(draws, None),
        ),
    )
