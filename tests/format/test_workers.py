"""A large job is read by forked workers, and its rows stay on the disk."""

import errno
import os
import shutil
import tracemalloc

import numpy as np
import pytest
from format.handmade import CLOSE, encode, kernel, part, process, write, write_capture
from support.made_up import Process, write_job
from support.random_jobs import SELECTIONS, random_job
from support.timeline_rows import T0, filtered

import gpufl
from gpufl.format import directory
from gpufl.format.arrow_tables import ArrowTables
from gpufl.format.chunks import NOTE, PREAMBLE
from gpufl.format.decoding import kept_tables
from gpufl.format.directory import read_directories
from gpufl.sections.summary import summarize

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")


@pytest.fixture
def in_workers(monkeypatch):
    def read(folder, workers=3, decoded_once=False):
        monkeypatch.setattr(kept_tables, "_MOST_BYTES", 1 << 30 if decoded_once else -1)
        monkeypatch.setattr(directory, "_WORTH_WORKERS_BYTES", 0)
        monkeypatch.setattr(directory, "cores", lambda: workers)
        return read_directories([folder], in_workers=True)

    return read


def outcome(stored, selection):
    try:
        return filtered(stored, **selection)
    except gpufl.UsageError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(6))
def test_workers_give_the_same_summary(tmp_path, in_workers, seed):
    folder = write_job(tmp_path, *random_job(seed), *random_job(seed + 100))
    held, left = (
        read_directories([folder]),
        in_workers(folder, 2 if seed else 3, decoded_once=seed % 2),
    )
    assert not any(file.tables for file in left.files)
    for selection in SELECTIONS:
        assert outcome(left, selection) == outcome(held, selection)
    assert ArrowTables(left).table("kernels") == ArrowTables(held).table("kernels")


def test_memory_does_not_grow_with_the_ranks(tmp_path, in_workers):
    start = T0 + 10 * np.arange(20_000)
    kernels = {"symbol": "k", "start_ns": start, "end_ns": start + 5}

    def peak(ranks):
        processes = (Process(kernels=kernels, rank=rank) for rank in range(ranks))
        folder = write_job(tmp_path / str(ranks), *processes)
        tracemalloc.start()
        summary = summarize(in_workers(folder, workers=1, decoded_once=True))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert summary["kernels"][0]["launches"] == ranks * len(start)
        return most

    assert peak(24) < 1.3 * peak(3)


def test_rows_that_arrive_between_the_two_reads_are_left_out(tmp_path, in_workers):
    stored = in_workers(write_capture(tmp_path, process(kernel())[:-1]))
    with open(tmp_path / "a.gpufl", "ab") as file:
        file.write(encode([kernel(20), CLOSE])[PREAMBLE.size :])
    summary = summarize(stored)
    assert (summary["kernels"][0]["launches"], summary["processes"][0]["end"]) == (1, "unfinished")


def test_the_parts_of_a_running_writer_may_vanish_after_the_first_read(tmp_path, in_workers):
    write(tmp_path / "a.gpufl.0", part(0, 0, kernel()))
    stored = in_workers(write_capture(tmp_path, process(parts=True)[:-1]))
    (tmp_path / "a.gpufl.0").unlink()
    assert summarize(stored)["kernels"][0]["launches"] == 1


@pytest.mark.parametrize("name", ["a.gpufl", "a.gpufl.0"])
def test_a_file_that_changes_between_the_two_reads_is_refused(tmp_path, in_workers, name):
    def files(start):
        totals = (NOTE, {"note": "parts", "count": 1, "records": 1})
        main = process(totals, kernel(start), parts=True)
        return {"a.gpufl": main, "a.gpufl.0": part(0, 0, kernel(start))}

    for each, chunks in files(10).items():
        write(tmp_path / each, chunks)
    stored = in_workers(tmp_path)
    write(tmp_path / name, files(20)[name])
    with pytest.raises(gpufl.CaptureFormatError, match="changed while it was read"):
        summarize(stored)


def test_a_small_file_is_decoded_only_once(tmp_path, in_workers):
    stored = in_workers(write_capture(tmp_path, process(kernel())), decoded_once=True)
    (tmp_path / "a.gpufl").unlink()
    assert summarize(stored)["kernels"][0]["launches"] == 1


@pytest.mark.parametrize("failing", ["tempfile.TemporaryFile", "os.pwrite"])
def test_without_room_for_its_tables_a_file_is_decoded_again(
    tmp_path, in_workers, monkeypatch, failing
):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = write_capture(tmp_path, process(kernel()))
    monkeypatch.setattr(failing, fail)
    assert summarize(in_workers(folder, decoded_once=True))["kernels"][0]["launches"] == 1


def test_decoded_tables_never_fill_the_disk(tmp_path, in_workers, monkeypatch):
    folder = write_capture(tmp_path, process(kernel()))
    usage = shutil.disk_usage(tmp_path)._replace(free=1 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert not in_workers(folder, decoded_once=True).files[0].slot


def test_a_worker_reports_a_damaged_file_and_refuses_a_newer_one(folder, in_workers):
    (folder / "empty.gpufl").touch()
    assert in_workers(folder).unreadable == read_directories([folder]).unreadable != []
    write(folder / "newer.gpufl", process(), version=3)
    with pytest.raises(gpufl.CaptureFormatError, match=r"newer.gpufl has format version 3"):
        in_workers(folder)


def test_an_opened_capture_forks_nothing_and_outlives_its_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "_WORTH_WORKERS_BYTES", 0)
    monkeypatch.delattr(os, "fork")
    capture = gpufl.open(write_job(tmp_path / "job", *random_job(0), *random_job(1)))
    shutil.rmtree(tmp_path / "job")
    launches = sum(each["launches"] for each in capture.summary()["kernels"])
    assert launches == capture.kernels.num_rows > 0
