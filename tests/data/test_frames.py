import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import oddsmith as om
from oddsmith.data import load_table, to_frame

CONTAINERS = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "chunked": lambda columns: pa.concat_tables([pa.table(columns)[:1], pa.table(columns)[1:]]),
}


def labels(factor):
    return [factor.levels[code] if code >= 0 else None for code in factor.codes]


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_columns(container):
    data = {
        "count": [3, None, 1],
        "text": ["b", "a", None],
        "flag": [True, None, False],
        "day": [datetime.date(1970, 1, 11), None, datetime.date(1969, 12, 31)],
    }
    table = load_table(CONTAINERS[container](data), list(data))
    for columns in (table.columns, load_table(to_frame(table), [], everything=True).columns):
        np.testing.assert_array_equal(columns["count"], [3, np.nan, 1])
        np.testing.assert_array_equal(columns["day"], [10, np.nan, -1])
        assert (columns["text"].levels, labels(columns["text"])) == (("a", "b"), data["text"])
        assert (columns["flag"].levels, labels(columns["flag"])) == ((False, True), data["flag"])


@pytest.mark.parametrize(
    "container", [dict, lambda data: pd.DataFrame(data, copy=False), pl.DataFrame, pa.table]
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_numbers_are_not_copied(container, dtype):
    values = np.arange(100, dtype=dtype)
    assert np.shares_memory(load_table(container({"x": values}), ["x"]).columns["x"], values)


def test_declared_orders_are_kept():
    levels = ["low", "mid", "high"]
    frame = pd.DataFrame({"x": pd.Categorical(["high", "low"], levels, ordered=True)})
    for data in (frame, pa.table(frame), pl.DataFrame({"x": ["high", "low"]}, {"x": pl.Enum(levels)})):
        factor = load_table(data, ["x"]).columns["x"]
        assert (factor.levels, factor.ordered, labels(factor)) == (tuple(levels), True, ["high", "low"])


def test_numbers_as_text_sort_as_numbers():
    assert load_table({"x": ["10", "9", "2"]}, ["x"]).columns["x"].levels == ("2", "9", "10")


def test_a_stray_word_is_named_by_the_frames_index():
    frame = pd.DataFrame({"x": [1, "oops", 2.5]}, index=["p", "q", "r"])
    assert "row q: 'oops' is not a number" in load_table(frame, ["x"]).columns["x"].doubt


def test_long_identifiers_with_gaps_stay_distinct():
    identifiers = [2**53, 2**53 + 1, None]
    for values in (
        pd.array(identifiers, "Int64"),
        pl.Series(identifiers),
        pa.array(identifiers),
        identifiers,
    ):
        assert labels(load_table({"id": values}, ["id"]).columns["id"]) == identifiers


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, 2], "not list"),
        ({"x": [1], "y": [1, 2]}, "differ in length"),
        ({"x": 1, "y": [1]}, "'x' must be a list"),
        ({"x": [[1]], "y": [1]}, "type list"),
        ({"x": [1j], "y": [1]}, "type complex"),
        ({"x": pd.Series([1, 2]), "y": pd.Series([1, 2], [1, 0])}, "different indexes"),
        (pd.DataFrame([[1, 2, 3]], columns=["x", "y", "x"]), "duplicate"),
        (pd.DataFrame({"X": [1], "y": [1]}), "Did you mean 'X'"),
    ],
)
def test_unusable_data(data, message):
    with pytest.raises(om.OddsmithError, match=message):
        load_table(data, ["x", "y"])
