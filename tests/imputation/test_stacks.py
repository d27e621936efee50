"""Imputations that were made elsewhere."""

import numpy as np
import pandas as pd
import pytest

import oddsmith as om
from oddsmith.cli import main

ORIGINAL = pd.DataFrame({"x": [1.5, np.nan, 3.0, 7.0], "g": ["a", "b", None, "a"], "y": [0, 1, 1, 0]})
COPIES = [ORIGINAL.fillna({"x": x, "g": g}) for x, g in [(2.0, "a"), (4.0, "b"), (5.0, "a")]]


def stacked(by=".imp", identifier=".id"):
    frames = [
        frame.assign(**{by: k, identifier: [1, 2, 3, 4]}) for k, frame in enumerate([ORIGINAL, *COPIES])
    ]
    return pd.concat(frames, ignore_index=True)


def assert_holds_the_copies(imputed):
    assert imputed.m == 3
    assert {name: cells.values.shape for name, cells in imputed.cells.items()} == {"x": (3, 1), "g": (3, 1)}
    for number, copy in enumerate(COPIES, 1):
        assert imputed.complete(number)[["x", "g", "y"]].to_numpy().tolist() == copy.to_numpy().tolist()
    assert imputed.complete(0)[["x", "g"]].isna().sum().tolist() == [1, 1]


@pytest.mark.parametrize("names", [(".imp", ".id"), ("_mi_m", "_mi_id"), ("Imputation_", "person")])
def test_each_program_s_stack(names):
    assert_holds_the_copies(om.imputations(stacked(*names)))


def test_rows_are_matched_by_their_identifier():
    stack = stacked()
    assert_holds_the_copies(om.imputations(pd.concat([stack[:4], stack[4:][::-1]])))


def test_stata_s_stack_of_the_incomplete_rows_alone():
    stack = stacked("_mi_m", "_mi_id")
    assert_holds_the_copies(om.imputations(stack[(stack._mi_m == 0) | stack._mi_id.isin([2, 3])]))


def test_a_list_of_frames_is_matched_by_index():
    assert_holds_the_copies(om.imputations([COPIES[0], COPIES[1][::-1], COPIES[2]]))


def test_a_stack_with_row_names_and_no_original(tmp_path):
    stacked()[4:].to_csv(tmp_path / "long.csv")
    assert_holds_the_copies(om.imputations(tmp_path / "long.csv"))


@pytest.mark.parametrize("name", ["stack.csv", "stack.parquet"])
def test_a_written_stack_is_read_again(tmp_path, name):
    om.imputations(stacked()).save(tmp_path / name)
    assert_holds_the_copies(om.imputations(tmp_path / name))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (stacked()[:-1], "differ in their rows: number 0 has 4, and number 3 has 3"),
        (stacked().assign(**{".id": [1, 2, 3, 4] * 3 + [1, 2, 3, 5]}), "same values of '.id'"),
        (stacked().assign(y=[0, 1, 1, 0] * 3 + [1, 1, 1, 0]), "'y' was observed in row 0"),
        ([COPIES[0], COPIES[1][:3]], "differ in their rows"),
        ([COPIES[0], COPIES[1].drop(columns="g")], "only one has g"),
        (stacked()[:8], "at least two imputations"),
        (ORIGINAL, "numbers the imputations"),
        (ORIGINAL.assign(_mi_miss=0), "mi convert flong"),
    ],
)
def test_bad_stacks_are_refused(data, message):
    with pytest.raises(om.OddsmithError, match=message):
        om.imputations(data)


@pytest.mark.parametrize("by", [".imp", "_mi_m", "Imputation_"])
def test_a_stack_is_not_fitted_as_one_table(by, tmp_path):
    stack = stacked(by)
    path = tmp_path / "stack.csv"
    stack.to_csv(path, index=False)
    for data, options in [
        (stack, {}),
        (path, {"where": f"`{by}` > 0"}),
        (path, {"memory_limit": "1MB"}),
    ]:
        with pytest.raises(om.OddsmithError, match=f"stack of imputations, which .{by}.*om.imputations"):
            om.fit("x ~ y", data, "gaussian", **options)
    with pytest.raises(om.OddsmithError, match="stack of imputations"):
        om.impute("x ~ y", path, "gaussian")
    with pytest.raises(om.OddsmithError, match="stack of imputations"):
        om.crosstab(stack.assign(high=stack["x"] > 0, even=stack.index % 2), "high", "even")
    assert main(["compare", str(path), "x ~ 1", "x ~ y", "--family", "gaussian"]) == 2


def test_one_imputation_of_a_stack_or_a_model_of_their_numbers_is_fitted():
    stack = stacked("_mi_m")
    assert om.fit("x ~ y", stack, "gaussian", where="_mi_m == 2").nobs == 4
    assert om.fit("x ~ y", stack[stack["_mi_m"] == 1], "gaussian").nobs == 4
    assert om.fit("x ~ C(_mi_m)", stack, "gaussian").nobs == 15


def shuffled_copies():
    """Sixty rows, in another order in each copy and with nothing but `person` to tell. Person 7's x is imputed."""
    frame = pd.DataFrame({"person": np.arange(60), "x": np.arange(60) % 25 * 1.0})
    copies = [frame.assign(x=frame["x"].mask(frame["person"] == 7, 0.5 + k)) for k in range(3)]
    return [copy.sample(frac=1, random_state=k, ignore_index=True) for k, copy in enumerate(copies)]


def test_copies_in_different_orders_are_matched_by_a_column_of_unique_values():
    copies = shuffled_copies()
    imputed = om.imputations(copies)
    assert {name: cells.values.tolist() for name, cells in imputed.cells.items()} == {
        "x": [[0.5], [1.5], [2.5]]
    }
    assert imputed.complete(3)["person"].tolist() == copies[0]["person"].tolist()


def test_copies_in_different_orders_that_cannot_be_matched_are_refused():
    copies = [copy.assign(person=copy["person"] // 2) for copy in shuffled_copies()]
    with pytest.raises(om.OddsmithError, match="'person' has the same values in each, but in another order"):
        om.imputations(copies)


def test_a_parquet_stack_keeps_the_order_of_the_levels(tmp_path):
    grades = pd.CategoricalDtype(["b", "a"], ordered=True)
    om.imputations(stacked().astype({"g": grades})).save(tmp_path / "stack.parquet")
    assert om.imputations(tmp_path / "stack.parquet").complete(1)["g"].dtype == grades
