"""`accelerate launch`: which launcher its options and its config file choose."""

import shlex

import pytest

from rankdoctor.launch.launcher import Program
from tests.launch.python.support import assert_table_covers, started, told
from tests.support.envs import env_path

DEFAULT = "~/.cache/huggingface/accelerate/default_config.yaml"
MULTI_GPU = "distributed_type: MULTI_GPU\nnum_processes: 2\nmixed_precision: bf16\n"
DEEPSPEED = """\
distributed_type: DEEPSPEED
num_machines: 2
num_processes: 4
deepspeed_config: {deepspeed_hostfile: hosts, deepspeed_multinode_launcher: %s}
"""


@pytest.mark.thorough
def test_the_table_has_every_real_option():
    assert_table_covers("accelerate", env_path("torch-cpu"), "from accelerate.commands.launch import *; main()")


@pytest.mark.parametrize("name", ["accelerate launch", "accelerate-launch", "python -m accelerate.commands.launch"])
def test_its_names(name):
    (group,) = told(f"{name} --multi-gpu --num_processes=2 -m pkg --cpu").groups

    assert (group.numbering.count(0), group.program.words) == (2, ["-m", "pkg", "--cpu"])


def test_its_other_commands_are_no_launch():
    assert isinstance(told("accelerate env").root, Program)


@pytest.mark.parametrize(
    ("options", "config", "gpus", "ranks"),
    [
        ("", None, 1, ["unset"]),
        ("--num_processes 2", None, 0, ["unset"]),
        ("--num_processes 2", None, 2, ["0", "1"]),
        ("--num_processes 1", None, 2, ["unset"]),
        ("", MULTI_GPU, 0, ["0", "1"]),
        ("--num_processes 3", MULTI_GPU, 0, ["0", "1", "2"]),
        ("--cpu", MULTI_GPU, 8, ["unset"]),
        ("", "distributed_type: NO\n", 8, ["unset"]),
        ("", "distributed_type: MULTI_CPU\nnum_processes: 2\n", 0, ["unset"]),
    ],
)
def test_whether_it_numbers_ranks(tmp_path, options, config, gpus, ranks):
    path = tmp_path / "accelerate/default_config.yaml"
    path.parent.mkdir()
    path.write_text(config or "")
    answers = {"env": {"HF_HOME": str(tmp_path)}, "files": {str(path): config} if config else {}}
    command, answers["printed"] = f"accelerate launch {options} t.py", f"gpus={gpus}"
    launcher = told(command, **answers).root

    assert started(command, "RANK", **answers) == ranks
    assert (launcher.convention, launcher.count(0)) == (None if ranks == ["unset"] else "torch", len(ranks))


def test_each_machine_has_the_rank_in_its_own_file(tmp_path):
    config = "distributed_type: FSDP\nnum_machines: 2\nnum_processes: 2\nmain_process_ip: m\nmachine_rank: %d\n"
    own = tmp_path / DEFAULT.removeprefix("~/")
    own.parent.mkdir(parents=True)
    own.write_text(config % 1)
    answers = {"files": {DEFAULT: config % 0}, "on_node": {"HOME": str(tmp_path)}}

    assert started("accelerate launch t.py", "RANK", "MASTER_ADDR", **answers) == ["1 m"]


@pytest.mark.parametrize("files", [{}, {"c.yaml": "a: ["}, {"c.yaml": "- 1"}, {"c.yaml": "num_processes: 2"}])
def test_a_bad_config_file_is_a_refusal(files):
    assert "c.yaml" in told("accelerate launch --config_file c.yaml t.py", files=files).root.refusal


def test_deepspeed_over_pdsh_takes_the_whole_environment():
    files = {DEFAULT: DEEPSPEED % "pdsh", "hosts": "a slots=8\nb slots=8\n"}
    launcher = told("accelerate launch t.py", files=files, env={"LD_LIBRARY_PATH": "/lib"}).root

    assert (launcher.convention, launcher.count(0), launcher.appended_options) == ("deepspeed", 4, ())
    assert [login.host for login in launcher.logins()] == ["a", "b"]
    assert "rd_put LD_LIBRARY_PATH" in " ".join(launcher.probe(0, ["payload"]))
    assert told("accelerate launch t.py", files={DEFAULT: DEEPSPEED % "standard"}).root.convention == "torch"


def test_a_hostfile_for_mpirun_leads_on_to_it():
    (group,) = told("accelerate launch --cpu --num_processes 2 --mpirun_hostfile h t.py", files={"h": "a\n"}).groups

    assert (group.numbering.convention, group.program.words) == ("ompi", ["/venv/bin/python", "t.py"])


def test_a_prefix_names_the_interpreter():
    fixed = told("accelerate launch --multi_gpu -m pkg x").root.with_prefix(["env", "A=1"], {0})

    assert shlex.join(fixed) == "accelerate launch --multi_gpu --no_python env A=1 python -u -m pkg x"
