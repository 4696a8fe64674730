"""Slurm refuses the job, or the batch script does not do what it does at a prompt."""

from benchmarks.matrix.cells import fault
from benchmarks.matrix.site import DIRECTIVES
from tests.acceptance.scenarios import STARTED
from tests.support.envs import env_path

HEAD_LINES = "#!/bin/bash\n" + DIRECTIVES
LAUNCH = "srun python3 train.py"
NEEDS_SET_UP = "import fused\n" + STARTED


def request(site, option):
    if site.launcher == "sbatch":
        site.submit(LAUNCH, f"{HEAD_LINES}#SBATCH {option}\n")
    else:
        site.launch(options=option)


@fault("DataBiosphere/toil/issues/4633", "sbatch", "job-file", None, subject="logs")
def no_directory_for_the_log(site):
    """--output names a directory that does not exist, so the job dies without a word."""
    request(site, "--output=logs/%j.out")


@fault("AaltoSciComp/scicomp-docs/pull/792", "srun sbatch", "job-file", "invalid partition", subject="gpu-v100")
def unknown_partition(site):
    """The partition's name comes from out-of-date documentation."""
    request(site, "--partition=gpu-v100")


@fault("harvardinformatics/snparcher/issues/258", "srun sbatch", "job-file resources", "Memory specification")
def more_memory_than_a_node_has(site):
    """No node has the memory that is asked for."""
    request(site, "--mem=160000")


@fault("neu-spiral/Discovery-Cluster/issues/14", "sbatch", "job-file", "Invalid directive|unrecognized")
def remark_after_a_directive(site):
    """A directive was copied from a manual, with the remark that followed it."""
    request(site, "--job-name=train (names the job)")


@fault("astroautomata/PySR/issues/891", "sbatch", "job-file resources", "More processors requested")
def step_larger_than_the_job(site):
    """The step asks for more tasks than the job has."""
    site.prints *= 8
    site.submit("srun -n 16 python3 train.py", "#!/bin/bash\n#SBATCH --ntasks=1\n#SBATCH --cpus-per-task=2\n")


@fault("NVIDIA-NeMo/Megatron-Bridge/pull/3068", "sbatch", "job-file", None, subject="SBATCH")
def directives_below_a_command(site):
    """`set -e` stands above the directives, so the job gets one task."""
    site.submit(LAUNCH, "#!/bin/bash\nset -euo pipefail\n" + DIRECTIVES)


@fault("jolespin/veba/issues/195", "sbatch", "job-file", "conda init", subject="conda")
def conda_activate_without_its_hook(site):
    """A batch shell has conda's program, and not the function that can activate."""
    site.put_on_path(f"{env_path('managers')}/condabin")
    site.submit(f"conda activate {env_path('python36')}\nsrun python train.py")


@fault("envmodules/modules/issues/339", "sbatch", "job-file", "module: (command )?not found", subject="module")
def module_command_undefined(site):
    """Nothing defines `module` in the batch shell."""
    site.cluster.write("train.py", NEEDS_SET_UP)
    site.submit(f"module load fused/1.0\n{LAUNCH}", "#!/bin/sh\n" + DIRECTIVES)


@fault("ai4d-iasc/trixie/issues/17", "sbatch", "job-file", "Unable to locate a modulefile", subject="fused")
def unknown_module(site):
    """The script loads a module that this cluster does not have."""
    site.cluster.write("train.py", NEEDS_SET_UP)
    site.submit(f". /etc/profile.d/modules.sh\nmodule load fused/1.0\n{LAUNCH}")


@fault("sz128/slot_filling_and_intent_detection_of_SLU/issues/5", "sbatch", "job-file", "No such", subject="activate")
def activates_its_authors_venv(site):
    """The script sources an environment in somebody else's home."""
    site.cluster.write("train.py", NEEDS_SET_UP)
    site.submit(f"source /home/bob/venv/bin/activate\n{LAUNCH}")


@fault("OSC/ood_core/issues/270", "srun sbatch", "rank-env job-file", r"execve\(\): python3: No such")
def steps_get_no_environment(site):
    """A portal set SLURM_EXPORT_ENV=NONE, so tasks have no PATH."""
    if site.launcher == "sbatch":
        request(site, "--export=NONE")
    else:
        site.env["SLURM_EXPORT_ENV"] = "NONE"
        site.launch()


@fault("dask/dask-drmaa/issues/87", "sbatch", "job-file", "can't open file", subject="train.py")
def relative_path_under_chdir(site):
    """--chdir moves the job away from the script that it names by a relative path."""
    site.cluster.must("mkdir runs")
    request(site, "--chdir=/shared/runs")


@fault("EleutherAI/gpt-neox/pull/1069", "sbatch", "rank-env", "KeyError", subject="SLURM_NTASKS")
def task_count_never_set(site):
    """The program reads SLURM_NTASKS, which a job that asks only for nodes does not get."""
    site.prints = [""]
    site.cluster.write("train.py", 'import os\nsize = int(os.environ["SLURM_NTASKS"])\n' + STARTED)
    site.submit("python3 train.py", "#!/bin/bash\n#SBATCH --nodes=2\n")
