import json
import shutil
import struct

import pyarrow.compute as pc
import pytest
from format.handmade import chunks_of, write
from support.machine import RECORDED

import gpufl
from gpufl.format.chunks import HEADER, NOTE, PREAMBLE
from gpufl.format.directory import read_directories
from gpufl.sections.summary import summarize


def test_the_capture_recorded_in_format_1_opens_whole():
    capture = gpufl.open(RECORDED)
    summary = capture.summary()
    (warning,) = summary["warnings"]  # It was recorded before cubins were stored.
    assert (summary["complete"], "cubins/ is missing" in warning) == (True, True)
    keys = ("name", "launches", "samples", "sass_launches", "inst_executed")
    assert [tuple(kernel[key] for key in keys) for kernel in summary["kernels"]] == [
        ("memory_latency", 3, 282_608, 3, 17_833_068),
        ("arithmetic", 3, 35_284, 3, 1_315_201_536),
        ("divergence", 3, 21_778, 3, 752_618_592),
    ]
    assert {"name", "start_ns", "end_ns", "pid", "device", "stream"} < set(
        capture.kernels.schema.names
    )
    assert capture.memcpys["bytes"].to_pylist() == [64 << 20]
    assert capture.memsets.num_rows == 0
    assert json.loads(json.dumps(summary)) == summary


@pytest.mark.parametrize("name", ["run0.gpufl", "run1.gpufl"])
@pytest.mark.parametrize("damage", ["cut", "flip"])
def test_a_torn_or_damaged_file_never_looks_complete(folder, name, damage):
    file = folder / name
    whole = file.read_bytes()
    for at in [*range(0, len(whole), 211), len(whole) - 12, len(whole) - 1]:
        rest = b"" if damage == "cut" else bytes([whole[at] ^ 0x40]) + whole[at + 1 :]
        file.write_bytes(whole[:at] + rest)
        # A flip loses the same chunks as a cut, so the detailed sections need to see only the cuts.
        summary = summarize(read_directories([folder]), details=damage == "cut")
        assert summary["complete"] is False, at


def test_a_torn_file_keeps_its_whole_chunks(folder):
    file = folder / "run0.gpufl"
    file.write_bytes(file.read_bytes()[:-5])
    capture = gpufl.open(folder)
    assert capture.kernels.num_rows == 9
    assert capture.summary()["processes"][0]["end"] == "unfinished"
    assert any("its last 7 bytes" in warning for warning in capture.summary()["warnings"])


def test_a_missing_file_is_noticed(folder):
    (folder / "run1.gpufl").unlink()
    summary = gpufl.open(folder).summary()
    assert summary["complete"] is False
    assert summary["kernels"][0]["inst_executed"] is None


def test_a_missing_manifest_is_noticed(folder):
    (folder / "manifest.json").unlink()
    assert gpufl.open(folder).summary()["complete"] is False


def test_a_copy_of_a_file_is_not_counted_twice(folder):
    shutil.copy(folder / "run0.gpufl", folder / "run0 copy.gpufl")
    assert gpufl.open(folder).summary() == gpufl.open(RECORDED).summary()


def test_names_can_be_sorted_and_searched():
    kernels = gpufl.open(RECORDED).kernels
    assert kernels.sort_by("name")["name"][0].as_py() == "arithmetic"
    assert kernels.filter(pc.match_substring(kernels["name"], "latency")).num_rows == 3


def test_unknown_tables_columns_and_notes_are_skipped_and_a_missing_column_is_null(folder):
    file = folder / "run0.gpufl"
    (_, header), *rest = chunks_of(file)
    header = json.loads(header)
    header["tables"]["future"] = {"id": 99, "row_bytes": 4, "fields": []}
    fields = header["tables"]["kernels"]["fields"]
    next(field for field in fields if field["name"] == "registers")["name"] = "renamed"
    fields.append({"name": "temperature", "type": "f4", "offset": 0})
    extras = [(99, b"abcd"), (100, b"?"), (NOTE, b'{"note": "future"}')]
    write(file, [(HEADER, json.dumps(header).encode()), *extras, *rest])
    capture = gpufl.open(folder)
    assert capture.summary()["complete"]
    assert capture.kernels["registers"].null_count == capture.kernels.num_rows == 9


def test_a_newer_format_is_refused_with_the_remedy(folder):
    write(folder / "run0.gpufl", chunks_of(folder / "run0.gpufl"), version=3)
    with pytest.raises(gpufl.CaptureFormatError, match=r"version 3.*Upgrade gpufl"):
        gpufl.open(folder)


def test_a_huge_chunk_size_is_not_believed(folder):
    file = folder / "run0.gpufl"
    file.write_bytes(file.read_bytes()[: PREAMBLE.size] + struct.pack("<III", 0, 0, 2**32 - 1))
    assert "header cannot be read" in gpufl.open(folder).summary()["warnings"][0]
