"""Finds a word for a line of the loop."""

from __future__ import annotations

import re
from collections.abc import Iterable

_COMMENT = re.compile(r"\s(?:#|//).*")
# A call may have a Triton grid, template arguments or a CUDA launch before its parenthesis.
_CALL = re.compile(r"\b([A-Za-z_]\w*)\s*(?:\[[^]]*\]|<[^<>()]*>)?(?:<<<|\()")
_TARGET = re.compile(r"([A-Za-z_]\w*)(?:\[[^]]*\])?(?:, *[\w.]+)* *[-+*/]?=(?!=)")
# These words only wrap what a line does. So do macros in capitals, such as CUDA_CHECK.
_WRAPPER = re.compile(
    r"if|elif|while|for|in|not|and|or|with|return|assert|sizeof|range|enumerate|zip|len|self|list"
    r"|tuple|dict|append|map|tree_map|main|forward|call|apply|wrap\w*|inner|decorate\w*|operator\W*"
    r"|check\w*Errors?|__\w+__|<\w+>|[A-Z_\d]+|"
)
_READS_BACK = ("item", "tolist", "cpu", "numpy", "float", "int", "bool", "get", "block_until_ready")
_ARGUMENTS = re.compile(r"(?<=\w)[<(\[].*")


def function_word(functions: Iterable[str]) -> str | None:
    """Return the first of the functions' own names that says something."""
    own = (re.split(r"\.|::", _ARGUMENTS.sub("", each))[-1].lstrip("_ ") for each in functions)
    return next((each for each in own if not _WRAPPER.fullmatch(each) and each[-2:] != "__"), None)


def source_word(text: str | None, computes: bool) -> str | None:
    """Return what a line calls first, or else the variable that it sets.

    A line that `computes` on the GPU is not named for reading the result back.
    """
    code = _COMMENT.sub("", (text or "")[:400])
    if code.strip() == "}":
        return "destructors"  # Nothing else in C++ makes calls at a closing brace.
    calls = [each for each in _CALL.findall(code) if not (computes and each in _READS_BACK)]
    return function_word([*calls, *_TARGET.findall(code)[:1]])
