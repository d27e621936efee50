"""How a family asks for its linear predictors."""

from dataclasses import dataclass

from oddsmith.data.columns import Array
from oddsmith.formula import RightHandSide, Term

CONSTANT = RightHandSide(intercept=True)


@dataclass(frozen=True, eq=False)
class Part:
    """The columns of `side`, with one set of coefficients, or one for each of the labels in `sets`.

    Each set gives one linear predictor. With `picks` (predictors, outcome levels), a row instead gets
    the few sets that its own level needs, or none for -1.

    A part may take only some of the side's columns: those of `terms`, with or without the `intercept`.
    The part called `beside`, if any, holds the others.
    """

    name: str
    side: RightHandSide = CONSTANT
    sets: tuple[str, ...] = ()
    picks: Array | None = None
    terms: tuple[Term, ...] | None = None
    intercept: bool = True
    beside: str | None = None

    # Reporting. A `threshold` part's intercepts change sign and take their set's name. A part with
    # a `parameter` is that one number for each set, perhaps `logged` in the predictor. Neither is
    # ever exponentiated. `ratio` is what any other exponentiated coefficient is called.
    threshold: bool = False
    parameter: str | None = None
    logged: bool = False
    ratio: str = "exp(estimate)"

    # The predictor's natural size, where the outcome has a unit.
    unit: float = 1.0
    # Whether its coefficients stay at their start until the others are roughly right.
    delayed: bool = False
    # Whether its predictor is the log of a number that divides the others.
    divides: bool = False
    # Whether it is one of two factors of a product, which stays the same if both change sign.
    multiplies: bool = False
    # With no intercept of its own or beside it, a column is centred only if it lies this many standard
    # deviations from zero, since that changes what other coefficients mean. `recentred` says how.
    farthest: float | None = None
    recentred: str = ""
    # What it means, if the model stays valid, when this part's coefficients run to infinity.
    boundary: str | None = None

    @property
    def copies(self) -> int:
        return len(self.sets) or 1

    @property
    def predictors(self) -> int:
        return self.copies if self.picks is None else len(self.picks)

    def reaches_boundary(self, limits: Array) -> bool:
        """Whether these limits of its coefficients are what `boundary` describes. A parameter of 0 is not."""
        return not (self.logged and (limits < 0).any())

    def takes(self, term: Term | None) -> bool:
        return self.intercept if term is None else self.terms is None or term in self.terms
