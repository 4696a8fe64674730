"""Reads processes and their sockets from /proc. Nothing here needs ptrace permission."""

import os
import socket
import struct
from typing import Dict, Iterator, List, NamedTuple, Optional

from .. import Env, Json

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_TCP_STATES = {"01": "established", "02": "connecting", "03": "connecting", "0A": "listening"}

Stat = NamedTuple(
    "Stat",
    [
        ("name", str),
        ("state", str),
        ("parent", int),
        ("minor_faults", int),
        ("major_faults", int),
        ("cpu_seconds", float),
        ("system_seconds", float),
        ("started", int),
    ],
)


def read(path: str) -> str:
    """Return a file's text. This takes a third of the time of `open`, and thousands of files are read."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 65536), b"")).decode("utf-8", "replace")
    finally:
        os.close(descriptor)


def read_or_empty(path: str) -> str:
    try:
        return read(path)
    except OSError:
        return ""


def link_target(path: str) -> Optional[str]:
    try:
        return os.readlink(os.fsencode(path)).decode("utf-8", "replace")
    except OSError:
        return None


def numbered_entries(directory: str) -> List[int]:
    try:
        return sorted(int(name) for name in os.listdir(directory) if name.isdigit())
    except OSError:
        return []


def read_stat(directory: str) -> Optional[Stat]:
    """Return the state of a process or thread, or None if it is gone."""
    head, _, tail = read_or_empty(directory + "/stat").rpartition(") ")
    if not head:
        return None
    fields = tail.split()
    cpu_seconds = (int(fields[11]) + int(fields[12])) / TICKS_PER_SECOND
    return Stat(
        name=head.partition("(")[2],
        state=fields[0],
        parent=int(fields[1]),
        minor_faults=int(fields[7]),
        major_faults=int(fields[9]),
        cpu_seconds=cpu_seconds,
        system_seconds=int(fields[12]) / TICKS_PER_SECOND,
        started=int(fields[19]),
    )


def read_fields(path: str) -> Dict[str, str]:
    """Return the `name: value` lines of a file such as `status`, `io` or `fdinfo/N`."""
    lines = (line.partition(":") for line in read_or_empty(path).splitlines())
    return {name: value.strip() for name, _, value in lines}


def machine_id() -> str:
    """Return what is equal for two probes exactly if they see the same processes."""
    return "{} {}".format(read_or_empty("/proc/sys/kernel/random/boot_id").strip(), link_target("/proc/self/ns/pid"))


class Process:
    """A node of the process tree. What is costly is read on first use, and then kept."""

    def __init__(self, pid: int, stat: Stat) -> None:
        self.pid, self.stat = pid, stat
        self.directory = "/proc/{}".format(pid)
        self.parent: Optional[Process] = None
        self.children: List[Process] = []
        self.environment_error: Optional[OSError] = None
        self._command: Optional[List[str]] = None
        self._environment: Optional[Env] = None
        self._libraries: Optional[List[str]] = None
        self._threads: Optional[Dict[int, Stat]] = None

    @property
    def command(self) -> List[str]:
        if self._command is None:
            text = read_or_empty(self.directory + "/cmdline").rstrip("\0")
            self._command = text.split("\0") if text else []
        return self._command

    @property
    def environment(self) -> Env:
        if self._environment is None:
            try:
                entries = read(self.directory + "/environ").split("\0")
            except OSError as error:
                entries, self.environment_error = [], error
            # getenv() takes the first of two entries with one name.
            pairs = (entry.partition("=") for entry in reversed(entries))
            self._environment = {name: value for name, equals, value in pairs if equals}
        return self._environment

    @property
    def libraries(self) -> List[str]:
        """Return the files that it has mapped as code, its own program included."""
        if self._libraries is None:
            lines = (line for line in read_or_empty(self.directory + "/maps").splitlines() if "xp " in line)
            paths = (line[line.index("/") :] for line in lines if "/" in line)
            self._libraries = sorted({path for path in paths if not path.startswith(("/dev/", "/memfd:"))})
        return self._libraries

    @property
    def threads(self) -> Dict[int, Stat]:
        if self._threads is None:
            self._threads = self.read_threads()
        return self._threads

    def read_threads(self) -> Dict[int, Stat]:
        tasks = self.directory + "/task/"
        stats = ((tid, read_stat(tasks + str(tid))) for tid in numbered_entries(tasks))
        return {tid: stat for tid, stat in stats if stat}

    def read_descriptors(self) -> Dict[int, str]:
        """Return what each open file descriptor refers to."""
        directory = self.directory + "/fd/"
        targets = ((number, link_target(directory + str(number))) for number in numbered_entries(directory))
        return {number: target for number, target in targets if target}

    def ancestors(self) -> Iterator["Process"]:
        process = self.parent
        while process:
            yield process
            process = process.parent

    def subtree(self) -> List["Process"]:
        """Return itself and its descendants, the nearest first."""
        found = [self]
        for process in found:
            found.extend(process.children)
        return found


def read_processes() -> Dict[int, Process]:
    """Return every process of the host, linked into trees. Children are in the order in which they started."""
    stats = ((pid, read_stat("/proc/{}".format(pid))) for pid in numbered_entries("/proc"))
    processes = {pid: Process(pid, stat) for pid, stat in stats if stat}
    for process in sorted(processes.values(), key=lambda each: each.stat.started):
        parent = processes.get(process.stat.parent)
        # A parent that is younger than its child is another process, which got the pid during the scan.
        if parent and parent.stat.started <= process.stat.started:
            process.parent = parent
            parent.children.append(process)
    return processes


class Sockets:
    """The TCP sockets of processes. The table of each network namespace is read once."""

    def __init__(self) -> None:
        self._tables: Dict[Optional[str], Dict[str, List[str]]] = {}

    def find(self, process: Process, target: str) -> Optional[Json]:
        """Return the `Connection` behind a descriptor's target such as `socket:[4711]`, if it is TCP."""
        if not target.startswith("socket:["):
            return None
        namespace = link_target(process.directory + "/ns/net")
        if namespace not in self._tables:
            text = read_or_empty(process.directory + "/net/tcp") + read_or_empty(process.directory + "/net/tcp6")
            self._tables[namespace] = {row[9]: row for row in map(str.split, text.splitlines()) if len(row) > 9}
        row = self._tables[namespace].get(target[8:-1])
        if row is None:
            return None
        state = _TCP_STATES.get(row[3], "closing")
        unsent, unread = (int(size, 16) for size in row[4].split(":"))
        peer = "" if state == "listening" else _endpoint(row[2])
        return {"local": _endpoint(row[1]), "peer": peer, "state": state, "unsent": unsent, "unread": unread}

    def of(self, process: Process, descriptors: Dict[int, str]) -> List[Json]:
        connections = (self.find(process, target) for target in sorted(set(descriptors.values())))
        return [connection for connection in connections if connection]


def _endpoint(text: str) -> str:
    """Turn the kernel's `0100007F:0016` into `127.0.0.1:22`. Each 32-bit word is in the host's byte order."""
    digits, port = text.split(":")
    packed = b"".join(struct.pack("=I", int(digits[at : at + 8], 16)) for at in range(0, len(digits), 8))
    if len(packed) == 4 or packed.startswith(b"\0" * 10 + b"\xff\xff"):
        return "{}:{}".format(socket.inet_ntoa(packed[-4:]), int(port, 16))
    return "[{}]:{}".format(socket.inet_ntop(socket.AF_INET6, packed), int(port, 16))
