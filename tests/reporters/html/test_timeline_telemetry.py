"""The lanes under a GPU's streams. The work spans 10 ms, and the samples are 2 ms apart."""

import numpy as np
import pytest
from playwright.sync_api import expect
from reporters.html.actions import pixel, point, view
from reporters.html.big_jobs import T0, noisy_job
from reporters.html.browser import page_of
from reporters.reading import Parsed, unpacked
from support.made_up import Process, Telemetry, write_job

from gpufl.cli import main
from gpufl.reporters.html import timeline_telemetry

MS = 10**6
TIMES = [T0 + ms * MS for ms in (-4, -2, 0, 2, 4, 6, 8, 10)]
STARTS = np.array([0, 4.9, 9.8]) * MS
# Nothing repeats, so the timeline opens on all of it.
WORK = Process(kernels={"symbol": [*"klm"], "start_ns": T0 + STARTS.astype(int), "stream": 7})
WORK.kernels["end_ns"] = WORK.kernels["start_ns"] + MS // 5
TOP, LANE, ROW = 28, 30, 20  # the heights of the stream, of a lane and of the other bands
RISING = list(range(10, 90, 10))


@pytest.fixture
def show(show, tmp_path):
    def show_job(*flags, xids=(), **series):
        samples = {"time_ns": TIMES, **series} if series else {}
        telemetry = Telemetry(samples, [(T0 + ms * MS, code, 0) for ms, code in xids])
        job, file = write_job(tmp_path / "job", WORK, telemetry=telemetry), tmp_path / "r.html"
        assert main(["report", str(job), *flags, "--format", "html", "-o", str(file)]) == 0
        return show(file.read_text())

    return show_job


def hover(page, milliseconds, y):
    page.mouse.move(*point(page, milliseconds, y))
    return expect(page.locator("#tooltip"))


def height(page):
    return page.locator("#tracks > div").bounding_box()["height"]


def is_filled(page, milliseconds, lane, share):
    """Whether the lane is solid at that share of its scale."""
    return pixel(page, milliseconds, TOP + (lane + 1) * LANE - 2 - round(share * 24))[3] == 255


def test_activity_is_drawn_before_its_sample_and_a_reading_after(show):
    page = show(sm_active=[0, 0, 0, 0, 90, 0, 0, 0], power=[9, 9, 9, 9, 630, 9, 9, 9])
    assert [is_filled(page, ms, 0, 0.5) for ms in (1.5, 2.5, 3.5, 4.5)] == [
        False,
        True,
        True,
        False,
    ]
    assert [is_filled(page, ms, 1, 0.5) for ms in (3.5, 4.5, 5.5, 6.5)] == [
        False,
        True,
        True,
        False,
    ]
    hover(page, 3, TOP + 15).to_contain_text("SM active: 90.0%Mean from 2.00 ms to 4.00 ms")
    hover(page, 5, TOP + LANE + 15).to_contain_text("Power: 630 WSampled at 4.00 ms")


def test_a_lane_is_scaled_to_the_card_s_limit(show):
    page = show(power=[100, 350] * 4, power_limit=700, sm_clock=[100, 990] * 4)
    for lane in (0, 1):
        assert [is_filled(page, 2.5, lane, share) for share in (0.35, 0.7)] == [True, False]


def test_the_sample_around_a_kernel_shows_when_zoomed_into_it(show):
    page = show(sm_active=RISING)
    page.mouse.dblclick(*point(page, 5, 14))
    assert view(page) == [4.85, 5.15]
    assert all(is_filled(page, across, 0, 0.5) for across in (0.5, 5.2, 9.5))
    hover(page, 5, TOP + 15).to_contain_text("SM active: 60.0%")


def test_a_period_between_two_samples_has_their_values(show):
    page = show("--from", "4.5ms", "--to", "5.5ms", sm_active=RISING, power=RISING)
    hover(page, 5, TOP + 10).to_contain_text("SM active 60.0%Power 50 W")
    page.click("#zoom-all")
    assert view(page) == [4.5, 5.5]


def test_a_gap_looks_neither_like_a_value_nor_like_zero(show):
    page = show(power=[50, 50, 50, None, 0, 50, 50, 50], nvlink_tx=None)
    gap, zero = ([pixel(page, ms, TOP + y)[3] for y in (2, 3, 27)] for ms in (3.6, 5.6))
    assert (0 < gap[0] < 255, gap[1:], zero) == (True, [0, 0], [0, 0, 255])
    hover(page, 3, TOP + 15).to_contain_text("Power: no reading")
    assert height(page) == TOP + LANE


def test_four_series_show_first_and_flat_ones_stay_folded(show):
    names = ("pcie_rx", "temperature", "power", "utilization", "dram_active", "sm_active")
    page = show(**{name: RISING for name in names}, memory_used=2048)
    hover(page, 5, TOP + 3 * LANE + 15).to_contain_text("Power: 50 W")
    fold = TOP + 4 * LANE + 10
    hover(page, 5, fold).to_contain_text("Memory used 2 GiBTemperature 50 CPCIe RX 60 B/s")
    page.mouse.click(*point(page, 5, fold))
    assert (height(page), page.input_value("#telemetry-shown")) == (TOP + 6 * LANE + ROW, "all")
    hover(page, 5, TOP + 5 * LANE + 15).to_contain_text("PCIe RX: 60 B/s")
    page.select_option("#telemetry-shown", "none")
    assert height(page) == TOP


def test_a_slowdown_is_a_band_that_names_its_reasons_in_both_themes(show):
    page = show(throttle_reasons=[1, 1, 1, 0x24, 0, 0, 0, 0])
    page.select_option("#telemetry-shown", "none")
    idle, light, clear = (pixel(page, ms, TOP + 4) for ms in (1.5, 3.5, 5.5))
    assert (idle[3], light[3], clear[3]) == (0, 255, 0)
    hover(page, 3, TOP + 10).to_contain_text("Throttle reasons: power_cap, sw_thermal")
    page.click("#theme")
    assert pixel(page, 3.5, TOP + 4) not in (light, clear)


def test_a_throttle_reason_past_32_bits_is_a_slowdown(show):
    page = show(throttle_reasons=[0, 0, 0, 2**40 + 0x200, 0, 0, 0, 0])
    hover(page, 3, TOP + 10).to_contain_text("Throttle reasons: board_limit, unknown")


def test_every_xid_can_be_reached_though_outside_the_work(show):
    page = show(xids=[(500, 31), (5, 63), (-3, 48)])
    assert view(page) == [0, 10]
    assert not page.locator("#telemetry-shown").count()
    hover(page, 5, TOP + 10).to_contain_text("Xid 63: a memory row was remapped")
    selection = expect(page.locator("#selection"))
    for words in ("3.00 ms before the first event", "Xid 63", "Xid 31: memory page fault"):
        page.click("#next-xid")
        selection.to_contain_text(words)
    selection.to_contain_text("On this GPU during the run")
    assert view(page) == [495, 505]
    page.click("#next-xid")
    page.mouse.click(*point(page, 5, TOP + 10))
    selection.to_contain_text("Xid 63")


def test_thinning_keeps_a_lone_peak_dip_gap_and_slowdown(show, monkeypatch):
    monkeypatch.setattr(timeline_telemetry, "MOST_VALUES", 15)
    power, reasons = np.full(1001, 300.0), np.zeros(1001)
    power[[250, 270, 650]], reasons[450] = (690, 20, np.nan), 0x8
    page = show(time_ns=T0 + np.arange(1001) * 10_000, power=power, throttle_reasons=reasons)
    expect(page.locator("#aggregation")).to_contain_text("Up to 200 telemetry samples share a step")
    hover(page, 3, TOP + ROW + 15).to_contain_text("Power: 20 W to 690 WUp to 200 samples")
    hover(page, 7, TOP + ROW + 15).to_contain_text("Power: 300 W, with gaps")
    hover(page, 5, TOP + 10).to_contain_text("hw_slowdown")


def test_a_flood_of_xids_does_not_hide_a_later_code(tmp_path):
    xids = [*((T0 + at, 13, 0) for at in range(10_005)), (T0 + MS, 79, 0)]
    html = page_of(write_job(tmp_path / "job", WORK, telemetry=Telemetry(xids=xids)))
    (gpu,) = unpacked(html, "timeline")[0]["telemetry"]["gpus"]
    assert gpu["xids"][-1] == [MS, 79]
    assert "no room for 6 of 10,006 Xids" in Parsed(html).text


@pytest.mark.parametrize(("ranks", "samples"), [(8, 30_000), (1024, 100)])
def test_long_and_wide_jobs_fit_the_timeline_s_budget(tmp_path, ranks, samples):
    html = page_of(noisy_job(tmp_path / "job", ranks, samples, kernels=50, xids=ranks))
    gpus = unpacked(html, "timeline")[0]["telemetry"]["gpus"]
    assert [(len(gpu["lanes"]), len(gpu["xids"])) for gpu in gpus] == [(20, 1)] * ranks
    assert len(html.partition('id="timeline-data">')[2].partition("<")[0]) < 4_000_000
    assert "telemetry samples share a step" in html
