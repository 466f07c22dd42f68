"""Decides which source line an instruction is charged to.

An inlined instruction has a chain of frames. The innermost one that the user can edit counts.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from functools import lru_cache

import numpy as np

from gpufl.model.arrays import Array
from gpufl.source.cubin import Cubin
from gpufl.source.line_table import Frame, Frames, LineTable, Row

# These headers wrap an instruction or two, so a line in one says nothing about the program.
_BUILT_IN = re.compile(
    r"""(^|/)(
        (sm_\d+_\w+|device_\w*functions|(math|vector|surface\w*|texture\w*)_functions)\.h(pp)?
        | cuda_(fp\d+|bf16|pipeline\w*|awbarrier\w*)\.h(pp)? | __clang_cuda_\w+\.h | __nv\w+\.h
        | (crt|cooperative_groups)/.* | cooperative_groups\.h
        | triton/(experimental/gluon/)?language/.* | _inductor/runtime/triton_helpers\.py
    )$""",
    re.VERBOSE,
)
# These paths hold installed code, which users call and do not edit.
_LIBRARY = re.compile(
    r"""^/usr/(local/)?(include|lib)/(?!python) | /targets/[\w-]+-linux/include/
    | /cuda(-[\d.]+)?/include/(cccl/|cuda/|cu[\w.]+$|mma\.h) | /(site|dist)-packages/.*/include/
    | /include/(cccl|cub|thrust|cuda/std|cute|cutlass|c\+\+)/""",
    re.VERBOSE,
)


@lru_cache(maxsize=4096)
def _distance_from_user(path: str) -> int:
    return 2 if _BUILT_IN.search(path) else 1 if _LIBRARY.search(path) else 0


def own_frame(frames: Frames) -> Frame | None:
    """Return the innermost frame in the user's code, or failing that, in a library's."""
    return min(frames, key=lambda frame: _distance_from_user(frame.file.path), default=None)


class SectionLines:
    """The frames of each row of a section's line table, and the frame that owns the row."""

    def __init__(self, cubin: Cubin, table: LineTable, section: int) -> None:
        rows = table.rows(section)
        if rows:
            rows = _with_helpers(rows, cubin, section)
        self._starts = np.array([start for start, _ in rows], np.int64)
        self.frames: list[Frames] = [(), *(frames for _, frames in rows)]
        owners = {frames: own_frame(frames) for frames in set(self.frames)}
        self.owners = [owners[frames] for frames in self.frames]

    def __bool__(self) -> bool:
        return any(self.frames)

    def rows_at(self, offsets: Array) -> Array:
        """Return the index into `frames` and `owners` of each offset in the section."""
        return np.searchsorted(self._starts, offsets, side="right")


def _with_helpers(rows: list[Row], cubin: Cubin, section: int) -> list[Row]:
    """Give the compiler's helper routines, such as 64-bit division, the line that calls them.

    They follow the kernel and have no rows, so the table would charge them to its closing brace.
    A routine that is called from several lines gets no line.
    """
    starts = [start for start, _ in rows]
    helpers = [
        function
        for function in cubin.functions_by_section[section]
        if function.start
        and bisect_left(starts, function.start) == bisect_left(starts, function.end)
    ]
    if not helpers:
        return rows
    merged = dict(rows) | {helper.start: () for helper in helpers}
    starts = sorted(merged)
    calls = cubin.calls(section)
    for helper in helpers:
        sites = calls.get(helper.start, ())
        callers = [merged[starts[max(bisect_right(starts, at) - 1, 0)]] for at in sites]
        if len(owners := {own_frame(frames) for frames in callers}) == 1:
            same_chain = len(set(callers)) == 1
            merged[helper.start] = callers[0] if same_chain else tuple(filter(None, owners))
    return sorted(merged.items())
