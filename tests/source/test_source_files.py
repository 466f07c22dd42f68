"""Which local files a report reads, when the capture has no copy of them."""

import os
import re
import subprocess
import time

import pytest
from support.compiled import (
    SCALE_LINE,
    SOURCE,
    capture_of,
    compile_cubin,
    lines_by_kernel,
    listings,
    offset_of,
    sample,
)

from gpufl.source.kept_sources import MAX_SOURCE_BYTES

pytestmark = pytest.mark.usefixtures("beside_sources")
HOT = "  v = v * 2.5f;"


@pytest.fixture
def profile(tmp_path, cubin):
    """Compile and sample a file, and return a function that reads its hot line and the note."""
    offset = offset_of(cubin, "gather", r"FMUL.*2\.5")

    def run(path, source=SOURCE):
        image = compile_cubin(source, path)
        stored = capture_of(tmp_path / "capture", [image], [sample(image, "gather", offset, 1)])

        def read(*source_dirs):
            stored.source_dirs = list(source_dirs)
            (line,) = lines_by_kernel(stored)["gather"]
            (listing,) = listings(stored, ["gather"], disassemble=False)
            assert line["line"] == SCALE_LINE
            (listed,) = (each for each in listing["files"][0]["lines"] if each["samples"])
            assert line["text"] == listed["text"]
            return listed["text"], listing["note"] or "", line["text"]

        return read

    return run


def write(path, content=SOURCE):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (SOURCE.replace("\n", "\r\n").encode(), HOT),
        (b"\xef\xbb\xbf" + SOURCE.encode(), HOT),
        (SOURCE.replace("}\n", "}\f\v // \u2028\x85\x1c\n").encode(), HOT),
        (SOURCE.replace(HOT, "\tv = v * 2.5f; // é").encode("latin-1"), "\tv = v * 2.5f; // é"),
        (SOURCE.replace(HOT, f"{HOT} // é").encode(), f"{HOT} // é"),
    ],
    ids=["crlf", "bom", "separators", "latin-1", "utf-8"],
)
def test_encodings_and_separators_do_not_shift_lines(tmp_path, profile, content, text):
    compiled = content.removeprefix(b"\xef\xbb\xbf")  # nvcc takes the mark, and NVRTC does not
    assert profile(write(tmp_path / "k.cu", content), compiled)() == (text, "", text)


def test_a_moved_file_is_found_by_the_longest_end_of_its_path(tmp_path, profile):
    read = profile("/build/project/src/k.cu")
    write(tmp_path / "checkout" / "k.cu", SOURCE.replace("2.5", "9.5"))
    write(tmp_path / "checkout" / "src" / "k.cu")
    text, note, _ = read()
    assert text is None
    assert "--source-dir" in note
    assert read(tmp_path / "elsewhere", tmp_path / "checkout") == (HOT, "", HOT)


def test_an_nvrtc_program_with_no_file_is_read_once_saved_as_the_note_says(tmp_path, profile):
    read = profile("")
    assert "Save its text as default_program.cu" in read()[1]
    write(tmp_path / "saved" / "default_program.cu")
    assert read(tmp_path / "saved") == (HOT, "", HOT)


def test_cupys_deleted_source_names_the_setting_that_keeps_it(tmp_path, profile):
    assert "CUPY_CACHE_SAVE_CUDA_SOURCE" in profile(tmp_path / "gone" / "1f2e.cubin.cu")()[1]


def test_a_file_whose_size_changed_is_not_shown_and_its_old_version_is(tmp_path, profile):
    read = profile(write(tmp_path / "k.cu"))
    write(tmp_path / "k.cu", "\n" + SOURCE)
    text, note, _ = read()
    assert text is None
    assert "not the file that was compiled" in note
    write(tmp_path / "old" / "k.cu", SOURCE.replace("\n", "\r\n"))
    assert read(tmp_path / "old") == (HOT, "", HOT)


def test_a_file_written_since_is_not_shown_until_it_is_dated_as_the_note_says(tmp_path, profile):
    read = profile(path := write(tmp_path / "my k.cu"))
    os.utime(path, (time.time() + 60,) * 2)
    assert read()[0] is read(tmp_path)[0] is None
    subprocess.run(re.search("`(touch .*)`", read()[1])[1], shell=True, check=True)
    assert read() == (HOT, "", HOT)


@pytest.mark.parametrize(
    ("name", "age_s", "text"), [("k.py", 60, HOT), ("k.py", -60, None), ("k.cu", 60, None)]
)
def test_with_no_size_to_check_only_an_untouched_python_file_is_shown_unasked(
    tmp_path, profile, name, age_s, text
):
    read = profile(tmp_path / name)
    os.utime(write(tmp_path / name), (time.time() - age_s,) * 2)
    assert read()[0] == text
    assert text or f"--source-dir {tmp_path}" in read()[1]
    assert read(tmp_path) == (HOT, "", HOT)


def test_a_file_too_short_to_hold_the_lines_is_not_shown(tmp_path, profile):
    read = profile(tmp_path / "k.cu")
    write(tmp_path / "k.cu", "int main() {}\n" * 10)
    assert "not the file that was compiled" in read(tmp_path)[1]


SECRET = "secret\n" * 40


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("id_rsa", lambda path: write(path, SECRET), "not named like a source file"),
        ("k.cu", lambda path: path.symlink_to(write(path.with_name("env"), SECRET)), "links to"),
        ("k.cu", lambda path: write(path, SECRET + "\0"), "not text"),
        ("k.cu", lambda path: write(path, SECRET + "\x01" * 99), "not text"),
        ("k.cu", lambda path: write(path, SECRET + " " * MAX_SOURCE_BYTES), "over 4 MiB"),
        ("k.cu", os.mkfifo, "not a regular file"),
        ("k.cu", os.mkdir, "not a regular file"),
        ("k.cu", lambda path: path.symlink_to(path), "links to no visible file"),
    ],
)
def test_only_small_regular_source_files_are_read(tmp_path, profile, name, make, cause):
    read = profile(tmp_path / name)
    make(tmp_path / name)
    text, note, _ = read()
    assert text is None
    assert cause in note


def test_a_link_to_a_source_file_is_followed(tmp_path, profile):
    (tmp_path / "k.cu").symlink_to(write(tmp_path / "real" / "other.cu"))
    assert profile(tmp_path / "k.cu")() == (HOT, "", HOT)


def test_a_file_outside_the_working_directory_is_read_only_as_the_note_says(
    tmp_path, profile, monkeypatch
):
    read = profile(path := write(tmp_path / "project2" / "k.cu"))
    monkeypatch.chdir(write(tmp_path / "project" / "README").parent)
    text, note, _ = read()
    assert text is None
    assert f"`--source-dir {path.parent}`" in note
    assert read(path.parent) == (HOT, "", HOT)
    path.unlink()
    assert read()[1] == note  # The report does not even tell whether the file exists.


@pytest.mark.parametrize(
    ("working", "name", "text"),
    [
        ("/", "home/ada/k.cu", None),
        ("home", "home/ada/k.cu", None),
        ("home/ada", "home/ada/k.cu", HOT),
        ("home/ada", "home/ada/.jupyter/config.py", None),
        ("home/ada", "home/ada/.secrets.py", None),
        ("home/ada/.cache/build", "home/ada/.cache/build/k.cu", HOT),
    ],
)
def test_the_root_other_homes_and_hidden_files_are_no_project(
    tmp_path, profile, monkeypatch, working, name, text
):
    read = profile(write(tmp_path / name))
    monkeypatch.setenv("HOME", str(tmp_path / "home" / "ada"))
    monkeypatch.chdir(tmp_path / working)
    assert read()[0] == text


@pytest.mark.parametrize(
    "name", ["../private/k.cu", "file.cu", "folder/k.cu", "looped.cu", "/proc/self/cwd/folder/k.cu"]
)
def test_no_link_or_relative_path_leads_out_of_the_allowed_folders(
    tmp_path, profile, monkeypatch, name
):
    private = write(tmp_path / "private" / "k.cu")
    monkeypatch.chdir(project := write(tmp_path / "project" / "README").parent)
    links = {"file.cu": private, "folder": private.parent, "loop": "loop"}
    for link, target in {**links, "looped.cu": "loop/../folder/k.cu"}.items():
        (project / link).symlink_to(target)
    read = profile(name)
    assert read()[0] is read(project)[0] is None
    assert name == "looped.cu" or read(private.parent)[0] == HOT


def test_a_secret_in_a_file_is_masked(tmp_path, profile):
    source = SOURCE.replace(HOT, HOT + ' // api_key = "hunter2"')
    assert profile(write(tmp_path / "k.cu", source), source)()[0] == HOT + ' // api_key = "***"'
