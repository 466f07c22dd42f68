"""Opens a report's own file in headless Chromium, and notes whatever it should not do."""

import io
import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

import gpufl
from gpufl.engine.selection import view_of
from gpufl.reporters.html import write_html
from gpufl.sections.summary import summarize

_NAMES = [os.environ.get("GPUFL_TEST_BROWSER"), "chromium", "chromium-browser", "google-chrome"]
CHROMIUM = next(filter(None, (shutil.which(name) for name in _NAMES if name)), None)
NO_CHROMIUM = "no Chromium: run scripts/browser as root, or set GPUFL_TEST_BROWSER"
# Chromium heeds only the last --disable-features, so this repeats what matters of Playwright's.
_FEATURES_OFF = [
    # These would use the network.
    *("AimEnabled", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying"),
    *("OptimizationHints", "PreconnectToSearch", "Translate"),
    # These get in the way of driving the browser.
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose", "PaintHolding"),
    # These start renderers that no test uses, which take 40% of the CPU time of opening a page.
    *("SpareRendererForSitePerProcess", "WebUIOmniboxAimPopup", "WebUIOmniboxPopup"),
]
_QUIET = [
    f"--disable-features={','.join(_FEATURES_OFF)}",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def page_of(folder, listings=None, **changes):
    """Return the HTML of a capture, with `changes` made to its summary."""
    stored, stream = gpufl.open(folder)._stored, io.StringIO()
    write_html(view_of(stored), summarize(stored) | changes, listings, stream)
    return stream.getvalue()


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET)
        yield browser
        browser.close()


@contextmanager
def opened(browser, file, width=1400, height=900, fragment="", **options):
    """Yield the page once its script has run. Any error, dialog or request fails the test."""
    context = browser.new_context(
        viewport={"width": width, "height": height}, offline=True, **options
    )
    page = context.new_page()
    page.faults = []
    url = file.as_uri()
    page.on("pageerror", lambda error: page.faults.append(error.stack or error.message))
    page.on("console", lambda message: page.faults.append(message.text))
    page.on("dialog", lambda dialog: (page.faults.append(dialog.message), dialog.dismiss()))
    page.on(
        "request",
        lambda request: request.url in (url, url + fragment) or page.faults.append(request.url),
    )
    try:
        page.goto(url + fragment)
        page.wait_for_selector("body[data-ready]", state="attached")
        yield page
    finally:
        context.close()
        assert not page.faults, page.faults
