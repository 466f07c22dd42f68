"""Tune the Python interpreter that runs a command, and start another one like it."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import sys

# The imports of a command allocate fewer objects than this, and none of them is garbage.
_OBJECTS_IN_IMPORTS = 50_000
# Decoding a chunk allocates a dozen objects, none of them garbage. At Python's default threshold
# of 700, the garbage collector takes a tenth of a report's time.
_OBJECTS_BETWEEN_COLLECTIONS = 500_000
# OpenBLAS would start a spinning thread for each core, and no matrix is multiplied here.
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
# These are options of glibc's mallopt(). By default each thread has a heap of its own, which keeps
# what it has freed, and on 16 cores those would hold more than all that a report has in use.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# The arrays of a block reuse the heap, and larger ones go back to the system at once.
_HEAP_OPTIONS = {_M_ARENA_MAX: 1, _M_MMAP_THRESHOLD: 4 << 20, _M_TRIM_THRESHOLD: 32 << 20}


def tune_for_start() -> None:
    """Spare a command the garbage collections that take a fifth of a short launch."""
    gc.set_threshold(_OBJECTS_IN_IMPORTS)
    # The collections at exit would walk every module, only to free what the system frees anyway.
    atexit.register(gc.freeze)


def tune_for_analysis() -> None:
    """Prepare for a command that analyzes a capture and exits.

    Call this before numpy is imported, and after the last target has been started, since a target
    would inherit the environment variable.
    """
    os.environ.setdefault(_BLAS_THREADS, "1")
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    import ctypes  # The start of a launch does not need it.

    for option, value in _HEAP_OPTIONS.items():
        ctypes.CDLL(None).mallopt(option, value)


def import_numpy_without_threads() -> None:
    """Import numpy so that a launcher can still fork, and its next target inherits no change."""
    if "numpy" in sys.modules:
        return
    given = os.environ.get(_BLAS_THREADS)
    os.environ[_BLAS_THREADS] = "1"
    try:
        importlib.import_module("numpy")
    finally:
        if given is None:
            del os.environ[_BLAS_THREADS]
        else:
            os.environ[_BLAS_THREADS] = given


def python_module(module: str, *arguments: str) -> list[str]:
    """Return a command like `python -m module` that imports nothing from the current folder.

    That folder may be a checkout of gpufl, which would hide the installed package.
    """
    if sys.version_info >= (3, 11):
        return [sys.executable, "-P", "-m", module, *arguments]
    start = (
        "import sys; sys.path.remove(''); import runpy; "
        f"runpy.run_module('{module}', run_name='__main__')"
    )
    return [sys.executable, "-c", start, *arguments]
