"""A model's rows, priors and geometry, in the plain types that compiled code takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import extending, float64, int64, typeof, types
from numba.experimental import structref

from oddsmith.data.columns import Array
from oddsmith.estimators.bayes.drift import Drift, no_drift
from oddsmith.estimators.bayes.effect_transform import Workspace, workspace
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
    drift_factors: Array  # room for the results of `add_drift`
    drifted: Array
    linear: Array
    coupling: CompressedRows
    whitening: Array
    scales: Array
    early: int
    drift: Drift


class Chain(NamedTuple):
    """What a running chain shares with Python."""

    positions: Array  # (draws, size)
    next_draw: Array  # one index, which is negative during the warm-up
    interrupted: Array  # one flag, which Ctrl-C sets


@structref.register
class _CompiledModelType(types.StructRef):
    pass


class CompiledModel(structref.StructRefProxy):
    """One chain's model. It stays on the compiled side: passing its arrays would cost more than using them.

    Its `handle` is an array that holds its address, for the callers that know only C. It only borrows its
    arrays, which `parts` keeps alive.
    """

    handle: Array
    parts: object


structref.define_boxing(_CompiledModelType, CompiledModel)

# Examples give the types of a model's parts, which are thus known before any model is.
_VECTOR = np.zeros(0)
_TABLE = np.zeros((0, 0))
_SUBSCRIPTS = np.zeros(0, np.uint32)
_ROWS = CompressedRows(_SUBSCRIPTS, _SUBSCRIPTS, _VECTOR)
_CORE = CompiledCore(
    np.zeros(0, np.int64),
    _ROWS,
    _TABLE,
    0,
    0,
    _VECTOR,
    _TABLE,
    _VECTOR,
    _VECTOR,
    _VECTOR,
    _ROWS,
    _TABLE,
    _VECTOR,
    0,
    no_drift(0, 0),
)
# For a model that is only evaluated.
NO_CHAIN = Chain(_TABLE, np.zeros(1, np.int64), np.zeros(1, bool))
_MATRIX = CompiledMatrix(_TABLE, _SUBSCRIPTS, np.zeros((0, 0), np.uint32), 0, 0)
_BLOCK = CompiledBlock(_TABLE, _VECTOR, _TABLE, 0)
_TERM = CompiledTerm(
    0, 0, _TABLE, _VECTOR, _TABLE, _TABLE, _TABLE, workspace(np.zeros((0, 0, 0))), _VECTOR, _VECTOR
)
_EXAMPLES = _MATRIX, _BLOCK, _TERM
_EXAMPLE_TYPES = tuple(map(typeof, _EXAMPLES))
# Every family's kernel has this type, so one compiled density, kept on disk, serves them all.
_KERNEL_TYPE = types.FunctionType(
    types.void(
        int64[::1], float64[:, ::1], float64[:, ::1], int64, float64[::1], float64[:, ::1], float64[:, :, ::1]
    )
)
MODEL_TYPE = _CompiledModelType(
    [
        ("kernel", _KERNEL_TYPE),
        ("core", typeof(_CORE)),
        ("chain", typeof(NO_CHAIN)),
        ("matrices", types.List(typeof(_MATRIX))),
        ("blocks", types.List(typeof(_BLOCK))),
        ("terms", types.List(typeof(_TERM))),
    ]
)


def assembled(
    kernel: Any,
    core: CompiledCore,
    chain: Chain,
    matrices: Sequence[CompiledMatrix],
    blocks: Sequence[CompiledBlock],
    terms: Sequence[CompiledTerm],
) -> CompiledModel:
    """The model of these parts, under a family's `kernel`."""
    make = _empty_model.dispatcher.compile((_KERNEL_TYPE, typeof(core), typeof(chain), *_EXAMPLE_TYPES))
    model, address = make(kernel.dispatcher, core, chain, *_EXAMPLES)
    model.handle = np.array([address], np.uintp)
    model.parts = core, chain, matrices, blocks, terms
    for add, parts in ((_add_matrix, matrices), (_add_block, blocks), (_add_term, terms)):
        for part in parts:
            add.dispatcher(model, part)
    return model


# Numba's own types would have callers pass an intrinsic its typing context.
_intrinsic: Any = extending.intrinsic


@_intrinsic
def _borrowed(typing_context: Any, part: Any) -> Any:
    """A tuple whose arrays name no owner, so that Numba counts no references to them.

    Counting takes a sixth of the time of a gradient on the respiratory trial. The arrays stay valid only while
    Python holds them, which `assembled` sees to.
    """

    def without_owners(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        members: Any = kind if isinstance(kind, types.BaseTuple) else ()
        for index, member in enumerate(members):
            borrowed = without_owners(context, builder, member, builder.extract_value(value, index))
            value = builder.insert_value(value, borrowed, index)
        return value

    return part(part), lambda context, builder, _, values: without_owners(context, builder, part, values[0])


@_intrinsic
def _address(typing_context: Any, model: Any) -> Any:
    """Compiled code holds a model as one pointer. Numba has no function that gives it as a number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(builder.extract_value(arguments[0], 0), context.get_value_type(types.uintp))

    return types.uintp(model), generate


@compiled
def _empty_model(
    kernel: Any,
    core: CompiledCore,
    chain: Chain,
    matrix: CompiledMatrix,
    block: CompiledBlock,
    term: CompiledTerm,
) -> tuple[CompiledModel, int]:
    """The model and its address. The last three arguments give only their types."""
    model: Any = structref.new(MODEL_TYPE)  # type: ignore[call-arg]
    model.kernel = kernel
    model.core = _borrowed(core)
    model.chain = _borrowed(chain)
    model.matrices = [matrix][:0]
    model.blocks = [block][:0]
    model.terms = [term][:0]
    return model, _address(model)


@compiled
def _add_matrix(model: Any, matrix: CompiledMatrix) -> None:
    model.matrices.append(_borrowed(matrix))


@compiled
def _add_block(model: Any, block: CompiledBlock) -> None:
    model.blocks.append(_borrowed(block))


@compiled
def _add_term(model: Any, term: CompiledTerm) -> None:
    model.terms.append(_borrowed(term))
