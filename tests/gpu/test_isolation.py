"""Asking for kernel times as well must not move the shares that PC sampling gives to lines."""

import subprocess

from support import planted

KERNELS = {"phases", "early_return", "one_warp_tail", "tiny_blocks"}
TOLERANCE_POINTS = 3


def percent_by_line(result):
    """Return each line's share of its kernel's samples, keyed by the kernel and the line."""
    return {
        (kernel["short_name"], line["line"]): 100 * line["samples"] / kernel["samples"]
        for kernel in result.summary["kernels"]
        for line in kernel["lines"]
    }


def largest_shifts(reference, other):
    """Return, for each kernel, the most points by which the share of one of its lines differs."""
    shifts = {}
    for kernel, line in reference | other:
        shift = abs(reference.get((kernel, line), 0) - other.get((kernel, line), 0))
        shifts[kernel] = max(shifts.get(kernel, 0), round(shift, 2))
    return shifts


def test_by_default_shares_by_line_are_those_of_sampling_alone(machine):
    source, program = planted.PROGRAMS / "uneven.cu", machine.folder / "uneven"
    subprocess.run(["nvcc", "-O3", "-lineinfo", "-arch=native", source, "-o", program], check=True)
    alone, default, shared = (
        percent_by_line(machine.launch([program], "--pass", *options).whole())
        for options in (
            ["pcsampling"],
            ["kernel,pcsampling"],
            ["kernel,pcsampling", "--no-isolate"],
        )
    )
    shifts = largest_shifts(alone, default)
    print(f"points by default: {shifts}; with --no-isolate: {largest_shifts(alone, shared)}")
    assert set(shifts) == KERNELS
    assert max(shifts.values()) <= TOLERANCE_POINTS, shifts
