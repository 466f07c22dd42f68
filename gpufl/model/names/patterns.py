"""Finds the kernels that a user means by a regular expression, or by a name that a report printed.

A printed name has been shortened, and as a regular expression it would often miss its own kernel.
Reports look it up among a capture's kernels, with `kernels_named`. Recording has no list of kernels
yet, so `library_pattern` turns the name into a regular expression for the injected library.
"""

from __future__ import annotations

import contextlib
import re
import warnings
from collections import defaultdict
from collections.abc import Collection
from itertools import permutations

from gpufl.errors import UsageError
from gpufl.model.names.short_names import (
    KEPT_WHOLE,
    LIMIT,
    could_be_abridged,
    cut,
    is_element_type,
    tag_of,
)

# Pairs of a kernel's full name and a text that stands for it, such as its short name.
Labels = Collection[tuple[str, str]]

_REGEX_ONLY = re.compile(r"[\\^$|?+]|\.\*")
_SHORTENED = re.compile(r"\w<.*>|\w\(.*\)$|\.\.\.|\w \[.*\]| #[0-9a-f]+$")
_TAGGED = re.compile(r"(.*) #([0-9a-f]{3,16})")
_TAG = re.compile(r"(?: #[0-9a-f]*(?:\.\.\.)?)+$")
_MARKS_AND_TAG = re.compile(r"(?: \[[\w#, ]+\])?(?: #[0-9a-f]+)*$")
_WORD = re.compile(r"(?:(?<=\.\.\.)|\b(?=[A-Za-z_]))\w+")
_ABRIDGED = re.compile(r"[\w:]+<([\w, ]+)>")
# This matches the namespaces and casts that a short name leaves out before a word or a number.
_OMITTED = r"(\w+::|\(anonymous namespace\)::|<unnamed>::|\([A-Za-z0-9_ ]+\))*"
# A pattern spells out every order of an abridged name's words, so their number is limited.
_MOST_REORDERED_WORDS = 4


def compile_pattern(pattern: str | re.Pattern[str], subject: str) -> re.Pattern[str]:
    """Compile a user's regular expression, or raise a UsageError that calls it `subject`."""
    try:
        with warnings.catch_warnings():
            # Python warns that `[[` may get a meaning one day, and tensor shapes in names have it.
            warnings.simplefilter("ignore", FutureWarning)
            return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(
            f"{subject} is not a regular expression: {error}. Put \\ before ( [ * + and ?."
        ) from None


def kernels_named(pattern: str, labels: Labels, flag: str) -> set[str]:
    """Return the full names that `pattern` selects. `labels` has each full and each short name.

    A printed name wins over whatever it means as a regular expression. If the pattern is neither,
    this raises a UsageError that names `flag`.
    """
    text = _as_printed(pattern)
    if exact := {name for name, label in labels if label in (pattern, text)}:
        return exact
    if not _looks_printed(text):
        return _searched(pattern, labels, flag)
    if found := _cut_to(text, labels) or _tagged(text, labels):
        return found
    # The end of a line, or of a name in a warning, is cut off wherever it falls.
    if "..." in text:
        with_gaps = re.compile(".*".join(map(re.escape, text.split("..."))))
        found = {name for name, label in labels if with_gaps.match(label)}
    with contextlib.suppress(UsageError):  # A printed name need not be a valid regular expression.
        found |= _searched(pattern, labels, flag)
    return found or _with_words(text, labels)


def _as_printed(pattern: str) -> str:
    """Undo what copying does to a name: a line break, a table's padding, Markdown's backticks."""
    return " ".join(pattern.split()).strip("`").replace("…", "...")


def _looks_printed(text: str) -> bool:
    """Return whether the text could be a name that, as a regular expression, misses its kernel."""
    is_shortened = re.match(r"[\w(]", text) and _SHORTENED.search(text)
    return bool(is_shortened) and not _REGEX_ONLY.search(text)


def _searched(pattern: str, labels: Labels, flag: str) -> set[str]:
    search = compile_pattern(pattern, flag).search
    return {name for name, label in labels if search(label)}


def _cut_to(text: str, labels: Labels) -> set[str]:
    """Return the kernels that a column of some width shows as `text`."""
    start = re.split(r"\.\.\.|<", text)[0]
    candidates = [(name, label) for name, label in labels if label.startswith(start)]
    # Cutting only leaves text out, so a label that lacks one of the words need not be tried.
    for word in re.findall(r"\w+", text):
        candidates = [(name, label) for name, label in candidates if word in label]
    # A column cuts either the short names or the full ones, so the two are not compared.
    with_short = {name for name, label in labels if label != name}
    by_width = defaultdict(set)
    for name, label in candidates:
        for width in range(len(text), min(len(label), LIMIT + 1)):
            if cut(label, width) == text:
                by_width[width, label == name and name in with_short].add(name)
    # At a width where several are cut alike, each would have been printed with its tag.
    alone = [names for names in by_width.values() if len(names) == 1]
    return set().union(*(alone or by_width.values()))


def _tagged(text: str, labels: Labels) -> set[str]:
    """Return the kernels that a name with a tag, such as `fill<...> #9ed`, stands for."""
    if not (parts := _TAGGED.fullmatch(text)):
        return set()
    own = [(name, label) for name, label in labels if tag_of(name).startswith(parts[2])]
    whole = {name for name, label in own if label == parts[1]}
    return whole or _cut_to(parts[1], own) or _with_words(parts[1], own)


def _with_words(text: str, labels: Labels) -> set[str]:
    """Return the kernels whose full names have all the words of the text.

    A short name depends on the kernels beside it, so one from another capture may match no label.
    """
    words = [re.compile(each) for each in _word_patterns(text)]
    return {name for name, _ in labels if words and all(word.search(name) for word in words)}


def _word_patterns(text: str) -> list[str]:
    """Return a regular expression for each word of a printed name, which may have been cut."""
    text, patterns = _TAG.sub("", text), []
    for word in _WORD.finditer(text):
        begins = not text.endswith("...", 0, word.start())
        ends = not text.startswith("...", word.end())
        patterns.append(r"\b" * begins + word[0] + r"\b" * ends)
    return list(dict.fromkeys(patterns))


def library_pattern(pattern: str | None) -> str | None:
    """Widen a printed name to match the full names that it could stand for.

    Any other pattern is returned as it is. What this adds means the same to Python and to the
    library, which has the syntax of `grep -E`.
    """
    if not isinstance(pattern, str) or not _looks_printed(text := _as_printed(pattern)):
        return pattern
    choices = [_spelled_out(text), *_abridged(text)]
    return "|".join([pattern, *choices] if _is_regex(pattern) else choices)


def _is_regex(pattern: str) -> bool:
    try:
        compile_pattern(pattern, "--kernel")
    except UsageError:
        return False
    return "{" not in pattern  # The library would refuse a lambda's brace as a bad repetition.


def _spelled_out(text: str) -> str:
    """Return a pattern for the names that give this text once namespaces and cuts are left out."""
    pieces = []
    for piece in re.findall(r"\.\.\.|>$|, |\w+|.", _MARKS_AND_TAG.sub("", text)):
        escaped = f"\\{piece}" if piece in "()[]{}*." else piece
        wider = {"...": ".*", "<": f"<{_OMITTED}", ", ": f", {_OMITTED}", ">": " ?>"}
        pieces.append(wider.get(piece, escaped))
    if pieces[-1] == " ?>":
        pieces[-1] = " ?[,>]"  # A narrow column drops the last arguments.
    return r"\b" * text[0].isalnum() + "".join(pieces)


def _abridged(text: str) -> list[str]:
    """Return patterns for the long names of which the text keeps a few words, in any order."""
    bare = _MARKS_AND_TAG.sub("", text)
    form = _ABRIDGED.fullmatch(bare)
    fits = could_be_abridged(form[1].split(", ")) if form else "..." in bare or "<" not in bare
    if not fits or "(" in text or text.startswith("void ") or not (words := _word_patterns(text)):
        return []
    first, *others = words[: _MOST_REORDERED_WORDS + 1]
    orders = list(permutations(others))
    # Only a long name is abridged, so `fill<float>` must not match `fill<complex<float> >`. Some
    # gap between the words has to hold its share of the characters that were left out.
    omitted = KEPT_WHOLE + 1 - len(text) if form and bare == text else 0
    if (gap := omitted // (len(others) + 1)) > 0:
        choices = [
            ".*".join((first, *order[:at])) + f".{{{gap},}}" + ".*".join((*order[at:], r">\("))
            for order in orders
            for at in range(len(others) + 1)
        ]
    else:
        choices = [".*".join((first, *order)) for order in orders]
    # The library leaves a very long symbol mangled, where words touch and `float` is one letter.
    first, *others = (word.replace(r"\b", "") for word in (first, *others))
    others = [word for word in others if not is_element_type(word)]
    return choices + [".*".join((f"^_Z.*[0-9]{first}", *order)) for order in permutations(others)]
