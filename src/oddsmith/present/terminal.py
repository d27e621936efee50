"""Text that is safe to show: free of control characters, and within the encoding of where it is printed."""

import locale
import re
import sys

# Control characters, line separators and changes of writing direction; then the characters that XML lacks.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# The symbols in our own sentences, as they are written where an encoding lacks them.
_SPELLED_OUT = {
    "χ²": "chi-squared",
    "⁻¹": "^-1",
    "²": "^2",
    "−": "-",
    "–": "-",
    "×": "x",
    "±": "+/-",
    "∞": "inf",
    "≤": "<=",
    "≥": ">=",
    "…": "...",
    "Cramér": "Cramer",
}
_SYMBOL = re.compile("|".join(_SPELLED_OUT))


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that a label cannot command a terminal or break a file."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def for_terminal(text: object) -> str:
    """Printable text that standard output can encode. On Windows a pipe or a file has a code page, not UTF-8.

    Our symbols also keep to the encoding that `open` uses by default, so that a summary can be written to a file.
    """
    shown = printable(text)
    if shown.isascii():
        return shown
    output = getattr(sys.stdout, "encoding", None) or "utf-8"
    for encoding in (output, locale.getpreferredencoding(False)):
        shown = _with_symbols_of(encoding, shown)
    return shown.encode(output, "backslashreplace").decode(output)


def _with_symbols_of(encoding: str, text: str) -> str:
    def spelled(match: re.Match[str]) -> str:
        survives = match[0].encode(encoding, "ignore").decode(encoding) == match[0]
        return match[0] if survives else _SPELLED_OUT[match[0]]

    return _SYMBOL.sub(spelled, text)
