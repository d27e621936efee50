"""Which columns of a frame or file are the ones asked for."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import translate
from functools import lru_cache
from itertools import compress, count

from oddsmith import mention
from oddsmith.data.columns import Spelling
from oddsmith.data.missing_codes import Missing, MissingCodes
from oddsmith.data.spelling import tidy
from oddsmith.diagnostics import OddsmithError, listing, unknown

# Each program's column that numbers the imputations, with the one that identifies the rows.
STACK_COLUMNS = {".imp": ".id", "_mi_m": "_mi_id", "_mj": "_mi", "Imputation_": None}


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A name without the differences of case and spacing that exports of one file can have."""
    return " ".join(tidy(name).casefold().split())


def matching(pattern: str, names: Iterable[str], taken: Collection[str]) -> list[str]:
    """The names, other than those `taken`, that match a pattern such as "rep*". Case counts unless none does."""
    free = [name for name in names if name not in taken]
    exactly, nearly = _expressions(pattern)
    return list(filter(exactly.match, free)) or list(compress(free, map(nearly.match, map(folded, free))))


@lru_cache
def _expressions(pattern: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """The regular expressions for a pattern as it stands, and folded."""
    return re.compile(translate(pattern)), re.compile(translate(folded(pattern)))


def _absent(name: str, names: Collection[str]) -> OddsmithError:
    """The error for a column that the data lack. Its name may be several, run together."""
    pieces = re.split(r"\s*[,+]\s*|\s+", str(name).strip())
    if len(pieces) > 1 and all(piece in names for piece in pieces):
        remedy = mention.either(f"give the list {pieces!r}", "repeat the flag for each")
        hint = f"Where several are allowed, {remedy}."
        return unknown("column", name, names, hint)
    return unknown("column", name, names)


@dataclass(frozen=True)
class Selection:
    """The names asked for, and whether all the other columns come too.

    Attributes:
        identifiers: Columns of a text file that stay labels if numbers would lose their leading zeros.
        codes: Columns that only tell rows apart. They stay labels if numbers would merge two of them.
        labels: Columns whose text is taken as it stands, since a fit has read them as labels.
        spellings: How a fit's own file wrote each column, for cells that can be read in two ways.
        patterns: Any columns that match one of these, such as "rep*", come too.
        missing: The values that stand for a missing one.
    """

    wanted: Sequence[str]
    everything: bool = False
    identifiers: Sequence[str] = ()
    codes: Collection[str] = ()
    labels: Collection[str] = ()
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    patterns: Sequence[str] = ()
    missing: MissingCodes = field(default_factory=MissingCodes)

    def with_missing(self, missing: Missing) -> "Selection":
        """With the user's missing codes. Their columns are read, so that a misspelt name is noticed."""
        numbering = filter(None, (*STACK_COLUMNS, *STACK_COLUMNS.values()))
        codes = MissingCodes.of(missing, exempt=numbering)
        return replace(self, wanted=tuple(dict.fromkeys((*self.wanted, *codes.by_column))), missing=codes)

    def positions(self, names: Sequence[str]) -> dict[str, int]:
        """Each selected name with its position among `names`."""
        position_of = {name: position for position, name in enumerate(names)}
        for name in self.wanted:
            if name not in position_of:
                raise _absent(name, position_of)
        matches = (name for pattern in self.patterns for name in matching(pattern, names, self.wanted))
        chosen = names if self.everything else (*self.wanted, *matches)
        selected = {name: position_of[name] for name in chosen}
        for position, name in enumerate(names):
            if selected.get(name, position) != position:
                numbers = listing(number for number, other in enumerate(names, 1) if other == name)
                raise OddsmithError(
                    f"The column name {name!r} is a duplicate: columns {numbers} have it. "
                    "Give each column its own name."
                )
        return selected

    def positions_in_file(self, names: Sequence[str]) -> dict[str, int]:
        """As `positions`, but a name that is absent may match the one column spelled nearly so.

        A repeated name that was not asked for is numbered as R and pandas do it: Other, Other.1, Other.2.
        """
        names = self._numbered(names)
        for name in self.wanted:
            if name not in names:
                near = [position for position, other in enumerate(names) if folded(other) == folded(name)]
                if len(near) == 1 and names[near[0]] not in self.wanted:
                    names[near[0]] = name
        return self.positions(names)

    def _numbered(self, names: Sequence[str]) -> list[str]:
        taken = set(names)
        if len(taken) == len(names):
            return list(names)
        wanted = set(map(folded, self.wanted))
        suffixes: dict[str, Iterator[int]] = {}
        numbered = []
        for name in names:
            if name in suffixes and folded(name) not in wanted:
                name = next(new for suffix in suffixes[name] if (new := f"{name}.{suffix}") not in taken)
            suffixes.setdefault(name, count(1))
            numbered.append(name)
        return numbered
