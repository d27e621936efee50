"""Rules of the design that the layers alone do not express."""

import re
from pathlib import Path

import pytest

import oddsmith as om

PACKAGE = Path(om.__file__).parent
QUESTIONS = re.compile(
    r"(?<!oddsmith\.model)\.request\b"
    r"|\bfitted\.(correlation|design)\b"
    r"|\bcovariance\.pooling\b"
    r"|\bhasattr\((fit|fitted|result|view|view\.result),"
    r"|\bisinstance\([^()]*, (\w*Fit|\w+View|Posterior|Stack|DeltaMethod|NoCovariance)\)"
)


@pytest.mark.parametrize("layer", ["inference", "present", "cli"])
def test_what_follows_a_fit_never_asks_which_kind_it_is(layer):
    """It asks for an assumption, an uncertainty or a supplement, so that a new estimator needs no edit there."""
    sources = {path: path.read_text(encoding="utf-8") for path in (PACKAGE / layer).rglob("*.py")}
    assert sources
    assert not [(path.name, match[0]) for path, text in sources.items() for match in QUESTIONS.finditer(text)]
