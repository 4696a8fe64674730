"""Whether a rank uses NCCL, and with which version, settings and devices."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename

from rankdoctor.analysis.fixes import assigned
from rankdoctor.analysis.nccl.plugins import Kind, Plugin, choose_plugin
from rankdoctor.analysis.nccl.settings import Setting, conf_settings, integer
from rankdoctor.analysis.rendezvous.process_group import GroupCall, group_call
from rankdoctor.data.nccl import nccl
from rankdoctor.engine.context import Ask, HostContext, JobContext, per_group
from rankdoctor.model.interfaces import Devices, Interfaces
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.loads import Load
from rankdoctor.model.nccl import NcclSetup, Opened, ProcessFiles, ReadNccl, Version
from rankdoctor.model.report import Edit, Evidence, Fix, Severity
from rankdoctor.probe.secrets import MASK

NEWEST: Version = (99,)
"""The version of an NCCL that was not seen."""
_LIBNCCL = re.compile(r"libnccl(-[0-9a-f]{8})?\.so")


@dataclass
class Rank:
    """A HostView's first rank, as far as round 1 shows it."""

    host: HostContext
    call: GroupCall | None
    env: dict[str, str]
    """By the time that the job starts its process group."""

    def own(self, name: str) -> Setting:
        place = self.call.set_at.get(name) if self.call else None
        return Setting(name, self.env[name], place, in_code=place is not None)

    @property
    def backends(self) -> tuple[str, ...]:
        return (self.call.call.backends or ()) if self.call else ()

    def names_backend(self, backend: str) -> bool:
        """Every backend that the job may ask for is, or holds, this one."""
        return bool(self.backends) and all(backend in each for each in self.backends)

    @property
    def is_sure(self) -> bool:
        """The job starts its process group, and with just these variables."""
        return bool(self.call and self.call.certain and not self.call.env_uncertain)

    @cached_property
    def world(self) -> int:
        """The number of ranks, some of which may be started by other commands."""
        return max(_size(self.host)[1], integer(self.env.get("WORLD_SIZE", ""))[0])

    @cached_property
    def spans_hosts(self) -> bool:
        size, local = (integer(self.env.get(name, ""))[0] for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
        return size > local if size and local else _size(self.host)[0] > 1

    def shown(self, setting: Setting) -> Evidence:
        text = f"`{setting.name}={visible(setting.value)}`"
        return self.host.evidence(f"sets {text}" if setting.place else f"the ranks have {text}", setting.place)

    def setting_to(self, old: Setting | None, title: str, values: dict[str, str]) -> list[Fix]:
        """The fix that gives the ranks these values, and the change to the file that set the old one."""
        if self.host.context.model and old and not old.place and len(values) == 1:
            return [Fix(title, edits=self._edits(old, *next(iter(values.items()))))]
        spelt = " ".join(f"{name}={visible(value)}" for name, value in values.items())
        edit = [Fix(f"write `{spelt}` at {old.place.path}:{old.place.line}")] if old and old.place else []
        if (old and old.in_code) or MASK in values.values():
            return edit or [Fix(title)]
        return assigned(self.host, title, values) + edit or [Fix(title)]

    def _edits(self, old: Setting, name: str, value: str) -> tuple[Edit, ...]:
        """In a job file. They make a setting take effect that has had none, so each needs judgement."""
        from rankdoctor.jobfiles.edits import replaced

        written = next((each for each in self.env if each == old.name), "")
        changes = [(before, after) for before, after in ((written, name), (old.value, value)) if before != after]
        return tuple(edit for before, after in changes for edit in replaced(before, after))


@dataclass
class NcclRank(Rank):
    """A Rank that may use NCCL, once its host has answered. What got no answer is None."""

    mapped: ProcessFiles
    setup: NcclSetup | None
    devices: Devices | None
    """None too when the ranks' hosts were not reached."""

    @property
    def version(self) -> Version:
        return self.setup.nccl.version if self.setup and self.setup.nccl else NEWEST

    @property
    def label(self) -> str:
        return "NCCL" if self.version == NEWEST else f"NCCL {'.'.join(map(str, self.version))}"

    @cached_property
    def lines(self) -> list[Setting]:
        """Those of the configuration files, strongest first."""
        return conf_settings(self.version, self.setup.files) if self.setup else []

    @cached_property
    def settings(self) -> dict[str, Setting]:
        """Those that are in force."""
        from_files = {line.name: line for line in reversed(self.lines) if line.name.startswith("NCCL_")}
        return from_files | {name: self.own(name) for name in self.env if name.startswith("NCCL_")}

    def value(self, name: str) -> str | None:
        return self.settings[name].value if name in self.settings else None

    def unknown(self, *names: str) -> str | None:
        """Why the effect of these settings cannot be told."""
        hidden = next((name for name in names if UNKNOWN in (self.value(name) or "")), None)
        if hidden:
            return f"the value of {hidden} comes from code that was not run"
        unread = self.setup is None and any(name not in self.settings for name in names)
        return "NCCL's configuration files were not read" if unread else None

    @cached_property
    def certain(self) -> bool:
        """The job will make a communicator. torch makes one at its first collective, which a lone rank may lack."""
        if self.world < 2 or "NCCL_ENV_PLUGIN" in self.settings:
            return False
        called = bool(self.setup and self.setup.nccl and self.setup.nccl.called)
        return called or (self.is_sure and self.backends == ("nccl",))

    @property
    def fatal(self) -> Severity:
        """The harm of NCCL's failing to start."""
        return "error" if self.certain else "warning"

    def why_used(self) -> list[Evidence]:
        """For a fault that stops NCCL: what shows that the job starts it."""
        if self.call and self.names_backend("nccl"):
            return [self.host.evidence("asks for the NCCL backend", self.call.call.place)]
        if self.certain:
            return [self.host.evidence("the program calls NCCL for a communicator")]
        return [self.host.evidence("the job was not seen to start NCCL; if it does not, this does no harm")]

    @cached_property
    def seen(self) -> bool:
        """The job loads an NCCL or asks for it. A variable alone may be the site's, set for every job."""
        if self.names_backend("nccl"):
            return True
        path = self.setup.nccl.path if self.setup and self.setup.nccl else None
        loads = (load for load in self.host.view.facts.loads if load.when != "unreached")
        return any(path in (load.target, *(each.path for each in load.libraries)) for load in loads)

    @property
    def accepts(self) -> tuple[str, ...] | None:
        return (self.setup.nccl.accepts or None) if self.setup and self.setup.nccl else None

    @cached_property
    def is_rccl(self) -> bool:
        """AMD's library answers to torch's `nccl` backend and reads NCCL's variables."""
        return any("/librccl." in each.path for load in self.host.view.facts.loads for each in load.libraries)

    def plugin(self, kind: Kind) -> Plugin:
        if self.is_rccl:
            return Plugin("unknown", file=Opened(unknown="the job loads RCCL, whose plugins have other names"))
        value, opened = self.value(f"NCCL_{kind.upper()}_PLUGIN"), self.setup.opened if self.setup else {}
        return choose_plugin(kind, self.version, value, self.accepts, opened)


def visible(value: str) -> str:
    return value.replace("\r", "\\r").replace(UNKNOWN, "...")


def ranks(context: JobContext) -> list[Rank]:
    return context.cached(_ranks)


def nccl_ranks(context: JobContext) -> list[NcclRank]:
    """Those whose questions have been put."""
    return [each for each in context.cached(_all) if isinstance(each, NcclRank)]


def asks(context: JobContext) -> Iterator[Ask]:
    return (each for each in context.cached(_all) if isinstance(each, Ask))


def keeps_off_nccl(rank: Rank) -> bool:
    """The job's process group has another backend, or leaves the choice to a host that has no GPU."""
    if rank.call is None or rank.backends == ("nccl",):
        return False
    named = rank.backends and not any("nccl" in each or not each for each in rank.backends)
    return bool(named) or not _may_have_gpu(rank.host)


def _may_have_gpu(host: HostContext) -> bool:
    """Under WSL and in some containers there is a driver and no /dev/nvidia0."""
    return bool(host.view.facts.gpus or host.view.facts.cuda_paths.get("libcuda.so.1") or host.group.modelled)


def is_foreign(name: str) -> bool:
    return bool(re.fullmatch(nccl().variables.foreign, name))


def _ranks(context: JobContext) -> list[Rank]:
    found = []
    for host in context.hosts:
        env = host.view.env_of(host.view.ranks[0])
        call = group_call(host.view, env)
        found.append(Rank(host, call, call.env if call else env))
    return found


def _all(context: JobContext) -> list[NcclRank | Ask]:
    # Each host's choice bears on its peers, so one host's settings bring in the whole launch.
    candidates = [rank for rank in ranks(context) if not keeps_off_nccl(rank)]
    launches: set[int] = set()
    for rank in candidates:
        if rank.host.group.launch not in launches and _shows_intent(rank):
            launches.add(rank.host.group.launch)
    found: list[NcclRank | Ask] = []
    loads, mapped = None, ProcessFiles()
    for rank in (each for each in candidates if each.host.group.launch in launches):
        host = rank.host
        # Most hosts load what the one before does, and comparing is far quicker than working it out again.
        if host.view.facts.loads != loads:
            loads, mapped = host.view.facts.loads, _mapped(host)
        in_code = sorted(name for name in (rank.call.set_at if rank.call else ()) if name.startswith("NCCL_"))
        read = ReadNccl(mapped, tuple((name, rank.env[name]) for name in in_code if UNKNOWN not in rank.env[name]))
        if pending := host.pending(read, *[Interfaces()] * (not host.group.modelled)):
            found += pending
        else:
            devices = None if host.group.modelled else host.view.answer(Interfaces())
            found.append(NcclRank(host, rank.call, rank.env, mapped, host.view.answer(read), devices))
    return found


def _shows_intent(rank: Rank) -> bool:
    """To have libnccl mapped shows none: `import torch` does that."""
    if any(name.startswith("NCCL_") and not is_foreign(name) for name in rank.env):
        return True
    if rank.world < 2:
        return False
    facts = rank.host.view.facts
    if rank.names_backend("nccl"):
        return True
    loads = (load for load in facts.loads if load.when != "unreached")
    if _may_have_gpu(rank.host):
        return bool(_holders(list(loads)))
    return any(_LIBNCCL.match(basename(each.path)) for load in loads if _is_deliberate(load) for each in load.libraries)


def _is_deliberate(load: Load) -> bool:
    return load.kind == "program" or (load.kind == "dlopen" and basename(load.target).startswith("libnccl"))


def _holders(loads: list[Load]) -> list[str]:
    paths = [each.path for load in loads for each in load.libraries]
    shared = [path for path in paths if _LIBNCCL.match(basename(path))]
    # A framework's own copy is the one that it calls, whatever else is mapped; but only reading it tells if it has one.
    linked = [path for path in paths if re.match(nccl().files.holders, basename(path))]
    return linked + shared


def _mapped(host: HostContext) -> ProcessFiles:
    loads = [load for load in host.view.facts.loads if not load.unknown]
    program = next((load.target for load in loads if load.kind == "program"), None)
    # An extension module that brings no library along cannot be what a plugin needs.
    roots = [
        each.path
        for load in loads
        if load.kind != "program" and any(basename(each.path).startswith("lib") for each in load.libraries)
        for each in load.libraries
        if "/" in each.name or each is load.libraries[0]
    ]
    native = [program] if program and not host.view.facts.python else []
    return ProcessFiles(program, tuple(roots), (*_holders(loads), *native))


@per_group
def _size(host: HostContext) -> tuple[int, int]:
    """The launch's hosts and ranks."""
    hosts = host.context.hosts_of_launch(host.group.launch)
    return len({each.view.host for each in hosts}), sum(len(each.view.ranks) for each in hosts)
