"""Tells of the kernels that have samples or counts, but whose cubin is not in the capture."""

from __future__ import annotations

import os

from gpufl.format.cubins import FOLDER, CubinShelf
from gpufl.format.directory import StoredCapture
from gpufl.model.verdict import Verdict, counted
from gpufl.sections.lines.counts import Code, codes_with_data
from gpufl.sections.lines.images import by_checksum

# The recorder's own caution, which has the cause, such as a full disk.
_NEVER_STORED = "cubins were not stored"


def check_cubins(stored: StoredCapture, verdict: Verdict) -> None:
    """Times and counts are whole without cubins, so the capture stays complete."""
    if not (codes := codes_with_data(stored)):
        return
    cautions = (each.message for file in stored.files for each in file.metadata.cautions)
    if any(_NEVER_STORED in message for message in cautions):
        return
    shelf = CubinShelf(stored.directories)
    missing = {code.name for group in by_checksum(codes) for code in _not_on(shelf, group)}
    if missing:
        verdict.cautions.append(
            f"No source lines or SASS for {counted(len(missing), 'kernel')}: {_cause(stored)}"
        )


def _not_on(shelf: CubinShelf, codes: list[Code]) -> list[Code]:
    absent = shelf.lacks(codes[0].crc, {code.symbol for code in codes})
    return [code for code in codes if code.symbol in absent]


def _cause(stored: StoredCapture) -> str:
    folders = [each / FOLDER for each in stored.directories if os.path.lexists(each / FOLDER)]
    if any(folder.is_symlink() for folder in folders):
        return f"{FOLDER}/ is a link, which is not followed. Put the folder itself there."
    if not all(os.access(folder, os.R_OK | os.X_OK) for folder in folders):
        return f"{FOLDER}/ cannot be read. Have its owner run `chmod -R +rX` on it."
    state = "lacks their files" if folders else "is missing"
    return f"{FOLDER}/ {state}. Copy it from the original, or capture again."
