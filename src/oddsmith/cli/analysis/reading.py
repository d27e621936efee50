"""Reading the file of an analysis: the options that its steps share, and the steps."""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oddsmith.cli.analysis.options import key_for
from oddsmith.cli.analysis.values import BY_NAME
from oddsmith.cli.commands import STEP_COMMANDS
from oddsmith.diagnostics import OddsmithError, in_bytes, nearest, require_choice

# An analysis of a hundred steps takes a fiftieth of this. A larger file is most likely the data.
MOST_BYTES = 1_000_000


@dataclass(frozen=True)
class Step:
    """`values` are by key, as TOML gives them."""

    name: str
    command: str
    values: Mapping[str, Any]


@dataclass(frozen=True)
class Analysis:
    path: Path
    shared: Mapping[str, Any]
    steps: tuple[Step, ...]


def read_analysis(path: Path) -> Analysis:
    """Each table is a step, unless it holds the names and values of an option such as `label`."""
    path = path.expanduser()
    shared = {}
    steps = []
    for name, value in _document(path).items():
        if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
            raise OddsmithError(
                f"In {path}, [[{name}]] has double brackets. Give each step a name of its own in single ones, "
                'as in [crude], and then its command, as in command = "fit".'
            )
        if isinstance(value, Mapping) and not _is_option(name, value):
            steps.append(_step(name, _by_key(value, f"[{name}] of {path}"), path))
        else:
            shared[name] = value
    values = _by_key(shared, str(path))
    if "command" in values:
        if steps:
            raise OddsmithError(
                f"In {path}, command stands above the steps. Move it into the step that it is for."
            )
        return Analysis(path, {}, (_step(str(values["command"]), values, path),))
    return Analysis(path, values, tuple(steps))


def _is_option(name: str, table: Mapping[str, Any]) -> bool:
    return key_for(name) in BY_NAME and table.get("command") not in STEP_COMMANDS


def _step(name: str, values: dict[str, Any], path: Path) -> Step:
    if "command" not in values and key_for(name) not in STEP_COMMANDS:
        suggestion = nearest(name, (*STEP_COMMANDS, *BY_NAME), closeness=0.75)
        raise OddsmithError(
            f'In {path}, the step [{name}] has no command. Add one, as in command = "fit". {suggestion}'.strip()
        )
    command = str(values.pop("command", key_for(name))).strip()
    try:
        require_choice("command", command, STEP_COMMANDS)
    except OddsmithError as error:
        raise OddsmithError(f"In [{name}] of {path}: {error}") from None
    return Step(name, command, values)


def _by_key(table: Mapping[str, Any], where: str) -> dict[str, Any]:
    values = {}
    for name, value in table.items():
        if key_for(name) in values:
            raise OddsmithError(
                f"In {where}, {key_for(name)} is given twice. Keep one, with a list for several."
            )
        values[key_for(name)] = value
    return values


def _document(path: Path) -> dict[str, Any]:
    text = _text(path)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise OddsmithError(f"Cannot read {path}: its lists or tables are nested too deeply.") from None
    except ValueError as error:
        raise OddsmithError(f"Cannot read {path} as TOML: {error}. {_remedy(text, error)}".strip()) from None


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise OddsmithError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > MOST_BYTES:
        raise OddsmithError(
            f"{path} is over {in_bytes(MOST_BYTES)}. Give the .toml file of options, not the data."
        )
    try:
        # Windows saves text with a byte-order mark, and PowerShell as UTF-16.
        return re.sub(r"\r\n?", "\n", raw.decode(json.detect_encoding(raw)))
    except UnicodeDecodeError:
        raise OddsmithError(
            f"{path} is not UTF-8 text. Save it again, choosing UTF-8 as its encoding."
        ) from None


def _remedy(text: str, error: Exception) -> str:
    """The line at fault, and its likeliest slip. Before Python 3.14 the line's number is only in the message."""
    position = re.search(r"at line (\d+)", str(error))
    lines = text.split("\n")
    line = (lines[int(position[1]) - 1] if position else text.rstrip().rpartition("\n")[2]).strip(" \t")
    key, equals, value = (piece.strip() for piece in line.partition("="))
    keys = [other.partition("=")[0].strip() for other in lines]
    slips = (
        (
            re.search("[\u2018\u2019\u201c\u201d\u201e]", line),
            "Use straight quotes, as a plain text editor writes them.",
        ),
        (re.search("[\u00a0\u200b\ufeff]", line), "It has a non-breaking or invisible space. Type it again."),
        ("\\" in value, "Write / between folders."),
        (
            line.startswith("[") and lines.count(line) > 1,
            "Give each step its own name, and then its command.",
        ),
        (
            not equals,
            'Each line is such as data = "births.csv", or [name] to start a step. A comment starts with #.',
        ),
        (re.search(r"[^\w.\"' -]| |[^\x00-\x7f]", key) and key[0] not in "\"'", "Put the name in quotes."),
        (value.lower() in ("true", "false", "yes", "no"), "Write true or false, in small letters."),
        (re.fullmatch(r"-?(\d*,|\.)\d+", value), "Write a number as 0.95, and several as [1, 2]."),
        (re.match(r"[^\"'\[{]", value) and not value.isdigit(), "Put text in quotes."),
        (re.match(r"\"[^\"]*\"\s*,", value), 'Put several values in square brackets, as in ["a", "b"].'),
        (value.count('"') > 2 and value[0] == '"', "Within double quotes, use single ones."),
        (value.count('"') == 1, 'Close the quotes. Text of several lines goes between """ and """.'),
        (keys.count(key) > 1, 'Give a name once, with a list for several values, as in ["a", "b"].'),
    )
    return f"The line is: {line[:100]}  " + next((remedy for applies, remedy in slips if applies), "")
