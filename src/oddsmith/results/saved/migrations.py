"""Files of older formats, brought up to the present one before anything reads them.

A migration edits the JSON in place and computes no estimate, so a model keeps its own figures. It finds its
way through an `Entry`, so that a file which is not sound gets the usual error.
"""

from collections.abc import Callable

from oddsmith.results.saved.entries import Entry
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


# The steps that take a file of each format to the next.
_STEPS_FROM: dict[int, tuple[Callable[[Entry], None], ...]] = {
    1: (
        _rename_level_codes,
        _name_covariance_basis,
    ),
}
