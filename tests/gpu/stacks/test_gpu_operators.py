import json
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parents[1] / "programs" / "operators.py"
CALLS = 3


def test_operators_have_pytorch_s_flops_and_stay_under_the_card_s_peak(machine):
    options = "--ops", "--capture-range", "cuda-profiler-api"
    result = machine.launch([sys.executable, PROGRAM], *options).whole()
    # A causal mask leaves 2048 x 2049 / 2 pairs, and PyTorch counts them all.
    expected = {
        name: CALLS * flops * (2049 / 4096 if name.startswith("causal") else 1)
        for name, flops in json.loads(result.out).items()
    }
    cases = {name: result.capture.summary(range=f"^{name}$") for name in expected}
    assert {name: each["arithmetic"]["flops"] for name, each in cases.items()} == expected
    # Without a filter, calls are counted in another way.
    assert result.summary["arithmetic"]["flops"] == sum(expected.values())

    entries = result.summary["operators"]
    assert {each["calls"] % CALLS for each in entries} == {0}
    assert {each["call_site"]["file"] for each in entries} == {str(PROGRAM)}
    kernels_ns = sum(result.column("own_ns").values())
    assert sum(each["gpu_ns"] for each in entries) == pytest.approx(kernels_ns, rel=0.01)

    roofline = result.summary["roofline"]["ranges"]
    assert 0.5 < max(each["speed_of_light"]["share"] for each in roofline) < 1
    types = {"fp32": "float32", "tf32": "tf32", "conv32": "tf32", "autocast": "bfloat16"}
    assert {name: cases[name]["roofline"]["ranges"][0]["dtype"] for name in types} == types
