"""`oddsmith run`, and `--config`."""

import io
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

from cyclopts import Parameter

from oddsmith.cli.analysis.options import Option, Texts, options_of, split_words, words_for
from oddsmith.cli.analysis.reading import Analysis, Step, read_analysis
from oddsmith.cli.analysis.steps import applicable, check_shared_keys, naming, texts_of_step
from oddsmith.cli.flags.parsing import head_and_settings, name_and_value
from oddsmith.cli.parser import call_for
from oddsmith.cli.printing import print_json, print_text
from oddsmith.cli.shared_fits import sharing_fits
from oddsmith.data.large.paths import files_of
from oddsmith.data.writing import require_writable
from oddsmith.diagnostics import OddsmithError, listing, nearest, require_choice
from oddsmith.present.terminal import printable

_OUTPUTS = ("table", "plot", "report", "save", "output")
_CONFIG = Option("config", Path, ("--config",))


class _Prepared(NamedTuple):
    name: str
    call: Callable[[], None]
    prints_json: bool


def run(
    file: Path,
    /,
    *flags: Annotated[str, Parameter(allow_leading_hyphen=True)],
    step: tuple[str, ...] = (),
) -> None:
    """Run the steps of an analysis in turn.

    Args:
        file: A TOML file. The options at its top are for all steps, and each [name] below them starts a step.
        flags: Flags of the steps' commands, and --data and --formula. They override the file in every step
            that takes them.
        step: Run only the step of this name. Repeat the flag for several.
    """
    analysis = read_analysis(file)
    steps = _chosen_steps(analysis, step)
    check_shared_keys(analysis, (step.command for step in analysis.steps))
    overrides = _overrides(steps, flags)
    texts = {step.name: texts_of_step(analysis, step, _taken(analysis, step, overrides)) for step in steps}
    _check_files(analysis, steps, texts)
    prepared = []
    for chosen in steps:
        with naming(f"[{chosen.name}] of {analysis.path}"):
            call = call_for(words_for(chosen.command, texts[chosen.name]))
        prepared.append(_Prepared(chosen.name, call, texts[chosen.name].get("json") == ["true"]))
    with sharing_fits():
        (_run_for_json if any(step.prints_json for step in prepared) else _run_for_text)(prepared)


def with_config(words: Sequence[str]) -> list[str]:
    """A command line with the options of its --config file written out."""
    command, *rest = words
    options = options_of(command)
    given, arguments, strangers = split_words(rest, [*options.values(), _CONFIG])
    files = given.pop("config", [])
    if strangers or not files:
        # For the parser to refuse, with its own advice.
        return [command, *strangers] if strangers else list(words)
    if len(files) > 1:
        raise OddsmithError("Give --config once.")
    analysis = read_analysis(Path(files[0]))
    check_shared_keys(analysis, [command, *(step.command for step in analysis.steps)])
    step = _step_for(analysis, command)
    texts = texts_of_step(analysis, step, given | _by_argument(command, arguments))
    _check_files(analysis, [step], {step.name: texts})
    with naming(str(analysis.path)):
        return words_for(command, texts)


def _step_for(analysis: Analysis, command: str) -> Step:
    """The file's step with this command, or else one with no options of its own."""
    steps = [step for step in analysis.steps if step.command == command]
    if len(steps) > 1:
        raise OddsmithError(
            f"{analysis.path} has several steps for {command}: {listing(step.name for step in steps)}. Choose "
            f"one, as in oddsmith run {analysis.path} --step {steps[0].name}."
        )
    return steps[0] if steps else Step(command, command, {})


def _by_argument(command: str, arguments: Sequence[str]) -> Texts:
    """The arguments in their order. The data may be left to the file when a formula is given."""
    options = [option for option in options_of(command).values() if not option.flags]
    if arguments and "~" in arguments[0].lstrip("~") and not Path(arguments[0]).exists():
        options = [option for option in options if option.key != "data"]
    remaining = list(arguments)
    texts = {}
    for option in options:
        count = len(remaining) if option.repeats else 1
        if remaining:
            texts[option.key] = remaining[:count]
        del remaining[:count]
    if remaining:
        raise OddsmithError(
            f"Did not expect {' '.join(remaining)!r}. Put quotes around a value that has spaces."
        )
    return texts


def _chosen_steps(analysis: Analysis, names: Sequence[str]) -> list[Step]:
    if not analysis.steps:
        raise OddsmithError(
            f"{analysis.path} has no steps. Add one such as [fit], or run oddsmith fit --config {analysis.path}."
        )
    for name in names:
        require_choice("step", name, [step.name for step in analysis.steps])
    return [step for step in analysis.steps if not names or step.name in names]


def _overrides(steps: Sequence[Step], flags: Sequence[str]) -> Texts:
    options = [
        option if option.flags else replace(option, flags=(f"--{option.key}",))
        for step in steps
        for option in options_of(step.command).values()
    ]
    texts, arguments, strangers = split_words(flags, options)
    if strangers:
        flag = strangers[0].partition("=")[0]
        suggestion = nearest(flag, ["--step", *(option.flags[0] for option in options)], closeness=0.75)
        raise OddsmithError(f"No step takes {flag}. {suggestion}".strip())
    if arguments:
        raise OddsmithError(f"Did not expect {arguments[0]!r}. To run one step, write --step {arguments[0]}.")
    return texts


def _taken(analysis: Analysis, step: Step, overrides: Texts) -> Texts:
    """The overrides that apply to a step. A step with a file of its own, such as a saved model, keeps it."""
    texts = {key: values for key, values in overrides.items() if key != "data" or key not in step.values}
    return {key: texts[key] for key in applicable(analysis, step, texts, texts)}


def _check_files(analysis: Analysis, steps: Sequence[Step], texts: dict[str, Texts]) -> None:
    """Before any work: no step's output replaces another's, this file, the shared data, or an earlier input."""
    inputs = [analysis.path]
    if isinstance(data := analysis.shared.get("data"), str):
        inputs += files_of(analysis.path.parent / Path(data).expanduser())
    writers: dict[Path, str] = {}
    for step in steps:
        with naming(f"[{step.name}] of {analysis.path}"):
            read, written = _files_of_step(step, texts[step.name])
            inputs += [file for path in read if path.resolve() not in writers for file in files_of(path)]
            for path in written:
                writer = writers.setdefault(require_writable(path, inputs), step.name)
                if writer != step.name:
                    raise OddsmithError(f"[{writer}] writes {str(path)!r} too. Give each a file of its own.")


def _files_of_step(step: Step, texts: Texts) -> tuple[list[Path], list[Path]]:
    """Its inputs and its outputs."""
    inputs: list[Path] = []
    outputs: list[Path] = []
    for key, values in texts.items():
        if options_of(step.command)[key].kind is Path:
            (outputs if key in _OUTPUTS else inputs).extend(map(Path, values))
        elif key == "plot":
            heads = (head_and_settings(text)[0] for text in values)
            outputs += [Path(name_and_value(head, "--plot", "forest=forest.png")[1]) for head in heads]
    return inputs, outputs


def _run_for_text(steps: Sequence[_Prepared]) -> None:
    for step in steps:
        if len(steps) > 1:
            print_text({"heading": printable(f"==== {step.name} ====")})
            # So that warnings, and bytes that a step writes itself, come below their heading.
            sys.stdout.flush()
        with naming(f"[{step.name}]"):
            step.call()
        if len(steps) > 1:
            print()


def _run_for_json(steps: Sequence[_Prepared]) -> None:
    """One object, with each step's results under its name. A step that prints no JSON has its text."""
    results = {}
    for step in steps:
        with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output, naming(f"[{step.name}]"):
            step.call()
        output.seek(0)
        results[step.name] = json.load(output) if step.prints_json else output.read()
    print_json(results)
