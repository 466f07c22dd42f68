"""The file that `-o` names."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TextIO

from gpufl.cli.messages import say
from gpufl.errors import UsageError
from gpufl.record.output import belongs_to_capture


@contextlib.contextmanager
def writing(path: Path, binary: bool = False) -> Iterator[Any]:
    """A stream whose contents replace the file only once they are whole."""
    target = Path(os.path.realpath(path))
    is_cubin = target.match("cubins/*.cubin")
    if belongs_to_capture(path.name) or belongs_to_capture(target.name) or is_cubin:
        raise UsageError(f"{path} is named like a part of a capture. Choose another name.")
    draft = target.with_name(f".gpufl-draft-{os.urandom(6).hex()}")
    try:
        if _is_written_in_place(path, target):
            with _open(path, "w", binary) as stream:
                yield stream
            return
        with _open(draft, "x", binary) as stream:
            with contextlib.suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield stream
        draft.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Choose a writable file."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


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
    from gpufl.render.json_report import write_json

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
    return path.absolute().parts[1] in ("dev", "proc") or not target.is_file() or not replaceable


def _open(path: Path, mode: str, binary: bool) -> IO[Any]:
    if binary:
        return path.open(f"{mode}b")
    return path.open(mode, encoding="utf-8", errors="backslashreplace", newline="")
