"""Finds the stored cubin of each function that has data, and warns of those that are missing."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gpufl.engine.selection import SelectedCapture
from gpufl.errors import CaptureFormatError
from gpufl.format.cubins import StoredCubins
from gpufl.format.directory import StoredCapture
from gpufl.format.file_names import CUBINS
from gpufl.format.folder import USE_ORIGINAL
from gpufl.model.verdict import Verdict, counted
from gpufl.sections.lines.counts import FunctionId, functions_with_data
from gpufl.source.cubin import Cubin, DamagedCubinError

# This is a cubin, or a sentence that says why it cannot be read, or None if it was not stored.
Found = Cubin | str | None

# The recorder's own caution has these words, and gives the cause, such as a full disk.
_NEVER_STORED = "cubins were not stored"


def by_checksum(functions: Iterable[FunctionId]) -> list[list[FunctionId]]:
    grouped = defaultdict(list)
    for function in functions:
        grouped[function.crc].append(function)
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


def open_cubins(
    stored: StoredCapture, functions: Sequence[FunctionId]
) -> Iterator[tuple[Found, list[FunctionId]]]:
    """Yield each cubin of these functions, which share a checksum, with those that it holds."""
    # Asking by symbol would read a library's cubin again for each of its kernels, so that is only
    # done where the checksum alone fails, as when several cubins have it.
    if not isinstance(found := open_cubin(stored, functions[0].crc), str):
        yield found, list(functions)
        return
    groups: dict[bytes | str | None, tuple[Found, list[FunctionId]]] = {}
    for function in functions:
        found = open_cubin(stored, function.crc, function.symbol)
        key = found.image if isinstance(found, Cubin) else found
        groups.setdefault(key, (found, []))[1].append(function)
    yield from groups.values()


def check_cubins(view: SelectedCapture, verdict: Verdict) -> None:
    """Warn of missing cubins. Times and counts are whole without them, so this is no gap."""
    stored = view.whole
    cautions = (each.message for file in stored.files for each in file.metadata.cautions)
    if not (functions := functions_with_data(view)) or any(_NEVER_STORED in m for m in cautions):
        return
    shelf, missing = StoredCubins(stored.directories), set[str]()
    for same in by_checksum(functions):
        absent = shelf.lacks(same[0].crc, {function.symbol for function in same})
        missing.update(function.name for function in same if function.symbol in absent)
    if missing:
        verdict.cautions.append(
            f"No source lines or SASS for {counted(len(missing), 'kernel')}: {_cause(stored)}"
        )


def _cause(stored: StoredCapture) -> str:
    folders = [each / CUBINS for each in stored.directories if os.path.lexists(each / CUBINS)]
    if any(folder.is_symlink() for folder in folders):
        return f"{CUBINS}/ is a link, which is not followed. Put the folder itself there."
    if not all(os.access(folder, os.R_OK | os.X_OK) for folder in folders):
        return f"{CUBINS}/ cannot be read. Have its owner run `chmod -R +rX` on it."
    state = "lacks their files" if folders else "is missing"
    return f"{CUBINS}/ {state}. Copy it from the original, or capture again."
