"""Finding and running nvdisasm, and the cache of what it prints."""

import os
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.compiled import (
    NVDISASM,
    listings,
)

from gpufl.source import nvdisasm
from gpufl.source.nvdisasm import Instruction, SassCache, find_programs

pytestmark = pytest.mark.usefixtures("beside_sources")


def script(folder, body):
    path = folder / "nvdisasm"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def nowhere(monkeypatch, tmp_path):
    """Hide every copy of nvdisasm."""
    others = [each for each in sys.path if not os.path.isdir(os.path.join(each, "nvidia"))]
    monkeypatch.setattr(sys, "path", others)
    monkeypatch.setattr(nvdisasm, "_TOOLKITS", str(tmp_path / "usr" / "cuda*"))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    for variable in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"):
        monkeypatch.delenv(variable, raising=False)


def gather(stored):
    (listing,) = listings(stored, ["gather"])
    return listing


def test_only_functions_with_data_are_disassembled_and_only_once(
    stored, cubin, tmp_path, cache, monkeypatch
):
    log = tmp_path / "log"
    logging = script(tmp_path / "bin", f'echo run >> {log}; {NVDISASM} "$@" | tee -a {log}')
    monkeypatch.setenv("GPUFL_NVDISASM", logging)
    before = sorted(stored.directories[0].rglob("*"))
    first = listings(stored, ["gather", "divide"])
    assert listings(stored, ["gather", "divide"]) == first
    assert log.read_text().splitlines().count("run") == 1
    assert ".text.gather" in log.read_text()
    assert ".text.divide" not in log.read_text()
    assert sorted(stored.directories[0].rglob("*")) == before


@pytest.mark.usefixtures("nowhere", "cache")
@pytest.mark.parametrize(
    ("body", "words"),
    [
        (None, ["not found", "pip install -U nvidia-cuda-nvdisasm"]),
        ("echo 'fatal : Cannot decode' >&2; exit 1", ["Cannot decode", "pip install"]),
        ("echo nonsense", ["left instructions out"]),
        ("kill -SEGV $$", ["failed"]),
        ("exec /bin/sleep 100", ["took over 0.5 s", "--kernel"]),
    ],
)
def test_without_a_working_nvdisasm_lines_and_counts_remain(
    stored, tmp_path, monkeypatch, body, words
):
    if body:
        script(tmp_path / "path", body)
        monkeypatch.setattr(nvdisasm, "TIME_LIMIT_S", 0.5 if "sleep" in body else 60)
    listing = gather(stored)
    assert all(word in listing["note"] for word in words), listing["note"]
    found = [(each["sass"], each["line"], each["samples"]) for each in listing["instructions"]]
    assert found == [(None, 9, 0), (None, 2, 50), (None, 11, 750), (None, 6, 200)]


@pytest.mark.usefixtures("nowhere", "cache")
def test_the_next_copy_is_tried_when_one_lacks_the_chip(stored, tmp_path):
    script(tmp_path / "path", "exit 1")
    script(tmp_path / "usr" / "cuda-12.4" / "bin", f'exec {NVDISASM} "$@"')
    assert gather(stored)["note"] is None


@pytest.mark.usefixtures("nowhere")
def test_copies_are_tried_in_order_and_never_from_a_capture(tmp_path, monkeypatch):
    folders = ["site/nvidia/cu13/bin", "home/bin", "path", "usr/cuda/bin"]
    copies = [script(tmp_path / each, "") for each in [*folders, "site/triton/backends/nvidia/bin"]]
    script(tmp_path / "capture" / "nvidia" / "cu13" / "bin", "")
    monkeypatch.chdir(os.path.dirname(script(tmp_path / "here", "")))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", f".:{tmp_path / 'path'}:{tmp_path / 'home' / 'bin'}")
    sys.path[:0] = [str(tmp_path / "capture"), str(tmp_path / "site")]
    assert find_programs([tmp_path / "capture"]) == copies
    monkeypatch.setenv("GPUFL_NVDISASM", copies[2])
    assert find_programs([]) == [copies[2]]


@pytest.mark.usefixtures("cache")
def test_a_wrong_override_is_named(stored, monkeypatch):
    monkeypatch.setenv("GPUFL_NVDISASM", "/nonexistent")
    assert "/nonexistent cannot be run" in gather(stored)["note"]
    assert "Unset GPUFL_NVDISASM" in gather(stored)["note"]


def test_a_cache_that_cannot_be_made_costs_only_time(stored, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    assert gather(stored)["note"] is None


CODE = [Instruction("EXIT", None), Instruction("BRA `(.L_x_0)", ".L_x_0")]
DIGEST = "a" * 64


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[:-2],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: zlib.compress(b"7"),
        lambda data: zlib.compress(zlib.decompress(data).replace(b"aaa", b"bbb")),
    ],
)
def test_a_corrupt_cache_entry_is_a_miss_and_is_replaced(cache, spoil):
    SassCache([]).put(DIGEST, 1, CODE)
    (entry,) = cache.iterdir()
    entry.write_bytes(spoil(entry.read_bytes()))
    assert SassCache([]).get(DIGEST, 1) is None
    SassCache([]).put(DIGEST, 1, CODE)
    assert SassCache([]).get(DIGEST, 1) == CODE


@pytest.mark.usefixtures("cache")
def test_readers_never_see_half_an_entry():
    code = [Instruction(f"MOV R0, {number:#x}", None) for number in range(3000)]
    SassCache([]).put(DIGEST, 1, code)

    def rewrite_and_read(_):
        SassCache([]).put(DIGEST, 1, code)
        return SassCache([]).get(DIGEST, 1) == code

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(rewrite_and_read, range(40)))


def test_the_cache_drops_what_was_used_longest_ago(cache, monkeypatch):
    monkeypatch.setattr(nvdisasm, "MAX_CACHE_BYTES", 2 * 4096)
    kept = SassCache([])
    for section in range(3):
        kept.put(DIGEST, section, CODE)
        os.utime(next(cache.glob(f"*-{section}.*")), (section, section))
    (cache / "notes.v1").write_text("not an entry")
    kept.get(DIGEST, 0)
    kept.trim()
    assert [kept.get(DIGEST, section) for section in range(3)] == [CODE, None, CODE]
    assert (cache / "notes.v1").exists()


def test_a_cache_inside_a_capture_or_open_to_others_is_not_used(cache, tmp_path):
    SassCache([]).put(DIGEST, 1, CODE)
    assert SassCache([tmp_path / "other"]).get(DIGEST, 1) == CODE
    assert SassCache([tmp_path]).get(DIGEST, 1) is None
    cache.chmod(0o777)
    assert SassCache([]).get(DIGEST, 1) is None
