import scenarios
from scenarios.endings import DeviceFault


class TestOnStandIns(scenarios.Scenarios, DeviceFault):
    pass
