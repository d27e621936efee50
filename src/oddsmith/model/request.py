"""What the user asked for, checked before any data is read."""

from dataclasses import dataclass, replace

from oddsmith.data.names import Selection
from oddsmith.diagnostics import OddsmithError, require_choice
from oddsmith.families import Family
from oddsmith.formula import Formula, RightHandSide, measured_columns, mentions, parse_formula, parse_side


@dataclass(frozen=True)
class Request:
    """The arguments of `fit` or `sample` that define the model."""

    formula: str
    family: Family | None = None
    method: str = "ml"
    weights: str | None = None
    sampling_weights: str | None = None
    vcov: str = "auto"
    cluster: str | None = None
    quadrature: str | int = "auto"

    def __post_init__(self) -> None:
        require_choice("method", self.method, ("ml", "firth"))
        require_choice(
            "vcov", self.vcov, ("auto", "observed", "expected", "robust", "quasi", "quasi-deviance")
        )
        for option in ("weights", "sampling_weights", "cluster"):
            if not isinstance(getattr(self, option), str | None):
                raise OddsmithError(
                    f"{option} is the name of a column. Add the values to the data, and name them."
                )
        for option, text in self._sides.items():
            if not (isinstance(text, str) and text.strip()):
                raise OddsmithError(f'{option} takes terms as text, such as "age + sex", not {text!r}.')
        if self.weights is not None and self.sampling_weights is not None:
            raise OddsmithError("Give weights (frequencies) or sampling_weights, not both.")
        if self.is_sandwich and self.vcov not in ("auto", "observed", "robust"):
            raise OddsmithError(
                f"cluster and sampling_weights imply robust errors. Leave out vcov={self.vcov!r}."
            )
        points = self.quadrature
        if points != "auto" and (type(points) is not int or not 1 <= points <= 100):
            raise OddsmithError(f'quadrature is "auto" or a number of points from 1 to 100, not {points!r}.')

    @property
    def is_sandwich(self) -> bool:
        return self.vcov == "robust" or self.cluster is not None or self.sampling_weights is not None

    @property
    def is_quasi(self) -> bool:
        return self.vcov.startswith("quasi")

    @property
    def allows_fractions(self) -> bool:
        """Whether only the mean need be right, so that counts need not be whole."""
        return self.is_quasi or self.vcov == "robust" or self.cluster is not None

    @property
    def weight_column(self) -> str | None:
        return self.sampling_weights if self.weights is None else self.weights

    @property
    def option_columns(self) -> tuple[str, ...]:
        return tuple(name for name in (self.weight_column, self.cluster) if name is not None)

    @property
    def _sides(self) -> dict[str, str]:
        return {} if self.family is None else self.family.sides()

    def wanted(self) -> tuple[tuple[str, ...], bool]:
        """The columns to read, and whether a dot in the formula asks for all the others too."""
        names, has_dot = mentions(self.formula)
        others = (name for text in self._sides.values() for name in mentions(text)[0])
        return tuple(dict.fromkeys((*names, *others, *self.option_columns))), has_dot

    def code_columns(self) -> list[str]:
        """The columns that only tell rows apart, as groups, clusters or in `C()`. Their codes must not merge."""
        texts = (self.formula, *self._sides.values())
        measured = {self.weight_column}.union(*map(measured_columns, texts))
        return [name for name in self.wanted()[0] if name not in measured]

    def selection(self) -> Selection:
        """What to ask of the data's reader."""
        return Selection(*self.wanted(), codes=self.code_columns())

    def parse(self, columns: tuple[str, ...]) -> tuple[Formula, dict[str, RightHandSide]]:
        """The formula and the family's sides. In a side, a dot stands for the formula's own terms."""
        formula = parse_formula(
            self.formula, tuple(name for name in columns if name not in self.option_columns)
        )
        own = replace(formula.right, intercept=True, offsets=(), groups=())
        sides = {}
        for option, text in self._sides.items():
            sides[option] = own if text.strip("~ ") == "." else parse_side(text, own.columns)
            if sides[option].groups:
                raise OddsmithError(f"Group terms belong in the formula, not in {option}={text!r}.")
        return formula, sides
