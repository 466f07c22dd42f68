"""Captures that hold only some of a job's ranks."""

import json

import pytest
from support.made_up import Process, write_job

import gpufl
from gpufl import cli
from gpufl.format.directory import read_directories
from gpufl.sections.summary import summarize

KERNELS = [{"symbol": "k", "start_ns": 10, "end_ns": 10**6}]
TORCHRUN = ("RANK", {"WORLD_SIZE": "4"}, "LOCAL_WORLD_SIZE")
LAUNCHERS = {
    "torchrun": TORCHRUN,
    "openmpi": (
        "OMPI_COMM_WORLD_RANK",
        {"OMPI_COMM_WORLD_SIZE": "4"},
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ),
    "mpich": ("PMI_RANK", {"PMI_SIZE": "4"}, "MPI_LOCALNRANKS"),
    "srun": ("SLURM_PROCID", {"SLURM_STEP_NUM_TASKS": "4"}, "SLURM_GTIDS"),
}


def rank(number, local=2, launcher=TORCHRUN, **fields):
    name, job, share = launcher
    environment = {name: str(number), **job}
    if local:
        environment[share] = ",".join("0123"[:local]) if "SLURM" in share else str(local)
    return Process(
        kernels=KERNELS, header={"environment": environment, **fields.pop("header", {})}, **fields
    )


def report(folder, *processes, **filters):
    return gpufl.open(write_job(folder / "job", *processes)).summary(**filters)


def own_share(folder):
    """What the launcher of `report()`'s capture judges."""
    stored = read_directories([folder / "job"])
    stored.own_share = True
    return summarize(stored)


def edit_manifest(folder, **keys):
    file = folder / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))
    return folder


@pytest.mark.parametrize("launcher", LAUNCHERS.values(), ids=LAUNCHERS)
@pytest.mark.parametrize(
    ("ranks", "local", "warning", "share_is_whole"),
    [
        ([0, 2], 2, "lacks ranks 1,3 of the job's 4. To add them, run gpufl on every node", True),
        ([0, 1, 3], 4, "rank 2 of the job's 4. It ran under this launch, and never started", False),
        ([2], 2, "Of them, 1 ran under this launch and never started CUDA. For the rest", False),
        ([0, 1], None, "lacks ranks 2-3 of the job's 4. For those of other nodes", True),
    ],
)
def test_missing_ranks_are_named_with_their_cause(
    tmp_path, launcher, ranks, local, warning, share_is_whole
):
    summary = report(tmp_path, *(rank(each, local, launcher) for each in ranks))
    assert (summary["complete"], len(summary["warnings"])) == (False, 1)
    assert warning in summary["warnings"][0]
    assert own_share(tmp_path)["complete"] == share_is_whole


def test_all_the_nodes_make_a_whole_job(tmp_path):
    nodes = [
        write_job(tmp_path / f"n{at}", rank(at, host=f"{at}"), rank(at + 1, host=f"{at}"))
        for at in (0, 2)
    ]
    assert gpufl.open(nodes[1]).summary()["job"] == {
        "world_size": 4,
        "present": "2-3",
        "missing": "0-1",
    }
    summary = gpufl.open(*nodes).summary()
    assert (summary["complete"], summary["warnings"], summary["job"]["missing"]) == (True, [], None)


def test_a_rank_that_only_one_run_lacks_is_named_with_the_pass(tmp_path):
    later = (rank(each, 4, run=1, passes=("pcsampling",)) for each in range(3))
    summary = report(tmp_path, *(rank(each, 4) for each in range(4)), *later)
    assert not summary["complete"]
    assert [each[:33] for each in summary["warnings"] if "lacks" in each] == [
        "The pcsampling pass lacks rank 3 "
    ]


def test_torchrun_s_own_process_does_not_stand_in_for_a_rank(tmp_path):
    agents = rank(3, 1, LAUNCHERS["srun"]), rank(2, None, ("RANK", {"WORLD_SIZE": "3"}, ""))
    assert report(tmp_path, rank(0), rank(1), *agents)["job"]["missing"] == "2-3"


def test_a_rank_whose_file_was_lost_is_not_said_to_have_left_cuda_alone(tmp_path):
    folder = write_job(tmp_path / "job", *(rank(each, 4) for each in range(4)))
    (folder / "run0-103.gpufl").unlink()
    assert "and left no readable file" in " ".join(gpufl.open(folder).summary()["warnings"])


@pytest.mark.parametrize(("ranks", "complete"), [([0], True), ([0, 1, 9], True), ([1, 2], False)])
def test_a_filter_says_which_ranks_are_wanted(tmp_path, ranks, complete):
    assert report(tmp_path, rank(0), rank(1), ranks=ranks)["complete"] == complete


def test_the_gate_and_exports_refuse_a_share_unless_it_is_asked_for(tmp_path, capsys):
    path = str(write_job(tmp_path / "job", rank(0), rank(1)))
    gate = ["diff", path, path, "--fail-above", "5"]
    export = ["export", path, "--format=chrome", "-o", str(tmp_path / "trace.json")]
    assert (cli.main(gate), cli.main(export)) == (3, 0)
    out, err = capsys.readouterr()
    assert ("--rank 0-1" in " ".join(out.split()), "incomplete" in err) == (True, True)
    assert (cli.main([*gate, "--rank=0-1"]), cli.main([*export, "--rank=0-1"])) == (0, 0)
    assert "incomplete" not in capsys.readouterr().err


@pytest.mark.parametrize(("ranks", "complete"), [([0], True), ([3], True), ([0, 1, 2], False)])
def test_capture_on_one_rank_is_deliberate_and_on_most_is_not(tmp_path, ranks, complete):
    summary = report(tmp_path, *(rank(each, 4, header={"mode": "api"}) for each in ranks))
    assert summary["complete"] == complete
    assert "never started" not in summary["warnings"][0]


@pytest.mark.parametrize(
    "environment",
    [
        {"SLURM_PROCID": "0"},  # a batch script
        {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "4321"},
        {"RANK": "0", "WORLD_SIZE": "1", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"},
        {"WORLD_SIZE": "4"},
        {"RANK": "-1", "WORLD_SIZE": "4"},
    ],
)
def test_a_lone_process_lacks_nothing(tmp_path, environment):
    summary = report(tmp_path, Process(kernels=KERNELS, header={"environment": environment}))
    assert (summary["complete"], summary["warnings"], summary["job"]) == (True, [], None)


@pytest.mark.parametrize("size", [4, 2**62])
def test_older_files_get_the_job_s_size_from_their_launcher(tmp_path, size):
    folder = write_job(tmp_path / "job", Process(kernels=KERNELS, rank=1))
    summary = gpufl.open(edit_manifest(folder, rank=1, world_size=size)).summary()
    assert (summary["complete"], summary["job"]["missing"]) == (False, f"0,2-{size - 1}")
    assert (own_share(tmp_path)["complete"], own_share(tmp_path)["warnings"]) == (True, [])
