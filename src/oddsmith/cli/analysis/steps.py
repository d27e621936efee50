"""The options of one step: those of the whole analysis that apply to it, then its own, then the command line's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from oddsmith.cli.analysis.options import Texts, key_for, options_of
from oddsmith.cli.analysis.reading import Analysis, Step
from oddsmith.cli.analysis.values import BY_NAME, texts_for
from oddsmith.cli.commands import STEP_COMMANDS
from oddsmith.cli.flags.data import DataOptions
from oddsmith.cli.flags.publishing import PublishOptions
from oddsmith.cli.flags.sampling import SamplerOptions
from oddsmith.cli.flags.survey import SurveyOptions
from oddsmith.cli.models import ModelOptions
from oddsmith.diagnostics import OddsmithError, nearest, warn
from oddsmith.equivalents import advice


def _keys(panel: Any) -> Iterator[str]:
    for field in fields(panel):
        yield from _keys(field.default) if is_dataclass(field.default) else [key_for(field.name)]


# These say which rows are analysed, and with what weight.
_OF_ROWS = {*_keys(DataOptions), *_keys(SurveyOptions), "sampling-weights", "imputed-by"}
_OF_MODEL = {*_keys(ModelOptions), "formula"} - _OF_ROWS
# A command that lacks one of these gives the right result without it.
_DISPENSABLE = {*_keys(SamplerOptions), "sample", "formula", "memory-limit", "scheduler"}
_PUBLISHED = ("report", "table", "plot")


@contextmanager
def naming(where: str) -> Iterator[None]:
    try:
        yield
    except OddsmithError as error:
        raise OddsmithError(f"In {where}: {error}") from None


def texts_of_step(analysis: Analysis, step: Step, given: Texts) -> Texts:
    """`given` are the flags of the command line that this step takes."""
    options = options_of(step.command)
    folder = analysis.path.parent
    with naming(f"[{step.name}] of {analysis.path}"):
        step_texts = {}
        for key, value in step.values.items():
            if key in options:
                step_texts[key] = texts_for(options[key], value, folder)
            elif value != []:
                raise _unknown_key(key, [step.command])
        inherited = list(applicable(analysis, step, analysis.shared, given))
    with naming(str(analysis.path)):
        texts = {key: texts_for(options[key], analysis.shared[key], folder) for key in inherited}
    # A step's conditions narrow the analysis's rows. To drop those unasked would change whom it is about.
    if step_texts.get("where"):
        step_texts["where"] = [*texts.get("where", ()), *step_texts["where"]]
    return _overridden(_overridden(texts, step_texts), given)


def _overridden(earlier: Texts, later: Texts) -> Texts:
    """Labels and the like are overridden name by name, and other options as a whole."""
    merged = earlier | later
    for key in set(BY_NAME).intersection(earlier, later) - {"plot"}:
        names = {_name_in(text) for text in later[key]}
        kept = [text for text in earlier[key] if _name_in(text) not in names]
        merged[key] = [*kept, *later[key]] if later[key] else []
    return merged


def _name_in(text: str) -> str:
    return text.partition("=")[0].strip()


def applicable(analysis: Analysis, step: Step, keys: Iterable[str], given: Texts) -> Iterator[str]:
    """Of keys given for all steps, those for this one. None that would change its result is dropped unsaid."""
    options = options_of(step.command)
    withheld = _withheld(analysis, step, given) | _unused(analysis, step, given)
    for key in keys:
        is_waived = step.values.get(key) == [] or (key in _OF_ROWS and "data" in step.values)
        if key in withheld:
            continue
        if key in options:
            yield key
        elif key in (_OF_ROWS | _OF_MODEL) - _DISPENSABLE and not is_waived:
            raise OddsmithError(
                f"The command {step.command} does not take {key}, which is given for all steps. Move it into the "
                f"steps that need it or, to do without it here, write {key} = [] under [{step.name}]."
            )


def _withheld(analysis: Analysis, step: Step, given: Texts) -> set[str]:
    """The keys of the shared model, from a step that fits none. Its `reference` or `model` is another thing."""
    options = options_of(step.command)
    data = given["data"][0] if "data" in given else step.values.get("data", analysis.shared.get("data"))
    if "formula" in options and Path(str(data)).suffix.lower() == ".json":
        return _OF_MODEL | _OF_ROWS
    fits_model = "formula" in options or "models" in options
    describes_model = "formula" in analysis.shared or any(other is not step for other in analysis.steps)
    return _OF_MODEL if describes_model and not fits_model else set()


def _unused(analysis: Analysis, step: Step, given: Texts) -> set[str]:
    """The keys that only qualify another option, which this step is not given."""
    options = options_of(step.command)
    values = {**analysis.shared, **step.values, **given}
    unused: set[str] = set()
    if "report" in options and not any(values.get(key) for key in _PUBLISHED):
        unused |= set(_keys(PublishOptions)).difference(_PUBLISHED)
    if "sample" in options and not values.get("sample"):
        unused |= set(_keys(SamplerOptions))
    return unused


def check_shared_keys(analysis: Analysis, commands: Iterable[str]) -> None:
    """Refuse a key that no command has, and warn of one that none of these `commands` has."""
    commands = list(dict.fromkeys(commands))
    for key in analysis.shared:
        if key in _OF_ROWS | _OF_MODEL or any(key in options_of(command) for command in commands):
            continue
        if not any(key in options_of(command) for command in STEP_COMMANDS):
            raise OddsmithError(f"In {analysis.path}: {_unknown_key(key, commands)}")
        message = (
            f"In {analysis.path}, {key} has no effect, since it is no option of {' or '.join(commands)}."
        )
        warn(message)


def _unknown_key(key: str, commands: list[str]) -> OddsmithError:
    valid = {name for command in commands for name in options_of(command)}
    is_known = any(key in options_of(command) for command in STEP_COMMANDS)
    # Another command's option is no misspelling.
    hint = "" if is_known else advice("flag", key) or nearest(key, valid)
    sentences = (
        f"{key} is no option of {' or '.join(commands)}.",
        hint,
        f"The options are the flags in oddsmith {commands[0]} --help, without their dashes.",
    )
    return OddsmithError(" ".join(filter(None, sentences)))
