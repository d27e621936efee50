"""A model's rows, priors and geometry, in the plain types that compiled code takes."""

from typing import Any, NamedTuple

from numba import types
from numba.experimental import structref
from numba.typed import List

from oddsmith.data.columns import Array
from oddsmith.estimators.bayes.effect_transform import Workspace
from oddsmith.runtime import compiled


class CompressedRows(NamedTuple):
    """A sparse matrix in CSR form."""

    starts: Array
    columns: Array
    values: Array


class CompiledMatrix(NamedTuple):
    """A block's `Matrix`, which adds to one linear `predictor`. Its coefficients are those from `start` on."""

    values: Array
    columns: Array
    subscripts: Array
    start: int
    predictor: int


class CompiledBlock(NamedTuple):
    """A block of rows, with `offsets` (K, n). Its matrices follow the last block's, up to `matrices_stop`."""

    y: Array
    weights: Array
    offsets: Array
    matrices_stop: int


class CompiledTerm(NamedTuple):
    """A group term, in the symbols of `effect_transform`."""

    effects_start: int
    variances_start: int
    priors: Array  # of its standard deviations, as in `log_priors`
    lkj_shapes: Array
    rotation: Array  # the transform works on `rotation` times the groups' effects, unless that is empty
    factor: Array  # F
    factor_gradient: Array
    space: Workspace
    linear: Array  # a flat view of h in `space`
    effects: Array  # and of b


class CompiledCore(NamedTuple):
    """What a model has only one of. The last fields are those of `Geometry`."""

    settings: Array  # the family's, for its kernel
    combinations: CompressedRows  # of the coefficients, which the priors are on
    priors: Array  # as in `log_priors`
    thresholds_start: int
    threshold_count: int
    typical_gaps: Array  # between thresholds that are the same in every row
    nonparallel_rows: Array  # where they are not: the distinct rows of their columns, (columns, rows)
    linear: Array
    coupling: CompressedRows
    whitening: Array
    scales: Array
    early: int
    interrupted: Array  # one flag, which Ctrl-C sets


@structref.register
class _CompiledModelType(types.StructRef):
    pass


class CompiledModel(structref.StructRefProxy):
    """One chain's model. It stays on the compiled side: passing its arrays would cost more than using them."""


structref.define_proxy(CompiledModel, _CompiledModelType, ["kernel", "core", "matrices", "blocks", "terms"])


@compiled
def empty_model(
    kernel: Any, core: CompiledCore, matrix: CompiledMatrix, block: CompiledBlock, term: CompiledTerm
) -> CompiledModel:
    """A model with empty lists. The last three arguments give only their types."""
    model: Any = CompiledModel(kernel, core, List([matrix]), List([block]), List([term]))
    model.matrices.pop()
    model.blocks.pop()
    model.terms.pop()
    return model


@compiled
def add_matrix(model: Any, matrix: CompiledMatrix) -> None:
    model.matrices.append(matrix)


@compiled
def add_block(model: Any, block: CompiledBlock) -> None:
    model.blocks.append(block)


@compiled
def add_term(model: Any, term: CompiledTerm) -> None:
    model.terms.append(term)
