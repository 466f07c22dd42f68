"""--verify passes what the telemetry shows, fails what it does not, and admits a blind spot."""

import pytest

LONG_ENOUGH = "--verify --phase 1.2"
GPM_IDS = {"sm": 2, "tensor": 5, "dram": 10, "tx": 20, "rx": 21, "link_rx": 60, "link_tx": 61}


def outcomes(phase):
    return {"+".join(check["series"]): check["result"] for check in phase["checks"]}


def override(board, **values):
    board.set(**{f"gpm_{GPM_IDS[name]}": value for name, value in values.items()})


def test_each_regime_moves_its_own_series_on_the_gpu_that_cuda_means(load, posted):
    options = f"{LONG_ENOUGH} --idle 1 --device 1"
    result = load(options, FAKE_DEVICES=3, FAKE_FASTEST="1,2,0").ok()
    assert {line[0] for line in posted("work") if line[1] in ("tensor", "dram", "upload")} == {"2"}
    assert result.json["verification"] == "passed"
    assert [list(outcomes(phase)) for phase in result.phases[:-1]] == [
        ["tensor_active"],
        ["sm_active", "tensor_active"],
        ["dram_active"],
        ["sm_active", "dram_active"],
        ["pcie_tx+pcie_rx", "pcie_tx", "pcie_rx"],
        ["sm_active", "pcie_tx+pcie_rx"],
        ["nvlink_tx", "nvlink_rx"],
        ["sm_active", "nvlink_tx+nvlink_rx"],
    ]
    tensor, pcie = result.phases[0], result.phases[4]
    assert tensor["checks"][0]["measured"] == tensor["means"]["tensor_active"] > 50
    assert (tensor["means"]["dram_active"], tensor["means"]["temperature"]) == (0, 32)
    bounds = [pcie["checks"][0][key] / pcie["rate"] / 1e9 for key in ("at_least", "at_most")]
    assert bounds == pytest.approx([0.8, 1.2], rel=1e-4)


def test_a_series_that_does_not_move_fails(load, board):
    override(board, tensor=3, dram=3, tx=0, rx=0, link_rx=0, link_tx=0)
    result = load(f"{LONG_ENOUGH} -q", FAKE_DEVICES=2)
    assert (result.status, result.json["verification"]) == (1, "failed")
    assert [set(outcomes(phase).values()) for phase in result.phases[:-1]] == [{"failed"}] * 4
    assert "7 of 7 checks failed, first in tensor: tensor_active 3.0%" in result.err


def test_pcie_fails_when_the_counters_show_too_much(load, board):
    override(board, tx=16_000, rx=16_000)
    (phase,) = load(f"{LONG_ENOUGH} --regimes pcie").phases
    assert list(outcomes(phase).values()) == ["failed", "passed", "passed"]


def test_pcie_fails_when_one_direction_stands_still(load, board):
    override(board, tx=0, rx=23_000)
    result = load(f"{LONG_ENOUGH} --regimes pcie")
    assert (result.status, outcomes(result.phases[0])["pcie_tx"]) == (1, "failed")


def test_idle_fails_when_the_series_stay_up(load, board):
    override(board, sm=30, dram=30, rx=1000)
    result = load(f"{LONG_ENOUGH} --regimes idle")
    failed = dict.fromkeys(["sm_active", "dram_active", "pcie_tx+pcie_rx"], "failed")
    assert (result.status, outcomes(result.phases[0])) == (1, failed)


def test_without_gpm_it_uses_the_plain_series_and_says_so(load, board):
    board.set(no_gpm=1)
    result = load("--verify --phase 2.5 --regimes tensor,bandwidth,pcie,idle").ok()
    assert result.json["verification"] == "passed"
    assert [list(outcomes(phase)) for phase in result.phases] == [
        ["utilization"],
        ["memory_utilization"],
        ["pcie_tx+pcie_rx", "pcie_tx", "pcie_rx"],
        ["utilization", "memory_utilization", "pcie_tx+pcie_rx"],
    ]
    assert result.phases[0]["means"]["tensor_active"] is None
    assert "no tensor_active, which needs GPM" in result.err


def test_the_time_by_which_utilization_trails_is_not_judged(load, board):
    board.set(no_gpm=1, utilization=100)
    (phase,) = load(f"{LONG_ENOUGH} --regimes idle").phases
    assert outcomes(phase)["utilization"] == "unverified"


def test_a_series_that_the_gpu_lacks_is_unverified_and_no_pass(load, board):
    board.set(no_nvlink=1)
    result = load(f"{LONG_ENOUGH} --regimes bandwidth,nvlink", FAKE_DEVICES=2).ok()
    assert result.json["verification"] == "unverified"
    assert "warning: 2 of 3 checks unverified" in result.err
    assert "does not report nvlink_tx" in result.phases[1]["checks"][0]["note"]


@pytest.mark.parametrize(
    ("values", "variables", "reason"),
    [
        ({}, {}, "too few samples"),
        ({}, {"FAKE_FAIL": "nvmlInitWithFlags=9"}, "NVML cannot start"),
        ({"lost": 1}, {}, "NVML does not list"),
        ({"nvmlGpmSampleGet": 999}, {}, "NVML failed"),
    ],
)
def test_a_run_in_which_nothing_could_be_verified_fails(load, board, values, variables, reason):
    board.set(**values)
    result = load(f"--verify --regimes bandwidth --phase {1 if values else 0.05}", **variables)
    ((check,),) = (phase["checks"] for phase in result.phases)
    assert (result.status, check["result"], check["measured"]) == (1, "unverified", None)
    assert reason in check["note"]


def test_without_verify_nvml_is_left_alone(load, board):
    load("--regimes bandwidth,nvlink", FAKE_DEVICES=2).ok()
    assert board.calls() == []


@pytest.mark.parametrize(("over_pcie", "result"), [(30e9, "passed"), (1e9, "failed")])
def test_an_nccl_all_reduce_must_show_on_whichever_links_there_are(over_pcie, result):
    from gpufl.tools.load.verification import PhaseTelemetry, check_regime

    seen = PhaseTelemetry(
        {"pcie_tx": over_pcie, "pcie_rx": over_pcie}, frozenset({"nvlink_tx", "nvlink_rx"})
    )
    (check,) = check_regime("allreduce", 20, seen)
    assert (check["series"], check["result"]) == (["pcie_tx", "pcie_rx"], result)
