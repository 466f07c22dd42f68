"""Ranks that share a directory, and reports of several directories."""

import contextlib
import json
import shutil

import pytest
from support.machine import ONE_KERNEL

import gpufl
from gpufl.model import ranks
from gpufl.record import output

BY_RANK = "start(); launch('k', 10 + int(os.environ['{}'])); sync()"
LAUNCHERS = {
    "srun": ("SLURM_PROCID", {"SLURM_STEP_NUM_TASKS": 4, "SLURM_JOB_ID": 9, "SLURM_STEP_ID": 0}),
    "mpirun": ("OMPI_COMM_WORLD_RANK", {"OMPI_COMM_WORLD_SIZE": 4, "PMIX_NAMESPACE": "a@1"}),
    "torchrun": ("RANK", {"WORLD_SIZE": 4, "TORCHELASTIC_RUN_ID": "nightly"}),
}


def launches_by_rank(summary):
    return {rank["rank"]: rank["launches"] for rank in summary["ranks"]}


def run_ranks(machine, path, variable, job, *options):
    with contextlib.ExitStack() as stack:
        program = BY_RANK.format(variable)
        ranks = [
            stack.enter_context(
                machine.start(program, *options, path=path, **job, **{variable: rank})
            )
            for rank in range(4)
        ]
        return [rank.result() for rank in ranks]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_four_ranks_given_one_path_make_one_report(machine, launcher):
    results = run_ranks(machine, machine.new_path(), *LAUNCHERS[launcher], "--strict")
    assert launches_by_rank(results[0].whole().summary) == {0: 10, 1: 11, 2: 12, 3: 13}
    assert [result.status for result in results] == [0] * 4
    assert results[0].warnings == ""
    assert any("in 4 ranks" in result.err for result in results)


def test_without_a_job_id_sharing_takes_the_flag(machine):
    path, job = machine.new_path(), {"PMI_SIZE": 4}
    results = run_ranks(machine, path, "PMI_RANK", job)
    assert sorted(result.status for result in results) == [0, 2, 2, 2]
    assert any("the same --job ID" in result.err for result in results)
    results = run_ranks(machine, machine.new_path(), "PMI_RANK", job, "--job", "mine")
    assert len(results[0].whole().summary["ranks"]) == 4


@pytest.mark.parametrize(
    "change",
    [
        {"SLURM_PROCID": 0},
        {"SLURM_PROCID": 1},
        {"SLURM_STEP_ID": 1},
        {"SLURM_JOB_ID": 10},
        {"SLURM_RESTART_COUNT": 1},
        {"SLURM_STEP_NUM_TASKS": 8},
    ],
)
def test_another_job_or_a_rank_that_comes_again_is_refused(machine, change):
    path, job = machine.new_path(), LAUNCHERS["srun"][1]
    command = ["launch", "-q", "-o", path, *machine.program(ONE_KERNEL)]
    for rank in (0, 1):
        machine.gpufl(*command, **job, SLURM_PROCID=rank).ok()
    before = sorted(path.iterdir())
    assert machine.gpufl(*command, **{**job, "SLURM_PROCID": 2, **change}).status == 2
    assert sorted(path.iterdir()) == before
    assert "lacks ranks 2-3 of the job's 4" in gpufl.open(path).summary()["warnings"][0]


def test_ranks_may_give_capture_one_path_and_each_gets_its_own_result(machine):
    program = """
        with gpufl.capture(output="shared", job="mine") as capture:
            start(); launch("k", 10 + int(os.environ["RANK"]))
        say(capture.result.kernels.num_rows)
    """
    assert [machine.python(program, RANK=rank).ok().out for rank in (0, 1)] == ["10\n", "11\n"]
    summary = gpufl.open(machine.folder / "shared").summary()
    assert (summary["complete"], launches_by_rank(summary)) == (True, {0: 10, 1: 11})


def test_start_reaches_every_launcher_of_a_shared_directory(machine):
    path, program = machine.new_path(), "start(); say('up'); await_file('go'); launch('k')"
    with contextlib.ExitStack() as stack:
        options = ("--paused", "--job", "mine")
        jobs = [
            stack.enter_context(machine.start(program, *options, path=path, RANK=rank))
            for rank in (0, 1)
        ]
        assert [job.line() for job in jobs] == ["up"] * 2
        machine.gpufl("start", path).ok()
        (machine.folder / "go").touch()
        results = [job.result() for job in jobs]
    assert launches_by_rank(results[0].whole().summary) == {0: 1, 1: 1}


def test_report_merges_directories_and_counts_a_copy_once(machine):
    first, second = (machine.launch(BY_RANK.format("RANK"), RANK=rank).path for rank in (0, 1))
    copy = shutil.copytree(first, machine.folder / "copy")
    merged = machine.gpufl("report", first, second, copy, "--format", "json").ok()
    summary = json.loads(merged.out)
    assert (summary["complete"], launches_by_rank(summary)) == (True, {0: 10, 1: 11})
    assert (summary["kernels"][0]["launches"], summary["warnings"]) == (21, [])
    rerun = machine.launch(ONE_KERNEL, RANK=0).path
    assert "no rank tells apart" in gpufl.open(first, rerun).summary()["warnings"][0]


def test_the_job_flag_needs_a_directory_and_a_rank(machine):
    assert machine.gpufl("launch", "--job", "mine", "true", RANK=0).status == 2
    result = machine.launch(["true"], "--job", "mine")
    assert (result.status, "Set RANK" in result.err, result.path.exists()) == (2, True, False)


def test_a_rank_with_a_directory_of_its_own_prints_its_summary(machine):
    variable, job = LAUNCHERS["srun"]
    result = machine.launch(ONE_KERNEL, "--strict", **job, **{variable: 1}).ok()
    assert "1 kernel" in result.err
    assert "Capture of rank 1 of 4: complete, " in result.err
    assert "lacks ranks 0,2-3" in result.warnings


@pytest.mark.parametrize("local_size", [2, 4])
def test_torchrun_may_restart_a_rank_but_a_rerun_under_its_id_is_refused(machine, local_size):
    path = machine.new_path()

    def attempt(agent, number, rank, port):
        return machine.gpufl(
            *("launch", "-q", "-o", path, *machine.program(ONE_KERNEL)),
            **LAUNCHERS["torchrun"][1],
            RANK=rank,
            LOCAL_WORLD_SIZE=local_size,
            MASTER_PORT=port,
            TORCHELASTIC_RESTART_COUNT=number,
            TORCHELASTIC_ERROR_FILE=f"logs/{agent}/attempt_{number}/0/error.json",
        ).status

    assert [attempt("first", 0, 0, 1001), attempt("first", 1, 0, 1002)] == [0, 0]
    assert [attempt("second", 0, 1, 1003), attempt("second", 1, 0, 1001)] == [2, 2]
    assert launches_by_rank(gpufl.open(path).summary()) == {0: 2}


def test_a_rank_that_is_interrupted_before_its_last_run_has_ended(machine):
    program = """
        import signal
        signal.signal(signal.SIGTERM, lambda *_: exit(0))
        start(); say("up"); time.sleep(60)
    """
    options = ("--job", "mine", "--paused", "--pass", "kernel,sass")
    with machine.start(program, *options, RANK=0) as job:
        job.line()
        job.process.terminate()
        assert "Capture INCOMPLETE" in job.result().err
    assert "has ended" in machine.gpufl("start", job.path).err


TWO_OF_FOUR = """
    for rank in map(int, os.environ["OWN"].split()):
        if not (child := os.fork()):
            os.environ.update(RANK=str(rank), WORLD_SIZE="4", LOCAL_WORLD_SIZE=os.environ["LOCAL"])
            start(); launch("k", 10 + rank); sync(); os._exit(0)
        os.waitpid(child, 0)
"""


def test_a_node_answers_for_its_share_and_a_report_for_the_whole_job(machine):
    first, second = (
        machine.launch(TWO_OF_FOUR, "--strict", OWN=own, LOCAL=2).ok() for own in ("0 1", "2 3")
    )
    assert "Capture of ranks 0-1 of 4: complete" in first.err
    assert "To add ranks 2-3" in first.err
    assert not first.summary["complete"]
    assert "lacks ranks 2-3 of the job's 4. To add them, run gpufl on every node" in first.warnings
    both = gpufl.open(first.path, second.path).summary()
    assert (both["complete"], both["warnings"], len(both["ranks"])) == (True, [], 4)


def test_strict_refuses_a_node_whose_own_rank_never_started_cuda(machine):
    result = machine.launch(TWO_OF_FOUR, "--strict", OWN="0", LOCAL=2)
    assert (result.status, "Capture INCOMPLETE" in result.err) == (125, True)
    assert "1 ran under this launch and never started CUDA" in result.err


def test_capture_on_one_rank_of_many_is_complete_and_says_what_it_covers(machine):
    program = "with gpufl.capture(output=OUT): start(); launch('k')"
    result = machine.python(program, RANK=0, WORLD_SIZE=8, LOCAL_WORLD_SIZE=8).whole()
    assert "covers rank 0 of the job's 8" in result.warnings


def test_the_library_stores_what_every_launcher_says_of_the_job(machine):
    names = [*(name for row in ranks._VARIABLES for name in row), "SLURM_PTY_PORT"]
    stored = machine.launch(ONE_KERNEL, "-q", **dict.fromkeys(names, 1)).ok().capture._stored
    assert set(names) <= set(stored.files[0].metadata.environment)


@pytest.mark.parametrize(("has_terminal", "size"), [(True, None), (False, 4)])
def test_a_shell_from_srun_pty_is_no_task_of_a_job(monkeypatch, has_terminal, size):
    shell = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "4321"}
    monkeypatch.setattr(output.os, "environ", shell)
    monkeypatch.setattr(output, "_has_terminal", lambda: has_terminal)
    assert output.own_rank_and_size() == (0, size)
