"""Where a command's output goes: messages, progress, and the file or directory that `-o` names."""

from __future__ import annotations

import contextlib
import io
import os
import select
import stat
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from gpufl.errors import UsageError
from gpufl.format.file_names import belongs_to_capture
from gpufl.model.wording import printable
from gpufl.tools.drafts import drafting


def say(message: str) -> None:
    """Print a message to standard error, since standard output belongs to the result or target."""
    # A closed or broken stream is no reason to abandon the target.
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(f"gpufl: {printable(message)}", file=sys.stderr, flush=True)


def can_redraw(stream: TextIO) -> bool:
    """Return whether the stream is a terminal that follows cursor movements."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class ProgressStream:
    """Prints lines of progress and, on a terminal, a last line that is redrawn in place.

    Given no stream, it prints nothing.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.is_live = bool(stream and can_redraw(stream))
        self._erase = "\r\x1b[K" if self.is_live else ""

    def line(self, text: str) -> None:
        self._write(f"{self._erase}{printable(text)}\n")

    def redraw(self, text: str) -> None:
        if self._stream and self.is_live:
            with contextlib.suppress(OSError):
                columns = os.get_terminal_size(self._stream.fileno()).columns or 80
                # A line that wraps could not be erased.
                self._write(self._erase + text[: columns - 1])

    def close(self) -> None:
        self._write(self._erase)
        self._stream = None

    def _write(self, text: str) -> None:
        if stream := self._stream:
            # A terminal that has gone away is no reason to lose the results.
            with contextlib.suppress(OSError):
                print(text, end="", file=stream, flush=True)


def write_unbuffered(text: str) -> None:
    """Write to standard output, leaving no buffered text that a full pipe could block at exit."""
    rest = memoryview(text.encode(sys.stdout.encoding, "backslashreplace"))
    while rest:
        try:
            rest = rest[os.write(sys.stdout.fileno(), rest) :]
        except BlockingIOError:  # Another program has left this terminal non-blocking.
            select.select([], [sys.stdout], [])


@contextlib.contextmanager
def writing_bytes(path: Path, compress: bool = False) -> Iterator[BinaryIO]:
    """Yield a stream whose contents replace the file at `path` only once they are complete."""
    target = Path(os.path.realpath(path))
    is_cubin = target.match("cubins/*.cubin") or target.match("cubins/*.cubin.zst")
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
    """Like writing_bytes(), but yield a UTF-8 text stream."""
    with (
        writing_bytes(path, compress) as stream,
        io.TextIOWrapper(stream, "utf-8", "backslashreplace", newline="") as text,
    ):
        yield text


def compressing(stream: BinaryIO, compress: bool) -> contextlib.AbstractContextManager[BinaryIO]:
    """Return a context in which writes reach `stream`, through gzip if `compress` is set."""
    if not compress:
        return contextlib.nullcontext(stream)
    import gzip

    # The fastest level shrinks a trace almost as much as the others. Leaving out the name and the
    # date makes the output reproducible.
    return cast(BinaryIO, gzip.GzipFile("", "wb", 1, stream, mtime=0))


class _TriedError(Exception):
    """Aborts a trial write, so that the file is not replaced."""


def check_writable(path: Path) -> None:
    """Raise the UsageError that writing() would, so that long work is not done in vain."""
    # A trial write would empty or close what is written in place, such as a pipe.
    is_replaced = os.path.isfile(path) and os.access(path.resolve().parent, os.W_OK)
    if is_replaced or os.path.isdir(path) or not os.access(path, os.W_OK):
        with contextlib.suppress(_TriedError), writing(path):
            raise _TriedError


def save_results(results: Mapping[str, object], path: Path | None, stdout: TextIO) -> bool:
    """Write `results` as JSON to `path`, or to `stdout` if there is no path.

    If the file cannot be written, as on a full disk, print them to `stdout` and return False.
    """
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


def fill(
    folder: Path,
    writers: Mapping[str, Callable[[BinaryIO], None]],
    compress: bool,
    outdated: Sequence[Path],
    together: Callable[..., None] | None = None,
) -> None:
    """Write the named files into `folder` and delete the outdated ones, all or nothing.

    `together` stands in for all the writers, and is given a stream for each.
    """
    groups = [([*writers], together)] if together else [([n], w) for n, w in writers.items()]
    try:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"{folder} is a file, and this export needs a directory. Name one.")
        for path in (*(folder / name for name in writers), *outdated):
            if os.path.lexists(path) and not _is_replaceable(path):
                raise UsageError(f"{path} is in the way. Move it, or choose another directory.")
        # The drafts go in the nearest directory that exists, so that a failure leaves no new one.
        with drafting(next(filter(os.path.lexists, (folder, *folder.parents)))) as drafts:
            for names, write in groups:
                with contextlib.ExitStack() as stack:
                    files = (stack.enter_context(drafts.open(folder / name)) for name in names)
                    write(*(stack.enter_context(compressing(file, compress)) for file in files))
            drafts.publish(outdated)
    except OSError as error:
        raise UsageError(
            f"Cannot write in {folder}: {error.strerror}. Choose a writable directory."
        ) from None


def _is_replaceable(path: Path) -> bool:
    return stat.S_ISREG(path.lstat().st_mode) and os.access(path, os.W_OK)
