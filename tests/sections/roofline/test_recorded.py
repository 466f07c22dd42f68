"""tests/gpu/programs/roofline.py and `gpufl bench`, as they ran on an H100."""

import pytest
from sections.roofline.declared import by_name
from support import planted
from support.machine import ROOT

import gpufl

CAPTURE = ROOT / "tests" / "compatibility" / "format2" / "telemetry"


def test_the_three_ranges_get_their_classes_from_the_file_that_bench_wrote():
    summary = gpufl.open(CAPTURE).summary(arch=ROOT / "tests" / "recorded" / "arch.json")
    found = by_name(summary)
    assert {name: each["bound"] for name, each in found.items()} == {
        "gemm": "COMPUTE_BOUND",
        "copy": "MEMORY_BOUND",
        "tiny": "LATENCY_BOUND",
    }
    assert summary["warnings"] == []
    light = found["gemm"]["speed_of_light"]
    assert (light["clock_mhz"], light["share"]) == (1552, pytest.approx(0.834, abs=0.001))


def test_the_power_limit_is_found_and_start_up_does_not_dilute_the_activity():
    summary = gpufl.open(CAPTURE).summary()
    (finding,) = planted.faults(summary)
    assert (finding["kind"], finding["measures"]["reason"]) == ("throttling", "power_cap")
    assert summary["telemetry"][0]["series"]["tensor_active"]["mean"] > 75
