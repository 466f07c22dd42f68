"""Calls libstdc++'s demangler. Run as a script, it demangles each line of its input.

The recorder matches --kernel against libstdc++'s spelling of a name, and other demanglers spell
templates and lambdas differently. numpy needs the same library, so it is always installed.
"""

import ctypes
import sys

_demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
_demangle.restype = ctypes.POINTER(ctypes.c_char)
_free = ctypes.CDLL(None).free


def demangle(symbol: bytes) -> bytes:
    """Return an invalid symbol as it is. Nothing here limits the time or memory that this takes."""
    if not (allocated := _demangle(symbol, None, None, None)):
        return symbol
    name = ctypes.string_at(allocated)
    _free(allocated)
    return name


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(demangle(line[:-1]) + b"\n")
        sys.stdout.buffer.flush()
