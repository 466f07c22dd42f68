"""The file that `-o` names."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

from gpufl.cli.drafts import drafting
from gpufl.cli.messages import say
from gpufl.errors import UsageError
from gpufl.record.output import belongs_to_capture


def file_or_stdout(word: str) -> Path | None:
    """Parse the value of -o. None stands for standard output, which `-` names."""
    return None if word == "-" else Path(word)


@contextlib.contextmanager
def writing_bytes(path: Path, compress: bool = False) -> Iterator[BinaryIO]:
    """A stream whose contents replace the file only once they are whole."""
    target = Path(os.path.realpath(path))
    is_cubin = target.match("cubins/*.cubin")
    if belongs_to_capture(path.name) or belongs_to_capture(target.name) or is_cubin:
        raise UsageError(f"{path} is named like a part of a capture. Choose another name.")
    try:
        if _is_written_in_place(path, target):
            with path.open("wb") as file, compressing(file, compress) as stream:
                yield stream
            return
        with drafting(target.parent) as drafts:
            with drafts.open(target) as draft, compressing(draft, compress) as stream:
                yield stream
            drafts.publish()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Choose a writable file."
        ) from None


@contextlib.contextmanager
def writing(path: Path, compress: bool = False) -> Iterator[TextIO]:
    """As writing_bytes(), for text."""
    with (
        writing_bytes(path, compress) as stream,
        io.TextIOWrapper(stream, "utf-8", "backslashreplace", newline="") as text,
    ):
        yield text


def compressing(stream: BinaryIO, compress: bool) -> contextlib.AbstractContextManager[BinaryIO]:
    """Returns a context in which writes reach `stream`, through gzip if `compress` is set."""
    if not compress:
        return contextlib.nullcontext(stream)
    import gzip

    # The quickest level shrinks a trace almost as much. No name or date: the same bytes each time.
    return cast(BinaryIO, gzip.GzipFile("", "wb", 1, stream, mtime=0))


class _TriedError(Exception):
    """Ends a try at writing, so that nothing is replaced."""


def check_writable(path: Path) -> None:
    """For before long work. Raises UsageError as writing() would."""
    # What is written in place, such as a pipe, would be emptied or closed by a try.
    is_replaced = os.path.isfile(path) and os.access(path.resolve().parent, os.W_OK)
    if is_replaced or os.path.isdir(path) or not os.access(path, os.W_OK):
        with contextlib.suppress(_TriedError), writing(path):
            raise _TriedError


def save_results(results: dict[str, Any], path: Path | None, stdout: TextIO) -> bool:
    """As JSON. If that fails, as on a full disk, they go to `stdout` and the result is False."""
    from gpufl.reporters.json_report import write_json

    try:
        with writing(path) if path else contextlib.nullcontext(stdout) as stream:
            write_json(results, stream)
            stream.flush()
    except UsageError as error:
        say(f"error: {error} The results are on standard output.")
        save_results(results, None, stdout)
        return False
    return True


def _is_written_in_place(path: Path, target: Path) -> bool:
    """A pipe, a device or /dev/stdout cannot be replaced, and a read-only file must not be."""
    if not path.exists():
        return False
    replaceable = os.access(target, os.W_OK) and os.access(target.parent, os.W_OK)
    is_special = path.absolute().parts[1] in ("dev", "proc") and not path.is_relative_to("/dev/shm")
    return is_special or not target.is_file() or not replaceable
