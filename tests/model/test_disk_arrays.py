"""An array on the disk acts as one in memory does, and a failing disk gets a clear message."""

import operator
import os
import pickle
import resource
import shutil
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import gpufl
from gpufl.engine.sorting import sorted_blocks, sorted_by_key, whole_key_blocks
from gpufl.model import blocks, disk_arrays
from gpufl.model.disk_arrays import DiskArray, long_zeros, scratch

DRAW = np.random.default_rng(0)
VALUES = np.sort(DRAW.integers(0, 300, 1000, np.uint32))
USES = [
    *map(operator.itemgetter, (7, -1, slice(990, 2000), slice(5, 900), slice(9, 3))),
    *map(operator.itemgetter, (slice(None, None, 7), slice(None, None, -1), VALUES > 40, [3, -3])),
    lambda a: a[100:][200:][[0, 5, -1]],
    lambda a: a[np.append(np.arange(400, 430), [0, -1])],
    lambda a: a[a % 3 == 0],
    lambda a: a[(VALUES > 40).tolist()],
    lambda a: a.take(a),
    lambda a: a.take(np.array([[-5, 2], [5000, 7]]), mode="clip"),
    lambda a: a.take(np.empty(0, np.intp)),
    lambda a: a.view(np.int32)[500:510],
    lambda a: np.searchsorted(a, np.arange(-1, 302)),
    lambda a: np.searchsorted(a[50:], 100, "right"),
    lambda a: a.astype(np.int64) - 2 * VALUES,
    lambda a: [a.min(), a.max(initial=999), a.sum(), (a > 298).any(), (a > 0).all()],
    lambda a: np.cumsum(a)[3:],
    lambda a: np.sort(~a)[:80],
    lambda a: pickle.loads(pickle.dumps(a))[:80],
]


@pytest.fixture(autouse=True)
def _short_limits(monkeypatch):
    monkeypatch.setattr(disk_arrays, "LONG_ROWS", 50)
    monkeypatch.setattr(disk_arrays, "ZONE_ROWS", 16)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 40)


def on_disk(values):
    array = long_zeros(len(values), values.dtype)
    array[:] = values
    assert array.file
    return array


@pytest.mark.parametrize("use", USES)
def test_reading_gives_what_memory_would(use):
    found, expected = np.asarray(use(on_disk(VALUES))), np.asarray(use(VALUES))
    assert (found.tolist(), found.dtype) == (expected.tolist(), expected.dtype)


def test_writing_gives_what_memory_would():
    scattered, arrays = DRAW.integers(-1000, 1000, 200), (on_disk(VALUES), VALUES.copy())
    for each in arrays:
        each[scattered] = np.arange(200)
        each[300:][:400] = 5
        each[-1] = 9
        each[VALUES > 290] = 7
        each += 1
    assert arrays[0].tolist() == arrays[1].tolist()


def test_a_slip_is_an_error_and_no_lost_write():
    array = on_disk(VALUES)
    with pytest.raises(ValueError, match="read-only"):
        array[10:20][0] = 1
    for index in (1000, np.array([0, 1000]), np.array([-1001])):
        with pytest.raises(IndexError):
            array[index]


@pytest.mark.parametrize("disorder", [0, 30, 5000])
def test_a_sort_keeps_equal_keys_in_order(disorder):
    keys = (np.arange(1000) + DRAW.integers(0, disorder + 1, 1000)) // 7
    found, rows = sorted_by_key(
        lambda at: (keys[at], np.arange(1000)[at]), blocks.blocks(1000), 1000
    )
    assert rows.tolist() == np.argsort(keys, kind="stable").tolist()
    distinct = [key for at in whole_key_blocks(found) for key in np.unique(found[at]).tolist()]
    assert distinct == np.unique(keys).tolist()


@pytest.mark.parametrize("disorder", [0, 100, 5000])
def test_sorted_blocks_follow_each_other_and_share_no_key(disorder):
    keys = (np.arange(1000)[::-1] + DRAW.integers(0, disorder + 1, 1000)) // 7
    parts = list(
        sorted_blocks(lambda at: (keys[at], np.arange(1000)[at]), blocks.blocks(1000), 1000)
    )
    assert [row for _, rows in parts for row in rows] == np.argsort(keys, kind="stable").tolist()
    assert [key for own, _ in parts for key in np.unique(own)] == np.unique(keys).tolist()


@pytest.fixture
def limit():
    before = {}

    def lower(kind, most):
        before[kind] = resource.getrlimit(kind)
        resource.setrlimit(kind, (most, before[kind][1]))

    yield lower
    for kind, limits in before.items():
        resource.setrlimit(kind, limits)


def test_a_full_disk_is_named_with_the_remedy(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(scratch, "scratch_folder", lambda: tmp_path)
    array = long_zeros(1 << 28, np.int8)
    limit(resource.RLIMIT_FSIZE, 1 << 27)
    with pytest.raises(gpufl.GpuflError, match=f"{tmp_path}: File too large. Set TMPDIR"):
        array[-3:] = 1
    assert not list(tmp_path.iterdir())


def test_without_a_folder_to_write_in_an_array_is_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "scratch_folder", lambda: tmp_path / "gone")
    assert long_zeros(100, np.int8).tolist() == [0] * 100


def test_arrays_that_would_fill_the_disk_are_in_memory(monkeypatch):
    monkeypatch.setattr(scratch, "_OPEN", type(scratch._OPEN)())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3 << 20))
    arrays = [long_zeros(1 << 20, np.int8) for _ in range(3)]
    assert list(map(type, arrays)) == [DiskArray, DiskArray, np.ndarray]


@pytest.mark.parametrize("kind", ["ext4", "tmpfs"])
def test_a_folder_in_memory_is_passed_over(tmp_path, monkeypatch, kind):
    mounts = [SimpleNamespace(mountpoint=str(tmp_path), fstype=kind)]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    assert (scratch.scratch_folder() == folder) == (kind == "ext4")


def test_very_many_arrays_leave_descriptors_for_other_files(limit):
    before = psutil.Process().num_fds()
    limit(resource.RLIMIT_NOFILE, most := 2 * before + 40)
    arrays = [long_zeros(100, np.int8) for _ in range(most)]
    assert {type(each) for each in arrays} == {DiskArray, np.ndarray}
    os.close(os.open(os.devnull, os.O_RDONLY))
    arrays.clear()
    assert psutil.Process().num_fds() <= before


def test_a_program_that_is_short_of_descriptors_keeps_them(limit):
    limit(resource.RLIMIT_NOFILE, psutil.Process().num_fds() + 30)
    taken = [os.open(os.devnull, os.O_RDONLY) for _ in range(25)]
    try:
        arrays = [long_zeros(100, np.int8) for _ in range(3)]
    finally:
        for each in taken:
            os.close(each)
    assert {type(each) for each in arrays} == {np.ndarray}
