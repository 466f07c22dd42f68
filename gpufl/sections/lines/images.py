"""Which stored cubin holds each function. Where several share a checksum, the symbol tells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gpufl.errors import CaptureFormatError
from gpufl.format.directory import StoredCapture
from gpufl.format.folder import USE_ORIGINAL
from gpufl.sections.lines.counts import Code
from gpufl.source.cubin import Cubin, DamagedCubinError

# A cubin, None if it was not stored, or why it cannot be had.
Found = Cubin | str | None


def by_checksum(codes: Iterable[Code]) -> list[list[Code]]:
    grouped = defaultdict(list)
    for code in codes:
        grouped[code.crc].append(code)
    return list(grouped.values())


def damaged(crc: int, error: DamagedCubinError) -> str:
    return f"Cubin {crc:08x} is damaged: {error}. {USE_ORIGINAL}"


def open_cubin(stored: StoredCapture, crc: int, symbol: str | None = None) -> Found:
    try:
        image = stored.cubin(crc, symbol)
        return None if image is None else Cubin(image)
    except CaptureFormatError as error:
        return str(error)
    except DamagedCubinError as error:
        return damaged(crc, error)


def open_cubins(stored: StoredCapture, codes: Sequence[Code]) -> Iterator[tuple[Found, list[Code]]]:
    """Each cubin, and which of `codes` it holds. They all have one checksum."""
    # Asking by symbol would read a library's cubin again for each of its kernels.
    if not isinstance(found := open_cubin(stored, codes[0].crc), str):
        yield found, list(codes)
        return
    groups: dict[bytes | str | None, tuple[Found, list[Code]]] = {}
    for code in codes:
        found = open_cubin(stored, code.crc, code.symbol)
        key = found.image if isinstance(found, Cubin) else found
        groups.setdefault(key, (found, []))[1].append(code)
    yield from groups.values()
