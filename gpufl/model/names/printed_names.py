"""From a kernel's name as some report printed it, or a regular expression, to the kernels meant."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from gpufl.errors import UsageError
from gpufl.model.names.name_patterns import as_printed, looks_printed, word_patterns
from gpufl.model.names.patterns import compile_pattern
from gpufl.model.names.short_names import LIMIT, cut, tag_of

Labels = Collection[tuple[str, str]]  # pairs of a kernel's full name and a text that stands for it
_TAGGED = re.compile(r"(.*) #([0-9a-f]{3,16})")


def short_names_in(summary: Mapping[str, Any]) -> dict[str, str]:
    """Returns each kernel's short name. A gap can end at a kernel that a filter leaves out."""
    kernels = (*summary["kernels"], *summary["filtered_out_kernels"])
    return {each["name"]: each["short_name"] for each in kernels}


def kernels_named(pattern: str, labels: Labels, flag: str) -> set[str]:
    """Returns the full names that `pattern` selects. Each kernel needs its full and short labels.

    A printed name wins over whatever it means as a regular expression. Raises UsageError, which
    names `flag`, if the pattern is neither.
    """
    text = as_printed(pattern)
    if exact := {name for name, label in labels if label in (pattern, text)}:
        return exact
    if not looks_printed(text):
        return _searched(pattern, labels, flag)
    if found := _cut_to(text, labels) or _tagged(text, labels):
        return found
    # The end of a line, or of a name in a warning, is cut off wherever it falls.
    if "..." in text:
        with_gaps = re.compile(".*".join(map(re.escape, text.split("..."))))
        found = {name for name, label in labels if with_gaps.match(label)}
    with contextlib.suppress(UsageError):  # a name need not be a regular expression
        found |= _searched(pattern, labels, flag)
    return found or _with_words(text, labels)


def _searched(pattern: str, labels: Labels, flag: str) -> set[str]:
    search = compile_pattern(pattern, flag).search
    return {name for name, label in labels if search(label)}


def _cut_to(text: str, labels: Labels) -> set[str]:
    """Returns the kernels that a column of some width shows as `text`."""
    start = re.split(r"\.\.\.|<", text)[0]
    by_width = defaultdict(set)
    for name, label in labels:
        if label.startswith(start):
            for width in range(len(text), min(len(label), LIMIT + 1)):
                if cut(label, width) == text:
                    by_width[width].add(name)
    # At a width where several are cut alike, each is printed with its tag.
    alone = [names for names in by_width.values() if len(names) == 1]
    return set().union(*(alone or by_width.values()))


def _tagged(text: str, labels: Labels) -> set[str]:
    if not (parts := _TAGGED.fullmatch(text)):
        return set()
    own = [(name, label) for name, label in labels if tag_of(name).startswith(parts[2])]
    whole = {name for name, label in own if label == parts[1]}
    return whole or _cut_to(parts[1], own) or _with_words(parts[1], own)


def _with_words(text: str, labels: Labels) -> set[str]:
    """A short name depends on the kernels beside it, so another capture's may differ from ours."""
    words = [re.compile(each) for each in word_patterns(text)]
    return {name for name, _ in labels if words and all(word.search(name) for word in words)}
