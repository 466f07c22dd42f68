import io
import re
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from reporters.html.browser import page_of
from reporters.jobs import HOSTILE, hostile_finding, hostile_listing
from reporters.reading import Parsed
from support.compiled import listings

import gpufl
from gpufl.model.wording import printable
from gpufl.reporters.markdown import code, prose, write_markdown

RANGES = "Ranges, with the work launched inside them"
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
OWN_TAGS = {"h1", "h2", "h3", "p", "strong", "code", "blockquote", "ul", "ol", "li"}
OWN_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
MARKS = st.lists(st.sampled_from([*"`|\\*_[]()<>&#!~-+=:.1a \n\t", "&amp;", "---"]), min_size=1)


def markdown_of(folder, shown=None, top=20, **changes):
    stream = io.StringIO()
    write_markdown(gpufl.open(folder).summary() | changes, shown, stream, top)
    return stream.getvalue()


def tables_of(markdown):
    """Return the rows of each table as a reader sees them, by its title up to a colon."""
    tables, tokens = {}, GITHUB.parse(markdown)
    for before, token in pairwise(tokens):
        text = "".join(child.content for child in token.children or ())
        if before.type == "heading_open":
            rows = tables[text.partition(":")[0]] = []
        elif before.type == "tr_open":
            rows.append([])
        elif before.type in ("th_open", "td_open"):
            rows[-1].append(text)
    return {
        title: [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
        for title, rows in tables.items()
    }


def test_it_has_the_verdict_the_findings_and_the_tables(step):
    markdown = markdown_of(step)
    assert markdown.index("Capture INCOMPLETE") < markdown.index("in `gather` at `gather.cu:11`")
    tables = tables_of(markdown)
    first = tables["Kernel time"][0]
    assert (first["Kernel"], first["Time"], first["Share"]) == ("gather", "4.00 ms", "69.2%")
    stalls = {row["Kernel"]: row["Leading stall"] for row in tables["Kernel time"]}
    assert (stalls["gather"], stalls["scale"]) == ("long_scoreboard 70%", "-")
    # `divide` runs wholly within `gather`, so it has no time of its own and comes last.
    last = tables_of(markdown_of(step, top=0))["Kernel time"][-1]
    assert (last["Kernel"], last["Time"]) == ("divide", "0 ns")
    (few,) = [each for each in gpufl.open(step).summary()["kernels"] if each["name"] == "divide"]
    alone = markdown_of(step, kernels=[few | {"own_ns": few["total_ns"]}])
    assert tables_of(alone)["Kernel time"][0]["Leading stall"] == "too few samples"
    assert tables["Where the time went"][0].items() >= {("Activity", "compute"), ("Share", "53.3%")}
    assert tables["Hot lines, by PC samples"][0]["Source"] == "v = v * 2.5f;"
    assert [row["Range"] for row in tables[RANGES]] == ["step", "step / forward", "(in no range)"]
    assert tables["Graphs"][0]["Replays"] == "2"


@pytest.mark.parametrize(("top", "rows"), [(2, 2), (0, 24)])
def test_top_limits_the_rows_and_the_rest_are_counted(step, top, rows):
    markdown = markdown_of(step, top=top)
    assert len(tables_of(markdown)["Kernel time"]) == rows
    assert ("and 22 more" in markdown) == bool(top)


def test_a_listing_shows_its_hottest_rows_in_their_order(step):
    tables = tables_of(markdown_of(step, listings(gpufl.open(step)._stored, ["gather"]), top=2))
    assert [(row["Line"], row["Share"]) for row in tables["Source"]] == [
        ("gather.cu:6", "20.0%"),
        ("gather.cu:11", "70.0%"),
    ]
    assert [row["Instruction"][:4] for row in tables["SASS"]] == ["FMUL", "MUFU"]


def test_columns_that_no_pass_measured_are_left_out():
    tables = tables_of(markdown_of(Path(__file__).parents[1] / "compatibility/format1/sass"))
    assert "Kernel time" not in tables
    assert list(tables["SASS instructions executed"][0]) == [
        *("Kernel", "Launches", "Warp instructions", "Threads/warp")
    ]
    timed = tables_of(markdown_of(Path(__file__).parents[1] / "compatibility/format1/kernel"))
    assert not {"Samples", "Instructions"} & set(timed["Kernel time"][0])


def test_names_stay_text_and_keep_their_columns(hostile):
    markdown = markdown_of(hostile, [hostile_listing()], findings=[hostile_finding()])
    assert set(Parsed(GITHUB.render(markdown)).tags) <= OWN_TAGS
    tables, shown = tables_of(markdown), [printable(name) for name in HOSTILE]
    assert [row["Instruction"] for row in tables["SASS"]] == shown
    assert {row["Line"] for row in tables["SASS"]} == {f"{HOSTILE[2]}:{n + 1}" for n in range(8)}
    assert {row["Range"] for row in tables[RANGES]} >= set(shown[:-1])


def test_what_github_alone_would_link_or_typeset_is_always_in_code(hostile):
    tokens = GITHUB.parse(markdown_of(hostile, [hostile_listing()], findings=[hostile_finding()]))
    children = (child for token in tokens for child in token.children or ())
    bare = " ".join(child.content for child in children if child.type == "text")
    assert [mark for mark in ("@", "#1", ":smile", "$", "www.") if mark in bare] == []


@pytest.mark.parametrize(
    "command", ["gpufl start", "--source-dir '/my src/*_@#1\\'", "touch -d @17 <b>.cu"]
)
def test_a_command_that_a_warning_quotes_is_code(command):
    page = Parsed(GITHUB.renderInline(prose(f"Run `{command}`, or not.")))
    assert (page.tags, page.text) == (["code"], f"Run {command}, or not.")
    assert f"`{command}`" in prose(f"Run `{command}`, or not.")


@settings(deadline=None, max_examples=300)
@given(MARKS.map("".join).filter(lambda text: text.strip(" ")))
def test_any_text_reads_back_as_it_was(text):
    for word, shown in ((code, printable(text)), (prose, printable(text).strip())):
        page = Parsed(GITHUB.render(f"> - {word(text)}"))
        assert [tag for tag in page.tags if tag != "code"] == ["blockquote", "ul", "li"]
        assert page.text.strip("\n") == shown


def test_a_listing_has_the_remarks_of_the_text():
    folder = Path(__file__).parents[1] / "recorded" / "planted-uncoalesced"
    capture = gpufl.open(folder)
    shown = listings(capture._stored, [capture.summary()["kernels"][0]["name"]])
    markdown = markdown_of(folder, shown, top=5)
    for title in ("Source", "SASS"):
        remarks = " ".join(row["Remarks"] for row in tables_of(markdown)[title])
        assert "8.0x the ideal sectors" in remarks
        assert "waits for LDG" in remarks
    assert "more: add `--top 0`" in markdown


@pytest.mark.parametrize("render", [markdown_of, page_of])
def test_the_time_has_the_remarks_of_the_text(render):
    text = render(Path(__file__).parents[1] / "recorded" / "planted-launch_bound_healthy")
    assert "% of it in one gap" in text
    assert re.search(r"without \d+ ms of gpufl\S+ sampling set-up", text)
