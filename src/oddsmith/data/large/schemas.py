"""Making pieces that were read apart agree on each column's kind and levels, as if read as one table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array, Column, Factor, Level, Table, is_missing, row_name
from oddsmith.data.labels import label_notes
from oddsmith.data.large.pieces import Piece
from oddsmith.data.loading import in_days
from oddsmith.data.partitions import Dataset, Partitions
from oddsmith.data.spelling import Mark
from oddsmith.data.text import EXACT, file_column, frame_column
from oddsmith.diagnostics import Note, OddsmithError, listing

# A column with more levels than this can only be a cluster or a group, and each piece keeps just its own.
_MOST_SHARED_LEVELS = 1 << 15
# Whether a word is a stray among numbers depends on the share of rows, which this many rows can show.
_WITNESSES = 100_000


@dataclass(frozen=True, eq=False)
class _Seen:
    """One piece's column: its `labels`, if any, and a row of `values` that says what each of them means.

    Numbers have one example, and a column that is all missing has None. Raw text also has its `counts`.
    """

    origin: str
    labels: tuple[Level, ...]
    values: Column | None
    counts: Array | None = None
    mark: Mark | None = None


@dataclass(frozen=True, eq=False)
class Survey:
    """What a piece holds."""

    origin: str
    columns: Mapping[str, _Seen]
    notes: tuple[Note, ...]


def survey(piece: Piece) -> Survey:
    def seen(name: str, column: Column) -> _Seen:
        blank = name in piece.texts and isinstance(column, Factor) and column.levels == ("",)
        if blank or (is_missing(column[:1]).all() and is_missing(column).all()):
            return _Seen(piece.origin, (), None)
        if not isinstance(column, Factor):
            return _Seen(piece.origin, (), column[:1].copy())
        counts = np.bincount(column.codes, minlength=len(column.levels)) if name in piece.texts else None
        values = replace(column, codes=np.append(np.arange(len(column.levels)), -1))
        return _Seen(piece.origin, column.levels, values, counts, piece.texts.get(name))

    columns = {name: seen(name, column) for name, column in piece.table.columns.items()}
    return Survey(piece.origin, columns, piece.table.notes)


def agreed(pieces: Partitions[Piece], surveys: Sequence[Survey], notes: Sequence[Note] = ()) -> Dataset:
    """The pieces with common kinds and levels, or an error that names two that cannot agree."""
    _require_same_names(surveys)
    template, found = {}, [*notes, *(note for each in surveys for note in each.notes)]
    changes: list[dict[str, _Seen]] = [{} for _ in surveys]
    for name in surveys[0].columns:
        before = after = [each.columns[name] for each in surveys]
        for mark in dict.fromkeys(seen.mark for seen in before if seen.counts is not None):
            after = _read_text(name, after, mark, pieces, found)
        template[name], after = _merged(name, after)
        for change, old, new in zip(changes, before, after, strict=True):
            change |= {} if new is old else {name: new}
        if isinstance(factor := template[name], Factor):
            found += label_notes(name, factor)
    # Pieces repeat a note, each with its own example.
    unique = {(note.kind, note.terms, note.message[:40]): note for note in reversed(found)}
    shown = Table(template, range(1), tuple(dict.fromkeys(note for note in found if note in unique.values())))
    if not any(changes):
        return Dataset(pieces.through(lambda piece: piece.table), shown)
    return Dataset(pieces.replaced(_changed, changes)[0], shown)


def _require_same_names(surveys: Sequence[Survey]) -> None:
    first = surveys[0]
    for other in surveys:
        for having, lacking in ((first, other), (other, first)):
            if absent := [repr(name) for name in having.columns if name not in lacking.columns]:
                raise OddsmithError(
                    f"{lacking.origin} lacks the column {listing(absent)}, which {having.origin} has. "
                    "Give all the same columns, or name the terms in place of the dot."
                )


def _changed(piece: Piece, changes: Mapping[str, _Seen]) -> tuple[Table, None]:
    columns = dict(piece.table.columns)
    for name, seen in changes.items():
        own = columns[name]
        assert seen.values is not None
        # By label, not by position: a partition that is built again may meet its cells in another order.
        indices = own.recoded(seen.labels).codes if isinstance(own, Factor) else np.full(len(own), -1)
        columns[name] = seen.values[indices]
    return Table(columns, piece.table.row_labels), None


@dataclass(frozen=True, eq=False)
class _FirstRows:
    """Stands for row labels: at each position, the first row whose cell is `cells[codes[position]]`."""

    pieces: Partitions[Piece]
    name: str
    cells: Sequence[Level]
    codes: Array

    def __getitem__(self, position: int) -> str:
        name, cell = self.name, self.cells[self.codes[position]]

        def first(piece: Piece) -> str | None:
            column = piece.table.columns[name]
            if not isinstance(column, Factor) or cell not in column.levels:
                return None
            return row_name(piece.table.row_labels, int((column.codes == column.levels.index(cell)).argmax()))

        return next(filter(None, list(self.pieces.map(first))))


def _read_text(
    name: str, column: Sequence[_Seen], mark: Mark | None, pieces: Partitions[Piece], notes: list[Note]
) -> list[_Seen]:
    """Interpret the cells that have this mark together, by the rules for a column in memory."""
    counts: Counter[Level] = Counter()
    for seen in column:
        if seen.counts is not None and seen.mark == mark:
            counts.update(dict(zip(seen.labels, seen.counts.tolist(), strict=True)))
    cells, repeats = list(counts), np.array(list(counts.values()))
    repeats = np.ceil(repeats * min(1, _WITNESSES / repeats.sum())).astype(np.intp)
    codes = np.repeat(np.arange(len(cells)), repeats)
    rows, texts = _FirstRows(pieces, name, cells, codes), list(map(str, cells))
    values: Column
    if mark is None:
        values = frame_column(name, codes, texts, rows)
    else:
        values, found = file_column(name, codes, texts, rows, mark)
        notes += found
    values, starts = in_days(values), dict(zip(cells, (repeats.cumsum() - 1).tolist(), strict=True))

    def read(seen: _Seen) -> _Seen:
        if isinstance(values, Factor) and not values.levels:
            return _Seen(seen.origin, (), None)
        return _Seen(seen.origin, seen.labels, values[np.array([starts[cell] for cell in seen.labels])])

    return [read(seen) if seen.counts is not None and seen.mark == mark else seen for seen in column]


def _merged(name: str, column: Sequence[_Seen]) -> tuple[Column, list[_Seen]]:
    """A row of the whole column, and each piece's meanings in its terms."""
    factors = [(seen.origin, seen.values) for seen in column if isinstance(seen.values, Factor)]
    numbers = [(seen.origin, seen.values) for seen in column if isinstance(seen.values, np.ndarray)]
    if not factors:
        # Blank text is the only kind of nothing that is not numbers already.
        return np.zeros(1), [
            replace(seen, values=np.full(1, np.nan)) if seen.values is None else seen for seen in column
        ]
    whole = _common_factor(name, factors)
    if numbers and not any(type(level) is int and abs(level) >= EXACT for level in whole.levels):
        kinds = f"numbers in {numbers[0][0]}, but labels such as {whole.levels[0]!r} in {factors[0][0]}"
        raise OddsmithError(
            whole.doubt.partition("; or write C(")[0] + "."
            if whole.doubt
            else f"Column {name!r} holds {kinds}. Give it one type throughout."
        )

    def shared(seen: _Seen) -> _Seen:
        own = replace(whole, codes=np.full(1, -1, np.int8)) if seen.values is None else seen.values
        if not isinstance(own, Factor):
            return seen
        if len(whole.levels) > _MOST_SHARED_LEVELS:
            used = np.unique(own.codes[own.codes >= 0]).tolist()
            own = own.recoded([own.levels[code] for code in used] or whole.levels[:1])
        elif own is seen.values and own.levels == whole.levels and _flags(own) == _flags(whole):
            return seen
        else:
            own = own.recoded(whole.levels)
        return replace(seen, values=replace(whole, codes=own.codes, levels=own.levels))

    return whole, list(map(shared, column))


def _flags(factor: Factor) -> tuple[bool, bool, str | None]:
    return factor.ordered, factor.coded, factor.doubt


def _common_factor(name: str, factors: Sequence[tuple[str, Factor]]) -> Factor:
    """One row with all the levels: in the order of a piece that has them all, or else sorted."""
    origin, widest = max(factors, key=lambda pair: len(pair[1].levels))
    place = {level: code for code, level in enumerate(widest.levels)}
    levels, has_order = widest.levels, widest.ordered or widest.coded
    unlike = [(other, factor) for other, factor in factors if factor.levels is not widest.levels]
    for other, factor in unlike:
        if (
            len(
                {(isinstance(level, str), isinstance(level, bool)) for level in (levels[0], factor.levels[0])}
            )
            > 1
        ):
            raise OddsmithError(
                f"Column {name!r} holds values such as {levels[0]!r} in {origin}, but such as "
                f"{factor.levels[0]!r} in {other}. Give it one type throughout."
            )
        indices = [place.get(level, -1) for level in factor.levels]
        if has_order and (-1 in indices or indices != sorted(indices)):
            raise OddsmithError(
                f"Column {name!r} has the ordered levels {listing(levels)} in {origin}, but "
                f"{listing(factor.levels)} in {other}. Give it the same levels throughout."
            )
    if others := {level for _, factor in unlike for level in factor.levels}.difference(levels):
        levels = tuple(sorted({*levels, *others}, key=lambda level: (isinstance(level, str), level)))
    doubt = next((factor.doubt for _, factor in factors if factor.doubt), None)
    return Factor(np.zeros(1, np.int8), levels, widest.ordered, doubt, widest.coded)
