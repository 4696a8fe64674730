"""Samples of the jobs in `programs`, recorded once: `python -m tests.inspect.hang.recordings [NAME...]`.

Recording needs permission to trace processes. Record again after moving a line of a program.
"""

import lzma
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rankdoctor.model.live import JobSample, Wait

PROGRAMS = Path(__file__).parent / "programs"
ARCHIVE = Path(__file__).with_suffix(".json.xz")
GLOO = "sleep nap stop event socket child barrier recv worker lock pipeline late checkpoint loop ok slow"
MPI = "openmpi-recv openmpi-finalize openmpi-slow openmpi-ok mpich-sleep mpich-ring mpich-master"


@cache
def recordings():
    return msgspec.json.decode(lzma.decompress(ARCHIVE.read_bytes()), type=dict[str, JobSample])


def marked_line(name):
    """Return the file and line whose comment is the recording's mode."""
    program = "job.c" if "-" in name else "job.py"
    mark = re.compile(rf"(#|/\*) {name.split('-')[-1]}( \*/)?$")
    lines = (PROGRAMS / program).read_text().splitlines()
    return program, next(number for number, line in enumerate(lines, 1) if mark.search(line))


def change_processes(sample, change):
    """Replace each process with what `change` returns for it, or drop it if that is None."""
    hosts = [replace(host, processes=tuple(filter(None, map(change, host.processes)))) for host in sample.hosts]
    return replace(sample, hosts=tuple(hosts))


def without_ptrace(sample):
    """Keep only what /proc gives when ptrace is denied."""

    def blind_thread(thread):
        wait = thread.wait and Wait(thread.wait.kind, pids=thread.wait.pids if thread.wait.kind == "lock" else ())
        return replace(thread, python=(), native=(), wait=wait)

    return change_processes(
        sample, lambda process: replace(process, collectives=(), threads=tuple(map(blind_thread, process.threads)))
    )


def with_window(sample, seconds):
    """Return what a longer window would show if nothing moved."""
    return replace(sample, hosts=tuple(replace(host, seconds=seconds) for host in sample.hosts))


def _command(name, directory):
    from tests.support import envs

    if "-" not in name:
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = str(server.getsockname()[1])
        return [f"{envs.env_path('torch-cpu')}/bin/python", str(PROGRAMS / "job.py"), name, port]
    mpi, mode = name.split("-")
    subprocess.run([f"mpicc.{mpi}", "-O1", "-g", PROGRAMS / "job.c", "-o", f"{directory}/job"], check=True)
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"] if mpi == "openmpi" else []
    return [f"mpirun.{mpi}", *options, "-n", "4", "./job", mode]


def _record(name):
    from rankdoctor.collect.attach.launcher import sample_launcher

    with tempfile.TemporaryDirectory() as directory:
        environment = dict(os.environ, GLOO_SOCKET_IFNAME="lo")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        job = subprocess.Popen(
            _command(name, directory), cwd=directory, env=environment, start_new_session=True, **pipes
        )
        try:
            job.stdout.readline()
            time.sleep(2)
            sample = sample_launcher(job.pid)
        finally:
            os.killpg(job.pid, signal.SIGTERM if "-" in name else signal.SIGKILL)
            job.wait()
    sample = change_processes(sample, lambda each: replace(each, environment=None, own_environment={}, command=()))
    libraries = tuple(tuple(path for path in paths if "/libmpi" in path) for paths in sample.libraries)
    hosts = tuple(replace(host, name="gpu01", hostname="gpu01") for host in sample.hosts)
    text = msgspec.json.encode(replace(sample, hosts=hosts, environments=(), libraries=libraries)).decode()
    text = text.replace(str(PROGRAMS), "/shared").replace(directory, "/shared")
    return msgspec.json.decode(re.sub(r'/[^"]*/torch-cpu/', "/opt/venv/", text), type=JobSample)


if __name__ == "__main__":
    samples = recordings() if ARCHIVE.exists() else {}
    for name in sys.argv[1:] or [*GLOO.split(), *MPI.split()]:
        samples[name] = _record(name)
        ARCHIVE.write_bytes(lzma.compress(msgspec.json.encode(samples)))
