"""Telemetry, an Xid, the roofline and several ranks, in the pages of captures from an H100."""

import re

import pytest
from playwright.sync_api import expect
from reporters.html.actions import LABELS_WIDTH, press, shown


def tooltips_down(page, share):
    """Return what the timeline says of each band, from the top, at that share of its width."""
    script = """(canvas, [left, share]) => {
        const box = canvas.getBoundingClientRect();
        const clientX = box.x + left + (box.width - left) * share;
        const [tooltip, said] = [document.getElementById("tooltip"), new Set()];
        for (let clientY = box.top + 1; clientY < box.bottom; clientY += 4) {
            canvas.dispatchEvent(new PointerEvent("pointermove", { clientX, clientY }));
            if (!tooltip.hidden) said.add(tooltip.firstChild.textContent);
        }
        return [...said];
    }"""
    return page.eval_on_selector("#tracks canvas", script, [LABELS_WIDTH, share])


def test_the_lanes_show_a_matrix_product_that_is_held_by_its_power_limit(show, built):
    page = show(built("compatibility/format2/telemetry"))
    page.click("nav >> text=Timeline")
    kernel, *bands = tooltips_down(page, 0.6)
    lanes = dict(each.split(": ") for each in bands if ": " in each)
    assert kernel.startswith("nvjet")
    assert lanes.pop("Throttle reasons") == "power_cap"
    assert list(lanes) == ["SM active", "Tensor active", "DRAM active", "Utilization"]
    tensor, dram = (float(lanes[f"{name} active"].rstrip("%")) for name in ("Tensor", "DRAM"))
    assert tensor > 85 > 30 > dram

    page.select_option("#telemetry-shown", "all")
    assert any(re.fullmatch(r"SM clock: 1,4\d\d MHz", each) for each in tooltips_down(page, 0.6))
    page.click("nav >> text=Details")
    page.select_option("#telemetry-shown", "none")
    page.go_back()
    expect(page.locator("#telemetry-shown")).to_have_value("all")


def test_an_xid_is_in_the_overview_and_on_the_timeline(show, built):
    page = show(built("compatibility/format2/xid"), width=1280, height=720)
    expect(page.locator(".verdict")).to_contain_text("INCOMPLETE")
    expect(page.locator(".xid h3")).to_be_in_viewport()
    expect(page.locator(".xid")).to_contain_text(re.compile("Xid 31.*fault_on_purpose", re.DOTALL))
    page.click("#next-xid")
    selection = expect(page.locator("#selection"))
    selection.to_contain_text(re.compile("Xid 31: memory page fault.*Heard 1.83.*sanitizer"))
    page.click(".ranking a >> nth=0")
    page.click("text=Longest launch in the timeline")
    selection.to_contain_text("bandwidth_add")
    page.go_back()
    selection.to_contain_text("Xid 31")


@pytest.mark.parametrize("width", [400, 1280])
def test_the_roofline_shows_each_point_under_its_named_ceiling(show, built, width):
    page = show(built("compatibility/format2/telemetry"), width=width)
    page.click("nav >> text=Roofline")
    bounds = [row[:2] for row in shown(page, "#roofline")]
    assert bounds == [["gemm", "COMPUTE_BOUND"], ["copy", "MEMORY_BOUND"], ["tiny", "MEMORY_BOUND"]]
    gemm, tiny = (page.locator(f"circle.{kind}_bound") for kind in ("compute", "memory"))
    for each in (gemm, tiny, page.locator("#roofline >> text=bf16 rated >> visible=true")):
        expect(each).to_be_in_viewport(ratio=0.99)
    point, roof = gemm.bounding_box(), page.locator("#roofline .roof polyline").first.bounding_box()
    assert 0 < point["y"] + point["height"] / 2 - roof["y"] < 20
    assert tiny.bounding_box()["x"] < point["x"] < roof["x"] + roof["width"]


def test_each_rank_has_its_tracks_and_its_row_and_the_straggler_is_named(show, built):
    page = show(built("recorded/planted-straggler"))
    expect(page.locator("#findings h3").first).to_have_text("the other ranks wait for rank 1")
    expect(page.locator(".device b:has-text('GPU')")).to_have_text(
        ["Rank 0, GPU 0", "Rank 1, GPU 0"]
    )
    ranks = "#details [aria-label=Ranks]"
    assert [(row[0], row[3]) for row in shown(page, ranks)] == [("1", "0 ns"), ("0", "1.34 s")]
    page.click(f"{ranks} >> text=Waited in collectives")
    assert [row[0] for row in shown(page, ranks)] == ["0", "1"]

    page.fill("#timeline-search", "devkernel allreduce")
    expect(page.locator("#timeline-matches")).to_have_text("50 slices match")
    owners = set()
    for _ in range(2):
        press(page, "Enter")
        owners.add(re.search(r"Rank \d", page.text_content("#selection"))[0])
    assert owners == {"Rank 0", "Rank 1"}
