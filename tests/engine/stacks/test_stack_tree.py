"""The tree of frames: what is derived from it, damage to it, and merging it."""

import random
from collections import Counter

import numpy as np
import pytest
from support.made_up import Process, write_job
from support.made_up_stacks import backward, installed, launching, line, module

from gpufl.engine.profiles.merging import Profile, ProfileSum, only_frames
from gpufl.engine.selection import view_of
from gpufl.engine.work import WorkNames
from gpufl.format.directory import read_directories


def views(folder, *processes):
    return list(view_of(read_directories([write_job(folder / "job", *processes)])).each_process())


def test_a_stack_gives_its_line_its_module_and_its_direction(tmp_path):
    forward = [
        line("/app/train.py", 9),
        module("Net.fc", "Linear"),
        installed("peft/lora.py", 5),
        installed("torch/nn/modules/linear.py", 125),
    ]
    launches = [(stack, "k", 1) for stack in (forward, [*forward, backward("Mm")], forward[1:], [])]
    (process,) = views(tmp_path, launching(*launches))
    stacks, frames = process.stacks, process.frames_of("kernels")
    assert stacks.line[stacks.user_line[frames]].tolist() == [9, 9, 5, 0]
    assert stacks.line[stacks.library_line[frames]].tolist() == [5, 5, 5, 0]
    assert [stacks[at].name for at in stacks.module[frames]] == ["Net.fc"] * 3 + [""]
    assert [stacks[at].name for at in stacks.backward[frames]] == ["", "Mm", "", ""]
    assert [stacks[at].line for at in stacks.walk(frames[0])] == [125, 5, 0, 9]
    assert stacks.depth[frames].tolist() == [4, 5, 3, 0]


@pytest.mark.parametrize("last_id", [7, 2**31 - 1])
def test_work_beneath_a_damaged_frame_has_no_stack(tmp_path, last_id):
    parents = {1: 0, 2: 3, 3: 2, 4: 4, 5: 2**32 - 8, 6: 5, last_id: 1, 2**32 - 3: 1}
    frames = [{"frame_id": i, "parent_id": up, **line("/a.py", i)} for i, up in parents.items()]
    kernels = {"call_site": [*parents, 0, 99], "start_ns": 1, "end_ns": 2}
    (process,) = views(tmp_path, Process(kernels=kernels, frames=frames * 2))
    stacks = process.stacks
    lines = stacks.line[stacks.user_line[process.frames_of("kernels")]]
    assert lines.tolist() == [1, 0, 0, 0, 0, 0, last_id, 0, 0, 0]


def test_a_process_without_stacks_has_all_its_work_in_frame_0(tmp_path):
    kernels = [{"symbol": "k", "start_ns": 1, "end_ns": 8}]
    (process,) = views(tmp_path, Process(kernels=kernels, lacks=("call_site",)))
    profile = Profile.of(process)
    assert [each.tolist() for each in profile.work.by_frame(len(profile.stacks))] == [[1], [7]]


def test_merged_profiles_have_each_stack_once_with_all_its_time(tmp_path):
    rng, expected, processes = random.Random(1), Counter(), []
    for rank in range(9):
        launches = []
        for _ in range(60):
            lines = tuple(rng.choices((1, 2), k=rng.randrange(7)))
            launch = ([line(f"/{n}.py", n) for n in lines], rng.choice("ab"), rng.randrange(1, 99))
            expected[lines, launch[1]] += launch[2]
            launches.append(launch)
        processes.append(launching(*launches, syncs=[[line("/1.py", 1)]], rank=rank))
    total = ProfileSum()
    for process in views(tmp_path, *processes):
        total.add(Profile.of(process))
    profile, names = total.total(), WorkNames(process.whole)

    def times(profile):
        stacks, work = profile.stacks, profile.work
        paths = [tuple(stacks[at].line for at in stacks.walk(each))[::-1] for each in work.frame]
        rows = list(
            zip(
                zip(paths, map(names.__getitem__, work.name), strict=True), work.own_ns, strict=True
            )
        )
        assert len(dict(rows)) == len(rows)
        return dict(rows)

    assert times(profile) == expected
    assert profile.syncs[profile.syncs > 0].tolist() == [9]
    stacks = profile.stacks
    inclusive = stacks.inclusive(profile.work.by_frame(len(stacks))[1])
    (root,) = np.flatnonzero((stacks.depth == 1) & (stacks.line == 2))
    assert inclusive[root] == sum(ns for (path, _), ns in expected.items() if path[:1] == (2,))

    folded = Counter()
    for (path, name), ns in expected.items():
        folded[tuple(each for each in path if each == 1), name] += ns
    kept, place = only_frames(stacks, stacks.line == 1)
    fewer = Profile(kept, profile.work.moved(place), np.zeros(len(kept), np.int64))
    assert times(Profile.merged([fewer])) == folded
