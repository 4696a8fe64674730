"""Option values are judged by their type, by `lint` and by `check`, as the real launchers judge them."""

import subprocess

import pytest

from rankdoctor.data.option_types import option_types
from rankdoctor.launch.grammar import grammar
from tests.launch.test_grammars import TABLES
from tests.support import require
from tests.support.linting import found

VALID = """--ntasks=2 -N1-2 -N0 --mem=0 --mem=4gb --time=1-2 --time=00:90:00 --mail-type=end,fail
    --mail-type=SOON,END --hint=nomultithread --open-mode=a --exclusive=user --signal=B:USR1@60 --signal=SIGTERM
    --threads-per-core=1 --tmp=10G"""
INVALID = """--ntasks=0 -n2.0 -n=2 -c0 --ntasks-per-node=two -N2-1 --mem=1.5G --mem=4Gi --time=2h --time=1-1-1
    --mail-type=me@example.org --mail-type=FAILED --hint=fast --open-mode=w --exclusive=yes --signal=USR1@soon
    --signal=STOPP --threads-per-core=one --tmp=big"""


def is_accepted(word):
    (given,) = grammar("sbatch").read([word]).given
    return given.option.wanted_instead(given.values[-1]) is None


def test_every_type_is_defined_and_used():
    assert {option.type for table in TABLES for option in grammar(table).options} == {"", *option_types()}


def test_the_types_agree_with_the_real_sbatch(tmp_path):
    require.programs("sbatch")
    (tmp_path / "slurm.conf").write_text("ClusterName=none\nSlurmctldHost=localhost(127.0.0.1)\n")
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    for word in f"{VALID} {INVALID}".split():
        # It reads its options in order, and stops at `--version` before it asks any controller.
        done = subprocess.run(["/usr/bin/sbatch", word, "--version"], env=env, capture_output=True, timeout=20)
        # These two are compared only after every option has been read.
        if word not in ("-N2-1", "--hint=fast"):
            assert (done.returncode == 0) == (word in VALID.split()), word
        assert is_accepted(word) == (word in VALID.split()), word


@pytest.mark.parametrize(
    ("line", "severity", "subject"),
    [
        ("srun -n 4./solver in.dat", "error", "--ntasks"),
        ("srun --cpu-bind=cpus ./solver", "error", "--cpu-bind"),
        ("srun -N -n 4 ./solver", "error", "--nodes"),
        ("srun --output --label ./solver", "warning", "--output"),
        ("sbatch --mail-type=DONE --wrap ./solver", "error", "--mail-type"),
        ("salloc --time=3h srun ./solver", "error", "--time"),
        ("torchrun --nproc-per-node 0 a.py", "error", "--nproc_per_node"),
        ("torchrun --nnodes 3:2 a.py", "error", "--nnodes"),
        ("torchrun --master_addr --master_port=29500 a.py", "error", "--master_addr"),
        ("accelerate launch --mixed_precision half a.py", "error", "--mixed_precision"),
        ("deepspeed --num_gpus 0,1 a.py", "error", "--num_gpus"),
        ("mpirun -np 8 -npernode -x PATH ./solver", "error", "--npernode"),
        ("mpirun -np four ./solver", "warning", "--np"),
        ("mpirun -N 3 -npernode 2 ./solver", "warning", "--npernode"),
        ("N=\nmpiexec -n $N -ppn 2 ./solver", "error", "--np"),
    ],
)
def test_lint_reports_a_wrong_value(directory, line, severity, subject):
    report = directory.lint(directory.write("job.sh", f"#!/bin/bash\n{line}\n"))

    assert found(report) == [("invalid-option", severity, subject)]


@pytest.mark.parametrize(
    "line",
    [
        "srun -n NTASKS -t HH:MM:SS --cpu-bind=verbose,map_cpu:1,9 ./solver",
        'srun -n "$1" --mem=${2}G ./solver',
        "mpirun -np 2 ./a : -np 4 ./b",
        "mpirun -np 2 -np 2 ./a",
        "torchrun --nnodes 1:4 --nproc_per_node gpu a.py",
        "deepspeed --num_gpus -1 --launcher_args '-x A' a.py",
    ],
)
def test_lint_accepts_right_values_and_placeholders(directory, line):
    assert found(directory.lint(directory.write("job.sh", f"#!/bin/bash\n{line}\n"))) == []


@pytest.mark.parametrize(
    ("directives", "subjects"),
    [
        (["--mail-type=me@example.org"], ["--mail-type"]),
        (["--nodes=4-2"], ["--nodes"]),
        (["--cpus-per-task=4", "--cpus-per-gpu=4", "--gpus=1"], ["--cpus-per-gpu"]),
        (["--mail-type=MAIL_TYPE", "-A { account }", "--time={{ hours }}"], []),
    ],
)
def test_directives_have_the_same_types(directory, directives, subjects):
    text = "".join(["#!/bin/bash\n", *(f"#SBATCH {each}\n" for each in directives), "srun ./solver\n"])

    assert found(directory.lint(directory.write("job.sh", text))) == [
        ("invalid-directive", "error", each) for each in subjects
    ]


def test_accelerate_takes_no_shortened_option(directory):
    report = directory.lint(directory.write("job.sh", "#!/bin/bash\naccelerate launch --config a.yaml a.py\n"))

    assert found(report) == [("misplaced-option", "warning", "--config")]
    assert report["findings"][0]["fixes"][0]["edits"][0]["new"] == "--config_file"
