"""A summary is what its types say, and its sections run in the right order."""

import msgspec
import pytest
from support.machine import ROOT
from support.made_up import Process, Telemetry, checksum, write_job
from support.timeline_rows import T0, kernel

import gpufl
from gpufl.sections.summary import Summary

TESTS = ROOT / "tests"
CAPTURES = sorted(
    str(path.parent.relative_to(TESTS))
    for pattern in ("compatibility/*/*/manifest.json", "recorded/*/manifest.json")
    for path in TESTS.glob(pattern)
)


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_summary_has_the_keys_and_types_that_are_declared(capture):
    summary = gpufl.open(TESTS / capture).summary(arch=TESTS / "recorded" / "arch.json")
    # This refuses a missing key or a wrong type, and drops a key that is not declared.
    assert msgspec.convert(summary, Summary) == summary


def test_a_loss_of_telemetry_is_known_before_the_samples_are_judged(tmp_path):
    """In a capture that lacks something, the passes are not said to have met different work."""
    samples = [{"symbol": "untimed", "stall": "wait", "samples": 500}]
    timed = Process(kernels=[kernel(0, 10)])
    sampled = Process(
        pc_samples=samples, pc_totals=[{"total_samples": 500}], passes=("pcsampling",), run=1
    )

    def warnings(closed):
        telemetry = Telemetry({"time_ns": [T0, T0 + 10], "power": 300}, closed=closed)
        folder = write_job(tmp_path / str(closed), timed, sampled, telemetry=telemetry)
        return " ".join(gpufl.open(folder).summary()["warnings"])

    assert "different work" in warnings(closed=True)
    ended_early = warnings(closed=False)
    assert ended_early.startswith("The telemetry ends early")
    assert "different work" not in ended_early


def test_the_warning_about_an_arch_file_comes_before_those_about_source_lines(tmp_path):
    samples = [{"symbol": "k", "stall": "wait", "samples": 500, "cubin_crc": checksum(b"junk")}]
    sampled = Process(
        pc_samples=samples, pc_totals=[{"total_samples": 500}], passes=("pcsampling",)
    )
    capture = gpufl.open(write_job(tmp_path, sampled, cubins=[b"junk"]))
    *_, arch, lines = capture.summary(arch=TESTS / "recorded" / "arch.json")["warnings"]
    assert arch.startswith("There is no roofline")
    assert lines.startswith("Source lines may be missing")
