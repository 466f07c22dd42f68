"""The worker process. It reads a benchmark's key from each line, and answers with a line of JSON.

It leaves the GPU alone until the first key comes, so it can start while another worker measures.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
import os
import signal
import sys

from gpufl.device.cuda import Device, why_no_device
from gpufl.errors import GpuflError
from gpufl.tools.bench.catalog import BENCHMARKS, DESCRIBE, Answer, Settings
from gpufl.tools.bench.measurements.harness import Harness, describe
from gpufl.tools.resources import CannotRunError, import_torch

_PR_SET_PDEATHSIG = 1


def _answer(key: str, device: Device, settings: Settings) -> Answer:
    if key == DESCRIBE:
        return {"card": describe(device)}
    module = importlib.import_module(f"gpufl.tools.bench.measurements.{BENCHMARKS[key].module}")
    with contextlib.ExitStack() as cleanup:
        return {"measured": module.measure(key, Harness(device, settings, cleanup))}


def _context_is_usable(device: Device | None) -> bool:
    """Return False after a GPU fault, which makes every later call in the context fail."""
    with contextlib.suppress(GpuflError):
        if device:
            device.synchronize()
            return True
    return False


def main() -> None:
    # The worker must not keep the GPU busy if the command is killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What libraries print must not get among the answers.
    fields, needs_torch = json.loads(sys.argv[1])
    settings, device, why_no_torch = Settings(*fields), None, None
    try:
        if needs_torch:
            import_torch()
    except CannotRunError as error:
        why_no_torch = str(error)
    print("{}", file=answers, flush=True)  # This says that the worker is ready.

    for line in sys.stdin:
        try:
            if why_no_torch:
                raise CannotRunError(why_no_torch)
            if device is None and (missing := why_no_device(settings.device)):
                raise GpuflError(missing)
            device = device or Device(settings.device)
            answer = _answer(line.strip(), device, settings)
        except CannotRunError as error:
            answer = {"skipped": str(error)}
        except Exception as error:
            kind = "" if isinstance(error, GpuflError) else f"{type(error).__name__}: "
            reason = kind + str(error).strip().partition("\n")[0]
            answer = {"failed": reason, "context_is_usable": _context_is_usable(device)}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
