"""The parts of the live view that need no terminal."""

import json
import os

import pytest
from rich.cells import cell_len

from gpufl.device.identity import Gpu
from gpufl.device.processes import GpuProcess
from gpufl.device.sampler import Reading, Tick
from gpufl.device.xids import Xid
from gpufl.model.series import DEFAULT, GPM, SERIES
from gpufl.tools.monitor.dashboard import Dashboard, bars
from gpufl.tools.monitor.live import load_choice, save_choice


def test_bars_tell_zero_from_no_value_and_stop_at_the_top():
    assert bars([0, None, 25, 50, 75, 900], 100, 7, 2, False) == ["     ▄█", " _ ▄███"]


@pytest.mark.parametrize("count", [1, 2, 8, 64])
@pytest.mark.parametrize("series", [(), ("energy",), DEFAULT, tuple(SERIES)])
def test_the_view_stays_within_any_window_and_keeps_the_selected_gpu(count, series):
    gpus = [Gpu(at, f"GPU-{at}", "界" * 40, None, f"GPU-{at}") for at in range(count)]
    view = Dashboard(gpus, ascii_only=False)
    readings = [Reading(gpu, 0, dict.fromkeys(series, 99)) for gpu in gpus]
    view.add(Tick(readings, [Xid(31, 0, "GPU-0", None)] * 3, ()))
    view.processes = [GpuProcess(gpu, 7, None, "界" * 30, "\x1b界" * 900) for gpu in gpus]
    view.selected = count - 1
    for width in (1, 7, 30, 80, 333):
        for height in (*range(1, 26), 200):
            lines = [
                "".join(text for text, _ in line) for line in view.lines(series, width, height)
            ]
            assert len(lines) <= height
            assert all(map(str.isprintable, lines))
            if width >= 80:
                assert max(map(cell_len, lines)) <= width
                assert any(line[2:].split()[:1] == [str(count - 1)] for line in lines)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "gpufl").mkdir()
    return tmp_path / "gpufl" / "monitor.json"


@pytest.mark.parametrize(
    ("content", "series", "notices"),
    [
        (b'\xef\xbb\xbf{"series": ["power"]}\r\n', ("power",), 0),
        ('{"series": ["gpm"]}'.encode("utf-16"), GPM, 0),
        (b'{"series": ["fan", "power", 3]}', ("power",), 1),
        (b'{"series": []}', DEFAULT, 0),
        *(
            pytest.param(bad, DEFAULT, 1, id=repr(bad[:20]))
            for bad in (b"", b"\xff", b"[]", b"{}", b"[" * 99_999, b'{"series": "power"}')
        ),
        (b'{"series": [[]]}', DEFAULT, 1),
    ],
)
def test_an_edited_or_damaged_file_costs_at_most_a_notice(file, content, series, notices):
    file.write_bytes(content)
    heard = []
    assert (load_choice(heard.append), len(heard)) == (series, notices)


def test_a_named_pipe_in_place_of_the_file_is_not_waited_for(file):
    os.mkfifo(file)
    assert load_choice(print) == DEFAULT


def test_a_linked_file_stays_a_link(file, tmp_path):
    file.symlink_to(tmp_path / "dotfile")
    save_choice(["power"], pytest.fail)
    assert json.loads((tmp_path / "dotfile").read_text()) == {"series": ["power"]}


def test_a_folder_that_cannot_be_made_costs_a_notice(file):
    file.parent.rmdir()
    file.parent.touch()
    heard = []
    save_choice(["power"], heard.append)
    assert heard == [f"The choice is not saved (File exists): {file}"]
