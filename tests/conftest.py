import signal

import pytest


def pytest_addoption(parser):
    parser.addoption("--whole-grid", action="store_true", help="Run every cell of test_grid.py, for minutes.")


@pytest.fixture
def _interruptible():
    """A process that a shell starts in the background ignores Ctrl-C, and would never see the test's."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
