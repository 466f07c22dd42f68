import pytest

from gpufl.tools.bench.catalog import Card
from gpufl.tools.bench.results import share_of_peak

H100 = Card(
    name="NVIDIA H100 80GB HBM3",
    uuid="",
    capability="9.0",
    sms=132,
    l2_bytes=50 << 20,
    memory_bytes=80 << 30,
)
# These measure only the vector rates, for long enough that a loaded machine can sample the clock.
VECTORS = {"options": "--skip-latency --rep 100", "FAKE_TORCH": "missing"}


def sampled(result):
    shares = [share for share in result.ours["shares"].values() if share["clock_samples"]]
    assert shares
    return shares


@pytest.mark.parametrize("variable", [{"CUDA_VISIBLE_DEVICES": "1"}, {"FAKE_FASTEST": "1,0"}])
def test_the_clock_is_that_of_the_working_gpu_while_nvmls_first_idles(bench, variable):
    result = bench(**VECTORS, FAKE_DEVICES=2, **variable).ok()
    assert result.ours["device"]["nvml_index"] == 1
    assert {share["clock_mhz"] for share in sampled(result)} == {1980}
    assert "at 1,980 MHz" in result.err
    assert "faulty" not in (result.out + result.err).lower()


def test_a_rate_above_its_peak_is_flagged_as_faulty(bench, board):
    board.set(sm_clock=20)
    result = bench(**VECTORS).ok()
    known = [share for share in sampled(result) if "percent" in share]
    assert {(share["status"], share["clock_mhz"]) for share in known} == {("faulty", 20)}
    assert "at 20 MHz: FAULTY" in result.err
    assert "is a faulty measurement" in result.ours["warnings"][0]


def test_the_peak_is_taken_at_the_highest_clock_of_the_timed_work():
    assert share_of_peak("matrix_bf16", 742, H100, [1410, 1830, 1755]) == {
        "status": "ok",
        "percent": 75.0,
        "peak_tflops": 989.43,
        "ops_per_clock_per_sm": 4096,
        "clock_samples": 3,
        "clock_mhz": 1830,
        "lowest_clock_mhz": 1410,
    }


@pytest.mark.parametrize(
    ("key", "clocks", "card", "status"),
    [
        ("matrix_bf16", [1980], {**H100, "name": "NVIDIA X1"}, "unknown"),
        ("vector_fp16", [1980], H100, "unknown"),
        ("matrix_fp4", [1980], H100, "unsupported"),
        ("matrix_bf16", [], H100, "no clock"),
    ],
)
def test_a_share_that_cannot_be_known_says_what_is_missing(key, clocks, card, status):
    found = share_of_peak(key, 100, card, clocks)
    assert (found["status"], "percent" in found) == (status, False)
    assert found.get("clock_mhz") == next(iter(clocks), None)
