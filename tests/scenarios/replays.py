"""--graphs replays, which records each replay of a graph as a whole."""

import textwrap

import gpufl

SERVER = """
def built(ms):
    function("inner"); stream = begin_graph()
    launch("inner", 5, ms=ms, stream=stream)
    return stream, end_graph(stream)
start(); function("sample")
(stream, decode), (_, prefill) = built(0.2), built(1)
def serve(steps):
    prefill(1); sync()
    for _ in range(steps):
        with gpufl.range("token"):
            decode(1); launch("sample", ms=0.1, stream=stream)
        sync()
"""


def replays(result):
    return sorted(graph["replays"] for graph in result.summary["graphs"])


class Replays:
    def test_each_replay_has_one_record_and_other_kernels_keep_theirs(self, machine):
        result = machine.launch(f"import gpufl\n{SERVER}serve(30)", "--graphs", "replays").whole()
        summary, launches = result.summary, result.column("launches")
        decode, prefill = (f"CUDA graph {each['graph_id']}" for each in summary["graphs"])
        assert launches == {decode: 30, prefill: 1, "sample": 30}
        assert replays(result) == [1, 30]
        assert summary["graphs"][0]["median_replay_ns"] >= 1e6
        times = result.column("total_ns")
        assert summary["time"][0]["compute_ns"] == sum(times.values())
        assert (summary["steps"]["total"], summary["steps"]["launches"]) == (30, 2)
        (token,) = summary["ranges"]
        assert token["gpu_ns"] == times[decode] + times["sample"]
        rows = [row for row in result.capture.kernels.to_pylist() if row["name"] == decode]
        assert {(row["grid_x"], row["graph_node_id"], row["function"]) for row in rows} == {
            (None, None, "call")
        }
        assert "--graphs nodes" in result.warnings

    def test_a_capture_after_the_start_of_cuda_records_the_nodes_and_says_so(self, machine):
        result = machine.python(f"""with gpufl.capture(output=OUT, graphs="replays"):
{textwrap.indent(SERVER, "    ")}    serve(3)
_, prefill = built(0.1)
with gpufl.capture(output="later", graphs="replays"):
    serve(2)
""").whole()
        assert (replays(result), "inner" in result.column("launches")) == ([1, 3], False)
        later = gpufl.open(machine.folder / "later").summary()
        launches = {each["name"]: each["launches"] for each in later["kernels"]}
        assert (later["complete"], launches) == (True, {"inner": 15, "sample": 2})
        assert "The nodes of graphs were recorded" in " ".join(later["warnings"])

    def test_only_the_replays_within_windows_are_recorded(self, machine):
        program = f"""import gpufl\n{SERVER}
for _ in range(2):
    serve(1); call("cuProfilerStart"); serve(2); call("cuProfilerStop")
serve(1)
"""
        windows = ["--capture-range", "cuda-profiler-api"]
        result = machine.launch(program, "--graphs", "replays", *windows).whole()
        assert (replays(result), result.summary["unfinished"]) == ([2, 4], [])

    def test_a_replay_that_stands_still_is_named(self, machine):
        program = """
            start(); function("k"); stream = begin_graph(); launch("k", ms=5000, stream=stream)
            end_graph(stream)(1); time.sleep(1); os._exit(0)
        """
        result = machine.launch(program, "--graphs", "replays", "--hang-after", "0.3")
        (stuck,) = result.summary["unfinished"]
        assert stuck["name"] == f"CUDA graph {stuck['graph_id']}"
