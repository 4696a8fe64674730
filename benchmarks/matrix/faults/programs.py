"""The program, its interpreter or its packages are not what the ranks get."""

from benchmarks.matrix.cells import fault
from benchmarks.matrix.faults.libraries import install_package
from benchmarks.matrix.site import HEAD, WORKER
from tests.acceptance.scenarios import STARTED
from tests.support.envs import env_path

MISPLACED = "job-file application"
WRAPPER = "#!/bin/bash\nexec python3 train.py\n"


@fault("pypa/virtualenv/issues/878", "openmpi ssh", "application rank-env", "No module", subject="fused", host=WORKER)
def venv_active_on_the_head_alone(site):
    """Remote ranks get the system's Python, since PATH does not travel."""
    site.cluster.write(f"{site.make_venv('/shared/venv')}/fused.py", "")
    site.cluster.write("train.py", "import fused\n" + STARTED)
    site.env["VIRTUAL_ENV"] = "/shared/venv"
    site.put_on_path("/shared/venv/bin")
    site.launch()


@fault(
    "mpi4py/mpi4py/issues/573",
    "openmpi mpich srun ssh",
    MISPLACED,
    "unable to launch|No such file",
    subject="env/bin/python",
    host=WORKER,
)
def environment_on_the_head_alone(site):
    """The environment is in a home directory that the hosts do not share."""
    site.make_venv("/home/alice/env")
    site.launch("/home/alice/env/bin/python train.py")


@fault(
    "horovod/horovod/issues/579", "openmpi mpich sbatch", MISPLACED, "can't open file", subject="run.py", host=WORKER
)
def script_on_the_head_alone(site):
    """The script was never copied to the worker."""
    site.cluster.write("/home/alice/run.py", STARTED, hosts=[HEAD])
    site.launch("python3 /home/alice/run.py")


@fault(
    "pmodels/mpich/issues/1872",
    "mpich srun ssh",
    MISPLACED,
    "project.*No such file",
    silent_under="mpich",
    subject="project",
    host=WORKER,
)
def directory_on_the_head_alone(site):
    """The working directory does not exist on the worker."""
    site.cwd = "/home/alice/project"
    site.cluster.write(f"{site.cwd}/train.py", STARTED, hosts=[HEAD])
    site.launch()


@fault("guigolab/ggsashimi/issues/49", "sbatch", "application rank-env job-file", "encodings", subject="PYTHONHOME")
def pythonhome_of_another_python(site):
    """A module sets PYTHONHOME, and the job runs the system's Python."""
    site.submit(f"export PYTHONHOME={env_path('python36')}\nsrun /usr/bin/python3 train.py")


@fault("sneuensc/mapache/issues/9", "mpich srun", "application library-mismatch rank-env", "_native", subject="fused")
def pythonpath_of_another_python(site):
    """PYTHONPATH puts a package that was built for another Python ahead of the environment's own."""
    install_package(site, site.make_venv("/shared/venv"), "-Wl,-rpath,/opt/kernels")
    install_package(site, "/shared/apps/python3.8/site-packages", suffix=".cpython-38-x86_64-linux-gnu.so")
    site.launch("venv/bin/python train.py", site.export(PYTHONPATH="/shared/apps/python3.8/site-packages"))


@fault(
    "conda-forge/python-feedstock/issues/171",
    "openmpi srun",
    "application library-missing library-mismatch",
    "cannot open shared",
    subject="libkernels.so.1",
)
def user_site_shadows_the_environment(site):
    """A copy of a package from `pip install --user` comes first, and the library that it needs is gone."""
    install_package(site, site.cluster.must("python3 -m site --user-site").strip())
    packages = site.cluster.must(["python3", "-c", "import site; print(site.getsitepackages()[0])"]).strip()
    site.cluster.write(f"{packages}/fused/__init__.py", "")
    site.cluster.as_root("rm -r /opt/kernels")
    site.launch()


@fault("pytorch/pytorch/issues/92132", "torchrun", "application rank-env", "No module named", subject="fused")
def torchrun_from_outside_the_venv(site):
    """torchrun belongs to another Python than the active environment, and starts that one."""
    site.cluster.write(f"{site.make_venv('/shared/venv')}/fused.py", "")
    site.cluster.write("train.py", "import fused\n" + STARTED)
    site.env["VIRTUAL_ENV"] = "/shared/venv"
    site.put_on_path("/shared/venv/bin")
    site.launch()


@fault("bunq/tinker_python/issues/36", "mpich srun ssh", MISPLACED, "No such file|not found", subject="train.py")
def interpreter_line_of_a_lost_venv(site):
    """The script's first line names an environment that is not there."""
    site.cluster.write("train.py", "#!/shared/.venv/bin/python\n" + STARTED, mode=0o755)
    site.launch("./train.py")


@fault("elyall/wandb_on_slurm/issues/5", "openmpi srun", MISPLACED, "Permission denied|not access", subject="start.sh")
def wrapper_not_executable(site):
    """The script that each rank runs has no execute permission."""
    site.cluster.write("start.sh", WRAPPER)
    site.launch("./start.sh")


@fault("uabrc/uabrc.github.io/pull/208", "sbatch srun ssh", "job-file", "DOS line|No such file|not found")
def windows_line_ends(site):
    """A script was saved on Windows."""
    if site.launcher == "sbatch":
        site.launch()
        site.cluster.write("job.sh", site.cluster.path("job.sh").read_bytes().replace(b"\n", b"\r\n"))
    else:
        site.cluster.write("start.sh", WRAPPER.replace("\n", "\r\n"), mode=0o755)
        site.launch("./start.sh")


@fault("baidu-research/tensorflow-allreduce/issues/6", "openmpi srun", "rank-env", "KeyError", subject="PMI_RANK")
def script_reads_pmi_rank(site):
    """The script reads a variable of another launcher."""
    site.cluster.write("train.py", 'import os\nrank = int(os.environ["PMI_RANK"])\n' + STARTED)
    site.launch()


@fault("ai-dynamo/aiconfigurator/pull/1554", "openmpi mpich sbatch", "rank-env", "KeyError", subject="RANK")
def script_reads_torchruns_rank(site):
    """The script reads RANK, and nothing here sets it."""
    site.cluster.write("train.py", 'import os\nrank = int(os.environ["RANK"])\n' + STARTED)
    site.launch()
