"""Substantive-model-compatible imputation: how many chains are run, and for how long."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from oddsmith.data.columns import Array, Table, is_missing
from oddsmith.diagnostics import Note, listing
from oddsmith.imputation.chain import Chain, monitored
from oddsmith.imputation.derived import derived_notes
from oddsmith.imputation.how_many import FEWEST_CHOSEN, imputations_for
from oddsmith.imputation.imputed_data import (
    Chains,
    ImputationModel,
    ImputedCells,
    ImputedData,
    cells_of,
    with_cells,
)
from oddsmith.imputation.joint_model import JointModel
from oddsmith.imputation.mixing import Mixing
from oddsmith.imputation.parameter_draws import Posterior, covariance_root
from oddsmith.imputation.regression import Parameters
from oddsmith.imputation.study import Study
from oddsmith.model.request import Request
from oddsmith.progress import tracked
from oddsmith.runtime import compile_from_now, in_threads, reuse_freed_memory

MOST_IMPUTATIONS = 1000
# Mixing cannot be judged from fewer chains, so these are run even for fewer imputations.
_FEWEST_CHAINS = 10
# One chain makes the first rounds for all, since those only leave the first guesses behind.
_SHARED_ROUNDS = 12
# The rounds after which mixing is judged.
_CHECKS = (8, 12, 20, 32, 48, 72, 108, 160)
# With fewer cells in the table, threads lose more in waiting for Python's lock than they gain.
_FEWEST_CELLS_FOR_THREADS = 80_000


def impute_table(
    request: Request, data: Table, auxiliary: Sequence[str], bounds: object, m: int | None, seed: int | None
) -> ImputedData:
    """Imputations of the columns that a model and the `auxiliary` names use. The other columns are kept."""
    compile_from_now()
    seed = secrets.randbits(31) if seed is None else seed
    study = Study.of(request, data, auxiliary, bounds)
    reuse_freed_memory()
    random = _generator(seed, 0)
    with np.errstate(all="ignore"):
        model = JointModel.of(study, random)
    start = Chain.started(model, random)
    if model.columns:
        chains = _mixed_chains(start.advanced(_SHARED_ROUNDS - 1).tuned(), m, seed, study)
        quantities = monitored(model, model.table, start.parameters)
        names = tuple(f"{name}: {statistic}" for name, statistic, _ in quantities)
        history = Chains(names, np.array([chain.history for chain in chains]))
    else:
        chains = [start] * (m or FEWEST_CHOSEN)
        history = None
    chains = chains[:m]
    description = ImputationModel(
        study.formula,
        model.family,
        study.sides,
        study.auxiliary,
        study.design,
        request.conditions,
        model.methods,
        seed,
    )
    columns = {name: with_cells(column, cells_of(column).copy()) for name, column in data.columns.items()}
    notes = (*study.notes, *derived_notes(study), *_mixing_notes(history))
    return ImputedData(
        replace(data, columns=columns), _cells(study, chains), len(chains), description, history, notes
    )


def _generator(seed: int, chain: int) -> np.random.Generator:
    """Each chain has its own stream, so the result is the same on any number of cores."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(chain,)))


def _mixed_chains(start: Chain, m: int | None, seed: int, study: Study) -> list[Chain]:
    cells = len(study.table) * len(study.table.columns)
    apply: Callable[..., Iterator[Chain]] = in_threads if cells >= _FEWEST_CELLS_FOR_THREADS else map

    def branches(first: int, stop: int) -> list[Chain]:
        return [
            replace(start, random=_generator(seed, 1 + index), history=()) for index in range(first, stop)
        ]

    def mixed(chains: list[Chain]) -> list[Chain]:
        """The chains at the first check, from the longest one's on, that they pass."""
        for rounds in (rounds for rounds in _CHECKS if rounds >= len(chains[0].history)):
            advancing = apply(partial(Chain.advanced, rounds=rounds), chains)
            chains = list(tracked(advancing, len(chains), f"Imputing, to round {rounds}"))
            if Mixing.of(np.array([chain.history for chain in chains])).mixed.all():
                break
        return chains

    chains = mixed(branches(0, max(m or FEWEST_CHOSEN, _FEWEST_CHAINS)))
    if m is None:
        chains = mixed(chains + branches(len(chains), imputations_for(_missing_information(chains, study))))
    return chains


def _missing_information(chains: Sequence[Chain], study: Study) -> float:
    """The largest B / (B + W) among the formula's terms, from a fit without groups to each completed table."""
    analysis = chains[0].model.likelihood[0]
    layout = analysis.model.layout
    regression = replace(analysis, counted=np.ones_like(analysis.counted), groupings=())

    def fitted(chain: Chain) -> tuple[Array, Array]:
        mode = chain.parameters[analysis].mode
        with np.errstate(all="ignore"):
            optimum = Posterior(regression, chain.table(), Parameters(mode, mode)).maximum()
        assert optimum.evaluation.information is not None
        root = covariance_root(optimum.evaluation.information)
        return layout.reported(optimum.point + optimum.step), layout.variances(root @ root.T)

    estimates, variances = zip(*in_threads(fitted, list(chains)), strict=True)
    between = np.var(estimates, axis=0, ddof=1)
    fractions = np.nan_to_num(between / (between + np.mean(variances, axis=0)))
    terms = study.formula.right.terms
    is_wanted = [not terms or coefficient.formula_term in terms for coefficient in layout.coefficients]
    return float(fractions[is_wanted].max(initial=0))


def _cells(study: Study, chains: Sequence[Chain]) -> dict[str, ImputedCells]:
    missing = {name: np.flatnonzero(is_missing(study.table.columns[name])) for name in study.incomplete}
    values: dict[str, list[Array]] = {name: [] for name in missing}
    for chain in chains:
        table = chain.table()
        for name, rows in missing.items():
            values[name].append(cells_of(table.columns[name])[rows])
    return {name: ImputedCells(study.rows[rows], np.array(values[name])) for name, rows in missing.items()}


def _mixing_notes(history: Chains | None) -> tuple[Note, ...]:
    if history is None:
        return ()
    mixed = Mixing.of(history.values).mixed
    if mixed.all():
        return ()
    names = tuple(name for name, has_mixed in zip(history.names, mixed, strict=True) if not has_mixed)
    message = (
        f"The chains of the imputation had not mixed after {history.values.shape[1]} rounds, for "
        f"{listing(names, 6)}. Pooled intervals may be too narrow."
    )
    advice = (
        "The usual causes are a column that is almost all missing, and one that is computed from others: write "
        "that as a term, such as I(weight / height^2)."
    )
    return (Note.advising("convergence", names, message, advice),)
