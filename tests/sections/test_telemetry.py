import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.machine import RECORDED
from support.made_up import H100, H100_IN_NVML, Process, Telemetry, write_job

import gpufl
from gpufl.sections.telemetry import statistics
from gpufl.tools.monitor.formatting import format_value, throttle_reasons

TICK = 10**8
EACH_TICK = [TICK * at for at in range(1, 13)]
POWER_CAP, HW_SLOWDOWN, HW_THERMAL = 0x4, 0x8, 0x40


def work(*spans, **fields):
    shape = {"symbol": "k", "grid_x": 1000, "block_x": 256, **fields}
    return [{"start_ns": round(a * TICK), "end_ns": round(b * TICK), **shape} for a, b in spans]


def job(folder, kernels=None, **series):
    """Unless told otherwise, a kernel runs through the ten intervals from tick 1 to 11."""
    telemetry = Telemetry({"time_ns": EACH_TICK, **series})
    process = Process(kernels=kernels or work((1, 11)))
    return gpufl.open(write_job(folder / "job", process, telemetry=telemetry))


def throttling(capture):
    return [each for each in capture.summary()["findings"] if each["kind"] == "throttling"]


def test_a_capture_from_before_telemetry_has_nulls_and_an_empty_table():
    capture = gpufl.open(RECORDED)
    assert (capture.summary()["telemetry"], capture.summary()["xids"]) == (None, None)
    assert capture.telemetry.num_rows == 0
    assert {"time_ns", "device", "sm_active"} <= set(capture.telemetry.column_names)


def test_a_sample_counts_by_the_work_in_the_interval_before_it(tmp_path):
    power = [900, 900, 100, 200, 900, 900, 400, 900, 900, 900, 900, 900]
    capture = job(tmp_path, work((2.5, 3.25), (6.1, 6.5)), power=power, temperature=None)
    (entry,) = capture.summary()["telemetry"]
    assert (entry["samples"], entry["covered_ns"], entry["over"]) == (3, round(1.15 * TICK), "work")
    mean = round((100 * 0.5 + 200 * 0.25 + 400 * 0.4) / 1.15, 3)
    assert entry["series"] == {
        "power": {"unit": "W", "mean": mean, "min": 100, "max": 400},
        "temperature": None,
    }
    assert entry["throttling"] is None


def test_samples_long_after_the_work_say_nothing_of_it(tmp_path, machine):
    capture = job(tmp_path, work((2, 22)), time_ns=[TICK, 100 * TICK], utilization=0)
    (entry,) = capture.summary()["telemetry"]
    assert (entry["samples"], entry["series"]) == (0, {"utilization": None})
    assert "No sample fell within the work" in machine.gpufl("report", capture.path).ok().out


def test_sparse_samples_still_give_the_whole_cost_of_throttling(tmp_path):
    times, masks = [TICK * at for at in range(1, 102, 10)], [0, *[POWER_CAP, 0] * 5]
    capture = job(tmp_path, work((1, 101)), time_ns=times, throttle_reasons=masks, sm_clock=990)
    assert throttling(capture)[0]["share"] == 0.5 * 0.5


def test_a_failed_reading_is_left_out_of_the_mean(tmp_path):
    capture = job(tmp_path, power=[0, *[300, None] * 5, 0])
    assert capture.summary()["telemetry"][0]["series"]["power"]["mean"] == 300
    assert capture.telemetry["power"].null_count == 5


def test_a_period_selects_its_samples(tmp_path):
    summary = job(tmp_path, power=range(12)).summary(start_ns=2 * TICK, end_ns=4 * TICK)
    assert summary["telemetry"][0]["series"]["power"] == {
        "unit": "W",
        "mean": 3.5,
        "min": 3,
        "max": 4,
    }


def test_each_rank_has_the_samples_of_its_own_gpu(tmp_path, machine):
    other = "00000000-0000-0000-0000-000000000002"
    gpus = (H100_IN_NVML, {**H100_IN_NVML, "gpu": 0, "uuid": f"GPU-{other}"})
    devices = (H100, {**H100, "device": 1, "uuid": other})
    ranks = [Process(work((1, 11), device=r), rank=r, devices=devices) for r in (0, 1)]
    samples = {"time_ns": np.repeat(EACH_TICK, 2), "place": [0, 1] * 12, "power": [100, 600] * 12}
    path = write_job(tmp_path / "job", *ranks, telemetry=Telemetry(samples, gpus=gpus))

    def means(**chosen):
        found = gpufl.open(path).summary(**chosen)["telemetry"]
        return [(each["rank"], each["gpu"], each["series"]["power"]["mean"]) for each in found]

    assert (means(), means(ranks=[1])) == ([(0, 3, 100), (1, 0, 600)], [(1, 0, 600)])
    lines = [line.split() for line in machine.gpufl("report", path).ok().out.splitlines()]
    assert ["GPU", "1", "of", "rank", "1", "600", "W"] in lines


def test_kernels_on_the_raw_monotonic_clock_get_their_samples_moved_to_it(tmp_path):
    wall = 1_800_000_000 * 10**9
    samples = {"time_ns": [wall + each for each in EACH_TICK], "power": range(12)}
    anchors = {"realtime_ns": wall + 5, "monotonic_raw_ns": 5}
    telemetry = Telemetry(samples, xids=[(wall + 3 * TICK, 63, 0)], header=anchors)
    capture = gpufl.open(write_job(tmp_path / "job", Process(work((2, 3))), telemetry=telemetry))
    assert capture.telemetry["time_ns"].to_pylist() == EACH_TICK
    assert capture.summary()["xids"][0]["time_ns"] == 3 * TICK


spans = st.lists(st.tuples(st.integers(1, 200), st.integers(0, 60)), max_size=20).map(sorted)


@given(spans, st.lists(st.integers(0, 270), min_size=1, max_size=12).map(sorted), st.integers(1, 7))
@settings(deadline=None, derandomize=True)
def test_the_time_covered_between_samples_equals_a_count_of_instants(spans, edges, step):
    cover = statistics._Cover(np.array(edges))
    for at in range(0, len(spans), step):
        start, length = np.array(spans[at : at + step]).T
        cover.add(start, start + length)
    busy = {instant for start, length in spans for instant in range(start, start + length)}
    counted = [
        len(busy & set(range(a, b))) for a, b in zip([edges[0], *edges], edges, strict=False)
    ]
    assert cover.per_interval.tolist() == counted


def test_throttling_is_a_finding_with_the_time_that_the_lower_clock_cost(tmp_path):
    masks, clocks = [1, *[POWER_CAP] * 5, *[0] * 6], [345, *[1500] * 5, *[2000] * 6]
    (found,) = throttling(job(tmp_path, throttle_reasons=masks, sm_clock=clocks))
    assert found["share"] == 0.5 * 0.25
    assert "its power limit" in found["title"]
    assert "50% of its kernel time" in found["evidence"]
    assert "1,500 MHz, against 2,000" in found["evidence"]


def test_a_gpu_that_is_always_hot_is_compared_with_its_highest_clock(tmp_path):
    (found,) = throttling(job(tmp_path, throttle_reasons=HW_SLOWDOWN | HW_THERMAL, sm_clock=990))
    assert (found["share"], found["measures"]["reason"]) == (0.5, "hw_thermal")
    assert "cooling" in found["advice"]


@pytest.mark.parametrize(
    ("mask", "reason"),
    [(0x200, "board_limit"), (0x400, "reliability"), (0x800, "unknown"), (1 << 40, "unknown")],
)
def test_newer_and_unknown_reasons_count_as_throttling(tmp_path, mask, reason):
    capture = job(tmp_path, throttle_reasons=mask, sm_clock=990)
    assert capture.summary()["telemetry"][0]["throttling"]["reasons"] == {reason: 1}
    assert throttling(capture)[0]["measures"]["reason"] == reason
    assert format_value("throttle_reasons", mask) == "yes"
    assert throttle_reasons(mask)[0].startswith(reason.replace("_", " "))


def test_without_the_clock_the_cost_of_throttling_is_not_guessed(tmp_path):
    (found,) = throttling(job(tmp_path, throttle_reasons=POWER_CAP))
    assert (found["share"], found["measures"]["sm_clock_mhz"]) == (None, None)


@pytest.mark.parametrize(
    ("masks", "clock"),
    [
        (0x1 | 0x2, 1000),  # idle, and a clock that the user set
        (POWER_CAP, 1965),
        ([POWER_CAP, *[0] * 10, POWER_CAP], 1000),  # outside the work
        ([0, POWER_CAP, POWER_CAP, *[0] * 9], 1000),  # too few samples to tell
    ],
)
def test_what_does_not_slow_the_work_is_no_finding(tmp_path, masks, clock):
    assert throttling(job(tmp_path, throttle_reasons=masks, sm_clock=clock)) == []


@pytest.mark.parametrize("form", ["text", "markdown", "html", "json"])
def test_every_form_of_the_report_has_the_series(tmp_path, machine, form):
    path = job(tmp_path, sm_active=42.5, pcie_rx=12e9).path
    report = machine.gpufl("report", path, "--format", form).ok().out
    if form == "json":
        assert json.loads(report)["telemetry"][0]["series"]["pcie_rx"]["mean"] == 12e9
    else:
        assert all(part in report for part in ("SM active", "42.5%", "12.0 GB/s"))
