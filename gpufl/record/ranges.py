"""`gpufl.range()`, which names a block of a program, and `gpufl.count_flops()` for its `flops=`."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from gpufl.errors import UsageError
from gpufl.record import native

_MAX_COUNT = 2**63 - 1

Function = TypeVar("Function", bound=Callable[..., Any])


def range(
    name: str,
    *,
    flops: float | None = None,
    bytes: float | None = None,
    dtype: object = None,
    all_threads: bool = False,
) -> Range:
    """Name a block or a function, which then owns the GPU work that its thread launches.

    With `all_threads` it owns what any thread launches meanwhile, as PyTorch's backward() needs.
    It needs no capture, and costs little outside one.
    """
    if not isinstance(name, str):
        raise UsageError('A range takes its name as a str, as in @gpufl.range("attention").')
    counts = _count("flops", flops), _count("bytes", bytes)
    dtype_name = "" if dtype is None else str(dtype).removeprefix("torch.")
    return Range((_encoded(name), *counts, _encoded(dtype_name), bool(all_threads)))


def _count(name: str, value: float | None) -> int:
    if value is None:
        return 0
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if 0 <= value <= _MAX_COUNT:
            return min(round(float(value)) if value % 1 else int(value), _MAX_COUNT)
    raise UsageError(f"{name}= takes a number from 0 to 2**63 - 1, not {value!r}.")


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace").replace(b"\0", b"\\x00")


@functools.cache
def _recording_library() -> Any:
    """Under `gpufl launch`, return the launcher's library, which may be another installation's."""
    if os.environ.get("GPUFL_SOCKET"):
        with contextlib.suppress(KeyError, OSError, AttributeError):
            launchers = native.load(os.environ["CUDA_INJECTION64_PATH"])
            if launchers.gpufl_range_begin:  # The lookup fails if this is another tool's library.
                return launchers
    return native.library()


class Range:
    """The context manager and decorator that `gpufl.range()` returns. It can be used again."""

    def __init__(self, arguments: tuple[bytes, int, int, bytes, bool]) -> None:
        self._arguments = arguments  # those of gpufl_range_begin
        self._ids_by_thread: dict[int, list[int]] = {}

    def __enter__(self) -> Range:
        opened = _recording_library().gpufl_range_begin(*self._arguments)
        self._ids_by_thread.setdefault(threading.get_ident(), []).append(opened)
        return self

    def __exit__(self, *error: object) -> None:
        # A generator can be resumed by another thread than the one that entered.
        thread, ids = threading.get_ident(), self._ids_by_thread
        thread = thread if thread in ids else next(iter(ids.copy()))
        _recording_library().gpufl_range_end(ids[thread].pop())
        if not ids[thread]:
            del ids[thread]

    def __call__(self, function: Function) -> Function:
        import inspect

        # Each call gets a Range of its own, since the calls of a generator or a coroutine need not
        # end in the reverse order of their starts.
        def call(*args: object, **keywords: object) -> object:
            with Range(self._arguments):
                return function(*args, **keywords)

        def generate(*args: object, **keywords: object) -> Generator[object, object, object]:
            with Range(self._arguments):
                return (yield from function(*args, **keywords))

        async def wait(*args: object, **keywords: object) -> object:
            with Range(self._arguments):
                return await function(*args, **keywords)

        if inspect.isasyncgenfunction(function):
            raise UsageError("A range cannot decorate an async generator. Use `with` inside it.")
        wrapper: Callable[..., object] = call
        if inspect.isgeneratorfunction(function):
            wrapper = generate
        elif inspect.iscoroutinefunction(function):
            wrapper = wait
        return cast(Function, functools.wraps(function)(wrapper))


def count_flops() -> FlopCount:
    """Count the FLOPs of a `with` block by PyTorch's own counter, for `range(flops=...)`.

    Counting slows the block, so do it on a warm-up run.
    """
    return FlopCount()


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

    def __exit__(self, *error: object) -> None:
        self._counter.__exit__(*error)
        if error[0] is None:
            self._flops = int(self._counter.get_total_flops())

    @property
    def flops(self) -> int:
        if self._flops is None:
            raise UsageError("The block has not run to its end. Read .flops after the `with`.")
        return self._flops
