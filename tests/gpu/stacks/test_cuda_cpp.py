"""The lines of a program that nvcc has compiled, past its stubs, runtime and libraries."""

import subprocess

import pytest
from support.native_programs import SOURCES, mark_of

OWN = ("plain", "generic", "unnamed", "unmangled", "with_lambda", "last")
FUNCTIONS = dict.fromkeys(OWN, "launches") | {
    "thrust": "libraries",
    "cublas": "libraries",
    "captured": "graph",
    "threaded": "worker",
}


def kind_of(kernel):
    if "axpy" in kernel or "cub::" in kernel:
        return "cublas" if "axpy" in kernel else "thrust"
    return next(
        name for name in FUNCTIONS if f"{name}(" in kernel or f"{name}<" in kernel or name == kernel
    )


@pytest.mark.parametrize(
    "flags",
    ["-O3 -g -cudart=static", "-O3 -g -cudart=shared", "-g", "-O3", "-O3 -cudart=shared", ""],
)
def test_each_kernel_has_the_line_or_the_function_that_launched_it(machine, flags):
    program = machine.folder / "app"
    command = ["nvcc", "-arch=native", "--extended-lambda", *flags.split(), SOURCES / "toolkit.cu"]
    subprocess.run([*command, "-o", program, "-lcublas"], check=True)
    result, has_lines = machine.launch([program]).whole(), "-g" in flags.split()
    print(result.err)
    found = {
        kind_of(kernel["name"]): [
            (mark_of(each["file"], each["line"], each["function"]), each["function"])
            for each in kernel["call_sites"]
        ]
        for kernel in result.summary["kernels"]
    }
    assert found == {
        kind: [(kind if has_lines else f"{function}()", function)]
        for kind, function in FUNCTIONS.items()
    }
    assert result.summary["outside_call_sites"]["gpu_ns"] == 0
    assert (result.summary["call_sites_note"] is None) == has_lines
    if has_lines:
        sites = {mark_of(e["file"], e["line"], ""): e for e in result.summary["call_sites"]}
        assert (sites["captured"]["launches"], sites["wait"]["syncs"]) == (3, 1)
        assert sites["copy"]["gpu_ns"] > 0
        assert sites["plain"]["text"].startswith("plain<<<1, 32>>>(x);")
