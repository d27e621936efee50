"""From the words of a command line to the call that they ask for."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from cyclopts import App, CycloptsError, Group, Parameter, UnknownOptionError, UnusedCliTokensError

from oddsmith import mention
from oddsmith.cli.commands import COMMANDS, FOLLOW, SECTIONS, STEP_COMMANDS
from oddsmith.diagnostics import OddsmithError, unknown

if TYPE_CHECKING:
    from inspect import BoundArguments

_SWITCHES_WITH_TERMS = ("--margins", "--risk-ratios", "--adjusted")


def _shown_default(value: object) -> str | None:
    """That a switch is off, or a list empty, goes without saying."""
    return None if isinstance(value, bool | tuple | None) else str(value)


app = App(
    name="oddsmith",
    help="Regression for categories and counts. `oddsmith COMMAND --help` lists a command's flags.",
    default_parameter=Parameter(negative=(), show_default=_shown_default),
    result_action="return_value",
)
_GROUPS = {title: Group(title, sort_key=rank) for rank, title in enumerate(SECTIONS)}
_ABOUT = Group("About", sort_key=len(SECTIONS) + 1)
for _flag in ("--help", "--version"):
    app[_flag].group = _ABOUT
_MODEL_FLAGS = (
    "It also takes the flags of `oddsmith fit` for the data, family, estimation, survey and missing data. With "
    "`--sample` it works on the posterior, and takes the sampling flags of `oddsmith sample`."
)
_CONFIG = "`--config FILE.toml` reads the arguments and flags from a file. Those given here override it."
for _rank, _command in enumerate(COMMANDS):
    _paragraphs = [_command.purpose, f"For example: `oddsmith {_command.name} {_command.example}`"]
    if _command.section == FOLLOW:
        _paragraphs.append(_MODEL_FLAGS)
    # By name, so that a command loads only its own module.
    app.command(
        _command.function,
        name=_command.name,
        help="\n\n".join([*_paragraphs, _CONFIG]),
        group=_GROUPS[_command.section],
        sort_key=_rank,
    )
app.command(
    "oddsmith.cli.analysis.running:run",
    name="run",
    help="Run the steps of an analysis from a TOML file.\n\nFor example: `oddsmith run study.toml --step table2`",
    group=Group("A whole analysis", sort_key=len(SECTIONS)),
)


def call_for(words: Sequence[str]) -> Callable[[], None]:
    """The command that the words ask for, with its arguments. Its messages name flags."""
    name = words[0] if words else ""
    with mention.on_command_line(name):
        function, arguments = _parsed(words)

    def call() -> None:
        with mention.on_command_line(name):
            function(*arguments.args, **arguments.kwargs)

    return call


def _parsed(words: Sequence[str]) -> tuple[Callable[..., object], "BoundArguments"]:
    names = [*STEP_COMMANDS, "run"]
    files = [word for word in words[:2] if word.lower().endswith(".toml") and not word.startswith("-")]
    if files and words[0] != "run":
        raise OddsmithError(
            f"For a file of options, write oddsmith run {files[0]}, or after a command --config {files[0]}."
        )
    if words and not words[0].startswith("-") and words[0] not in names:
        raise unknown("command", words[0], names)
    try:
        function, arguments, _ = app.parse_args(words, exit_on_error=False, print_error=False)
    except UnusedCliTokensError as error:
        raise OddsmithError(_stray_words_message(error.unused_tokens or [], words)) from None
    except UnknownOptionError as error:
        raise OddsmithError(_unknown_option_message(error, words[0])) from None
    except CycloptsError as error:
        raise OddsmithError(str(error)) from None
    return function, arguments


def _unknown_option_message(error: UnknownOptionError, command: str) -> str:
    """The parser's guess at a misspelling would offer `oddsmith sample` --weights for --survey-weights."""
    from oddsmith.cli.flags.model import keyword_of
    from oddsmith.equivalents import advice
    from oddsmith.model.other_entry_points import remedy_in_sample

    flag = (error.token.keyword or error.token.value).partition("=")[0]
    if command == "sample" and (remedy := remedy_in_sample(keyword_of(flag))):
        return f"oddsmith sample does not take {flag}. {remedy}"
    equivalent = advice("flag", flag)
    return f"Unknown option: {flag}. {equivalent}" if equivalent else str(error)


def _stray_words_message(stray: Sequence[str], words: Sequence[str]) -> str:
    """For words that belong to no argument or flag. What precedes the first one shows the likely slip."""
    message = f"Did not expect {' '.join(stray)!r}."
    preceding = {before for before, word in pairwise(words) if word == stray[0]}
    for switch in sorted(preceding.intersection(_SWITCHES_WITH_TERMS)):
        return f"{message} {switch} takes no value: write {switch} --term {stray[0]}."
    return (
        f"{message} Put quotes around a formula or a value that has spaces, and repeat a flag for each value."
    )
