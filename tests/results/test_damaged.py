"""A file that is not a sound model gets a one-line error, and is never run."""

import copy
import gzip
import hashlib
import json
import pickle
import random
from contextlib import suppress
from functools import reduce
from operator import getitem

import pytest
from specimens import FOLDER, NEW

import oddsmith as om

TEXT = (FOLDER / "binomial.json").read_text()


@pytest.fixture
def load(tmp_path):
    def of(content):
        """Bytes as they are, or an object with the checksum that docs/reference/saved-format.md defines."""
        if isinstance(content, dict):
            others = {key: value for key, value in content.items() if key != "checksum"}
            digest = hashlib.sha256(json.dumps(others, sort_keys=True, separators=(",", ":")).encode())
            content = json.dumps(others | {"checksum": digest.hexdigest()}).encode()
        (tmp_path / "model.json").write_bytes(content)
        return om.load(tmp_path / "model.json")

    return of


def changed(path, value, content=None):
    content = json.loads(TEXT) if content is None else copy.deepcopy(content)
    reduce(getitem, path[:-1], content)[path[-1]] = value
    return content


def test_what_editors_and_transfers_do_is_harmless(load):
    expected, content = str(load(TEXT.encode())), json.loads(TEXT)
    respelt = [TEXT.replace("\n", "\r\n").encode(), TEXT.encode("utf-8-sig"), TEXT.encode("utf-16")]
    for raw in (*respelt, json.dumps(content, sort_keys=True).encode(), content | {"later addition": 1}):
        assert str(load(raw)) == expected


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b"", "not an oddsmith model"),
        (b"low,age\n1,20\n", "not an oddsmith model"),
        (b'{"format": "other"}', "not an oddsmith model"),
        (pickle.dumps({"format": "oddsmith model"}), "not an oddsmith model"),
        (gzip.compress(TEXT.encode()), "not an oddsmith model"),
        (TEXT[: len(TEXT) // 2].encode(), "damaged. Its JSON is broken or cut short at line"),
        (TEXT.replace("logit", "probit").encode(), "damaged. It has changed since it was saved"),
        (TEXT.replace('"version": 1', '"version": 3').encode(), "format 3, from a newer oddsmith"),
        (TEXT.replace('"version": 1', '"version": 2').encode(), "damaged. It has changed since it was saved"),
        (TEXT.replace('"version": 1', '"version": ' + "9" * 10_000).encode(), "damaged"),
        (b'{"format": "oddsmith model", "model": ' + b"[" * 100_000, "damaged"),
        (b'{"format": "oddsmith model", "model": [' + b"0," * 10_000_001, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_model(raw, message, load):
    with pytest.raises(om.OddsmithError, match=message) as caught:
        load(raw)
    assert "model.json" in str(caught.value) and "\n" not in str(caught.value)


def test_paths_that_are_no_file(tmp_path):
    for path, message in ((tmp_path, "folder"), (tmp_path / "none.json", "Cannot read"), (None, "path")):
        with pytest.raises(om.OddsmithError, match=message):
            om.load(path)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("model", "family", "name"), "os.system", "model.family.name must be one of"),
        (("model", "family", "__class__"), "x", "model.family must be"),
        (("model", "formula"), "cured ~ (" + "+".join(f"x{k}" for k in range(60)) + ")**30", "terms"),
        (("model", "parts", 0, "kept", 1), 10**6, r"parts\[0\].kept must be whole numbers"),
        (("model", "outcome", "levels"), ["no", "no"], "distinct levels"),
        (("model", "variables", 0, "transforms", 0, "knots"), [1, 0], "in order"),
        (("fit", "parameters", 1), 12.5, "what the parameters give"),
        (("fit", "coefficients", 1, "estimate"), "inf", "what the parameters give"),
        (("fit", "covariance", "matrix"), {"shape": [10**9, 10**9], "base64": "AAAAAAAAAAA="}, "numbers"),
        (("version",), 0, "version must be a whole number from 1 to 2"),
        (("version",), "1", "version must be a whole number from 1 to 2"),
        (("model", "groups"), [], "model.groups must be an object"),
        (("model", "family", "link"), 3, "model.family.link must be text"),
        (("fit",), None, "fit must be an object"),
    ],
    ids=lambda value: value[-1] if isinstance(value, tuple) else "",
)
def test_contents_that_do_not_hold_together(path, value, message, load):
    with pytest.raises(om.OddsmithError, match=f"is damaged.*{message}"):
        load(changed(path, value))


@pytest.mark.parametrize("call", ["open('{}', 'w')", "I(__import__('pathlib').Path('{}').touch())"])
def test_a_formula_in_a_file_runs_no_code(call, load, tmp_path):
    code = call.format((tmp_path / "ran").as_posix())
    zero = {"name": "poisson", "zero": code}
    for content in (changed(("model", "formula"), f"cured ~ {code}"), changed(("model", "family"), zero)):
        with pytest.raises(om.OddsmithError, match="damaged"):
            load(content)
    assert not (tmp_path / "ran").exists()


def test_text_from_a_file_stays_text(load):
    model = load(changed(("fit", "method"), "<script>\x1b[2J"))
    assert "\x1b" not in str(model) and "<script>" not in model._repr_html_()


def places(value, path=()):
    """The path to every value, but in a list only to the first."""
    keys = value if isinstance(value, dict) else range(len(value[:1])) if isinstance(value, list) else ()
    for key in keys:
        yield (*path, key)
        yield from places(value[key], (*path, key))


@pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["binomial-separated", "cumulative", "multilevel-gaussian", "sampled"])
@pytest.mark.parametrize("version", [1, 2])
def test_any_wrong_value_is_refused_or_harmless(name, version, load, tmp_path):
    file = FOLDER / f"{name}.json"
    if version == 2:
        om.load(file).save(file := tmp_path / "migrated.json")
    content, chance = json.loads(file.read_text()), random.Random(version)
    paths, opened = list(places(content)), 0
    for path in chance.sample(paths, 60):
        with suppress(om.OddsmithError):
            model = load(changed(path, chance.choice([None, -1, 10**9, 1e300, "nan", [], {}]), content))
            opened += 1
            assert str(model) and len(model.predict(NEW)) == len(NEW)
    assert opened < 30
