"""Files mean the same whether they are read whole, in pieces, or from a folder."""

import errno
import gzip
import os
import tempfile

import numpy as np
import pandas as pd
import pytest

import oddsmith as om
from oddsmith.cli import main
from oddsmith.data.large import reading, schemas, spool
from oddsmith.data.large.limit import parse_limit
from oddsmith.design.partitioned import Partitioned

FORMULA = "y ~ x + z + site"


def assert_same(fit, expected):
    pd.testing.assert_frame_equal(fit.table(), expected.table(), rtol=1e-9, atol=1e-9)
    assert fit.notes == expected.notes


def is_streamed(fit):
    return isinstance(fit._problem.executor, Partitioned)


def write_parts(frame, folder, extension, count=11):
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), count)):
        part, path = frame.iloc[rows], folder / f"part-{number}.{extension}"
        part.to_parquet(path, index=False) if extension == "parquet" else part.to_csv(path, index=False)


def test_only_the_used_columns_count_against_the_limit(parquet):
    assert not is_streamed(om.fit("y ~ x", parquet, memory_limit="30kB"))
    assert is_streamed(om.fit("y ~ x + z", parquet, memory_limit="30kB"))
    assert not is_streamed(om.fit(FORMULA, parquet))


@pytest.mark.parametrize(("text", "size"), [("2GB", 2e9), ("1.5 gib", 1.5 * 2**30), ("500", 500), (1e6, 1e6)])
def test_sizes(text, size):
    assert parse_limit(text) == size


@pytest.mark.parametrize("limit", ["lots", "", 0, -1, True, float("nan"), "2 GB each"])
def test_a_limit_must_be_a_size(limit, frame):
    with pytest.raises(om.OddsmithError, match="memory_limit is a number of bytes"):
        om.fit("y ~ x", frame, memory_limit=limit)


def late(text, old, new):
    head, _, tail = text.rpartition(old)
    return head + new + tail


SPELLINGS = {
    "plain": lambda text: text.encode(),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "compressed": lambda text: gzip.compress(text.encode()),
    "legacy": lambda text: text.replace("north", "Västergötland och Småland").encode("cp1252"),
    "title and blank rows": lambda text: ("Survey\n\n" + late(text, "\n0,", "\n\n0,")).encode(),
    "late gap": lambda text: late(text, "\n1,", "\nNA,").encode(),
    "padded label": lambda text: late(text, "west", "west ").encode(),
    "answers": lambda text: late(
        text.replace("\n1,", "\nyes,").replace("\n0,", "\nno,"), "yes", "YES"
    ).encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_streamed_csv_is_read_as_a_small_one(spelling, frame, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_bytes(SPELLINGS[spelling](frame[["y", "x", "z", "site"]].to_csv(index=False)))
    fit = om.fit(FORMULA, path, memory_limit=1)
    assert is_streamed(fit)
    assert_same(fit, om.fit(FORMULA, path))


def test_a_csv_is_parsed_once_even_with_late_gaps(frame, tmp_path, monkeypatch):
    data = pd.concat([frame[["y", "x", "site"]].dropna()] * 4, ignore_index=True)
    spelled = data.astype({"x": str})
    spelled.loc[5000:5003, "x"], data.loc[5000:5003, "x"] = ["NA", "NULL", ".", "#N/A"], np.nan
    spelled.to_csv(tmp_path / "rows.csv", index=False)
    readings, batches = [], reading._regrouped
    monkeypatch.setattr(reading, "_regrouped", lambda *given: readings.append(1) or batches(*given))
    fit = om.fit("y ~ x + site", tmp_path / "rows.csv", memory_limit="100kB")
    (tmp_path / "rows.csv").unlink()
    expected = om.fit("y ~ x + site", data)
    assert_same(fit, expected)
    pd.testing.assert_frame_equal(fit.anova(), expected.anova())
    assert len(readings) == 1


def test_dates_are_read_by_the_whole_column(frame, tmp_path):
    """Only the last piece shows that the day comes first."""
    days = pd.to_datetime(
        {"year": 2020, "month": frame.dose, "day": np.where(frame.index < 1400, frame.ward + 1, 25)}
    )
    frame.assign(day=days.dt.strftime("%d/%m/%Y")).to_csv(tmp_path / "days.csv", index=False)
    assert_same(
        om.fit("y ~ day", tmp_path / "days.csv", memory_limit=1), om.fit("y ~ day", frame.assign(day=days))
    )


def test_a_column_with_very_many_labels_is_not_shared(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(schemas, "_MOST_SHARED_LEVELS", 10)
    data = frame.assign(person=[f"p{number % 700}" for number in frame.index])
    data.to_csv(tmp_path / "people.csv", index=False)
    fit = om.fit(FORMULA, tmp_path / "people.csv", cluster="person", memory_limit=1)
    assert_same(fit, om.fit(FORMULA, data, cluster="person"))


@pytest.mark.parametrize("limit", [None, 1])
@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_folders_and_patterns(extension, limit, frame, tmp_path):
    write_parts(frame, tmp_path, extension)
    (tmp_path / "_SUCCESS").touch()
    expected = om.fit(FORMULA, frame)
    for path in (tmp_path, tmp_path / f"part-*.{extension}"):
        fit = om.fit(FORMULA, path, memory_limit=limit)
        assert is_streamed(fit) == (limit == 1)
        assert_same(fit, expected)
    predicted = expected.predict(tmp_path)
    np.testing.assert_allclose(predicted, expected.predict(frame))
    assert predicted.index[-1] == (str(tmp_path / f"part-10.{extension}"), 136 + (extension == "csv"))


def test_folder_names_are_columns(frame, tmp_path):
    data = frame.dropna(subset="site")
    data.to_parquet(tmp_path, partition_cols=["site", "dose"], index=False)
    assert_same(om.fit("y ~ x + site + dose", tmp_path), om.fit("y ~ x + site + dose", data))


def test_other_files_in_a_folder_are_named(frame, tmp_path):
    write_parts(frame, tmp_path, "csv", 2)
    (tmp_path / "more.txt").write_text("y,x\n1,2\n")
    assert om.fit("y ~ x", tmp_path).notes[0].message == "Read 2 files, and left out more.txt."
    write_parts(frame, tmp_path, "parquet", 1)
    with pytest.raises(om.OddsmithError, match="both Parquet and CSV"):
        om.fit("y ~ x", tmp_path)


@pytest.mark.parametrize("limit", [None, 1])
def test_a_part_with_only_a_header_adds_no_rows(limit, frame, tmp_path):
    frame.to_csv(tmp_path / "part-1.csv", index=False)
    frame[:0].to_csv(tmp_path / "part-0.csv", index=False)
    assert_same(om.fit(FORMULA, tmp_path, memory_limit=limit), om.fit(FORMULA, frame))
    frame[:1].to_csv(tmp_path / "part-2.csv", index=False, header=False)
    with pytest.raises(om.OddsmithError, match=r"part-2\.csv.*no rows of data"):
        om.fit(FORMULA, tmp_path, memory_limit=limit)


def test_nothing_to_read(tmp_path):
    with pytest.raises(om.OddsmithError, match="holds no Parquet or CSV files"):
        om.fit("y ~ x", tmp_path)
    with pytest.raises(om.OddsmithError, match="No file matches"):
        om.fit("y ~ x", tmp_path / "*.csv")


def test_a_file_with_no_rows_adds_none(frame, tmp_path):
    write_parts(frame, tmp_path, "parquet", 2)
    frame[:0].to_parquet(tmp_path / "empty.parquet", index=False)
    assert_same(om.fit(FORMULA, tmp_path), om.fit(FORMULA, frame))


FAULTS = {
    "damaged": (lambda data, path: path.write_bytes(data.to_parquet()[:-50]), r"last\.parquet.*damaged"),
    "column lacking": (
        lambda data, path: data.drop(columns="x").to_parquet(path),
        r"last\.parquet.*no column 'x'",
    ),
    "other type": (lambda data, path: data.assign(x="high").to_parquet(path), r"'high' in '.*last\.parquet'"),
    "infinite": (
        lambda data, path: data.assign(x=data.x.mask(data.index == 1000, np.inf)).to_parquet(path),
        r"'x' is inf in row 1001 of '.*last\.parquet'",
    ),
}


@pytest.mark.parametrize("limit", [None, 1])
@pytest.mark.parametrize("fault", FAULTS)
def test_errors_name_the_file(fault, limit, frame, tmp_path):
    frame.to_parquet(tmp_path / "first.parquet")
    write, message = FAULTS[fault]
    write(frame, tmp_path / "last.parquet")
    with pytest.raises(om.OddsmithError, match=message):
        om.fit("y ~ x", tmp_path, memory_limit=limit)


def test_a_late_word_among_numbers_is_found(frame, tmp_path):
    frame.assign(x=frame.x.astype(str).mask(frame.index == 1400, "twelve")).to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.raises(om.OddsmithError, match=r"row 1402 of '.*a\.csv': 'twelve' is not a number"):
        om.fit("y ~ x", tmp_path / "a.csv", memory_limit=1)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(errno.ENOSPC, "No space"), om.OddsmithError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_full_disk_or_an_interrupt_leaves_no_files(fault, raised, frame, tmp_path, monkeypatch):
    frame.to_csv(tmp_path / "rows.csv.gz", index=False)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    append = spool._File.append

    def failing(file, array):
        if file.filled > 10_000:
            raise fault
        return append(file, array)

    monkeypatch.setattr(spool._File, "append", failing)
    with pytest.raises(raised, match="disk is full.*TMPDIR" if raised is om.OddsmithError else None):
        om.fit(FORMULA, tmp_path / "rows.csv.gz", memory_limit=1)
    assert not os.listdir(scratch)  # noqa: PTH208


def test_what_needs_memory_says_so_before_reading(frame, tmp_path):
    frame.assign(x=np.inf).to_parquet(tmp_path / "bad.parquet")
    with pytest.raises(om.OddsmithError, match="crossed group terms"):
        om.fit("y ~ x + (1 | site) + (1 | clinic)", tmp_path / "bad.parquet", memory_limit=1)


def test_command_line(parquet, capsys):
    assert main(["fit", str(parquet), FORMULA]) == 0
    whole = capsys.readouterr()
    assert main(["fit", str(parquet), FORMULA, "--memory-limit", "10kB"]) == 0
    assert capsys.readouterr() == whole
    assert main(["fit", str(parquet), FORMULA, "--memory-limit", "10kB", "--by", "dose"]) == 2
    assert "--by needs all the rows" in capsys.readouterr().err


def test_a_disk_with_no_room_for_even_an_empty_file(parquet, monkeypatch):
    def refuse(*_, **__):
        raise FileNotFoundError(errno.ENOENT, "No usable temporary directory found")

    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "gettempdir", refuse)
    with pytest.raises(om.OddsmithError, match=r"Cannot hold the data.*TMPDIR"):
        om.fit("y ~ x", parquet, memory_limit=1)


@pytest.mark.parametrize("pattern", ["", "**/*.parquet"])
def test_linked_folders_are_read_once(pattern, frame, tmp_path):
    claims = tmp_path / "claims"
    for folder, rows in ((claims / "year=2023", frame[:1000]), (tmp_path / "archive", frame[1000:])):
        folder.mkdir(parents=True)
        rows.to_parquet(folder / "part.parquet")
    (claims / "year=2022").symlink_to(tmp_path / "archive")
    (claims / "latest").symlink_to("year=2023")
    (claims / "year=2023" / "all").symlink_to(claims)
    fit = om.fit("y ~ x + C(year)", claims / pattern)
    expected = om.fit("y ~ x + C(year)", frame.assign(year=np.where(frame.index < 1000, 2023, 2022)))
    pd.testing.assert_frame_equal(fit.table(), expected.table())
    assert "Read 2 files, and left out latest" in fit.notes[0].message
    (claims / "year=2021").symlink_to(tmp_path / "unmounted")
    with pytest.raises(om.OddsmithError, match="year=2021' is a link to something that is not there"):
        om.fit("y ~ x", claims)


@pytest.mark.parametrize("given", ["", "data", "data/*.parquet"])
@pytest.mark.parametrize(
    ("kind", "log"), [("Delta", "_delta_log/00000.json"), ("Iceberg", "metadata/v1.metadata.json")]
)
def test_a_table_with_a_log_is_refused(kind, log, given, frame, tmp_path):
    for folder in ("data", log.partition("/")[0]):
        (tmp_path / folder).mkdir()
    (tmp_path / log).write_text("{}")
    write_parts(frame, tmp_path / "data", "parquet", 2)
    with pytest.raises(om.OddsmithError, match=f"{kind} table"):
        om.fit("y ~ x", tmp_path / given)


@pytest.mark.parametrize("limit", [None, 1])
def test_codes_that_differ_only_between_files_stay_apart(limit, tmp_path):
    for number, code in enumerate(["7", "007", "1.1", "1.10"]):
        (tmp_path / f"{number}.csv").write_text("y,plot\n" + f"0,{code}\n1,{code}\n" * 5)
    assert len(om.fit("y ~ C(plot)", tmp_path, memory_limit=limit).coef) == 4


def test_a_file_whose_text_column_is_blank(frame, tmp_path):
    frame.to_csv(tmp_path / "1.csv", index=False)
    frame.assign(site=None).to_csv(tmp_path / "2.csv", index=False)
    assert om.fit("y ~ x + site", tmp_path).nobs == frame.site.count()
