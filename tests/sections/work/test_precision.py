import pytest
from support.made_up import H100
from support.made_up_stacks import backward, installed, line, module, operator
from support.made_up_work import (
    DGEMM,
    GEMM,
    MUL,
    ODD_GEMM,
    SGEMM,
    TF32_GEMM,
    US,
    cast,
    pointwise,
    softmax,
)

TRAIN = "/app/train.py"
MODEL = [line(TRAIN, 30), module("Net", "Net"), installed("timm/net.py", 7, "Net.forward")]
HEALTHY = [(MODEL, GEMM, 900), (MODEL, MUL, 100)]
JIT = installed("jax/_src/pjit.py", 1)


def entropy(number, *inner):
    return [line(TRAIN, 33), line(TRAIN, number, "entropy"), *inner]


def test_the_float64_lines_of_one_function_are_one_finding(judge):
    found = judge(
        *HEALTHY,
        (entropy(13), cast("double"), 100),
        (entropy(13), softmax("double"), 300),
        (entropy(14), pointwise("MulFunctor", "double"), 200),
    )["float64"]
    assert (found["title"], found["saves_ns"]) == ("float64 softmax", 600 * US)
    assert (found["call_site"]["file"], found["call_site"]["line"]) == (TRAIN, 13)
    assert "also covers train.py:14" in found["evidence"]


def test_operators_add_the_shape_and_what_must_remain(judge):
    inputs = operator("aten::_softmax", "float64[8,1024,32000], -1, False")
    found = judge(*HEALTHY, (entropy(13, inputs), softmax("double"), 2500))["float64"]
    assert found["title"] == "float64 softmax over [8, 1024, 32000]"
    reading_ns = 2 * 8 * 1024 * 32000 / 3352.32
    assert found["saves_ns"] == pytest.approx(2500 * US - reading_ns, abs=1)


def test_work_that_overlaps_is_counted_once_and_ranks_give_one_finding(judge):
    launches = *HEALTHY, (entropy(13), softmax("double"), 300)
    assert judge(*launches, streams=2, ranks=3)["float64"]["saves_ns"] == 300 * US


def test_without_steps_the_saving_is_that_of_the_run(judge):
    found = judge(*HEALTHY, (entropy(13), softmax("double"), 300), steps=1)["float64"]
    assert found["saves_ns"] == 300 * US
    assert "a step" not in found["evidence"]


def test_xlas_own_products_have_the_precision_of_those_it_timed_against_them(judge):
    stack = [line(TRAIN, 5), JIT]
    found = judge((stack, DGEMM, 500), (stack, "gemm_fusion_dot", 500), (stack, "fusion_1", 50))
    assert found["float64"]["saves_ns"] == 1050 * US
    assert "jax_enable_x64" in found["float64"]["advice"]


def test_plain_float32_products_count_backward_and_keep_what_tf32_needs(judge):
    found = judge((MODEL, SGEMM, 800), (MODEL, MUL, 100), ([*MODEL, backward("Mm")], SGEMM, 800))
    found = found["float32_products"]
    assert found["saves_ns"] == 1600 * US * 15 / 16
    assert found["call_site"]["line"] == 30
    assert "net.py:7" in found["evidence"]
    assert "set_float32_matmul_precision" in found["advice"]


def test_tf32_is_not_advised_where_it_is_on_or_where_the_card_lacks_it(judge):
    assert "float32_products" not in judge(*HEALTHY, (MODEL, SGEMM, 800), (MODEL, TF32_GEMM, 50))
    volta = {**H100, "name": "Tesla V100-SXM2-16GB", "compute_capability": "7.0"}
    advice = judge(*HEALTHY, (MODEL, SGEMM, 800), device=volta)["float32_products"]["advice"]
    assert "autocast" in advice
    pascal = {**H100, "name": "Tesla P100", "compute_capability": "6.0"}
    assert "float32_products" not in judge(*HEALTHY, (MODEL, SGEMM, 800), device=pascal)


def test_the_tf32_of_convolutions_does_not_hide_plain_products(judge):
    convolution = [*MODEL, module("Net.stem", "Conv2d")]
    assert "float32_products" in judge((convolution, TF32_GEMM, 500), (MODEL, SGEMM, 500))


def test_only_several_plain_convolutions_show_that_tf32_is_off(judge):
    kernel = "ampere_scudnn_128x64_relu_interior_nn_v1"
    layers = [([*MODEL, module(f"Net.{at}", "Conv2d")], kernel, 300) for at in range(3)]
    assert "allow_tf32" in judge(*HEALTHY, *layers)["float32_convolutions"]["advice"]
    assert "float32_convolutions" not in judge(*HEALTHY, layers[0])


@pytest.mark.parametrize(
    ("beside", "words"),
    [("cupy_add__float32_float32_float32", "CUPY_TF32"), ("k", "cublasSetMath")],
)
def test_the_advice_fits_the_framework(judge, beside, words):
    assert words in judge(([], SGEMM, 800), ([], beside, 10))["float32_products"]["advice"]


def test_an_unaligned_product_names_its_size_if_operators_were_recorded(judge):
    assert judge(*HEALTHY, (MODEL, ODD_GEMM, 800))["unaligned_products"]["saves_ns"] == 700 * US
    inputs = operator("aten::mm", "bfloat16[4096,768], bfloat16[768,50257]")
    found = judge(*HEALTHY, ([*MODEL, inputs], ODD_GEMM, 3000))["unaligned_products"]
    assert "50,257" in found["title"]
    assert "50,304" in found["advice"]
    at_peak_ns = 2 * 4096 * 768 * 50257 / (4096 * 132 * 1.98)
    assert found["saves_ns"] == pytest.approx(3000 * US - at_peak_ns, abs=1)
