"""From the symbols in a capture to readable names.

A symbol can refer to its own earlier parts, and each reference can double its name: 300 bytes can
stand for terabytes. A demangler cannot be interrupted, so such symbols go to a child with limits.
"""

from __future__ import annotations

import contextlib
import re
import resource
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import IO

from gpufl.record import native

_MANGLED = re.compile(rb"_Z[\w.$]+")
_ONE_LINE = re.compile(rb"_Z[^\0\n]+")
# The end of a substitution or a template parameter. An identifier may match too, harmlessly.
_REFERENCE = re.compile(rb"[0-9A-Z]_")
_PACK_EXPANSION = re.compile(rb"Dp|sp")
_SAFE_REFERENCES = 4
# libstdc++ gives up on longer symbols, and CUTLASS makes them.
_LIBSTDCXX_BYTES = 1024
_CHILD_MEMORY_BYTES = 256 << 20

_CHILD = """
import ctypes, sys
demangle = ctypes.CDLL(sys.argv[1]).gpufl_demangle
demangle.restype = ctypes.c_char_p
for line in sys.stdin.buffer:
    sys.stdout.buffer.write((demangle(line[:-1]) or line[:-1]) + b"\\n")
    sys.stdout.buffer.flush()
"""


def decode(text: bytes) -> str:
    return text.decode("utf-8", "backslashreplace")


def demangle_all(symbols: Sequence[bytes]) -> list[str]:
    """A symbol that cannot be demangled within the limits stays as it is."""
    small = set(filter(_stays_small, symbols))
    lines = list(filter(_ONE_LINE.fullmatch, symbols))
    names = {}
    # Once there is a child, it takes the small ones too, which spares loading cffi.
    if not small.issuperset(lines) and sys.executable:
        command = [sys.executable, "-I", "-S", "-c", _CHILD, str(native.library_path())]
        names = _demangle_in_child(command, lines)
    names.update({each: native.demangle(each) for each in small - names.keys()})
    long = [
        each
        for each in symbols
        if len(each) > _LIBSTDCXX_BYTES and names.get(each, each) == each
        if _MANGLED.fullmatch(each)
    ]
    if long and (program := shutil.which("c++filt")):
        names.update(_demangle_in_child([program, "--no-recurse-limit", "--no-verbose"], long))
    return [decode(names.get(symbol, symbol)) for symbol in symbols]


def _stays_small(symbol: bytes) -> bool:
    if not symbol.startswith(b"_Z") or len(symbol) > _LIBSTDCXX_BYTES:
        return False
    references = len(_REFERENCE.findall(symbol))
    return not references or (references <= _SAFE_REFERENCES and not _PACK_EXPANSION.search(symbol))


def _demangle_in_child(command: list[str], symbols: list[bytes]) -> dict[bytes, bytes]:
    """The names that `command` gives, a line each, before it reaches a limit."""
    # The likeliest to stop the child go last.
    symbols = sorted(symbols, key=lambda symbol: (len(_REFERENCE.findall(symbol)), symbol))
    text = b"\n".join(symbols) + b"\n"
    limits = {
        resource.RLIMIT_CPU: 2 + (len(text) >> 19),
        resource.RLIMIT_DATA: _CHILD_MEMORY_BYTES,
        resource.RLIMIT_CORE: 0,
    }
    try:
        child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    except OSError:
        return {}
    assert child.stdin
    assert child.stdout
    feeder = threading.Thread(target=_feed, args=(child.stdin, text))
    with child:
        try:
            feeder.start()
            for kind, limit in limits.items():
                with contextlib.suppress(OSError, ValueError):  # it has ended, or has a lower one
                    resource.prlimit(child.pid, kind, (limit, limit))
            output = child.stdout.read((4 << 20) + 100 * len(text))
        finally:
            child.kill()
            feeder.join()
    return dict(zip(symbols, output.split(b"\n")[:-1], strict=False))


def _feed(pipe: IO[bytes], text: bytes) -> None:
    with contextlib.suppress(OSError), pipe:
        pipe.write(text)
