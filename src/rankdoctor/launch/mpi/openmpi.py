"""Open MPI's `mpirun`, versions 3 to 5."""

import posixpath
import re
from collections import Counter
from fnmatch import fnmatchcase
from itertools import islice

from rankdoctor.launch.grammar import Given
from rankdoctor.launch.launcher import LaunchPoint
from rankdoctor.launch.mpi import mca
from rankdoctor.launch.mpi.base import DaemonStart, MpiLauncher, Starter
from rankdoctor.launch.mpi.hosts import (
    Host,
    cycle_slots,
    host_list,
    merged,
    openmpi_hostfile,
    openmpi_rankfile,
    total_slots,
)
from rankdoctor.launch.mpi.mca import Parameter
from rankdoctor.text.counts import parse_count
from rankdoctor.text.words import Argv, frozen, name_of

ENV_LIST = "mca_base_env_list"
_PROJECTS = {"--mca": "OMPI", "--prtemca": "PRTE", "--pmixmca": "PMIX"}
_PARAMETER_OPTIONS = {
    "--am": "mca_base_param_file_prefix",
    "--default-hostfile": "default_hostfile",
    "--launch-agent": "launch_agent",
    "--map-by": "mapby",
    "--rankfile": "rankfile",
    "--runtime-options": "rtos",
    "--tune": "mca_base_envar_file_prefix",
}
_FILE_LISTS = ("mca_base_param_files", "mca_base_param_file_prefix", "mca_base_envar_file_prefix")
# Without `-np`, these make the number of ranks depend on the hardware.
_SIZING = (
    "--npersocket",
    "--ppr",
    "--cpus-per-proc",
    "--cpu-list",
    "--cpu-set",
    "--max-vm-size",
    "--add-host",
)


class OpenMpi(MpiLauncher):
    family = "openmpi"
    kinds = ("openmpi4", "openmpi5")
    convention = "ompi"
    finds_in_cwd = True
    hang_pattern = "The system limit on number of pipes a process can open was reached"

    @property
    def label(self) -> str:
        if self.is_guessed:
            return super().label
        return f"Open MPI's `{name_of(self.words[0])}`"

    def setting(self, key: str) -> str | None:
        """Return the value of an MCA parameter by its `Parameter.key`, wherever it is set."""
        return next((each.value for each in reversed(self._parameters) if each.key == key), None)

    @property
    def obeys_slurm(self) -> bool:
        """Tell whether a Slurm allocation limits its slots. A script can turn that off, to use a hostfile alone."""
        return self.in_slurm and not any(each.key.startswith("ras") for each in self._parameters)

    def variables(self, branch: int) -> dict[str, str | None]:
        def exported(at: int) -> list[str]:
            named = [each.values[0] for each in self.branches[at].all("-x", "--set-env")]
            # Of two values in one branch, version 4 takes the last and version 5 the first.
            return named[::-1] if self._is_version5 else named

        # Version 5 gives the first branch's variables to all.
        entries = [
            *self._tune_file_exports,
            *self._env_list(),
            *(exported(0) if self._is_version5 else ()),
            *exported(branch),
        ]
        variables: dict[str, str | None] = {}
        for name, equals, value in (entry.partition("=") for entry in entries):
            if self._is_version5 and name.endswith("*"):
                variables |= {own: None for own in self.launcher_env.env if fnmatchcase(own, name)}
            else:
                variables[name] = value if equals else None
        return variables

    def passes(self, branch: int, name: str) -> bool:
        if not self._is_version5:
            return name.startswith(("OMPI_", "PMIX_"))
        asked = [(each.values or ["1"])[0] for each in self.options.all("--fwd-environment")]
        everything = (asked[-1] if asked else self.setting("fwd_environment")) or "0"
        return name.startswith(("OMPI_", "OPAL_")) or everything.lower() not in ("0", "false", "no")

    def directory_option(self, branch: int) -> str | None:
        return self.branches[branch].value("--wdir")

    def directory(self, branch: int) -> str | None:
        temporary = self.branches[branch].has("--set-cwd-to-session-dir", "--preload-binary")
        return None if temporary else super().directory(branch)

    def needs_directory(self, branch: int) -> bool:
        return self.directory_option(branch) is not None

    def hosts(self, branch: int) -> list[Host]:
        skips_local = self.options.has("--nolocal") or "nolocal" in self._mapping
        hosts = [host for host in super().hosts(branch) if not (skips_local and self.is_local(host.name))]
        # Version 4 fills its own host first, wherever that is listed.
        in_order = self._is_version5 or self._rankfile()
        return hosts if in_order else sorted(hosts, key=lambda host: not self.is_local(host.name))

    def drop_reason(self, name: str) -> str | None:
        branches = range(len(self.branches))
        if self.starter != "ssh" or all(self.is_local(host.name) for host in self._daemon_hosts()):
            return None
        if all(name in self.variables(branch) or self.passes(branch, name) for branch in branches):
            return None
        means = f"in `{ENV_LIST}`" if self._needs_list else "with `-x`"
        return f"forwards to other hosts only the variables named {means}"

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        entry = name if value is None else f"{name}={value}"
        others = [each for each in self._env_list() if each.partition("=")[0] != name]
        by_list = self._needs_list or len(others) < len(self._env_list())
        if by_list and self._delimiter in entry:
            return None
        in_list = ["--mca", ENV_LIST, self._delimiter.join([*others, entry])]

        def change(given: Given) -> Argv:
            same = given.option.name == "-x" and given.values[0].partition("=")[0] == name
            listing = by_list and given.option.name == "--mca" and given.values[0] == ENV_LIST
            return [] if same or listing else given.words

        def front(at: int) -> Argv:
            if by_list:
                return in_list if at == 0 else []
            return ["-x", entry] if self.segments[at].program else []

        return self.line.edited(change, front)

    def daemon_start(self, query_output: str) -> DaemonStart:
        by_default = self._is_version5 or (
            "prefix_by_default:yes" in query_output and not self.options.has("--noprefix")
        )
        prefix = self._given_prefix() or (self._prefix() if by_default else None)
        word = self.setting("launch_agent") or ("prted" if self._is_version5 else "orted")
        if not prefix:
            return DaemonStart(word, {})
        in_front = {"LD_LIBRARY_PATH": f"{prefix}/lib"} | ({} if self._is_version5 else {"PATH": f"{prefix}/bin"})
        return DaemonStart(posixpath.join(prefix, "bin", word), in_front)

    def own_program(self) -> str:
        return f"{self._prefix()}/bin/prte" if self._is_version5 else self.launcher_env.executable.path or self.words[0]

    def prefix_query(self) -> Argv | None:
        return (
            None
            if self._is_version5 or self._given_prefix()
            else [f"{self._prefix()}/bin/ompi_info", "-c", "--parsable"]
        )

    @property
    def _is_version5(self) -> bool:
        return self.kind == "openmpi5"

    @property
    def _delimiter(self) -> str:
        return self.setting("mca_base_env_list_delimiter") or ";"

    @property
    def _needs_list(self) -> bool:
        """Return whether variables must go in the list. Version 4 aborts when it has both `-x` and the list."""
        return not self._is_version5 and self.setting(ENV_LIST) is not None

    @property
    def _mapping(self) -> str:
        return (self.setting("mapby") or "").lower()

    def _env_list(self) -> list[str]:
        return [entry for entry in (self.setting(ENV_LIST) or "").split(self._delimiter) if entry]

    def _configure(self, point: LaunchPoint) -> None:
        self._directories = mca.system_directories(self._prefix(), self.launcher_env.env)
        # A file can name further files, which is rare: usually the first request is the only one.
        for _ in range(3):
            self._read_parameters()
            hostfiles = [each.values[0] for each in self.options.all("--hostfile", "--add-hostfile")]
            hostfiles += [*self._default_hostfiles(), *filter(None, [self._rankfile()])]
            self._fetch(point, [*self._parameter_files(), *hostfiles])
        self._read_parameters()
        self.starter = self._choose_starter()
        agent = (self.setting("plm_rsh_agent") or "").partition(":")[0].split() or ["ssh"]
        self.agent = [*agent, *(self.setting("plm_rsh_args") or "").split()]
        self.copies_files = self.options.has("--preload-binary", "--preload-files")
        named = [self._named_hosts(branch) for branch in range(len(self.branches))]
        # A branch that names no hosts may use those of the others.
        shared = merged(host for hosts in named for host in hosts) or self._default_hosts()
        self.named_hosts = [hosts or shared for hosts in named]
        self._neutralize_parameters()

    def _given_parameter(self, given: Given) -> Parameter | None:
        name = given.option.name
        if name in _PROJECTS:
            return Parameter(given.values[0], given.values[1], "command", _PROJECTS[name])
        return Parameter(_PARAMETER_OPTIONS[name], given.values[0], "command") if name in _PARAMETER_OPTIONS else None

    def _read_parameters(self) -> None:
        """Set `_parameters`, in order of rising precedence."""
        inherited = filter(None, (mca.from_variable(*item) for item in self.launcher_env.env.items()))
        self._parameters = [each for each in inherited if self._is_version5 or each.project == "OMPI"]
        self._parameters += filter(None, map(self._given_parameter, self.options.given))
        texts = {
            path: self.launcher_env.texts[path] for path in self._requested_files if path in self.launcher_env.texts
        }
        self._tune_file_exports: list[str] = []
        for _ in range(2):
            read = [path for path in self._parameter_files() if path in texts]
            from_files = [each for path in read for each in mca.from_file(path, texts[path])]
            self._tune_file_exports = [entry for path in read for entry in mca.exports(texts[path])]
            self._parameters = [
                *(each for each in from_files if each.origin == "file"),
                *(each for each in self._parameters if each.origin in ("environment", "command")),
                *(each for each in from_files if each.origin == "override"),
            ]

    def _parameter_files(self) -> list[str]:
        lists = (each.value for each in self._parameters if each.key in _FILE_LISTS)
        named = [path for value in lists for path in re.split("[,:]", value) if path and path != "none"]
        sets = [f"{self._prefix()}/share/openmpi/amca-param-sets/{name}" for name in named if "/" not in name]
        return [*mca.files(self._directories, self._is_version5), *sets, *named]

    def _default_hostfiles(self) -> list[str]:
        if path := self.setting("default_hostfile"):
            return [] if path == "none" else [path]
        return [
            f"{directory}/{'prte' if self._is_version5 else 'openmpi'}-default-hostfile"
            for directory in self._directories
        ]

    def _rankfile(self) -> str | None:
        found = re.match(r"(?i)rankfile\b.*:file=([^:]+)", self.setting("mapby") or "")
        return found[1] if found else self.setting("rankfile")

    def _named_hosts(self, branch: int) -> list[Host]:
        options = self.branches[branch]
        if rankfile := self._rankfile():
            return self._hostfile(rankfile, openmpi_rankfile)
        # `+n1` counts within an allocation, and names no host.
        listed = [host for each in options.all("--host") for host in host_list(each.values[0])]
        if listed:
            return merged(host for host in listed if not host.name.startswith("+"))
        path = options.value("--hostfile")
        return self._hostfile(path, openmpi_hostfile) if path else []

    def _default_hosts(self) -> list[Host]:
        if self.managed:
            return []
        if listed := self.setting("default_dash_host"):
            return merged(host_list(listed))
        asked = self.setting("default_hostfile")
        paths = [path for path in self._default_hostfiles() if asked or path in self.launcher_env.texts]
        return self._hostfile(paths[0], openmpi_hostfile) if paths else []

    def _choose_starter(self) -> Starter:
        choice = self.setting("plm") or "^"
        names = set(choice.lstrip("^").split(","))
        excluding = choice.startswith("^")
        if self.in_slurm:
            return "slurm" if ("slurm" in names) != excluding else "ssh"
        if names == {"isolated"} and not excluding:
            return "fork"
        return "manager" if self.managed and (excluding or not names & {"rsh", "ssh"}) else "ssh"

    def _neutralize_parameters(self) -> None:
        """Unset or override the parameters that the probe's launch must not have, or record that it cannot."""
        for each in self._parameters:
            if each.refused and each.value == self.setting(each.key):
                self.refused.append(each.name)
            elif each.key == "plm_slurm_args" and self.starter == "slurm":
                harmless = self._srun_arguments(each.value)
                if each.origin != "command" and harmless != each.value:
                    self._overrides[each.variable] = harmless
            elif each.dropped and each.origin == "environment":
                self._unset.append(each.variable)
            elif each.dropped and each.origin != "command" and each.value != each.cancelling:
                if each.origin == "override" or each.cancelling is None:
                    self.refused.append(each.name)
                else:
                    self._overrides[each.variable] = each.cancelling
        if not self._is_version5:
            # Version 4 rejects `--name=value`, and dropping the option would hide that.
            dropped = (each.words[0] for each in self.options.given if each.option.probe == "drop")
            self.refused += [word for word in dropped if "=" in word]

    def _probe_options(self, segment: int) -> Argv:
        words: Argv = []
        for given in self.segments[segment].options.given:
            parameter = self._given_parameter(given)
            if given.option.name == "-x":
                parameter = mca.from_variable(given.values[0].partition("=")[0], "1")
            if given.option.probe != "keep" or (parameter and parameter.dropped):
                continue
            if parameter and parameter.key == "plm_slurm_args" and given.option.name != "-x":
                harmless = self._srun_arguments(parameter.value)
                if harmless:
                    words += [*given.words[:-1], harmless]
            elif not (given.option.name == "-x" and parameter and parameter.refused):
                words += given.words
        return frozen(words)

    def _per_host(self) -> int | None:
        found = re.match(r"ppr:(\d+):node", self._mapping)
        flag = "1" if self.options.has("--pernode") else self.options.value("--npernode")
        return parse_count(found[1] if found else flag) or None

    def _size(self, branch: int) -> int | None:
        if size := super()._size(branch):
            return size
        hosts = self.hosts(branch)
        # An allocation's slots, and those of a hostfile, override those of `-H`.
        if len(self.branches) > 1 or self.managed or not hosts:
            return None
        if per_host := self._per_host():
            return per_host * len(hosts)
        plain = self._mapping in ("", "slot", "node") and not self.options.has(*_SIZING)
        both = self.options.has("--host") and self.options.has("--hostfile")
        tuned = any(each.key.startswith(("rmaps", "set_default_slots")) for each in self._parameters)
        return total_slots(hosts) if plain and not both and not tuned else None

    def _place(self) -> list[list[str]]:
        used: Counter[str] = Counter()
        placement: list[list[str]] = []
        per_host = self._per_host()
        for branch in range(len(self.branches)):
            hosts, wanted = self.hosts(branch), self._modelled_size(branch)
            if per_host:
                hosts = [host._replace(slots=per_host) for host in hosts]
                wanted = self._size(branch) or per_host * len(hosts)
            elif self.options.has("--bynode") or self._mapping.startswith("node"):
                depth = max((host.slots or wanted for host in hosts), default=0)
                rounds = (host for at in range(depth) for host in hosts if at < (host.slots or wanted))
                hosts = [host._replace(slots=1) for host in islice(rounds, wanted + used.total())]
            taken = used.copy()
            names: list[str] = []
            for name in cycle_slots(hosts, wanted):
                if len(names) == wanted:
                    break
                taken[name] -= 1
                if taken[name] < 0:
                    names.append(name)
            used.update(names)
            placement.append(names)
        return placement

    def _given_prefix(self) -> str | None:
        """Return the prefix that an option gives, or that follows from calling it by an absolute path."""
        directory = posixpath.dirname(self.words[0])
        if not directory.startswith("/") or self.options.has("--noprefix"):
            return self.options.value("--prefix")
        return self.options.value("--prefix") or (
            posixpath.dirname(directory) if name_of(directory) == "bin" else self._prefix()
        )

    def _prepended_paths(self, branch: int, local: bool) -> dict[str, str]:
        prefix = self._given_prefix()
        if not self._is_version5:
            return {"PATH": f"{prefix}/bin", "LD_LIBRARY_PATH": f"{prefix}/lib"} if prefix else {}
        # Ranks inherit this from version 5's daemons. On other hosts a forwarded path takes its place.
        if not local and "LD_LIBRARY_PATH" in self.variables(branch):
            return {}
        return {"LD_LIBRARY_PATH": f"{prefix or self._prefix()}/lib"}
