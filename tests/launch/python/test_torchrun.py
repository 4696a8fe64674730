"""`torchrun` and `torch.distributed.launch`: reading them, their stand-in, and the spelling of fixes."""

import os
import shlex
import subprocess
import sys

import pytest

from rankdoctor.launch.grammar import UsageError
from rankdoctor.launch.launcher import Program
from rankdoctor.launch.python import queries
from rankdoctor.model.launcher_env import UNKNOWN
from tests.launch.python.support import assert_table_covers, started, told
from tests.support.envs import env_path

LAUNCH = "python -m torch.distributed.launch"
MAPPING = ["sh", "-c", 'export PMI_RANK=$RANK; exec "$@"', "sh"]


@pytest.mark.parametrize("env", ["torch-cpu", "torch-cuda", "horovod"])
@pytest.mark.thorough_variants
def test_the_table_has_every_real_option(env):
    assert_table_covers("torchrun", env_path(env), "from torch.distributed.launch import *; parse_args([])")


@pytest.mark.parametrize(
    ("command", "env", "runner", "words"),
    [
        ("torchrun --nproc-per-node=2 -r3 train.py --nnodes 9", {}, "torchrun", "train.py --nnodes 9"),
        ("torchrun --standalone -m pkg.train x", {}, "torchrun", "-m pkg.train x"),
        ("torchrun pkg.train", {"PET_MODULE": "1"}, "torchrun", "-m pkg.train"),
        ("torchrun train.py", {"PYTHON_EXEC": "/other/python"}, "/other/python", "train.py"),
        ("torchrun --run_path --no_python t.py", {"PYTHON_EXEC": "/other/python"}, "torchrun", "t.py"),
        ("python3 -W ignore -um torch.distributed.run t.py", {}, "python3", "t.py"),
        ("python3.9 -mtorch.distributed.launch --use-env t.py", {}, "python3.9", "t.py"),
        ("torchrun --no-python ./native a", {}, None, "./native a"),
    ],
)
def test_the_program_and_its_python(command, env, runner, words):
    job = told(command, env=env)
    (group,) = job.groups

    assert (group.program.runner, group.program.words) == (runner, words.split())
    assert (group.numbering.convention, group.modelled) == ("torch", None)
    assert job.amended({group.program: [*group.program.words, "more"]}).command == (*command.split(), "more")


@pytest.mark.parametrize("command", ["python t.py -m torch.distributed.run", "python -c x", "python -m", "python"])
def test_other_python_commands_are_programs(command):
    assert isinstance(told(command).root, Program)


def test_no_script_is_bad_usage():
    with pytest.raises(UsageError, match="no program"):
        told("torchrun --nproc_per_node 2")


def test_what_cannot_be_modelled_or_would_not_start():
    assert told("torchrun --new-thing=1 t.py").root.unknown == ["--new-thing"]
    assert "--use_env" in told("torchrun --use_env t.py").root.refusal
    assert "--use_env" in told(f"{LAUNCH} --no_python ./native").root.refusal


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        (
            "--nproc_per_node=--work-dir",
            "`--nproc_per_node` needs a number from 1 up, or `gpu`, and is given `--work-dir`",
        ),
        ("--nproc-per-node=", "`--nproc_per_node` needs a number from 1 up, or `gpu`, and is empty"),
        ("--nnodes 1-4", "`--nnodes` needs a number from 1 up, or MIN:MAX, and is given `1-4`"),
        ("--node_rank '$RANK'", "`--node_rank` needs a whole number, and is given `$RANK`"),
        ("--nnodes 1:4 --nproc_per_node npu --node_rank ' 0'", None),
        (f"--nnodes {UNKNOWN}", None),
    ],
)
def test_a_count_that_is_no_number(options, refusal):
    assert told(f"torchrun {options} t.py").root.refusal == refusal


def test_values_are_found_on_the_node():
    assert started("torchrun t.py", "RANK", on_node={"PET_NPROC_PER_NODE": "2"}) == ["0", "1"]
    assert len(started("torchrun --nproc_per_node cpu t.py", "RANK", env={"OMP_NUM_THREADS": "1"})) == min(
        len(os.sched_getaffinity(0)), 64
    )
    command = "sh -c 'torchrun --nnodes 10 --nproc_per_node $EACH --node_rank=$NODE t.py'"
    first, other = {"NODE": "0", "EACH": "1"}, {"NODE": "08", "EACH": "2"}
    assert started(command, "RANK", "WORLD_SIZE", env=first, on_node=other) == ["16 20", "17 20"]
    assert told(command, env=first).groups[0].numbering.count(0) is None


def test_a_value_that_splits_on_a_node_runs_nothing(tmp_path):
    mark = tmp_path / "mark"
    with pytest.raises(Exception, match="exit status 2"):
        started("sh -c 'torchrun --nnodes $N t.py'", "RANK", env={"N": "1"}, on_node={"N": f"1 x touch {mark}"})
    assert not mark.exists()


def test_at_most_64_ranks_start():
    command = "torchrun --nproc_per_node 500 t.py"

    assert started(command, "WORLD_SIZE") == ["500"] * told(command).root.count(0) == ["500"] * 64


def test_virtual_local_ranks():
    command, env = "torchrun --nproc_per_node 2 --virtual-local-rank t.py", {"CUDA_VISIBLE_DEVICES": "5,7"}

    assert started(command, "RANK", "LOCAL_RANK", "CUDA_VISIBLE_DEVICES", env=env) == ["0 0 5", "1 0 7"]


@pytest.mark.parametrize(
    ("version", "option", "size"),
    [
        ("2.0.1+cu118", "--local-rank", "1"),
        ("1.13.1", "--local_rank", "1"),
        ("1.8.0", "--local_rank", "unset"),
    ],
)
def test_the_release_decides_what_launch_gives(version, option, size):
    printed = f"installed\n__version__ = '{version}'\n"
    launcher = told(f"{LAUNCH} t.py", printed=printed).root

    assert launcher.appended_options == (option,)
    assert launcher.with_rank_variables({option}) == [f"{LAUNCH} --use_env t.py".split()]
    assert launcher.with_rank_variables({"PMI_RANK"}) == []
    assert started(f"{LAUNCH} t.py", "LOCAL_WORLD_SIZE", printed=printed) == [size]


def test_finding_the_release_runs_nothing(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    (tmp_path / "source/torch").mkdir(parents=True)
    (tmp_path / "source/torch/version.py").write_text("__version__ = '1.4.0'\n")
    mark = f"import os; os.mkdir('{tmp_path}/mark')\n"
    (packages / "torch.pth").write_text(f"{mark}{tmp_path}/source\n")
    for path in (packages / "sitecustomize.py", tmp_path / "glob.py", tmp_path / "source/torch/__init__.py"):
        path.write_text(mark)

    for python, path in ((tmp_path / "venv", "."), (env_path("python27"), ".:source")):
        query = queries.search(f"{python}/bin/python", "torch/version.py", "__version__.*")
        printed = subprocess.check_output(query, cwd=tmp_path, env={"PYTHONPATH": path}, text=True)
        assert printed == "installed\n__version__ = '1.4.0'\n"
    assert not (tmp_path / "mark").exists()


def test_a_prefix_names_the_interpreter():
    fixed = told("torchrun --nnodes 1 -m pkg x").root.with_prefix(["env", "A=1"], {0})
    elsewhere = told("torchrun t.py", env={"PATH": "/bin:/venv/bin"}).root.with_prefix(["env"], {0})

    assert shlex.join(fixed) == "torchrun --nnodes 1 --no_python env A=1 python -u -m pkg x"
    assert shlex.join(elsewhere) == "torchrun --no_python env /venv/bin/python -u t.py"


def test_the_local_rank_keeps_its_place_behind_a_prefix():
    launcher = told(f"{LAUNCH} t.py a").root

    assert shlex.join(launcher.with_prefix(MAPPING, {0})) == (
        f"{LAUNCH} --no_python --use_env sh -c "
        """'export PMI_RANK=$RANK; exec python -u t.py --local-rank=$LOCAL_RANK "$@"' sh a"""
    )
    assert launcher.with_rank_option("--local_rank")[-3] == 'exec python -u t.py --local_rank=$LOCAL_RANK "$@"'
