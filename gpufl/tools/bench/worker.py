"""The process that measures. It reads one key a line, and answers each with a line of JSON.

It leaves the GPU alone until the first key comes, so it can be started while another measures.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
import os
import signal
import sys
from typing import Any

from gpufl.device.cuda import Device
from gpufl.errors import GpuflError
from gpufl.tools.bench.catalog import BENCHMARKS, DESCRIBE, Options
from gpufl.tools.bench.rig import Rig, describe
from gpufl.tools.load.site import why_no_device
from gpufl.tools.load.workload import CannotRunError, import_torch

_PR_SET_PDEATHSIG = 1


def _answer(key: str, device: Device, options: Options) -> dict[str, Any]:
    if key == DESCRIBE:
        return {"card": describe(device)}
    module = importlib.import_module(f"gpufl.tools.bench.{BENCHMARKS[key].module}")
    with contextlib.ExitStack() as held:
        return {"measured": module.measure(key, Rig(device, options, held))}


def _can_go_on(device: Device | None) -> bool:
    """After a fault, every call in the context fails."""
    with contextlib.suppress(GpuflError):
        if device:
            device.synchronize()
            return True
    return False


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print too
    settings, needs_torch = json.loads(sys.argv[1])
    options, device, lack = Options(*settings), None, None
    try:
        if needs_torch:
            import_torch(None)
    except CannotRunError as error:
        lack = str(error)
    print("{}", file=answers, flush=True)  # ready

    for line in sys.stdin:
        try:
            if lack:
                raise CannotRunError(lack)
            if device is None and (missing := why_no_device(options.device)):
                raise GpuflError(missing)
            device = device or Device(options.device)
            answer = _answer(line.strip(), device, options)
        except CannotRunError as error:
            answer = {"skipped": str(error)}
        except Exception as error:
            kind = "" if isinstance(error, GpuflError) else f"{type(error).__name__}: "
            reason = kind + str(error).strip().partition("\n")[0]
            answer = {"failed": reason, "can_go_on": _can_go_on(device)}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
