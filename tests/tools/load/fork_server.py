"""Imports PyTorch once, and forks a Python process for each line of JSON on standard input.

The import takes over a second of CPU time, which is most of what a rank or a torchrun agent costs.
forking.py is the client.
"""

import json
import os
import runpy
import sys
from pathlib import Path

import torch.distributed.launcher  # noqa: F401


def serve():
    """Return a request in the process that is to run it, and None in the server at its end."""
    for line in sys.stdin:
        request = json.loads(line)
        if os.fork():
            continue
        if not (pid := os.fork()):
            return request
        # This middle process only waits, so that the server is free for the next request.
        Path(request["folder"], "pid").write_text(str(pid))
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        Path(request["folder"], "status").write_text(str(status))
        os._exit(0)
    return None


def run(folder, arguments, cwd, environment):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_APPEND), number)
    option, target, *sys.argv[1:] = arguments
    if option == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        exec(target, {"__name__": "__main__"})


if request := serve():
    run(**request)
