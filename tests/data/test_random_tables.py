"""A random table, written in a random dialect, is read and fitted as its frame is."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest

import oddsmith as om
from oddsmith.data import grid, scanning

LABELS = ["north", "Zürich, Süd", 'the "old" town', "a;b|c", "two\nlines", "5'10\"", "C:\\dir"]
REMARKS = [*LABELS, "", "**", "1,2", "1.5", "#3", "x\ty", "ends,", '"', "a, b\n\nc; d", "Total", "NA"]
# On both sides of the rows that show the foot and the head, and of the samples and blocks of text.
SIZES = [
    *(grid.FOOT_ROWS + more for more in (0, 1, 2)),
    *(grid.HEAD_ROWS + more for more in (-2, -1, 0, grid.FOOT_ROWS)),
    *(1_500, 6_000),
]


def random_frame(random, rows):
    def with_blanks(values):
        start = random.choice([4, rows - 3])
        return pd.Series(values).mask((np.arange(rows) >= start) & (random.random(rows) < 0.15))

    columns = {
        "y": random.normal(size=rows).round(5),
        "x": with_blanks(random.normal(size=rows).round(random.integers(1, 7))),
        "count": with_blanks(random.integers(0, 2000, rows)).astype("Int64"),
        "g": with_blanks(np.resize(random.choice(LABELS, 3, replace=False), rows)),
    }
    unused = {
        "id": np.arange(rows) + 100_000,
        "remark, if any": random.choice(REMARKS, rows),
        "late": np.where(np.arange(rows) == rows // 2, "see\nabove", ""),
        "empty": np.full(rows, ""),
        "rate": np.where(random.random(rows) < 0.2, "<5", "12"),
    }
    columns |= {name: values for name, values in unused.items() if random.random() < 0.6}
    return pd.DataFrame(columns)[random.permutation(list(columns))]


def random_bytes(random, frame):
    separator = random.choice(list(",;\t|"))
    text = frame.to_csv(
        sep=separator,
        decimal="," if separator != "," and random.random() < 0.5 else ".",
        na_rep=random.choice(["", "NA", "NULL"]),
        quoting=random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item(),
        lineterminator=random.choice(["\n", "\r\n"]),
        index=bool(random.integers(2)),
    )
    if random.random() < 0.3:
        text = "Clinic survey\n\n" + text
    content = text.encode(random.choice(["utf-8", "utf-8-sig", "utf-16"]))
    return gzip.compress(content) if random.random() < 0.2 else content


@pytest.mark.parametrize("seed", range(6 * len(SIZES)))
def test_a_random_file_fits_as_its_frame(seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    frame = random_frame(random, SIZES[seed % len(SIZES)])
    path = tmp_path / "table.csv"
    path.write_bytes(random_bytes(random, frame))
    monkeypatch.setattr(scanning, "BLOCK_SIZE", random.choice([len(frame), 5_000, scanning.BLOCK_SIZE]))

    read = om.read(path, columns=["y", "x", "count", "g"])
    numbers = ["y", "x", "count"]
    np.testing.assert_array_equal(read[numbers].astype(float), frame[numbers].astype(float))
    assert read.g.astype(object).fillna("").tolist() == frame.g.fillna("").tolist()

    formula = "y ~ x + count + g"
    fit = om.fit(formula, path, "gaussian", memory_limit=random.choice([None, 100]))
    expected = om.fit(formula, frame, "gaussian")
    assert fit.nobs == expected.nobs
    pd.testing.assert_series_equal(fit.coef, expected.coef, rtol=1e-8)
