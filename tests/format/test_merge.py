import json
import shutil

import pytest
from format.handmade import kernel, manifest, process, write, write_capture
from support.machine import RECORDED

import gpufl
from gpufl.format import file_reader
from gpufl.format.arrow_tables import ArrowTables
from gpufl.format.directory import read_directories
from gpufl.sections.summary import summarize


@pytest.fixture
def job(tmp_path):
    """Two launchers in one directory, each with two runs, and a file of neither."""
    folder = tmp_path / "job"
    for name, launch, rank in (("manifest.json", "z", 1), ("manifest-y.json", "y", 0)):
        files = [f"{launch}{run}.gpufl" for run in range(2)]
        for run, file in enumerate(files):
            write(
                folder / file, process(kernel(), launch=launch, host=launch, run=run, pid=9 - rank)
            )
        keys = {"launch": launch, "host": launch, "rank": rank, "world_size": 2, "windows": "w"}
        (folder / name).write_text(json.dumps(manifest(*files, command=[launch], **keys)))
    write(folder / "stray.gpufl", process(kernel(), host=None))
    return folder


def names(files):
    return [file.name.removesuffix(".gpufl") for file in files]


def test_each_launcher_has_its_own_runs_and_files(job):
    (job / "manifest-x.json.new").write_text("{")
    (job / "manifests.json").write_text("{")
    stored = read_directories([job])
    assert (stored.command, stored.unreadable) == (["z"], [])
    assert [
        (by.command, by.launch, by.host, by.rank, run.index, names(run.files))
        for run in stored.runs
        for by in [run.launcher]
    ] == [
        (["z"], "z", "z", 1, 0, ["z0"]),
        (["z"], "z", "z", 1, 1, ["z1"]),
        (["y"], "y", "y", 0, 0, ["y0"]),
        (["y"], "y", "y", 0, 1, ["y1"]),
    ]
    assert {(run.launcher.world_size, run.launcher.windows) for run in stored.runs} == {(2, "w")}
    assert names(stored.files) == ["stray", "y0", "z0", "y1", "z1"]


def test_one_launch_is_read_without_the_others_rows_or_troubles(job, monkeypatch):
    (job / "starting.gpufl").touch()
    bodies, read_body = [], file_reader._Reader.read_body
    monkeypatch.setattr(
        file_reader._Reader, "read_body", lambda *given: bodies.append(read_body(*given))
    )
    stored = read_directories([job], launch="y")
    assert (stored.command, names(stored.files), stored.unreadable) == (["y"], ["y0", "y1"], [])
    assert len(bodies) == len(stored.runs) == 2


def test_one_launch_still_reports_its_own_unreadable_file(job):
    (job / "y1.gpufl").write_bytes(b"")
    (why,) = read_directories([job], launch="y").unreadable
    assert "y1.gpufl" in why


def test_a_launch_may_be_in_only_one_directory_but_must_be_in_one(job):
    assert names(read_directories([RECORDED, job], launch="y").files) == ["y0", "y1"]
    with pytest.raises(gpufl.CaptureFormatError, match="nothing of launch x"):
        read_directories([job], launch="x")


def test_a_directory_or_its_copy_counts_once(folder):
    merged = read_directories([RECORDED, folder, folder / "." / ".." / folder.name])
    assert summarize(merged) == summarize(read_directories([RECORDED]))
    assert [names(run.files) for run in merged.runs] == [["run0"], ["run1"]]


@pytest.mark.parametrize("launch", [{}, {"launch": "L"}])
@pytest.mark.parametrize("order", [1, -1])
def test_a_copy_made_during_the_run_gives_way_to_the_finished_one(tmp_path, launch, order):
    chunks = process(kernel(), kernel(), **launch)
    running = [{"passes": ["kernel"], "started": True, "exit_status": None, "events": []}]
    early = write_capture(tmp_path / "early", chunks[:-2], runs=running, **launch)
    late = write_capture(tmp_path / "late", chunks, **launch)
    stored = read_directories([early, late][::order])
    (run,) = stored.runs
    assert (run.exit_status, run.files, ArrowTables(stored).table("kernels").num_rows) == (
        0,
        stored.files,
        2,
    )


def test_captures_with_equal_manifests_and_their_own_files_stay_apart(tmp_path):
    runs = [{"passes": ["kernel"], "started": True, "exit_status": None, "events": []}]
    folders = [
        write_capture(tmp_path / str(pid), process(kernel(), pid=pid), command=None, runs=runs)
        for pid in (2, 1)
    ]
    stored = read_directories(folders)
    assert [[file.metadata.pid for file in run.files] for run in stored.runs] == [[2], [1]]


def test_of_two_equal_files_the_one_that_the_manifest_names_is_kept(folder):
    shutil.copy(folder / "run0.gpufl", folder / "z.gpufl")
    assert names(read_directories([folder]).files) == ["run0", "run1"]


@pytest.mark.parametrize("name", ["missing", "."])
def test_every_path_must_be_a_capture(tmp_path, name):
    with pytest.raises(gpufl.CaptureFormatError, match="is not a capture"):
        read_directories([RECORDED, tmp_path / name])
