"""Distinct labels and their codes to a factor, and what is worth saying about its levels."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oddsmith.data.columns import Array, Factor, Level, code_type
from oddsmith.diagnostics import Note, listing

_ANSWERS = (("no", "yes"), ("n", "y"), ("false", "true"))
_TOTALS = frozenset({"Total", "TOTAL", "Totals", "Subtotal", "Grand Total", "Grand total"})


def plain(value: Any) -> Level:
    """A label as one of Python's own scalars."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if type(value) in (str, int, float, bool):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).removesuffix(" 00:00:00")


def relabelled(codes: Array, labels: Sequence[Level | None], levels: Sequence[Level]) -> Factor:
    """The factor whose rows are `labels[codes]`. Labels may repeat; None and code -1 are missing."""
    position: dict[Level | None, int] = {level: code for code, level in enumerate(levels)}
    lookup = np.array([*(position.get(label, -1) for label in labels), -1], code_type(len(levels)))
    return Factor(lookup[codes], tuple(levels))


def boolean_factor(values: Array, missing: Array | None = None) -> Factor:
    codes = values.view(np.int8)
    return Factor(codes if missing is None else np.where(missing, np.int8(-1), codes), (False, True))


def text_factor(codes: Array, labels: Sequence[str | None]) -> Factor:
    """A factor with sorted levels. Yes and no are two levels in however many letter cases."""
    levels = sorted({label for label in labels if label is not None})
    folded = {level.casefold() for level in levels[:50]}
    if not any(folded.issubset(answers) for answers in _ANSWERS):
        return relabelled(codes, labels, levels)
    spelling = {level.casefold(): level for level in levels}
    merged = [label and spelling[label.casefold()] for label in labels]
    return relabelled(codes, merged, [spelling[answer] for answer in sorted(spelling)])


def label_notes(name: str, factor: Factor) -> Iterator[Note]:
    """Notes on levels that may be typing slips, or sums of the other levels."""
    texts = [level for level in factor.levels if isinstance(level, str)]
    keys = [unicodedata.normalize("NFKC", text).casefold().strip().rstrip(".") for text in texts]
    if len(set(keys)) < len(keys):
        groups = defaultdict(list)
        for key, text in zip(keys, texts, strict=True):
            groups[key].append(text)
        alike = [group for group in groups.values() if len(group) > 1]
        only_case = all(len({text.casefold() for text in group}) == 1 for group in alike)
        yield Note(
            "labels",
            (name,),
            f"Column {name!r} has labels that differ only in "
            f"{'letter case' if only_case else 'letter forms, spaces or a full stop'}: "
            f"{listing((' and '.join(map(repr, group)) for group in alike), 5)}. They are kept as "
            "different levels; if they mean the same, spell them the same.",
        )
    for total in sorted(_TOTALS.intersection(texts)):
        yield Note(
            "labels",
            (name,),
            f"Column {name!r} has the label {total!r}. If those rows add up other rows, remove them.",
        )
