import random

import pytest
from support.made_up import Process, write_job
from support.made_up_stacks import Frames, launching, line, operator

import gpufl
from gpufl.cli import main
from gpufl.engine.operators.charges import charges_of
from gpufl.engine.operators.costs import _FORMULAS, cost_of
from gpufl.engine.process_rows import ProcessRows

TRAIN, OTHER = line("/app/train.py", 9), line("/app/train.py", 12)
WIDE = "bfloat16[4096,4096], bfloat16[4096,4096]"
WIDE_FLOPS = 2 * 4096**3
SINGLE = WIDE.replace("bfloat16", "float32")
OPS = {"options": {"ops": True}}
US = 1000


def first(name, inputs=""):
    return operator(f"aten::{name}", inputs)


def later(name, inputs=""):
    return operator(f"aten::{name}", inputs, begins_call=False)


def summary_of(folder, *launches, **selection):
    return gpufl.open(write_job(folder / "job", launching(*launches, **OPS))).summary(**selection)


def figures(summary):
    return [(e["name"][6:], e["calls"], e["gpu_ns"], e["flops"]) for e in summary["operators"]]


def test_without_the_option_the_keys_are_null(tmp_path):
    summary = gpufl.open(write_job(tmp_path / "job", launching(([TRAIN], "k", 5)))).summary()
    assert [summary[key] for key in ("operators", "arithmetic", "roofline")] == [None] * 3


def test_a_capture_with_the_option_and_no_operator_says_so(tmp_path):
    summary = summary_of(tmp_path, ([TRAIN], "k", 5))
    assert (summary["operators"], summary["arithmetic"]) == ([], None)
    assert "No work has an operator" in summary["warnings"][0]


def test_an_entry_has_its_inputs_and_its_chief_line(tmp_path):
    summary = summary_of(
        tmp_path,
        ([TRAIN, first("mm", WIDE)], "gemm", 300),
        ([OTHER, first("matmul", WIDE), first("mm", WIDE)], "gemm", 200),
        ([OTHER, first("mm", WIDE)], "gemm", 200),
    )
    (entry,) = summary["operators"]
    assert entry.pop("call_site")["line"] == 12
    assert entry == {
        "name": "aten::mm",
        "shapes": [[4096, 4096], [4096, 4096]],
        "dtypes": ["bfloat16", "bfloat16"],
        "inputs": WIDE,
        "calls": 3,
        "gpu_ns": 700,
        "flops": 3 * WIDE_FLOPS,
    }
    by_dtype = {"bfloat16": 3 * WIDE_FLOPS}
    assert summary["arithmetic"] == {
        "flops": 3 * WIDE_FLOPS,
        "gpu_ns": 700,
        "flops_by_dtype": by_dtype,
    }


def test_work_inside_a_product_is_the_product_s_and_other_work_is_the_innermost_operator_s(
    tmp_path,
):
    summary = summary_of(
        tmp_path,
        ([TRAIN, first("mm", WIDE), first("copy_")], "copy", 10),
        ([TRAIN, later("mm", WIDE)], "gemm", 100),
        ([TRAIN, first("contiguous"), first("clone"), first("copy_")], "copy", 20),
        # A call counts even if it began with the work of another.
        ([TRAIN, first("sum"), first("fill_")], "fill", 1),
        ([TRAIN, later("sum")], "reduce", 5),
        ([TRAIN], "triton", 1000),
    )
    assert figures(summary) == [
        ("mm", 1, 110, WIDE_FLOPS),
        ("copy_", 1, 20, None),
        ("sum", 1, 5, None),
        ("fill_", 1, 1, None),
    ]


def test_flops_count_once_however_operators_nest(tmp_path):
    image, geometry = "float32[1,2,8,8], float32[4,2,3,3]", "(1,1), (1,1), (1,1)"
    whole = f"{image}, _, {geometry}, False, (0,0), 1"
    cudnn = first("cudnn_convolution", f"{image}, {geometry}, 1, False, False, True")
    summary = summary_of(
        tmp_path,
        ([TRAIN, first("convolution", whole), first("_convolution", whole), cudnn], "conv", 90),
        ([TRAIN, later("convolution", whole), later("_convolution", whole), first("add_")], "a", 9),
        ([TRAIN, cudnn], "conv", 80),
        # Autocast calls the product again, and a subclass does so from other Python frames.
        ([TRAIN, first("mm", SINGLE), first("copy_")], "cast", 7),
        ([OTHER, later("mm", SINGLE), first("mm", WIDE)], "gemm", 70),
        # The same product without autocast is counted for itself.
        ([TRAIN, first("mm", SINGLE)], "sgemm", 60),
    )
    assert figures(summary) == [
        ("convolution", 1, 99, 2 * 64 * 4 * 2 * 9),
        ("cudnn_convolution", 1, 80, 2 * 64 * 4 * 2 * 9),
        ("mm", 1, 70, WIDE_FLOPS),
        ("mm", 1, 60, WIDE_FLOPS),
        ("copy_", 1, 7, None),
    ]


SPLIT_PRODUCT = [
    ([TRAIN, first("mm", WIDE)], "gemm", 300),
    ([TRAIN, later("mm", WIDE)], "sum", 100),
]


@pytest.mark.parametrize(
    ("start", "end", "calls", "share"),
    [
        (0, 800, 2, 2),
        (400, 1200, 2, 2),
        (300, 400, 1, 0.25),
        (350, 850, 3, 1.25),
        (100, 200, 1, 0.25),
    ],
)
def test_a_call_that_a_period_cuts_has_that_part_of_its_flops(tmp_path, start, end, calls, share):
    summary = summary_of(tmp_path, *SPLIT_PRODUCT * 3, start_ns=start, end_ns=end)
    assert figures(summary) == [("mm", calls, end - start, share * WIDE_FLOPS)]
    (entry,) = summary["roofline"]["ranges"]
    assert (entry["flops"], entry["bytes"]) == (share * WIDE_FLOPS, share * 3 * 2 * 4096**2)


@pytest.mark.parametrize(("start", "calls"), [(0, 2), (5, 2), (12, 2), (20, 1), (30, 1)])
def test_a_call_under_way_when_the_period_starts_is_counted(tmp_path, start, calls):
    call = [([TRAIN, first("sum"), first("fill_")], "fill", 10), ([TRAIN, later("sum")], "sum", 10)]
    summary = summary_of(tmp_path, *call * 2, start_ns=start)
    assert ("sum", calls) in [each[:2] for each in figures(summary)]


def test_ranks_and_devices_add_up_and_a_fill_may_begin_a_call(tmp_path):
    frames = Frames()
    begin, rest = (frames.site(TRAIN, each("mm", WIDE)) for each in (first, later))
    fills = [{"call_site": begin, "start_ns": 10, "end_ns": 20, "device": at} for at in (0, 1)]
    kernels = [
        {**each, "symbol": "k", "call_site": rest, "start_ns": 20, "end_ns": 50} for each in fills
    ]
    ranks = [frames.process(kernels=kernels, memsets=fills, rank=at, **OPS) for at in range(3)]
    capture = gpufl.open(write_job(tmp_path / "job", *ranks, Process(rank=3)))
    assert figures(capture.summary()) == [("mm", 6, 240, 6 * WIDE_FLOPS)]
    assert figures(capture.summary(ranks=[1], start_ns=10)) == [("mm", 2, 60, 2 * WIDE_FLOPS)]


def test_the_flops_of_a_piece_of_work_are_those_of_the_call_that_it_begins(tmp_path):
    process = ProcessRows(
        gpufl.open(write_job(tmp_path / "job", launching(*SPLIT_PRODUCT)))._stored, 0
    )
    assert charges_of(process.stacks).flops_begun()[process.frames_of("kernels")].tolist() == [
        WIDE_FLOPS,
        0,
    ]


def test_the_roofline_holds_each_operator_to_its_type_s_ceiling(tmp_path):
    thin = "bfloat16[1,4096], bfloat16[4096,4096]"
    summary = summary_of(
        tmp_path,
        ([TRAIN, first("mm", SINGLE)], "sm80_xmma_gemm_f32f32_f32f32_f32", 3000 * US),
        ([TRAIN, first("addmm", f"float32[4096], {SINGLE}")], "xmma_gemm_tf32f32", 400 * US),
        ([TRAIN, first("mm", WIDE)], "gemm", 200 * US),
        ([TRAIN, first("mm", thin)], "gemv", 20 * US),
        ([TRAIN, first("add_", WIDE)], "add", 10 * US),
    )
    entries = summary["roofline"]["ranges"]
    assert [(e["ceilings"]["kind"], e["bound"]) for e in entries] == [
        ("matrix_fp32", "COMPUTE_BOUND"),
        ("matrix_tf32", "COMPUTE_BOUND"),
        ("matrix_bf16", "COMPUTE_BOUND"),
        ("matrix_bf16", "MEMORY_BOUND"),
    ]
    assert entries[2]["operator"] == {"name": "aten::mm", "inputs": WIDE}
    peak_tflops = 4096 * 132 * 1980e-6
    assert entries[2]["roofline_share"] == round(WIDE_FLOPS / 200e6 / peak_tflops, 4)
    assert entries[3]["bytes"] == 2 * (4096**2 + 2 * 4096)
    assert (entries[3]["count"], entries[3]["launches"], entries[3]["launch_call_ns"]) == (1, 1, 1)


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_every_format_shows_the_rate_the_line_and_the_roofline(tmp_path, form):
    launches = ([TRAIN, first("mm", WIDE)], "gemm", 200 * US), ([TRAIN, operator("<b>x")], "k", 1)
    job, out = write_job(tmp_path / "job", launching(*launches, **OPS)), tmp_path / "out"
    main(["report", str(job), "--format", form, "-o", str(out)])
    text = out.read_text()
    assert text.count("687.2 TFLOP/s") >= 3  # The lead, the table and the roofline have it.
    assert all(word in text for word in ("Chief line", "mm [4096,4096]", "COMPUTE_BOUND"))
    assert form != "html" or ("<circle" in text and "<b>x" not in text)


QKV = "float16[2,32,4,16], float16[2,32,4,16], float16[2,32,4,16]"


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("mm", "float32[?], float32[4,4]"),
        ("mm", "complex64[4,4], complex64[4,4]"),
        ("_grouped_mm", "bfloat16[64,16], bfloat16[4,16,32], int32[4]"),
        ("_flash_attention_forward", f"{QKV}, _, _, 32, 32, _, True, False, _, 8, 0"),
        ("_efficient_attention_forward", f"{QKV}, _, int32[3], int32[3], 9, 9, _, 0, True"),
    ],
)
def test_flops_that_the_shapes_do_not_settle_are_unknown(name, inputs):
    assert cost_of(f"aten::{name}", inputs) is None


@pytest.mark.parametrize(
    ("name", "inputs", "flops"),
    [
        ("_grouped_mm", "bfloat16[4,8,16], bfloat16[4,16,32]", 2 * 4 * 8 * 16 * 32),
        ("_scaled_mm", "float4_e2m1fn_x2[8,16], float4_e2m1fn_x2[16,4]", 2 * 8 * 32 * 4),
        ("addbmm", "float32[3,7], float32[2,3,5], float32[2,5,7]", 2 * 2 * 3 * 5 * 7),
        ("cudnn_convolution", "float32[1,1,9], float32[1,1,3], (0), (2), (1), 1", 2 * 4 * 3),
        (
            "cudnn_convolution_relu",
            "float32[1,1,9], float32[1,1,3], _, (2), (0), (1), 1",
            2 * 4 * 3,
        ),
    ],
)
def test_flops_of_the_operators_that_need_a_gpu(name, inputs, flops):
    assert cost_of(f"aten::{name}", inputs).flops == flops


def test_no_damaged_inputs_make_a_formula_fail():
    pieces = ["float16[]", "int8[0]", "x[3,5]", "float32[2,3,5]", "float32[2,3,4,5]", "f[?]", "_"]
    pieces += [
        "(0)",
        "(1,2)",
        "(-9)",
        "()",
        "(True,True,False)",
        "(a[1],",
        "True",
        "False",
        "0",
        "2",
    ]
    pieces += ["...", "", f"f[{'9' * 19},{'9' * 19}]", "9" * 5000, "f[1,,2]"]
    chance = random.Random(0)
    costs = [
        cost_of(name, ", ".join([chance.choice(pieces[:5])] * 4 + chance.choices(pieces, k=count)))
        for name in _FORMULAS
        for count in [*range(12)] * 10
    ]
    assert any(costs)
    assert all(0 <= each.flops < 2**63 for each in costs if each)
