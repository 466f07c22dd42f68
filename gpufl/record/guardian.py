"""A small shell that runs beside the target, and does two things that the launcher cannot.

It tells whether a signal was sent to the whole process group, since it then gets the signal too.
The launcher must not pass such a signal on, or the target would get it twice. And if the launcher
is killed, the shell runs process_tree.py, which ends the job that would otherwise run on.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
from collections.abc import Collection

# The launcher writes lines: the target's pid, "ask" and "done". The shell prints the number of each
# signal that it catches, and answers "ask" with a dot. A read that fails with no signal caught
# means that the launcher is gone. The word "gpufl" comes only in variables: otherwise
# `pkill -f gpufl` would reach the shell, and be taken for a signal to the group.
_SCRIPT = """
cd /
for number in $SIGNALS; do trap "caught=1; echo $number" $number; done
while :; do
  caught=
  if read -r line; then
    case $line in ask) echo .;; done) exit;; *) target=$line;; esac
  elif [ -z "$caught" ]; then
    exec "$PYTHON" -m "$SWEEP" "$target" "$SCRATCH"
  fi
done
"""
_ANSWER_LIMIT_S = 2.0


class Guardian:
    """Starts the shell, or does nothing where there is no /bin/sh.

    `scratch` is the launcher's temporary folder, which is removed if the launcher dies.
    """

    def __init__(self, signals: Collection[signal.Signals], scratch: str) -> None:
        self.pid: int | None = None
        self._caught: set[int] = set()
        self._link, theirs = socket.socketpair()
        self._link.settimeout(_ANSWER_LIMIT_S)
        numbers = " ".join(str(number.value) for number in signals)
        with theirs, contextlib.suppress(OSError):
            self.pid = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", _SCRIPT],
                {
                    **os.environ,
                    "SIGNALS": numbers,
                    "PYTHON": sys.executable,
                    "SWEEP": "gpufl.record.process_tree",
                    "SCRATCH": scratch,
                },
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 1),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ],
                setsigmask=(),
                setsigdef=signals,
            )

    def _tell(self, line: str) -> None:
        with contextlib.suppress(OSError):
            self._link.sendall(f"{line}\n".encode(), socket.MSG_NOSIGNAL)

    def guard(self, target: int) -> None:
        self._tell(str(target))

    def also_caught(self, number: int) -> bool:
        """Return whether the shell has caught this signal since it was last asked about it."""
        self._tell("ask")
        answer = b""
        with contextlib.suppress(OSError):
            while b"." not in answer and (more := self._link.recv(256)):
                answer += more
        self._caught.update(int(word) for word in answer.split() if word.isdigit())
        caught = number in self._caught
        self._caught.discard(number)
        return caught

    def dismiss(self) -> None:
        self._tell("done")
        if self.pid:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self.pid, 0)
        self.pid = None
        self._link.close()
