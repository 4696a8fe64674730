"""Builds and starts the programs whose stacks are read. The tests and the benchmark share it."""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

from tests.support import envs

PROGRAMS = Path(__file__).parent / "programs"
COMPILERS = {".c": "mpicc", ".cpp": "mpicxx", ".f90": "mpif90"}
LAUNCHERS = {
    "openmpi": "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader --mca pml ob1"
    " --mca oob_tcp_if_include lo",
    "mpich": "mpiexec.mpich -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -genv UCX_TLS self,sm",
}


def build(directory, source, flags, compiler="gcc"):
    """Compile one of the programs by a relative path, as make would, and return the executable."""
    (directory / source).write_text((PROGRAMS / source).read_text())
    subprocess.run([compiler, *flags.split(), source, "-o", "app"], cwd=directory, check=True)
    return directory / "app"


def line_of(source, comment):
    lines = (PROGRAMS / source).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if re.search(f"(/\\*|//|!) {comment}", line))
    return number


@contextlib.contextmanager
def started(*command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def mpi_job(mpi, program, ranks=2):
    """Yield the pids of a job's ranks, in order. Waiting ranks spin, so they are niced."""
    with started("nice", *LAUNCHERS[mpi].split(), "-n", str(ranks), program) as launcher:
        pids = dict(map(int, launcher.stdout.readline().split()) for _ in range(ranks))
        try:
            yield [pids[rank] for rank in range(ranks)]
        finally:
            for pid in pids.values():
                os.kill(pid, signal.SIGKILL)
            launcher.stdin.close()
            launcher.wait(30)


@contextlib.contextmanager
def gloo_job(environment, store, steps, ring, until):
    """Yield the pids of the ranks of collectives.py, once each has printed `until`."""
    command = [envs.env_path(environment) / "bin/python", PROGRAMS / "collectives.py"]
    variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": str(ring)}
    with contextlib.ExitStack() as stack:
        ranks = [stack.enter_context(started(*command, str(n), store, str(steps), env=variables)) for n in range(3)]
        for rank in ranks:
            assert until + "\n" in rank.stdout
        yield [rank.pid for rank in ranks]


def eu_stack_command(pid, *options):
    """Return elfutils' command for one thread, kept from the system's debug files and from debuginfod servers."""
    return ["env", "-u", "DEBUGINFOD_URLS", "eu-stack", "--debuginfo-path=/nonexistent", *options, "-1", "-p", str(pid)]


def eu_stack(pid):
    """Return the function, file and line of each frame, as elfutils sees them."""
    output = subprocess.run(eu_stack_command(pid, "-r", "-s"), capture_output=True, text=True, check=True).stdout
    frames = re.findall(r"^#\d+ +0x\w+ *([^\s@]*).*(?:\n +(\S+?):(\d+))?", output, re.M)
    return [(name or None, os.path.basename(path) or None, int(line or 0) or None) for name, path, line in frames]
