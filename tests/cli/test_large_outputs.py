"""The page, the tables and `diff` work on pieces of a capture, which no output may show."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support.made_up import write_job
from support.random_jobs import random_job

from gpufl.cli import main
from gpufl.engine.profiles import job
from gpufl.exporters import table_files
from gpufl.format import directory
from gpufl.model import blocks, disk_arrays
from gpufl.reporters.html import timeline_data
from gpufl.tools.diff import launches, measurement

RECORDED = Path(__file__).parents[1] / "recorded"


def outputs(folder, capture, flags):
    folder.mkdir()
    commands = {
        "page.html": ["report", capture],
        "diff.json": ["diff", capture, capture],
        "parquet": ["export", capture, "--format", "parquet"],
        "csv": ["export", capture, "--format", "csv"],
    }
    for name, words in commands.items():
        assert main([*map(str, words), *flags, "-o", str(folder / name)]) == 0
    return {
        path.name: pq.read_table(path) if path.suffix == ".parquet" else path.read_bytes()
        for path in folder.rglob("*.*")
    }


@pytest.mark.parametrize(
    ("name", "flags", "rows"),
    [
        ("random", [], 40),
        ("random", ["--from", "300us"], 40),
        ("nccl-grid", ["--rank", "0-2"], 300),
    ],
)
def test_the_size_of_the_pieces_changes_no_output(tmp_path, monkeypatch, name, flags, rows):
    capture = write_job(tmp_path / name, *random_job(1)) if name == "random" else RECORDED / name
    monkeypatch.setattr(timeline_data, "MOST_SLICES", 5 * rows)
    expected = outputs(tmp_path / "whole", capture, flags)
    assert "are merged into blocks" in expected["page.html"].decode()
    for module, limit, value in (
        (blocks, "BLOCK_ROWS", rows),
        (disk_arrays, "LONG_ROWS", rows + 5),
        (launches, "_SORTED_TOGETHER", 2 * rows),
        (table_files, "_BATCH_ROWS", rows - 5),
        (job, "_FEW_FRAMES", 0),
        (measurement, "_FEW_PROCESSES", 0),
        (directory, "_WORTH_WORKERS_BYTES", 0),
    ):
        monkeypatch.setattr(module, limit, value)
    assert outputs(tmp_path / "pieces", capture, flags) == expected


def test_equal_parts_of_an_explanation_keep_their_order(tmp_path, monkeypatch):
    capture, found = str(RECORDED / "steady-1"), []
    for rows in (blocks.BLOCK_ROWS, 40):
        monkeypatch.setattr(blocks, "BLOCK_ROWS", rows)
        assert main(["diff", capture, capture, "-o", str(tmp_path / "diff.json")]) == 0
        found.append((tmp_path / "diff.json").read_text())
    assert found[0] == found[1]
