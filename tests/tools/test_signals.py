import signal

from gpufl.tools.signals import handling


def test_a_handler_that_python_did_not_install_gives_way_to_the_default(monkeypatch):
    install, before = signal.signal, signal.getsignal(signal.SIGUSR1)
    # Python gives None for a handler that a preloaded library installed, and refuses to take it.
    monkeypatch.setattr(signal, "signal", lambda *arguments: install(*arguments) and None)
    arrived = []
    try:
        install(signal.SIGUSR1, signal.SIG_IGN)
        with handling([signal.SIGUSR1], arrived.append):
            signal.raise_signal(signal.SIGUSR1)
        assert (arrived, signal.getsignal(signal.SIGUSR1)) == ([signal.SIGUSR1], signal.SIG_DFL)
    finally:
        install(signal.SIGUSR1, before)
