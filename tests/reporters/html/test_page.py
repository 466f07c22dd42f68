import io
from pathlib import Path

import numpy as np
import pytest
from reporters.html import big_jobs
from reporters.html.browser import page_of
from reporters.jobs import HOSTILE, US, at, hostile_finding, hostile_listing, launched
from reporters.reading import Parsed, unpacked
from support.made_up import Process, write_job

import gpufl
from gpufl.engine.selection import select
from gpufl.model.selection import Selection
from gpufl.model.wording import printable
from gpufl.reporters.html import notebook_html, write_html
from gpufl.sections.summary import summarize

LIMIT = 10_000_000
OLD = Path(__file__).parents[2] / "compatibility" / "format1"


def test_the_verdict_and_the_findings_come_first_and_need_no_script(step):
    text = Parsed(page_of(step)).text
    order = ["Capture INCOMPLETE", "did not appear in the sass pass", "Saves up", "gather.cu:11"]
    places = [text.index(words) for words in [*order, "Where the time went", "Launches"]]
    assert places == sorted(places)


def test_the_page_is_ascii_so_that_any_stream_can_take_it(hostile):
    assert page_of(hostile).isascii()


def test_a_small_capture_keeps_every_time_to_the_nanosecond(tmp_path):
    kernels = [{"start_ns": 2**60 + 1, "end_ns": 2**60 + 8}, {"start_ns": 2**60 + 2**45 + 3}]
    kernels[1]["end_ns"] = kernels[1]["start_ns"] + 11
    html = page_of(write_job(tmp_path, Process(kernels=kernels)))
    _, slices = unpacked(html, "timeline")
    assert slices["duration"].tolist() == [7, 11]
    assert slices["gap"].tolist() == [0, 2**45 + 2 - 7]
    assert "Aggregated" not in html


def test_a_selection_keeps_the_whole_capture_s_time_zero(step):
    view, stream = select(gpufl.open(step)._stored, Selection(7000 * US, 7050 * US)), io.StringIO()
    write_html(view, summarize(view), None, stream)
    value, slices = unpacked(stream.getvalue(), "timeline")
    assert slices["gap"][0] == 7000 * US
    assert {text for text, *_ in value["names"]} == {"step", "small_0"}
    assert "from 7.00 ms to 7.05 ms" in stream.getvalue()


@pytest.mark.parametrize(
    ("name", "absent", "hint"),
    [
        ("kernel", ["stalls", "ranges", "source-data"], "--pass pcsampling"),
        ("pcsampling", ["time", "timeline-data"], "The timeline needs gpufl launch --pass kernel"),
        ("sass", ["time", "stalls", "timeline-data"], "--pass pcsampling"),
    ],
)
def test_what_was_not_measured_is_left_out_or_names_its_pass(name, absent, hint):
    html = page_of(OLD / name)
    assert [each for each in absent if f'id="{each}"' in html] == []
    assert hint in Parsed(html).text
    assert "None" not in Parsed(html).text


def test_an_empty_capture_says_so(tmp_path):
    text = Parsed(page_of(write_job(tmp_path, Process()))).text
    assert "Capture INCOMPLETE" in text
    assert "There is no finished work to show" in text


def test_damaged_times_still_give_a_page(tmp_path):
    kernels = [{"start_ns": 1, "end_ns": 2**63 - 1}, {"start_ns": 2**63, "end_ns": 5}, at(9, 1)]
    assert "Capture INCOMPLETE" in page_of(write_job(tmp_path, Process(kernels=kernels)))


def test_a_kernel_with_a_finding_is_in_the_table_however_small(tmp_path):
    kernels = [launched(n, f"k{n}", 10**4 * n, 10**4 * n + n + 1)[0] for n in range(2100)]
    finding = {**hostile_finding(), "kernel": "k0"}
    html = page_of(write_job(tmp_path, Process(kernels=kernels)), findings=[finding])
    names = {kernel["name"] for kernel in unpacked(html, "kernel")[0].values()}
    assert names == {"k0", *(f"k{n}" for n in range(101, 2100))}
    assert "100 more are left out" in html


def test_a_thousand_ranks_fit_and_each_has_its_tracks(tmp_path):
    html = page_of(big_jobs.many_ranks(tmp_path, kernels=20))
    assert len(html) < LIMIT
    value, slices = unpacked(html, "timeline")
    assert [group["label"] for group in value["groups"]] == [f"Rank {n}" for n in range(1024)]
    assert slices["count"].sum() == 2 * 1024 * 20
    assert "Mean of 1,024 GPUs" in html


def test_fifty_thousand_long_names_fit(tmp_path):
    html = page_of(big_jobs.long_names(tmp_path))
    assert len(html) < LIMIT
    assert f"{50_000 - len(unpacked(html, 'kernel')[0]):,} more are left out" in html
    assert "names of the least used are left out" in html


def test_tables_shrink_further_for_names_that_neither_deflate_nor_escape_well(tmp_path):
    letters = np.random.default_rng(0).integers(0x20000, 0x2A000, (2000, 2000), np.uint32)
    folder = write_job(tmp_path, Process(kernels=[{"symbol": "k", **at(0, 1)}]))
    (kernel,) = gpufl.open(folder).summary()["kernels"]
    names = [row.tobytes().decode("utf-32") for row in letters]
    html = page_of(folder, kernels=[kernel | {"name": name, "short_name": name} for name in names])
    assert len(html) < LIMIT
    assert 100 < len(unpacked(html, "kernel")[0]) < 2000


def test_a_million_kernels_in_a_million_ranges_fit_and_the_page_says_how(tmp_path):
    html = page_of(big_jobs.million_ranges(tmp_path, distinct=50_000))
    assert len(html) < LIMIT
    assert unpacked(html, "timeline")[1]["count"].sum() == 3_100_000
    text = Parsed(html).text
    for words in ("of 1,000,000 GPU operations", "of 1,100,000 ranges", "--from", "gpufl export"):
        assert words in text


def test_huge_listings_fit_and_keep_their_hottest_rows(step):
    html = page_of(step, big_jobs.huge_listings(["gather"] * 8, 6000))
    assert len(html) < LIMIT
    for rows in map(unpacked(html, "listing-0")[0].get, ("lines", "instructions")):
        hottest = int(np.argmax([row["samples"] for row in rows]))
        assert [row["place"][1] for row in rows[hottest - 1 : hottest + 2]] == [3000, 3001, 3002]
    assert "--kernel REGEX" in Parsed(html).text


def test_no_name_adds_markup_to_the_page(hostile):
    page = Parsed(page_of(hostile, [hostile_listing()], findings=[hostile_finding()]))
    assert page.tags.count("script") == 5
    assert "img" not in page.tags
    assert not {"src", "onerror"} & page.attributes
    assert all(printable(name) in page.text for name in HOSTILE[:-1])


def test_a_notebook_gets_the_summary_with_no_script_or_style_sheet(step):
    page = Parsed(notebook_html(gpufl.open(step).summary()))
    assert not {"script", "style", "link"} & set(page.tags)
    for words in ("INCOMPLETE", "gather.cu:11", "4.00 ms", "step / forward", "and 14 more"):
        assert words in page.text


def test_names_stay_text_in_a_notebook(hostile):
    summary = gpufl.open(hostile).summary() | {"findings": [hostile_finding()]}
    page = Parsed(notebook_html(summary))
    assert not {"script", "img"} & set(page.tags)
    assert page.attributes == {"class", "style"}
    assert all(printable(name) in page.text for name in HOSTILE[:-1])
