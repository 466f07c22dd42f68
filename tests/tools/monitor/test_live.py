"""The live view, in a real terminal."""

import contextlib
import json
import os
import re
import signal

import psutil
import pytest
from support.machine import eventually
from tools.monitor.watching import rows_of

from gpufl.model.series import DEFAULT

FAST = ("--interval", 0.15)
TITLES = ("Utilization", "Memory used", "Power", "Temperature", "SM clock", "PCIe RX", "NVLink TX")


@pytest.mark.parametrize(("count", "panels"), [(1, 1), (2, 2), (8, 1)])
def test_every_gpu_and_series_fits_80_by_24(terminal, board, count, panels):
    board.set(utilization=100, power=690, throttle_reasons=4, processes=1)
    terminal.monitor(*FAST, FAKE_DEVICES=count)
    screen = terminal.shows(*TITLES, "690/700 W", "power cap", "5000000", "█" * 10, "q quit")
    assert re.findall(r"(?m)^[> ] (\d) .* GiB .* W .* C .* MHz", screen) == list("01234567"[:count])
    assert screen.count("── GPU") == panels
    assert screen.startswith("gpufl monitor")
    assert "larger window" not in screen


def test_a_chart_keeps_the_past(terminal, board):
    terminal.monitor("--interval", 0.3, "--series", "utilization")
    terminal.shows("___")
    board.set(utilization=100)
    assert "_██" in terminal.shows("Utilization 100%", "_██")


def test_keys_choose_the_gpu_and_give_the_processes_the_room(terminal, board):
    for card in range(8):
        board.set(card, processes=1)
    terminal.monitor("--device", "0,1,2,3,4,5,6,7", FAKE_DEVICES=8, FAKE_FASTEST="7,6,5,4,3,2,1,0")
    terminal.shows("── GPU 7 cuda:0", "of 8)", without=["5000000"])
    terminal.press("Up")
    terminal.shows("> 0 cuda:7", "── GPU 0 cuda:7", "5000000")
    terminal.press("p")
    terminal.shows(*(f"5000{card}00" for card in range(8)), without=["── GPU"])


def test_faults_show_as_they_happen(terminal, board):
    terminal.monitor(*FAST, FAKE_DEVICES=2)
    terminal.shows("q quit")
    board.xid(31, card=0)
    board.set(1, lost=1)
    terminal.shows("GPU 0 Xid 31 (application): memory page fault", "had Xid 31", "GPU is lost")
    assert "70/700 W" in terminal.text()


def test_it_follows_the_window_down_to_one_cell_and_back(terminal):
    terminal.monitor("--interval", 99, FAKE_DEVICES=8)
    terminal.shows("q quit")
    for size in ((40, 12), (9, 3), (1, 1), (200, 70)):
        terminal.resize(*size)
    terminal.shows("── GPU 7")
    terminal.resize(80, 24)
    assert terminal.shows(*TITLES, without=["── GPU 7"]).splitlines()[23].startswith("q quit")


def test_gpm_calls_are_made_only_while_a_gpm_series_is_on(terminal, board):
    def calls_over_three_ticks():
        ticks, before = len(board.calls("nvmlDeviceGetPowerUsage")), len(board.calls("nvmlGpm"))
        eventually(lambda: len(board.calls("nvmlDeviceGetPowerUsage")) >= ticks + 3)
        return len(board.calls("nvmlGpm")) - before

    board.set(gpm_2=0.76)
    terminal.monitor(*FAST)
    terminal.shows("q quit")
    assert (calls_over_three_ticks(), board.calls("nvmlGpm")) == (0, [])
    terminal.press("s", "Down", "Space", "s")
    terminal.shows("SM active 0.8%")
    assert calls_over_three_ticks() > 0
    terminal.press("F2", "Down", "Space", "Escape")
    terminal.shows("s series", without=["SM active"])
    assert calls_over_three_ticks() == 0
    assert board.calls("nvmlGpm")[-2:] == ["nvmlGpmSampleFree"] * 2


def test_what_a_gpu_lacks_is_absent_without_an_error(terminal, board):
    board.set(no_gpm=1, no_nvlink=1)
    terminal.monitor("--series", "all")
    terminal.shows("PCIe TX", "q quit", without=["SM active", "Tensor", "NVLink", "upported"])
    terminal.press("s")
    assert terminal.shows("s back").count("not supported here") == 6


def test_the_choice_is_remembered_for_the_live_view_alone(terminal, machine, settings):
    terminal.monitor()
    terminal.shows("q quit")
    terminal.press("s", "Space", "g", "q")
    terminal.shows("status=0")
    saved = settings.read_text()
    assert list(rows_of(machine, "--once")[0])[6:-2] == list(DEFAULT)
    terminal.monitor()
    terminal.shows("DRAM active", "Power", without=["Utilization"])
    terminal.press("q")
    assert terminal.is_restored()
    terminal.monitor("--series", "utilization")
    terminal.shows("Utilization", without=["DRAM active", "Power"])
    assert settings.read_text() == saved
    assert "sm_active" in json.loads(saved)["series"]


def test_settings_that_cannot_be_read_or_written_cost_a_notice(terminal, settings):
    settings.mkdir(parents=True)
    terminal.monitor()
    terminal.shows("Showing the default series", *TITLES)
    terminal.press("s", "g")
    terminal.shows("[x] SM active", "The choice is not saved", without=["default series"])
    assert list(settings.parent.iterdir()) == [settings]


def test_an_ascii_locale_without_colour_gets_neither_blocks_nor_a_names_escapes(terminal, board):
    board.set(utilization=100, odd_name=1)
    terminal.monitor(*FAST, LC_ALL="C", NO_COLOR=1)
    assert terminal.shows("####", r'[red]"G,\x1b[2J\n\u754c', *TITLES).isascii()
    assert not re.search(r"\x1b\[3[0-7]m", terminal.text("-e"))


def test_charts_are_coloured(terminal):
    terminal.monitor()
    terminal.shows("q quit")
    assert "\x1b[32m" in terminal.text("-e")


@pytest.mark.parametrize("end", ["q", "C-c", "C-\\", signal.SIGTERM, signal.SIGHUP])
def test_each_way_to_end_restores_the_terminal(terminal, end):
    terminal.monitor("--interval", 99)
    terminal.shows("q quit")
    terminal.press(end) if isinstance(end, str) else os.kill(terminal.pid, end)
    terminal.shows("status=0", without=["Traceback"])
    assert terminal.is_restored()


def test_the_duration_ends_the_view(terminal):
    terminal.monitor("--duration", 0.5)
    terminal.shows("status=0")
    assert terminal.is_restored()


def test_it_gives_the_terminal_back_while_suspended_or_in_the_background(terminal, board):
    terminal.monitor(*FAST)
    terminal.shows("q quit")
    terminal.press("C-z")
    terminal.shows("Stopped")
    assert terminal.is_restored()
    ticks = len(board.calls("nvmlDeviceGetPowerUsage"))
    terminal.enter("bg")
    eventually(lambda: len(board.calls("nvmlDeviceGetPowerUsage")) > ticks + 2)
    assert terminal.is_restored()
    terminal.enter("fg; echo ended=$?")
    terminal.shows(*TITLES)
    terminal.press("q")
    terminal.shows("ended=0")
    assert terminal.is_restored()


def test_it_ends_when_the_terminal_goes(terminal, board):
    terminal.monitor(*FAST, "--series", "gpm")
    terminal.shows("q quit")
    process = psutil.Process(terminal.pid)
    terminal.tmux("kill-server")
    eventually(lambda: board.calls("nvmlEventSetFree"))
    assert len(board.calls("nvmlGpmSampleFree")) == 2
    with contextlib.suppress(psutil.NoSuchProcess):
        eventually(lambda: process.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(("option", "term"), [("--once", "screen"), ("--duration=0.1", "dumb")])
def test_once_or_a_dumb_terminal_leaves_a_snapshot(terminal, option, term):
    terminal.monitor(option, TERM=term)
    terminal.shows("70/700 W", "status=0")
