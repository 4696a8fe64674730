"""Options that the newest torchrun treats in its own way, each compared with the real one."""

import pytest

from tests.support.envs import env_path


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("options", "subjects"),
    [
        ("--nproc-per-node 0", ["--nproc-per-node"]),
        ("--nnodes 2:1", ["--nnodes"]),
        ("--rdzv-backend etcd --rdzv-endpoint 127.0.0.1:2379", ["etcd"]),
        ("--node-rank 1", []),
    ],
)
def test_the_check_fails_just_if_torchrun_does(here, options, subjects):
    here.write("train.py", "import os\nprint(os.environ['RANK'])\n")
    command = (env_path("torch-cuda") / "bin/torchrun", *options.split(), "train.py")

    assert (here.run(*command).returncode != 0) == bool(subjects)
    assert [each["subject"].replace("_", "-") for each in here.check(*command).problems] == subjects
