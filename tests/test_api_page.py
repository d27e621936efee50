"""The Python reference names everything that is public."""

import re
import tomllib

import pytest
from example_data import ROOT

import oddsmith as om

PAGE = (ROOT / "docs/reference/api.md").read_text("utf-8")
LISTED = set(re.findall(r"`(\w+)(?:\(\))?`", PAGE))


def test_each_name_of_the_package_is_listed_and_has_its_docstring_shown():
    assert set(om.__all__) <= LISTED
    assert set(om.__all__) <= set(re.findall(r"^::: [\w.]+\.(\w+)$", PAGE, re.MULTILINE))


@pytest.mark.parametrize("kind", ["Fit", "PooledFit", "PenalisedFit", "SampledFit"])
def test_each_member_of_a_fit_is_listed(kind):
    members = {name for name in dir(getattr(om, kind)) if not name.startswith("_")}
    # `document` is how a result prints itself.
    assert members - LISTED == {"document"}


def test_the_version_is_that_of_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert om.__version__ == project["version"]
