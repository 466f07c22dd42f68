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
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def page_of(folder, listings=None, **changes):
    """The HTML of a capture, with `changes` made to its summary."""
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
    """The page, once its script has run. Its `faults` are errors, dialogs and requests."""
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
