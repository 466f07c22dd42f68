"""It raises an Xid in the system log, so it runs only with GPU_CHECK_FAULT=1. Run it alone."""

import os

import pytest
from scenarios.endings import DeviceFault


@pytest.mark.skipif(not os.environ.get("GPU_CHECK_FAULT"), reason="set GPU_CHECK_FAULT=1")
class TestOnHardware(DeviceFault):
    pass
