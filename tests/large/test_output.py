import numpy as np
import pandas as pd
import pytest

import oddsmith as om


def read(path):
    return (
        pd.read_parquet(path)
        if path.suffix == ".parquet"
        else pd.read_csv(path, sep="\t" if "tsv" in path.name else ",")
    )


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.tsv.gz"])
def test_predictions_for_new_data(name, frame, large, tmp_path):
    fit = om.fit("grade ~ x + z + site", frame, "ordinal")
    fit.predict(**large, to=tmp_path / name)
    found, expected = read(tmp_path / name), fit.predict(frame)
    assert list(found) == ["row", *expected]
    np.testing.assert_array_equal(found.pop("row"), frame.index + ("memory_limit" in large))
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_dropped_rows_keep_their_places(frame, large, tmp_path):
    om.fit("site ~ x + z", **large).predict(kind="class", to=tmp_path / "out.parquet")
    expected = om.fit("site ~ x + z", frame).predict(kind="class")["class"]
    assert (
        read(tmp_path / "out.parquet")["class"].fillna("").tolist()
        == expected.astype(object).fillna("").tolist()
    )


def test_rows_of_a_folder_name_their_files(frame, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    frame[:2].to_parquet(folder / "a.parquet")
    frame[2:3].to_parquet(folder / "b.parquet")
    om.fit("y ~ x", frame).predict(folder, to=tmp_path / "out.csv", memory_limit=1)
    found = read(tmp_path / "out.csv")
    assert found.file.str[-9:].tolist() == ["a.parquet", "a.parquet", "b.parquet"]
    assert found.row.tolist() == [1, 2, 1]


def test_labels_do_not_become_formulas(frame, tmp_path):
    data = frame.assign(site=frame.site.replace({"north": "=1+1", "south": "-2"}))
    om.fit("site ~ x", data).predict(
        data.set_axis(["@a"] * len(data)), interval=False, to=tmp_path / "out.csv"
    )
    found = read(tmp_path / "out.csv")
    assert {"'=1+1", "-2"} <= set(found)
    assert set(found.row) == {"'@a"}


def test_a_failure_leaves_the_old_output(frame, parquet, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    fit = om.fit("y ~ site", frame[frame.site != "abroad"])
    with pytest.raises(om.OddsmithError, match=r"'abroad' in row 1471 of '.*rows\.parquet'"):
        fit.predict(parquet, to=tmp_path / "out.csv", memory_limit=1)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "old")]


def test_inputs_and_unknown_formats_are_refused(frame, parquet, tmp_path):
    for fit, data in ((om.fit("y ~ x", parquet), None), (om.fit("y ~ x", frame), parquet.parent)):
        with pytest.raises(om.OddsmithError, match="is an input file"):
            fit.predict(data, to=parquet)
    with pytest.raises(om.OddsmithError, match=r"ends in one of: \.parquet"):
        fit.predict(to=tmp_path / "out.xlsx")
