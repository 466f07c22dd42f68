"""What the counters pass does where only the stand-ins can take it. Its scenarios have the rest."""

import pytest
from scenarios.counters import COUNTERS, measured, reasons


def test_rates_are_the_kernels_own_and_not_those_of_its_longer_range(machine):
    result = machine.launch(
        "start(); launch('copy', 12, ms=0.1); launch('half_gemm', 12, ms=0.1); sync()", *COUNTERS
    ).whole()
    copy, gemm = (result.column("counters")[name] for name in ("copy", "half_gemm"))
    assert copy["duration_ns"] == pytest.approx(100_500)
    assert (copy["dram_percent"], gemm["tensor_percent"]) == pytest.approx((90, 80))
    assert copy["dram_read_bytes"] == pytest.approx(3350 * 0.45 * 100_500)
    # The set that counts fp16 is measured only where the other types leave activity unexplained.
    assert any("fp16" in name for name in gemm["metrics"])
    assert not any("fp16" in name for name in copy["metrics"])


def test_a_kernel_that_slows_the_clock_is_rated_by_its_own_cycles(machine):
    # A slow host leaves the GPU idle, at its full clock, for most of each range.
    program = "start(); launch('light'); launch('hot_gemm', 12, ms=1); sync()"
    result = machine.launch(program, *COUNTERS, FAKE_DELAY="cuEventCreate=3").whole()
    counters = result.column("counters")["hot_gemm"]
    assert counters["tensor_percent"] == pytest.approx(80, rel=0.005)
    metrics = counters["metrics"]
    assert metrics["sm__cycles_elapsed.avg.per_second"] == pytest.approx(1.45e9, rel=0.005)
    of_a_later_set = "sm__inst_executed_pipe_xu.avg.pct_of_peak_sustained_elapsed"
    assert metrics[of_a_later_set] == pytest.approx(1, rel=0.005)


def test_layers_share_their_measurements_unless_their_durations_differ(machine):
    # Without stacks, the nodes of a graph differ only as the layers of a model do.
    result = machine.launch(
        """
        start(); function("gemm")
        stream = begin_graph()
        launch("gemm", 10, ms=0.1, stream=stream); launch("gemm", ms=0.5, stream=stream)
        replay = end_graph(stream)
        for _ in range(8): replay(1); time.sleep(0.11)
        """,
        *COUNTERS,
        "--no-stacks",
    ).whole()
    rows = [row for row in result.capture.kernels.to_pylist() if row["measured"]]
    long = sum(row["end_ns"] - row["start_ns"] > 400_000 for row in rows)
    assert long >= 3
    assert 4 <= len(rows) - long <= 6


def test_a_loop_whose_shapes_never_repeat_is_soon_left_alone(machine):
    result = machine.launch(
        "start()\nfor n in range(1, 100): launch('k', grid=(n, 1, 1))\nsync()", *COUNTERS
    ).whole()
    assert (measured(result), reasons(result)) == ({"k": 32}, {("k", "limit")})


def test_a_graph_whose_kernel_never_has_the_gpu_to_itself_is_soon_left_alone(machine):
    result = machine.launch(
        """
        start(); function("slow"); function("beside")
        stream = begin_graph()
        launch("slow", ms=500, stream=stream); launch("beside", stream=stream)
        replay = end_graph(stream)
        for _ in range(5): replay(1); sync()
        """,
        *COUNTERS,
        *("--skip-kernel", "slow"),
        FAKE_NO_EDGES=1,
    ).ok()
    assert result.column("launches") == {"slow": 5, "beside": 5}
    rows = result.capture.unmeasured.to_pylist()
    assert sum(row["launches"] for row in rows if row["reason"] == "gpu_busy") == 3


def test_a_kernel_right_after_a_copy_is_replayed_too(machine):
    result = machine.launch(
        """
        start(); function("next"); function("later"); memory = allocate(64)
        stream = begin_graph()
        call("cuMemcpyDtoDAsync_v2", memory, memory, c_size_t(64), stream)
        launch("next", stream=stream); launch("later", stream=stream)
        end_graph(stream)(20); sync()
        for _ in range(20):
            call("cuMemcpyDtoDAsync_v2", memory, memory, c_size_t(64), stream)
            launch("plain", stream=stream)
        sync()
        """,
        *("--metrics", "sm__throughput.avg.pct_of_peak_sustained_elapsed"),
    ).whole()
    rows = result.capture.counters.to_pylist()
    assert {row["name"] for row in rows if row["passes"] > 1} == {"next", "later", "plain"}
    assert result.capture.memcpys.num_rows == 40


@pytest.mark.parametrize("keeps_arguments", [0, 1])
def test_no_node_runs_twice_or_against_an_edit_of_its_graph(machine, keeps_arguments):
    result = machine.launch(
        """
        start()
        graph("whole")(6)
        edited = graph("edited"); edited(1)
        node = c_void_p()
        call("cuGraphGetNodes", edited.graph, byref(node), byref(c_size_t(1)))
        call("cuGraphNodeSetEnabled", edited.executable, node, 0)
        edited(5); sync()
        """,
        *COUNTERS,
        FAKE_KEEPS_ARGUMENTS=keeps_arguments,
    ).ok()
    assert result.column("launches") == {"whole": 6, "edited": 1}
    assert bool(measured(result)) == result.summary["complete"] == (not keeps_arguments)


def test_a_graph_whose_nodes_change_before_each_replay_gets_every_set(machine):
    result = machine.launch(
        """
        start(); function("new"); node, kernel = c_void_p(), (c_uint64 * 9)()
        plain, nested, child = graph("old"), graph("old", nested=True), graph("new_child")
        for _ in range(10):
            call("cuGraphGetNodes", plain.graph, byref(node), byref(c_size_t(1)))
            call("cuGraphKernelNodeGetParams_v2", node, kernel); kernel[0] = function("new").value
            call("cuGraphExecKernelNodeSetParams_v2", plain.executable, node, kernel); plain(1)
            call("cuGraphGetNodes", nested.graph, byref(node), byref(c_size_t(1)))
            call("cuGraphExecChildGraphNodeSetParams", nested.executable, node, child.graph)
            nested(1); sync()
        """,
        *COUNTERS,
    ).whole()
    assert result.column("launches") == {"new": 10, "new_child": 10}
    assert min(measured(result)[name] for name in ("new", "new_child")) >= 3


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ("cuptiRangeProfilerStart=26@3", "counters_busy"),
        ("cuptiRangeProfilerPopRange=999@2", "failed"),
        ("cuptiRangeProfilerDecodeData=999@2", "failed"),
    ],
)
def test_the_job_and_its_trace_outlive_a_failure_of_the_counters(machine, failure, reason):
    result = machine.launch(
        "start(); graph('node')(10); launch('k', 10); sync()", *COUNTERS, FAKE_FAIL=failure
    ).ok()
    assert result.column("launches") == {"node": 10, "k": 10}
    assert ("k", reason) in reasons(result)
    assert not result.summary["complete"]
    assert failure.split("=")[0] in result.warnings


def test_a_context_that_ends_under_a_kernel_leaves_the_counters_to_the_next(machine):
    program = "start(); launch('slow', ms=2500); reset(); start(); launch('next', 3); sync()"
    result = machine.launch(program, *COUNTERS).ok()
    assert result.column("counters")["next"]
    assert reasons(result) == {("slow", "gpu_busy")}


def test_what_rules_the_counters_out_is_named_before_the_first_kernel(machine):
    cases = [
        ("FAKE_FAIL", "cuptiRangeProfilerEnable=35", "insufficient_privileges", "CAP_SYS_ADMIN"),
        ("FAKE_FAIL", "cuptiRangeProfilerStart=26", "counters_busy", "dcgmi profile --pause"),
        ("FAKE_NAME", "NVIDIA H100 80GB HBM3 MIG 1g.10gb", "unsupported_device", "a whole GPU"),
        ("FAKE_UNSUPPORTED", "wsl", "unsupported_device", "native Linux"),
        ("FAKE_UNSUPPORTED", "architecture", "unsupported_device", "too old or too new"),
        ("GPUFL_METRICS", "dram__bytes", "metric_unavailable", "`gpufl metrics` lists"),
    ]
    result = machine.python(f"""
        from gpufl.record import native
        start()
        for number, (variable, value, *_) in enumerate({cases}):
            os.environ[variable] = value
            os.makedirs(folder := f"{{OUT}}/{{number}}")
            try:
                native.start({{"GPUFL_PASSES": "counters", "GPUFL_OUTPUT": folder}})
            except gpufl.NotReadyError as error:
                print(error)
            del os.environ[variable]
    """).ok()
    for line, (*_, reason, remedy) in zip(result.out.splitlines(), cases, strict=True):
        assert line.startswith(reason), line
        assert remedy in line


def test_an_old_cupti_stops_the_pass_but_not_all_the_others(machine, fakes):
    old = {"GPUFL_CUPTI_DIRS": fakes / "cupti12", "FAKE_CUPTI_VERSION": 22}
    program = "start(); launch('k', 3, ms=1); sync(); say('ran')"
    stopped = machine.launch(program, *COUNTERS, **old)
    assert (stopped.status, stopped.out) == (125, "")
    assert "needs CUPTI 12.6.80 or later" in stopped.err
    result = machine.launch(program, "--pass", "all", **old).whole()
    assert result.column("launches") == result.column("sass_launches") == {"k": 3}
    assert "Counters were left out" in result.warnings
    assert result.summary["counters"] is None


def test_asked_metrics_reach_the_report_and_the_c_api_adds_the_kernel_pass(machine):
    result = machine.python("""
        from gpufl.record import native
        start()
        with gpufl.capture(metrics="sm__inst_executed.sum") as asked:
            launch("k", ms=1)
        (kernel,) = asked.result.summary()["kernels"]
        print("sm__inst_executed.sum" in kernel["counters"]["metrics"])
        os.mkdir(OUT)
        native.start({"GPUFL_PASSES": "counters", "GPUFL_OUTPUT": OUT})
        launch("k", 4, ms=1); sync()
        assert not native.stop(1000)
    """).ok()
    assert result.out == "True\n"
    assert (result.process["passes"], result.column("launches")) == (
        ["kernel", "counters"],
        {"k": 4},
    )


def test_tritons_benchmark_is_measured_only_in_its_warm_up(machine):
    (machine.folder / "triton").mkdir()
    (machine.folder / "triton" / "testing.py").write_text("""
from host import *
def do_bench():
    call("cuEventCreate", byref(event := c_void_p()), 0)
    def timed(times):
        call("cuEventRecord", event, None); launch("k", times); call("cuEventRecord", event, None)
    launch("k"); timed(5)
    launch("k", 10, grid=(3, 1, 1))
    for _ in range(20): timed(1)
""")
    result = machine.launch(
        "from triton.testing import do_bench; start(); do_bench(); sync()", *COUNTERS
    ).whole()
    by_grid = measured(result, "grid_x")
    assert by_grid[2] == 1
    assert by_grid[3] >= 3
