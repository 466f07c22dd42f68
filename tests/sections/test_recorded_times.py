"""Captures from an H100. Nothing here depends on their exact times."""

import functools
from pathlib import Path

import pytest
from support.timeline_rows import filtered

import gpufl
from gpufl.reporters.text.report import TextReport

RECORDED = Path(__file__).parents[1] / "recorded"
TRANSFORMERS = ["transformer", "transformer-compiled"]


@functools.cache
def report_of(name):
    return gpufl.open(RECORDED / name).summary()


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_training_steps_three_largest_costs_are_on_the_first_screen(name, width):
    report = TextReport(report_of(name), 20, width)
    lines = "\n".join(line.plain for line in report.lines()).split("\n")
    for phase in ("forward", "backward", "optimizer"):
        assert any(line.startswith(phase) for line in lines[:12])
    assert any(line.startswith("By name:") and "matmul" in line for line in lines)
    assert max(len(line) for line in lines if not line.startswith("  !")) <= width


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_the_steps_own_every_kernel_and_their_phases_add_up(name):
    report = report_of(name)
    ranges = {tuple(each["path"]): each for each in report["ranges"]}
    step = ranges["step",]
    assert (step["count"], step["launches"]) == (5, report["processes"][0]["launches"])
    phases = [ranges["step", phase]["gpu_ns"] for phase in ("forward", "backward", "optimizer")]
    assert sum(phases) == step["gpu_ns"]
    assert phases[1] > phases[0] > 0
    assert all(kernel["occupancy"] for kernel in report["kernels"] if kernel["launches"])


def test_a_range_filter_finds_the_optimizers_kernels():
    report = filtered(gpufl.open(RECORDED / "transformer")._stored, range="^optimizer$")
    assert {kernel["family"] for kernel in report["kernels"]} == {"foreach"}


def test_emit_nvtx_gives_pytorchs_operators_their_kernels():
    products = [
        e for e in report_of("transformer-nvtx")["ranges"] if e["path"][-1] == "aten::addmm"
    ]
    assert products
    assert all(each["launches"] >= each["count"] for each in products)


def test_the_rank_that_sleeps_is_the_straggler():
    collectives = report_of("planted-straggler")["collectives"]
    assert collectives["straggler"] == 1
    assert collectives["ranks"][1]["last_to_arrive"] > 0.8 * collectives["matched"]


def test_a_range_filter_keeps_the_gaps_that_the_report_gives_the_range():
    gaps = report_of("transformer")["time"][0]["gaps"]
    labelled = sum(gap["duration_ns"] for gap in gaps if gap["range"] == "optimizer")
    report = filtered(gpufl.open(RECORDED / "transformer")._stored, range="^optimizer$")
    assert report["time"][0]["idle_ns"] >= labelled / 2 > 0


@pytest.mark.parametrize("name", ["planted-uncoalesced_healthy", "planted-launch_bound_healthy"])
def test_the_set_up_of_sampling_is_left_out_and_the_text_says_so(name):
    (found,) = report_of(name)["time"]
    assert found["setup_ns"] > 10 * found["span_ns"]
    for width in (64, 120):
        text = "\n".join(line.plain for line in TextReport(report_of(name), 20, width).lines())
        (line,) = (line for line in text.split("\n") if "ms of gpufl's sampling set-up" in line)
        assert len(line) <= width


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_window_after_the_warm_up_holds_no_set_up(name):
    assert report_of(name)["time"][0]["setup_ns"] is None
