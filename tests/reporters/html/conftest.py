from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
from reporters.html.browser import CHROMIUM, NO_CHROMIUM, chromium, opened, page_of

from gpufl.cli import main

TESTS = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def built(step, tmp_path_factory):
    """Return a function that gives the page of "step", or of a capture under tests/."""
    folder = tmp_path_factory.mktemp("pages")

    @cache
    def built(name):
        if name == "step":
            return page_of(step)
        file, sources = folder / "report.html", TESTS / "gpu" / "programs"
        options = ["--format", "html", "--source-dir", str(sources), "-o", str(file)]
        main(["report", str(TESTS / name), *options])
        html = file.read_text()
        file.unlink()
        return html

    return built


# While Playwright runs, its thread can run no other event loop. So it ends with each module.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip(NO_CHROMIUM)
    with chromium() as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    """Return a function that opens HTML. A console message, dialog or request fails the test."""
    with ExitStack() as pages:

        def show(html, **options):
            (file := tmp_path / "report.html").write_text(html)
            return pages.enter_context(opened(browser, file, **options))

        yield show


@pytest.fixture
def page(show, built):
    return show(built("step"))
