"""Which frames are the user's, and the short names of their files."""

import random

import pytest
from support.made_up_stacks import PACKAGES, installed, launching, line
from support.timeline_rows import summary

from gpufl.engine.stacks.paths import files_ending_in, short_paths
from gpufl.model.owners import Owner, file_owners

INDUCTOR = "c" + "a2" * 25 + "z"
FILES = {
    Owner.USER: [
        "/home/é/proj/train.py",
        "train.py",
        "/proj/lib/python_utils/a.py",
        "/proj/backends/torch/model.py",
        "/proj/jax/train.py",
        "/proj/site-packages-notes/a.py",
        "/proj/bin/train",
        "/venv/bin/train.py",
        "/src/pytorch/benchmarks/run.py",
        "/src/transformers/src/transformers/trainer.py",
        "/out/train.runfiles/_main/app/train.py",
        "/out/train.runfiles/my_workspace/train.py",
        "/tmp/ipykernel_71/3141.py",
        "<ipython-input-3-5f1c>",
        "<python-input-0>",
        "<stdin>",
    ],
    Owner.LIBRARY: [
        f"{PACKAGES}/transformers/trainer.py",
        f"{PACKAGES}/torchvision/models/resnet.py",
        f"{PACKAGES}/vllm/torch/ops.py",
        "/usr/lib/python3/dist-packages/flax/linen.py",
        "/opt/conda/envs/a/lib/python3.11/site-packages/peft/lora.py",
        "/root/.cache/uv/archive-v0/Xy-1/timm/layers.py",
        "/jobs/deps.zip/einops/einops.py",
        "/out/train.runfiles/rules_python++pip+pypi_311_timm/timm/a.py",
        "/root/.cache/huggingface/modules/transformers_modules/x/modeling_x.py",
    ],
    Owner.FRAMEWORK: [
        f"{PACKAGES}/torch/nn/functional.py",
        f"{PACKAGES}/torch-2.9-py3.12.egg/torch/_ops.py",
        "/usr/lib/python3/dist-packages/jax/_src/api.py",
        "/root/.cache/uv/archive-v0/Ab/lib/python3.12/site-packages/triton/runtime/jit.py",
        "/out/train.runfiles/pypi_cupy/site-packages/cupy/a.py",
        "/out/train.runfiles/rules_python++python+python_3_11/lib/python3.11/runpy.py",
        "/usr/lib64/python3.13t/threading.py",
        "/usr/lib/python312.zip/runpy.py",
        "<frozen importlib._bootstrap>",
        "<eval_with_key>.3",
        "/tmp/torchinductor_me/ab/abc.py",
        f"/scratch/cache/a2/{INDUCTOR}.py",
        "/venv/bin/vllm",
        "/src/pytorch/torch/nn/modules/module.py",
        "/src/pytorch/torch/distributed/utils.py",
        "/src/triton/python/triton/runtime/jit.py",
    ],
}


def test_a_files_owner_is_judged_from_the_paths_of_the_capture():
    expected = {file: owner for owner, files in FILES.items() for file in files}
    assert file_owners(expected) == expected


CALL = installed("torch/nn/modules/module.py", 1750)
ENGINE = installed("vllm/engine.py", 5)
SPAWN = line("/usr/lib/python3.12/multiprocessing/spawn.py", 122)


def string(number, function="<module>"):
    return line("<string>", number, function)


@pytest.mark.parametrize(
    ("stack", "charged"),
    [
        ([string(1), CALL, string(2, "Net.forward"), ENGINE, CALL], 2),
        ([line("/a.py", 1), string(2), ENGINE], 2),
        ([string(1), SPAWN, ENGINE, CALL], 5),
        ([line("/venv/bin/vllm", 8), installed("vllm/cli.py", 3), ENGINE, CALL], 5),
        ([string(1), CALL, string(13, "launcher")], 1),
        ([line("/a.py", 1), string(9, "__create_fn__.<locals>.__init__"), ENGINE], 1),
        ([line("/a.py", 1), ENGINE, string(7, "made_by_a_library")], 1),
    ],
)
def test_code_from_a_string_is_the_users_only_if_the_user_ran_it(tmp_path, stack, charged):
    (site,) = summary(tmp_path, launching((stack, "k", 1)))["call_sites"]
    assert site["line"] == charged


def test_a_path_is_cut_to_the_end_that_tells_it_apart():
    short = {
        "/app/train.py": "train.py",
        "/app/a/utils.py": "a/utils.py",
        "/app/b/utils.py": "app/b/utils.py",
        "/lib/b/utils.py": "lib/b/utils.py",
        "/app/net/__init__.py": "net/__init__.py",
        "/app/ spaced.py": "app/ spaced.py",
        "<string>": "<string>",
    }
    assert short_paths(short) == short


def test_every_short_path_names_its_file_alone():
    rng = random.Random(3)
    for _ in range(50):
        steps = (rng.choices("ab", k=rng.randrange(1, 5)) for _ in range(12))
        files = {rng.choice(("/", "")) + "/".join(each) for each in steps}
        assert all(files_ending_in(end, files) == [f] for f, end in short_paths(files).items())
