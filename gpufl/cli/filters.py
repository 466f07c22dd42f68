"""The flags that select a part of a capture."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING

from gpufl.errors import UsageError

if TYPE_CHECKING:
    from gpufl.model.selection import Selection

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "": 10**9}
_NANOSECONDS |= {"min": 60 * 10**9, "h": 3600 * 10**9}
_TIME = re.compile(r"(\d{1,19}(?:\.\d{0,19})?|\.\d{1,19}) ?([a-zµ]*)", re.ASCII)
_RANKS = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)
_MOST_RANKS = 1 << 20


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("filters", "Several filters select what meets all of them.")
    add = group.add_argument
    add(
        "--from",
        dest="from_time",
        metavar="TIME",
        help="start this long after the capture's first event, such as 1.5s, 200ms or 40us",
    )
    add(
        "--to", dest="to_time", metavar="TIME", help="end this long after the capture's first event"
    )
    add(
        "--range",
        metavar="REGEX",
        action="append",
        help="select the work launched in ranges whose name has a match, or in a group such as "
        "'step *'; may be repeated",
    )
    add("--rank", metavar="LIST", action="append", help="select these ranks, such as 0,2-3")
    add(
        "--steps",
        metavar="STEPS",
        action="append",
        help="select the work of these steps: steady, or numbers from 0 such as 3-5; with all, "
        "select everything and let the findings judge the warm-up too",
    )


def selection(arguments: argparse.Namespace) -> Selection:
    """Return what the filter flags select. Raise UsageError if one of them is malformed."""
    from gpufl.model.selection import Selection

    return Selection(
        start_ns=parse_time("--from", arguments.from_time),
        end_ns=parse_time("--to", arguments.to_time),
        range=arguments.range and tuple(arguments.range),
        ranks=arguments.rank and _ranks(",".join(arguments.rank)),
        steps=arguments.steps and ",".join(arguments.steps),
    )


def parse_time(flag: str, text: str | None) -> int | None:
    from decimal import Decimal

    if text is None:
        return None
    match = _TIME.fullmatch(text.strip())
    if not match or match[2] not in _NANOSECONDS:
        raise UsageError(
            f"{flag} takes a time such as 1.5s or 200ms, not {text[:40]!r}. The units are ns, us, "
            "ms, s (the default), min and h."
        )
    return round(Decimal(match[1]) * _NANOSECONDS[match[2]])


def _ranks(text: str) -> frozenset[int]:
    spans = []
    for part in text.split(","):
        match = _RANKS.fullmatch(part.strip())
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise UsageError(f"--rank takes a list such as 0,2-3, not {part[:40]!r}.")
        spans.append(span)
    if sum(map(len, spans)) > _MOST_RANKS:
        raise UsageError(f"--rank takes at most {_MOST_RANKS:,} ranks. Leave it out to get all.")
    return frozenset(rank for span in spans for rank in span)
