"""Checks that the manual agrees with the code, and that its links lead somewhere."""

import ast
import re
import runpy
import shlex
from functools import cache

import pytest
from markdown_it import MarkdownIt
from support.machine import ROOT

import gpufl
from gpufl.cli import main
from gpufl.reporters.contents import Contents
from gpufl.reporters.html.stalls import STATES

DOCS = ROOT / "docs"
RECORDED = ROOT / "tests" / "recorded"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
SOURCE_FOLDERS = ["benchmarks", "examples", "gpufl", "native", "scripts", "tests"]
BUILT_FILES = {"gpufl/include/gpufl.h", "gpufl/lib/libgpufl.so"}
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
        if file.suffix in SOURCE_SUFFIXES and file.is_file()
        if str(file.relative_to(ROOT)) not in BUILT_FILES
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(encoding="latin-1"))
    ]
    assert mentions
    assert [each for each in mentions if not resolves(each[1], ROOT / "README.md")] == []


def test_every_path_that_the_manual_names_exists():
    paths = {
        span.content.split()[0]
        for page in DOCS.glob("*.md")
        for span in spans(page)
        if span.type == "code_inline" and re.match(f"({'|'.join(SOURCE_FOLDERS)})/", span.content)
    }
    assert paths
    assert {path for path in paths - BUILT_FILES if not (ROOT / path).exists()} == set()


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
    monkeypatch.chdir(RECORDED)
    main(shlex.split(command))
    printed = capsys.readouterr().out
    # Searching an iterator consumes it, so the lines must also come in the same order.
    lines = iter(printed.splitlines())
    assert [line for line in shown.splitlines() if line and line not in lines] == [], printed


def glossary_terms(section):
    """Return the terms in the first column of one section of the glossary."""
    text = (DOCS / "glossary.md").read_text(encoding="utf-8")
    body = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (.+?) \|", body, re.MULTILINE)
    return {term.strip("`") for cell in cells for term in cell.split(", ")}


def headings_in(file):
    """Yield the headings that a module spells out, including those that no recording shows."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Call) and re.search(r"[Cc]olumn$", ast.unparse(node.func)):
            given = [*node.args[:1], *(each.value for each in node.keywords if each.arg == "short")]
            yield from (each.value for each in given if isinstance(each, ast.Constant))


def test_the_glossary_explains_every_column():
    files = [*ROOT.glob("gpufl/sections/**/*.py"), *ROOT.glob("gpufl/reporters/*.py")]
    written = {heading for file in files for heading in headings_in(file)}
    assert {"Kernel", "Queued"} <= written
    # These captures show the headings that are computed.
    names = ("planted-straggler", "transformer")
    summaries = [gpufl.open(RECORDED / name).summary() for name in names]
    tables = [table for summary in summaries for table in Contents(summary, top=1).tables()]
    shown = {column.heading for table in tables for column in table.columns}
    assert (written | shown) - glossary_terms("Columns") == set()


def test_the_glossary_explains_every_stall_reason():
    sampled = set(gpufl.open(RECORDED / "transformer").pc_samples["stall"].to_pylist())
    assert sampled
    assert (sampled | set(STATES)) - glossary_terms("Stall reasons") == set()
