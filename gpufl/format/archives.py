"""Unpacks the captures in a tar or zip archive into a temporary directory."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import lzma
import os
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from gpufl.errors import CaptureFormatError
from gpufl.format.file_names import SUBFOLDERS, belongs_to_capture, is_capture_file
from gpufl.model.wording import shown

MAX_FILES = 1_000_000
# Captures shrink a few times, and logs beside them some tens of times. An archive that grows far
# more than that is made to take its reader's time, whether or not its files are wanted.
MAX_GROWTH, _ALWAYS_ALLOWED_BYTES = 200, 256 << 20
# tarfile holds a file's name and attributes in memory, at whatever size the archive claims.
_MAX_HEADER_BYTES = 1 << 20

_ZIP = b"PK"
# Unlike tarfile's own streams, these check their sums, and read all the parts that a parallel
# compressor writes.
_OPENERS: dict[bytes, Callable[[str], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: _open_with_arrow(path, "zstd"),
    b"\x04\x22\x4d\x18": lambda path: _open_with_arrow(path, "lz4"),
}
_UNSUPPORTED = {b"7z\xbc\xaf": "7-Zip", b"Rar!": "RAR"}
_TAR, _TAR_MAGIC_AT = b"ustar", 257
# zipfile raises RuntimeError for a password.
_FAILURES = (
    *(OSError, EOFError, RuntimeError, ValueError, OverflowError),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


class _Member(NamedTuple):
    name: str
    size: int
    modified_s: float
    content: IO[bytes]


class _CheckedHeader(tarfile.TarInfo):
    """tarfile takes a header that is damaged or absent for the end, and drops the later files."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise  # A block of zeros marks the true end.
        except tarfile.HeaderError:
            raise ValueError("it is damaged or cut short") from None


class _BoundedStream(io.RawIOBase):
    """Refuses to be read past `limit`, which its reader moves on from file to file."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._position, self.limit = stream, 0, _MAX_HEADER_BYTES

    def read(self, size: int = -1) -> bytes:
        if self._position > self.limit:
            raise ValueError(f"over {_MAX_HEADER_BYTES >> 20} MiB of it belong to no file")
        data = self._stream.read(size)
        self._position += len(data)
        return data


def is_archive(path: Path, head: bytes) -> bool:
    """Decide by `head`, the file's first 512 bytes. Raise for an unsupported kind of archive."""
    for magic, kind in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise CaptureFormatError(
                f"{shown(path)} is a {kind} archive, and gpufl reads only tar and zip. Unpack it, "
                "and give the capture's directory."
            )
    if head.startswith(_ZIP):
        return True
    # A compressed report or trace is no archive.
    with _failures_named(path), _decompressed(path, head) as stream:
        start: bytes = stream.read(tarfile.BLOCKSIZE)
    return start.startswith(_TAR, _TAR_MAGIC_AT)


def unpack(path: Path, head: bytes, into: Path) -> list[Path]:
    """Return the directories of the captures that the archive holds, which may be none."""
    with _failures_named(path):
        return _write(
            _zip_members(path) if head.startswith(_ZIP) else _tar_members(path, head), into
        )


@contextlib.contextmanager
def _failures_named(path: Path) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        raise CaptureFormatError(
            f"The archive {shown(path)} cannot be unpacked ({error}). Copy it again, or unpack it "
            "yourself and give the capture's directory."
        ) from None


def _open_with_arrow(path: str, compression: str) -> IO[bytes]:
    import pyarrow as pa  # It is slow to import, and only these two compressions need it.

    stream: IO[bytes] = pa.input_stream(path, compression)
    return stream


def _decompressed(path: Path, head: bytes) -> Any:
    opener = next((each for magic, each in _OPENERS.items() if head.startswith(magic)), None)
    return opener(os.fspath(path)) if opener else path.open("rb")


def _check_size(packed_bytes: int, unpacked_bytes: int, files: int) -> None:
    if files > MAX_FILES:
        raise ValueError(f"it has over {MAX_FILES:,} files")
    if unpacked_bytes > max(MAX_GROWTH * packed_bytes, _ALWAYS_ALLOWED_BYTES):
        raise ValueError(f"it would grow to over {MAX_GROWTH} times its size")


def _write(members: Iterator[_Member], into: Path) -> list[Path]:
    """Write only what a capture is made of, and only as plain files below `into`."""
    room = shutil.disk_usage(into.parent).free // 2
    ended_s: dict[Path, float] = {}
    for member in members:
        name = PurePosixPath(member.name.replace("\\", "/").lstrip("/"))
        is_wanted = belongs_to_capture(name.name) or name.parent.name in SUBFOLDERS
        if not is_wanted or ".." in name.parts or name.name.startswith("._"):
            continue
        if (room := room - member.size) < 0:
            raise ValueError("it needs over half of the free space in TMPDIR")
        target = into / name
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            shutil.copyfileobj(member.content, file)
        if is_capture_file(name.name):
            ended_s[target.parent] = max(ended_s.get(target.parent, 0), member.modified_s)
    # A directory's time says whether a source file has changed since the capture.
    for directory, time_s in ended_s.items():
        os.utime(directory, (time_s, time_s))
    return sorted(ended_s)


def _tar_members(path: Path, head: bytes) -> Iterator[_Member]:
    packed_bytes = path.stat().st_size
    with _decompressed(path, head) as source:
        stream = _BoundedStream(source)
        with tarfile.open(fileobj=stream, mode="r|", tarinfo=_CheckedHeader) as archive:
            for count, member in enumerate(archive, 1):
                # The offset is that of the next header, past this file's content.
                _check_size(packed_bytes, archive.offset, count)
                stream.limit = archive.offset + _MAX_HEADER_BYTES
                if member.isfile() and (content := archive.extractfile(member)):
                    yield _Member(member.name, member.size, member.mtime, content)
        while stream.read(tarfile.RECORDSIZE):  # The checksum comes after the last file.
            pass


def _zip_members(path: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        _check_size(path.stat().st_size, sum(each.file_size for each in members), len(members))
        for member in members:
            # With any other method, zipfile unpacks a whole block into memory, however large.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("gpufl reads a zip only if its method is deflate")
            if not member.is_dir() and not stat.S_ISLNK(member.external_attr >> 16):
                modified_s = time.mktime((*member.date_time, 0, 0, -1))
                with archive.open(member) as content:
                    yield _Member(member.filename, member.file_size, modified_s, content)
