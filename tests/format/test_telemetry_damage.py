"""Whatever became of the telemetry file, the kernels are reported and the loss is named."""

import io
import json
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.made_up import H100_IN_NVML, Process, Telemetry, write_job

import gpufl
from gpufl.reporters.json_report import write_json
from gpufl.reporters.text.report import write_text

KERNEL = Process([{"symbol": "k", "start_ns": 10, "end_ns": 90}])
SAMPLES = {"time_ns": [5, 50, 100], "power": [1, 2, 3], "throttle_reasons": 4, "sm_clock": 900}


def written(folder, **changes):
    telemetry = Telemetry(**{"samples": SAMPLES, "xids": [(60, 31, 0)], **changes})
    (file,) = write_job(folder, KERNEL, telemetry=telemetry).glob("*.telemetry")
    return file


def reported(folder):
    capture = gpufl.open(folder)
    summary, stream = capture.summary(), io.StringIO()
    write_json(summary, stream)
    json.loads(stream.getvalue(), parse_constant=pytest.fail)
    write_text(summary, stream := io.StringIO(), 0)
    assert "\x1b" not in stream.getvalue()
    assert summary["kernels"][0]["launches"] == 1
    assert capture.telemetry.num_rows <= 3
    return summary


def test_every_cut_and_every_flipped_byte_makes_the_capture_incomplete(tmp_path):
    file = written(tmp_path)
    whole = file.read_bytes()
    assert reported(tmp_path)["complete"]
    for at in range(0, len(whole), 5):
        file.write_bytes(whole[:at])
        assert reported(tmp_path)["complete"] is False
        if at not in range(8, 12):  # the version, which is refused below
            file.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
            assert reported(tmp_path)["complete"] is False


def test_a_torn_file_keeps_its_whole_chunks(tmp_path):
    file = written(tmp_path)
    file.write_bytes(file.read_bytes()[:-3])
    summary = reported(tmp_path)
    assert (summary["telemetry"][0]["samples"], summary["xids"][0]["code"]) == (2, 31)
    assert "its last 9 bytes could not be read" in " ".join(summary["warnings"])


def test_a_copy_that_left_the_file_behind_says_so(tmp_path):
    written(tmp_path).unlink()
    summary = reported(tmp_path)
    assert (summary["complete"], summary["telemetry"], summary["xids"]) == (False, None, None)
    assert ".telemetry is missing" in summary["warnings"][0]


def test_two_copies_of_a_capture_count_once(tmp_path):
    written(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    both = gpufl.open(tmp_path / "a", tmp_path / "b")
    assert (both.telemetry.num_rows, len(both.summary()["xids"])) == (3, 1)


def test_a_newer_format_is_refused(tmp_path):
    file = written(tmp_path)
    file.write_bytes(file.read_bytes().replace(b"GPUFLTEL\2", b"GPUFLTEL\x63"))
    with pytest.raises(gpufl.CaptureFormatError, match="Upgrade gpufl"):
        gpufl.open(tmp_path)


def test_series_and_notes_of_a_later_writer_are_passed_over(tmp_path):
    written(tmp_path, samples={"fan": 9, **SAMPLES})
    summary = reported(tmp_path)
    assert summary["complete"]
    assert summary["telemetry"][0]["series"].keys() == {"power", "sm_clock"}


numbers = st.lists(st.floats(), min_size=3, max_size=3)
integers = st.integers(-(2**63), 2**63 - 1)
anything = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)


@given(
    st.fixed_dictionaries(
        {
            "time_ns": st.lists(integers | st.integers(0, 120), min_size=3, max_size=3),
            "place": st.integers(-1, 1),
            **dict.fromkeys(("power", "throttle_reasons", "sm_clock", "energy"), numbers),
        }
    ),
    st.lists(st.tuples(integers, st.integers(), st.integers(0, 1)), max_size=2),
    st.dictionaries(st.sampled_from(sorted(H100_IN_NVML)), anything, max_size=1),
    st.dictionaries(st.sampled_from(["realtime_ns", "interval_s", "series"]), anything, max_size=1),
)
@settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
def test_any_values_give_a_report(tmp_path_factory, samples, xids, gpu, header):
    folder = tmp_path_factory.mktemp("fuzzed")
    written(folder, samples=samples, xids=xids, gpus=[{**H100_IN_NVML, **gpu}], header=header)
    reported(folder)
