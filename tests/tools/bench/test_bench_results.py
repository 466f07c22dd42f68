"""What is measured, and how it is written. A loaded machine can only slow the stand-in down."""

import re

import pytest

from gpufl.tools.bench.catalog import BENCHMARKS
from gpufl.tools.bench.results import rounded


def test_a_full_run_gives_an_arch_file_with_all_that_the_card_has(bench, board):
    result = bench().ok()
    assert list(result.json) == [
        *("name", "memory_gb", "mem_latency_us", "mem_bw_gbps", "pcie_h2d_gbps", "pcie_d2h_gbps"),
        *("max_achievable_tflops", "empty_kernel_us", "launch_latency_us", "source", "gpufl"),
    ]
    assert (result.json["name"], result.json["memory_gb"]) == ("NVIDIA H100 80GB HBM3", 80)
    assert set(result.rates) == {
        *(f"vector_{kind}" for kind in ("fp16", "bf16", "fp32", "fp64")),
        *(f"matrix_{kind}" for kind in ("fp16", "bf16", "tf32", "fp32", "fp64", "fp8", "int8")),
    }
    assert set(result.ours["skipped"]) == {"matrix_mxfp8", "matrix_fp4"}
    assert result.ours["failures"] == {}
    assert result.ours["warnings"] == result.ours["not_reached"] == []
    assert bench.torch_imports == 1
    assert all(re.search(rf"/19\] {key} ", result.err) for key in BENCHMARKS)

    assert type(result.json["mem_bw_gbps"]) is type(result.rates["matrix_bf16"]) is int
    figures = {**result.json, **result.rates}
    ceilings = {"mem_bw_gbps": 3000, "pcie_h2d_gbps": 25, "pcie_d2h_gbps": 25}
    ceilings |= {"vector_fp32": 30, "vector_fp16": 60, "matrix_bf16": 803, "matrix_fp32": 50}
    assert all(0 < figures[key] <= most for key, most in ceilings.items()), figures
    assert result.json["empty_kernel_us"] >= 1.5
    for key in ("mem_bw_gbps", "matrix_bf16", "matrix_fp8"):
        measured = result.ours["measurements"][key]
        assert len(measured["tried"]) == 3
        assert measured["value"] == pytest.approx(max(measured["tried"].values()), rel=1e-3)

    changes = [int(line.split()[2]) for line in (board.folder / "memory").read_text().splitlines()]
    assert (max(changes), sum(changes)) == (2 << 30, 0)


def test_the_sweep_shows_each_level_and_the_default_table_reaches_dram(bench):
    result = bench("--latency-only").ok()
    assert list(result.json) == ["name", "memory_gb", "mem_latency_us", "source", "gpufl"]
    latency = result.ours["measurements"]["mem_latency_us"]
    assert (result.json["mem_latency_us"], latency["table_bytes"]) == (0.35, 256 << 20)
    levels = {level: (each["cycles"], each["ns"]) for level, each in latency["levels"].items()}
    assert levels == {"L1": (33, 16.7), "L2": (264, 133.3), "DRAM": (693, 350)}
    assert re.search(r"256 MiB +693.0 +350.0  DRAM", result.err)
    assert bench.torch_imports == 0


def test_a_latency_only_run_imports_no_other_benchmark_in_any_process(bench, machine):
    (machine.folder / "sitecustomize.py").write_text(
        "import os, sys\n"
        "notes = open('imports', 'a', 1)\n"
        "class Finder:\n"
        "    find_spec = staticmethod(lambda name, *_: print(name, file=notes))\n"
        "sys.meta_path.insert(0, Finder)\n"
    )
    bench.briefly(PYTHONPATH=machine.folder).ok()
    imported = (machine.folder / "imports").read_text().split()
    assert "gpufl.tools.bench.measurements.latency" in imported
    unwanted = r"torch|triton|ml_dtypes|gpufl.tools.bench.measurements.(matrix|vector)"
    assert [name for name in imported if re.match(unwanted, name)] == []


@pytest.mark.parametrize(
    ("options", "free_mib", "words"),
    [("--table-size 64MiB", 70_000, "table of 64 MiB is under"), ("", 100, "only 32 MiB")],
)
def test_a_table_that_l2_can_serve_is_not_passed_off_as_dram(bench, options, free_mib, words):
    result = bench(f"--latency-only {options}", FAKE_FREE_MIB=free_mib).ok()
    latency = result.ours["measurements"]["mem_latency_us"]
    assert (latency["is_dram"], list(latency["levels"])) == (False, ["L1", "L2"])
    assert "too small to show DRAM" in result.json["source"]
    assert words in result.err
    assert "may not be DRAM latency" in result.err


def test_buffers_shrink_to_free_memory_but_never_into_the_cache(bench):
    result = bench("--skip-latency", FAKE_FREE_MIB=300).ok()
    assert not {"mem_latency_us", "mem_bw_gbps"} & set(result.json)
    assert "300 MiB free" in result.ours["skipped"]["mem_bw_gbps"]
    assert result.ours["measurements"]["pcie_h2d_gbps"]["buffer_bytes"] == 128 << 20
    assert "2048x2048x2048, A @ B" in result.ours["measurements"]["matrix_bf16"]["tried"]
    assert "matrix_bf16: Free memory allowed only small matrices" in result.err


def test_blackwell_also_has_the_block_scaled_types(bench):
    result = bench("--skip-latency", FAKE_CC_MAJOR=10, FAKE_NAME="NVIDIA B200").ok()
    assert result.ours["skipped"] == {}
    assert result.ours["shares"]["matrix_fp4"]["ops_per_clock_per_sm"] == 32768
    assert min(result.rates["matrix_mxfp8"], result.rates["matrix_fp4"]) > 0


@pytest.mark.parametrize(
    ("key", "value", "written"),
    [
        ("matrix_bf16", 797.6, "798"),
        ("vector_fp64", 9.71, "9.71"),
        ("matrix_fp64", 0.0004321, "0.000432"),
        ("mem_bw_gbps", 3012.4, "3012"),
        ("pcie_h2d_gbps", 55.27, "55.3"),
    ],
)
def test_rates_are_integers_unless_that_would_lose_them(key, value, written):
    assert repr(rounded(BENCHMARKS[key], value)) == written
