"""`gpufl.count_flops()`."""

from __future__ import annotations

from typing import Any

from gpufl.errors import UsageError


class FlopCount:
    """A context manager whose `flops` is set when its block ends."""

    def __init__(self) -> None:
        try:
            from torch.utils.flop_counter import FlopCounterMode
        except ImportError as error:
            raise UsageError(
                f"count_flops() needs PyTorch 2.1 or newer ({error}). Install it, or give "
                "gpufl.range() a number."
            ) from None
        self._counter = FlopCounterMode(display=False)
        self._flops: int | None = None

    def __enter__(self) -> FlopCount:
        self._flops = None
        self._counter.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._counter.__exit__(*error)
        if error[0] is None:
            self._flops = int(self._counter.get_total_flops())

    @property
    def flops(self) -> int:
        if self._flops is None:
            raise UsageError("The block has not run to its end. Read .flops after the `with`.")
        return self._flops
