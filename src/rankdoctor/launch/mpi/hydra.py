"""Hydra, the `mpiexec` of MPICH and of the MPIs derived from it, Intel's included."""

import posixpath
from itertools import islice

from rankdoctor.launch.grammar import Given, Options, UsageError, joined
from rankdoctor.launch.launcher import LaunchPoint
from rankdoctor.launch.mpi.base import DaemonStart, MpiLauncher, Starter
from rankdoctor.launch.mpi.hosts import Host, cycle_slots, host_list, hydra_hostfile, merged, node_set, total_slots
from rankdoctor.text.counts import parse_count
from rankdoctor.text.words import Argv, frozen, name_of

# Time-outs and debuggers that have no option. The debuggers would wrap the proxies.
_HARMFUL = (
    "MPIEXEC_TIMEOUT",
    "I_MPI_JOB_TIMEOUT",
    "I_MPI_MPIEXEC_TIMEOUT",
    "HYDRA_USE_DDD",
    "HYDRA_USE_STRACE",
    "HYDRA_USE_VALGRIND",
    "HYDRA_BSTRAP_VALGRIND",
    "HYDRA_BSTRAP_XTERM",
    "I_MPI_DEBUG_OUTPUT",
)
_STARTERS: dict[str, Starter] = {
    "ssh": "ssh",
    "rsh": "ssh",
    "slurm": "slurm",
    "srun": "slurm",
    "fork": "fork",
}
_CHOICES = ("none", "list", "all")


class Hydra(MpiLauncher):
    family = "mpich"
    kinds = ("mpich", "intelmpi")
    convention = "pmi"
    finds_in_cwd = False
    # MPICH's launcher waits forever for a proxy that has not started.
    hang_pattern = (
        r"hydra_pmi_proxy: (No such file|Permission denied|error while loading|symbol lookup|.*not found)"
        r"|ssh: (connect to host|Could not resolve)|Host key verification failed|: Permission denied \("
        r"|unable to connect to server \S+ at port"
    )

    @property
    def label(self) -> str:
        if self.is_guessed:
            return super().label
        return f"{'Intel MPI' if self._is_intel else 'MPICH'}'s `{name_of(self.words[0])}`"

    def variables(self, branch: int) -> dict[str, str | None]:
        choice = self._forwarding_option(branch)
        listed = choice.values[0].split(",") if choice and choice.values else []
        settings = [*self.options.all("-genv"), *self.branches[branch].all("-env")]
        return {**dict.fromkeys(listed), **dict(map(_setting, settings))}

    def passes(self, branch: int, name: str) -> bool:
        return self._withheld_by(branch, name) is None

    def directory_option(self, branch: int) -> str | None:
        # Intel MPI uses the first branch's directory for the others too.
        shared = self.options.value("-gwdir") or (self._is_intel and self.segments[0].options.value("-wdir"))
        return self.branches[branch].value("-wdir") or shared or None

    def needs_directory(self, branch: int) -> bool:
        return not self._is_intel

    def hosts(self, branch: int) -> list[Host]:
        skips_local = self.options.has("-nolocal", "-skip-launch-node")
        hosts = [host for host in super().hosts(branch) if not (skips_local and self.is_local(host.name))]
        per_host = 1 if self.options.has("-rr") else parse_count(self._value("-ppn")) or None
        return [host._replace(slots=per_host) for host in hosts] if per_host else hosts

    def drop_reason(self, name: str) -> str | None:
        if self.starter != "ssh" or all(self.is_local(host.name) for host in self._daemon_hosts()):
            return None
        branches = [branch for branch in range(len(self.branches)) if name not in self.variables(branch)]
        means = next(filter(None, (self._withheld_by(branch, name) for branch in branches)), None)
        return means and f"is told by `{means}` not to forward it to ranks on other hosts"

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        def change(given: Given) -> Argv:
            option = given.option.name
            if option in ("-genv", "-env"):
                return [] if _setting(given)[0] == name else given.words
            if value is None and option.endswith("envnone"):
                return [option.replace("none", "list"), name]
            if value is None and option.endswith(("envlist", "envexcl")):
                names = [each for each in given.values[0].split(",") if each != name]
                if option.endswith("list"):
                    names.append(name)
                return [option, ",".join(names)] if names else []
            return given.words

        if value is not None:
            front = ["-genv", name, value]
        else:
            chosen = self.options.has(*(f"-genv{choice}" for choice in _CHOICES))
            front = ["-genvlist", name] if self._env_forwards_nothing and not chosen else []
        command = self.line.edited(change, lambda at: front if at == 0 else [])
        return None if command == self.words else command

    def daemon_start(self, query_output: str) -> DaemonStart:
        # It uses the directory that it was called from, without following links.
        directory = posixpath.dirname(self.own_program() if self._is_intel else self.launcher_env.executable.path or "")
        return DaemonStart(posixpath.join(directory, "hydra_pmi_proxy"), {})

    def own_program(self) -> str:
        path = self.launcher_env.executable.real_path or self.words[0]
        return posixpath.join(posixpath.dirname(path), "mpiexec.hydra") if self._is_intel else path

    @property
    def _is_intel(self) -> bool:
        return self.kind == "intelmpi"

    @property
    def _env_forwards_nothing(self) -> bool:
        return not self._is_intel and self.launcher_env.env.get("HYDRA_ENV", "all") != "all"

    def _forwarding_option(self, branch: int) -> Given | None:
        """Return the option that selects which of its own variables the branch gets."""
        own = self.branches[branch].all(*(f"-env{choice}" for choice in _CHOICES))
        return next(reversed(own or self.options.all(*(f"-genv{choice}" for choice in _CHOICES))), None)

    def _withheld_by(self, branch: int, name: str) -> str | None:
        """Return the option or variable that keeps `name` from reaching the branch."""
        for each in [*self.options.all("-genvexcl"), *self.branches[branch].all("-envexcl")]:
            if name in each.values[0].split(","):
                return each.option.name
        if choice := self._forwarding_option(branch):
            return None if choice.option.name.endswith("all") else choice.option.name
        return "HYDRA_ENV" if self._env_forwards_nothing else None

    def _value(self, name: str) -> str | None:
        """Return an option's value, or else that of its equivalent variable."""
        twins = (twin for each in self.grammar.options if each.name == name for twin in each.twins.split())
        return self.options.value(name) or next(filter(None, map(self.launcher_env.env.get, twins)), None)

    def _configure(self, point: LaunchPoint) -> None:
        env = self.launcher_env.env
        self._fetch(point, [*self._config_files(), *self._hostfiles()])
        self._defaults = self._read_defaults()
        self._fetch(point, self._hostfiles())
        self._unset += [name for name in _HARMFUL if name in env]

        launcher = self._value("-launcher")
        automatic: Starter = "slurm" if self.in_slurm else "manager" if self.managed else "ssh"
        self.starter = _STARTERS.get(launcher, "manager") if launcher else automatic
        if launcher in ("manual", "persist"):
            self.refused.append(f"-launcher {launcher}")
        variable = "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS" if self._is_intel else "HYDRA_LAUNCHER_EXTRA_ARGS"
        extra = self.options.value("-bootstrap-exec-args") or env.get(variable, "")
        self.agent = [
            self._value("-launcher-exec") or ("rsh" if launcher == "rsh" else "ssh"),
            *extra.split(),
        ]
        if self.starter == "slurm":
            self._srun_arguments(extra)
            if variable in env and (harmless := self._srun_arguments(env[variable])) != env[variable]:
                self._overrides[variable] = harmless

        shared = self._shared_hosts()
        own = (options.value("-host") if self._is_intel else None for options in self.branches)
        self.named_hosts = [host_list(name, None) if name else shared for name in own]

    def _config_files(self) -> list[str]:
        """Return the files of default options. MPICH reads the first that it finds, and Intel MPI reads all."""
        if self._is_intel:
            root = self.launcher_env.env.get("I_MPI_ROOT") or self._prefix()
            paths = [f"{root}/intel64/etc/mpiexec.conf", f"{root}/etc/mpiexec.conf", "~/.mpiexec.conf"]
            return [] if self.options.has("-noconf") else [*paths, "mpiexec.conf"]
        prefix = self._prefix()
        system = f"{'' if prefix == '/usr' else prefix}/etc/mpiexec.hydra.conf"
        return [*filter(None, [self.launcher_env.env.get("HYDRA_CONFIG_FILE")]), "~/.mpiexec.hydra.conf", system]

    def _read_defaults(self) -> Argv:
        """Merge the config files' options into its own.

        If the probe's launch must not read the files, return the harmless options that replace them.
        """
        paths = [path for path in self._config_files() if path in self.launcher_env.texts]
        parts: list[Options] = []
        for path in paths if self._is_intel else paths[:1]:
            lines = self.launcher_env.texts[path].split("\n")
            try:
                parts.append(self.grammar.read([word for line in lines for word in line.partition("#")[0].split()]))
            except UsageError:
                self.refused.append(path)
                continue
            if parts[-1].rest or parts[-1].unknown:
                self.refused.append(path)
        from_files = joined(parts)
        repeated = [each.option.name for each in self.options.given if each.option.values != "setting"]
        self.options = joined([from_files, self.options])
        if not any(map(self._is_harmful, from_files.given)):
            return []
        if not self._is_intel:
            self._overrides["HYDRA_CONFIG_FILE"] = "/dev/null"
        kept = (each for each in from_files.given if not self._is_harmful(each) and each.option.name not in repeated)
        words = [word for each in kept for word in each.words]
        return ["-noconf", *words] if self._is_intel else words

    def _hostfiles(self) -> list[str]:
        paths = (self.options.value("-machinefile"), self._value("-hostfile"))
        return [path for path in paths if path and path != "HYDRA_USE_LOCALHOST"]

    def _shared_hosts(self) -> list[Host]:
        listed = self.options.value("-hosts")
        if not self._is_intel:
            files = [] if listed else self._hostfiles()
            return self._hostfile(files[0], hydra_hostfile) if files else host_list(listed or "")
        if path := self.options.value("-machinefile"):
            return self._hostfile(path, hydra_hostfile)
        # Anywhere else Intel MPI reads only the names, and fills each host's cores.
        if listed or not self._hostfiles():
            hosts = host_list(listed or "") or [Host(name) for name in node_set(self._value("-hosts-group") or "")]
        else:
            hosts = self._hostfile(self._hostfiles()[0], hydra_hostfile)
        return merged(host._replace(slots=None) for host in hosts)

    def _is_harmful(self, given: Given) -> bool:
        if given.option.values != "setting":
            return given.option.probe != "keep"
        name, value = _setting(given)
        return name in _HARMFUL or bool(self.grammar.harmful_twins({name: value}))

    def _probe_options(self, segment: int) -> Argv:
        words = self._defaults.copy() if segment == 0 else []
        for given in self.segments[segment].options.given:
            if given.option.name == "-bootstrap-exec-args" and self.starter == "slurm":
                harmless = self._srun_arguments(given.values[0])
                if harmless:
                    words += [given.option.name, harmless]
            elif not self._is_harmful(given):
                words += given.words
        return frozen(words)

    def _size(self, branch: int) -> int | None:
        if size := super()._size(branch):
            return size
        certain = len(self.branches) == 1 and not self.managed and not self.options.has("-rankmap")
        if certain and not self._is_intel and not self.named_hosts[0] and not self.bad_hostfiles:
            return parse_count(self._value("-ppn")) or 1
        return total_slots(self.hosts(branch)) if certain else None

    def _place(self) -> list[list[str]]:
        # The branches continue one cycle through the hosts, unless they have hosts of their own.
        wanted = [self._modelled_size(branch) for branch in range(len(self.branches))]
        hosts = [tuple(self.hosts(branch)) for branch in range(len(self.branches))]
        rounds = {each: cycle_slots(each, sum(wanted)) for each in hosts}
        return [list(islice(rounds[each], count)) for each, count in zip(hosts, wanted, strict=True)]

    def _daemon_hosts(self) -> list[Host]:
        """Return only the hosts that get a rank."""
        used = {rank.host for ranks in self.ranks for rank in ranks}
        return [host for host in super()._daemon_hosts() if host.name in used]


def _setting(given: Given) -> tuple[str, str]:
    name, equals, value = given.values[0].partition("=")
    return name, value if equals else given.values[1]
