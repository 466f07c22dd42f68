"""Nothing is cut off or out of reach, from a phone to a laptop."""

import pytest
from playwright.sync_api import expect
from reporters.html.actions import press
from reporters.html.browser import page_of
from reporters.jobs import HOSTILE, hostile_listing

SCREENS = [(1280, 720), (1024, 768), (768, 1024), (400, 700)]

# Gives the text of those elements that overflow their own box, or that of any ancestor which clips.
CUT_OFF = """selector => [...document.querySelectorAll(selector)].filter(node => {
    if (!node.checkVisibility({ visibilityProperty: true }) || !node.textContent) return false;
    const { left, right } = node.getBoundingClientRect();
    const frame = (node.closest(".scrolls, .rows") ?? document.body).getBoundingClientRect();
    const spills = node instanceof HTMLElement && node.scrollWidth > node.clientWidth + 1;
    return spills || left < frame.left - 1 || right > frame.right + 1;
}).map(node => node.textContent)"""


def each_screen(page):
    for width, height in SCREENS:
        page.set_viewport_size({"width": width, "height": height})
        page.evaluate("new Promise(requestAnimationFrame)")
        yield width


@pytest.mark.parametrize(
    "name",
    [
        "step",
        "recorded/transformer-compiled",
        "recorded/transformer-nvtx",
        "recorded/planted-straggler",
        "compatibility/format2/telemetry",
        "compatibility/format2/xid",
    ],
)
def test_the_menu_and_every_figure_fit_each_screen(show, built, name):
    page = show(built(name))
    page.click("#kernels .opener >> nth=0")
    page.evaluate("document.querySelectorAll('details').forEach(each => { each.open = true })")
    for width in each_screen(page):
        assert page.evaluate(CUT_OFF, ".top a, .top button, th, td, dd, svg text") == [], width
        assert page.evaluate("document.documentElement.scrollWidth") == width
    # No column is given up to make room.
    figures = page.locator("#kernels tbody tr >> nth=0 >> td.figure:not(.none)")
    assert figures.filter(visible=True).count() == figures.count() >= 5
    page.click("nav >> text=Kernels")
    menu, heading = (page.locator(each).bounding_box() for each in (".top", "#kernels h2"))
    assert heading["y"] >= menu["height"]


def test_a_phone_without_the_script_gets_whole_figures_too(browser, built):
    page = browser.new_page(viewport={"width": 400, "height": 700}, java_script_enabled=False)
    page.set_content(built("step"))
    assert page.evaluate(CUT_OFF, ".top a, td") == []
    page.close()


def test_both_sides_of_a_listing_and_the_details_stay_on_each_screen(show, built):
    page = show(built("recorded/planted-uncoalesced"))

    def expect_on_screen(pane):
        other = "#lines" if pane == "#instructions" else "#instructions"
        lead = page.get_attribute(f"{other} .rows", "aria-activedescendant")
        for selector in (f"{pane} [aria-selected=true]", f"#{lead}", "#row-details"):
            expect(page.locator(selector)).to_be_in_viewport(ratio=0.95)

    for width in each_screen(page):
        page.click("#findings [data-go=source] >> nth=0")
        expect_on_screen("#lines")
        for keys in ("Enter", "n n", "PageDown"):
            press(page, keys)
            expect_on_screen("#instructions")
        page.evaluate("scrollBy(0, -300)")
        press(page, "ArrowUp")
        expect_on_screen("#instructions")
        assert page.evaluate(CUT_OFF, ".row > *, .columns > *") == [], width


def test_a_long_source_line_shows_whole(show, hostile):
    listing, text = hostile_listing(), f"tl.store(out_ptr0 + {'x0 + ' * 100}1)  # {HOSTILE[2]}"
    listing["files"][0]["lines"][0]["text"] = text
    page = show(page_of(hostile, [listing]))
    page.click("nav >> text=Source")
    assert page.text_content("#lines .row > :nth-child(2)") == text
    for width in each_screen(page):
        assert page.evaluate(CUT_OFF, ".row > *") == [], width
