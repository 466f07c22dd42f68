import json
import sys
from collections import Counter
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
MODEL = [sys.executable, PROGRAMS / "model.py"]


def test_a_model_has_the_counts_that_torch_profiler_gives(machine):
    result = machine.launch(MODEL, "--pass", "kernel,pcsampling", "--no-isolate").whole()
    trace = machine.folder / "trace.json"
    machine.run([*MODEL, trace]).ok()
    events = json.loads(trace.read_text())["traceEvents"]
    kinds = Counter(event.get("cat") for event in events)
    names = Counter(event["name"] for event in events if event.get("cat") == "kernel")
    capture = result.capture
    ours = capture.kernels.num_rows, capture.memcpys.num_rows, capture.memsets.num_rows
    print(f"{len(names)} names; kernels, memcpys, memsets: {ours}; {result.summary['sampling']}")
    assert ours == (kinds["kernel"], kinds["gpu_memcpy"], kinds["gpu_memset"])
    assert result.column("launches") == names
    assert "unloaded" not in result.warnings


def test_each_kernel_of_a_model_is_counted_or_named(machine):
    result = machine.launch(MODEL, "--pass", "kernel,sass").ok()
    launches, counted = result.column("launches"), result.column("sass_launches")
    short = {name for name in launches if counted[name] != launches[name]}
    print(f"{len(launches) - len(short)} of {len(launches)} counted; {result.summary['warnings']}")
    assert short == {each["name"] for each in result.summary["sass_uncounted"]}
    assert len(short) < len(launches) / 4
    assert result.summary["complete"] == (not short)


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("passes", ["kernel", "pcsampling", "sass"])
def test_twenty_captures_around_pytorch_triton_and_cupy(machine, passes, when):
    result = machine.run([sys.executable, PROGRAMS / "frameworks.py", passes, when]).ok()
    summaries = [json.loads(line) for line in result.out.splitlines()]
    assert len(summaries) == 20
    armed_first = summaries[0]["processes"][0]["readiness"]["from_first_kernel"]
    assert armed_first is (True if when == "before" else None)
    once = {kernel["name"]: kernel for kernel in summaries[0]["kernels"]}
    assert len(once) == 3
    assert {"triton_halve", "cupy_square"} < set(once)
    for times, summary in enumerate(summaries, 1):
        assert summary["complete"], summary["warnings"]
        assert {kernel["name"] for kernel in summary["kernels"]} == set(once)
        for kernel in summary["kernels"]:
            if passes == "kernel":
                assert kernel["launches"] == times
            elif passes == "pcsampling":
                assert kernel["samples"] > 0
            else:
                assert kernel["sass_launches"] == times
                if kernel["name"] in ("triton_halve", "cupy_square"):  # sin branches on its data
                    assert kernel["inst_executed"] == times * once[kernel["name"]]["inst_executed"]


def test_torch_profiler_inside_a_launched_job_gets_its_trace_and_leaves_ours_incomplete(machine):
    result = machine.launch("""
        import time, torch
        tensor = torch.ones(8, device="cuda")
        time.sleep(0.3)
        with torch.profiler.profile(with_stack=True) as own:
            tensor.cos_(); torch.cuda.synchronize()
        say(sum("cos_kernel" in event.name for event in own.events()))
    """).ok()
    assert result.out == "1\n"
    assert not result.summary["complete"]
    assert "took over CUPTI's records" in result.warnings


def test_after_torch_profiler_kernels_are_counted_and_the_conflict_is_named(machine):
    result = machine.python("""
        import torch
        tensor = torch.ones(8, device="cuda")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            tensor.cos_()
        with gpufl.capture("kernel", OUT):
            tensor.sin_()
        try:
            with gpufl.capture("pcsampling"):
                pass
        except gpufl.NotReadyError as error:
            print(error.reason)
    """).whole()
    assert list(result.column("launches").values()) == [1]
    assert result.out == "subscriber_conflict\n"


def test_torch_profiler_works_after_a_capture_and_around_one_the_conflict_is_named(machine):
    result = machine.python("""
        with gpufl.capture("kernel") as first:
            import torch  # after gpufl has loaded CUPTI
            tensor = torch.ones(8, device="cuda")
        assert first.result.summary()["complete"], first.result.summary()["warnings"]
        say(len({line.split()[-1] for line in open("/proc/self/maps") if "libcupti" in line}))
        activities = [torch.profiler.ProfilerActivity.CUDA]
        with torch.profiler.profile(activities=activities) as after:
            tensor.cos_(); torch.cuda.synchronize()
        say(sum("cos_kernel" in event.name for event in after.events()))
        with torch.profiler.profile(activities=activities), gpufl.capture("kernel", OUT):
            tensor.sin_()
    """).ok()
    assert result.out.split() == ["1", "1"]
    assert "was tracing when the capture began" in result.err
    assert not result.summary["complete"]


def test_cublas_the_runtime_and_a_torch_graph_around_the_block_are_recorded(machine):
    result = machine.python("""
        import torch
        matrix = torch.ones(256, 256, device="cuda")
        matrix @ matrix; matrix.clone().sin_()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph), gpufl.capture("kernel"):
            matrix.sin_()
        with gpufl.capture("kernel", OUT):
            matrix @ matrix
            for _ in range(5):
                graph.replay()
    """).whole()
    rows = result.capture.kernels.to_pylist()
    replayed = [row for row in rows if row["graph_id"]]
    assert ["sin_kernel" in row["name"] for row in replayed] == [True] * 5
    assert any("gemm" in row["name"] for row in rows), rows
    assert len({row["correlation_id"] for row in rows}) == len(rows)


def test_exclusive_records_the_calls_of_a_model_as_usual(machine):
    usual, exclusive = (machine.launch(MODEL, *more).whole() for more in ([], ["--exclusive"]))
    calls = [each.capture.host_calls for each in (usual, exclusive)]
    assert Counter(calls[0]["name"].to_pylist()) == Counter(calls[1]["name"].to_pylist())
    known = set(calls[1]["correlation_id"].to_pylist())
    for table in (exclusive.capture.kernels, exclusive.capture.memcpys, exclusive.capture.memsets):
        assert set(table["correlation_id"].to_pylist()) <= known
