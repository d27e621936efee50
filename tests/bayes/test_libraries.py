"""The sampler leans on details of Numba and nutpie for speed. These tests say when one has changed."""

import gc
import weakref

import numba
import numpy as np
from example_data import BIRTHWT
from sampled_cases import brief, last_run

from oddsmith.estimators.bayes import callbacks
from oddsmith.estimators.bayes.compiled_model import NO_CHAIN
from oddsmith.estimators.bayes.uncounted import uncounted


def tail_sum(values):
    return values[1:].sum()


def test_numba_still_has_the_options_that_uncounted_py_uses():
    """Numba refuses an option that it does not know. One that it ignores would show in the code."""
    inner = numba.njit(tail_sum, **uncounted.keywords)
    assert numba.njit(lambda values: inner(values))(np.arange(4.0)) == 6
    (result,) = inner.overloads.values()
    assert not result.target_context.enable_nrt, "_nrt=False is ignored: use `vectorised` in uncounted.py"


def test_numba_still_returns_a_callable_entry_point():
    entry = numba.njit(lambda x: x + 1).compile((numba.float64,))
    assert callable(entry) and entry(1.0) == 2, "`assembled` needs another way to pass a family's kernel"


def test_the_signatures_that_are_compiled_aside_are_those_that_sampling_uses():
    brief("low ~ smoke", BIRTHWT)
    for kernel, signature in callbacks.SIGNATURES.items():
        assert kernel.dispatcher.signatures == [signature]


def test_a_model_keeps_the_arrays_that_it_borrows_alive_and_no_longer():
    log_posterior, geometry = last_run("low ~ smoke + (1 | race)", BIRTHWT)
    positions = np.empty((1, log_posterior.indices.size))
    model = log_posterior.compiled(geometry, NO_CHAIN._replace(positions=positions))
    borrowed = weakref.ref(positions)
    del positions
    gc.collect()
    assert borrowed() is not None
    del model
    gc.collect()
    assert borrowed() is None
