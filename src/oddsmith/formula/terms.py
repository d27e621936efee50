"""What a formula means: variables, terms, group terms and sides."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from oddsmith.data.columns import Level
from oddsmith.formula.syntax import Call, Name, Node, constant, walk, with_names


@dataclass(frozen=True, eq=False)
class Variable:
    """One operand of a term: a column, or an expression of `columns`. Equal by expression."""

    expression: Node
    label: str
    columns: tuple[str, ...]

    @classmethod
    def of(cls, expression: Node) -> "Variable":
        """The variable of an expression that has passed the allow-list."""
        match expression:
            case Name(name) | Call("C", (Name(name),)):
                # Design matrices from other programs have a column with the name of the model's own constant.
                return cls(expression, f"`{name}`" if name == "Intercept" else name, (name,))
        label = _abridged(expression).text
        names = (node.name for node in walk(expression) if isinstance(node, Name))
        return cls(expression, label, tuple(dict.fromkeys(names)))

    @property
    def text(self) -> str:
        return self.expression.text

    @property
    def reference(self) -> Level | None:
        """The reference level that `C(x, reference=...)` names."""
        return self._factor_option("reference")

    @property
    def reference_position(self) -> int | None:
        """The position, from 1, of the reference level that `relevel(x, ref=2)` asks for."""
        position = self._factor_option("position")
        return None if position is None else int(position)

    def _factor_option(self, name: str) -> Level | None:
        match self.expression:
            case Call("C", _, keywords):
                return next((constant(value) for option, value in keywords if option == name), None)
        return None

    @property
    def measured_columns(self) -> tuple[str, ...]:
        """Those whose values count. One that goes straight into C() or interaction() only tells rows apart."""
        return tuple(dict.fromkeys(_measured(self.expression)))

    @property
    def is_column(self) -> bool:
        """Whether it is a column as it stands."""
        return isinstance(self.expression, Name)

    @property
    def is_column_as_factor(self) -> bool:
        """Whether it is `C(column)`."""
        match self.expression:
            case Call("C", (Name(),)):
                return True
        return False

    @property
    def cut_column(self) -> str | None:
        """The column, if the variable is `cut(column, ...)`, with or without a reference level."""
        match self.expression:
            case Call("cut", (Name(name), *_)) | Call("C", (Call("cut", (Name(name), *_)),)):
                return name
        return None

    def spelled_with(self, names: Mapping[str, str]) -> str:
        """The label with some columns under other names. It is for readers, and may not be a valid formula."""
        return with_names(_abridged(self.expression), names).text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variable) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.expression.text)


def _abridged(expression: Node) -> Node:
    """The expression as results name it: without the options of a factor, or of one that is scored."""
    match expression:
        case Call("C", arguments):
            return Call("C", arguments)
        case Call("scores" | "as.numeric", (Call("C", (column,), (_, *_)), *values), keywords):
            return Call("scores", (column, *values), keywords)
    return expression


def _measured(node: Node) -> Iterator[str]:
    if isinstance(node, Name):
        yield node.name
    takes_codes = isinstance(node, Call) and node.function in ("C", "interaction")
    for child in node.children:
        if not (takes_codes and isinstance(child, Name)):
            yield from _measured(child)


@dataclass(frozen=True, eq=False)
class Term:
    """A main effect or an interaction. `a:b` equals `b:a`; each keeps the order it was written in."""

    variables: tuple[Variable, ...]

    @cached_property
    def _members(self) -> frozenset[str]:
        return frozenset(variable.text for variable in self.variables)

    @property
    def label(self) -> str:
        return ":".join(variable.label for variable in self.variables)

    @property
    def text(self) -> str:
        return ":".join(variable.text for variable in self.variables)

    def contains(self, other: "Term") -> bool:
        """Whether every variable of `other` is in this term. A term contains itself."""
        return self._members >= other._members

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self._members == other._members

    def __hash__(self) -> int:
        return hash(self._members)


@dataclass(frozen=True)
class GroupTerm:
    """`effects` that vary over the combinations of `factors`. After a double bar they are not `correlated`."""

    effects: "RightHandSide"
    factors: tuple[Variable, ...]
    correlated: bool = True

    @property
    def label(self) -> str:
        return Term(self.factors).label

    @property
    def text(self) -> str:
        bar = "|" if self.correlated else "||"
        return f"({self.effects.text} {bar} {Term(self.factors).text})"


@dataclass(frozen=True)
class RightHandSide:
    """A right-hand side.

    Attributes:
        terms: By degree, then as written.
        offsets: The arguments of offset().
        absorbed: The arguments of absorb(). Each combination of a term's variables has an effect.
        strata: The argument of strata(). Each combination of its variables is one set of rows.
    """

    intercept: bool
    terms: tuple[Term, ...] = ()
    offsets: tuple[Variable, ...] = ()
    groups: tuple[GroupTerm, ...] = ()
    absorbed: tuple[Term, ...] = ()
    strata: Term | None = None

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The variables of the terms and offsets, each once."""
        in_terms = (variable for term in self.terms for variable in term.variables)
        return tuple(dict.fromkeys((*in_terms, *self.offsets)))

    @cached_property
    def fixed(self) -> "RightHandSide":
        """Without the offsets and group terms."""
        return replace(self, offsets=(), groups=())

    @property
    def nuisance_factors(self) -> tuple[Term, ...]:
        """Those of absorb() and strata(), whose levels have effects that are not among the coefficients."""
        return self.absorbed if self.strata is None else tuple(dict.fromkeys((*self.absorbed, self.strata)))

    @property
    def _nuisance_variables(self) -> list[Variable]:
        return [variable for factor in self.nuisance_factors for variable in factor.variables]

    @cached_property
    def all_variables(self) -> tuple[Variable, ...]:
        """With those of group terms, absorb() and strata()."""
        in_groups = (
            variable for group in self.groups for variable in (*group.effects.variables, *group.factors)
        )
        return (*self.variables, *in_groups, *self._nuisance_variables)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """All the data columns in use."""
        return columns_of(self.all_variables)

    @cached_property
    def measured_columns(self) -> frozenset[str]:
        """The columns whose values count. The others, in `C(x)` or as groups, only tell rows apart."""
        variables = list(self.variables)
        variables += [variable for variable in self._nuisance_variables if not variable.is_column]
        for group in self.groups:
            variables += group.effects.variables
            variables += [factor for factor in group.factors if not factor.is_column]
        return frozenset(name for variable in variables for name in variable.measured_columns)

    @cached_property
    def text(self) -> str:
        pieces = [term.text for term in self.terms]
        pieces += [f"offset({offset.text})" for offset in self.offsets]
        pieces += [group.text for group in self.groups]
        pieces += [f"absorb({factor.text})" for factor in self.absorbed]
        if self.strata is not None:
            pieces.append(f"strata({self.strata.text})")
        if not (self.intercept and pieces):
            pieces.insert(0, str(int(self.intercept)))
        return " + ".join(pieces)


@dataclass(frozen=True)
class Formula:
    """An outcome, or several from cbind(), and a right-hand side."""

    responses: tuple[Variable, ...]
    right: RightHandSide

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*columns_of(self.responses), *self.right.columns)))

    @cached_property
    def measured_columns(self) -> frozenset[str]:
        """As for a right-hand side, with the outcome's columns."""
        return self.right.measured_columns.union(columns_of(self.responses))

    @property
    def text(self) -> str:
        left = ", ".join(response.text for response in self.responses)
        if len(self.responses) != 1:
            left = f"cbind({left})"
        return f"{left} ~ {self.right.text}"


def columns_of(variables: Iterable[Variable]) -> tuple[str, ...]:
    """The data columns that the variables use, each once, in order."""
    return tuple(dict.fromkeys(column for variable in variables for column in variable.columns))
