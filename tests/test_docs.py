"""Checks that the manual agrees with the code, and that its links lead somewhere."""

import re
import runpy
import shlex
from functools import cache

import pytest
from markdown_it import MarkdownIt
from support.machine import ROOT

from gpufl.cli import main

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
SOURCE_FOLDERS = ["benchmarks", "examples", "gpufl", "native", "scripts", "tests"]
BUILT_HEADERS = ROOT / "gpufl" / "include"
SOURCE_SUFFIXES = {"", ".c", ".cpp", ".cu", ".h", ".html", ".js", ".py", ".rs", ".sh"}


@cache
def blocks(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def spans(page):
    return [span for block in blocks(page) for span in block.children or []]


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    found = blocks(page)
    titles = [found[i + 1].content for i, each in enumerate(found) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_in_the_manual_resolves():
    links = [
        (page, link)
        for page in PAGES
        for span in spans(page)
        if (link := span.attrs.get("href") or span.attrs.get("src")) and "://" not in link
    ]
    assert links
    assert [(page.name, link) for page, link in links if not resolves(link, page)] == []


def test_the_readme_leads_to_every_page():
    linked = {span.attrs.get("href") for span in spans(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= linked


def test_every_page_that_the_code_names_exists():
    mentions = [
        (str(file.relative_to(ROOT)), link)
        for folder in SOURCE_FOLDERS
        for file in (ROOT / folder).rglob("*")
        if file.suffix in SOURCE_SUFFIXES and file.is_file() and file.parent != BUILT_HEADERS
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(encoding="latin-1"))
    ]
    assert mentions
    assert [each for each in mentions if not resolves(each[1], ROOT / "README.md")] == []


def test_the_list_of_commands_is_up_to_date():
    updated = runpy.run_path(str(ROOT / "scripts" / "update-command-docs"))["updated"]
    page = (DOCS / "command-line.md").read_text(encoding="utf-8")
    assert page == updated(page), "Run scripts/update-command-docs."


def examples():
    """Return the code blocks that follow a comment such as `<!-- gpufl report NAME -->`."""
    pattern = re.compile(r"^<!-- gpufl (.+?) -->\n```\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [
        pytest.param(command, shown, id=f"{page.stem}: {command}")
        for page in PAGES
        for command, shown in pattern.findall(page.read_text(encoding="utf-8"))
    ]


@pytest.mark.parametrize(("command", "shown"), examples())
def test_an_example_is_an_excerpt_of_the_real_output(command, shown, capsys, monkeypatch):
    monkeypatch.chdir(ROOT / "tests" / "recorded")
    main(shlex.split(command))
    printed = capsys.readouterr().out
    # Searching an iterator consumes it, so the lines must also come in the same order.
    lines = iter(printed.splitlines())
    assert [line for line in shown.splitlines() if line and line not in lines] == [], printed
