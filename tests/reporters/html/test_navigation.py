"""Back, Forward, reloading, and links into the page."""

from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from reporters.html.actions import kernels, press, shown, view
from reporters.html.browser import page_of
from reporters.jobs import HOSTILE, hostile_finding, hostile_listing

from gpufl.model.wording import printable


def reload(page):
    page.reload()
    page.wait_for_selector("body[data-ready]", state="attached")


def test_back_returns_from_each_kind_of_link_to_where_it_was_clicked(page):
    report = page.url
    for selector, arrived in (
        ("#findings [data-go=kernel]", ".kernel-details"),
        ("#findings [data-go=source]", "#row-details"),
        (".gaps a", "#tracks"),
        (".stall-row a", ".kernel-details"),
        ("#graphs [data-go=time]", "#tracks"),
    ):
        link = page.locator(selector).first
        link.focus()
        scrolled = page.evaluate("scrollY")
        press(page, "Enter")
        expect(page.locator(arrived)).to_be_in_viewport()
        page.go_back()
        expect(link).to_be_focused()
        assert (page.url, page.evaluate("scrollY")) == (report, scrolled)
        assert (view(page), page.locator(".kernel-details").count()) == ([0, 10], 0)


def test_a_search_text_and_its_table_come_back_together(page):
    page.click("nav >> text=Kernels")
    page.fill("#kernel-search", "scale")
    page.click("nav >> text=Overview")
    page.click("#findings [data-go=kernel]")
    search = expect(page.locator("#kernel-search"))
    for move, text, rows in (
        (page.go_back, "scale", 1),
        (page.go_back, "scale", 1),
        (page.go_back, "", 15),
        (page.go_forward, "scale", 1),
        (page.go_forward, "scale", 1),
        (page.go_forward, "", 15),
    ):
        move()
        search.to_have_value(text)
        assert len(kernels(page)) == rows
    expect(page.locator(".kernel-details")).to_be_in_viewport()


@pytest.mark.parametrize("way", ["reload", "another page"])
def test_the_view_outlasts_leaving_the_page(page, way):
    page.fill("#timeline-search", "divide")
    press(page, "Enter")
    page.click("#zoom-in")
    page.fill("#kernel-search", "small_1")
    page.click("#kernels th >> text=Kernel")
    page.click("#kernels .opener >> text=small_12")
    page.click("#ranges .opener")
    page.select_option("#listing", index=1)
    page.click("#lines .row >> text=quotient >> nth=0")

    def state():
        texts = page.locator("#view, #selection, #timeline-matches, #row-details, .kernel-details")
        tables = shown(page, "#kernels"), shown(page, "#ranges")
        return texts.all_text_contents(), tables, page.evaluate("scrollY")

    before = state()
    if way == "another page":
        page.goto("about:blank")
        page.go_back()
        page.wait_for_selector("body[data-ready]", state="attached")
    else:
        reload(page)
    assert state() == before
    assert page.input_value("#kernel-search") == "small_1"
    assert kernels(page)[:2] == ["small_1", "small_10"]


def test_a_new_report_at_the_same_path_starts_afresh(page, built, tmp_path):
    page.fill("#kernel-search", "scale")
    (tmp_path / "report.html").write_text(built("recorded/planted-uncoalesced"))
    reload(page)
    assert (page.input_value("#kernel-search"), kernels(page)) == ("", ["sum_rows_by_thread"])


def test_a_link_s_address_opens_the_same_place_and_its_file_name_stays_text(show, hostile):
    finding = hostile_finding() | {"location": {"file": HOSTILE[2], "line": 5}}
    html = page_of(hostile, [hostile_listing()], findings=[finding])
    fragment = show(html).get_attribute("#findings [data-go=source]", "href")
    assert not set(fragment) & set("<>\"' ")
    page = show(html, fragment=fragment)
    expect(page.locator("#lines [aria-selected=true]")).to_contain_text(printable(HOSTILE[4]))
    expect(page.locator("#row-details")).to_be_in_viewport()
    assert page.locator("img").count() == 0


def test_a_fragment_that_names_nothing_goes_no_further_than_its_section(page):
    markup = quote(HOSTILE[2])
    for fragment in (
        f"kernels?kernel={markup}",
        f"source?kernel=99&file={markup}&line=%",
        "timeline?start=NaN&duration=1e999&process=__proto__",
        "graphs?fold=-1",
    ):
        page.evaluate("fragment => { location.hash = fragment }", fragment)
        expect(page.locator(f"#{fragment.partition('?')[0]}")).to_be_focused()
    page.evaluate("fragment => { location.hash = fragment }", markup)
    assert (view(page), page.locator("img, .kernel-details").count()) == ([0, 10], 0)
