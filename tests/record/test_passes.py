"""What only the stand-ins can show: exact samples, several devices, and planted losses."""

import pytest
from support.machine import ONE_KERNEL


@pytest.mark.parametrize("attach", ["launcher", "handshake"])
def test_every_device_is_measured(machine, attach):
    program = f"""
        contexts = [start(device) for device in range(3)]
        {"handshake()" if attach == "handshake" else ""}
        for device, context in enumerate(contexts):
            use(context); launch(f"k{{device}}", device + 1, ms=20)
        call("cuMemcpyPeer", *[ctypes.c_size_t(0)] * 4, ctypes.c_size_t(64))
    """
    manual = ["--manual"] if attach == "handshake" else []
    result = machine.launch(
        program, *manual, "--pass", "all", "--no-isolate", FAKE_DEVICES=3
    ).whole()
    assert (
        result.column("launches") == result.column("sass_launches") == {"k0": 1, "k1": 2, "k2": 3}
    )
    assert result.column("samples") == {"k0": 200_000, "k1": 400_000, "k2": 600_000}
    capture = result.capture
    for table in (capture.kernels, capture.pc_samples, capture.sass):
        places = {(row["name"], row["device"]) for row in table.to_pylist()}
        assert places == {("k0", 0), ("k1", 1), ("k2", 2)}
    assert [(copy["kind"], copy["bytes"]) for copy in result.summary["memcpys"]] == [("PtoP", 64)]


def test_the_not_issued_twin_is_kept_but_not_summed(machine):
    result = machine.launch(ONE_KERNEL, "--pass", "pcsampling").whole()
    assert result.column("stalls") == {"k": {"long_scoreboard": 9000, "selected": 1000}}
    assert result.capture.pc_samples["not_issued_samples"].to_pylist() == [7000, 0]


def test_a_long_run_is_drained_as_it_goes(machine):
    program = "import time; start(); launch('k', 3, ms=0.001); time.sleep(2)"
    result = machine.launch(program, "--pass", "pcsampling", FAKE_PCS=50_000).whole()
    assert result.column("samples") == {"k": 3 * 50_000 * 10}
    assert result.capture.pc_samples.num_rows == 2 * 50_000


def test_samples_that_did_not_fit_are_counted_as_lost(machine):
    program = "import os; start(); launch('k', ms=0.001); reset()"
    result = machine.launch(program, "--pass", "pcsampling", FAKE_PCS=2**17 + 5).ok()
    assert (result.summary["sampling"]["lost"], result.summary["complete"]) == (50, False)


@pytest.mark.parametrize(("dropped", "complete"), [(50, True), (500, False)])
def test_dropped_samples_are_reported_and_many_make_the_capture_incomplete(
    machine, dropped, complete
):
    result = machine.launch(ONE_KERNEL, "--pass", "pcsampling", FAKE_DROPPED_SAMPLES=dropped)
    assert result.summary["complete"] == complete
    assert f"{dropped} of {10_000 + dropped:,} PC samples were lost" in result.warnings


def test_non_user_samples_are_counted(machine):
    result = machine.launch(ONE_KERNEL + "launch('driver_copy', ms=3)", "--pass", "pcsampling")
    assert result.summary["sampling"] == {
        "period_cycles": 16384,
        "total": 40_000,
        "attributed": 10_000,
        "non_user": 30_000,
        "dropped": 0,
        "lost": 0,
    }
    assert "75% of the PC samples belong to no known kernel" in result.warnings


@pytest.mark.parametrize(("period", "buffer_mib"), [(9, 512), (14, 512), (16, 128), (31, 32)])
def test_the_sampling_period_reaches_cupti_and_sizes_an_h100s_buffer(machine, period, buffer_mib):
    options = ("--pass", "pcsampling", "--sampling-period", str(period))
    card = {"FAKE_SMS": 132, "FAKE_PERIOD": period, "FAKE_BUFFER_MIB": buffer_mib}
    result = machine.launch(ONE_KERNEL, *options, **card).whole()
    assert result.summary["sampling"]["period_cycles"] == 2**period


@pytest.mark.parametrize(
    ("passes", "complete"), [("kernel,pcsampling", True), ("pcsampling", False)]
)
def test_a_tiny_kernel_gives_too_few_samples(machine, passes, complete):
    result = machine.launch("start(); launch('k')", "--pass", passes, "--no-isolate").ok()
    assert "too few samples" in result.warnings
    assert result.summary["complete"] == complete


def test_kernels_that_cupti_skips_are_named(machine):
    result = machine.launch(ONE_KERNEL + "launch('cudnn_conv', 4)", "--pass", "sass").ok()
    assert result.column("inst_executed") == {"k": 28, "cudnn_conv": None}
    assert result.summary["sass_uncounted"] == [
        {"name": "cudnn_conv", "launches": 4, "reason": "not_instrumented"}
    ]
    assert not result.summary["complete"]
    assert "got no counts: cudnn_conv" in result.err


def test_a_kernel_that_only_the_kernel_pass_saw_is_named(machine):
    program = ONE_KERNEL + "import os\nif os.environ['GPUFL_RUN'] == '0': launch('once')"
    result = machine.launch(program, "--pass", "kernel,sass").ok()
    assert result.summary["sass_uncounted"] == [
        {"name": "once", "launches": 1, "reason": "not_seen"}
    ]


def test_a_refused_launch_uses_up_none_of_the_bounds(machine):
    program = """
        start()
        try:
            launch("k", block=(2048, 1, 1))
        except AssertionError:
            launch("k", 2)
    """
    result = machine.launch(program, "--pass", "sass", "--launch-count", "1").whole()
    assert (result.column("sass_launches"), result.column("inst_executed")) == ({"k": 1}, {"k": 28})


def test_bounds_hold_across_threads(machine):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        context = start(); function("a"); function("b")
        list(ThreadPoolExecutor(8).map(lambda name: (use(context), launch(name, 200)), "ab" * 4))
    """
    bounds = ("--kernel", "a", "--launch-skip", "100", "--launch-count", "500")
    result = machine.launch(program, "--pass", "sass", *bounds).whole()
    assert result.column("inst_executed") == {"a": 500 * 28, "b": None}


@pytest.mark.parametrize(
    ("pattern", "chosen"),
    [(r"^k[\d_]+$", {"k_12"}), (r"\D$", {"kd", "x" * 100_000}), (r"^[\w]{2}$|nothing", {"kd"})],
    ids=["digits", "non-digit", "word"],
)
def test_kernel_patterns_take_the_usual_classes_and_long_names(machine, pattern, chosen):
    program = "start(); [launch(name) for name in ('k_12', 'kd', 'x' * 100_000)]"
    result = machine.launch(program, "--pass", "sass", "--kernel", pattern).whole()
    assert {name for name, count in result.column("sass_launches").items() if count} == chosen


def test_a_filter_that_matches_nothing_is_not_a_success(machine):
    result = machine.launch(ONE_KERNEL, "--pass", "sass", "--kernel", "typo", "--strict")
    assert result.status == 125
    assert "The sass pass is empty. Check --kernel" in result.warnings


def test_launch_shapes_are_listed_as_variants(machine):
    program = "start(); launch('k', 2, ms=1); launch('k', ms=5, block=(128, 1, 1))"
    variants = machine.launch(program).whole().column("variants")["k"]
    assert [(each["block"], each["launches"], each["total_ns"]) for each in variants] == [
        ([128, 1, 1], 1, 5_000_500),
        ([64, 1, 1], 2, 2_001_000),
    ]


def test_dropped_records_make_the_capture_incomplete(machine):
    result = machine.launch(ONE_KERNEL, FAKE_DROPPED_RECORDS=12).ok()
    assert (result.summary["processes"][0]["dropped"], result.summary["complete"]) == (12, False)


@pytest.mark.parametrize(
    ("passes", "fault", "words"),
    [
        ("kernel", "cuptiActivityFlushAll=999", "cuptiActivityFlushAll failed"),
        ("kernel", "cuptiActivityGetNextRecord=21@2", "cuptiActivityGetNextRecord failed"),
        ("pcsampling", "cuptiPCSamplingGetData=8", "sample buffer overflowed"),
        ("pcsampling", "cuptiPCSamplingDisable=999", "another process samples the same GPU"),
        ("sass", "cuptiSassMetricsFlushData=999", "cuptiSassMetricsFlushData failed"),
    ],
)
def test_a_failure_while_collecting_is_named_and_spares_the_target(machine, passes, fault, words):
    result = machine.launch(ONE_KERNEL, "--pass", passes, FAKE_FAIL=fault).ok()
    assert not result.summary["complete"]
    assert words in result.warnings


def test_an_overflow_in_the_last_buffer_is_noticed_and_its_samples_kept(machine):
    result = machine.launch(ONE_KERNEL, "--pass", "pcsampling", FAKE_OVERFLOW=1).ok()
    assert (result.summary["complete"], result.column("samples")) == (False, {"k": 10_000})


def test_exit_keeps_finished_kernels_behind_one_on_a_context_that_is_not_current(machine):
    program = "init(); new_context(); launch('done', 100); launch('slow', ms=500_000); use(None)"
    result = machine.launch(program, "--pass", "kernel,pcsampling", "--no-isolate").ok()
    assert result.column("launches") == {"done": 100, "slow": 1}


def test_what_a_pass_that_was_cut_short_lacks_is_null_not_zero(machine):
    program = "import os; start(); launch('k')\nif os.environ['GPUFL_RUN'] == '0': os._exit(0)"
    result = machine.launch(
        program, "--pass", "all", "--no-isolate", FAKE_FAIL="cuptiActivityFlushAll=999"
    ).ok()
    assert result.column("launches") == result.column("samples") == {"k": None}


def test_runs_that_did_different_work_are_pointed_out(machine):
    program = "import sys; start(); launch('k', int(sys.stdin.read() or 1))"
    result = machine.launch(program, "--pass", "kernel,sass", stdin="3").ok()
    assert "Launch counts differ for k." in result.warnings


def test_a_takeover_check_that_cannot_run_says_so(machine):
    result = machine.launch(ONE_KERNEL, FAKE_FAIL="cuptiActivityEnableAndDump=1").whole()
    assert "could not confirm" in result.warnings
    assert result.summary["memsets"] == {"count": 0, "bytes": 0, "total_ns": 0}


def test_another_tool_taking_over_the_records_is_noticed(machine):
    program = ONE_KERNEL + "ctypes.CDLL('libcupti.so.13').fake_take_over(); launch('k')"
    result = machine.launch(program).ok()
    assert not result.summary["complete"]
    assert "took over CUPTI's records" in result.warnings


def test_a_host_that_closes_every_descriptor_keeps_its_own_files_intact(machine):
    program = "import os; os.closerange(3, 256); own = [open(f'own{n}', 'w') for n in range(9)]"
    result = machine.launch(f"{ONE_KERNEL}{program}; launch('k'); sync(); reset()").whole()
    assert result.column("launches") == {"k": 2}
    assert {file.read_text() for file in machine.folder.glob("own*")} == {""}


def test_a_failed_write_ends_the_recording_and_not_the_job(machine):
    program = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        start(); resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        launch("k", 5000)
    """
    result = machine.launch(program).ok()
    assert not result.summary["complete"]
    assert "File too large" in result.warnings


def test_memory_metrics_are_counted_where_the_gpu_has_them_unless_turned_off(machine):
    def metrics(*options):
        result = machine.launch("start(); launch('k')", "--pass", "sass", *options).whole()
        return result.column("metrics")["k"]

    assert metrics() == {"sectors_mem_global": 0, "sectors_mem_global_ideal": 0}
    assert metrics("--no-memory-metrics") == {}
