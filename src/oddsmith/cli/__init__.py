"""The command line. Results go to standard output; bad input exits with 2 and one line on standard error."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from oddsmith.diagnostics import OddsmithError, OddsmithWarning

app = App(
    name="oddsmith",
    help="Regression for categories and counts.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
# By name, so that a command loads only its own module.
app.command("oddsmith.cli.fit:fit", name="fit", help="Fit a regression by maximum likelihood.")
app.command("oddsmith.cli.sample:sample", name="sample", help="Sample the posterior of a regression.")
app.command("oddsmith.cli.saving:predict", name="predict", help="Predict new rows from a saved model.")
app.command("oddsmith.cli.testing:compare", name="compare", help="Compare models of the same rows.")
app.command("oddsmith.cli.standalone:crosstab", name="crosstab", help="Cross-tabulate two columns.")
app.command("oddsmith.cli.standalone:growth", name="growth", help="Fit a growth curve.")


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", OddsmithWarning)
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            app(arguments, exit_on_error=False, print_error=False)
            sys.stdout.flush()
    except (OddsmithError, CycloptsError) as error:
        _complain("error", error)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def run() -> int:
    """`main` as a whole process. Collecting the libraries' objects, at import and at exit, would only slow it."""
    gc.set_threshold(100_000)
    try:
        return main()
    finally:
        gc.freeze()


def _complain(kind: str, message: object) -> None:
    from oddsmith.present.document import printable

    print(f"oddsmith: {kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)
