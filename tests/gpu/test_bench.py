"""`gpufl bench` on an H100 or H200, against published latencies and plain PyTorch."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support.machine import Machine

# As a user would time them: a few untimed calls, then the median of twenty.
PLAIN_PYTORCH = """
import json, statistics, time, torch

def seconds(work):
    work(); torch.cuda.synchronize(); time.sleep(0.5)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(21)]
    for _ in range(5):
        work()
    marks[0].record()
    for mark in marks[1:]:
        work(); mark.record()
    torch.cuda.synchronize()
    return statistics.median(a.elapsed_time(b) for a, b in zip(marks, marks[1:])) / 1e3

source = torch.randn(1 << 29, device="cuda")
target = torch.empty_like(source)
a, b = (torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(2))
print(json.dumps({
    "copy_gbps": 2 * source.nbytes / 1e9 / seconds(lambda: target.copy_(source)),
    "bf16_tflops": 2 * 8192**3 / 1e12 / seconds(lambda: a @ b),
}))
"""
HOPPER_RATES = {
    *(f"vector_{kind}" for kind in ("fp16", "bf16", "fp32", "fp64")),
    *(f"matrix_{kind}" for kind in ("fp16", "bf16", "tf32", "fp32", "fp64", "fp8", "int8")),
}


def bench(machine, name, *options):
    result = machine.gpufl("bench", *options)
    print(f"{name}: status {result.status} after {result.seconds:.1f} s\n{result.err}")
    if keep := os.environ.get("GPU_CHECK_KEEP"):
        Path(keep).mkdir(parents=True, exist_ok=True)
        (Path(keep) / f"{name}.json").write_text(result.out)
        (Path(keep) / f"{name}.txt").write_text(result.err)
    result.json = json.loads(result.out or "{}")
    return result


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return bench(Machine(tmp_path_factory.mktemp("bench")), "arch")


@pytest.mark.timeout(300)
def test_a_full_run_measures_all_that_hopper_has_within_a_minute(full):
    ours = full.json["gpufl"]
    for key, share in ours["shares"].items():
        print(key, ours["measurements"][key].get("tried", ""), share)
    assert (full.status, ours["failures"]) == (0, {})
    assert set(ours["skipped"]) == {"matrix_mxfp8", "matrix_fp4"}
    assert set(full.json["max_achievable_tflops"]) == HOPPER_RATES
    assert full.seconds < 60
    assert 0.2 < full.json["empty_kernel_us"] < full.json["launch_latency_us"] < 100
    assert all(5 < full.json[f"pcie_{way}_gbps"] < 500 for way in ("h2d", "d2h"))


def test_each_rate_is_a_credible_share_of_its_peak_at_a_boosted_clock(full):
    shares = full.json["gpufl"]["shares"]
    percents = {key: share["percent"] for key, share in shares.items() if "percent" in share}
    print(percents)
    assert all(share.get("clock_mhz", 0) > 1000 for share in shares.values()), shares
    assert set(percents) >= HOPPER_RATES - {"vector_fp16", "vector_bf16"}
    assert all(25 < percent <= 100 for percent in percents.values())
    assert min(percents["vector_fp32"], percents["vector_fp64"]) > 85


def test_bandwidth_and_bf16_are_at_least_97_percent_of_plain_pytorch(full, machine):
    plain = json.loads(machine.run([sys.executable, "-c", PLAIN_PYTORCH]).ok().out)
    bandwidth = full.json["mem_bw_gbps"] / plain["copy_gbps"]
    bf16 = full.json["max_achievable_tflops"]["matrix_bf16"] / plain["bf16_tflops"]
    print(f"plain PyTorch: {plain}; bench has {bandwidth:.1%} and {bf16:.1%} of them")
    assert 0.97 <= bandwidth < 1.25
    assert 0.97 <= bf16 < 1.25


def test_dram_latency_is_in_the_published_range_and_repeats(full, machine):
    runs = [full, *(bench(machine, f"latency{n}", "--latency-only") for n in (1, 2))]
    small = bench(machine, "latency-64MiB", "--latency-only", "--table-size", "64MiB")
    latencies = [run.json.get("mem_latency_us") for run in runs]
    print(f"DRAM: {latencies} us; 64 MiB: {small.json.get('mem_latency_us')} us")
    assert [run.status for run in (*runs[1:], small)] == [0, 0, 0]
    assert all(0.3 <= latency <= 0.5 for latency in latencies)
    assert max(latencies) <= 1.05 * min(latencies)
    levels = full.json["gpufl"]["measurements"]["mem_latency_us"]["levels"]
    l1, l2, dram = (levels[level]["cycles"] for level in ("L1", "L2", "DRAM"))
    assert 20 < l1 < 60
    assert 150 < l2 < 0.7 * dram
    assert "may not be DRAM latency" in small.err
    assert small.json["mem_latency_us"] < 1.02 * min(latencies)


def test_a_gemm_a_copy_and_a_tiny_kernel_land_in_the_three_classes(full, machine):
    (machine.folder / "arch.json").write_text(full.out)
    program = Path(__file__).parent / "programs" / "roofline.py"
    result = machine.launch([sys.executable, program], "--telemetry=default,gpm", "-q").whole()
    print(machine.gpufl("report", result.path, "--arch", "arch.json").ok().out)
    if keep := os.environ.get("GPU_CHECK_KEEP"):
        shutil.copytree(result.path, Path(keep) / "roofline")
    summary = result.capture.summary(arch=machine.folder / "arch.json")
    gemm, copy, tiny = summary["roofline"]["ranges"]
    print(gemm, copy, tiny, sep="\n")
    assert [(each["path"], each["bound"]) for each in (gemm, copy, tiny)] == [
        (["gemm"], "COMPUTE_BOUND"),
        (["copy"], "MEMORY_BOUND"),
        (["tiny"], "LATENCY_BOUND"),
    ]
    assert (gemm["flops"], summary["warnings"]) == (600 * 2 * 8192**3, [])
    assert all(0.7 < each["roofline_share"] < 1.05 for each in (gemm, copy))
    assert gemm["speed_of_light"]["clock_source"] == "sampled"
    assert 0.6 < gemm["speed_of_light"]["share"] <= 1
    assert 0.2 < tiny["launch_share"] <= 1
