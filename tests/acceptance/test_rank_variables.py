"""The program reads a rank variable or argument that its launcher does not give, or gives wrongly."""

import pytest

from tests.acceptance import scenarios
from tests.acceptance.expect import (
    assert_checks_clean,
    assert_diagnosed,
    assert_fails,
    assert_finding,
    assert_healthy,
    assert_mentions,
    assert_works,
)
from tests.acceptance.job import Job, started, world
from tests.acceptance.launchers import BOTH, mpich, openmpi, srun
from tests.acceptance.scenarios import ONE_GPU_EACH, READS_PMI, STARTED, activated
from tests.support import require
from tests.support.envs import env_path


def key_error(name):
    """Python writes the message in pieces, and other ranks' output may come between them."""
    return f"(?s)KeyError.*'{name}'"


NO_PMI_RANK = {"fails_with": key_error("PMI_RANK"), "rule": "missing-rank-variable", "hosts": BOTH}

PYTHON_2 = """\
import os

try:
    seed = 0777L
except ValueError, error:
    print >>os.sys.stderr, `error`
rank = int(os.environ["PMI_RANK"])
gpu = int(os.environ["SLURM_LOCALID"])
size = int(os.environ["PMI_SIZE"])
print "started(%d of %d on GPU %d)" % (rank, size, gpu)
"""


def test_under_openmpi_three_missing_names_are_one_finding(cluster):
    cluster.write("train.py", READS_PMI)

    finding = assert_diagnosed(Job(cluster, f"{openmpi()} python3 train.py", ONE_GPU_EACH), **NO_PMI_RANK)

    assert finding["location"]["path"].endswith("train.py")
    assert finding["location"]["line"] == 3
    assert_mentions(finding, "PMI_RANK", "SLURM_LOCALID", "PMI_SIZE", "OMPI_COMM_WORLD_RANK")
    assert cluster.path("train.py").read_text() == READS_PMI


@pytest.mark.thorough
def test_in_python_2_syntax(cluster):
    cluster.write("train.py", PYTHON_2)
    job = Job(cluster, f"{openmpi()} {env_path('python27')}/bin/python train.py", ONE_GPU_EACH)

    assert assert_diagnosed(job, **NO_PMI_RANK)["location"]["line"] == 7


@pytest.mark.thorough
def test_under_mpich_only_the_slurm_name_is_missing(cluster):
    cluster.write("train.py", READS_PMI)
    job = Job(cluster, f"{mpich()} python3 train.py", ONE_GPU_EACH)

    assert_diagnosed(
        job,
        fails_with=key_error("SLURM_LOCALID"),
        rule="missing-rank-variable",
        subject="SLURM_LOCALID",
        hosts=BOTH,
    )


@pytest.mark.parametrize("how", [{"inside": "salloc"}, {"options": ("--submit",)}], ids=["allocation", "submit"])
@pytest.mark.thorough_variants
def test_under_srun(slurm_cluster, how):
    slurm_cluster.write("train.py", READS_PMI)
    job = Job(slurm_cluster, f"{srun()} python3 train.py", ONE_GPU_EACH, **how)

    assert "--mpi=pmi2" in assert_diagnosed(job, **NO_PMI_RANK)["fixes"][0]["command"]


def test_without_submit_the_model_of_srun_answers_and_its_fix_is_untested(slurm_cluster):
    slurm_cluster.write("train.py", READS_PMI)
    job = Job(slurm_cluster, f"{srun()} python3 train.py", ONE_GPU_EACH)
    assert_fails(job, key_error("PMI_RANK"))

    report = job.check()

    assert [finding["rule"] for finding in report.problems] == ["missing-rank-variable"], str(report)
    assert {fix["proof"] for fix in report.problems[0]["fixes"]} == {"untested"}
    assert (report["verdict"], report["command"]) == ("fail", None)


@pytest.mark.thorough
def test_the_fix_under_srun_does_not_abort_an_openmpi_program(slurm_cluster):
    """`--mpi=pmi2` would supply the names, and leave Open MPI without its PMIx."""
    require.programs("mpirun.openmpi")
    slurm_cluster.write("train.py", 'import os\n\nos.environ["PMI_RANK"]\n' + scenarios.MPI4PY)
    command = f"{srun()} --mpi=pmix {env_path('openmpi5')}/bin/python train.py"

    assert_diagnosed(Job(slurm_cluster, command, world(4), inside="salloc"), **NO_PMI_RANK)


@pytest.mark.thorough
def test_under_mpiexec_in_a_batch_job_every_rank_takes_gpu_0(slurm_cluster):
    require.programs("mpiexec.mpich")
    slurm_cluster.write("train.py", READS_PMI)
    job = Job(slurm_cluster, "mpiexec.mpich python3 train.py", ONE_GPU_EACH, inside="sbatch")

    assert_diagnosed(job, fails_with="1 of 4 on GPU 0", rule="wrong-rank-variable", subject="SLURM_LOCALID", hosts=BOTH)


@pytest.mark.thorough
def test_a_torchrun_script_under_openmpi_gets_a_rendezvous_that_works(cluster):
    require.programs("mpirun.openmpi")
    cluster.write("train.py", scenarios.TORCH_DISTRIBUTED)
    job = Job(cluster, f"mpirun.openmpi -H gpu01,gpu02 {env_path('torch-cpu')}/bin/python train.py", world(2))

    assert_diagnosed(job, fails_with=key_error("LOCAL_RANK"), rule="missing-rank-variable", hosts=BOTH)


@pytest.mark.thorough
def test_the_old_spelling_of_the_local_rank_argument(cluster):
    parse = "import argparse\n\nparser = argparse.ArgumentParser()\n"
    parse += 'parser.add_argument("--local_rank", type=int)\nparser.parse_args()\n'
    cluster.write("train.py", parse + STARTED)
    command = "python -m torch.distributed.launch --nproc-per-node=2 train.py"
    job = Job(cluster, command, started(2), env=activated("torch-cpu"))

    assert_diagnosed(
        job, fails_with="unrecognized arguments: --local-rank", rule="local-rank-argument", hosts=["gpu01"]
    )


def test_a_read_with_a_fallback_is_no_fault(cluster):
    reads = """\
import os

rank = os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
if "SLURM_LOCALID" in os.environ:
    gpu = os.environ["SLURM_LOCALID"]
try:
    size = os.environ["PMI_SIZE"]
except KeyError:
    size = os.environ["OMPI_COMM_WORLD_SIZE"]
os.write(1, f"started({rank} of {size})\\n".encode())
"""
    cluster.write("train.py", reads)

    assert_healthy(Job(cluster, f"{openmpi()} python3 train.py", world(4)))


def test_the_right_launcher_is_no_fault(slurm_cluster):
    slurm_cluster.write("train.py", READS_PMI)

    assert_healthy(Job(slurm_cluster, f"{srun()} --mpi=pmi2 python3 train.py", ONE_GPU_EACH, inside="salloc"))


TORCH_NAMES = "import os\n\nos.write(1, f\"started({os.environ['RANK']} of {os.environ['WORLD_SIZE']})\\n\".encode())\n"


@pytest.mark.thorough
def test_one_rank_number_that_the_command_gives_to_all_is_wrong(cluster):
    cluster.write("train.py", TORCH_NAMES)
    job = Job(cluster, f"{openmpi()} -x RANK=0 -x WORLD_SIZE=4 python3 train.py", world(4))

    assert_diagnosed(job, fails_with="0 of 4", rule="wrong-rank-variable", subject="RANK", hosts=BOTH)


@pytest.mark.thorough
def test_rank_variables_left_in_the_shell_are_never_handed_on(cluster):
    cluster.write("train.py", TORCH_NAMES)
    job = Job(cluster, f"{openmpi()} python3 train.py", world(4), env={"RANK": "0", "WORLD_SIZE": "1"})

    report = job.check()

    commands = {tuple(fix["command"]) for finding in report["findings"] for fix in finding["fixes"]}
    assert commands == {tuple(report["command"])}, report
    assert_healthy(job.as_fixed(report["command"]))


@pytest.mark.thorough
def test_a_node_rank_that_the_batch_shell_has_expanded(slurm_cluster):
    slurm_cluster.write("train.py", TORCH_NAMES)
    launch = "srun --ntasks-per-node=1 -n2 torchrun --nnodes=2 --nproc-per-node=2 --master-addr=gpu01"
    job = Job(slurm_cluster, f"{launch} --node-rank=0 train.py", world(4), env=activated("torch-cpu"), inside="salloc")

    # The real job would wait a quarter of an hour for its second node.
    report = job.check()

    assert_finding(report, "duplicate-rank", hosts=BOTH, subject="--node-rank")
    assert_works(job.as_fixed(report["command"]))
    misplaced = job.as_fixed(f"{launch} train.py --node-rank=0".split()).check()
    (fix,) = assert_finding(misplaced, "duplicate-rank", hosts=BOTH)["fixes"]
    assert fix["title"].startswith("`--node-rank` comes after the script")
    standalone = "srun --ntasks-per-node=1 -n2 torchrun --standalone --nproc-per-node=2 train.py"
    assert_checks_clean(job.as_fixed(standalone.split()))
