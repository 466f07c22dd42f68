"""The types of the JSON report's keys about lines and modules. docs/outputs.md describes them."""

from __future__ import annotations

from typing import TypedDict

from gpufl.model.summary import Core, Cost, SourceLine


class LineCost(SourceLine, Cost):
    pass


class ChargedLine(LineCost):
    kernel: str | None  # The kernel, copy or fill with the most of its time.
    idle_ns: int | None  # None if no host calls were recorded.


class IdleLine(SourceLine):
    idle_ns: int
    cause: str  # The key of the Cause with the most of that time.


class CallSite(ChargedLine):
    library_lines: list[ChargedLine]


class TreeLine(LineCost):
    depth: int  # A root has 1. The parent is the nearest earlier entry that is less deep.


class Module(Cost):
    root: str
    path: str
    type: str | None  # None for a container that is never called.


class ListedText(TypedDict):
    line: int
    text: str | None
    gpu_ns: int


class Operation(Cost):
    name: str
    detail: str  # An operator's inputs, or what a compiler says of its operation.


class LineKernel(TypedDict):
    name: str
    launches: int
    gpu_ns: int
    backward_ns: int


class IdleCause(TypedDict):
    cause: str
    ns: int


class LineReport(LineCost):
    """What --line shows. It covers all work that has the line anywhere in its stack."""

    source: list[ListedText]
    note: str | None  # Why there is no source.
    callers: list[LineCost]
    stack: list[SourceLine]  # Of the work with the most time, from the outside in.
    callees: list[TreeLine]
    innermost_lines: list[ChargedLine]  # These are beneath it, and outside the framework.
    modules: list[Module]
    operators: list[Operation] | None
    compiled: list[Operation]
    kernels: list[LineKernel]
    idle: list[IdleCause] | None


class Keys(Core):
    call_sites: list[CallSite] | None
    idle_lines: list[IdleLine] | None
    outside_call_sites: Cost | None
    call_sites_note: str | None
    call_tree: list[TreeLine] | None
    modules: list[Module] | None
    line: LineReport | None
