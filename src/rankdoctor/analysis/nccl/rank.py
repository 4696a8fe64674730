"""Whether a rank uses NCCL, and with which version, settings and devices."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename

from rankdoctor.analysis.fixes import fix_by_setting
from rankdoctor.analysis.nccl.plugins import Kind, Plugin, choose_plugin
from rankdoctor.analysis.nccl.settings import Setting, conf_settings, parse_integer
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
"""This stands for the version of an NCCL that was not seen."""
_LIBNCCL = re.compile(r"lib[nr]ccl(-[0-9a-f]{8})?\.so")


@dataclass
class RankEnv:
    """The first rank of a HostView, as the first round of probing shows it."""

    host: HostContext
    call: GroupCall | None
    env: dict[str, str]
    """These are its variables when the job starts its process group."""

    def env_setting(self, name: str) -> Setting:
        """Return the setting that the rank's environment, or the job's own code, gives this variable."""
        place = self.call.set_at.get(name) if self.call else None
        return Setting(name, self.env[name], place, in_code=place is not None)

    @property
    def backends(self) -> tuple[str, ...]:
        return (self.call.call.backends or ()) if self.call else ()

    def names_backend(self, backend: str) -> bool:
        """Return whether every backend that the job may request is, or includes, this one."""
        return bool(self.backends) and all(backend in each for each in self.backends)

    @property
    def is_sure(self) -> bool:
        """Return whether the job certainly starts its process group, and with exactly these variables."""
        return bool(self.call and self.call.certain and not self.call.env_uncertain)

    @cached_property
    def world_size(self) -> int:
        """Return the number of ranks, some of which other commands may start."""
        return max(_launch_size(self.host)[1], parse_integer(self.env.get("WORLD_SIZE", ""))[0])

    @cached_property
    def spans_hosts(self) -> bool:
        size, local = (parse_integer(self.env.get(name, ""))[0] for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
        return size > local if size and local else _launch_size(self.host)[0] > 1

    def setting_evidence(self, setting: Setting) -> Evidence:
        text = f"`{setting.name}={printable(setting.value)}`"
        return self.host.evidence(f"sets {text}" if setting.place else f"the ranks have {text}", setting.place)

    def setting_fixes(self, old: Setting | None, title: str, values: dict[str, str]) -> list[Fix]:
        """Return fixes that give the ranks these values, including an edit to the file that set the old one."""
        if self.host.context.model and old and not old.place and len(values) == 1:
            return [Fix(title, edits=self._edits(old, *next(iter(values.items()))))]
        assignments = " ".join(f"{name}={printable(value)}" for name, value in values.items())
        edit = [Fix(f"write `{assignments}` at {old.place.path}:{old.place.line}")] if old and old.place else []
        if (old and old.in_code) or MASK in values.values():
            return edit or [Fix(title)]
        return (fix_by_setting(self.host, title, values) + edit) or [Fix(title)]

    def _edits(self, old: Setting, name: str, value: str) -> tuple[Edit, ...]:
        """Return the edits that change the setting in a job file.

        They activate a setting that had no effect, so each needs review.
        """
        from rankdoctor.jobfiles.edits import replaced

        written = next((each for each in self.env if each == old.name), "")
        changes = [(before, after) for before, after in ((written, name), (old.value, value)) if before != after]
        return tuple(edit for before, after in changes for edit in replaced(before, after))


@dataclass
class NcclRank(RankEnv):
    """A rank that may use NCCL, with its host's answers. A question that got no answer gives None."""

    mapped: ProcessFiles
    setup: NcclSetup | None
    devices: Devices | None
    """This is also None if the ranks' hosts were not reached."""

    @property
    def version(self) -> Version:
        return self.setup.nccl.version if self.setup and self.setup.nccl else NEWEST

    @property
    def label(self) -> str:
        name = self.stem.upper()
        return name if self.version == NEWEST else f"{name} {'.'.join(map(str, self.version))}"

    @property
    def stem(self) -> str:
        """Return the word that the library has in the names of its files."""
        return "rccl" if self.is_rccl else "nccl"

    @cached_property
    def conf_lines(self) -> list[Setting]:
        """Return the settings in the configuration files, highest precedence first."""
        return conf_settings(self.version, self.setup.files) if self.setup else []

    @cached_property
    def settings(self) -> dict[str, Setting]:
        """Return the settings that are in effect."""
        from_files = {line.name: line for line in reversed(self.conf_lines) if line.name.startswith("NCCL_")}
        return from_files | {name: self.env_setting(name) for name in self.env if name.startswith("NCCL_")}

    def value(self, name: str) -> str | None:
        return self.settings[name].value if name in self.settings else None

    def why_unknown(self, *names: str) -> str | None:
        """Return why the effect of these settings is not known, or None if it is known."""
        hidden = next((name for name in names if UNKNOWN in (self.value(name) or "")), None)
        if hidden:
            return f"the value of {hidden} comes from code that was not run"
        unread = self.setup is None and any(name not in self.settings for name in names)
        return "NCCL's configuration files were not read" if unread else None

    @cached_property
    def certainly_starts(self) -> bool:
        """Return whether the job certainly creates a communicator.

        torch creates one at its first collective, which a single rank may never call.
        """
        if self.world_size < 2 or "NCCL_ENV_PLUGIN" in self.settings:
            return False
        called = bool(self.setup and self.setup.nccl and self.setup.nccl.called)
        return called or (self.is_sure and self.backends == ("nccl",))

    @property
    def failure_severity(self) -> Severity:
        """Return the severity of a fault that stops NCCL from starting."""
        return "error" if self.certainly_starts else "warning"

    def usage_evidence(self) -> list[Evidence]:
        """Return evidence of whether the job starts NCCL, for a fault that would stop it."""
        if self.call and self.names_backend("nccl"):
            return [self.host.evidence("asks for the NCCL backend", self.call.call.place)]
        if self.certainly_starts:
            return [self.host.evidence("the program creates an NCCL communicator")]
        return [self.host.evidence("the job was not seen to start NCCL; if it does not, this does no harm")]

    @cached_property
    def uses_nccl(self) -> bool:
        """Return whether the job loads NCCL or requests it.

        A variable alone does not show this, because a site may set it for every job.
        """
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
        """Return whether the job loads AMD's RCCL, which serves torch's `nccl` backend and reads NCCL's variables."""
        return self.host.context.shared(_has_rccl, self.host.view.facts.loads)

    def plugin(self, kind: Kind) -> Plugin:
        value = self.value(f"NCCL_{kind.upper()}_PLUGIN")
        opened = self.setup.opened if self.setup else {}
        plugin = choose_plugin(kind, self.version, value, self.accepts, opened, self.stem)
        if not self.is_rccl:
            return plugin
        if self.version == NEWEST:
            return Plugin("unknown", file=Opened(unknown="the version of the job's RCCL could not be read"))
        as_nccl = choose_plugin(kind, self.version, value, self.accepts, opened)
        if plugin.state == "absent" and as_nccl.state != "absent" and self.version >= nccl().rccl.either_name:
            return Plugin("unknown", file=Opened(unknown=f"{self.label} may also open `{as_nccl.file.path}`"))
        return plugin


def _has_rccl(loads: tuple[Load, ...]) -> bool:
    return any("/librccl." in each.path for load in loads for each in load.libraries)


def printable(value: str) -> str:
    """Return the value with carriage returns escaped and unknown parts shown as `...`."""
    return value.replace("\r", "\\r").replace(UNKNOWN, "...")


def ranks(context: JobContext) -> list[RankEnv]:
    return context.cached(_ranks)


def nccl_ranks(context: JobContext) -> list[NcclRank]:
    """Return the ranks that may use NCCL and whose hosts have been asked about it."""
    return [each for each in context.cached(_nccl_ranks_or_asks) if isinstance(each, NcclRank)]


def pending_questions(context: JobContext) -> Iterator[Ask]:
    return (each for each in context.cached(_nccl_ranks_or_asks) if isinstance(each, Ask))


def avoids_nccl(rank: RankEnv) -> bool:
    """Return whether the process group has another backend, or picks its backend on a host with no GPU."""
    if rank.call is None or rank.backends == ("nccl",):
        return False
    named = rank.backends and not any("nccl" in each or not each for each in rank.backends)
    return bool(named) or not _may_have_gpu(rank.host)


def _may_have_gpu(host: HostContext) -> bool:
    """Return whether the host may have a GPU. WSL and some containers have a driver but no /dev/nvidia0."""
    return bool(host.view.facts.gpus or host.view.facts.cuda_paths.get("libcuda.so.1") or host.group.modelled)


def is_foreign(name: str) -> bool:
    """Return whether this NCCL_* variable belongs to software other than NCCL."""
    return bool(re.fullmatch(nccl().variables.foreign, name))


def _ranks(context: JobContext) -> list[RankEnv]:
    found = []
    for host in context.hosts:
        env = host.view.env_of(host.view.ranks[0])
        call = group_call(host.view, env)
        found.append(RankEnv(host, call, call.env if call else env))
    return found


def _nccl_ranks_or_asks(context: JobContext) -> list[NcclRank | Ask]:
    # Each host's choice affects its peers, so if one host seems to use NCCL, the whole launch is examined.
    candidates = [rank for rank in ranks(context) if not avoids_nccl(rank)]
    launches: set[int] = set()
    for rank in candidates:
        if rank.host.group.launch not in launches and _shows_intent(rank):
            launches.add(rank.host.group.launch)
    found: list[NcclRank | Ask] = []
    loads, mapped = None, ProcessFiles()
    for rank in (each for each in candidates if each.host.group.launch in launches):
        host = rank.host
        # Most hosts load the same files as the previous host, and comparing is much faster than recomputing.
        if host.view.facts.loads != loads:
            loads, mapped = host.view.facts.loads, _process_files(host)
        in_code = sorted(name for name in (rank.call.set_at if rank.call else ()) if name.startswith("NCCL_"))
        read = ReadNccl(mapped, tuple((name, rank.env[name]) for name in in_code if UNKNOWN not in rank.env[name]))
        questions = (read,) if host.group.modelled else (read, Interfaces())
        if pending := host.pending(*questions):
            found += pending
        else:
            devices = None if host.group.modelled else host.view.answer(Interfaces())
            found.append(NcclRank(host, rank.call, rank.env, mapped, host.view.answer(read), devices))
    return found


def _shows_intent(rank: RankEnv) -> bool:
    """Return whether the rank seems meant to use NCCL.

    Loading libnccl does not show this by itself, because `import torch` always loads it.
    """
    if any(name.startswith("NCCL_") and not is_foreign(name) for name in rank.env):
        return True
    if rank.world_size < 2:
        return False
    facts = rank.host.view.facts
    if rank.names_backend("nccl"):
        return True
    loads = (load for load in facts.loads if load.when != "unreached")
    if _may_have_gpu(rank.host):
        return bool(_files_with_nccl(list(loads)))
    return any(_LIBNCCL.match(basename(each.path)) for load in loads if _is_deliberate(load) for each in load.libraries)


def _is_deliberate(load: Load) -> bool:
    return load.kind == "program" or (
        load.kind == "dlopen" and basename(load.target).startswith(("libnccl", "librccl"))
    )


def _files_with_nccl(loads: list[Load]) -> list[str]:
    """Return the loaded files that may contain NCCL, with those that link it statically first."""
    paths = [each.path for load in loads for each in load.libraries]
    shared = [path for path in paths if _LIBNCCL.match(basename(path))]
    # A framework calls its built-in copy, whatever else is loaded. Only reading the file shows whether it has one.
    linked = [path for path in paths if re.match(nccl().files.holders, basename(path))]
    return linked + shared


def _process_files(host: HostContext) -> ProcessFiles:
    """Return the files that the rank has loaded by the time that NCCL opens a plugin."""
    loads = [load for load in host.view.facts.loads if not load.unknown]
    program = next((load.target for load in loads if load.kind == "program"), None)
    # An extension module that loads no library cannot supply what a plugin needs.
    roots = [
        each.path
        for load in loads
        if load.kind != "program" and any(basename(each.path).startswith("lib") for each in load.libraries)
        for each in load.libraries
        if "/" in each.name or each is load.libraries[0]
    ]
    native = [program] if program and not host.view.facts.python else []
    return ProcessFiles(program, tuple(roots), (*_files_with_nccl(loads), *native))


@per_group
def _launch_size(host: HostContext) -> tuple[int, int]:
    """Return the number of hosts and the number of ranks in the launch."""
    hosts = host.context.hosts_of_launch(host.group.launch)
    return len({each.view.host for each in hosts}), sum(len(each.view.ranks) for each in hosts)
