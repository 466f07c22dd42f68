"""Finds the earlier instructions that a stalled instruction waits for.

A stall is sampled where a result is needed, not at the load that is late. The compiler writes the
link into the code: an instruction of unknown latency raises one of six scoreboards, and a later one
lists those that must have fallen before it can issue. Following the branches from each raise to the
first wait gives every instruction that a wait can be for.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gpufl.model.arrays import Array
from gpufl.source.nvdisasm import LABEL, Instruction

_SCOREBOARDS = 6
# An instruction's high word has three fields at these bits: the scoreboard that it raises until its
# result is written, the one that it raises until its operands are read, and a mask of those that it
# waits for.
_WRITE, _READ, _WAIT = 46, 49, 52
_MAX_STEPS_PER_INSTRUCTION = 500

_OPCODE = re.compile(r"(@\S+ )?(\w*)\S*(.*)")
_PARTIAL_WAIT = re.compile(r"\bSB(\d)")
_PREDICATE = re.compile(r"\b(U?P\d|UR\d+)")
_JUMPS = {"BRA", "BRX", "BRXU", "JMP", "JMX", "JMXU", "CALL", "WARPSYNC"}
# These go through the L1 and texture unit, so a wait for one is sampled as long_scoreboard.
_LONG = re.compile(r"(LD|ST)[GL]?|LDG\w+|ATOMG?|REDG?|T(EX|LD4?|XD|XQ|MML)|SU(LD|ST|ATOM|RED)")
# A wait for one of these is sampled as short_scoreboard.
_SHORT = re.compile(r"(LD|ST)SM?|ATOMS|LDCU?|SHFL|MUFU|S2U?R|[FI]2[FI]|FRND|FLO|POPC|BREV|FCHK")


def _parts(sass: str) -> tuple[str, str, str]:
    """Return an instruction's guard predicate, its opcode without modifiers, and its operands."""
    match = _OPCODE.match(sass)
    assert match
    return match[1] or "", match[2], match[3]


def can_cause(sass: str, stall: str) -> bool:
    """Return whether a wait for this instruction can be sampled under that scoreboard stall."""
    other_kind = _SHORT if stall == "long_scoreboard" else _LONG
    return not other_kind.fullmatch(_parts(sass)[1])


def _successors(code: Sequence[Instruction]) -> Iterator[list[int]]:
    """Yield, for each instruction, the indices of those that can run next."""
    labels = {each.label: index for index, each in enumerate(code) if each.label}
    for index, (sass, _) in enumerate(code):
        guard, name, operands = _parts(sass)
        following = [index + 1] if index + 1 < len(code) else []
        if name in _JUMPS:
            targets = [labels[label] for label in LABEL.findall(operands) if label in labels]
            # BRA.DIV and a branch with a predicate among its operands may fall through too.
            certain = not guard and sass.split()[0] in ("BRA", "BRA.U", "BRX", "JMP", "JMX")
            yield targets + ([] if certain and not _PREDICATE.search(operands) else following)
        elif name in ("EXIT", "RET", "KILL") and not guard and not _PREDICATE.search(operands):
            yield []
        else:
            yield following


def producers(code: Sequence[Instruction], words: Array) -> dict[int, set[int]]:
    """Map the index of each instruction that waits to those of the ones that it can wait for."""
    high = words[:, 1].tolist()
    successors = list(_successors(code))
    # DEPBAR lets a given number of instructions stay under way, so the search goes on past it.
    partial = {
        index: int(match[1])
        for index, each in enumerate(code)
        if (match := _PARTIAL_WAIT.search(each.sass))
    }
    waits: dict[int, set[int]] = {}
    steps = _MAX_STEPS_PER_INSTRUCTION * len(code)
    for producer, word in enumerate(high):
        for scoreboard in {word >> _WRITE & 7, word >> _READ & 7} & set(range(_SCOREBOARDS)):
            seen, pending = set(successors[producer]), list(successors[producer])
            while pending:
                index = pending.pop()
                waited = high[index] >> _WAIT + scoreboard & 1
                if waited or partial.get(index) == scoreboard:
                    waits.setdefault(index, set()).add(producer)
                if not waited:
                    pending += (each for each in successors[index] if each not in seen)
                    seen.update(successors[index])
            if (steps := steps - len(seen)) < 0:
                return {}  # Half an answer would point at the wrong loads.
    return waits
