"""Starts a case's job on the namespace cluster, denies ptrace to whoever inspects it, and ends it."""

import contextlib
import itertools
import shlex
import time

from benchmarks.hangs.catalogue import PROGRAMS
from tests.cluster.hosts import ClusterError, wait_until
from tests.support import envs

BUILD = """
set -e
cd programs
mpicc.openmpi -O1 -g solver.c -o solver.openmpi
mpicc.mpich -O1 -g solver.c -o solver.mpich
mpif90.openmpi -O1 -g newton.f90 -o newton.openmpi
cc -shared -fPIC no_ptrace.c -o no_ptrace.so
mkfifo /shared/keyboard
"""
PRELOAD = "/etc/ld.so.preload"
PORTS = itertools.count(29500)


def prepare(cluster):
    cluster.start_slurm()
    for path in PROGRAMS.glob("*.*"):
        cluster.write(f"programs/{path.name}", path.read_bytes())
    cluster.must(BUILD)


def command(case, port):
    """Return the shell command that launches the case's ranks."""
    launcher, _, handle = case.launcher.partition("-")
    python = f"{envs.env_path('mpich' if launcher == 'mpich' else 'torch-cpu')}/bin/python"
    script = f"/shared/programs/{case.program} {case.name} {case.rank}"
    if case.program.endswith(".py"):
        program = f"nice -n 5 {python} {script}"
    else:
        mpi = "openmpi" if launcher == "openmpi" else "mpich"
        program = f"nice -n 5 /shared/programs/{case.program.partition('.')[0]}.{mpi} {case.name} {case.rank}"
    hosts = f"gpu01:2,gpu02:{case.size - 2}"
    torchrun = f"nice -n 5 {python} -m torch.distributed.run --master-addr gpu01 --master-port {port}"
    hydra = f"{envs.env_path('mpich')}/bin/mpiexec" if case.program.endswith(".py") else "mpiexec.mpich"
    if launcher in ("fork", "spawn"):
        return f"{program} {launcher} {case.size}"
    if launcher == "srun":
        return f"srun {program}" if case.program == "train.py" else f"srun --mpi=pmi2 {program}"
    if launcher == "torchrun" and handle == "pid":
        return f"{torchrun} --nproc-per-node {case.size} {script}"
    if launcher == "torchrun":
        each_node = f"exec {torchrun} --nnodes 2 --node-rank $SLURM_NODEID --nproc-per-node 2 {script}"
        return f"srun --overlap --ntasks=2 --ntasks-per-node=1 sh -c {shlex.quote(each_node)}"
    if launcher == "openmpi":
        return f"mpirun.openmpi --bind-to none {f'-H {hosts}' if handle == 'pid' else ''} -n {case.size} {program}"
    return f"{hydra} {f'-hosts {hosts}' if handle == 'pid' else ''} -n {case.size} {program}"


@contextlib.contextmanager
def running(cluster, case):
    """Yield how to name the job, as `("job", ID)` or `("pid", PID)`, once it has reached its fault or its work."""
    port, directory = next(PORTS), f"/shared/{case.id}"
    cluster.write(f"{directory}/log", "")
    log = cluster.path(f"{directory}/log")
    # Standard input stays open and silent, like a terminal that nobody watches.
    cluster.write(f"{directory}/job.sh", f"#!/bin/sh\nexec {command(case, port)} <>/shared/keyboard\n")
    env = {"MASTER_ADDR": "gpu01", "MASTER_PORT": port, "OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "eth0"}
    handle = case.launcher.partition("-")[2]
    if handle == "pid":
        start = "setsid sh job.sh &>log & echo $!"
    elif case.launcher.startswith(("fork", "spawn")):
        start = f"sbatch --parsable -o log -w gpu01 -c {case.size} job.sh"
    else:
        start = f"sbatch --parsable -o log -N 2 -n {case.size} job.sh"
    number = cluster.must(start, env=env, cwd=directory).strip()
    try:
        try:
            wait_until(lambda: log.read_text().count("ready") >= case.size, "every rank is ready")
        except ClusterError as error:
            raise ClusterError(f"{error}\n{log.read_text()}") from None
        time.sleep(1)
        before = log.read_text().count("step\n")
        yield handle, number
        if not any(case.name in process.command for process in cluster.processes()):
            raise ClusterError(f"the job ended by itself:\n{log.read_text()}")
        if case.kind == "hang" and log.read_text().count("step\n") != before:
            raise ClusterError("the job did not hang")
    finally:
        end(cluster)
        cluster.must(["rm", "-r", directory])


def pids(cluster, host):
    return [str(process.pid) for process in cluster.processes([host])]


def end(cluster):
    """End the job. The cluster runs nothing else as its user."""
    for host in cluster.hosts:
        if found := pids(cluster, host):
            cluster.run(["bash", "-c", 'kill -KILL "$@"', "kill", *found], host=host)
    wait_until(lambda: not cluster.processes(), "the job has ended")


@contextlib.contextmanager
def ptrace_denied(cluster):
    """Stand in for Yama's `ptrace_scope=1`. The running job's memory stays hidden until it ends."""
    for host in cluster.hosts:
        cluster.as_root(["python3", "-IS", "programs/hide_memory.py", *pids(cluster, host)], [host])
    cluster.write(PRELOAD, "/shared/programs/no_ptrace.so\n")
    try:
        yield
    finally:
        cluster.write(PRELOAD, "")
