"""What the thread that does the work shares with those that watch over it."""

from __future__ import annotations

# Beyond --timeout, for what is slow without being stuck, such as loading PyTorch.
START_ALLOWANCE_S = 30.0


class Vigil:
    def __init__(self) -> None:
        self.signal: int | None = None  # that this rank or another was sent
        self.error: str | None = None
        self.activity = "starting"
        self.advances = 0

    def advance(self, activity: str | None = None) -> None:
        """Shows that the work is not stuck."""
        self.activity = activity or self.activity
        self.advances += 1

    def interrupt(self, signal: int) -> None:
        self.signal = self.signal or signal

    def fail(self, error: str) -> None:
        """The first error counts, since the later ones follow from it."""
        self.error = self.error or error
