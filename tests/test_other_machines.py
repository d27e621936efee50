"""Containers, code pages and full disks, as far as they can be imitated here."""

import io
import math
import os
import stat
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from specimens import FOLDER, TRIAL

import oddsmith as om
from oddsmith import control_groups, runtime
from oddsmith.cli import main
from oddsmith.data import write_atomically
from oddsmith.data.large.limit import default_limit

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")


@pytest.fixture
def confine(tmp_path, monkeypatch):
    def to(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        monkeypatch.setattr(control_groups, "MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(control_groups, "MOUNT", tmp_path)
        monkeypatch.setattr(runtime, "_cpu_quota", control_groups.cpu_quota)
        monkeypatch.delenv("ODDSMITH_THREADS", raising=False)

    return to


def test_a_job_is_held_to_the_limits_of_the_groups_above_it(confine):
    files = {
        "job/memory.max": 500_000_000,
        "job/memory.current": 200_000_000,
        "job/memory.stat": "anon 100000000\ninactive_file 100000000",
        "job/cpu.max": "50000 100000",
        "job/step/memory.max": "max",
        "job/step/cpu.max": "max 100000",
        "other/cpu.max": "1000 100000",
    }
    confine("0::/job/step", files)
    assert (control_groups.cpu_quota(), runtime.thread_count(), default_limit()) == (0.5, 1, 100_000_000)


@pytest.mark.parametrize("folder", ["docker/abc", "."], ids=["the host's view", "mounted as the root"])
def test_control_groups_of_version_1(folder, confine):
    files = {
        f"memory/{folder}/memory.limit_in_bytes": 1000,
        f"memory/{folder}/memory.usage_in_bytes": 700,
        f"memory/{folder}/memory.stat": "total_inactive_file 50",
        f"cpu/{folder}/cpu.cfs_quota_us": 150_000,
        f"cpu/{folder}/cpu.cfs_period_us": 100_000,
    }
    confine("4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/", files)
    assert (control_groups.cpu_quota(), control_groups.free_memory()) == (1.5, 350)


def test_no_control_groups_are_no_limit(confine, tmp_path):
    confine("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100_000})
    assert control_groups.cpu_quota() == math.inf
    (tmp_path / "membership").unlink()
    assert control_groups.cpu_quota() == control_groups.free_memory() == math.inf


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_results_print_in_a_code_page(encoding, monkeypatch):
    rows = TRIAL.assign(arm=TRIAL["arm"].replace("control", "řízení"))
    fit = om.fit("visits ~ x + arm", rows, "poisson", vcov="observed")
    linear = om.fit("score ~ x + (1 | clinic)", rows, "gaussian")
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
    for result in (fit, linear, linear.ratio_table(), fit.test("x = 0"), om.crosstab(rows, "arm", "cured")):
        stream.write(f"{result}\n")
    stream.flush()
    printed = stream.buffer.getvalue().decode(encoding)
    assert "chi-squared" in printed and "\\u0159" in printed and "\\u2212" not in printed


def test_a_summary_can_be_written_to_a_file_in_the_default_encoding_of_windows(monkeypatch):
    monkeypatch.setattr("locale.getpreferredencoding", lambda *_: "cp1252")
    assert b"chi-squared" in str(om.fit("cured ~ x", TRIAL).test("x = 0")).encode("cp1252")


@pytest.mark.filterwarnings("ignore:Glyph")
def test_characters_that_xml_lacks_are_spelled_out(tmp_path):
    odd = "\ufffe\x0b\uffff"
    rows = {f"y{odd}": TRIAL["cured"], "g": TRIAL["arm"] + odd}
    fit = om.fit(f"`y{odd}` ~ g", rows)
    fit.ratio_table(title="\udcff", labels={"g": odd}).save(tmp_path / "table.docx")
    fit.report(tmp_path / "report.docx", title=odd)
    fit.plot("forest", to=tmp_path / "forest.svg")
    ElementTree.parse(tmp_path / "forest.svg")
    for name in ("table.docx", "report.docx"):
        with zipfile.ZipFile(tmp_path / name) as document:
            assert "\\ufffe" in "".join(ElementTree.fromstring(document.read("word/document.xml")).itertext())


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_an_output_is_made_in_an_ordinary_folder_and_a_private_one_stays_private(tmp_path):
    """On Windows a file keeps the permissions of the folder in which it was made."""
    (ordinary := tmp_path / "ordinary").mkdir()
    (ordinary / "file").touch()
    modes = []

    def write(draft):
        draft.write_text("new")
        modes.append((mode(draft.parent), mode(draft)))

    write_atomically(target := tmp_path / "out.txt", write)
    assert modes == [(mode(ordinary), mode(ordinary / "file"))]
    target.chmod(0o600)
    private = mode(target)
    write_atomically(target, write)
    assert modes[1][1] == mode(target) == private


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_behind_standard_output_gives_one_line():
    command = [sys.executable, "-m", "oddsmith", "fit", os.fspath(FOLDER / "trial.csv"), "cured ~ age"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (
        2,
        "oddsmith: error: Cannot read or write: No space left on device.\n",
    )


def test_values_that_begin_with_a_minus(tmp_path, capsys):
    rows = np.c_[np.arange(60) % 3 - 1, np.arange(60) % 7]
    np.savetxt(file := tmp_path / "a.csv", rows, "%d", ",", header="s,x", comments="")
    flags = ["--family", "ordinal", "--levels", "-1,0,1", "--test", "-x = 0"]
    assert main(["fit", str(file), "s ~ x", *flags]) == 0
    assert "-1|0" in capsys.readouterr().out
