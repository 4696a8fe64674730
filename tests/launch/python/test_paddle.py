"""Paddle's launcher. `python -m benchmarks.environments paddle` runs the real one."""

import pytest

from tests.launch.python.support import started, told
from tests.support.local import Directory, rules_of

LAUNCH = "python -m paddle.distributed.launch"


@pytest.mark.parametrize(
    ("options", "env", "ranks"),
    [
        ("--nproc_per_node 2", {}, ["0 2 0", "1 2 1"]),
        ("--gpus=4,5 --nnodes 3 --master a:1 --rank 2", {}, ["4 6 0", "5 6 1"]),
        ("--ips a,b --devices 0", {}, ["0 2 0"]),
        ("--nproc_per_node 3 --nnodes 2:4 --rank 0", {"PADDLE_NPROC_PER_NODE": "1", "PADDLE_RANK": "1"}, ["1 2 0"]),
    ],
)
def test_the_ranks_variables(options, env, ranks):
    names = ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_LOCAL_RANK")
    assert started(f"{LAUNCH} {options} train.py", *names, env=env) == ranks


def test_only_a_python_file_is_given_to_python():
    programs = [told(f"fleetrun {script}").groups[0].program for script in ("train.py", "./solver")]
    assert [(each.words, each.runner) for each in programs] == [(["train.py"], "fleetrun"), (["./solver"], None)]


def test_another_mode_is_not_guessed_at():
    assert told(f"{LAUNCH} --server_num 2 train.py").root.unknown == ["--server_num"]


def test_the_script_behind_it_is_checked(tmp_path):
    here = Directory(tmp_path)
    here.write("paddle/__init__.py", "")
    here.write("train.py", 'import os\n\nos.environ["PADDLE_TRAINER_ID"], os.environ["RANK"]\n')

    report = here.check(*LAUNCH.split(), "--nproc_per_node", "2", "train.py")

    assert (rules_of(report), report["findings"][0]["subject"]) == ([("missing-rank-variable", "error")], "RANK")
    assert report["command"][5:7] == ["sh", "-c"]
    assert report["command"][-3:] == ["python", "-u", "train.py"]
