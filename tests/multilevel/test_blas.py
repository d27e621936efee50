"""The calls into SciPy's BLAS and LAPACK through ctypes, which nothing else checks before they run."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import cython_blas, cython_lapack

from oddsmith.estimators.multilevel import blas

# Each argument is a pointer: to a char, to a C int, or to a double. These are the reference manual's.
SIGNATURES = {
    "dgemm": "cciiiddididdi",
    "dsymm": "cciiddididdi",
    "dsyr2k": "cciiddididdi",
    "dsyrk": "cciiddiddi",
    "dtrmm": "cccciiddidi",
    "dtrsm": "cccciiddidi",
    "dlauum": "cidii",
    "dpotrf": "cidii",
    "dtrtri": "ccidii",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_scipy_still_publishes_the_signatures_that_are_assumed(name):
    capsule = repr((cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name])
    arguments = re.search(r"void \((.*)\)", capsule)[1].split(", ")
    letters = {"char *": "c", "int *": "i"}
    published = "".join("d" if text.endswith("_d *") else letters.get(text, "?") for text in arguments)
    assert published == SIGNATURES[name], f"SciPy changed {name}. Mend estimators/multilevel/blas.py."


@pytest.mark.parametrize("size", [7, 651])
def test_the_factor_and_the_inverse_are_numpys(size):
    columns = np.random.default_rng(0).normal(size=(size, 2 * size))
    matrix = columns @ columns.T / size
    lower = np.asfortranarray(np.tril(matrix))
    assert_allclose(blas.symmetric_product(lower, columns[:, :3]), matrix @ columns[:, :3], atol=1e-12)
    assert blas.factorise(lower)
    assert_allclose(np.tril(lower), np.linalg.cholesky(matrix), atol=1e-12)
    blas.invert_factored(lower)
    assert_allclose(np.tril(lower), np.tril(np.linalg.inv(matrix)), atol=1e-11)
    matrix[-1, -1] = -1
    assert not blas.factorise(np.asfortranarray(matrix))
