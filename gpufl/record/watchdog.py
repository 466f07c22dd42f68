"""Receives the events of the target's processes, and holds each process to its deadline.

The library in each process connects to a Unix socket, and sends an event as one line of JSON.
"begin" and "end" enclose a step of initialization, which has a deadline.
"""

from __future__ import annotations

import contextlib
import json
import selectors
import socket
import time
from collections.abc import Callable

from gpufl.format.writing.manifest import EventJson
from gpufl.record.target import Target

TICK_S = 0.02
# A process that enforces its own deadline gets this much longer, to report the timeout itself.
_SELF_TIMED_SLACK_S = 2.0
# A host that was told of a failure gets this long to print the reason and leave.
_HOST_GRACE_S = 2.0


class Event(EventJson, total=False):
    """An event as it arrives, with the keys that the manifest does not keep."""

    held: bool  # The process waits for the launcher's answer.
    deadline_ms: int
    self_timed: bool  # The process enforces that deadline itself, as the manual handshake does.
    position: int  # The process has followed the window switch up to this position.
    symbols: list[str]  # These kernels wait for each other.


class _Connection:
    def __init__(self, link: socket.socket) -> None:
        self.link = link
        self.unread = b""
        self.step: Event | None = None  # the "begin" whose "end" is awaited
        self.deadline = 0.0

    def release(self) -> None:
        """Let a held process continue."""
        with contextlib.suppress(OSError):
            self.link.send(b"c", socket.MSG_NOSIGNAL)

    @property
    def is_overdue(self) -> bool:
        return self.step is not None and time.monotonic() >= self.deadline


class Watchdog:
    """Listens on `path`. `on_event` gets every event except "begin" and "end"."""

    def __init__(self, path: str, stop_on_failure: bool, on_event: Callable[[Event], None]) -> None:
        self._stop_on_failure = stop_on_failure
        self._on_event = on_event
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._listener.bind(path)
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._connections: list[_Connection] = []
        self._failed_pids: set[int] = set()
        self.fatal: Event | None = None  # the event that the target is stopped for
        self._stop_at = float("inf")

    def close(self) -> None:
        for connection in self._connections:
            connection.link.close()
        self._selector.close()
        self._listener.close()

    def halt(self, cause: Event) -> None:
        """Make watch() return, so that the target is stopped."""
        self.fatal = self.fatal or cause
        self._stop_at = 0.0

    def watch(self, target: Target, tick: Callable[[], None] | None = None) -> None:
        """Handle events until the target has ended, or is to be stopped."""
        self._selector.register(target, selectors.EVENT_READ)
        while target.status is None and time.monotonic() < self._stop_at:
            deadlines = [each.deadline for each in self._connections if each.step]
            wait = min([self._stop_at, *deadlines]) - time.monotonic()
            self.receive(TICK_S if tick else None if wait == float("inf") else wait)
            self._check_deadlines()
            if tick:
                tick()
        self._selector.unregister(target)

    def receive(self, timeout: float | None = 0) -> bool:
        """Handle what arrives within `timeout` seconds, and return whether anything did."""
        ready = self._selector.select(timeout)
        for key, _ in ready:
            if key.fileobj is self._listener:
                self._accept()
            elif key.data:
                self._read(key.data)
        return bool(ready)

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            connection = _Connection(self._listener.accept()[0])
            self._connections.append(connection)
            self._selector.register(connection.link, selectors.EVENT_READ, connection)

    def _read(self, connection: _Connection) -> None:
        try:
            data = connection.link.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            self._selector.unregister(connection.link)
            self._connections.remove(connection)
            connection.link.close()
        *lines, connection.unread = (connection.unread + data).split(b"\n")
        for line in lines:
            self._handle(connection, json.loads(line.decode(errors="replace")))

    def _handle(self, connection: _Connection, event: Event) -> None:
        if event["event"] == "begin":
            slack = _SELF_TIMED_SLACK_S if event["self_timed"] else 0
            connection.step = event
            connection.deadline = time.monotonic() + event["deadline_ms"] / 1000 + slack
        elif event["event"] == "end":
            connection.step = None
        elif event["event"] != "failed":
            self._on_event(event)
            if event.get("held"):
                connection.release()
        elif self._stop_on_failure:
            self._fail(event, 0 if event["held"] else _HOST_GRACE_S)
        else:
            self._report_failure(event)
            connection.release()

    def _check_deadlines(self) -> None:
        if any(connection.is_overdue for connection in self._connections):
            self.receive()  # The step's "end" may have come while `on_event` was waiting.
        for connection in self._connections:
            step = connection.step
            if step is None or not connection.is_overdue:
                continue
            connection.step = None
            # A host that got 0 from the handshake has left its stuck worker behind. Any other
            # process is itself stuck, and cannot go on whatever --on-failure says.
            if not (step["self_timed"] and step["pid"] in self._failed_pids):
                self._fail({**step, "event": "failed"}, 0)

    def _report_failure(self, event: Event) -> None:
        self._failed_pids.add(event["pid"])
        self._on_event(event)

    def _fail(self, event: Event, grace_s: float) -> None:
        self._report_failure(event)
        self.fatal = self.fatal or event
        self._stop_at = min(self._stop_at, time.monotonic() + grace_s)
