"""Decides which of a host's processes belong to the job, and where its launchers have logged in.

A selection names a job in any of these ways, and the job is all that descends from what they match:

    pid      a process on this host
    jobs     Slurm job ids; with `steps`, only those `JOB.STEP`s
    marks    those of the ssh logins that the job made from other hosts, as `find_logins` gives them

Nothing is matched by a program's name, so another job of the same user on the same host is never taken.
"""

import getopt
import os
import re
from typing import Dict, List, Optional, Tuple

from .. import Json
from .procfs import Process, Sockets, read_or_empty

_STEP_TITLE = re.compile(r"slurmstepd: \[(\d+)\.(\w+)")
# Open MPI and Hydra tell each daemon the address at which its launcher listens, which no other job can have.
_LAUNCHER_ADDRESS = re.compile(r"""(?:_hnp_uri|--control-port)[\s"']+([^\s"']+)""")
_SSH_FLAGS = "246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_SSH_SETTINGS = re.compile(
    r"(Port|User|HostName|IdentityFile|ProxyJump|UserKnownHostsFile|StrictHostKeyChecking)\b", re.I
)


def find_members(processes: Dict[int, Process], selection: Json) -> List[Process]:
    """Return the job's processes, parents before their children. rankdoctor's own launches are left out."""
    members: List[Process] = []
    waiting = [(process, False) for process in processes.values() if process.parent is None]
    for process, inherited in waiting:
        readable = _is_readable(process)
        if readable and selection["own_mark"] in process.environment:
            continue
        belongs = inherited or process.pid == selection.get("pid") or (readable and _is_selected(process, selection))
        if belongs and process.pid != selection.get("inspector"):
            members.append(process)
        waiting.extend((child, belongs) for child in process.children)
    return members


def _is_readable(process: Process) -> bool:
    try:
        return os.geteuid() in (0, os.stat(process.directory).st_uid)
    except OSError:
        return False


def _is_selected(process: Process, selection: Json) -> bool:
    if selection.get("jobs") and process.stat.name != "slurmstepd":
        job, step = _slurm_step(process)
        if job in selection["jobs"] and step != "extern":
            return "steps" not in selection or "{}.{}".format(job, step) in selection["steps"]
    if not selection.get("marks") or process.stat.name == "ssh":
        return False
    client = ":".join(process.environment.get("SSH_CONNECTION", "").split()[:2])
    return client in selection["marks"] or _launcher_address(process) in selection["marks"]


def _slurm_step(process: Process) -> Tuple[str, str]:
    """Return its job and step. Slurm's own daemon outranks the environment, which a process may have cleared."""
    for ancestor in process.ancestors():
        title = _STEP_TITLE.match(" ".join(ancestor.command)) if ancestor.stat.name == "slurmstepd" else None
        if title:
            return title.group(1), title.group(2)
    return process.environment.get("SLURM_JOB_ID", ""), process.environment.get("SLURM_STEP_ID", "")


def _launcher_address(process: Process) -> Optional[str]:
    found = _LAUNCHER_ADDRESS.search(" ".join(process.command))
    return found.group(1) if found else None


def launch_key(process: Process) -> Optional[str]:
    """Return the address of the MPI launcher that this process's daemon reports to."""
    return next(filter(None, map(_launcher_address, process.ancestors())), None)


def find_logins(launchers: List[Process]) -> List[Json]:
    """Describe each `ssh HOST COMMAND` among these processes: its destination, how to log in, and its marks.

    A mark identifies the command on the far side: the connection's own address and port, which sshd puts into
    SSH_CONNECTION, or the address of the MPI launcher.
    """
    logins = []
    sockets = Sockets()
    for process in launchers:
        if process.stat.name != "ssh":
            continue
        try:
            options, words = getopt.getopt(process.command[1:], _SSH_FLAGS)
            later_options, command = getopt.getopt(words[1:], _SSH_FLAGS)
        except getopt.GetoptError:
            continue
        if not command:
            continue
        kept = []
        for flag, value in options + later_options:
            if flag in ("-p", "-l", "-i", "-J", "-F") or (flag == "-o" and _SSH_SETTINGS.match(value)):
                kept += [flag, value]
        marks = [_launcher_address(process)]
        descriptors = process.read_descriptors()
        if not _shares_its_connection(process, descriptors):
            for connection in sockets.of(process, descriptors):
                marks.append(re.sub(r"[][]", "", connection["local"]))
        logins.append({"destination": words[0], "options": kept, "marks": list(filter(None, marks))})
    return logins


def _shares_its_connection(ssh: Process, descriptors: Dict[int, str]) -> bool:
    """Tell whether it listens on a Unix socket, as a ControlMaster does: other jobs may then use its connection."""
    rows = map(str.split, read_or_empty(ssh.directory + "/net/unix").splitlines())
    return any(row[3] == "00010000" and "socket:[{}]".format(row[6]) in descriptors.values() for row in rows if row[6:])
