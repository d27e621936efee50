"""What each command takes, read from its signature, and the words that give those options."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin

from oddsmith.cli.parser import app
from oddsmith.diagnostics import OddsmithError

# Each option's values as they would be typed after its flag. A switch has "true" or "false".
Texts = dict[str, list[str]]


@dataclass(frozen=True)
class Option:
    """`key` is its name in a file. An argument has no `flags`. `kind` is bool, int, float, Path or str."""

    key: str
    kind: type
    flags: tuple[str, ...] = ()
    negations: tuple[str, ...] = ()
    repeats: bool = False
    required: bool = False


@cache
def options_of(command: str) -> dict[str, Option]:
    """By key, with the arguments first and in their order."""
    options = {}
    for argument in app[command].assemble_argument_collection(default_parameter=app.default_parameter):
        if argument.children or not argument.parse:
            continue
        negations = tuple(argument.negatives)
        flags = tuple(name for name in argument.names if name.startswith("-") and name not in negations)
        key = key_for(argument.name)
        types = list(_types_within(argument.hint))
        kind = next((kind for kind in (str, Path, float, int, bool) if kind in types), str)
        options[key] = Option(key, kind, flags, negations, list in types or tuple in types, argument.required)
    return options


def _types_within(hint: Any) -> Iterable[object]:
    yield get_origin(hint) or hint
    for inner in get_args(hint):
        yield from _types_within(inner)


def key_for(name: str) -> str:
    """`survey-weights` for --survey-weights or survey_weights. A command's FILE is `data`."""
    key = name.strip().lstrip("-").lower().replace("_", "-")
    return "data" if key == "file" else key


def split_words(words: Sequence[str], options: Iterable[Option]) -> tuple[Texts, list[str], list[str]]:
    """The values of the flags among `words`, the arguments, and the flags that are none of the options'."""
    by_flag = {flag: option for option in options for flag in (*option.flags, *option.negations)}
    texts: Texts = {}
    arguments: list[str] = []
    strangers: list[str] = []
    remaining = iter(words)
    for word in remaining:
        flag, equals, value = word.partition("=")
        option = by_flag.get(flag) or by_flag.get(flag.replace("_", "-"))
        if word == "--":
            arguments += remaining
        elif option is None:
            (strangers if word.startswith("--") else arguments).append(word)
        elif equals:
            texts.setdefault(option.key, []).append(value)
        elif option.kind is bool:
            texts[option.key] = ["false" if flag in option.negations else "true"]
        elif (following := next(remaining, "--")).startswith("--"):
            raise OddsmithError(f"{flag} needs a value.")
        else:
            texts.setdefault(option.key, []).append(following)
    return texts, arguments, strangers


def words_for(command: str, texts: Mapping[str, Sequence[str]]) -> list[str]:
    """The command line that gives these options."""
    flags = []
    arguments: list[str] = []
    for key, option in options_of(command).items():
        values = texts.get(key, ())
        if option.required and not values:
            raise OddsmithError(f'The command {command} needs {key}. Add a line such as {key} = "...".')
        if option.flags:
            flags += [f"{option.flags[0]}={value}" for value in values]
        else:
            arguments += values
    return [command, *flags, "--", *arguments]
