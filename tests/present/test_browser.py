"""A report, opened in headless Chromium."""

import json
import shutil

import pytest
from report_pages import AWKWARD
from selenium import webdriver

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DRIVER = shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver on the PATH (Debian: chromium-driver)"
)


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    # A container has no sandbox for root. No name resolves, so the browser itself reaches nothing either.
    for flag in (
        "headless=new",
        "no-sandbox",
        "disable-dev-shm-usage",
        "host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


def test_a_report_is_whole_and_self_contained(browser, awkward, tmp_path):
    awkward.report(path := tmp_path / "report.html")
    browser.get(path.as_uri())

    def each(selector, value):
        return browser.execute_script(
            f"return [...document.querySelectorAll('{selector}')].map(e => {value})"
        )

    titles = each(".title", "e.innerText")
    assert "Table 2. Crude and adjusted odds ratios for <b>y" in titles and len(titles) >= 6
    assert set(AWKWARD) <= set(each("tbody th", "e.innerText"))
    assert each("figure img", "e.complete && e.naturalWidth > 200") == [True] * 5
    assert not each("script", "1")
    for width in (1200, 360):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        assert each("html", "e.scrollWidth <= e.clientWidth") == [True]

    assert browser.get_log("browser") == []
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    sent = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
    urls = {own["request"]["url"] for own in sent if own["documentURL"] == path.as_uri()}
    assert {url for url in urls if not url.startswith("data:")} == {path.as_uri()}
