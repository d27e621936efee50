import errno

import pytest

import oddsmith as om
from oddsmith.data import write_atomically


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    def fill_the_disk(draft):
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    target = tmp_path / "out.txt"
    write_atomically(target, lambda draft: draft.write_text("whole"))
    with pytest.raises(om.OddsmithError, match="the disk is full"):
        write_atomically(target, fill_the_disk)
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "whole")


@pytest.mark.parametrize(
    ("name", "message"),
    [("link.csv", "is an input file"), ("absent/out.txt", "no folder"), (".", "is a folder")],
)
def test_targets_that_are_refused(tmp_path, name, message):
    (source := tmp_path / "data.csv").write_text("data")
    (tmp_path / "link.csv").symlink_to(source)
    with pytest.raises(om.OddsmithError, match=message):
        write_atomically(tmp_path / name, lambda draft: draft.write_text("new"), inputs=[source])
    assert source.read_text() == "data"
