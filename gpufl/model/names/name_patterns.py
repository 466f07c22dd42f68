"""What a printed name says about a kernel's full name, for when no capture is there to look in.

The patterns mean the same to Python and to the library, which has the syntax of `grep -E`.
"""

from __future__ import annotations

import re
from itertools import permutations

from gpufl.errors import UsageError
from gpufl.model.names.patterns import compile_pattern
from gpufl.model.names.short_names import KEPT_WHOLE, could_be_gist, is_element_type

_REGEX_ONLY = re.compile(r"[\\^$|?+]|\.\*")
_SHORTENED = re.compile(r"\w<.*>|\w\(.*\)$|\.\.\.|\w \[.*\]| #[0-9a-f]+$")
_MARKS_AND_TAG = re.compile(r"(?: \[[\w#, ]+\])?(?: #[0-9a-f]+)*$")
_TAG = re.compile(r"(?: #[0-9a-f]*(?:\.\.\.)?)+$")
_WORD = re.compile(r"(?:(?<=\.\.\.)|\b(?=[A-Za-z_]))\w+")
_GIST = re.compile(r"[\w:]+<([\w, ]+)>")
# The namespaces and casts that a short name leaves out before a word or a number.
_OMITTED = r"(\w+::|\(anonymous namespace\)::|<unnamed>::|\([A-Za-z0-9_ ]+\))*"
_MOST_FREE_WORDS = 4  # each of their orders is spelled out


def as_printed(pattern: str) -> str:
    """Undoes what copying does to a name: a line break, a table's padding, Markdown's backticks."""
    return " ".join(pattern.split()).strip("`").replace("…", "...")


def looks_printed(text: str) -> bool:
    """Whether the text could be a name that, as a regular expression, misses its own kernel."""
    return bool(re.match(r"[\w(]", text) and _SHORTENED.search(text)) and not _REGEX_ONLY.search(
        text
    )


def word_patterns(text: str) -> list[str]:
    """Returns a pattern for each word. The full name has them all, and the first one first."""
    text, patterns = _TAG.sub("", text), []
    for word in _WORD.finditer(text):
        begins = not text.endswith("...", 0, word.start())
        ends = not text.startswith("...", word.end())
        patterns.append(r"\b" * begins + word[0] + r"\b" * ends)
    return list(dict.fromkeys(patterns))


def library_pattern(pattern: str | None) -> str | None:
    """Widens a printed name to match the full names that it could stand for. A regex stays."""
    if not isinstance(pattern, str) or not looks_printed(text := as_printed(pattern)):
        return pattern
    choices = [_spelled_out(text), *_abridged(text)]
    return "|".join([pattern, *choices] if _is_regex(pattern) else choices)


def _is_regex(pattern: str) -> bool:
    try:
        compile_pattern(pattern, "--kernel")
    except UsageError:
        return False
    return "{" not in pattern  # the library would refuse a lambda's brace as a bad repetition


def _spelled_out(text: str) -> str:
    """Matches where the text is the full name, less namespaces and whatever was cut."""
    pieces = []
    for piece in re.findall(r"\.\.\.|>$|, |\w+|.", _MARKS_AND_TAG.sub("", text)):
        escaped = f"\\{piece}" if piece in "()[]{}*." else piece
        wider = {"...": ".*", "<": f"<{_OMITTED}", ", ": f", {_OMITTED}", ">": " ?>"}
        pieces.append(wider.get(piece, escaped))
    if pieces[-1] == " ?>":
        pieces[-1] = " ?[,>]"  # a narrow column drops the last arguments
    return r"\b" * text[0].isalnum() + "".join(pieces)


def _abridged(text: str) -> list[str]:
    """Matches where the text has only the telling words of a long name, in an order of its own."""
    bare = _MARKS_AND_TAG.sub("", text)
    gist = _GIST.fullmatch(bare)
    is_gist = could_be_gist(gist[1].split(", ")) if gist else "..." in bare or "<" not in bare
    if not is_gist or "(" in text or text.startswith("void ") or not (words := word_patterns(text)):
        return []
    first, *free = words[: _MOST_FREE_WORDS + 1]
    orders = list(permutations(free))
    # Only a long name is abridged, so `fill<float>` must not match `fill<complex<float> >`.
    omitted = KEPT_WHOLE + 1 - len(text) if gist and bare == text else 0
    if (gap := omitted // (len(free) + 1)) > 0:
        choices = [
            ".*".join((first, *order[:at])) + f".{{{gap},}}" + ".*".join((*order[at:], r">\("))
            for order in orders
            for at in range(len(free) + 1)
        ]
    else:
        choices = [".*".join((first, *order)) for order in orders]
    # The library leaves a very long symbol mangled, where words touch and `float` is a letter.
    kept = [word.replace(r"\b", "") for word in (first, *free)]
    first, *free = kept[:1] + [word for word in kept[1:] if not is_element_type(word)]
    return choices + [".*".join((f"^_Z.*[0-9]{first}", *order)) for order in permutations(free)]
