"""Turns the symbols of a capture into readable names, within limits of time and memory.

A symbol can refer to its own earlier parts, and each reference can double the length of its name:
300 bytes can stand for terabytes. A demangler cannot be interrupted, so it runs in a child process
that has limits.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Sequence

_ONE_LINE = re.compile(rb"_Z[^\0\n]+")
_ONE_WORD = re.compile(rb"_Z[\w.$]+")
# This ends a substitution or a template parameter. An identifier may match too, which is harmless.
_REFERENCE = re.compile(rb"[0-9A-Z]_")
_CHILD_MEMORY_KIB = 256 << 10

# The library matches --kernel against libstdc++'s spelling of a name, and other demanglers spell
# templates and lambdas differently. numpy needs libstdc++ too, so it is always installed.
_WITH_LIBSTDCXX = r"""
import ctypes, sys
demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
demangle.restype, free = ctypes.POINTER(ctypes.c_char), ctypes.CDLL(None).free
for line in sys.stdin.buffer:
    name = demangle(line[:-1], None, None, None)
    sys.stdout.buffer.write(ctypes.string_at(name) + b"\n" if name else line)
    sys.stdout.buffer.flush()
    free(name)
"""
# libstdc++ refuses longer symbols, which CUTLASS makes. c++filt has the same demangler, and is the
# only way to switch that limit off.
_LIBSTDCXX_MAX_BYTES = 1024
_WITHOUT_LENGTH_LIMIT = ["c++filt", "--no-recurse-limit", "--no-verbose"]


def decode(text: bytes) -> str:
    return text.decode("utf-8", "backslashreplace")


def demangle_all(symbols: Sequence[bytes]) -> list[str]:
    """Return each symbol's name. One that cannot be demangled within the limits stays as it is."""
    mangled = list(filter(_ONE_LINE.fullmatch, symbols))
    short = [each for each in mangled if len(each) <= _LIBSTDCXX_MAX_BYTES]
    long = [each for each in mangled if len(each) > _LIBSTDCXX_MAX_BYTES]
    names = _filter_with_limits([sys.executable, "-I", "-S", "-c", _WITH_LIBSTDCXX], short)
    names |= _filter_with_limits(_WITHOUT_LENGTH_LIMIT, list(filter(_ONE_WORD.fullmatch, long)))
    return [decode(names.get(symbol, symbol)) for symbol in symbols]


def _filter_with_limits(command: list[str], symbols: list[bytes]) -> dict[bytes, bytes]:
    """Return the names that `command` prints, one on each line, before it reaches a limit."""
    if not symbols:
        return {}
    # The symbols that are likeliest to stop the child go last.
    symbols = sorted(symbols, key=lambda symbol: (len(_REFERENCE.findall(symbol)), symbol))
    text = b"\n".join(symbols) + b"\n"
    cpu_s, output_bytes = 2 + (len(text) >> 19), (4 << 20) + 100 * len(text)
    # A preloaded allocator or sanitizer could reserve more memory than the limit allows.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    script = (
        f"ulimit -c 0; ulimit -d {_CHILD_MEMORY_KIB}; "
        f'ulimit -t {cpu_s}; "$@" | command -p head -c {output_bytes}'
    )
    try:
        output = subprocess.run(
            ["/bin/sh", "-c", script, "sh", *command],
            input=text,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ).stdout
    except OSError:
        return {}
    return dict(zip(symbols, output.split(b"\n")[:-1], strict=False))
