"""Storing cubins beside slow disks, unloads and limits. Every stand-in cubin has one checksum."""

import pytest
from support.machine import ONE_KERNEL

from gpufl.errors import CaptureFormatError
from gpufl.format.cubins import StoredCubins, cubin_name

CRC = 0xF468E1DC
UNLOAD_FOUR = """
    start(); open("stall", "w").close()
    for name in "abcd":
        launch(name, ms=5); sync(); unload(name)
    os.remove("stall")
"""


@pytest.fixture
def disk(fakes):
    return {"LD_PRELOAD": fakes / "disk" / "libdisk.so", "FAKE_STALL": "stall"}


def stored(result):
    images = [file.read_bytes() for file in (result.path / "cubins").iterdir()]
    return {name for name in "abcdk" for image in images if f".text.{name}\0".encode() in image}


def test_a_cubin_that_is_unloaded_before_its_turn_is_stored_intact(machine, disk):
    result = machine.launch(UNLOAD_FOUR, "--pass", "pcsampling", **disk).whole()
    assert (stored(result), result.warnings) == (set("abcd"), "")


def test_unloaded_cubins_stay_within_the_memory_cap(machine, disk):
    options = ["--pass", "pcsampling", "--max-memory", "32M"]
    result = machine.launch(UNLOAD_FOUR, *options, FAKE_CUBIN_BYTES=3 << 20, **disk).whole()
    assert 0 < len(stored(result)) <= 2  # one on its way, and one in 4 MiB
    assert "they would pass the memory cap" in result.warnings
    assert set(result.column("samples")) == set("abcd")


def test_cubins_count_towards_max_size(machine):
    program = "start(); [launch(name, ms=5) for name in 'abcd']; sync()"
    options = ["--pass", "pcsampling", "--max-size", "1M"]
    result = machine.launch(program, *options, FAKE_CUBIN_BYTES=100 << 10).whole()
    assert stored(result) == set("ab")
    assert "a quarter of --max-size" in result.warnings


def test_a_full_disk_leaves_no_half_written_cubin(machine, disk):
    faults = {"FAKE_CUBIN_BYTES": 1 << 20, "FAKE_DISK_BYTES": 200_000, **disk}
    result = machine.launch(ONE_KERNEL, "--pass", "sass", **faults).ok()
    assert list((result.path / "cubins").iterdir()) == []
    assert "No space left on device" in result.warnings


def test_a_checksum_that_fails_costs_only_the_cubin(machine):
    result = machine.launch(ONE_KERNEL, "--pass", "sass", FAKE_FAIL="cuptiGetCubinCrc=1").whole()
    assert result.column("sass_launches") == {"k": 1}
    assert "their cubins were not stored" in result.warnings


def shelf(folder, *images):
    (folder / "cubins").mkdir()
    for image in images:
        (folder / "cubins" / cubin_name(CRC, image)).write_bytes(image)
    return StoredCubins([folder])


def test_cubins_with_one_checksum_are_told_apart_by_symbol_or_refused(tmp_path):
    cubins = shelf(tmp_path, b".text.a\0", b".text.ab\0 first", b".text.ab\0 second")
    assert cubins.find(CRC | 7 << 32, "a") == b".text.a\0"
    assert (cubins.find(CRC, "b"), cubins.find(1, "a")) == (None, None)
    with pytest.raises(CaptureFormatError, match="cannot be told apart"):
        cubins.find(CRC, "ab")


def test_a_changed_cubin_is_refused(tmp_path):
    cubins = shelf(tmp_path, b".text.a\0")
    next((tmp_path / "cubins").iterdir()).write_bytes(b".text.a\0!")
    with pytest.raises(CaptureFormatError, match="is damaged"):
        cubins.find(CRC, "a")
