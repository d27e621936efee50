"""A penalised fit as plots, tables and reports see it."""

from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING

from oddsmith.present.fit_view import FitView

if TYPE_CHECKING:
    from oddsmith.estimators.penalised.path import PenaltyPath


@dataclass(frozen=True, eq=False)
class PenalisedView(FitView):
    """It has a `path`, and neither tests nor intervals."""

    _: KW_ONLY
    path: "PenaltyPath"

    @classmethod
    def of(cls, view: FitView, path: "PenaltyPath") -> "PenalisedView":
        """With no refits, since a crude estimate would have a penalty of its own."""
        shared = {field.name: getattr(view, field.name) for field in fields(view) if field.name != "refit"}
        return cls(**shared, path=path)

    @property
    def has_tests(self) -> bool:
        return False

    def path_to_plot(self, kind: str) -> "PenaltyPath":
        return self.path

    def interval(self, level: float) -> str:
        return "no interval"
