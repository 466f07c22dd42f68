"""A long capture's rows are kept on the disk, which changes no summary and bounds the memory."""

import tracemalloc
from functools import partial
from pathlib import Path

import psutil
import pytest
from support.made_up import write_job
from support.random_jobs import random_job
from support.timeline_rows import filtered

from benchmarks.simulated.captures import storm, training, write_capture
from gpufl.engine import process_view, value_counts
from gpufl.engine.selection import select
from gpufl.engine.steps import finding
from gpufl.format.decoding import chunk_reader, decoder
from gpufl.format.directory import read_directories
from gpufl.model import blocks, disk_arrays
from gpufl.model.disk_arrays.scratch import scratch_folder
from gpufl.model.selection import Selection
from gpufl.sections import summary

RECORDED = Path(__file__).parents[1] / "recorded"
FEW, MANY = 60_000, 260_000


def keep_on_disk(monkeypatch, rows):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", rows)
    monkeypatch.setattr(disk_arrays, "LONG_ROWS", rows)
    monkeypatch.setattr(disk_arrays, "ZONE_ROWS", rows // 2)


@pytest.mark.parametrize(
    ("name", "selection"),
    [
        (3, {}),
        (1, {"start_ns": 300_000, "end_ns": 9_000_000}),
        (9, {"range": "inner"}),
        (1, {"steps": "1-2"}),
        ("finetune-ops", {"start_ns": 1}),
        ("transformer-nvtx", {}),
    ],
)
def test_the_disk_changes_no_summary(tmp_path, monkeypatch, name, selection):
    folder = RECORDED / name if isinstance(name, str) else write_job(tmp_path, *random_job(name))
    in_memory = read_directories([folder])
    expected = filtered(in_memory, **selection)
    keep_on_disk(monkeypatch, max(f.row_counts.get("kernels", 0) for f in in_memory.files) // 4)
    on_disk = read_directories([folder])
    starts = (rows.start for file in on_disk.files for rows in file.tables.values())
    assert any(isinstance(each, disk_arrays.DiskArray) for each in starts)
    assert filtered(on_disk, **selection) == expected


def mapped_bytes():
    """Whatever reads a whole array at once does so through the mapping of its file."""
    folder = str(scratch_folder())
    maps = psutil.Process().memory_maps()
    return sum(each.rss for each in maps if each.path.startswith(f"{folder}/#"))


@pytest.mark.parametrize(
    ("job", "selection"),
    [
        (partial(training, rank=0), {"range": "forward"}),
        (partial(training, in_graph=True), {}),
        (storm, {}),
    ],
    ids=["training", "graph", "storm"],
)
def test_memory_does_not_grow_with_the_kernels(tmp_path, monkeypatch, job, selection):
    keep_on_disk(monkeypatch, 1 << 15)
    for module, limit, value in (
        (decoder, "_MOST_PENDING_BYTES", 1 << 18),
        (chunk_reader, "_MOST_READ_BYTES", 1 << 18),
        (value_counts, "_MOST_COUNTERS", 1 << 16),
        (process_view, "MOST_MEASURED_STEPS", 1 << 10),
        (finding, "STRETCHES", (1 << 13,)),
        (summary, "_JUDGED_LAUNCHES", 1000),
        (blocks, "_MOST_THREADS", 1),
        (blocks, "_ITEMS_IN_A_TURN", 1),
    ):
        monkeypatch.setattr(module, limit, value)
    peaks = []
    for kernels in (FEW, MANY):
        write_capture(folder := tmp_path / str(kernels), {None: job(kernels)})
        tracemalloc.start()
        try:
            view = select(read_directories([folder]), Selection(**selection))
            summary.summarize(view)
            peaks.append(tracemalloc.get_traced_memory()[1] + mapped_bytes())
        finally:
            tracemalloc.stop()
        assert len(view.process(0).rows["kernels"]) == kernels
    assert peaks[1] - peaks[0] < 4 * (MANY - FEW)
