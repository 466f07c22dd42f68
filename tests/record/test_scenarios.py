import pytest
import scenarios
from scenarios.basics import InProcess
from scenarios.endings import DeviceFault


class TestOnStandIns(scenarios.Scenarios, DeviceFault):
    pass


class TestOnCupti12(InProcess, scenarios.Hangs, scenarios.Concurrency, scenarios.Windows):
    """Where tracing cannot be switched beside a launch."""

    @pytest.fixture(autouse=True)
    def older_cupti(self, machine, fakes):
        machine.variables["GPUFL_CUPTI_DIRS"] = str(fakes / "cupti12")
