"""--ops on a real PyTorch: what is recorded, what it counts, and that the host is left alone."""

import json
import subprocess
import sys

import pytest
from support.machine import ROOT, TORCH, WITH_TORCH

needs_torch = pytest.mark.skipif(not TORCH.is_dir(), reason="run scripts/install-torch")
PROGRAMS = ROOT / "tests" / "programs"


def operators(result, name):
    return result.capture.summary(range=f"^{name}$")["operators"]


def flops(result, name):
    """The program runs each case twice."""
    return result.capture.summary(range=f"^{name}$")["arithmetic"]["flops"] / 2


def calls(result, name):
    return {(each["name"], each["inputs"]): each["calls"] for each in operators(result, name)}


@needs_torch
def test_operators_are_recorded_and_counted_without_harm_to_the_host(machine):
    path = machine.new_path()
    command = [sys.executable, PROGRAMS / "torch_operators.py", path]
    result = machine.run(command, path, PYTHONPATH=WITH_TORCH).whole()
    facts = json.loads(result.out)
    assert "operator" not in result.warnings
    check_flops(result, facts["counted"])
    check_inputs(result)
    check_host(result, facts)


def check_flops(result, theirs):
    causal = 33 / 64  # Of 32 x 32 pairs, the mask leaves 32 x 33 / 2.
    per_pair = 2 * 4 * 2 * (2 + 5) * 16
    differences = {
        # PyTorch counts the weight's gradient as if there were no groups.
        "grouped_backward": 3 * theirs["grouped"],
        **{name: theirs[name] * causal for name in theirs if name.startswith("causal")},
        "flash_backend": per_pair * (32 * 16 + 32 * 33 // 2),
        "efficient_backend": per_pair * (32 * 33 // 2),
        # It has no formula for these.
        "mv": 2 * 3 * 5,
        "dot": 2 * 5,
        "int_mm": 2 * 32 * 8 * 16,
    }
    expected = theirs | differences
    assert all(expected.values())
    assert {name: flops(result, name) for name in expected} == expected


def check_inputs(result):
    square, ones = "float32[4,4]", f"float32[{','.join('1' * 60)}]"
    (sparse,) = (each for each in operators(result, "awkward") if "mm" in each["name"])
    assert (sparse["shapes"][1:], sparse["flops"]) == ([None, [4, 4]], None)
    assert calls(result, "awkward").items() >= {
        (("aten::relu", "float32[?]"), 2),
        (("aten::_foreach_add_", f"({square},{square},{square},{square},...)"), 2),
        (("aten::addcmul", f"{ones}, {ones}, ..."), 2),
        (("aten::add", f"{square}, int64[]"), 6),
    }
    assert calls(result, "autocast") == {
        ("aten::mm", "bfloat16[4,4], bfloat16[4,4]"): 2,
        ("aten::_to_copy", square): 4,
    }
    assert calls(result, "subclass") == {("aten::sin", "float32[?]"): 1}
    assert calls(result, "thread") == {("aten::cos", square): 1}
    assert calls(result, "graph") == {("aten::mm", f"{square}, {square}"): 10}
    (product,) = operators(result, "graph")
    assert product["flops"] == 10 * 2 * 4**3


def check_host(result, facts):
    # An exception and a user's scopes leave no operator open.
    outside = result.capture.summary(range="outside")
    assert ([each["launches"] for each in outside["kernels"]], outside["operators"]) == ([2], [])
    assert facts["sizes asked"] == 0
    without, with_ops = facts["traced"]
    assert with_ops == without
    assert len(without[0]) == 1  # One graph serves all the sizes.
    assert [when for when, observed in facts["observed"].items() if observed] == ["with ops"]


# A PyTorch that has every function, but whose tensors are laid out in some other way.
STRANGE = """
#define ANY(name) void name(void) {}
ANY(_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE) ANY(_ZN2at14removeCallbackEm)
ANY(_ZNK2at14RecordFunction4nameEv) ANY(_ZNK2at14RecordFunction10num_inputsEv)
ANY(_ZN3c1019UndefinedTensorImpl10_singletonE)
ANY(_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE)
ANY(_ZN2at4_ops4amax4callERKNS_6TensorEN3c108ArrayRefIlEEb)
struct Tensor { long* fields; long returned_in_memory[2]; };
struct Tensor _ZN2at6detail17empty_strided_cpuEN3c108ArrayRefIlEES3_NS1_10ScalarTypeEb(void) {
  static long fields[64] = {0, 3, 2, 3, 5};
  return (struct Tensor){fields};
}
"""


@pytest.mark.parametrize(
    ("source", "part"),
    [("int nothing;", "addGlobalCallback"), (STRANGE, "a tensor's sizes")],
    ids=["no functions", "other layouts"],
)
def test_an_unknown_pytorch_gives_lines_but_no_operators_and_says_why(machine, source, part):
    library = machine.folder / "libtorch_cpu.so"
    command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    program = f"ctypes.CDLL({str(library)!r}); start(); launch('k', ms=1); sync()"
    result = machine.launch(program, "--ops").whole()
    assert result.summary["operators"] == []
    assert result.summary["call_sites"]
    (said,) = (each for each in result.summary["warnings"] if "No operators were" in each)
    assert part in said
