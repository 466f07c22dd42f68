import pytest
from tools.monitor.watching import Terminal


@pytest.fixture
def settings(machine):
    """The file in which the live view remembers its series."""
    machine.variables["XDG_CONFIG_HOME"] = str(machine.folder / "config")
    return machine.folder / "config" / "gpufl" / "monitor.json"


@pytest.fixture
def terminal(machine, board, settings):
    terminal = Terminal(machine)
    yield terminal
    terminal.tmux("kill-server", check=False)
