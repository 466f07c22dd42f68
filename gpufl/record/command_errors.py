"""Says why a command cannot be started, and what to type instead."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shlex
import shutil
from collections.abc import Sequence

from gpufl.errors import GpuflError

_STATUS_CANNOT_RUN, _STATUS_NOT_FOUND = 126, 127  # A shell gives these statuses too.

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SHELL_SYNTAX = re.compile(r"[|&;<>$`*~\n]")
_INTERPRETERS = {".py": "python", ".sh": "bash", ".bash": "bash", ".jl": "julia", ".r": "Rscript"}
_SOURCE_SUFFIXES = (".cu", ".c", ".cc", ".cpp")
_ELF, _BYTE_ORDER_MARK = b"\x7fELF", b"\xef\xbb\xbf"
_FIRST_LINE_BYTES = 256  # Linux reads no more of a #! line.


class CommandError(GpuflError):
    """The command could not be started. `status` is the one that a shell would give."""

    def __init__(self, command: Sequence[str], error: OSError) -> None:
        from gpufl.model.masking import mask_command

        is_there = "/" in command[0] and os.path.exists(command[0])
        found = error.errno != errno.ENOENT or is_there or shutil.which(command[0])
        self.status = _STATUS_CANNOT_RUN if found else _STATUS_NOT_FOUND
        # Job logs keep this message, so it shows no secret.
        shown = mask_command(command)
        super().__init__(f"The command {shown[0]!r} {_explain(command[0], shown, error)}")


def check_interpreter(command: Sequence[str]) -> None:
    """Refuse a script whose `#!/usr/bin/env NAME` would start, only to find no NAME."""
    match _first_line(shutil.which(command[0]) or "").split(b" "):
        case [b"#!/usr/bin/env", name] if re.fullmatch(rb"[\w.]+\r?", name):
            if not shutil.which(os.fsdecode(name)):
                raise CommandError(command, OSError(errno.ENOENT, os.strerror(errno.ENOENT)))


def _explain(word: str, shown: Sequence[str], error: OSError) -> str:
    if path := _file_meant(word):
        return _explain_file(word, path, error)
    if _ASSIGNMENT.match(word) and not (len(shown) == 1 and " " in word):
        count = next((at for at, each in enumerate(shown) if not _ASSIGNMENT.match(each)), None)
        words = [*shown, "COMMAND"] if count is None else shown[: count + 1]
        return f"is an assignment, which only a shell understands. Write `env {shlex.join(words)}`."
    if _is_whole_command(word):
        remedy = "is a whole command in one word."
        if _SHELL_SYNTAX.search(word):
            return f"{remedy} For a shell to run it, write `sh -c {shlex.quote(shown[0])}`."
        prefix = "env " if _ASSIGNMENT.match(word) else ""
        return f"{remedy} Write it without the quotes: `{prefix}{shown[0]}`."
    if error.errno != errno.ENOENT:
        return f"cannot be run ({error.strerror}). Check that it is an executable program."
    if "/" in word or not word:
        return "was not found. Check the path."
    return "was not found. Check the name and PATH; a shell's aliases and functions cannot be run."


def _file_meant(word: str) -> str | None:
    """Return the file that the system tried to run, or else the one in the working directory."""
    on_path = shutil.which(word) or shutil.which(word, os.F_OK)
    is_here = os.path.exists(word) if "/" in word else os.path.isfile(word)
    return on_path or (word if is_here else None)


def _is_whole_command(word: str) -> bool:
    # A missing file can have a space in its name too, so the first part must be a command.
    first, *rest = word.split() or [""]
    return bool(rest and (_ASSIGNMENT.match(first) or _file_meant(first) or first == "cd"))


def _explain_file(word: str, path: str, error: OSError) -> str:
    if os.path.isdir(path):
        return "cannot be run: it is a directory. Name the program in it."
    line, suffix, quoted = _first_line(path), os.path.splitext(path)[1].lower(), shlex.quote(path)
    is_script, is_executable = line.startswith(b"#!"), os.access(path, os.X_OK)
    has_format = is_script or line.startswith(_ELF)
    if suffix in _SOURCE_SUFFIXES and not has_format:
        return f"is source code. Compile it, as by `nvcc -lineinfo -o app {quoted}`, and run ./app."
    interpreter = _INTERPRETERS.get(suffix)
    if interpreter == "python" and not shutil.which("python"):
        interpreter = "python3"
    if is_script and line.endswith(b"\r"):
        # Python reads such a file as it is, and a shell does not.
        other = f", or write `{interpreter} {quoted}`" if suffix == ".py" else ""
        return (
            "cannot be run: its #! line has a Windows line ending. Convert it with "
            f"`sed -i 's/\\r$//' {quoted}`{other}."
        )
    if interpreter and not (has_format and is_executable):
        return f"is a script, and cannot be run by itself. Write `{interpreter} {quoted}`."
    if "/" not in path:
        first = "" if is_executable else f", after `chmod +x {quoted}`"
        return f"was not found on PATH. Write {shlex.quote(f'./{word}')}{first}."
    if not is_executable:
        if os.statvfs(path).f_flag & os.ST_NOEXEC:
            return "cannot be run: its file system is mounted noexec. Copy it elsewhere."
        return f"cannot be run ({error.strerror}). Run `chmod +x {quoted}`."
    return f"cannot be run: {_explain_format(line, quoted, interpreter, error)}"


def _explain_format(line: bytes, quoted: str, interpreter: str | None, error: OSError) -> str:
    """Return why the system refuses a file that it may execute."""
    if line.startswith(b"#!") and error.errno == errno.ENOENT:
        other = f", or write `{interpreter} {quoted}`" if interpreter else ""
        return f"its interpreter was not found. Check its #! line{other}."
    if line.startswith(_ELF) and error.errno in (errno.ENOENT, errno.ENOEXEC):
        return f"it is no program for this system. `file {quoted}` says what it was built for."
    if line.startswith(_BYTE_ORDER_MARK + b"#!"):
        return "a byte order mark comes before its #! line. Save it as UTF-8 without one."
    if error.errno == errno.ENOEXEC and not line.startswith(b"#!"):
        return f"it has no #! line. Add one, or name its interpreter, as in `sh {quoted}`."
    return f"{error.strerror}. Check that it is an executable program."


def _first_line(path: str) -> bytes:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.readline(_FIRST_LINE_BYTES).removesuffix(b"\n")
    return b""
