"""A cluster as one cell arranges it: the user's shell, and the launch that they type there."""

import shlex
from dataclasses import dataclass, field

from tests.acceptance import scenarios
from tests.cluster.hosts import USER_PATH, Cluster
from tests.support.envs import env_path

HEAD, WORKER = "gpu01", "gpu02"
SLURM = ("srun", "sbatch")

# Each starts two ranks, but for ssh.
LAUNCHERS = {
    "openmpi": f"mpirun.openmpi -H {HEAD},{WORKER}",
    "mpich": f"mpiexec.mpich -hosts {HEAD},{WORKER} -n 2",
    "srun": "srun -N 2 --ntasks-per-node=1",
    "sbatch": "srun",
    "ssh": "ssh",
    "torchrun": "torchrun --nproc-per-node=2",
}
DIRECTIVES = "#SBATCH --nodes=2\n#SBATCH --ntasks-per-node=1\n"

MPI_WITH_TRAFFIC = scenarios.MPI_C.replace("    printf", "    MPI_Barrier(MPI_COMM_WORLD);\n    printf")


@dataclass
class Site:
    """`prints` holds the text of each `started(...)` that the ranks print when all is well."""

    cluster: Cluster
    launcher: str
    env: dict = field(default_factory=dict)
    cwd: str = "/shared"
    root: bool = False
    limits: tuple = ()
    command: list = field(default_factory=list)
    prints: list = field(default_factory=list)
    hangs: bool = False

    def __post_init__(self):
        self.prints = [""] * (1 if self.launcher == "ssh" else 2)
        self.cluster.write("train.py", scenarios.STARTED)
        if self.launcher == "torchrun":
            self.put_on_path(f"{env_path('torch-cpu')}/bin")

    def put_on_path(self, directory):
        self.env["PATH"] = f"{directory}:{self.env.get('PATH', USER_PATH)}"

    def type(self, text):
        """The whole command."""
        self.command = shlex.split(text)

    def launch(self, program="python3 train.py", options=""):
        """Start `program` as this launcher's users do."""
        line = f"{LAUNCHERS[self.launcher]} {options}".rstrip()
        if self.launcher == "sbatch":
            self.submit(f"{line} {program}")
        elif self.launcher == "ssh":
            self.command = [*shlex.split(line), WORKER, f"cd {shlex.quote(self.cwd)} && {program}"]
        elif self.launcher == "torchrun":
            script = program.removeprefix("python3 ")
            self.type(f"{line} {'--no-python' if script == program else ''} {script}")
        else:
            self.type(f"{line} {program}")

    def submit(self, body, head="#!/bin/bash\n" + DIRECTIVES):
        self.cluster.write("job.sh", f"{head}\n{body}\n")
        self.type("sbatch /shared/job.sh" if self.cwd != "/shared" else "sbatch job.sh")

    def build_mpi_program(self, mpi):
        """./hello. With MPICH it sends nothing: after a collective, Debian's now and then hangs as it ends."""
        source = MPI_WITH_TRAFFIC if mpi == "openmpi" else scenarios.MPI_C
        scenarios.build(self.cluster, "hello", source, compiler=f"mpicc.{mpi}")
        self.prints = ["0 of 2", "1 of 2"]

    def launch_mpi_program(self, options=""):
        """Start a program of the launcher's own MPI, which under Slurm is Open MPI."""
        self.build_mpi_program("mpich" if self.launcher == "mpich" else "openmpi")
        self.launch("./hello", f"--mpi=pmix {options}" if self.launcher in SLURM else options)

    def export(self, **variables):
        """Set variables in the user's shell, and return the options that take them to every rank."""
        self.env |= variables
        if self.launcher == "ssh":
            lines = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
            self.cluster.write("/home/alice/.bashrc", lines + self.cluster.path("/home/alice/.bashrc").read_text())
        return " ".join(f"-x {name}" for name in variables) if self.launcher == "openmpi" else ""

    def lose_the_worker(self):
        """Say that the launcher will not hear from the worker, for which MPICH's waits without end."""
        self.hangs = self.launcher == "mpich"

    def make_venv(self, directory, host=HEAD):
        """An empty virtual environment. Returns its site-packages."""
        self.cluster.must(["python3", "-m", "venv", "--without-pip", directory], host=host)
        return f"{directory}/lib/{self.cluster.path('/usr/bin/python3').readlink().name}/site-packages"

    def shell(self, argv):
        """A command under the limits of the user's shell, and where to run it."""
        limited = ["prlimit", *self.limits, *argv] if self.limits else argv
        return limited, {"env": self.env, "cwd": self.cwd, "root": self.root}
