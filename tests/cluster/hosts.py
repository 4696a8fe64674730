"""Act on a running cluster: run commands, write files, look at processes, break a host."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.cluster import grid_engine, slurm
from tests.cluster.seed import HOME, UID, USER

ROOT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
USER_PATH = "/usr/local/bin:/usr/bin:/bin"


class ClusterError(Exception):
    """The cluster, or a command that had to succeed on it, failed."""


@dataclass(frozen=True)
class Result:
    argv: list
    status: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    def __str__(self):
        return f"$ {shlex.join(self.argv)}\n{self.output}[exit status {self.status}]"


@dataclass(frozen=True)
class Process:
    host: str
    pid: int
    command: str


class Cluster:
    """Commands run as the unprivileged user, in /shared, on the first host, unless told otherwise."""

    def __init__(self, pids):
        self.pids = pids
        self.hosts = list(pids)

    def path(self, path, host=None):
        """Where this machine sees a host's file. Absolute symbolic links on the way lead astray."""
        return Path(f"/proc/{self.pids[host or self.hosts[0]]}/root", Path("/shared", path).relative_to("/"))

    def entry(self, argv, *, host=None, env=None, root=False, cwd="/shared"):
        """The command line that runs `argv` on a host, with a bare environment plus `env`."""
        name, home, path = ("root", "/root", ROOT_PATH) if root else (USER, HOME, USER_PATH)
        variables = {"PATH": path, "HOME": home, "USER": name, "LOGNAME": name, "PWD": cwd}
        variables |= {"SHELL": "/bin/bash", "SHLVL": "1", "LANG": "C.UTF-8", **(env or {})}
        return [
            *("nsenter", f"--target={self.pids[host or self.hosts[0]]}"),
            *("--mount", "--uts", "--ipc", "--net", "--pid"),
            *("/usr/bin/setpriv", f"--reuid={name}", f"--regid={name}", "--init-groups"),
            *(
                "/usr/bin/env",
                "-i",
                f"--chdir={cwd}",
                *(f"{key}={value}" for key, value in variables.items()),
            ),
            *argv,
        ]

    def run(self, command, *, inside=None, timeout=120, **where):
        """Run a list of arguments, or text for bash. `where` is as for `entry`.

        With `inside` set to "salloc", "sbatch" or "qsub", it runs in an allocation of two tasks on every host.
        """
        argv = ["/bin/bash", "-c", command] if isinstance(command, str) else [str(word) for word in command]
        launch = argv
        if inside == "qsub":
            launch = grid_engine.in_job(self.hosts, argv)
        elif inside:
            launch = slurm.in_allocation(inside, len(self.hosts), argv)
        # Under load, about one in a thousand of Open MPI 5's `mpirun`s never notices that its short ranks have ended.
        for _ in range(2 if "/openmpi5/" in f"{argv}{where}" and "rankdoctor check" not in " ".join(argv) else 1):
            # Files, since a pipe would stay open for as long as any stray descendant lives.
            with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
                status = wait_for_exit(self.entry(launch, **where), out, err, timeout)
                result = Result(argv, status, contents(out), contents(err))
            if status is not None:
                return result
        raise ClusterError(f"no end in {timeout} s:\n{result}")

    def must(self, command, **where):
        """Run a command that has to succeed, and return its standard output."""
        result = self.run(command, **where)
        if result.status != 0:
            raise ClusterError(str(result))
        return result.stdout

    def as_root(self, command, hosts=None):
        """Run a command that has to succeed as root on each of `hosts` (default: all)."""
        for host in hosts or self.hosts:
            self.must(command, host=host, root=True)

    def write(self, path, text, *, hosts=None, append=False, mode=None):
        """Write text or bytes on each of `hosts` (default: all). A relative path is in /shared.

        What is new under /shared or /home belongs to the user, and anything else to root.
        """
        path = Path("/shared", path)
        shared = path.is_relative_to("/shared")
        owner = UID if shared or path.is_relative_to(HOME) else 0
        for host in self.hosts[:1] if shared else hosts or self.hosts:
            target = self.path(path, host)
            for directory in reversed(target.parents):
                if not directory.exists():
                    directory.mkdir()
                    directory.chmod(0o755)
                    os.chown(directory, owner, owner)
            if not target.exists():
                target.touch()
                target.chmod(0o644)
                os.chown(target, owner, owner)
            with open(target, "ab" if append else "wb") as file:
                file.write(text.encode() if isinstance(text, str) else text)
            if mode:
                target.chmod(mode)

    def check(self, *command, options=(), **where):
        """Run `rankdoctor check` on a command, and return its JSON report and exit status."""
        argv = ["rankdoctor", "check", "--format", "json", *options, *(["--", *command] if command else [])]
        result = self.run(argv, **{"timeout": 180, **where})
        if result.status not in (0, 1, 3) or "Traceback (most recent call last)" in result.stderr:
            raise ClusterError(f"rankdoctor gave no report:\n{result}")
        return json.loads(result.stdout), result.status

    def start_slurm(self, accounting=False, settings=None, layout=None):
        """Start munged and slurmd on every host, and slurmctld on the first.

        With `accounting`, the first also runs MariaDB and slurmdbd. The rest is as for `slurm.configuration`.
        """
        for path, text in slurm.configuration(self.hosts, accounting, settings, layout).items():
            self.write(path, text, mode=0o600 if path in (slurm.KEY, slurm.ACCOUNTING_FILE) else None)
        self.as_root(slurm.START_MUNGE)
        if accounting:
            self.as_root(slurm.START_ACCOUNTING, self.hosts[:1])
        self.as_root(slurm.START_CONTROLLER, self.hosts[:1])
        self.as_root(["slurmd"])
        wait_until(
            lambda: set(self.run(["sinfo", "-hN", "-o%t"]).stdout.split()) == {"idle"},
            "Slurm's nodes are idle",
        )

    def processes(self, hosts=None):
        """The user's live processes on `hosts` (default: all)."""
        found = []
        for host in hosts or self.hosts:
            for entry in self.path("/proc", host).glob("[0-9]*"):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    command = (entry / "cmdline").read_text(errors="replace").replace("\0", " ").strip()
                    if command and f"\nUid:\t{UID}\t" in (entry / "status").read_text():
                        found.append(Process(host, int(entry.name), command))
        return found

    def freeze_sshd(self, host):
        """Connections to the host are accepted, and never answered."""
        self.as_root('kill -STOP "$(</run/sshd.pid)"', [host])

    def kill_sshd(self, host):
        """Connections to the host are refused."""
        self.as_root("pid=$(</run/sshd.pid); kill -KILL $pid; while [ -e /proc/$pid ]; do sleep 0.01; done", [host])


def wait_for_exit(argv, out, err, timeout):
    """The command's exit status, or None if it had to be killed."""
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True) as child:
        try:
            return child.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)


def contents(file):
    file.seek(0)
    return file.read().decode(errors="replace")


def wait_until(condition, what, patience=60):
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            raise ClusterError(f"not true after {patience} s: {what}")
        time.sleep(0.05)
