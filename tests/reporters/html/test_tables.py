"""Full names, own time, ranges, graphs, and the searches."""

from string import ascii_lowercase

import pytest
from playwright.sync_api import expect
from reporters.html.actions import kernels, press, shown, view
from reporters.html.browser import page_of
from reporters.jobs import at, launched
from support.made_up import Process, write_job

from gpufl.reporters.html import timeline_data


def page_for(folder, work, **tables):
    rows, calls = map(list, zip(*work, strict=True))
    return page_of(write_job(folder / "job", Process(rows, host_calls=calls, **tables)))


def names(page, table):
    return [row[0] for row in shown(page, table)]


def test_a_full_name_is_whole_and_can_be_searched_and_copied_by_keyboard(show, tmp_path):
    name = f"void random<{'at::Nested<float,  4>, ' * 250}LastWord>(float*)"
    page = show(page_for(tmp_path, [launched(1, name, 20, 30), launched(2, "other", 40, 90)]))
    page.fill("#kernel-search", "lastword")
    (short,) = kernels(page)
    page.focus("#kernels .opener >> visible=true")
    press(page, "Enter")
    assert page.text_content(".full-name") == name != short
    press(page, "Tab Tab")  # past the name, which scrolls
    expect(page.locator(":focus")).to_have_text("Copy full name")
    press(page, "Enter")
    expect(page.locator(".kernel-details")).to_contain_text(f"Copied {len(name):,} characters")
    page.fill("#timeline-search", "")
    press(page, "Control+v")
    expect(page.locator("#timeline-search")).to_have_value(name)


def test_kernels_rank_by_own_time_and_the_details_give_the_total(show, tmp_path):
    work = [launched(1, "works", 1000, 4000), launched(2, "waits", 1100, 5000)]
    page = show(page_for(tmp_path, work))
    rows = [row[:4] for row in shown(page, "#kernels")]
    assert rows == [["works", "1", "3.00 ms", "75.0%"], ["waits", "1", "1.00 ms", "25.0%"]]
    expect(page.locator(".ranking li")).to_have_text(["works3.00 ms75.0%", "waits1.00 ms25.0%"])
    page.click(".ranking >> text=works")
    expect(page.locator(".kernel-details")).not_to_contain_text("total")
    page.click(".ranking >> text=waits")
    expect(page.locator(".kernel-details").last).to_contain_text("own 1.00 mstotal 3.90 ms")


@pytest.fixture(scope="module")
def ranges(tmp_path_factory):
    """`train` has 676 children of 10 us, and `eval` has two. The most time is in no range."""
    layers = [f"layer_{a}{b}" for a in ascii_lowercase for b in ascii_lowercase]
    leaves = [*((name, 1, 10) for name in layers), ("score", 2, 300), ("load", 2, 500)]
    work, spans = [launched(9000, "bare", 800_000, 820_000)], []
    for n, (name, parent, length) in enumerate(leaves):
        start = 1000 * n + 100
        work.append(launched(n + 1, "k", start, start + length))
        spans.append(
            {"name": name, "range_id": n + 3, "parent_id": parent, **at(start - 20, start)}
        )
    spans += [
        {"name": "train", "range_id": 1, **at(0, 676_000)},
        {"name": "eval", "range_id": 2, **at(676_001, 690_000)},
    ]
    spans = [{**each, "thread": 1} for each in spans]
    return page_for(tmp_path_factory.mktemp("ranges"), work, ranges=spans)


def test_work_in_no_range_stands_by_its_size_and_no_large_range_is_out_of_sight(show, ranges):
    page = show(ranges)
    assert names(page, "#ranges") == ["(in no range)", "train", "eval", "load", "score"]
    page.click("#ranges .opener >> text=train")
    assert names(page, "#ranges")[2].startswith("layer_")


def test_ranges_sort_among_their_siblings(show, ranges):
    page = show(ranges)
    page.click("#ranges th >> text=GPU time")
    press(page, "Enter")
    assert names(page, "#ranges") == ["eval", "score", "load", "train", "(in no range)"]
    page.click("#ranges th >> text=Range")
    assert names(page, "#ranges") == ["(in no range)", "eval", "load", "score", "train"]


def test_a_search_of_ranges_looks_inside_folds_and_keeps_each_match_s_parents(show, ranges):
    page = show(ranges)
    for query, found in (
        ("LAYER_zz", ["train", "layer_zz"]),
        ("eval", ["eval", "load", "score"]),
        ("eval sco", ["eval", "score"]),
        ("nothing", []),
        ("", ["(in no range)", "train", "eval", "load", "score"]),
    ):
        page.fill("#range-search", query)
        assert names(page, "#ranges") == found


def test_a_row_of_numbered_ranges_can_be_found_in_the_timeline_by_its_name(show, tmp_path):
    work = [launched(n, "k", 100 * n + 20, 100 * n + 50) for n in (1, 2, 3)]
    steps = [
        {"name": f"step {n}", "range_id": n, "thread": 1, **at(100 * n, 100 * n + 90)}
        for n in (1, 2, 3)
    ]
    page = show(page_for(tmp_path, work, ranges=steps))
    assert names(page, "#ranges") == ["step *"]
    page.fill("#timeline-search", "step *")
    expect(page.locator("#timeline-matches")).to_have_text("3 slices match")


def test_a_graph_has_a_total_for_each_kernel_and_links(show, tmp_path):
    nodes = [("small", 300), ("large", 700), ("small", 300), ("small", 400)]
    work = [
        launched(1, name, 1000 * n + 10, 1000 * n + 10 + length, graph_id=5, graph_node_id=n + 1)
        for n, (name, length) in enumerate(nodes)
    ]
    page = show(page_for(tmp_path, [*work, launched(2, "other", 9000, 10_000, graph_id=6)]))
    assert shown(page, "#fold-0 > .table") == [
        ["small", "3", "3", "1.00 ms", "58.8%"],
        ["large", "1", "1", "700 us", "41.2%"],
    ]
    page.click("#fold-0 > .table >> text=large")
    expect(page.locator("#kernels .opener[aria-expanded=true]:focus")).to_have_text("large")
    page.click("#fold-0 >> text=Nodes of Graph 5")
    page.click("#fold-0 details a >> nth=1")
    expect(page.locator("#kernels .opener:focus")).to_have_text("small")
    page.click("#graphs > .table >> text=Graph 6")
    expect(page.locator("#fold-1 > .table >> text=other")).to_be_in_viewport()
    page.click("#graphs tr:has-text('Graph 6') [data-go=time]")
    assert view(page) == [8.5, 10]


def test_the_timeline_finds_what_the_table_finds(show, built):
    page = show(built("recorded/transformer-compiled"))
    for query in ("matmul", "AT::NATIVE float", "softmax triton"):
        page.fill("#kernel-search", query)
        rows = shown(page, "#kernels")
        assert 0 < len(rows) < 15, query  # so all that match show
        page.fill("#timeline-search", query)
        launches = sum(int(row[1].replace(",", "")) for row in rows)
        expect(page.locator("#timeline-matches")).to_have_text(f"{launches} slices match")
        press(page, "Enter")
        assert page.text_content("#selection a") in [row[0] for row in rows]


def test_the_timeline_finds_a_kernel_that_is_merged_into_a_block(show, tmp_path, monkeypatch):
    monkeypatch.setattr(timeline_data, "MOST_SLICES", 30)
    work = [launched(n + 1, "common", 100 * n + 10, 100 * n + 60) for n in range(100)]
    page = show(page_for(tmp_path, [*work, launched(200, "_ZN6hidden4rareEv", 7070, 7071)]))
    page.fill("#timeline-search", "hidden::")
    press(page, "Enter")
    expect(page.locator("#selection")).to_contain_text("Holds rare")
    expect(page.locator("#selection")).to_contain_text("Start 7.010000 ms")


def test_a_copy_of_unknown_size_and_a_batch_say_so_in_the_timeline(show, tmp_path):
    copies = [
        {"kind": "HtoD", "bytes": 2048, **at(0, 10)},
        {"kind": "HtoD", "bytes": 4096, "copies": 8, **at(20, 30)},
        {"kind": "unknown", **at(40, 50)},
    ]
    page = show(page_for(tmp_path, [launched(1, "k", 60, 70)], memcpys=copies))
    page.fill("#timeline-search", "memcpy")
    for words in ("2.00 KiB", "8 copies, 4.00 KiB", "size unknown"):
        press(page, "Enter")
        expect(page.locator("#selection").get_by_text(words, exact=True)).to_be_visible()
