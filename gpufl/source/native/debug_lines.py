"""Asks binutils' addr2line, which comes with the linker that nvcc needs, for an object's lines."""

from __future__ import annotations

import os
import posixpath
import re
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

_RECORD = re.compile(rb"^0x[0-9a-f]+\n", re.MULTILINE)
_PLACE = re.compile(rb"(.*):([1-9]\d{0,8})(?: \(discriminator \d+\))?")


class Call(NamedTuple):
    """A function that is under way. Its file is empty, and its line 0, if they are not known."""

    symbol: bytes
    file: str = ""
    line: int = 0


def calls_at(path: str, addresses: Sequence[int], timeout_s: float) -> dict[int, list[Call]]:
    """Return the inlined calls at each address, outermost first, as far as the time allows."""
    # The first answer for an inlined static function bears the name of the function around it, and
    # later ones bear its own. So each address is asked for twice, and once more to end the last.
    asked = "".join(f"{address:#x}\n" * 2 for address in addresses) + "0x0\n"
    try:
        output = subprocess.run(
            ["addr2line", "--addresses", "--functions", "--inlines", "--exe", path],
            input=asked.encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=timeout_s,
        ).stdout
    except subprocess.TimeoutExpired as error:
        output = error.stdout or b""
    except OSError:
        return {}
    whole = _RECORD.split(output)[1:-1]
    return dict(zip(addresses, map(_calls, whole[1::2]), strict=False))


def _calls(record: bytes) -> list[Call]:
    """Return nothing if no call has a line, since the name is then only the nearest symbol's."""
    calls, lines = [], record.split(b"\n")
    for symbol, place in zip(lines[::2], lines[1::2], strict=False):
        name = b"" if symbol == b"??" else symbol
        if known := _PLACE.fullmatch(place):
            calls.append(Call(name, posixpath.normpath(os.fsdecode(known[1])), int(known[2])))
        else:
            calls.append(Call(name))
    return calls[::-1] if any(call.line for call in calls) else []
