"""A released file must open for ever. Never write one again, or change its figures, to pass a test."""

import base64
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from specimens import FIXTURES, FOLDER, MULTILEVEL, SAMPLED, SPECIMENS, figures, fresh, stored_figures

import oddsmith as om


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_file_gives_its_stored_figures(fixture):
    model = om.load(fixture)
    found = figures(model)
    # Averages over new groups are numerical integrals, whose rule may be refined.
    tolerance = 1e-4 if "|" in model.formula else 1e-8
    for key, stored in stored_figures(fixture).items():
        assert_allclose(found[key], stored, tolerance, 1e-12, err_msg=key)
    assert model.formula in " ".join(str(model).split())


@pytest.mark.parametrize("fixture", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_a_model_of_format_1_is_saved_again_in_format_2_with_nothing_lost(fixture, tmp_path):
    model = om.load(fixture)
    model.save(tmp_path / "again.json")
    old, new = (json.loads(path.read_text()) for path in (fixture, tmp_path / "again.json"))
    assert (old["version"], new["version"]) == (1, 2)
    section = "fit" if "fit" in old else "posterior"
    assert new[section]["notes"] == old[section]["notes"]
    again = om.load(tmp_path / "again.json")
    assert str(again) == str(model)
    assert_equal(figures(again), figures(model))


@pytest.fixture
def saved(name, tmp_path):
    fresh(name).save(tmp_path / "model.json")
    return tmp_path / "model.json"


def numbers(value):
    if isinstance(value, dict):
        return np.frombuffer(base64.b64decode(value["base64"]), "<f8").reshape(value["shape"])
    return np.array(value, float)


def conversion(parts):
    """The matrix from parameters to coefficients, by the rule in docs/reference/saved-format.md alone."""
    sets = {part["name"]: range(len(part["sets"]) or 1) for part in parts}
    cells = [(part, copy, column) for part in parts for copy in sets[part["name"]] for column in part["kept"]]
    matrix = np.eye(len(cells))
    for source, (part, copy, column) in enumerate(cells):
        if part["replaced"] and column in part["replaced"]["columns"]:
            weights = numbers(part["replaced"]["weights"])[part["replaced"]["columns"].index(column)]
            for target, (other, own, place) in enumerate(cells):
                if (other is part and own == copy) or other["name"] == part["beside"]:
                    matrix[target, source] = weights[place]
    scales = np.concatenate([np.tile(numbers(part["scales"]), len(sets[part["name"]])) for part in parts])
    return scales[:, None] * matrix


@pytest.mark.parametrize("name", SPECIMENS)
def test_the_documented_rule_gives_the_coefficients(name, saved):
    content, model = json.loads(saved.read_text()), om.load(saved)
    matrix, table = conversion(content["model"]["parts"]), model.table()
    logged, size = table["term"].isin(["theta", "sigma"]).to_numpy(), len(matrix)
    stated = content["posterior" if name in SAMPLED else "fit"]["coefficients"]
    assert_allclose(numbers([row["estimate"] for row in stated]), table["estimate"])
    if name in SAMPLED:
        draws = numbers(content["posterior"]["draws"]["parameters"]).reshape(-1, size) @ matrix.T
        assert_allclose(np.where(logged, np.exp(draws), draws), model.draws().iloc[:, 2 : 2 + size])
        return
    fit = content["fit"]
    values = matrix @ numbers(fit["parameters"])[:size] + numbers((fit["limit"] or {}).get("coefficients", 0))
    if "path" in fit:
        assert_allclose(values, table["estimate"], 1e-7)
        return
    errors = np.sqrt(np.diag(matrix @ numbers(fit["covariance"]["matrix"])[:size, :size] @ matrix.T))
    values[logged] = np.exp(values[logged])
    errors = np.where(np.isfinite(values), errors, np.nan) * np.where(logged, values, 1)
    assert_allclose(np.c_[values, errors], table[["estimate", "std_error"]], 1e-7)


@pytest.mark.parametrize("name", MULTILEVEL)
def test_the_documented_rule_gives_the_group_variances(name, saved):
    content, found = json.loads(saved.read_text()), []
    rest = content["fit"]["parameters"][len(content["fit"]["coefficients"]) :]
    for term in content["model"]["groups"]["terms"]:
        size, basis = len(term["effects"]), numbers(term["basis"])
        upper = np.zeros((size, size))
        upper[np.triu_indices(size)] = [rest.pop(0) for _ in range(size * (size + 1) // 2)]
        found += np.linalg.norm(np.kron(np.eye(size // len(basis)), basis) @ upper.T, axis=1).tolist()
    table = om.load(saved).variances()
    assert_allclose(sorted(found), sorted(table["estimate"][table["kind"] == "sd"]), atol=1e-12)
