"""Files of older formats, brought up to the present one before anything reads them.

A migration edits the JSON in place and computes no estimate, so a model keeps its own figures. It finds its
way through an `Entry`, so that a file which is not sound gets the usual error.
"""

from collections.abc import Callable

import numpy as np

from oddsmith.results.saved.entries import Entry, number
from oddsmith.results.saved.envelope import VERSION


def migrate(content: Entry) -> None:
    for version in range(content["version"].whole(1, VERSION), VERSION):
        for step in _STEPS_FROM[version]:
            step(content)


def _rename_level_codes(content: Entry) -> None:
    """Format 1 calls them `places`: which level of each variable a group such as clinic:ward has."""
    if groups := content["model"]["groups"]:
        for grouping in groups["groupings"].items():
            for variable in grouping["variables"].items():
                variable.rename("places", "codes")


def _name_covariance_basis(content: Entry) -> None:
    """Format 1 says only whether the covariance is a sandwich."""
    if fit := content["fit"]:
        is_quasi = content["model"]["options"]["vcov"].text().startswith("quasi")
        model_based = "quasi-likelihood" if is_quasi else "information"
        fit["covariance"].put("basis", "sandwich" if fit["covariance"]["sandwich"].flag() else model_based)


def _state_derived_df(content: Entry) -> None:
    """In format 1, a linear mixed model's predictions and averages have its coefficients' least df."""
    if (fit := content["fit"]) and (covariance := fit["covariance"])["information_derivatives"]:
        covariance.put("derived_df", number(covariance["df"].array(None, finite=False).min(initial=np.inf)))


def _name_sandwiches(content: Entry) -> None:
    """Format 1 has one column of clusters, and its sandwiches are the uncorrected ones."""
    options = content["model"]["options"]
    if options["cluster"]:
        name = options["cluster"].text()
        options.put("cluster", [f"`{name}`" if ":" in name else name])
        options.put("vcov", "CR1")
    elif options["vcov"].text() == "robust":
        options.put("vcov", "HC0")


# The steps that take a file of each format to the next.
_STEPS_FROM: dict[int, tuple[Callable[[Entry], None], ...]] = {
    1: (
        _rename_level_codes,
        _name_covariance_basis,
        _state_derived_df,
        _name_sandwiches,
    ),
}
