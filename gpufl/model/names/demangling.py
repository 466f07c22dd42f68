"""Turns the symbols of a capture into readable names, within limits of time and memory.

A symbol can refer to its own earlier parts, and each reference can double the length of its name:
300 bytes can stand for terabytes. A demangler cannot be interrupted, so such symbols are demangled
in a child process that has limits.
"""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Sequence

from gpufl.model.names import cxa_demangle

_ONE_LINE = re.compile(rb"_Z[^\0\n]+")
_ONE_WORD = re.compile(rb"_Z[\w.$]+")
# This ends a substitution or a template parameter. An identifier may match too, which is harmless.
_REFERENCE = re.compile(rb"[0-9A-Z]_")
_PACK_EXPANSION = re.compile(rb"Dp|sp")
_SAFE_REFERENCES = 4
_CHILD_MEMORY_KIB = 256 << 10

# libstdc++ refuses longer symbols, which CUTLASS makes. c++filt has the same demangler, and is the
# only way to switch that limit off.
_LIBSTDCXX_MAX_BYTES = 1024
_WITHOUT_LENGTH_LIMIT = ["c++filt", "--no-recurse-limit", "--no-verbose"]


def decode(text: bytes) -> str:
    return text.decode("utf-8", "backslashreplace")


def demangle_all(symbols: Sequence[bytes]) -> list[str]:
    """Return each symbol's name. One that cannot be demangled within the limits stays as it is."""
    names, risky, long = {}, [], []
    for symbol in filter(_ONE_LINE.fullmatch, symbols):
        if len(symbol) > _LIBSTDCXX_MAX_BYTES:
            long += [symbol] if _ONE_WORD.fullmatch(symbol) else []
        elif _may_explode(symbol):
            risky.append(symbol)
        else:
            names[symbol] = cxa_demangle.demangle(symbol)
    names |= _filter_with_limits([sys.executable, "-I", "-S", cxa_demangle.__file__], risky)
    names |= _filter_with_limits(_WITHOUT_LENGTH_LIMIT, long)
    return [decode(names.get(symbol, symbol)) for symbol in symbols]


def _may_explode(symbol: bytes) -> bool:
    references = len(_REFERENCE.findall(symbol))
    return references > (0 if _PACK_EXPANSION.search(symbol) else _SAFE_REFERENCES)


def _filter_with_limits(command: list[str], symbols: list[bytes]) -> dict[bytes, bytes]:
    """Return the names that `command` prints, one on each line, before it reaches a limit."""
    if not symbols:
        return {}
    # The symbols that are likeliest to stop the child go last.
    symbols = sorted(symbols, key=lambda symbol: (len(_REFERENCE.findall(symbol)), symbol))
    text = b"\n".join(symbols) + b"\n"
    cpu_s, output_bytes = 2 + (len(text) >> 19), (4 << 20) + 100 * len(text)
    # A preloaded allocator or sanitizer could reserve more memory than the limit allows.
    script = (
        f"unset LD_PRELOAD; ulimit -c 0; ulimit -d {_CHILD_MEMORY_KIB}; "
        f'ulimit -t {cpu_s}; "$@" | command -p head -c {output_bytes}'
    )
    try:
        output = subprocess.run(
            ["/bin/sh", "-c", script, "sh", *command],
            input=text,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ).stdout
    except OSError:
        return {}
    return dict(zip(symbols, output.split(b"\n")[:-1], strict=False))
