"""On captures from a real H100."""

import io
import shutil

import pytest
from support.compiled import lines_by_kernel, listings
from support.machine import ROOT

import gpufl
from gpufl.reporters.text.listing import write_listings
from gpufl.sections.summary import summarize


def recorded(name):
    stored = gpufl.open(ROOT / "tests" / "recorded" / name)._stored
    stored.source_dirs = [ROOT / "tests" / "gpu" / "programs"]
    return stored


def samples_by_kernel(stored):
    return {each["name"]: each["samples"] for each in summarize(stored, details=False)["kernels"]}


def hottest_kernel(stored):
    samples = samples_by_kernel(stored)
    return max(samples, key=samples.get)


@pytest.mark.parametrize(
    "case", ["memory_latency", "divergence", "uncoalesced", "bank_conflicts", "spills", "triton"]
)
def test_the_planted_hot_line_comes_first(case):
    stored = recorded(f"planted-{case}")
    first = lines_by_kernel(stored)[hottest_kernel(stored)][0]
    assert (first["text"] or "").endswith(f"hot: {case}"), "record again if the program changed"


@pytest.mark.parametrize("name", ["planted-spills", "planted-triton", "transformer-compiled"])
def test_lines_account_for_every_sample_of_their_kernel(name):
    stored = recorded(name)
    lines, samples = lines_by_kernel(stored), samples_by_kernel(stored)
    assert lines
    for kernel, entries in lines.items():
        assert sum(each["samples"] for each in entries) == samples.get(kernel, 0)


def test_the_waits_that_the_gpu_sampled_are_traced_to_global_loads():
    stored = recorded("planted-memory_latency")
    (listing,) = listings(stored, [hottest_kernel(stored)])
    code = {each["offset"]: each for each in listing["instructions"]}
    assert all(each["sass"] for each in code.values())
    waiting = [each for each in code.values() if each["stalls"].get("long_scoreboard", 0) > 100]
    assert waiting
    for each in waiting:
        assert {code[at]["sass"].split(".")[0] for at in each["waits_for"]} == {"LDG"}


@pytest.mark.parametrize(("twin", "marked"), [("", True), ("_healthy", False)])
def test_bank_conflicts_are_marked_and_their_healthy_twin_is_not(twin, marked):
    stored, stream = recorded(f"planted-bank_conflicts{twin}"), io.StringIO()
    write_listings(listings(stored, [hottest_kernel(stored)]), stream, 20, str)
    assert "LDS" in stream.getvalue()
    assert ("32.0x the ideal wavefronts" in stream.getvalue()) == marked


@pytest.mark.parametrize("archived", [False, True])
def test_a_compressed_cubin_gives_lines_and_sass(tmp_path, archived):
    """It is of tests/gpu/builds/instances.cu, whose loop is on line 9."""
    path = ROOT / "tests" / "compatibility" / "format2" / "compressed"
    capture = gpufl.open(shutil.make_archive(tmp_path / "run", "gztar", path) if archived else path)
    (kernel,) = capture.summary()["kernels"]
    assert kernel["lines"][0]["line"] == 9
    (listing,) = capture.listings("iterate")
    products = [each for each in listing["instructions"] if "FFMA" in each["sass"]]
    # 20 launches of 4,096 blocks of 8 warps, each of which makes 6,200 rounds.
    assert sum(each["inst_executed"] for each in products) == 20 * 4096 * 8 * 6200
