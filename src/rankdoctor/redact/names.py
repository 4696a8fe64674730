"""Replaces the names of users, home directories, hosts and addresses, consistently throughout a model."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from ipaddress import ip_address

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from rankdoctor.launch.remote.hostlist import MAX_HOSTS, count_hosts
from rankdoctor.redact.rewriting import Rewriter, parts

_GENERIC_NAMES = {
    "admin", "cluster", "cuda", "gpu", "head", "home", "host", "launcher", "linux", "local", "localdomain", "localhost",
    "login", "master", "mpi", "node", "none", "python", "root", "shared", "slurm", "system", "ubuntu", "user", "worker",
}  # fmt: skip
"""Names that identify nobody. Replacing them would damage innocent text."""
_LABEL = r"[A-Za-z][A-Za-z\d-]{0,62}"
_HOST = rf"{_LABEL}(?:\.[A-Za-z\d-]+)*"
_HOST_FIELDS = (
    "host",
    "hosts",
    "addresses",
    "full_name",
    "HOSTNAME",
    "MASTER_ADDR",
    "SLURM_SUBMIT_HOST",
    "SLURM_CLUSTER_NAME",
    "SLURMD_NODENAME",
)
_USER_FIELDS = ("user", "USER", "LOGNAME", "SLURM_JOB_USER", "SLURM_JOB_ACCOUNT")
_HOST_IN_TEXT = re.compile(
    rf"(?<![\w.-])({_HOST}):\d+:\d+ \[|\[({_HOST}):\d{{3,}}(?::\d+)?\]|"
    rf"(?:to host|resolve hostname) ({_HOST})(?= port|:)"
    rf"|tcp://({_HOST})|(?i:master[-_]addr|rdzv[-_]endpoint|main_process_ip)[= \0]({_HOST})|\bhost +: ({_HOST})"
    rf"|(?:srun|slurmstepd): error: ({_HOST}): task|(?m:^)({_HOST}) +slots=|[(\[]({_HOST}), \d{{2,5}}\)"
)
_LOGIN = re.compile(rf"(?<![\w./-])([a-z_][\w.-]{{1,31}})@(?!sha256)({_HOST})(?![\w-])")
_ACCOUNT = re.compile(r"\baccount `([\w.-]+)`")
_HOME = re.compile(r"/(?:home\d*|homes|[uU]sers|u)/(?:[a-z]/)?([A-Za-z_][\w.-]*\w)")
_FOLDED = re.compile(r"(?<![\w.-])[A-Za-z][\w.-]{0,62}(?:\[[\d,-]{1,2000}\](?:[\w-]|\.(?=\w))*){1,3}")
_NUMBERED = re.compile(r"(?<![A-Za-z\d])([A-Za-z]+-?)(\d{2,})(?![A-Za-z\d])")
_PIECE = re.compile(r"[A-Za-z\d]+")
_DOMAIN = re.compile(
    r"(?:\.[A-Za-z\d-]+)*\.(?:com|org|net|edu|gov|io|ai|internal|local|lan|cluster|[a-z]{2})\b(?!\.\w)"
)
_FILE_ENDINGS = (".py", ".sh", ".so", ".pt", ".gz", ".xz", ".md", ".cc", ".cu")
_ADDRESS = re.compile(
    r"(?<![\d.])(?P<four>\d{1,3}(?:\.\d{1,3}){3})(?!\.?\d)|(?<![\w:])(?P<six>[\da-fA-F]{4}(?::[\da-fA-F]{0,4}){2,7})(?!\w)"
)
_BEFORE_VERSION = re.compile(r"(?:so\.|[a-z]-|==|\bv|(?i:version|cudnn|cublas|curand|cufft|nccl|cuda)[ :=]+)$")
_BEFORE_ADDRESS = re.compile(r"(?:@|//|(?i:addr|address|host|to|from|at|inet)[ :=]+)$")


class Anonymizer(Rewriter):
    """Replaces names with numbered ones. `env` is the environment of this process.

    Hosts are numbered in the order of `hosts`, and any others in the order of their names.
    """

    def __init__(self, hosts: Iterable[str], env: Mapping[str, str]) -> None:
        super().__init__()
        self._names: dict[str, str] = {}
        self._counts = {"host": 0, "user": 0, "site": 0}
        self._homes: dict[str, str] = {}
        self._addresses: dict[tuple[int, ...], dict[int, int]] = {}
        self._series: set[tuple[str, int]] = set()
        self._longest = 1
        for host in hosts:
            self._add_host(host)
        self.learn({name: value for name, value in env.items() if name in (*_USER_FIELDS, "HOME", "HOSTNAME")})

    def learn(self, model: object) -> None:
        """Record the names in a model. Call this before rewriting the model."""
        found = [
            (name, "\0".join(part) if isinstance(part, list | tuple) else part)
            for name, part in parts(model)
            if isinstance(part, str) or (isinstance(part, list | tuple) and all(isinstance(e, str) for e in part))
        ]
        for host in sorted(text for name, text in found if name in _HOST_FIELDS):
            self._add_host(host)
        for user in sorted(text for name, text in found if name in _USER_FIELDS):
            self._add("user", user)
        for home in sorted(text.rstrip("/") for name, text in found if name in ("HOME", "home directory")):
            if home.count("/") > 1 and not home.startswith("/home/") and home not in self._homes:
                self._homes[home] = f"/home/{self._names.get(home.rpartition('/')[2]) or self._next('user')}"
        texts = sorted({text for _, text in found})
        for text in texts:
            self._learn_from(text)
        for text in texts:
            self._learn_related_hosts(text)

    def _learn_from(self, text: str) -> None:
        for user in (*_HOME.findall(text), *_ACCOUNT.findall(text)):
            self._add("user", user)
        for user, host in _LOGIN.findall(text) if "@" in text else ():
            if not re.match("GLIBC|CXXABI|GCC_", host):
                self._add("user", user)
                self._add_host(host)
        for groups in _HOST_IN_TEXT.findall(text):
            if not (host := "".join(groups)).endswith(_FILE_ENDINGS):
                self._add_host(host)

    def _learn_related_hosts(self, text: str) -> None:
        """Record the hosts that are numbered like a known host or share a host list with one, and their domains."""
        for found in _NUMBERED.finditer(text):
            if (found[1], len(found[2])) in self._series:
                self._add_host(found[0])
        for members in map(_expand_host_list, _FOLDED.findall(text) if "[" in text else ()):
            if any(_series_of(each) in self._series or each in self._names for each in members):
                for each in members:
                    self._add_host(each)
        for start, end in list(self._occurrences(text)):
            domain = _DOMAIN.match(text, end)
            if domain and self._names[text[start:end]].startswith("host") and not domain[0].endswith(_FILE_ENDINGS):
                self._add("site", domain[0][1:])

    def _add_host(self, host: str) -> None:
        if re.fullmatch(r"[\w.-]+", host) and re.search("[A-Za-z]", host) and not host.startswith(("__", "ip6-")):
            name, _, domain = host.partition(".")
            self._add("host", name)
            self._add("site", domain)
            self._series.add(_series_of(name))

    def _add(self, kind: str, name: str) -> None:
        name = name.strip("_-.")
        if len(name) > 1 and name not in self._names and name not in _GENERIC_NAMES and not name.isdecimal():
            self._names[name] = self._next(kind) + (".example" if kind == "site" else "")
            self._longest = max(self._longest, len(_PIECE.findall(name)))

    def _next(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}{self._counts[kind]}"

    def text(self, text: str) -> str:
        changes = [(start, end, self._names[text[start:end]]) for start, end in self._occurrences(text)]
        for home, replacement in self._homes.items():
            changes += [(*found.span(), replacement) for found in re.finditer(re.escape(home) + r"(?![\w-])", text)]
        for found in _FOLDED.finditer(text) if "[" in text else ():
            members = _expand_host_list(found[0])
            if members and all(each.partition(".")[0] in self._names for each in members):
                changes.append(
                    (*found.span(), str(NodeSet.fromlist(map(self.text, members), resolver=RESOLVER_NOGROUP)))
                )
        changes += [(*found.span(), self._address(found)) for found in _ADDRESS.finditer(text)]
        kept, at = [], 0
        for start, end, replacement in sorted(changes, key=lambda change: (change[0], -change[1])):
            if start >= at:
                kept += [text[at:start], replacement]
                at = end
        return "".join([*kept, text[at:]])

    def _occurrences(self, text: str) -> Iterator[tuple[int, int]]:
        """Find the known names, between non-alphanumeric characters. One pattern for all of them would be slow."""
        pieces = [found.span() for found in _PIECE.finditer(text)]
        for at, (start, _) in enumerate(pieces):
            yield from ((start, end) for _, end in pieces[at : at + self._longest] if text[start:end] in self._names)

    def _address(self, found: re.Match[str]) -> str:
        """Map an address into a range that no network uses. Addresses with a common prefix keep one."""
        try:
            address = ip_address(found[0])
        except ValueError:
            return found[0]
        if address.is_loopback or address.is_unspecified or found[0].startswith("255.") or _is_version(found):
            return found[0]
        if address.version == 6:
            network, own = self._numbered((6,), divmod(int(address), 1 << 64))
            return f"fe80::{own:x}" if address.is_link_local else f"2001:db8:{network:x}::{own:x}"
        first, second, third, last = self._numbered((4,), address.packed)
        start = "169.254" if address.is_link_local else f"{240 + (first - 1) % 15}.{second % 256}"
        return f"{start}.{third % 256}.{last % 256 if address.packed[3] else 0}"

    def _numbered(self, prefix: tuple[int, ...], parts: Iterable[int]) -> Iterator[int]:
        """Number each part of an address among the parts seen so far under the same prefix."""
        for part in parts:
            numbers = self._addresses.setdefault(prefix, {})
            yield numbers.setdefault(part, len(numbers) + 1)
            prefix += (part,)


def _is_version(found: re.Match[str]) -> bool:
    """Return whether an apparent IPv4 address is a version, such as NVIDIA's 9.1.0.70 or 10.3.5.147."""
    if not found["four"]:
        return False
    before, after = found.string[max(0, found.start() - 12) : found.start()], found.string[found.end() :][:2]
    if _BEFORE_VERSION.search(before):
        return True
    first = int(found[0].partition(".")[0])
    return first < 30 and first != 10 and not (_BEFORE_ADDRESS.search(before) or re.match(r"[:/<]\d", after))


def _series_of(host: str) -> tuple[str, int]:
    stem = host.rstrip("0123456789")
    return stem, len(host) - len(stem)


def _expand_host_list(text: str) -> list[str]:
    if count_hosts(text) <= MAX_HOSTS:
        with suppress(NodeSetException):
            return list(NodeSet(text, resolver=RESOLVER_NOGROUP))
    return []
