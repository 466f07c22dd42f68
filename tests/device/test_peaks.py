import pytest

from gpufl.device.peaks import PARTS, find_part, peak_rate, peak_tflops

# The driver's name, the capability, SMs, MHz, and the published dense TFLOP/s.
PUBLISHED = [
    ("Tesla V100-SXM2-16GB", "7.0", 80, 1530, {"fp16": 125, "fp32": 15.7}),
    ("Tesla T4", "7.5", 40, 1590, {"fp16": 65, "fp32": 8.1}),
    ("Quadro RTX 6000", "7.5", 72, 1770, {"fp16": 130.5, "int8": 261}),
    ("NVIDIA GeForce RTX 2080 Ti", "7.5", 68, 1545, {"fp16": 53.8, "int8": 215.2}),
    ("NVIDIA A100-SXM4-80GB", "8.0", 108, 1410, {"fp16": 312, "bf16": 312, "tf32": 156}),
    ("NVIDIA A100 80GB PCIe", "8.0", 108, 1410, {"int8": 624, "fp64": 19.5, "fp32": 19.5}),
    ("NVIDIA A100-PCIE-40GB", "8.0", 108, 1410, {"vector_fp64": 9.7}),
    ("NVIDIA A40", "8.6", 84, 1740, {"fp16": 149.7, "tf32": 74.8, "int8": 299.3, "fp32": 37.4}),
    ("NVIDIA GeForce RTX 3090", "8.6", 82, 1695, {"fp16": 71, "fp32": 35.6}),
    ("NVIDIA L40S", "8.9", 142, 2520, {"fp16": 362.05, "tf32": 183, "fp8": 733, "fp32": 91.6}),
    ("NVIDIA L40", "8.9", 142, 2490, {"fp16": 181.05, "tf32": 90.5, "fp8": 362, "int8": 362}),
    ("NVIDIA GeForce RTX 4090", "8.9", 128, 2520, {"fp16": 165.2, "tf32": 82.6, "fp8": 330.3}),
    ("NVIDIA GeForce RTX 4090", "8.9", 128, 2520, {"int8": 660.6}),
    ("NVIDIA H100 80GB HBM3", "9.0", 132, 1830, {"bf16": 989.4, "tf32": 494.7, "fp8": 1978.9}),
    ("NVIDIA H100 80GB HBM3", "9.0", 132, 1830, {"fp16": 989.4, "int8": 1978.9}),
    ("NVIDIA H200", "9.0", 132, 1980, {"fp32": 66.9, "fp64": 66.9, "vector_fp64": 33.5}),
    ("NVIDIA H100 PCIe", "9.0", 114, 1620, {"bf16": 756, "tf32": 378, "int8": 1513}),
    ("NVIDIA GH200 480GB", "9.0", 132, 1830, {"bf16": 990, "tf32": 494, "fp8": 1979}),
    ("NVIDIA GH200 144G HBM3e", "9.0", 132, 1980, {"fp32": 66.9}),
    ("NVIDIA H800", "9.0", 132, 1830, {"bf16": 989.4, "tf32": 495, "fp8": 1979, "int8": 1980}),
    ("NVIDIA H800 PCIe", "9.0", 114, 1620, {"bf16": 756}),
    ("NVIDIA A800-SXM4-80GB", "8.0", 108, 1410, {"bf16": 311.87, "tf32": 155.94, "fp64": 19.49}),
    ("NVIDIA A30", "8.0", 56, 1440, {"fp16": 165, "fp32": 10.3, "vector_fp64": 5.2}),
    ("NVIDIA A10", "8.6", 72, 1695, {"bf16": 125, "tf32": 62.5, "int8": 250, "fp32": 31.2}),
    ("NVIDIA RTX A6000", "8.6", 84, 1800, {"bf16": 154.8, "tf32": 77.4, "int8": 309.7}),
    ("NVIDIA RTX A5000", "8.6", 64, 1695, {"fp16": 111.1, "int8": 222.2, "fp32": 27.8}),
    ("NVIDIA RTX A4000", "8.6", 48, 1560, {"fp16": 76.7, "fp32": 19.2}),
    ("NVIDIA GeForce RTX 3090", "8.6", 82, 1695, {"tf32": 35.6, "int8": 284}),
    ("NVIDIA L4", "8.9", 58, 2040, {"bf16": 121, "fp8": 242, "int8": 242, "fp32": 30.3}),
    ("NVIDIA RTX 6000 Ada Generation", "8.9", 142, 2505, {"bf16": 364.2, "fp8": 728.5}),
    # These clocks were solved for from one figure, so only the other types' ratios are a check.
    ("NVIDIA A10G", "8.6", 80, 1710, {"fp32": 35, "bf16": 70, "tf32": 35, "int8": 140}),
    ("NVIDIA L20", "8.9", 92, 2538, {"fp32": 59.8, "bf16": 119.5, "tf32": 59.8, "fp8": 239}),
    ("NVIDIA RTX 5000 Ada Generation", "8.9", 100, 2550, {"fp8": 522.2}),
    ("NVIDIA H20", "9.0", 78, 1853, {"fp16": 148, "tf32": 74, "int8": 296}),
    ("NVIDIA B200", "10.0", 148, 1860, {"fp16": 2250, "fp8": 4500, "mxfp8": 4500, "fp4": 9000}),
    ("NVIDIA B300 SXM6 AC", "10.3", 160, 1910, {"fp16": 2500, "vector_fp64": 1.25}),
    ("NVIDIA GeForce RTX 5090", "12.0", 170, 2407, {"fp16": 209.5, "tf32": 104.8, "fp4": 1676}),
    ("NVIDIA GeForce RTX 5090", "12.0", 170, 2407, {"int8": 838}),
    ("NVIDIA RTX PRO 6000 Blackwell", "12.0", 188, 2617, {"fp16": 503.8, "fp8": 1007.6}),
    ("NVIDIA RTX PRO 6000 Blackwell", "12.0", 188, 2617, {"tf32": 251.9, "fp4": 2015.2}),
]


@pytest.mark.parametrize(("name", "capability", "sms", "mhz", "figures"), PUBLISHED)
def test_a_row_gives_its_published_figures(name, capability, sms, mhz, figures):
    # The L40S's sheet disagrees with itself by 1.2%, and the B300's fp64 figure is rounded.
    tolerance = 0.025 if "L40S" in name or "B300" in name else 0.005
    for kind, published in figures.items():
        rate = peak_rate(name, capability, kind if "_" in kind else f"matrix_{kind}")
        rounding = 0.05 if published > 2 else 0
        assert peak_tflops(rate, sms, mhz) == pytest.approx(published, tolerance, rounding), kind


def test_every_row_has_a_source_and_is_held_to_a_figure():
    checked = {find_part(name, capability).products for name, capability, *_ in PUBLISHED}
    assert checked == {part.products for part in PARTS if part.source}
    assert len(checked) == len(PARTS)


@pytest.mark.parametrize(
    ("name", "capability", "kind", "answer"),
    [
        ("NVIDIA A100-SXM4-40GB", "8.0", "matrix_fp8", "unsupported"),
        ("NVIDIA A100-SXM4-40GB", "8.0", "matrix_mxfp8", "unsupported"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "8.0", "matrix_bf16", 2048),
        ("NVIDIA H100 NVL", "9.0", "matrix_mxfp8", "unsupported"),
        ("NVIDIA H100 NVL", "9.0", "matrix_fp6", "unsupported"),
        ("NVIDIA GB200", "10.0", "matrix_fp6", "unknown"),
        ("NVIDIA GB200", "10.0", "matrix_mxfp8", 16384),
        ("Tesla T4", "7.5", "matrix_bf16", "unsupported"),
        ("Tesla T4", "7.5", "matrix_fp64", 4),
        ("NVIDIA GeForce RTX 3090", "8.6", "matrix_bf16", "unknown"),
        ("NVIDIA GeForce RTX 5090", "12.0", "matrix_fp8", "unknown"),
        ("NVIDIA B300", "10.3", "matrix_fp4", "unknown"),
        ("NVIDIA B300", "10.3", "matrix_fp64", "unknown"),
        ("NVIDIA H100 NVL", "9.0", "vector_fp16", "unknown"),
        ("NVIDIA H200 NVL", "9.0", "matrix_bf16", 4096),
        ("NVIDIA H800", "9.0", "matrix_fp64", "unknown"),
        ("NVIDIA H800", "9.0", "vector_fp64", "unknown"),
        ("NVIDIA H20-3e", "9.0", "matrix_fp32", "unknown"),
    ],
)
def test_a_type_that_is_lacking_or_unverified_says_which(name, capability, kind, answer):
    assert peak_rate(name, capability, kind) == answer


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("NVIDIA A10M", "8.6"),
        ("NVIDIA RTX A1000", "8.6"),
        ("NVIDIA RTX A4000 Laptop GPU", "8.6"),
        ("NVIDIA RTX 5000 Ada Generation Laptop GPU", "8.9"),
        ("NVIDIA RTX 5880 Ada Generation", "8.9"),
        ("NVIDIA RTX 4000 Ada Generation", "8.9"),
        ("NVIDIA RTX A400", "8.6"),
        ("NVIDIA L2", "8.9"),
        ("NVIDIA L40G", "8.9"),
        ("NVIDIA T400", "7.5"),
        ("NVIDIA GeForce GTX 1660", "7.5"),
        ("NVIDIA GeForce RTX 5090 D", "12.0"),
        ("NVIDIA GeForce RTX 2050", "8.6"),
        ("NVIDIA A100", "8.7"),
        ("NVIDIA H100", None),
    ],
)
def test_an_unknown_part_never_gets_a_neighbour_s_rate(name, capability):
    assert peak_rate(name, capability, "matrix_fp16") == "unknown"
