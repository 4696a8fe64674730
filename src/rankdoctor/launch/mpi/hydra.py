"""Hydra, the `mpiexec` of MPICH and of the MPIs derived from it, Intel's included."""

import posixpath
from itertools import islice

from rankdoctor.launch.grammar import Given, Options, UsageError, joined
from rankdoctor.launch.launcher import LaunchPoint
from rankdoctor.launch.mpi.base import DaemonStart, MpiLauncher, Starter
from rankdoctor.launch.mpi.hosts import Host, host_list, hydra_hostfile, merged, node_set, total_slots, turns
from rankdoctor.text.counts import parse_count
from rankdoctor.text.words import Argv, frozen, name_of

# Time-outs and debuggers that have no option. The debuggers go in front of the proxies.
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
    # MPICH's waits for ever for a proxy that has not started.
    hang_pattern = (
        r"hydra_pmi_proxy: (No such file|Permission denied|error while loading|symbol lookup|.*not found)"
        r"|ssh: (connect to host|Could not resolve)|Host key verification failed|: Permission denied \("
        r"|unable to connect to server \S+ at port"
    )

    @property
    def label(self) -> str:
        if self.is_guessed:
            return super().label
        return f"{'Intel MPI' if self._intel else 'MPICH'}'s `{name_of(self.words[0])}`"

    def variables(self, branch: int) -> dict[str, str | None]:
        choice = self._choice(branch)
        listed = choice.values[0].split(",") if choice and choice.values else []
        settings = [*self.options.all("-genv"), *self.branches[branch].all("-env")]
        return {**dict.fromkeys(listed), **dict(map(_setting, settings))}

    def passes(self, branch: int, name: str) -> bool:
        return self._withholding(branch, name) is None

    def directory_option(self, branch: int) -> str | None:
        # Intel MPI takes the first branch's directory for the others too.
        shared = self.options.value("-gwdir") or (self._intel and self.segments[0].options.value("-wdir"))
        return self.branches[branch].value("-wdir") or shared or None

    def needs_directory(self, branch: int) -> bool:
        return not self._intel

    def hosts(self, branch: int) -> list[Host]:
        away = self.options.has("-nolocal", "-skip-launch-node")
        hosts = [host for host in super().hosts(branch) if not (away and self.is_local(host.name))]
        per_host = 1 if self.options.has("-rr") else parse_count(self._value("-ppn")) or None
        return [host._replace(slots=per_host) for host in hosts] if per_host else hosts

    def drop_reason(self, name: str) -> str | None:
        if self.starter != "ssh" or all(self.is_local(host.name) for host in self._reached()):
            return None
        branches = [branch for branch in range(len(self.branches)) if name not in self.variables(branch)]
        means = next(filter(None, (self._withholding(branch, name) for branch in branches)), None)
        return means and f"is told by `{means}` not to give it to ranks on other hosts"

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        def change(given: Given) -> Argv:
            option = given.option.name
            if option in ("-genv", "-env"):
                return [] if _setting(given)[0] == name else given.words
            if value is None and option.endswith("envnone"):
                return [option.replace("none", "list"), name]
            if value is None and option.endswith(("envlist", "envexcl")):
                names = [each for each in given.values[0].split(",") if each != name]
                names += [name] * option.endswith("list")
                return [option, ",".join(names)] if names else []
            return given.words

        if value is not None:
            front = ["-genv", name, value]
        else:
            chosen = self.options.has(*(f"-genv{choice}" for choice in _CHOICES))
            front = ["-genvlist", name] if self._told_none and not chosen else []
        command = self.line.edited(change, lambda at: front if at == 0 else [])
        return None if command == self.words else command

    def daemon_start(self, said: str) -> DaemonStart:
        # It takes the directory that it was called from, without following links.
        directory = posixpath.dirname(self.own_program() if self._intel else self.launcher_env.executable.path or "")
        return DaemonStart(posixpath.join(directory, "hydra_pmi_proxy"), {})

    def own_program(self) -> str:
        path = self.launcher_env.executable.real_path or self.words[0]
        return posixpath.join(posixpath.dirname(path), "mpiexec.hydra") if self._intel else path

    @property
    def _intel(self) -> bool:
        return self.kind == "intelmpi"

    @property
    def _told_none(self) -> bool:
        return not self._intel and self.launcher_env.env.get("HYDRA_ENV", "all") != "all"

    def _choice(self, branch: int) -> Given | None:
        """The option that says which of its own variables the branch gets."""
        own = self.branches[branch].all(*(f"-env{choice}" for choice in _CHOICES))
        return next(reversed(own or self.options.all(*(f"-genv{choice}" for choice in _CHOICES))), None)

    def _withholding(self, branch: int, name: str) -> str | None:
        """The option or variable that keeps `name` from the branch."""
        for each in [*self.options.all("-genvexcl"), *self.branches[branch].all("-envexcl")]:
            if name in each.values[0].split(","):
                return each.option.name
        if choice := self._choice(branch):
            return None if choice.option.name.endswith("all") else choice.option.name
        return "HYDRA_ENV" if self._told_none else None

    def _value(self, name: str) -> str | None:
        """An option's value, or that of its twin in the environment."""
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
        variable = "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS" if self._intel else "HYDRA_LAUNCHER_EXTRA_ARGS"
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
        own = (options.value("-host") if self._intel else None for options in self.branches)
        self.named_hosts = [host_list(name, None) if name else shared for name in own]

    def _config_files(self) -> list[str]:
        """The files of default options. MPICH reads the first that it finds, and Intel MPI all."""
        if self._intel:
            root = self.launcher_env.env.get("I_MPI_ROOT") or self._prefix()
            paths = [f"{root}/intel64/etc/mpiexec.conf", f"{root}/etc/mpiexec.conf", "~/.mpiexec.conf"]
            return [] if self.options.has("-noconf") else [*paths, "mpiexec.conf"]
        prefix = self._prefix()
        system = f"{'' if prefix == '/usr' else prefix}/etc/mpiexec.hydra.conf"
        return [*filter(None, [self.launcher_env.env.get("HYDRA_CONFIG_FILE")]), "~/.mpiexec.hydra.conf", system]

    def _read_defaults(self) -> Argv:
        """Take in the files' options. If they must go unread, return the words that make up for them."""
        paths = [path for path in self._config_files() if path in self.launcher_env.texts]
        parts: list[Options] = []
        for path in paths if self._intel else paths[:1]:
            lines = self.launcher_env.texts[path].split("\n")
            try:
                parts.append(self.grammar.read([word for line in lines for word in line.partition("#")[0].split()]))
            except UsageError:
                self.refused.append(path)
                continue
            if parts[-1].rest or parts[-1].unknown:
                self.refused.append(path)
        filed = joined(parts)
        repeated = [each.option.name for each in self.options.given if each.option.values != "setting"]
        self.options = joined([filed, self.options])
        if not any(map(self._harmful, filed.given)):
            return []
        if not self._intel:
            self._overrides["HYDRA_CONFIG_FILE"] = "/dev/null"
        kept = (each for each in filed.given if not self._harmful(each) and each.option.name not in repeated)
        return [*["-noconf"] * self._intel, *(word for each in kept for word in each.words)]

    def _hostfiles(self) -> list[str]:
        paths = (self.options.value("-machinefile"), self._value("-hostfile"))
        return [path for path in paths if path and path != "HYDRA_USE_LOCALHOST"]

    def _shared_hosts(self) -> list[Host]:
        listed = self.options.value("-hosts")
        if not self._intel:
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

    def _harmful(self, given: Given) -> bool:
        if given.option.values != "setting":
            return given.option.probe != "keep"
        name, value = _setting(given)
        return name in _HARMFUL or bool(self.grammar.harmful_twins({name: value}))

    def _kept(self, segment: int) -> Argv:
        words = self._defaults.copy() if segment == 0 else []
        for given in self.segments[segment].options.given:
            if given.option.name == "-bootstrap-exec-args" and self.starter == "slurm":
                harmless = self._srun_arguments(given.values[0])
                words += [given.option.name, harmless] if harmless else []
            elif not self._harmful(given):
                words += given.words
        return frozen(words)

    def _size(self, branch: int) -> int | None:
        if size := super()._size(branch):
            return size
        certain = len(self.branches) == 1 and not self.managed and not self.options.has("-rankmap")
        if certain and not self._intel and not self.named_hosts[0] and not self.bad_hostfiles:
            return parse_count(self._value("-ppn")) or 1
        return total_slots(self.hosts(branch)) if certain else None

    def _place(self) -> list[list[str]]:
        # The branches take their turns in one round of the hosts, unless they have hosts of their own.
        wanted = [self._wanted(branch) for branch in range(len(self.branches))]
        hosts = [tuple(self.hosts(branch)) for branch in range(len(self.branches))]
        rounds = {each: turns(each, sum(wanted)) for each in hosts}
        return [list(islice(rounds[each], count)) for each, count in zip(hosts, wanted, strict=True)]

    def _reached(self) -> list[Host]:
        """Only hosts that get a rank."""
        used = {rank.host for ranks in self.ranks for rank in ranks}
        return [host for host in super()._reached() if host.name in used]


def _setting(given: Given) -> tuple[str, str]:
    name, equals, value = given.values[0].partition("=")
    return name, value if equals else given.values[1]
