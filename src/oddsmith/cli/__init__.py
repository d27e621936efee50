"""The command line. Results go to standard output; bad input exits with 2 and one line on standard error."""

import os
import re
import sys
import warnings
from collections.abc import Sequence
from functools import cache, partial

from oddsmith import mention
from oddsmith.cli.commands import STEP_COMMANDS
from oddsmith.cli.parser import call_for
from oddsmith.cli.process import quick_start_and_exit
from oddsmith.diagnostics import OddsmithError, OddsmithWarning

_LONG_FLAG = re.compile(r"--[a-z][a-z-]*")
# A negative number, or an expression such as "-age + sex = 0". No flag begins or goes on like these.
_NEGATIVE_VALUE = re.compile(r"-[\d.]|-[^-].*[ ,]")


def main(arguments: Sequence[str] | None = None) -> int:
    words = _with_values_attached(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", OddsmithWarning)
            # A warning can be raised from several places in one command.
            warn_once = cache(partial(_complain, "warning"))
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            call_for(_with_config(words))()
            sys.stdout.flush()
    except OddsmithError as error:
        _complain("error", error)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does.
        _discard_output()
        return 141
    except OSError as error:
        # Such as a full disk behind standard output, or under the folder for temporary files.
        where = f" ({error.filename})" if error.filename else ""
        _complain("error", f"Cannot read or write{where}: {error.strerror or error}.")
        _discard_output()
        return 2
    return 0


def _with_config(words: Sequence[str]) -> Sequence[str]:
    flags = {word.partition("=")[0] for word in words[1:]}
    if "--config" not in flags or flags & {"--help", "-h"} or words[0] not in STEP_COMMANDS:
        return words
    from oddsmith.cli.analysis.running import with_config

    with mention.on_command_line(words[0]):
        return with_config(words)


def run() -> int:
    """`main` as a whole process."""
    with quick_start_and_exit():
        return main()


def _discard_output() -> None:
    """Python would try the unwritten output again at exit, and complain with a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _with_values_attached(arguments: Sequence[str]) -> list[str]:
    """`--levels -1,0,1` as `--levels=-1,0,1`, so that a value that begins with a minus is not taken for a flag."""
    attached: list[str] = []
    for argument in arguments:
        if attached and _LONG_FLAG.fullmatch(attached[-1]) and _NEGATIVE_VALUE.match(argument):
            attached[-1] += f"={argument}"
        else:
            attached.append(argument)
    return attached


def _complain(kind: str, message: object) -> None:
    from oddsmith.present.terminal import printable

    print(f"oddsmith: {kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)
