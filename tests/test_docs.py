"""Every example in the manual runs, in a folder that holds a copy of examples/."""

import re
import shlex
import shutil

import pytest
from example_data import EXAMPLES, ROOT

from oddsmith.cli import main

BLOCK = re.compile(r"^```(python|sh|bash|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        # Only commands on the example data can run anywhere.
        for command in re.findall(r"\boddsmith (.*\bexamples/.*)", code.replace("\\\n", " ")):
            assert main(shlex.split(command, comments=True)) == 0, command


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
