"""The cubins of a capture, each stored once. See docs/format.md."""

from __future__ import annotations

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

from gpufl.errors import CaptureFormatError
from gpufl.format.file_names import CUBINS
from gpufl.format.folder import USE_ORIGINAL, list_names, open_regular
from gpufl.model.wording import shown

MAX_CUBIN_BYTES = 512 << 20
NAME = re.compile(r"([0-9a-f]{8})-([0-9a-f]{8})\.cubin(\.zst)?")


def cubin_name(crc: int, image: bytes) -> str:
    return f"{_short(crc):08x}-{zlib.crc32(image):08x}.cubin"


def matches_name(path: Path, image: bytes) -> bool:
    return f"-{zlib.crc32(image):08x}." in path.name


def _short(crc: int) -> int:
    return crc & 0xFFFFFFFF  # CUPTI's SASS records keep only these bits.


class StoredCubins:
    """Finds cubins by CUPTI's checksum.

    That checksum reads only 26 bytes, so different cubins of one size often share it, and a
    kernel's symbol has to tell them apart.
    """

    def __init__(self, directories: Sequence[Path]) -> None:
        self._paths: dict[int, dict[int, Path]] = defaultdict(dict)
        for name, path in stored_files(directories, CUBINS, NAME):
            self._paths[int(name[1], 16)].setdefault(int(name[2], 16), path)

    def paths(self, crc: int) -> list[Path]:
        return list(self._paths.get(_short(crc), {}).values())

    def images(self, crc: int, symbol: str | None) -> Iterator[bytes]:
        paths = self._paths.get(_short(crc), {})
        images = (_checked(read_cubin(path), path, checksum) for checksum, path in paths.items())
        if symbol is not None and len(paths) > 1:
            section = b".text." + symbol.encode() + b"\0"
            images = (image for image in images if section in image)
        return images

    def find(self, crc: int, symbol: str | None) -> bytes | None:
        images = self.images(crc, symbol)
        found = next(images, None)
        if next(images, None) is not None:
            raise CaptureFormatError(
                "CUPTI gives one checksum to several builds of this kernel, and these samples and "
                "counts cannot be told apart. Give the builds different names, or capture one."
            )
        return found

    def lacks(self, crc: int, symbols: Set[str]) -> Set[str]:
        """Return the symbols that no stored cubin of this checksum names."""
        for path in self.paths(crc):
            try:
                image = read_cubin(path)
            except CaptureFormatError:
                return set()  # It is there, and whoever needs it says why it cannot be read.
            symbols = {symbol for symbol in symbols if not _has_symbol(image, symbol)}
        return symbols


def _has_symbol(image: bytes, symbol: str) -> bool:
    # A symbol that is not UTF-8 has lost its bytes to escapes, and is taken to be there.
    name = symbol.encode() + b"\0"
    return "\\" in symbol or b".text." + name in image or b"\0" + name in image


def stored_files(
    directories: Sequence[Path], folder_name: str, pattern: re.Pattern[str]
) -> Iterator[tuple[re.Match[str], Path]]:
    """Yield the files of a folder of each capture whose names match. A link is no such folder."""
    for folder in (directory / folder_name for directory in directories):
        if os.access(folder, os.R_OK | os.X_OK) and not folder.is_symlink() and folder.is_dir():
            for name in filter(None, map(pattern.fullmatch, list_names(folder))):
                yield name, folder / name[0]


def read_cubin(path: Path) -> bytes:
    """Return the cubin in a file, whether or not it is compressed, or raise CaptureFormatError."""
    content = _read(path, MAX_CUBIN_BYTES)
    if path.suffix != ".zst":
        return content
    import zstandard

    try:
        # A frame is never unpacked past the size that it states, and one with none is refused.
        if zstandard.frame_content_size(content) > MAX_CUBIN_BYTES:
            raise _too_large(path, MAX_CUBIN_BYTES)
        return zstandard.decompress(content)
    except zstandard.ZstdError:
        raise _damaged(path) from None


def read_checked(path: Path, checksum: int, most_bytes: int) -> bytes:
    """Return a file's content, or raise CaptureFormatError if it lacks this CRC-32."""
    return _checked(_read(path, most_bytes), path, checksum)


def _read(path: Path, most_bytes: int) -> bytes:
    with open_regular(path) as stream:
        if (size := os.fstat(stream.fileno()).st_size) > most_bytes:
            raise _too_large(path, most_bytes)
        return stream.read(size)


def _checked(content: bytes, path: Path, checksum: int) -> bytes:
    if zlib.crc32(content) != checksum:
        raise _damaged(path)
    return content


def _damaged(path: Path) -> CaptureFormatError:
    return CaptureFormatError(f"{shown(path)} is damaged. {USE_ORIGINAL}")


def _too_large(path: Path, most_bytes: int) -> CaptureFormatError:
    return CaptureFormatError(
        f"{shown(path)} is damaged, or holds over {most_bytes >> 20} MiB. {USE_ORIGINAL}"
    )
