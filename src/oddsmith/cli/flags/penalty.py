"""The flags that ask for a ridge or lasso penalty, and for what only a penalised fit has."""

from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from oddsmith.cli.flags import panel
from oddsmith.cli.flags.parsing import flags_given
from oddsmith.cli.printing import Sections
from oddsmith.diagnostics import OddsmithError, listing, require_choice
from oddsmith.model.penalty import Lasso, Penalty, Ridge


@panel("Penalty")
@dataclass(frozen=True, kw_only=True)
class PenaltyOptions:
    """
    Args:
        penalty: ridge or lasso, to shrink the estimates for prediction. They then have no p-values or intervals.
        strength: The weight of the penalty. By default it is cross-validated, and --seed repeats the folds.
        mix: The lasso's share of an elastic net, from 0 to 1.
        free: Terms that are not penalised, such as "treatment + age". It can be repeated.
        penalty_folds: How many folds choose the strength.
        rule: min for the strength with the least cross-validated deviance, or 1se for the greatest within one
            standard error of it.
    """

    penalty: str | None = None
    strength: float | None = None
    mix: float | None = None
    free: Annotated[tuple[str, ...], Parameter(negative=())] = ()
    penalty_folds: int = 10
    rule: str = "min"

    def build(self, seed: int | None = None) -> Penalty | None:
        if self.penalty is None:
            if flags := flags_given(self):
                raise OddsmithError(f"With {listing(flags)}, give --penalty ridge or --penalty lasso.")
            return None
        require_choice("penalty", self.penalty, ("ridge", "lasso"))
        shared: dict[str, Any] = {
            "seed": seed,
            "free": self.free,
            "folds": self.penalty_folds,
            "rule": self.rule,
        }
        if self.penalty == "lasso":
            return Lasso(self.strength, 1.0 if self.mix is None else self.mix, **shared)
        if self.mix is not None:
            raise OddsmithError("--mix is for --penalty lasso. Leave out one or the other.")
        return Ridge(self.strength, **shared)


NO_PENALTY = PenaltyOptions()


@panel("Penalty")
@dataclass(frozen=True, kw_only=True)
class PathOptions:
    """
    Args:
        path: Give each strength that was tried, with its number of terms and its deviances.
        coefficients: Give every coefficient, those at zero too.
    """

    path: Annotated[bool, Parameter(negative="")] = False
    coefficients: Annotated[bool, Parameter(negative="")] = False

    def check(self, penalty: PenaltyOptions) -> None:
        if penalty.penalty is None and (flags := flags_given(self)):
            raise OddsmithError(f"With {listing(flags)}, give --penalty ridge or --penalty lasso.")

    def sections(self, fit: Any, as_json: bool) -> Sections:
        """JSON always has the table."""
        sections: Sections = {}
        if self.coefficients and not as_json:
            sections["coefficients"] = fit.table()[["part", "term", "estimate"]]
        if self.path:
            sections["path"] = fit.path()
        return sections
