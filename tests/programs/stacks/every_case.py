"""Runs the cases of pauses.py, modules.py and frames.py in a forked child."""

import os
import sys

if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

import pauses  # noqa: F401, I001
import modules  # noqa: F401
import frames  # noqa: F401
