"""A trace is made a window of slices at a time, which shows only in the memory that it takes."""

import importlib
import json
import tracemalloc
from collections import Counter

import pytest
from support.machine import ROOT
from support.made_up import write_job
from support.random_jobs import random_job

from benchmarks.simulated.captures import training, training_stacks, write_capture
from gpufl.cli import main
from gpufl.exporters.export import Export
from gpufl.exporters.traces import pieces, slices
from gpufl.format import directory
from gpufl.model import blocks, disk_arrays

RECORDED = ROOT / "tests" / "recorded"


def use_small_pieces(monkeypatch, rows):
    for module, limit, value in (
        (blocks, "BLOCK_ROWS", rows),
        (disk_arrays, "LONG_ROWS", rows + 5),
        (slices, "_WINDOW_SLICES", rows - 7),
        (slices, "_WINDOW_ARROWS", rows // 2),
        (pieces, "_RUN_BYTES", 50 * rows),
    ):
        monkeypatch.setattr(module, limit, value)


def shown(timeline):
    def told(each):
        row, outer = each.row, each.inside and each.inside.times
        return each.name, each.times, json.dumps(each.args, sort_keys=True), row, outer, *each.stack

    return (
        Counter(map(told, timeline.slices + timeline.steps)),
        Counter((told(tail), told(head)) for tail, head in timeline.arrows),
        len({each.track for each in timeline.slices}),
        timeline.counters,
    )


@pytest.mark.parametrize(
    ("name", "flags", "rows"),
    [
        ("random", [], 40),
        ("random", ["--from", "300us"], 40),
        ("nccl-grid", ["--rank", "0-1"], 300),
    ],
)
def test_the_size_of_the_windows_changes_nothing(tmp_path, monkeypatch, trace, name, flags, rows):
    capture = write_job(tmp_path / name, *random_job(1)) if name == "random" else RECORDED / name
    expected = shown(trace(capture, *flags))
    assert expected[0].total() > 3 * rows
    assert expected[1]
    use_small_pieces(monkeypatch, rows)
    monkeypatch.setattr(directory, "_WORTH_WORKERS_BYTES", 0)
    assert shown(trace(capture, *flags)) == expected


@pytest.mark.parametrize(("form", "in_graph"), [("chrome", False), ("perfetto", True)])
def test_memory_does_not_grow_with_the_capture(tmp_path, monkeypatch, form, in_graph):
    use_small_pieces(monkeypatch, 4000)
    monkeypatch.setattr(pieces, "_ahead", lambda items, _: items)  # Then the peak is repeatable.
    monkeypatch.setattr("gpufl.engine.timeline.steps._batches", lambda _: ())
    plan, stacks = Export.plan, training_stacks(2000)

    def from_here_on(*arguments):
        tracemalloc.start()
        return plan(*arguments)

    def peak_bytes(kernels):
        folder = tmp_path / str(kernels)
        write_capture(folder, {None: training(kernels, None, in_graph, stacks)}, stacks)
        try:
            assert main(["export", str(folder), "--format", form, "-o", "/dev/null"]) == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    importlib.import_module(f"gpufl.exporters.traces.{form}")
    monkeypatch.setattr(Export, "plan", from_here_on)
    assert peak_bytes(100_000) - peak_bytes(20_000) < 6 * 80_000
