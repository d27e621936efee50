import re
import sys

import oddsmith as om
from oddsmith import progress


def test_each_pass_has_a_bar_on_a_terminal(large, monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    om.fit("y ~ x", **large)
    assert "Pass" not in "".join(capsys.readouterr())
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    om.fit("y ~ x", **large)
    shown = capsys.readouterr()
    passes = {int(number) for number in re.findall(r"Pass (\d+)", shown.err)}
    assert passes == set(range(1, max(passes) + 1))
    assert len(passes) > 5
    assert not shown.out
