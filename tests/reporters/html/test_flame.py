"""The flame graph, the annotated source, and their links with the tables and the timeline."""

import pytest
from playwright.sync_api import expect
from reporters.html import big_jobs
from reporters.html.actions import press, view
from reporters.html.browser import page_of
from reporters.html.stacked_job import FILE, keep_source, training
from reporters.jobs import HOSTILE
from reporters.reading import unpacked
from support.made_up import write_job
from support.made_up_stacks import installed, launching, line, module

import gpufl
from gpufl.model.wording import printable

BARS = """bars => bars.map(bar => [bar.offsetTop, bar.offsetLeft, bar.firstChild?.textContent,
    Math.round(parseFloat(bar.style.width))])"""


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    return page_of(training(tmp_path_factory.mktemp("stacks") / "capture"))


@pytest.fixture
def page(show, html):
    return show(html)


def level(page, depth):
    """Return the name and the width in percent of each bar of a level, from the left."""
    bars = sorted(page.locator(".flame").evaluate_all(BARS))
    return [(name, width) for top, _, name, width in bars if top == 20 * depth]


def bar(page, text):
    return page.locator(".flame", has_text=text).first


def chosen_line(page):
    return page.locator("#annotated-lines [aria-selected=true] > *").all_text_contents()


def test_a_bar_is_as_wide_as_its_time_under_each_choice_of_frames(page):
    assert level(page, 1) == [("train.py:15", 85), ("norm(parts)", 10), ("no stack", 5)]
    assert level(page, 4)[:2] == [("layers.*", 60), ("softmax", 25)]
    assert level(page, 5) == [("backward", 40), ("aten::mm", 20)]
    page.uncheck("#flame-layers input")
    assert level(page, 4)[:2] == [("layers.0", 30), ("layers.1", 30)]
    page.select_option("#flame-frames", "All frames")
    assert level(page, 4)[0] == ("module.py:1790", 60)
    page.select_option("#flame-frames", "Modules only")
    assert level(page, 1) == [("Net", 85), ("sum", 10), ("no stack", 5)]
    page.select_option("#flame-pass", "Backward only")
    assert level(page, 3) == [("gemm_back", 50), ("gemm_back", 50)]


def test_the_keys_and_the_pointer_select_zoom_and_search(page):
    bar(page, "softmax(-1)").hover()
    expect(page.locator("#tooltip")).to_contain_text("GPU time 250 us (25.0%)")
    bar(page, "train.py:9").dblclick()
    assert level(page, 5) == [("backward", 67), ("aten::mm", 33)]
    assert chosen_line(page)[2:] == ["60.0%", "200 us", "400 us", "4"]
    press(page, "0 ArrowRight ArrowDown")
    expect(page.locator("#flame-selection")).to_contain_text("softmax GPU time 250 us")
    assert chosen_line(page)[:2] == ["10", "        return x.softmax(-1)"]
    page.fill("#flame-search", "gemm")
    expect(page.locator("#flame-matches")).to_have_text("600 us (60.0%) in 2 matches")
    assert page.locator(".flame:not(.dim)").count() == 2
    press(page, "Enter")
    expect(page.locator(".flame.chosen")).to_have_text("gemm_back")


def test_links_lead_from_a_table_to_the_source_to_the_timeline_and_back(page):
    page.click("#overview a:text('train.py:13')")
    # The recursion passes through this line twice, and counts once.
    assert chosen_line(page)[2:] == ["10.0%", "100 us", "", "2"]
    assert page.locator(".flame.linked").count() == 2
    expect(page.locator("#annotated-lines [aria-selected=true]")).to_be_in_viewport()
    press(page, "t")
    expect(page.locator("#timeline-matches")).to_contain_text("4 slices of train.py:13")
    assert view(page) == [0.6, 1.0]
    frames = page.locator("#slice-stack a")
    assert frames.all_text_contents() == ["train.py:13", "train.py:16"]
    frames.last.click()
    assert chosen_line(page)[:2] == ["16", "total = norm(parts)"]
    page.go_back()
    page.click("text=Show in the flame graph")
    expect(page.locator("#flame-selection")).to_contain_text("sum GPU time 50.0 us")
    page.go_back()
    page.go_back()
    expect(page.locator("#timeline-matches")).to_be_empty()
    assert chosen_line(page)[0] == "13"


def test_a_bar_highlights_only_its_own_work_and_a_wait_has_its_stack(page):
    page.select_option("#flame-pass", "Forward only")
    bar(page, "layers.*").click()
    page.click("#flame-selection >> text=Show on the timeline")
    expect(page.locator("#timeline-matches")).to_contain_text("4 slices of Net.layers.*")
    assert page.locator("#slice-stack li > :nth-child(2)").all_text_contents()[:3] == [
        "aten::mm",
        "Net.layers.0",
        "train.py:9",
    ]
    page.click("#annotated-lines >> text=1 sync")
    page.click("#line-details >> text=Show on the timeline")
    expect(page.locator("#selection")).to_contain_text("cudaStreamSynchronize")
    page.click("#kernels .opener:text('softmax')")
    page.click(".kernel-details a:text('train.py:10')")
    assert chosen_line(page)[0] == "10"


def test_names_and_source_stay_text_and_fit_a_phone(show, tmp_path):
    stacks = ([line(f"/{text}.py", 1, text), module(text, text)] for text in HOSTILE)
    capture = write_job(tmp_path, launching(*((stack, "k", 100) for stack in stacks)))
    for text in HOSTILE:
        keep_source(capture, f"/{text}.py", text)
    page = show(page_of(capture), width=360, height=700, color_scheme="dark")
    page.click("#overview a[data-go=line] >> nth=0")
    assert chosen_line(page)[1] == printable(HOSTILE[0])
    for each in page.locator(".flame").all():
        each.click()
    assert page.locator("#flame :is(img, svg, iframe)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_source_has_the_reports_times_and_only_the_text_near_them(tmp_path):
    capture = training(tmp_path / "capture", ranks=3)
    value, _ = unpacked(page_of(capture), "line")
    (rows,) = (each["rows"] for each in value["files"] if each["path"] == FILE)
    assert [row[0] for row in rows] == list(range(3, 18))
    own = {row[0]: row[-1] for row in rows if row[2:] and row[-1]}
    reported = gpufl.open(capture).summary()["call_sites"]
    assert own == {each["line"]: each["gpu_ns"] for each in reported if each["gpu_ns"]}
    assert own[9] == 3 * 600_000


def test_frames_past_the_limit_keep_their_time_and_their_slices(show, tmp_path, monkeypatch):
    monkeypatch.setattr("gpufl.reporters.html.flame_data.MOST_FRAMES", 50)
    capture = big_jobs.many_frames(tmp_path / "capture", frames=500, kernels=1000)
    html = page_of(capture)
    _, tree = unpacked(html, "stack")
    kernels = gpufl.open(capture).summary()["kernels"]
    assert tree["time"].sum() == sum(each["own_ns"] for each in kernels)
    assert len(tree["label"]) <= 2 * 51
    assert unpacked(html, "timeline")[1]["stack"].min() > 0
    page = show(html)
    expect(page.locator("#flame")).to_contain_text("450 frames with the least time")
    expect(bar(page, "smaller stacks")).to_be_attached()


def test_a_large_graph_is_built_when_it_is_scrolled_to(show, tmp_path):
    page = show(page_of(big_jobs.many_frames(tmp_path, frames=21_000, kernels=100)), height=300)
    assert page.locator(".flame").count() == 0
    page.locator("#flames").scroll_into_view_if_needed()
    expect(bar(page, "All GPU time")).to_be_visible()


def test_a_librarys_wrapper_is_folded_unless_a_table_names_it(tmp_path):
    outer, inner = (installed("lib/a.py", n, "timed.<locals>.wrapper") for n in (1, 2))
    capture = write_job(tmp_path, launching(([line(FILE, 3), outer, inner], "k", 100)))
    labels = unpacked(page_of(capture), "stack")[0]["labels"]
    assert {each[3]: each[-1] for each in labels[1:]} == {3: False, 1: True, 2: False}


def test_a_capture_without_stacks_has_no_flame_graph(built):
    assert 'id="flame"' not in built("step")


def test_a_gap_leads_to_its_line_though_that_launches_nothing(show, tmp_path):
    process = launching(*[([line(FILE, 15)], "k", 1000)] * 2)
    for row in (process.kernels[1], process.host_calls[1]):
        row["start_ns"] += 9_000_000
        row["end_ns"] += 9_000_000
    process.frames.append({"frame_id": 2, **line(FILE, 3)})
    process.host_samples = [
        {"start_ns": 2000, "end_ns": 9_000_000, "state": "collecting", "call_site": 2}
    ]
    page = show(page_of(write_job(tmp_path, process)))
    expect(page.locator(".gaps li")).to_contain_text("garbage collection, train.py:3")
    page.locator("table", has_text="Next work").get_by_text("train.py:3").click()
    expect(page.locator("#line-details")).to_contain_text("train.py:3")
    expect(page.locator("#line-details")).to_contain_text("The GPU waited 9.00 ms")
