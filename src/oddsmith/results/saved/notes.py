"""The notes of a fit."""

from collections.abc import Iterable
from typing import Any

from oddsmith.diagnostics import Note
from oddsmith.results.saved.entries import Entry


def record_notes(notes: Iterable[Note]) -> list[dict[str, Any]]:
    return [
        {"kind": note.kind, "terms": list(note.terms), "message": note.message}
        | ({"advice": note.advice} if note.advice else {})
        for note in notes
    ]


def restore_notes(entry: Entry) -> tuple[Note, ...]:
    return tuple(
        Note(
            note["kind"].text(),
            tuple(term.text() for term in note["terms"].items()),
            note["message"].text(),
            note["advice"].text() if note["advice"] else "",
        )
        for note in entry.items()
    )
