"""The target's process tree: starting it, passing signals on, and stopping it."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from gpufl.record.command_errors import CommandError
from gpufl.record.guardian import Guardian
from gpufl.record.process_tree import end_all, ignores_signal, own_children, with_descendants

if TYPE_CHECKING:
    import psutil

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_AWAITED = {*_FORWARDED, signal.SIGCHLD}
_PR_SET_CHILD_SUBREAPER = 36
_TERM_GRACE_S = 1.0
_EXIT_LIMIT_S = 10.0
# A signal is passed on only after this long, since its sender may be about to reach the target
# itself: `timeout` signals its child and then the group, and schedulers go process by process.
_SENDER_LIMIT_S = 0.05


class Target:
    """Runs the command with the launcher's streams, terminal and process group, as a shell would.

    A thread passes signals on and reaps children. When the command has exited, `status` is set and
    `fileno()` becomes readable. `ended` has the exit code, or the negated signal, of each process
    that ended as the launcher's child. `helper` is the pid of a child that is no part of the job.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        scratch: str,
        helper: int | None,
    ) -> None:
        self.status: int | None = None
        self.ended: dict[int, int] = {}
        self._sent_to_group: set[int] = set()
        self.interrupted_by: int | None = None
        # Orphans then become the launcher's children, so that stop() can still find them.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # Earlier children are no part of the job either. They are the daemons of an earlier run,
        # and what a shell started before `exec gpufl launch`.
        self._strangers = {helper, *(child.pid for child in own_children({helper}))}
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        self._guardian = Guardian(_FORWARDED, scratch)
        try:
            if not command[0]:
                raise FileNotFoundError(errno.ENOENT, "")
            self.pid = os.posix_spawnp(
                command[0],
                list(command),
                environment,
                setsigmask=self._mask,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these for itself.
            )
        except OSError as error:
            self._guardian.dismiss()
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
            raise CommandError(command, error) from None
        self._guardian.guard(self.pid)
        self._exited = os.eventfd(0)
        self._waiter = threading.Thread(target=self._wait_and_forward, daemon=True)
        self._waiter.start()

    def __enter__(self) -> Target:
        return self

    def __exit__(self, *error: object) -> None:
        if self.status is None:
            self.stop()
        self._waiter.join(_EXIT_LIMIT_S)
        # A signal that came too late for the target would end the launcher before its summary.
        while late := signal.sigtimedwait(_FORWARDED, 0):
            self._note_interruption(late.si_signo)
        os.close(self._exited)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def fileno(self) -> int:
        return self._exited

    def _wait_and_forward(self) -> None:
        status = None
        while status is None:
            number = signal.sigwaitinfo(_AWAITED).si_signo
            if number != signal.SIGCHLD:
                self._forward(number)
                continue
            self._reap()
            if (code := self.ended.get(self.pid)) is not None:
                status = code if code >= 0 else 128 - code
        self._guardian.dismiss()
        self.status = status
        os.eventfd_write(self._exited, 1)

    def _note_interruption(self, number: int) -> None:
        ignored = signal.getsignal(number) == signal.SIG_IGN
        if not ignored and number not in (signal.SIGUSR1, signal.SIGUSR2):
            self.interrupted_by = number

    def _forward(self, number: int) -> None:
        self._note_interruption(number)
        time.sleep(_SENDER_LIMIT_S)
        to_group = self._guardian.also_caught(number)
        if to_group:
            # If the sender signalled both the launcher and the group, drop the second copy.
            signal.sigtimedwait({number}, 0)
            self._sent_to_group.add(number)
        if not (to_group and _in_our_group(self.pid)):
            os.kill(self.pid, number)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self.ended[ended[0]] = os.waitstatus_to_exitcode(ended[1])

    def descendants(self) -> list[psutil.Process]:
        """Return the target and all that it has started, as far as they still run."""
        if self.status is not None:
            self._reap()
        children = own_children({*self._strangers, self._guardian.pid})
        return with_descendants(children) if children else []

    def stop(self) -> None:
        """End the whole job: by SIGTERM, and after a second by SIGKILL."""
        end_all(self.descendants, _TERM_GRACE_S)

    @property
    def ended_by_interruption(self) -> bool:
        """This is false if the target survived the signal, as a server reloads on SIGHUP."""
        return self.interrupted_by == signal.SIGTERM or bool(self.interrupted_by and self.status)

    def signalled_again(self) -> bool:
        """Return whether SIGINT or SIGTERM has come since the target ended or the last call."""
        return signal.sigtimedwait({signal.SIGINT, signal.SIGTERM}, 0) is not None

    def end_orphans(self, grace_s: float, is_urgent: Callable[[], bool]) -> set[int]:
        """End what an interrupted target left, and return the pids that needed SIGKILL.

        A shell that dies of a signal does not pass it on to its children.
        """

        def was_signalled(pid: int) -> bool:
            number = self.interrupted_by
            if number not in self._sent_to_group:
                return False
            return _in_our_group(pid) and not ignores_signal(pid, number)

        return end_all(self.descendants, grace_s, was_signalled, is_urgent)


def _in_our_group(pid: int) -> bool:
    with contextlib.suppress(ProcessLookupError):
        return os.getpgid(pid) == os.getpgrp()
    return False
