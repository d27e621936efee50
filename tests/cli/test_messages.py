"""Messages name flags and commands on the command line, and keywords and methods in Python.

The source is searched for text that names one or the other without going through `oddsmith.mention`.
"""

import ast
import inspect
import re
from functools import cache
from pathlib import Path

import pytest

import oddsmith as om
from oddsmith import mention
from oddsmith.cli import main
from oddsmith.cli.commands import COMMANDS
from oddsmith.cli.parser import app
from oddsmith.families import FAMILIES

PACKAGE = Path(om.__file__).parent
EXAMPLES = Path(__file__).parents[2] / "examples"
# Words of the formula language, which is the same everywhere.
IN_FORMULAS = {"strata", "scale", "levels", "labels", "reference", "df", "by", "boundary_knots"}
# Keywords that are seldom ordinary words after "give" or "leave out".
PLAIN_KEYWORDS = "vcov|cluster|correlation|quadrature|scheduler|where|method|link|kind|ci|penalty|measure"


@cache
def public_names():
    """The methods and the keywords of everything that oddsmith exports."""
    exported = [getattr(om, name) for name in om.__all__]
    methods = {
        name: member
        for kind in filter(inspect.isclass, exported)
        if not issubclass(kind, (BaseException, *FAMILIES.values()))
        for name, member in inspect.getmembers(kind, inspect.isfunction)
        if not name.startswith("_")
    }
    callables = [*methods.values(), *(item for item in exported if item.__module__ != "oddsmith.diagnostics")]
    keywords = {name for item in callables for name in inspect.signature(item).parameters}
    return set(methods) - IN_FORMULAS, keywords - IN_FORMULAS - {"x", "y"}


@cache
def python_words():
    methods, keywords = public_names()
    with_underscores = [name for name in methods | keywords if "_" in name]
    return re.compile(
        rf"(?<![\w.-])(?:om|fit|pandas)\.[a-zA-Z]\w+"
        rf"|\b(?:{'|'.join(methods)})\(|\b(?:{'|'.join(keywords)})=(?!=)"
        rf"|(?<=\s)(?:{'|'.join(with_underscores)})(?=[.,;:])|^(?:{'|'.join(with_underscores)}) (?:is|cannot) "
        rf"|\b(?:[Gg]ive|[Ll]eave out|[Uu]se) (?:{PLAIN_KEYWORDS})(?:[.,:]| instead| in place| or | and )"
    )


FLAG = re.compile(r"(?<![\w(-])(?<!pip install )--[a-z][a-z-]*")


@cache
def flags():
    collections = (app[command.name].assemble_argument_collection() for command in COMMANDS)
    return {name for arguments in collections for argument in arguments for name in argument.names}


def is_mention(node):
    return isinstance(node, ast.Call) and getattr(getattr(node.func, "value", None), "id", "") == "mention"


def is_exempt(node):
    """A docstring, or the advice on a fit's absent attributes, which only Python is given."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
    return getattr(targets[0], "id", "") in ("_absent", "_why_absent")


def texts_and_mentions(tree):
    """Each text outside a mention, and each mention, with whether it is within a function."""
    pending = [(tree, False)]
    while pending:
        node, in_function = pending.pop()
        if is_mention(node) or isinstance(literal(node), str):
            yield node, in_function
        elif not isinstance(node, ast.Name) and not (isinstance(node, ast.stmt) and is_exempt(node)):
            in_function = in_function or isinstance(node, ast.FunctionDef | ast.Lambda)
            pending += [(child, in_function) for child in ast.iter_child_nodes(node)]


@cache
def source():
    return [
        (f"{path.relative_to(PACKAGE).as_posix()}:{node.lineno}", node, in_function)
        for path in sorted(PACKAGE.rglob("*.py"))
        if path.name not in ("sklearn.py", "mention.py")
        for node, in_function in texts_and_mentions(ast.parse(path.read_text("utf-8")))
    ]


def literal(node):
    return node.value if isinstance(node, ast.Constant) else None


def flags_of(call):
    """The flags that a mention can give, as far as its source shows."""
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    written = [*given.values(), *call.args[1:2] * (call.func.attr == "either")]
    texts = [part.value for node in written for part in ast.walk(node) if isinstance(literal(part), str)]
    name = literal(call.args[0])
    if call.func.attr in ("option", "method") and name and not given:
        texts.append(mention.flag_for(name))
    return FLAG.findall(" ".join(texts))


def commands_of(call):
    if call.func.attr == "function":
        return filter(None, [literal(call.args[0])])
    return re.findall(r"oddsmith ([a-z-]+)", ast.unparse(call.args[1])) if call.func.attr == "either" else []


def test_no_text_names_a_keyword_or_method_or_outside_the_command_line_a_flag():
    slips = []
    for where, node, _ in source():
        if is_mention(node) or not re.search(r"[ =(]", node.value):
            continue
        if where.startswith("cli/"):
            match = re.search(r"(?<![\w.])om\.\w+", node.value)
        else:
            match = python_words().search(node.value) or FLAG.search(node.value)
        if match:
            slips.append(f"{where}: {match[0]}")
    assert not slips, "Word these with oddsmith.mention:\n" + "\n".join(slips)


def test_every_mention_is_worded_when_its_message_is_made_and_names_a_real_flag_or_command():
    commands = {"run", *(command.name for command in COMMANDS)}
    slips = []
    for where, node, in_function in source():
        if not is_mention(node) or node.func.attr in ("python_only", "on_command_line", "flag_for"):
            continue
        if not in_function:
            slips.append(f"{where} is worded at import")
        if any(is_mention(argument) for argument in node.args) and node.func.attr != "either":
            slips.append(f"{where} mentions a mention")
        slips += [f"{where}: there is no {flag}" for flag in flags_of(node) if flag not in flags()]
        slips += [
            f"{where}: there is no command {name}" for name in commands_of(node) if name not in commands
        ]
    assert not slips, "\n".join(slips)


@pytest.mark.parametrize(
    ("value", "python", "command_line"),
    [
        ("CR0", 'at_most="CR0"', "--at-most CR0"),
        ("age + sex", 'at_most="age + sex"', '--at-most "age + sex"'),
        (7, "at_most=7", "--at-most 7"),
        (True, "at_most=True", "--at-most"),
        (["a", "b*"], 'at_most=["a", "b*"]', '--at-most a --at-most "b*"'),
        ({"age": [20, 30]}, 'at_most={"age": [20, 30]}', "--at-most age=20,30"),
    ],
)
def test_a_value_is_written_as_it_would_be_typed(value, python, command_line):
    with mention.on_command_line("fit"):
        assert mention.option("at_most", value) == command_line
    assert mention.option("at_most", value) == python


def test_an_error_a_note_and_a_summary_speak_to_their_reader(capsys):
    births = str(EXAMPLES / "birthwt.csv")
    with pytest.raises(om.OddsmithError, match='vcov="CR2" needs cluster'):
        om.fit("low ~ smoke", births, vcov="CR2")
    main(["fit", births, "low ~ smoke", "--vcov", "CR2"])
    assert "error: --vcov CR2 needs --cluster." in capsys.readouterr().err
    main(["fit", births, "low ~ C(ptl)"])
    assert "use --method firth" in " ".join(capsys.readouterr().out.split())
    main(["fit", births, "low ~ smoke", "--cluster", "age"])
    assert "--vcov CR1 gives" in " ".join(capsys.readouterr().out.split())
    assert 'vcov="CR1" gives' in " ".join(str(om.fit("low ~ smoke", births, cluster="age")).split())
