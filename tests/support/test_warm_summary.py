import re

import pytest
from support.machine import ONE_KERNEL

# A kill that races the writer would give the two launches different captures.
KILLED = """
    import gpufl
    start(); launch("k", ms=1); sync()
    while not gpufl.open(os.environ["GPUFL_OUTPUT"]).summary()["kernels"]:
        time.sleep(0.05)
    os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize(
    ("code", "options", "words"),
    [
        (ONE_KERNEL, [], "Capture complete"),
        (KILLED, ["-q"], "warning"),
    ],
)
def test_a_launch_ends_the_same_wherever_its_summary_is_made(machine, code, options, words):
    program, endings = machine.program(code), []
    for machine.warm_summaries in (True, False):
        result = machine.launch(program, *options)
        endings.append((result.status, result.out, re.sub(r"[\d.]+|[\s█─]+", "", result.err)))
        assert words in result.err
    assert endings[0] == endings[1]
