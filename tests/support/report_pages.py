"""What the tests of plots, tables and reports share."""

import re
from base64 import b64decode
from html import unescape
from xml.etree import ElementTree

AWKWARD = ["<script>alert(1)</script>", "50% & up_", "$x$", "[bold]", "=1+1", "_a|b\\"]


def svg_texts(svg):
    """A typeset formula would come as a nested span for each letter, and so not be found here."""
    return [node.text for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


class Page:
    """A report, written and read back."""

    def __init__(self, fit, folder, **options):
        fit.report(path := folder / "report.html", **options)
        self.source = path.read_text("utf-8")
        self.figures = re.findall(r'<figure class="(\w+)"', self.source)
        self.images = [b64decode(own) for own in re.findall(r'base64,([^"]+)"', self.source)]
        self.text = plain(self.source.partition("<body>")[2])

    def section(self, title):
        return plain(re.search(rf"<h2>{title}</h2>(.*?)</section>", self.source, re.DOTALL)[1])


def plain(markup):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", markup)).split())
