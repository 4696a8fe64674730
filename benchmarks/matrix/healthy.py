"""Set-ups that are unusual, and in which the job works."""

import shlex

from benchmarks.matrix.cells import healthy
from benchmarks.matrix.faults.libraries import FUNCTION, KERNELS, SHARED, install_package
from benchmarks.matrix.faults.torch import use_gloo
from benchmarks.matrix.site import DIRECTIVES, HEAD, WORKER
from tests.acceptance import scenarios
from tests.acceptance.scenarios import STARTED, install_kernels, install_solver
from tests.cluster.seed import HOME
from tests.support.envs import env_path

NOISE = r"""
printf '\033[1;32mWelcome\033[0m to the cluster\nERROR: your quota is 91%% full\n'
echo 'module: command not found' >&2
printf 'caf\351 {"news": 1} no line end'
"""
OPTIONAL_IMPORTS = """\
import os
import sys

try:
    import apex
except ImportError:
    apex = None
if sys.platform == "win32":
    import winreg
if "PMI_RANK" in os.environ:
    rank = os.environ["PMI_RANK"]
else:
    rank = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["SLURM_PROCID"]


def export():
    import onnx
"""


def use_solver(site):
    install_kernels(site.cluster, "/shared/lib")
    install_solver(site.cluster, "/shared/lib", "-Wl,-rpath,$ORIGIN/lib")


@healthy("openmpi sbatch")
def conda(site):
    """A conda environment, activated by conda itself."""
    activate = f". {env_path('managers')}/etc/profile.d/conda.sh\nconda activate {env_path('python310')}"
    site.cluster.write("train.py", "import pip, sqlite3, ssl\n" + STARTED)
    if site.launcher == "sbatch":
        site.submit(f"{activate}\nsrun python train.py")
    else:
        site.launch(f"bash -c {shlex.quote(activate + '; python train.py')}")


@healthy("mpich srun")
def uv(site):
    """`uv run` finds the environment."""
    site.put_on_path(f"{env_path('python313')}/bin")
    site.env["UV_OFFLINE"] = "1"
    site.cluster.must("uv venv --python /usr/bin/python3", env=site.env)
    (packages,) = site.cluster.path(".venv/lib").glob("*/site-packages")
    (packages / "fused.py").touch()
    site.cluster.write("train.py", "import fused\n" + STARTED)
    site.launch("uv run python train.py")


@healthy("openmpi mpich srun")
def two_mpis_installed(site):
    """Debian's Open MPI and MPICH are both there, and a third MPI is last on the PATH."""
    site.env["PATH"] = f"/usr/local/bin:/usr/bin:/bin:{env_path('intelmpi')}/bin"
    site.launch_mpi_program()


@healthy("mpich")
def mpi_from_a_wheel(site):
    """mpi4py and MPICH come from pip, beside the system's two MPIs."""
    site.put_on_path(f"{env_path('mpich')}/bin")
    site.cluster.write("train.py", scenarios.MPI4PY)
    site.prints = ["0 of 2", "1 of 2"]
    site.type(f"mpiexec -hosts {HEAD},{WORKER} -n 2 python train.py")


@healthy("openmpi mpich ssh")
def noisy_bashrc(site):
    """~/.bashrc prints colours, alarming words, Latin-1 and an unfinished line in every shell."""
    site.cluster.write(f"{HOME}/.bashrc", NOISE)
    site.launch()


@healthy("openmpi ssh")
def zsh_login(site):
    """The login shell is zsh."""
    log_in_with(site, "zsh")


@healthy("openmpi mpich ssh")
def tcsh_login(site):
    """The login shell is tcsh."""
    log_in_with(site, "tcsh")


def log_in_with(site, shell):
    scenarios.set_login_shell(site.cluster, shell)
    site.env["SHELL"] = f"/bin/{shell}"
    site.launch()


@healthy("openmpi mpich sbatch ssh")
def spaces_and_non_ascii(site):
    """The directory, the environment and the script have spaces, a quote and other alphabets in their names."""
    site.cwd = "/shared/Zoë's 実験 1"
    site.cluster.write(f"{site.cwd}/données test.py", "import fused\n" + STARTED)
    install_package(site, site.make_venv(f"{site.cwd}/my env"), "-Wl,-rpath,/opt/kernels")
    site.launch(shlex.join([f"{site.cwd}/my env/bin/python", "données test.py"]))


@healthy("openmpi sbatch")
def read_only_home(site):
    """Nothing can be written in the home directory."""
    site.cluster.as_root(["mount", "--bind", "-o", "ro", HOME, HOME])
    site.launch_mpi_program()


@healthy("openmpi srun")
def no_ldconfig(site):
    """The hosts have neither ldconfig nor its cache."""
    use_solver(site)
    site.cluster.as_root("rm /usr/sbin/ldconfig /etc/ld.so.cache")
    site.launch("./solver")


@healthy("openmpi srun ssh")
def python_36_on_a_node(site):
    """The worker's only Python is 3.6."""
    scenarios.remove_python(site.cluster, WORKER)
    site.cluster.as_root(["ln", "-s", env_path("python36") / "bin/python3", "/usr/bin/python3"], [WORKER])
    site.launch()


@healthy("openmpi mpich srun")
def no_python_on_a_node(site):
    """A C program, and a worker with no Python."""
    scenarios.remove_python(site.cluster, WORKER)
    site.launch_mpi_program()


@healthy("mpich")
def python_2_job(site):
    """The job is written in Python 2."""
    site.cluster.write("train.py", 'import cPickle\nprint "loading"\n' + STARTED)
    site.launch(f"{env_path('python27')}/bin/python train.py")


@healthy("openmpi srun")
def static_program(site):
    """The program is linked statically."""
    scenarios.build(site.cluster, "solver", '#include <stdio.h>\nint main(void) { puts("started()"); }', "-static")
    site.launch("./solver")


@healthy("mpich sbatch")
def untidy_library_path(site):
    """LD_LIBRARY_PATH has empty entries, lost directories and a 32-bit copy ahead of the right one."""
    install_kernels(site.cluster, "/shared/lib64")
    install_solver(site.cluster, "/shared/lib64")
    scenarios.build(site.cluster, f"lib/{KERNELS}", FUNCTION, *SHARED, "-m32", "-nostdlib")
    site.launch("./solver", site.export(LD_LIBRARY_PATH=":/opt/gone/lib::/shared/lib:/root/lib:lib64/:"))


@healthy("openmpi")
def preload_that_is_gone(site):
    """LD_PRELOAD names a library that was removed, which the loader says and ignores."""
    site.launch(options=site.export(LD_PRELOAD="/opt/gone/libtcmalloc.so"))


@healthy("openmpi srun")
def optional_imports(site):
    """The script guards its imports, and reads whichever rank variable there is."""
    site.cluster.write("train.py", OPTIONAL_IMPORTS + STARTED)
    site.launch()


@healthy("mpich")
def script_extends_its_own_path(site):
    """The script finds a package through sys.path, and loads that package's library first."""
    install_package(site, "/shared/vendor")
    prelude = f'import ctypes, sys\nctypes.CDLL("/opt/kernels/{KERNELS}")\nsys.path.insert(0, "vendor")\nimport fused\n'
    site.cluster.write("train.py", prelude + STARTED)
    site.launch()


@healthy("openmpi srun")
def wrapper_sets_the_ranks_up(site):
    """Each rank runs a shell script that sets the library path and the rank variables."""
    install_package(site, "/shared")
    site.cluster.write("train.py", 'import os, fused\nrank = os.environ["RANK"]\n' + STARTED)
    lines = ["export RANK=${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}", "export LD_LIBRARY_PATH=/opt/kernels", 'exec "$@"']
    site.cluster.write("wrap.sh", "\n".join(["#!/bin/bash", *lines, ""]), mode=0o755)
    site.launch("./wrap.sh python3 train.py")


@healthy("sbatch")
def job_builds_what_it_runs(site):
    """The batch script compiles its program and makes its directory."""
    site.cluster.write("main.c", '#include <stdio.h>\nint main(void) { puts("started()"); }')
    site.submit('out=run-$SLURM_JOB_ID\nmkdir -p "$out"\ncc main.c -o "$out/solver"\ncd "$out"\nsrun ./solver')


@healthy("sbatch")
def modules_and_a_harmless_error(site):
    """A module supplies the library, after a line that fails and does not matter."""
    install_kernels(site.cluster, "/opt/kernels")
    install_solver(site.cluster, "/opt/kernels")
    site.cluster.write("modules/kernels/1.0", "#%Module\nprepend-path LD_LIBRARY_PATH /opt/kernels\n")
    lines = ["source ~/.site_profile", ". /etc/profile.d/modules.sh", "module use modules", "module load kernels"]
    site.submit("\n".join([*lines, "srun ./solver"]), "#!/bin/bash -l\n" + DIRECTIVES)


@healthy("openmpi mpich")
def ssh_on_another_port(site):
    """The worker is known by an alias in ~/.ssh/config, on another port, with a banner and no host key check."""
    site.cluster.write("/etc/banner", "Unauthorised access is denied.\nConnections are logged.\n")
    site.cluster.kill_sshd(WORKER)
    site.cluster.as_root("/usr/sbin/sshd -p 2222 -o Banner=/etc/banner; rm /etc/ssh/ssh_known_hosts")
    options = f"HostName {WORKER}\nPort 2222\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n"
    site.cluster.write(f"{HOME}/.ssh/config", f"Host b\n{options}")
    site.launch()
    site.command = [word.replace(WORKER, "b") for word in site.command]


@healthy("openmpi")
def docker_bridge_excluded(site):
    """Both hosts have a docker0, and a parameter file keeps Open MPI off it."""
    site.cluster.as_root("ip link add docker0 up type bridge && ip address add 172.17.0.1/16 dev docker0")
    site.cluster.write(f"{HOME}/.openmpi/mca-params.conf", "btl_tcp_if_exclude = lo,docker0\n")
    site.launch_mpi_program()


@healthy("openmpi srun")
def large_environment_in_the_c_locale(site):
    """The shell has 100 KB of variables, a function, a value with a line end, and no UTF-8 locale."""
    site.env |= {f"SITE_{number}": "x" * 1000 for number in range(100)}
    site.env |= {"LANG": "C", "LC_ALL": "C", "NOTE": "naïve\nline", "BASH_FUNC_ml%%": "() {  echo $1\n}"}
    site.launch_mpi_program()


@healthy("mpich")
def noexec_tmp_and_a_strict_umask(site):
    """Nothing in /tmp can be executed, TMPDIR is gone, and remote shells have umask 077."""
    site.cluster.as_root("mount -t tmpfs -o noexec tmpfs /tmp")
    site.cluster.write(f"{HOME}/.bashrc", "umask 077\n")
    site.launch(options=site.export(TMPDIR="/scratch/gone"))


@healthy("openmpi")
def root_by_consent(site):
    """The user is root and oversubscribes, and the environment allows both."""
    site.root = True
    site.prints = [""] * 3
    site.env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    site.env["OMPI_MCA_rmaps_base_oversubscribe"] = "1"
    site.type("mpirun.openmpi -H localhost -np 3 python3 train.py")


@healthy("torchrun")
def gloo_with_nccl_settings(site):
    """A CPU job in a shell whose NCCL settings name hardware that is not there."""
    use_gloo(site)
    site.launch(options=site.export(NCCL_SOCKET_IFNAME="ib0", NCCL_IB_HCA="mlx5", CUDA_VISIBLE_DEVICES="0,1"))
