import _thread
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from catalogue import FORMULA, Entry
from threadpoolctl import threadpool_info, threadpool_limits

import oddsmith as om
from oddsmith.runtime import serial_blas


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_fits_from_several_threads_are_right_and_leave_blas_alone():
    frames = [Entry(om.Ordinal()).data(20_000, seed) for seed in range(6)]
    alone = [om.fit(FORMULA, frame, "ordinal").coef for frame in frames]
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(6) as pool:
        before = blas_threads()
        together = list(pool.map(lambda frame: om.fit(FORMULA, frame, "ordinal").coef, frames))
        assert blas_threads() == before
    assert all(one.equals(other) for one, other in zip(alone, together, strict=True))


@pytest.mark.parametrize("leaving", list(itertools.permutations(range(3))))
def test_blas_is_serial_until_the_last_of_overlapping_fits_ends(leaving):
    before = blas_threads()
    with ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in leaving]
        contexts = [serial_blas() for _ in leaving]
        for thread, context in zip(threads, contexts, strict=True):
            thread.submit(context.__enter__).result()
        for index in leaving:
            assert set(threads[index].submit(blas_threads).result()) == {1}
            threads[index].submit(contexts[index].__exit__, None, None, None).result()
        assert blas_threads() == before
        # No thread has kept the control of BLAS either.
        with threadpool_limits(1, "blas"):
            assert set(blas_threads()) == {1}


@pytest.mark.usefixtures("_interruptible")
def test_an_interrupt_stops_a_fit_and_the_next_one_works():
    frame = Entry(om.Multinomial()).data(100_000)
    expected, before = om.fit(FORMULA, frame, "multinomial").loglik, blas_threads()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        for _ in range(1000):
            om.fit(FORMULA, frame, "multinomial")
    assert blas_threads() == before
    assert om.fit(FORMULA, frame, "multinomial").loglik == expected
