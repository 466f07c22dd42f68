"""Every test also fails on a console message, a dialog or a request: see browser.opened()."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from reporters.html import big_jobs
from reporters.html.actions import FIRST_ROW, SECOND_ROW, kernels, pixel, point, press, view
from reporters.html.browser import page_of
from reporters.jobs import HOSTILE, at, hostile_finding, hostile_listing
from support.made_up import Process, write_job

import gpufl
from gpufl.model.wording import printable
from gpufl.reporters.html import timeline_data

TESTS = Path(__file__).parents[2]


def test_the_policy_refuses_other_scripts_and_any_fetch(page):
    outcome = page.evaluate("""async () => {
        const refused = [];
        addEventListener("securitypolicyviolation", e => refused.push(e.effectiveDirective));
        const script = document.createElement("script");
        script.textContent = "window.ran = true";
        document.body.append(script);
        const fetched = await fetch("data:,x").then(() => true, () => false);
        await new Promise(done => setTimeout(done));
        return [Boolean(window.ran), fetched, refused.includes("script-src-elem")];
    }""")
    assert outcome == [False, False, True]
    assert all("Content Security Policy" in fault for fault in page.faults)
    page.faults.clear()


def test_kernels_sort_by_value_with_the_unmeasured_last(page):
    heading = page.locator("#kernels th")
    heading.get_by_text("Time").click()
    assert kernels(page)[:4] == ["gather", "scale", "replayed", "small_19"]
    press(page, "Enter")
    # `divide` runs wholly within `gather`, so it has no time of its own.
    assert kernels(page)[:3] == ["divide", "small_0", "small_1"]
    assert page.text_content("#kernels th[aria-sort=ascending]") == "Time"
    heading.get_by_text("Instructions").dblclick()
    assert kernels(page)[0] == "gather"
    heading.get_by_text("Kernel").click()
    page.click("#kernels >> text=Show 9 more")
    assert kernels(page)[:4] == ["divide", "gather", "replayed", "scale"]
    assert kernels(page)[4:] == [f"small_{n}" for n in range(20)]


def test_search_looks_in_full_names_and_a_row_opens_to_its_details(page):
    press(page, "/")
    page.keyboard.type("HIDDEN float")
    assert kernels(page) == ["scale"]
    expect(page.locator("#kernels [role=status]")).to_have_text("1 of 24 match")
    page.click("#kernels .opener >> visible=true")
    expect(page.locator(".kernel-details")).to_contain_text("hidden::scale(float*)")
    page.click("text=Longest launch in the timeline")
    expect(page.locator("#selection")).to_contain_text("GPU 0, stream 9")


def test_overlapping_kernels_are_both_drawn_and_can_be_told_apart(page):
    first, second, gap = (pixel(page, *each) for each in ((2.8, 5), (2.8, 27), (5.6, 5)))
    assert (first[3], second[3], gap[3]) == (255, 255, 0)
    assert first != second
    page.mouse.move(*point(page, 2.8, SECOND_ROW))
    expect(page.locator("#tooltip")).to_contain_text("divideDuration 1.00 msStart 2.000000 ms")
    page.mouse.click(*point(page, 2.8, FIRST_ROW))
    for words in ("gather", "grid (1320, 1, 1)", "10.0 us after cudaLaunchKernel"):
        expect(page.locator("#selection")).to_contain_text(words)


def test_the_wheel_zooms_about_the_pointer_and_a_drag_pans(page):
    page.mouse.move(*point(page, 4, FIRST_ROW))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(page.locator("#view")).not_to_have_text("--from 0.0ms --to 10.0ms")
    assert view(page) == [2, 7]
    page.mouse.down()
    page.mouse.move(*point(page, 2, FIRST_ROW), steps=2)
    page.mouse.up()
    assert view(page) == [3, 8]
    before = page.text_content("#view")
    page.mouse.wheel(0, 200)  # the drag gave it the focus
    expect(page.locator("#view")).not_to_have_text(before)
    assert view(page) == [0, 10]

    page.keyboard.down("Shift")
    page.mouse.down()
    page.mouse.move(*point(page, 3, FIRST_ROW), steps=2)
    page.mouse.up()
    assert view(page) == [2, 3]


def test_a_bare_wheel_scrolls_the_page_past_an_unfocused_timeline(page):
    page.mouse.move(*point(page, 4, FIRST_ROW))
    page.mouse.wheel(0, 1500)
    expect(page.locator("#findings")).not_to_be_in_viewport()
    assert view(page) == [0, 10]


def test_the_timeline_works_by_keyboard_alone(page):
    for _ in range(40):
        press(page, "Tab")
        if page.evaluate("document.activeElement.id") == "tracks":
            break
    for keys, expected in (("w", [2.5, 7.5]), ("d", [3.5, 8.5]), ("a a", [1.5, 6.5])):
        press(page, keys)
        assert view(page) == expected
    press(page, "0 ArrowRight ArrowRight")
    assert page.text_content("#selection a") == "gather"
    press(page, "ArrowDown f")
    assert (page.text_content("#selection a"), view(page)) == ("divide", [1.75, 3.25])
    press(page, "w " * 18)
    assert page.text_content("#view") == "--from 2.499990ms --to 2.500010ms"
    press(page, "Enter")
    expect(page.locator("#kernels .opener[aria-expanded=true]")).to_be_focused()
    expect(page.locator(":focus")).to_have_text("divide")


def test_a_search_dims_the_rest_and_steps_through_the_matches(page):
    page.fill("#timeline-search", "REPLAY")
    assert pixel(page, 2.8, 5)[3] < 100
    for start in ("9.500000 ms", "9.600000 ms", "9.500000 ms"):
        press(page, "Enter")
        expect(page.locator("#selection")).to_contain_text(start)


def test_a_gap_and_a_finding_lead_to_their_places(page):
    page.click(".gaps a >> nth=0")
    assert view(page) == [4.5, 7.5]
    page.select_option("#listing", index=1)
    expect(page.locator("#lines [aria-selected=true]")).to_contain_text("quotient")
    page.click("#findings >> text=gather.cu:11")
    chosen = page.locator("#lines [aria-selected=true]")
    expect(chosen).to_contain_text("v = v * 2.5f;70.0%long_scoreboard")
    expect(chosen).to_be_in_viewport()
    page.click("#findings [data-go=kernel]")
    expect(page.locator(".kernel-details")).to_be_in_viewport()


def test_source_and_sass_mark_each_other(page):
    expect(page.locator("#instructions .linked")).to_contain_text(["FMUL"])
    page.click("#instructions >> text=LDG")
    # The load is inlined, so both its line and the call's are marked.
    expect(page.locator("#lines .linked")).to_contain_text(["return from[at]", "fetch(in"])
    expect(page.locator("#row-details")).to_contain_text("gather.cu:2 inlined at gather.cu:10")
    press(page, "n n")
    expect(page.locator("#instructions [aria-selected=true]")).to_contain_text("MUFU")
    press(page, "Enter")
    expect(page.locator("#lines .rows")).to_be_focused()
    expect(page.locator("#lines [aria-selected=true]")).to_contain_text("__sinf")
    press(page, "ArrowDown")
    expect(page.locator("#lines [aria-selected=true]")).to_contain_text("return x")


def test_a_range_folds_its_children(page):
    page.click("#ranges .opener")
    expect(page.locator("#ranges >> text=forward")).to_be_hidden()
    press(page, "Space")
    expect(page.locator("#ranges >> text=forward")).to_be_visible()


def test_the_theme_follows_the_system_and_the_toggle(show, built):
    page = show(built("step"), color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 28)")
    dark = pixel(page, 2.8, 5)
    page.click("text=Light theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    assert sum(pixel(page, 2.8, 5)) > sum(dark)


def test_names_stay_text_everywhere_and_fit_a_phone(show, hostile):
    page = show(page_of(hostile, [hostile_listing()], findings=[hostile_finding()]), width=360)
    shown = [printable(name) for name in HOSTILE]
    assert page.locator("#instructions .row > :nth-child(2)").all_text_contents() == shown
    page.evaluate("document.querySelectorAll('#kernels .opener').forEach(each => each.click())")
    assert set(page.locator(".kernel-details dd > code").all_text_contents()) >= set(shown[:-1])
    page.fill("#timeline-search", "onerror")
    press(page, "Enter")
    expect(page.locator("#selection")).to_contain_text(HOSTILE[2])
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 5)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_last_rank_can_be_reached_and_blocks_say_what_they_hold(show, tmp_path, monkeypatch):
    monkeypatch.setattr(timeline_data, "MOST_SLICES", 1000)
    page = show(page_of(big_jobs.many_ranks(tmp_path / "job", kernels=500, ranks=32)))
    expect(page.locator("#aggregation")).to_be_visible()
    page.eval_on_selector("#tracks", "tracks => { tracks.focus(); tracks.scrollTop = 1e6 }")
    press(page, "ArrowDown " * 18)
    expect(page.locator("#selection")).to_contain_text("Rank 31, Calls")
    expect(page.locator("#selection")).to_contain_text(re.compile(r"\d merged, [\d.]+% busy"))


def test_it_opens_on_the_kernels_when_start_up_dwarfs_them(show, tmp_path):
    process = Process(memsets=[at(0, 1)], kernels=[at(9000, 9500), at(9500, 10_000)])
    page = show(page_of(write_job(tmp_path / "job", process)))
    assert view(page) == [8.9, 10]
    page.click("#zoom-all")
    assert view(page) == [0, 10]


def test_it_opens_after_the_set_up_of_sampling(show, tmp_path):
    process = Process(
        passes=("kernel", "pcsampling"),
        host_calls=[{**at(0, 5100), "name": "cudaLaunchKernel"}],
        kernels=[at(5000, 10_000)],
    )
    assert view(show(page_of(write_job(tmp_path / "job", process)))) == [4.9, 10]


@pytest.mark.parametrize("width", [360, 1300])
def test_no_kernels_name_is_cut_off(show, built, width):
    page = show(built("recorded/transformer-compiled"), width=width)
    names = page.locator("#kernels .opener, .ranking a, .stall-row a, .gaps span, td.name")
    assert names.count() > 20
    cut = "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.textContent)"
    assert names.evaluate_all(cut) == []


def test_a_recorded_finding_leads_to_the_planted_line(show, built):
    page = show(built("recorded/planted-uncoalesced"))
    page.click("#findings [data-go=source] >> nth=0")
    expect(page.locator("#lines .rows")).to_be_focused()
    expect(page.locator("#lines [aria-selected=true]")).to_contain_text("hot: uncoalesced")
    expect(page.locator("#instructions .linked >> text=LDG").first).to_be_attached()
    expect(page.locator("#row-details")).to_contain_text(re.compile("Global sectors.*the ideal"))


def test_a_recorded_training_step_shows_its_largest_costs_on_the_first_screen(show, built):
    capture = TESTS / "recorded" / "transformer-nvtx"
    page = show(built("recorded/transformer-nvtx"), width=1280, height=720)
    largest = [kernel["short_name"] for kernel in gpufl.open(capture).summary()["kernels"][:3]]
    assert page.locator(".ranking a").all_text_contents()[:3] == largest
    phases = page.locator("#step tbody td:first-child")
    assert phases.all_text_contents()[:3] == ["forward", "backward", "optimizer"]
    expect(phases.last).to_be_in_viewport()
    expect(page.locator(".finding h3").first).to_be_in_viewport()
    page.fill("#timeline-search", "backward")
    press(page, "Enter")
    expect(page.locator("#selection")).to_contain_text("Ranges, thread")


def test_one_kernel_without_length_has_a_timeline(show, tmp_path):
    page = show(
        page_of(write_job(tmp_path / "job", Process(kernels=[{"symbol": "k", **at(5, 5)}])))
    )
    page.focus("#tracks")
    press(page, "w s ArrowRight f")
    expect(page.locator("#selection")).to_contain_text("kDuration 0 ns")


@pytest.mark.parametrize("name", ["sass", "terminated"])
def test_an_old_capture_opens(show, name):
    page = show(page_of(TESTS / "compatibility" / "format1" / name))
    assert kernels(page)
