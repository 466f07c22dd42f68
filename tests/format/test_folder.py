import os
import tracemalloc

import pytest
from format.handmade import gaps, report
from support.machine import RECORDED

import gpufl
from gpufl.format import directory

NAMES = ["run0.gpufl", "manifest.json"]


@pytest.mark.parametrize("name", NAMES)
def test_a_link_out_of_the_directory_is_not_followed(folder, name):
    (folder / name).rename(folder.parent / name)
    (folder / name).symlink_to(f"../{name}")
    assert "leads out of the capture" in gaps(folder)


def test_links_to_and_within_the_directory_are_followed(folder):
    (folder / "run0.gpufl").rename(folder / "data")
    (folder / "run0.gpufl").symlink_to("data")
    (folder.parent / "latest").symlink_to(folder)
    assert report(folder.parent / "latest") == report(RECORDED)


@pytest.mark.parametrize("target", ["loop.gpufl", "nothing"])
def test_a_link_to_no_file_is_reported(folder, target):
    (folder / "loop.gpufl").symlink_to(target)
    assert "loop.gpufl" in gaps(folder)


@pytest.mark.parametrize("name", NAMES)
def test_a_fifo_is_not_waited_for(folder, name):
    (folder / name).unlink()
    os.mkfifo(folder / name)
    assert "not a regular file" in gaps(folder)


@pytest.mark.parametrize("name", [*NAMES, "junk.gpufl"])
def test_a_huge_sparse_file_is_not_loaded(folder, name):
    with open(folder / name, "ab") as file:
        file.truncate(1 << 36)
    tracemalloc.start()
    directory.read_directories([folder])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    assert name in gaps(folder)


def test_a_file_that_vanishes_after_the_listing_is_reported(folder, monkeypatch):
    names = directory.list_names(folder)
    monkeypatch.setattr(directory, "list_names", lambda path: names)
    (folder / "run1.gpufl").unlink()
    assert "run1.gpufl: No such file" in gaps(folder)


def test_a_name_that_is_not_utf8_is_escaped_in_warnings(folder):
    (folder / os.fsdecode(b"\xff\x1b.gpufl")).touch()
    assert b"\\xff\x1b.gpufl is empty" in gaps(folder).encode()


@pytest.mark.parametrize("path", ["a\0b", "\ud800", "x" * 5000], ids=["nul", "surrogate", "long"])
def test_an_impossible_path_is_no_capture(path):
    with pytest.raises(gpufl.CaptureFormatError, match="is not a capture"):
        gpufl.open(path)


@pytest.mark.parametrize(
    "environment",
    [{"LC_ALL": "C", "PYTHONUTF8": "0", "NO_COLOR": "1"}, {"LC_ALL": "C.UTF-8"}],
    ids=["ascii", "utf8"],
)
def test_a_read_only_capture_opens_under_any_name_and_locale(machine, folder, environment):
    moved = folder.rename(folder.with_name(os.fsdecode("größe [b] *".encode() + b"\xff")))
    for path in [*moved.iterdir(), moved]:
        path.chmod(0o500)
    text = machine.gpufl("report", moved, **environment).ok().out
    assert text.startswith("Capture complete")
    assert "\x1b" not in text
