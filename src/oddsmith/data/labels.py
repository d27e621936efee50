"""Distinct labels and their codes to a factor, and what is worth saying about its levels."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np

from oddsmith.data.columns import Array, CodedLabel, Factor, Level, code_of, code_type
from oddsmith.diagnostics import Note, listing

Other = TypeVar("Other")

# Pairs of answers that mean the same in any letter case.
_ANSWERS = (("no", "yes"), ("n", "y"), ("false", "true"))
# "false" and "true" can be written in 32 + 16 mixes of cases, so more labels cannot all be answers.
_MOST_SPELLINGS = 48
PLAIN_TYPES = frozenset({str, int, float, bool, CodedLabel})
_NUMPY_SCALARS = (np.number, np.bool_, np.str_)
_TOTALS = frozenset({"Total", "TOTAL", "Totals", "Subtotal", "Grand Total", "Grand total"})
_NUMERAL = re.compile(r"[+-]?[0-9]{1,80}(?:\.[0-9]{0,80})?")
_ZERO_DECIMALS = re.compile(r"[.,]0*$")


def plain(value: Any) -> Level:
    """A label as one of Python's own scalars. A value label keeps its code."""
    if isinstance(value, _NUMPY_SCALARS):
        value = value.item()
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).removesuffix(" 00:00:00")


def number_in(text: str) -> int | float | None:
    """The number that a plain numeral such as "007" or "1.50" spells; None for any other text."""
    if not _NUMERAL.fullmatch(text := text.strip()):
        return None
    return float(text) if "." in text else int(text)


def relabelled(codes: Array, labels: Sequence[Level | None], levels: Sequence[Level]) -> Factor:
    """The factor whose rows are `labels[codes]`. Labels may repeat; None and code -1 are missing."""
    position: dict[Level | None, int] = {level: code for code, level in enumerate(levels)}
    lookup = np.array([*(position.get(label, -1) for label in labels), -1], code_type(len(levels)))
    return Factor(lookup[codes], tuple(levels))


def boolean_factor(values: Array, missing: Array | None = None) -> Factor:
    codes = values.view(np.int8)
    return Factor(codes if missing is None else np.where(missing, np.int8(-1), codes), (False, True))


def verbatim_factor(codes: Array, labels: Sequence[str | None]) -> Factor:
    """A factor with a level for each different text. Numerals are sorted by value, and other texts as text."""
    levels = sorted({label for label in labels if label is not None})
    if all(map(_NUMERAL.fullmatch, levels)):
        levels.sort(key=Decimal)
    return relabelled(codes, labels, levels)


def are_answers(labels: Sequence[Level]) -> bool:
    """Whether the labels are yes and no, y and n, or true and false, in any letter case."""
    if len(labels) > _MOST_SPELLINGS or not all(isinstance(label, str) for label in labels):
        return False
    folded = {str(label).casefold() for label in labels}
    return any(folded.issubset(answers) for answers in _ANSWERS)


def text_factor(codes: Array, labels: Sequence[str | None]) -> Factor:
    """A factor with sorted levels. Yes and no are two levels in however many letter cases."""
    levels = sorted({label for label in labels if label is not None})
    if not are_answers(levels):
        return relabelled(codes, labels, levels)
    spelling = {level.casefold(): level for level in levels}
    merged = [label and spelling[label.casefold()] for label in labels]
    return relabelled(codes, merged, [spelling[answer] for answer in sorted(spelling)])


def would_merge(texts: Sequence[str], numbers: Array) -> bool:
    """Whether codes that differ as `texts` are equal as `numbers`, as 1.1 and 1.10 or 007 and 7 are.

    Among whole numbers, 2 and 2.0 are one code: a program writes the second once a column has a gap.
    """
    count = len(np.unique(numbers))
    if count == len(texts):
        return False
    if (numbers == np.floor(numbers)).all():
        return count < len({_ZERO_DECIMALS.sub("", text) for text in texts})
    return True


def has_numeric_codes(value: object) -> bool:
    """Whether the value is a factor of value labels that all stand for numbers."""
    if not isinstance(value, Factor) or not value.levels:
        return False
    return all(isinstance(level, CodedLabel) and not isinstance(level.code, str) for level in value.levels)


def is_labelled_indicator(factor: Factor) -> bool:
    """Whether it is value labels for 0 and 1, which count as those numbers, just as False and True do."""
    return has_numeric_codes(factor) and all(code_of(level) in (0, 1) for level in factor.levels)


def decoded(value: Other) -> Other | Array:
    """A factor of value labels as the numbers that they stand for. Any other value is unchanged."""
    if isinstance(value, Factor) and has_numeric_codes(value):
        return np.array([*map(code_of, value.levels), np.nan], float)[value.codes]
    return value


def label_notes(name: str, factor: Factor) -> Iterator[Note]:
    """Notes on levels that may be typing slips, one code written in two ways, or sums of the other levels."""
    texts = [level for level in factor.levels if isinstance(level, str)]
    if not texts:
        return
    if alike := _groups_sharing(texts, _without_slips):
        only_case = all(len({text.casefold() for text in group}) == 1 for group in alike)
        difference = "letter case" if only_case else "letter forms, spaces or a full stop"
        yield _kept_apart(name, alike, difference)
    if alike := _groups_sharing([text for text in texts if text[:1].isdigit()], _without_leading_zeros):
        yield _kept_apart(name, alike, "leading zeros")
    for total in sorted(_TOTALS.intersection(texts)):
        yield Note(
            "labels",
            (name,),
            f"Column {name!r} has the label {total!r}. If those rows add up other rows, remove them.",
        )


def _without_slips(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip().rstrip(".")


def _without_leading_zeros(text: str) -> str:
    return text.lstrip("0")


def _groups_sharing(texts: Sequence[str], key: Callable[[str], Hashable]) -> list[list[str]]:
    """The groups of two or more texts that have the same key."""
    keys = list(map(key, texts))
    if len(set(keys)) == len(keys):
        return []
    groups = defaultdict(list)
    for shared, text in zip(keys, texts, strict=True):
        groups[shared].append(text)
    return [group for group in groups.values() if len(group) > 1]


def _kept_apart(name: str, alike: Iterable[list[str]], difference: str) -> Note:
    examples = listing((" and ".join(map(repr, group)) for group in alike), 5)
    return Note(
        "labels",
        (name,),
        f"Column {name!r} has labels that differ only in {difference}: {examples}. They are kept as "
        "different levels; if they mean the same, spell them the same.",
    )
