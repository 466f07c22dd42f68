"""Which earlier instructions a stalled instruction waits for.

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
# Bit positions in an instruction's high word: raised until its result is written, raised until its
# operands are read, and the mask of those that it waits for.
_WRITE, _READ, _WAIT = 46, 49, 52
_MAX_STEPS_PER_INSTRUCTION = 500

_OPCODE = re.compile(r"(@\S+ )?(\w*)\S*(.*)")
_PARTIAL_WAIT = re.compile(r"\bSB(\d)")
_PREDICATE = re.compile(r"\b(U?P\d|UR\d+)")
_JUMPS = {"BRA", "BRX", "BRXU", "JMP", "JMX", "JMXU", "CALL", "WARPSYNC"}
# What goes through the L1 and texture unit, and so counts as long_scoreboard.
_LONG = re.compile(r"(LD|ST)[GL]?|LDG\w+|ATOMG?|REDG?|T(EX|LD4?|XD|XQ|MML)|SU(LD|ST|ATOM|RED)")
_SHORT = re.compile(r"(LD|ST)SM?|ATOMS|LDCU?|SHFL|MUFU|S2U?R|[FI]2[FI]|FRND|FLO|POPC|BREV|FCHK")


def opcode(sass: str) -> str:
    return _parts(sass)[1]


def _parts(sass: str) -> tuple[str, str, str]:
    match = _OPCODE.match(sass)
    assert match
    return match[1] or "", match[2], match[3]


def can_cause(sass: str, stall: str) -> bool:
    """Whether a wait for this instruction can be sampled under that scoreboard stall."""
    other_kind = _SHORT if stall == "long_scoreboard" else _LONG
    return not other_kind.fullmatch(opcode(sass))


def _successors(code: Sequence[Instruction]) -> Iterator[list[int]]:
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
    """For each instruction that waits, those that may still be under way. All are indices."""
    high = words[:, 1].tolist()
    successors = list(_successors(code))
    # DEPBAR lets a given number stay under way, so it waits without ending the search.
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
                return {}  # half an answer would point at the wrong loads
    return waits
