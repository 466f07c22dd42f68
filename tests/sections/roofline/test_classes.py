import json

import pytest
from sections.roofline.declared import ARCH, COPY, GEMM, TINY, by_name, capture_of, process
from support.machine import RECORDED
from support.made_up import H100, Process, Telemetry, write_job
from support.timeline_rows import T0, call, kernel, marked

import gpufl

NO_LATENCY = {key: value for key, value in ARCH.items() if key != "mem_latency_us"}


def test_a_gemm_a_copy_and_a_tiny_kernel_land_in_the_three_classes(tmp_path):
    summary = capture_of(tmp_path, TINY, GEMM, COPY).summary(arch=ARCH)
    keys = ("bound", "roofline_ns", "roofline_share")
    assert [(name, *map(each.get, keys)) for name, each in by_name(summary).items()] == [
        ("gemm", "COMPUTE_BOUND", 1_500_000, 0.75),
        ("copy", "MEMORY_BOUND", 900_000, 0.9),
        ("tiny", "LATENCY_BOUND", 400, 0.25),
    ]
    tiny = by_name(summary)["tiny"]
    assert (tiny["launch_share"], tiny["launch_call_ns"]) == (0.625, 5)
    assert (summary["roofline"]["rule"], summary["warnings"]) == ("three-way", [])


@pytest.mark.parametrize(
    ("compute_us", "size", "bound", "roofline_us"),
    [
        (0.01, 1024, "LATENCY_BOUND", 0.3),
        (1, 16 << 20, "MEMORY_BOUND", (16 << 20) / 5300e3),
        (100, 1024, "COMPUTE_BOUND", 100),
        (1, 5_300_000, "COMPUTE_BOUND", 1),  # a tie with memory
        (0.01, 1_590_000, "MEMORY_BOUND", 0.3),  # and with latency
    ],
)
def test_the_roofline_time_is_the_largest_of_three_and_no_sum(
    tmp_path, compute_us, size, bound, roofline_us
):
    arch = {
        "mem_bw_gbps": 5300,
        "mem_latency_us": 0.3,
        "max_achievable_tflops": {"matrix_bf16": 500},
    }
    run = {**GEMM, "flops": round(compute_us * 500e6), "bytes": size}
    found = by_name(capture_of(tmp_path, run).summary(arch=arch))["gemm"]
    assert (found["bound"], found["roofline_ns"]) == (bound, pytest.approx(roofline_us * 1e3, 1e-6))


def test_without_a_latency_the_rule_is_two_way_and_warns_once(tmp_path, machine):
    (tmp_path / "arch.json").write_text(json.dumps(NO_LATENCY))
    capture = capture_of(tmp_path, TINY, {**TINY, "name": "other"})
    summary = capture.summary(arch=tmp_path / "arch.json")
    assert {each["bound"] for each in by_name(summary).values()} == {"MEMORY_BOUND"}
    assert (summary["roofline"]["rule"], summary["complete"]) == ("two-way", True)
    for form in ("text", "markdown", "html"):
        report = machine.gpufl("report", capture.path, "--arch=arch.json", "--format", form).ok()
        assert (report.out + report.err).count("no range can be") == 1


def test_a_latency_from_a_small_table_is_used_with_a_warning(tmp_path):
    arch = {**ARCH, "gpufl": {"measurements": {"mem_latency_us": {"is_dram": False}}}}
    (warning,) = capture_of(tmp_path, TINY).summary(arch=arch)["warnings"]
    assert "may be that of the L2 cache" in warning


def test_without_an_arch_file_the_peak_table_is_used_and_named(tmp_path, machine):
    capture = capture_of(tmp_path, GEMM, COPY)
    summary = capture.summary()
    assert by_name(summary)["gemm"]["ceilings"] == {
        "kind": "matrix_bf16",
        "tflops": pytest.approx(1070.5, abs=0.1),
        "tflops_source": "peak table",
        "gbps": pytest.approx(3352.3, abs=0.1),
        "gbps_source": "peak table",
        "latency_us": None,
    }
    assert (summary["roofline"]["arch"], by_name(summary)["copy"]["bound"]) == (
        None,
        "MEMORY_BOUND",
    )
    text = " ".join(machine.gpufl("report", capture.path).ok().out.split())
    assert "No arch file was given, so the ceilings are from the peak table" in text
    assert "at the rated SM clock, 1,980 MHz" in text


def test_each_run_has_its_own_roofline_time(tmp_path):
    runs = [GEMM, *[{**TINY, "name": "gemm", "dtype": "bf16"}] * 3]
    found = by_name(capture_of(tmp_path, *runs).summary(arch=ARCH))["gemm"]
    assert (found["count"], found["launches"], found["flops"]) == (4, 4, GEMM["flops"] + 3)
    assert (found["bound"], found["roofline_ns"]) == ("COMPUTE_BOUND", 1_500_000 + 3 * 400)


def test_runs_that_declare_nothing_or_were_cut_add_no_time(tmp_path):
    runs = [GEMM, {"name": "gemm", "ns": 9_000_000}, {**GEMM, "ns": 5, "cut": 1}]
    found = by_name(capture_of(tmp_path, *runs).summary(arch=ARCH))["gemm"]
    assert (found["count"], found["gpu_ns"]) == (1, GEMM["ns"])


def test_a_range_owns_its_children_s_work_and_ranks_add_up(tmp_path):
    work = {"flops": 10**12, "bytes": 1000, "dtype": "bf16"}
    ranges = [marked(0, 100, "step", 1, **work), marked(10, 20, "inner", 2, parent_id=1, **work)]
    kernels = [kernel(200, 700, launch=1), kernel(700, 900, launch=2)]
    calls = [call(15, 1), call(50, 2), call(60, 3, name="cudaDeviceSynchronize", length=30)]
    ranks = (Process(kernels, host_calls=calls, ranges=ranges, rank=rank) for rank in (0, 1))
    capture = gpufl.open(write_job(tmp_path / "job", *ranks))

    def times(**chosen):
        found = by_name(capture.summary(**chosen))
        return {name: (each["gpu_ns"], each["launch_call_ns"]) for name, each in found.items()}

    assert times() == {"step": (1400, 4), "step/inner": (1000, 2)}
    assert times(ranks=[1], range="inner") == {"inner": (500, 1)}


def test_different_cards_are_never_mixed(tmp_path):
    a100 = {**H100, "device": 1, "name": "NVIDIA A100", "compute_capability": "8.0", "sms": 108}
    devices = (H100, {**a100, "sm_clock_khz": 1_410_000})
    summary = capture_of(
        tmp_path, GEMM, {**GEMM, "device": 1, "ns": 5_000_000, "bytes": 1}, devices=devices
    ).summary()
    peaks = [(e["gpu"], round(e["ceilings"]["tflops"])) for e in summary["roofline"]["ranges"]]
    assert peaks == [("NVIDIA A100", 312), (H100["name"], 1071)]


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [
        ("bfloat16", "matrix_bf16"),
        ("Half", "matrix_fp16"),
        ("<class 'numpy.float64'>", "matrix_fp64"),
        ("float8_e4m3fn", "matrix_fp8"),
        ("vector_fp32", "vector_fp32"),
        ("", "matrix_bf16"),
        ("complex64", None),
    ],
)
def test_a_type_is_known_by_its_usual_names(tmp_path, dtype, kind):
    found = by_name(capture_of(tmp_path, {**GEMM, "dtype": dtype}).summary())["gemm"]
    assert (found["ceilings"]["kind"], bool(found["bound"])) == (kind, bool(kind))
    assert (found["speed_of_light"]["share"] is None) == (not kind or not dtype)


@pytest.mark.parametrize(
    ("change", "device", "why"),
    [
        ({"bytes": 0}, {}, "it declares no bytes="),
        ({"ns": 0}, {}, "it owns no finished GPU work"),
        ({"dtype": "mxfp8"}, {}, "matrix_mxfp8 is unsupported on this card"),
        ({}, {"name": "NVIDIA X1"}, "this card's matrix_bf16 rate is unknown"),
        ({}, {"memory_bus_bits": 0}, "this card's bandwidth is unknown"),
    ],
)
def test_a_range_that_cannot_be_classed_says_why(tmp_path, machine, change, device, why):
    capture = capture_of(tmp_path, {**GEMM, **change}, COPY, devices=[{**H100, **device}])
    found = by_name(capture.summary())["gemm"]
    assert (found["bound"], found["roofline_ns"], found["roofline_share"]) == (None, None, None)
    for form in ("text", "html"):
        report = machine.gpufl("report", capture.path, "--format", form).ok().out
        assert why in " ".join(report.replace("&#39;", "'").split())


def test_what_the_file_lacks_comes_from_the_peak_table_with_a_warning(tmp_path):
    arch = {"name": "MI300X", "mem_latency_us": 0.3, "max_achievable_tflops": {"matrix_bf16": 0}}
    summary = capture_of(tmp_path, GEMM).summary(arch=arch)
    assert by_name(summary)["gemm"]["ceilings"]["tflops_source"] == "peak table"
    lacking, other_card = summary["warnings"]
    assert "no measured matrix_bf16; mem_bw_gbps" in lacking
    assert "is of MI300X, and the work ran on NVIDIA H100" in other_card


def test_an_arch_file_with_nothing_to_class_says_what_to_do(tmp_path):
    assert gpufl.open(RECORDED).summary()["roofline"] is None
    assert "Give gpufl.range() flops=" in gpufl.open(RECORDED).summary(arch=ARCH)["warnings"][-1]
    cut = capture_of(tmp_path, GEMM).summary(arch=ARCH, end_ns=1000)
    assert (cut["roofline"]["ranges"], "Use --range" in cut["warnings"][0]) == ([], True)


def test_names_that_never_repeat_are_bounded_and_counted(tmp_path):
    letters = str.maketrans("0123456789", "abcdefghij")  # numbered names would share a row
    runs = ({**COPY, "name": str(at).translate(letters), "ns": 1000 + at} for at in range(1200))
    section = gpufl.open(write_job(tmp_path / "job", process(*runs))).summary()["roofline"]
    assert (len(section["ranges"]), section["left_out"]) == (1000, 200)
    assert section["ranges"][0]["path"] == ["bbjj"]


def light(tmp_path, clocks, run=GEMM, step_ns=200_000_000, **series):
    """The second sample is taken as the range begins."""
    times = [T0 + (at - 1) * step_ns for at in range(len(clocks))]
    telemetry = Telemetry({"time_ns": times, "sm_clock": clocks, **series})
    found = by_name(capture_of(tmp_path, run, telemetry=telemetry).summary())
    return found["gemm"]["speed_of_light"]


def test_the_speed_of_light_is_at_the_clock_sampled_during_the_work(tmp_path):
    run = {**GEMM, "ns": 4 * 10**8, "flops": 240 * 10**12}
    assert light(tmp_path, [1980, 1400, 1400, 1600, 345], run) == {
        "share": round(600 / (4096 * 132 * 1500e-6), 4),
        "faulty": False,
        "rate": 4096,
        "sms": 132,
        "clock_mhz": 1500,
        "clock_source": "sampled",
        "peak_tflops": 811.008,
    }


@pytest.mark.parametrize("clocks", [[345, 345, 1755, 345], [345, 1755, 345, 345]])
def test_a_sample_of_the_gpu_at_rest_does_not_lower_the_ceiling(tmp_path, clocks):
    assert light(tmp_path, clocks)["clock_mhz"] == 1755


@pytest.mark.parametrize(
    ("clock", "how"),
    [(None, {}), (345, {"throttle_reasons": 0x1}), (345, {"step_ns": 10**10})],
    ids=["unread", "at rest", "far away"],
)
def test_with_no_sample_of_the_work_the_rated_clock_is_used_and_named(tmp_path, clock, how):
    found = light(tmp_path, [clock] * 4, **how)
    assert (found["clock_mhz"], found["clock_source"]) == (1980, "rated")


def test_sparse_samples_within_long_work_give_its_clock(tmp_path):
    found = light(tmp_path, [345, 1980, 1400, 1600, 345], {**GEMM, "ns": 25 * 10**8}, 10**9)
    assert (found["clock_mhz"], found["clock_source"]) == (1500, "sampled")


def test_over_100_percent_is_flagged_as_faulty(tmp_path, machine):
    assert light(tmp_path, [1000] * 4)["faulty"]
    assert "FAULTY MEASUREMENT" in machine.gpufl("report", tmp_path / "job").ok().out


@pytest.mark.parametrize(
    "variables",
    [
        {"CUDA_VISIBLE_DEVICES": "1"},
        {"FAKE_FASTEST": "1,0"},
    ],
    ids=["hidden", "reversed"],
)
@pytest.mark.parametrize("how", ["launch", "capture"])
def test_the_clock_is_of_the_boosted_gpu_while_nvml_s_first_idles(machine, board, variables, how):
    board.set(0, sm_clock=345)
    board.set(1, sm_clock=1755)
    work = (
        "start(); function('gemm')\n"
        "with gpufl.range('gemm', flops=7e12, bytes=1e9, dtype='bf16'): launch('gemm', ms=300)\n"
        "sync()"
    )
    variables = {"FAKE_DEVICES": 2, "FAKE_NAME": "NVIDIA H100", **variables}
    if how == "launch":
        result = machine.launch(f"import gpufl\n{work}", "--telemetry", **variables)
    else:
        block = work.replace("\n", "\n    ")
        program = f"with gpufl.capture(output=OUT, telemetry='sm_clock'):\n    {block}"
        result = machine.python(program, **variables)
    found = by_name(result.whole().summary)["gemm"]["speed_of_light"]
    assert (found["clock_mhz"], found["clock_source"], found["faulty"]) == (1755, "sampled", False)
    assert found["share"] == pytest.approx(7 / 0.3 / (4096 * 4 * 1755e-6), abs=0.001)
