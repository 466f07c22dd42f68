"""The files of an earlier export that a new one makes outdated without replacing them.

A file counts as gpufl's only if it has a name that gpufl gives and also starts as gpufl writes it.
"""

from __future__ import annotations

import contextlib
import gzip
import re
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

import pyarrow as pa

_LONGEST_HEAD = 1 << 20
# Every table's header is quoted throughout, and has these two columns side by side.
_CSV_HEAD = re.compile(rb'(?:"\w+",)*(?:"pid","process"|"process","pid")(?:,"[^"]+")*\n')
_RANK_NAME = re.compile(r"rank-\d+\.json(?:\.gz)?")
_RANK_HEAD = re.compile(
    rb'\{"schemaVersion": 1,"distributedInfo": \{.*,"baseTimeNanoseconds": (\d+),\n'
)


def outdated_tables(
    folder: Path, tables: Iterable[str], form: str, written: Collection[str]
) -> list[Path]:
    """Returns gpufl's tables of this format in `folder`, other than the `written` names."""
    names = (f"{table}.{form}{packed}" for table in tables for packed in ("", ".gz"))
    paths = _plain_files(folder / name for name in names if name not in written)
    if form == "csv":
        return [path for path in paths if _CSV_HEAD.fullmatch(_first_line(path))]
    return list(filter(_has_our_footer, paths))


def outdated_ranks(folder: Path, origin_ns: int, written: Collection[str]) -> list[Path]:
    """Returns the rest of each export that the `written` names replace a rank of.

    A job can be exported a few ranks at a time, so the other ranks of this capture stay, and so
    does a capture that has no rank in common with it. A capture is known by its time 0.
    """
    paths = _plain_files(path for path in folder.glob("rank-*") if _RANK_NAME.fullmatch(path.name))
    heads = {path: _RANK_HEAD.fullmatch(_first_line(path)) for path in paths}
    origins = {path: int(head[1]) for path, head in heads.items() if head}
    ranks = {name.removesuffix(".gz") for name in written}
    replaced = {path for path in origins if path.name.removesuffix(".gz") in ranks}
    earlier = {origins[path] for path in replaced} - {origin_ns}
    return [
        path
        for path, origin in origins.items()
        if path.name not in written and (path in replaced or origin in earlier)
    ]


def _plain_files(paths: Iterable[Path]) -> list[Path]:
    """Leaves out links, which gpufl never writes."""
    with contextlib.suppress(OSError):  # writing in that directory fails too, and says why
        return sorted(path for path in paths if path.is_file() and not path.is_symlink())
    return []


def _first_line(path: Path) -> bytes:
    with (
        contextlib.suppress(OSError, EOFError, zlib.error),
        gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file,
    ):
        return file.readline(_LONGEST_HEAD)
    return b""


def _has_our_footer(path: Path) -> bool:
    import pyarrow.parquet as pq

    with contextlib.suppress(OSError, pa.ArrowException), path.open("rb") as file:
        return b"gpufl" in (pq.read_metadata(file).metadata or ())
    return False
