"""Rows of copies that stand for several, and copies and fills whose bytes are unknown."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support.made_up import Process, write_job
from support.timeline_rows import kernel, span

import gpufl
from gpufl.cli import main

MIB = 1 << 20
COPIES = [
    span(0, 1000, kind="HtoD", bytes=4 * MIB, copies=4),
    span(1000, 2000, kind="HtoD", bytes=MIB),
    span(2000, 3000, kind="DtoD", bytes=MIB),
    span(3000, 4000, kind="DtoD"),
    span(4000, 5000, kind="unknown", copies=3),
]
FILLS = [span(5000, 6000, bytes=MIB), span(6000, 7000)]


@pytest.fixture(params=[1, 2], ids=["plain", "packed"])
def job(tmp_path, request):
    process = Process(kernels=[kernel(7000, 80_000)], memcpys=COPIES, memsets=FILLS)
    return write_job(tmp_path / "job", process, version=request.param)


def totals(summary):
    return {each["kind"]: (each["count"], each["bytes"]) for each in summary["memcpys"]}


def test_the_tables_have_null_bytes_and_a_number_of_copies_in_every_row(job):
    capture = gpufl.open(job)
    assert capture.memcpys["bytes"].to_pylist() == [4 * MIB, MIB, MIB, None, None]
    assert capture.memcpys["copies"].to_pylist() == [4, 1, 1, 1, 3]
    assert capture.memsets["bytes"].to_pylist() == [MIB, None]


def test_a_row_of_a_file_without_the_field_is_one_copy():
    capture = gpufl.open(Path(__file__).parents[1] / "recorded" / "planted-pageable_copies")
    assert set(capture.memcpys["copies"].to_pylist()) == {1}


def test_a_kind_counts_every_copy_and_has_bytes_only_if_all_are_known(job):
    summary = gpufl.open(job).summary()
    assert summary["complete"]
    assert totals(summary) == {"HtoD": (5, 5 * MIB), "DtoD": (2, None), "unknown": (3, None)}
    assert summary["memsets"] == {"count": 2, "bytes": None, "total_ns": 2000}


def test_bytes_are_known_where_a_filter_leaves_the_unknown_ones_out(job):
    summary = gpufl.open(job).summary(start_ns=1500, end_ns=3000)
    assert totals(summary) == {"HtoD": (1, MIB), "DtoD": (1, MIB)}


def test_one_process_with_unknown_bytes_makes_the_jobs_unknown(tmp_path):
    job = write_job(tmp_path, Process(memcpys=COPIES[2:3]), Process(memcpys=COPIES[3:4]))
    assert totals(gpufl.open(job).summary()) == {"DtoD": (2, None)}


@pytest.mark.parametrize("count", [2**63 - 1, 2**64 - 1])
def test_a_row_with_an_impossible_number_of_copies_is_left_out(tmp_path, count):
    rows = {"kind": "HtoD", "bytes": 8, "start_ns": [10, 30], "end_ns": 40, "copies": [2, count]}
    summary = gpufl.open(write_job(tmp_path, Process(memcpys=rows))).summary()
    assert (summary["complete"], totals(summary)) == (False, {"HtoD": (2, 8)})


def test_the_tables_give_no_size_or_rate_from_a_partial_sum(job, capsys):
    assert main(["report", str(job)]) == main(["report", str(job), "--format", "markdown"]) == 0
    out = capsys.readouterr().out
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert {"memcpy HtoD 5 5.00 MiB 2.00 us 2,621.4 GB/s", "memcpy DtoD 2 - 2.00 us -"} <= set(
        lines
    )
    assert "| `memcpy HtoD` | 5 | 5.00 MiB | 2.00 us | 2,621.4 GB/s |" in lines
    assert "| `memcpy DtoD` | 2 | - | 2.00 us | - |" in lines
    assert out.count("did not give every size: memcpy DtoD; memcpy unknown; memset.") == 2


def test_exports_keep_unknown_bytes_null(job, tmp_path):
    for form in ("parquet", "csv", "chrome", "perfetto"):
        assert main(["export", str(job), "--format", form, "-o", str(tmp_path / form)]) == 0
    table = pq.read_table(tmp_path / "parquet" / "memcpys.parquet", columns=["bytes", "copies"])
    assert table.to_pylist()[-2:] == [{"bytes": None, "copies": 1}, {"bytes": None, "copies": 3}]
    *_, last = csv.DictReader((tmp_path / "csv" / "memcpys.csv").read_text().splitlines())
    assert (last["bytes"], last["copies"]) == ("", "3")
    assert b"copies" in (tmp_path / "perfetto").read_bytes()
    events = json.loads((tmp_path / "chrome").read_text())["traceEvents"]
    copies = [each["args"] for each in events if each.get("cat") == "gpu_memcpy"]
    assert [each.get("bytes") for each in copies] == [4 * MIB, MIB, MIB, None, None]
    assert [each.get("copies") for each in copies] == [4, None, None, None, 3]
    assert [each.get("memory bandwidth (GB/s)") for each in copies][3:] == [None, None]


def test_captures_with_unknown_bytes_can_be_compared(job):
    assert main(["diff", str(job), str(job), "--fail-above", "0"]) == 0


def pageable_findings(folder, *rows):
    """Of ten steps, each with a millisecond for each of these copies and then a short kernel."""
    copies, kernels = [], []
    for step in range(10):
        now = step * (len(rows) + 1) * 10**6
        for row in rows:
            copies.append(span(now, now := now + 10**6, source_memory="pageable", **row))
        kernels.append(kernel(now, now + 10**6, grid_x=1024))
    summary = gpufl.open(write_job(folder, Process(kernels=kernels, memcpys=copies))).summary()
    return [each["measures"] for each in summary["findings"] if each["kind"] == "pageable_copies"]


def test_the_rate_of_pageable_copies_is_of_those_whose_bytes_are_known(tmp_path):
    (found,) = pageable_findings(tmp_path, {"bytes": 8 * MIB, "copies": 4}, {})
    assert (found["copies"], found["bytes"], found["total_ns"]) == (40, 80 * MIB, 10**7)


def test_a_batch_of_small_pageable_copies_is_not_taken_for_a_large_one(tmp_path):
    assert pageable_findings(tmp_path, {"bytes": MIB, "copies": 1024}) == []
