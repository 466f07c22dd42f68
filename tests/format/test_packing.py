import copy
import struct
import tracemalloc

import numpy as np
import pytest
from format.handmade import (
    PACKED,
    TABLES,
    column,
    gaps,
    header,
    in_format_2,
    kernel,
    pieces,
    process,
    report,
    row,
    write_capture,
)
from support.made_up import Process, write_job
from support.random_jobs import random_job

import gpufl
from gpufl.format.chunks import STRING
from gpufl.format.decoding import decoder
from gpufl.model import blocks

KERNELS = {**TABLES["kernels"], "packed": PACKED["kernels"]}
TIMED = ("kernels", "memcpys", "memsets", "host_calls", "ranges")


def together(*rows):
    """As one chunk."""
    return rows[0][0], b"".join(payload for _, payload in rows)


def tables(folder):
    capture = gpufl.open(folder)
    return {name: getattr(capture, name).to_pylist() for name in TIMED}


def in_both_formats(tmp_path, chunks, packed=PACKED):
    plain = write_capture(tmp_path / "plain", chunks)
    return plain, write_capture(tmp_path / "packed", in_format_2(chunks, packed), version=2)


@pytest.mark.parametrize("seed", range(4))
def test_a_job_reads_alike_in_both_formats(tmp_path, monkeypatch, seed):
    plain = write_job(tmp_path / "plain", *random_job(seed), version=1)
    expected = tables(plain), report(plain)
    monkeypatch.setattr("gpufl.format.writing.capture.MAX_CHUNK_ROWS", 7)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 30)
    monkeypatch.setattr(decoder, "_MOST_PENDING_BYTES", 20_000)
    packed = write_job(tmp_path / "packed", *random_job(seed))
    assert (tables(packed), report(packed)) == expected


@pytest.mark.parametrize("spread", [0, 255, 256, 2**16, 2**31 - 1, 2**32, 2**61])
def test_a_column_of_any_width_keeps_its_values(tmp_path, spread):
    rows = [
        {"start_ns": 9, "end_ns": 10, "graph_node_id": 5},
        {"start_ns": 9 + spread, "end_ns": 10 + 2 * spread, "graph_node_id": 5 + spread},
    ]
    chunks = process(together(*(row("kernels", **each) for each in rows)), kernel(graph_node_id=1))
    capture = gpufl.open(write_capture(tmp_path, in_format_2(chunks), version=2))
    assert capture.kernels.select(list(rows[0])).to_pylist()[:2] == rows


@pytest.mark.parametrize(
    "fields",
    [
        [{"name": "start_ns"}],
        [{"name": "end_ns"}, {"name": "start_ns", "minus": "end_ns"}],
        [{"name": "grid_x"}, {"name": "symbol"}, {"name": "registers", "minus": "grid_x"}],
    ],
)
def test_a_writer_may_pack_any_fields(tmp_path, fields):
    rows = [kernel(10 * n, symbol=n % 2, grid_x=n % 3, registers=n % 2) for n in range(1, 9)]
    chunks = process((STRING, b"other"), together(*rows[:5]), together(*rows[5:]))
    plain, packed = in_both_formats(tmp_path, chunks, {"kernels": fields})
    assert (tables(packed), report(packed)) == (tables(plain), report(plain))


@pytest.mark.parametrize(
    "odd",
    [
        kernel(20, end_ns=0),
        kernel(20, end_ns=19),
        kernel(0, end_ns=5),
        kernel(20, end_ns=2**63),
        kernel(2**63, end_ns=1),
        kernel(20, symbol=9),
    ],
    ids=range(6),
)
def test_an_odd_row_fares_as_when_it_is_not_packed(tmp_path, odd):
    plain, packed = in_both_formats(tmp_path, process(together(kernel(10), odd, kernel(30))))
    assert (tables(packed), gaps(packed)) == (tables(plain), gaps(plain))


def spoiled(**changes):
    whole = pieces(KERNELS, together(kernel(10), kernel(20, grid_x=2), kernel(30))[1])
    return b"".join({**whole, **changes}.values())


MALFORMED = {
    "empty": b"",
    "half of the counts": b"\1\0\0\0",
    "no rows": spoiled(counts=struct.pack("<II", 0, 2)),
    "no templates": spoiled(counts=struct.pack("<II", 3, 0), templates=b""),
    "more templates than rows": spoiled(
        counts=struct.pack("<II", 3, 4), templates=bytes(4 * KERNELS["row_bytes"])
    ),
    "more rows than bytes": spoiled(
        counts=struct.pack("<II", 1000, 2), numbers=column([0]), start_ns=column([5])
    ),
    "too many rows": spoiled(
        counts=struct.pack("<II", 2**16 + 1, 2),
        numbers=column([0] * (2**16 + 1), least_width=1),
        start_ns=column([5]),
    ),
    "short templates": spoiled(templates=b"x"),
    "a missing template": spoiled(numbers=column([0, 2, 0])),
    "a missing template among many rows": spoiled(
        counts=struct.pack("<II", 500, 2), numbers=column([0] * 499 + [2]), start_ns=column([5])
    ),
    "a base past the templates": spoiled(numbers=column([2, 2, 2])),
    "a template number that wraps": spoiled(numbers=struct.pack("<QB3B", 2**64 - 1, 1, 1, 1, 1)),
    "a width of three": spoiled(start_ns=struct.pack("<QB", 5, 3) + bytes(9)),
    "a missing column": spoiled(graph_node_id=b""),
    "a short column": spoiled(graph_node_id=column([1, 2, 3])[:-1]),
    "bytes left over": spoiled(extra=b"\0"),
}


def with_payload(folder, payload):
    chunks = in_format_2(process(kernel(1), kernel(2)))
    chunks.insert(-2, (KERNELS["id"], payload))
    return write_capture(folder, chunks, version=2)


def test_the_chunk_that_the_tests_spoil_is_sound(tmp_path):
    summary = report(with_payload(tmp_path, spoiled()))
    assert (summary["complete"], summary["kernels"][0]["launches"]) == (True, 5)


@pytest.mark.parametrize("case", MALFORMED)
def test_reading_stops_at_a_malformed_chunk(tmp_path, case):
    assert "could not be read" in gaps(with_payload(tmp_path, MALFORMED[case]))
    assert gpufl.open(tmp_path).kernels["start_ns"].to_pylist() == [1]


@pytest.mark.parametrize(
    "fields",
    [
        [{"name": "start_ns"}, {"name": "start_ns"}],
        [{"name": "end_ns", "minus": "start_ns"}, {"name": "start_ns"}],
        [{"name": "end_ns", "minus": "end_ns"}],
        [*PACKED["kernels"], {"name": "stream", "minus": "end_ns"}],
    ],
)
def test_a_file_with_impossible_packed_fields_is_left_out(tmp_path, fields):
    chunks = in_format_2(process(), {"kernels": fields})
    assert "packed field" in gaps(write_capture(tmp_path, chunks, version=2))


def test_unknown_packed_fields_and_tables_are_skipped(tmp_path):
    chunks = in_format_2(process(together(kernel(10), kernel(20))))
    described = copy.deepcopy(chunks[0][1]["tables"])
    next(f for f in described["kernels"]["fields"] if f["name"] == "correlation_id")["name"] = "new"
    described["kernels"]["packed"][2]["name"] = "new"
    described["future"] = {"id": 99, "row_bytes": 1, "fields": [], "packed": [{"name": "x"}]}
    future = (99, struct.pack("<IIB", 1, 1, 0) + column([0]) + column([7]))
    write_capture(tmp_path, [header(tables=described), future, *chunks[1:]], version=2)
    kernels = gpufl.open(tmp_path).kernels.select(["start_ns", "correlation_id"]).to_pydict()
    assert report(tmp_path)["complete"]
    assert kernels == {"start_ns": [10, 20], "correlation_id": [None, None]}


def test_a_small_file_cannot_stand_for_huge_memory(tmp_path):
    """At their full width these rows take 4 GiB, and their empty columns half of one."""
    rows, unknown = 2**16, [{"name": f"x{n}"} for n in range(1000)]
    fields = [*PACKED["kernels"], {"name": "grid_x"}, *unknown]
    wide = {**KERNELS, "row_bytes": 2**16, "packed": fields}
    payload = struct.pack("<II", rows, 1) + bytes(2**16) + column([0])
    payload += column([5]) * len(fields)
    chunks = process((wide["id"], payload), tables={**TABLES, "kernels": wide})
    write_capture(tmp_path, chunks, version=2)
    tracemalloc.start()
    capture = gpufl.open(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20
    assert np.array_equal(capture.kernels["end_ns"], np.full(rows, 10))


def test_later_chunks_may_need_wider_columns_than_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(decoder, "_MOST_PENDING_BYTES", 0)
    rows = [{"end_ns": 15, "graph_node_id": None}] * 40 + [{"end_ns": 2**40, "graph_node_id": 3}]
    chunks = process(
        *(kernel(10, **{key: value or 0 for key, value in each.items()}) for each in rows)
    )
    capture = gpufl.open(write_capture(tmp_path, in_format_2(chunks), version=2))
    assert capture.kernels.select(list(rows[0])).to_pylist() == rows


def test_a_file_may_have_more_templates_than_a_chunk_can(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 30_000)
    sizes = np.arange(1, 70_001)
    capture = gpufl.open(
        write_job(tmp_path, Process(memsets={"bytes": sizes, "start_ns": 1, "end_ns": 2}))
    )
    assert np.array_equal(capture.memsets["bytes"], sizes)
