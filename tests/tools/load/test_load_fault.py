"""--trigger-xid and its three endings, on the stand-ins."""

import json

import pytest
from support.machine import GPUFL, eventually

FAULT = "--regimes pcie --trigger-xid --xid-linger 0"
FAULTED = {"outcome": "faulted", "error": "CUDA_ERROR_ILLEGAL_ADDRESS", "heard": [31]}


@pytest.mark.parametrize(
    ("ending", "status"),
    [("", 0), ("--after-xid return", 0), ("--after-xid raise", 1), ("--after-xid exit", 137)],
)
def test_one_fault_ends_the_run_in_the_chosen_way(load, posted, ending, status):
    result = load(f"{FAULT} --cycles 2 {ending}")
    assert (result.status, result.json["xid"], len(result.phases)) == (status, FAULTED, 2)
    assert posted("xids") == [["0", "31", "0"]]
    assert [line[1] for line in posted("work")].index("kernel") == len(posted("work")) - 1
    assert ("error:" in result.err) == (status == 1)


def test_it_never_faults_unasked_and_the_help_warns(load, posted):
    load("--phase 0.05").ok()
    assert posted("xids") == []
    with load.start("--help") as job:
        assert "faults the CUDA context" in " ".join(job.result().out.split())


def test_the_results_are_written_before_it_lingers(load, machine):
    with load.start(f"{FAULT} --xid-linger 600 --after-xid exit -o out.json") as job:
        eventually(lambda: "staying for 600 s" in job.err)
        assert json.loads((machine.folder / "out.json").read_text())["xid"] == FAULTED
        assert job.process.poll() is None
        job.process.terminate()
        assert job.result().status == 143


@pytest.mark.parametrize(
    ("variables", "outcome"),
    [
        ({"FAKE_NO_FAULT": 1}, "no fault"),
        ({"FAKE_FAIL": "cuMemAddressReserve=801"}, "failed before launch"),
        ({"FAKE_FAIL": "cuLaunchKernel=701"}, "failed before launch"),
    ],
)
def test_a_fault_that_does_not_come_is_an_error(load, posted, variables, outcome):
    result = load(f"{FAULT} --after-xid exit --xid-linger 600", **variables)
    assert (result.status, result.json["xid"]["outcome"], posted("xids")) == (1, outcome, [])
    assert "there is no Xid" in result.err


def test_it_faults_where_xids_cannot_be_heard(load, board):
    unheard = {**FAULTED, "heard": None}
    assert load(FAULT, FAKE_FAIL="nvmlInitWithFlags=9").ok().json["xid"] == unheard
    board.set(no_xids=1)
    assert load(FAULT).ok().json["xid"] == unheard


def test_a_failed_check_is_not_hidden_by_the_ending(load, board):
    board.set(gpm_21=0)
    result = load(f"{FAULT} --verify --phase 1.2")
    assert (result.status, result.json["xid"]) == (1, FAULTED)


def test_with_no_gpu_it_is_refused_at_once(load):
    result = load("--regimes idle --phase 600 --trigger-xid", FAKE_DEVICES=0)
    assert (result.status, "There is no GPU" in result.err) == (2, True)


def test_a_capture_of_it_names_the_fault(machine, board):
    options = f"{FAULT} --regimes bandwidth --phase 0.1 --idle 0.3 --after-xid exit".split()
    result = machine.launch([*GPUFL, "load", *options])
    assert (result.status, result.process["device_fault"]) == (137, FAULTED["error"])
    assert result.column("launches")["fault_on_purpose"] == 1
