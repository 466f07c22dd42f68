import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from exporters.rows import EPOCH_NS, call, kernel, span, work
from exporters.viewers import read_chrome
from support.made_up import Process, Telemetry, write_job
from support.made_up_stacks import Frames, line, module, operator

import gpufl

HTA = Path(sys.prefix, "hta")
US = 1000
ANALYZE = """
import json, sys
from hta.trace_analysis import TraceAnalysis

def analyze(folder):
    analysis = TraceAnalysis(trace_dir=folder)
    kinds, kernels = analysis.get_gpu_kernel_breakdown(False, duration_ratio=1, num_kernels=1000)
    found = {
        "temporal": analysis.get_temporal_breakdown(visualize=False),
        "kinds": kinds,
        "kernels": kernels,
        "overlap": analysis.get_comm_comp_overlap(visualize=False),
        "launches": analysis.get_cuda_kernel_launch_stats([0], visualize=False)[0],
        "bandwidth": analysis.get_memory_bw_time_series([0])[0],
    }
    return {key: json.loads(each.to_json(orient="records")) for key, each in found.items()}

with open(sys.argv[1], "w") as file:
    json.dump(list(map(analyze, sys.argv[2:])), file)
"""


def analyze(*folders, **environment):
    """Return what Holistic Trace Analysis makes of each directory. Importing it takes seconds."""
    if not HTA.exists():
        pytest.skip("run scripts/install-hta")
    found = folders[0].parent / "hta.json"
    environment = {**os.environ, "PYTHONPATH": str(HTA), **environment}
    subprocess.run([sys.executable, "-c", ANALYZE, found, *folders], env=environment, check=True)
    return json.loads(found.read_text())


def training(rank, gemm_us):
    """A copy, a gap, two products, and a collective whose first 30 us the second product hides."""
    second = (100 + gemm_us) * US
    end = second + gemm_us * US
    memory = {"source_memory": "pinned", "destination_memory": "device"}
    frames = Frames()
    site = frames.site(line("/app/train.py", 9), module("Net.fc", "Linear"), operator("aten::mm"))
    return frames.process(
        rank=rank,
        ranges=[span("step", 0, 40 * US)],
        host_calls=[
            call("cudaMemcpyAsync", 0, 2 * US, 1),
            *(call("cudaLaunchKernel", at * 5 * US, (at * 5 + 3) * US, at) for at in (2, 3, 4)),
        ],
        memcpys=[work(10 * US, 50 * US, 1, kind="HtoD", bytes=1_000_000, **memory)],
        kernels=[
            kernel("gemm", 100 * US, second, 2, call_site=site),
            kernel("gemm", second, end, 3),
            kernel("ncclDevKernel_AllReduce", end - 30 * US, end + 90 * US, 4, stream=20),
        ],
    )


def test_holistic_trace_analysis_finds_the_known_breakdowns_with_or_without_telemetry(
    job, export, tmp_path
):
    ranks = training(0, 100), training(1, 200)
    export(job(*ranks), "chrome", tmp_path / "plain", "--per-rank", "--gzip")
    samples = {"time_ns": [EPOCH_NS + at * US for at in range(-2, 4)], "throttle_reasons": 4}
    telemetry = Telemetry({**samples, "power": [1, 2, None, 4, 5, 6]}, [(EPOCH_NS + 10**6, 31, 0)])
    export(
        write_job(tmp_path / "sampled", *ranks, telemetry=telemetry),
        "chrome",
        tmp_path / "counted",
        "--per-rank",
    )
    assert read_chrome(tmp_path / "counted" / "rank-0.json").counters
    found, with_telemetry = analyze(tmp_path / "plain", tmp_path / "counted")
    assert with_telemetry == found
    keys = ("idle_time(us)", "compute_time(us)", "non_compute_time(us)", "kernel_time(us)")
    assert {row["rank"]: [row[key] for key in keys] for row in found["temporal"]} == {
        0: [50, 200, 130, 380],
        1: [50, 400, 130, 580],
    }
    assert {(row["rank"], row["name"]): row["sum (us)"] for row in found["kernels"]} == {
        (0, "gemm"): 200,
        (1, "gemm"): 400,
        **{(rank, "ncclDevKernel_AllReduce"): 120 for rank in (0, 1)},
        **{(rank, "Memcpy HtoD (Pinned -> Device)"): 40 for rank in (0, 1)},
    }
    assert {row["kernel_type"]: row["sum"] for row in found["kinds"] if row["sum"]} == {
        "COMPUTATION": 540,
        "COMMUNICATION": 180,
        "MEMORY": 80,
        "COMPUTATION overlapping COMMUNICATION": 60,
    }
    assert [row["comp_comm_overlap_pctg"] for row in found["overlap"]] == [25, 25]
    delays = {row["correlation"]: row["launch_delay"] for row in found["launches"]}
    assert delays == {1: 8, 2: 87, 3: 182, 4: 247}
    assert [row["memory_bw_gbps"] for row in found["bandwidth"]] == [25, 0]


def test_holistic_trace_analysis_agrees_with_the_report_on_a_recorded_transformer(export, tmp_path):
    path = Path(__file__).parents[2] / "recorded" / "transformer"
    export(path, "chrome", tmp_path / "out", "--per-rank")
    (found,) = analyze(tmp_path / "out", HTA_DISABLE_NS_ROUNDING="1")
    summary = gpufl.open(path).summary()
    (theirs,), (ours,) = found["temporal"], summary["time"]
    assert theirs["compute_time(us)"] * US == pytest.approx(ours["compute_ns"], rel=1e-4)
    assert theirs["idle_time(us)"] * US == pytest.approx(ours["idle_ns"], rel=1e-3)
    totals = {row["name"]: row["sum (us)"] * US for row in found["kernels"]}
    for each in summary["kernels"][:10]:
        assert totals[each["name"]] == pytest.approx(each["total_ns"], rel=1e-4)


def test_each_file_has_its_rank_and_nothing_of_the_others(job, export, tmp_path):
    export(job(training(2, 100), training(5, 200)), "chrome", tmp_path / "out", "--per-rank")
    assert sorted(os.listdir(tmp_path / "out")) == ["rank-2.json", "rank-5.json"]
    for rank, gemm_ns in ((2, 100 * US), (5, 200 * US)):
        path = tmp_path / "out" / f"rank-{rank}.json"
        timeline = read_chrome(path)
        assert json.loads(path.read_text())["distributedInfo"] == {"rank": rank}
        assert all(each.row.startswith(f"rank {rank}:") for each in timeline.slices)
        first = timeline.of("kernel")[0]
        assert (first.end_ns - first.start_ns, first.track) == (gemm_ns, (0, 7))
        assert len(timeline.arrows) == 4


def test_a_process_without_a_rank_gets_a_free_number(job, export, tmp_path):
    capture = job(training(0, 100), Process(rank=1), training(None, 200))
    said = export(capture, "chrome", tmp_path / "out", "--per-rank")
    assert sorted(os.listdir(tmp_path / "out")) == ["rank-0.json", "rank-2.json"]
    assert "pid 102 as 2" in said
    assert "No file for rank 1" in said


def test_processes_of_one_rank_share_a_file_with_a_warning(job, export, tmp_path):
    said = export(job(training(0, 100), training(0, 200)), "chrome", tmp_path / "out", "--per-rank")
    assert "share the file of rank 0" in said
    assert len(read_chrome(tmp_path / "out" / "rank-0.json").of("kernel")) == 6


def test_an_empty_capture_gives_a_file_that_says_so(job, export, tmp_path):
    export(job(Process()), "chrome", tmp_path / "out", "--per-rank")
    assert "warning: The trace is empty." in read_chrome(tmp_path / "out" / "rank-0.json").notices


def test_files_of_an_earlier_export_are_kept_and_pointed_out(job, export, tmp_path):
    capture = job(training(0, 100), training(1, 200))
    export(capture, "chrome", tmp_path / "out", "--per-rank")
    said = export(capture, "chrome", tmp_path / "out", "--per-rank", "--rank", "0")
    assert "also holds rank-1.json" in said
    assert (tmp_path / "out" / "rank-1.json").exists()
