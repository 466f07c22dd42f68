"""Source files that recording keeps with the capture."""

import json
import os
import shutil
import signal
import time

import pytest
from support.compiled import (
    SCALE_LINE,
    SOURCE,
    capture_of,
    compile_cubin,
    listings,
    offset_of,
    sample,
)
from support.machine import ROOT, eventually

import gpufl
from gpufl.cli import main
from gpufl.source import kept_sources
from gpufl.source.cubin import Cubin
from gpufl.source.kept_sources import SourceKeeper, copy_name
from gpufl.source.line_table import LineTable
from gpufl.source.outline import outline_of

HOT = "  v = v * 2.5f;"
EDITED = SOURCE.replace("2.5", "9.5")  # It has the same size.


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A file that lies outside the working directory of the reports."""
    for name in ("remote", "laptop"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "laptop")
    (path := tmp_path / "remote" / "k.cu").write_text(SOURCE)
    os.utime(path, (time.time() - 60,) * 2)
    return path


@pytest.fixture
def record(tmp_path, cubin):
    offset = offset_of(cubin, "gather", r"FMUL.*2\.5")

    def run(image, name="capture"):
        capture_of(tmp_path / name, [image], [sample(image, "gather", offset, 1)])
        SourceKeeper(tmp_path / name).keep_new()
        return tmp_path / name

    return run


def shown(*captures, source_dirs=()):
    """Return the hot line's text and the listing's note. Neither needs the slow nvdisasm."""
    stored = gpufl.open(*captures, source_dirs=source_dirs)._stored
    (listing,) = listings(stored, ["gather"], disassemble=False)
    (line,) = (each for each in listing["files"][0]["lines"] if each["samples"])
    assert line["line"] == SCALE_LINE
    return line["text"], listing["note"] or ""


def kept(capture):
    return [file.read_text() for file in capture.glob("sources/*.txt")]


def test_a_copied_capture_shows_what_was_compiled_after_an_edit(source, record, tmp_path):
    capture = shutil.copytree(record(compile_cubin(SOURCE, source)), tmp_path / "laptop" / "run")
    source.write_text(EDITED)
    assert shown(capture) == shown(capture, source_dirs=[source.parent]) == (HOT, "")
    (file,) = (capture / "sources").iterdir()
    assert [each.stat().st_mode & 0o777 for each in (file.parent, file)] == [0o700, 0o600]


@pytest.mark.parametrize("edited", [EDITED, "\n" + SOURCE])
def test_a_file_edited_before_recording_is_shown_nowhere(source, record, tmp_path, edited):
    image = compile_cubin(SOURCE, source)
    source.write_text(edited)
    capture = record(image)
    assert kept(capture) == []
    text, note = shown(capture)
    assert text is None
    assert "had changed since it was compiled" in note
    copy = shutil.copy(source, tmp_path / "laptop")
    for folder in ("remote", "laptop"):
        assert shown(capture, source_dirs=[tmp_path / folder])[0] is None
    (tmp_path / copy).write_text(SOURCE)
    assert shown(capture, source_dirs=[tmp_path / "laptop"]) == (HOT, "")


def test_each_build_of_a_file_has_its_own_text(source, record):
    first = record(compile_cubin(SOURCE, source))
    source.write_text(EDITED)
    second = record(compile_cubin(EDITED, source), "second")
    shutil.copytree(first / "sources", second / "sources", dirs_exist_ok=True)
    assert shown(second) == (HOT.replace("2.5", "9.5"), "")


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("id_rsa", lambda path: path.write_text("private\n" * 40)),
        (".env", lambda path: path.write_text("private\n" * 40)),
        ("a.cu", lambda path: path.write_bytes(b"private\0" * 40)),
        ("a.cu", lambda path: path.symlink_to(shutil.copy(__file__, path.with_name("notes")))),
        ("a.cu", os.mkfifo),
    ],
)
def test_a_line_directive_gets_nothing_but_source_copied(source, record, name, make):
    make(named := source.with_name(name))
    source.write_text(text := SOURCE.replace(HOT, f'#line 1 "{named}"\n{HOT}'))
    capture = record(compile_cubin(text, source))
    assert str(named) in [file.path for file in outline_of(*capture.glob("cubins/*")).files]
    assert [file.read_text() for file in (capture / "sources").iterdir()] == [text]


@pytest.mark.parametrize(
    ("name", "age_s", "is_kept"), [("n.py", 60, True), ("n.py", -60, False), ("n.cu", 60, False)]
)
def test_with_no_size_to_check_only_an_untouched_python_file_is_kept(
    source, record, name, age_s, is_kept
):
    image = compile_cubin(SOURCE, path := source.with_name(name))
    os.utime(source.rename(path), (time.time() - age_s,) * 2)
    assert kept(record(image)) == [SOURCE] * is_kept


def test_a_file_that_torch_compile_wrote_again_is_kept(source, record):
    path = source.rename(
        source.with_name("cv57gmhmjgtza77hclwp4r4ia5hlvehkwvbysrwz2rylormqikp4.py")
    )
    image = compile_cubin(SOURCE, path)
    path.write_text(SOURCE)
    assert kept(record(image)) == [SOURCE]


def test_a_path_that_is_not_ascii_is_found(source, record):
    (folder := source.with_name("josé")).mkdir()
    path = source.rename(folder / "k.py")
    assert shown(record(compile_cubin(SOURCE, path))) == (HOT, "")


def test_a_secret_in_the_source_is_not_kept(source, record):
    source.write_text(text := SOURCE + '// HF_TOKEN = "hunter2"\n')
    assert kept(record(compile_cubin(text, source))) == [text.replace("hunter2", "***")]


def test_no_more_than_the_limit_is_kept(source, record, monkeypatch):
    monkeypatch.setattr(kept_sources, "MAX_KEPT_BYTES", len(SOURCE) - 1)
    assert kept(record(compile_cubin(SOURCE, source))) == []


def test_a_damaged_copy_is_not_shown(source, record):
    capture = record(compile_cubin(SOURCE, source))
    next(capture.glob("sources/*")).write_text(EDITED)
    text, note = shown(capture)
    assert text is None
    assert "is damaged" in note
    assert shown(capture, source_dirs=[source.parent]) == (HOT, "")


@pytest.mark.parametrize("link", ["file", "folder", "loop"])
def test_a_capture_that_knows_a_local_file_exactly_cannot_get_it_shown(
    source, record, capsys, link, monkeypatch
):
    monkeypatch.setenv("GPUFL_NVDISASM", "/nonexistent")  # The source is listed without SASS.
    capture = record(compile_cubin(SOURCE, source))
    (file,) = outline_of(*capture.glob("cubins/*")).files
    copy = capture / "sources" / copy_name(file, SOURCE.encode())
    copy.unlink()
    if link == "folder":
        shutil.copy(source, source.with_name(copy.name))
        copy.parent.rmdir()
        copy.parent.symlink_to(source.parent)
    else:
        copy.with_name("loop").symlink_to("loop")
        copy.with_name("out").symlink_to(source.parent)
        copy.symlink_to(source if link == "file" else "loop/../out/k.cu")
    assert main(["report", str(capture), "--kernel", "gather", "--format", "json"]) == 0
    printed = capsys.readouterr().out
    assert json.loads(printed)["listings"][0]["files"]
    assert HOT not in printed


def test_recording_and_the_report_find_the_same_files_in_real_cubins():
    named = 0
    for path in ROOT.glob("tests/recorded/*-[cs]*/cubins/*"):
        cubin, files = Cubin(path.read_bytes()), set(outline_of(path).files)
        rows = (row for each in cubin.functions_by_section for row in LineTable(cubin).rows(each))
        assert {frame.file for _, frames in rows for frame in frames} == files
        named += len(files)
    assert named > 20


def test_a_damaged_cubin_does_not_fail_the_recording(source, tmp_path):
    image = compile_cubin(SOURCE, source)
    (folder := tmp_path / "capture" / "cubins").mkdir(parents=True)
    for at in range(0, len(image), 53):
        (folder / f"00000000-{at:08x}.cubin").write_bytes(image[:at])
        (folder / f"00000001-{at:08x}.cubin").write_bytes(image[:at] + b"\xff" + image[at + 1 :])
    SourceKeeper(folder.parent).keep_new()
    assert kept(folder.parent) == [SOURCE]


@pytest.fixture
def run_gather(source):
    """Code for the stand-in GPU that launches a kernel of the real cubin."""
    (image := source.with_suffix(".cubin")).write_bytes(compile_cubin(SOURCE, source))
    return (
        f"import host; image = open({str(image)!r}, 'rb').read(); "
        "module = host._handle('cuModuleLoadData', image); "
        "host.function = lambda name: host._handle('cuModuleGetFunction', module, name); "
        "launch(b'gather'); sync()"
    )


def test_the_launcher_keeps_the_source(machine, source, run_gather):
    result = machine.launch(f"start(); {run_gather}", "--pass", "sass").ok()
    source.unlink()
    assert kept(result.path) == [SOURCE]
    assert all(line["text"] for line in result.column("lines")["gather"])


def test_the_source_is_kept_while_the_job_runs_and_so_outlasts_a_killed_launcher(
    machine, run_gather
):
    with machine.start(f"start(); {run_gather}; time.sleep(99)", "--pass", "sass") as job:
        eventually(lambda: kept(job.path))
        job.process.send_signal(signal.SIGKILL)
    assert kept(job.path) == [SOURCE]


def test_a_signal_reaches_the_target_beside_the_keepers_thread(machine):
    program = (
        "import signal, sys; signal.signal(15, lambda *_: sys.exit(7)); say(1); time.sleep(99)"
    )
    with machine.start(program, "--pass", "sass") as job:
        job.line()
        job.process.terminate()
        assert job.result().status == 7


def test_capture_keeps_the_source_without_importing_numpy(machine, run_gather):
    machine.fork_server = None
    program = f"import sys; start()\nwith gpufl.capture('sass', OUT): {run_gather}\n"
    result = machine.python(program + "say('numpy' in sys.modules)").ok()
    assert (kept(result.path), result.out) == ([SOURCE], "False\n")
