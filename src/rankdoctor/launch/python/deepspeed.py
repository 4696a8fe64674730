"""`deepspeed`: on this host, over pdsh's ssh, or through the `mpirun` or `srun` that it would start."""

import re
import shlex
from itertools import accumulate

from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.launcher import LaunchPoint, Login, Program, run_with_env
from rankdoctor.launch.python import deepspeed_hosts as hosts
from rankdoctor.launch.python import queries, stand_in
from rankdoctor.launch.python.base import PythonLauncher, module_run, split
from rankdoctor.launch.python.delegation import Delegation
from rankdoctor.launch.python.stand_in import MOST_RANKS, Node, Value
from rankdoctor.model.launcher_env import Executable, LauncherEnv
from rankdoctor.text.counts import parse_count
from rankdoctor.text.words import Argv, frozen, name_of

_PREFIXES = ("MLFLOW", "MV2", "PYTHON", "UCX")
_SOURCE_PATTERNS = r"EXPORT_ENVS = .*NCCL|processed_args"
"""Patterns in deepspeed's source that show that it forwards NCCL_* even with no GPU, and quotes as `quote_for_pdsh`
expects.
"""
_HYDRA_RANKS = ["sh", "-c", 'export RANK=$PMI_RANK LOCAL_RANK=$MPI_LOCALRANKID; exec "$@"', "sh"]
_EXPORT = re.compile(r"export (\w+)=('[^']*'|[\w@%+=:,./-]*);\s*")
_RANKS = "RANK=$((rd_first + rd_at)) LOCAL_RANK=$(((rd_first + rd_at) % rd_count))"


class Deepspeed(PythonLauncher):
    """Without `--master_addr`, the model uses the first host's name where deepspeed would run `hostname -I`."""

    names = ("deepspeed", "ds")
    chooses_hosts = True
    convention: str | None = "deepspeed"

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        return super().claims(words, executable) or module_run(words)[0] == "deepspeed.launcher.runner"

    def __init__(self, words: Argv, point: LaunchPoint, accelerate_env: dict[str, str] | None = None) -> None:
        """Parse the command. `accelerate_env` is what `accelerate` adds to `.deepspeed_env`, beside its environment."""
        super().__init__(words, point)
        self.read("deepspeed", point)
        self._accelerate_env = accelerate_env
        self._hostfile = str(self.options.value("--hostfile") or "/job/hostfile")
        self._slots: hosts.Slots = {"localhost": [0]}
        self._master = "127.0.0.1"
        self._logins: list[Login] = []
        self._delegation: Delegation | None = None
        self._extra: dict[str, str] = {}
        """The variables that `--launcher_args` exports."""
        self._pdsh = False
        given = stand_in.value_of(self.options, "--node_rank")
        self.node_rank = given if given and self.options.has("--no_ssh") else Value("0")
        self._inspected = self._inspect(point)

        self.run_script(words[0], module=self.options.has("--module"), no_python=self._no_python)
        self.appended_options = () if self.options.has("--no_local_rank") else ("--local_rank",)
        if (
            self._no_python
            and self.appended_options
            and re.match(r"python|(ba)?sh$|env$", name_of(self.options.rest[0]))
        ):
            self.refuse(f"`--local_rank` would be given to `{self.options.rest[0]}` itself")
        try:
            self._plan()
        except hosts.Refused as why:
            self.refuse(str(why))

    @property
    def _no_python(self) -> bool:
        return self.options.has("--no_python")

    @property
    def _env_files(self) -> list[str]:
        name = self.env.get("DS_ENV_FILE", ".deepspeed_env")
        return [name] if name.startswith("/") else [f"~/{name}", f"./{name}"]

    @property
    def _venv(self) -> str:
        """Return the file whose presence shows that `--venv_script` activates a virtual environment."""
        script = self.options.value("--venv_script") or ""
        return script.removesuffix("bin/activate") + "pyvenv.cfg" if script.endswith("bin/activate") else ""

    def _inspect(self, point: LaunchPoint) -> LauncherEnv | None:
        files = [self._hostfile, *self._env_files, *filter(None, [self._venv])]
        source = queries.search(self.python, "deepspeed/launcher/*runner.py", _SOURCE_PATTERNS)
        return point.inspect("pdsh", files, [queries.GPUS, source]) if self.launcher_env else None

    def _plan(self) -> None:
        if self._inspected is None:
            self.modelled = self.modelled or "its hostfile could not be looked for"
            return
        if self._hostfile not in self._inspected.texts:
            if (parse_count(self.options.value("--num_nodes")) or 0) > 1:
                raise hosts.Refused(f"`--num_nodes` needs a hostfile, and `{self._hostfile}` is not there")
            pool = {
                "localhost": hosts.slots(queries.gpus(self._inspected) or parse_count(self.env.get("LOCAL_SIZE")) or 1)
            }
            self._slots = hosts.choose(pool, self.options, self.env.get("CUDA_VISIBLE_DEVICES", ""))
            if not self.options.has("--force_multi"):
                return
        else:
            pool = hosts.read_hostfile(self._inspected.texts[self._hostfile])
            self._slots = hosts.choose(pool, self.options)
            hosts.require_slots(pool, self.options)
            self._master = self.options.value("--master_addr") or next(iter(self._slots)).rpartition("@")[2]
        if self.options.has("--no_ssh"):
            if not self.options.has("--node_rank"):
                raise hosts.Refused("`--no_ssh` needs `--node_rank`")
        elif (len(self._slots) > 1 or self.options.has("--force_multi")) and not self.modelled:
            self._plan_remote(self._inspected, (self.options.value("--launcher") or "pdsh").lower())

    def _plan_remote(self, inspected: LauncherEnv, launcher: str) -> None:
        self._file_settings = hosts.read_settings(inspected.texts.get(name, "") for name in self._env_files)
        self._pythonpath = ":".join([inspected.cwd, *filter(None, [self.env.get("PYTHONPATH")])])
        # Only its CUDA accelerator forwards NCCL_*, so they are lost from a login node with no GPU.
        cuda = (
            queries.gpus(inspected) or self.env.get("DS_ACCELERATOR") == "cuda" or "NCCL" in queries.printed(inspected)
        )
        self._prefixes = ("NCCL", *_PREFIXES) if cuda else _PREFIXES
        everything = self._accelerate_env is not None
        self._forwarded = [
            name
            for name, value in {**self.env, **(self._accelerate_env or {}), "PYTHONPATH": inspected.cwd}.items()
            if name.startswith(self._prefixes) or (everything and re.fullmatch(r"[^;\n<> ]+", value))
        ]
        if launcher == "pdsh":
            self._plan_pdsh(inspected)
        else:
            self._delegate(launcher)

    def _plan_pdsh(self, inspected: LauncherEnv) -> None:
        if inspected.executable.kind in ("absent", "denied"):
            raise hosts.Refused("it needs `pdsh` to reach other hosts, and none is on its PATH")
        pdsh = grammar("pdsh").read(split(self.options.value("--launcher_args")))
        text = " ".join(pdsh.rest)
        if pdsh.unknown or _EXPORT.sub("", text):
            self.modelled = "its `--launcher_args` cannot be modelled"
            return
        if self.options.has("--venv_script") and self._venv not in inspected.texts:
            self.modelled = "its `--venv_script` is not known to be harmless"
            return
        self._extra = {name: value.strip("'") for name, value in _EXPORT.findall(text)}
        self.sets = [*self._extra, *self._file_settings]
        own = split(f"{self.env.get('PDSH_SSH_ARGS', '')} {self.env.get('PDSH_SSH_ARGS_APPEND', '')}")
        options = grammar("ssh").read([word for word in own if not re.fullmatch(r"%h|-l%u|-2", word)]).kept()
        for flag, value in (("-p", self.options.value("--ssh_port")), ("-l", pdsh.value("-l"))):
            if value:
                options += [flag, value]
        self._logins = [stand_in.login(host, options) for host in self._slots]
        self._pdsh = self.is_remote = True
        self.workdir = inspected.cwd

        # The other hosts need the same interpreter at the same path, but not the `deepspeed` script.
        arrived = [self._as_received(word) for word in self.options.rest]
        program = self.inner[0]
        if isinstance(program, Program):
            program.runner, program.words = self.python, [*program.words[: -len(arrived)], *arrived]
        else:
            self.inner = [arrived]

    @property
    def _quotes_known(self) -> bool:
        return "processed_args" in queries.printed(self._inspected)

    def _as_received(self, word: str) -> str:
        arrived = hosts.as_received(word) if self._quotes_known else word
        return word if arrived == word else arrived

    def _delegate(self, launcher: str) -> None:
        counts = [len(devices) for devices in self._slots.values()]
        total, each, names = str(sum(counts)), str(counts[0]), ",".join(self._slots)
        extra = split(self.options.value("--launcher_args"))
        if launcher != "slurm" and self.options.has("--include", "--exclude", "--num_nodes", "--num_gpus"):
            raise hosts.Refused(f"its `{launcher}` launcher cannot leave out hosts or devices")
        settings = {"PYTHONPATH": self._pythonpath, **self._file_settings}
        command = self.explicit_command([], [self.python, "-u"])
        if launcher == "openmpi":
            settings = {"UCX_TLS": self.env.get("UCX_TLS", "tcp"), **settings}
            head = ["mpirun", "-n", total, "-hostfile", self._hostfile, "--mca", "btl", "^openib"]
            if "btl_tcp_if_include" not in extra:
                head += ["--mca", "btl_tcp_if_include", "eth0"]
            head += extra
            head += [word for name in dict.fromkeys([*self._forwarded, *settings]) for word in ("-x", name)]
        elif launcher == "slurm":
            head = ["srun", "-n", total, *extra]
            if self.options.has("--include", "--exclude"):
                head += ["--nodelist", names]
            if self.options.has("--include", "--exclude", "--num_nodes"):
                head += ["--nodes", str(len(counts))]
            if self.options.has("--num_gpus"):
                head += ["--gpus-per-node", each]
            head.append("--export=ALL")
        elif launcher in ("mpich", "impi", "mvapich"):
            if len(set(counts)) > 1:
                raise hosts.Refused(f"its `{launcher}` launcher needs the same number of slots on every host")
            head = ["mpirun", "-n", total, "-ppn", each, *extra, "-hosts", names]
            if launcher != "mvapich":
                settings |= {**self._rendezvous, "WORLD_SIZE": total, "LOCAL_SIZE": each}
                command = [*_HYDRA_RANKS, *command]
        else:
            raise hosts.Refused(f"it has no launcher called `{launcher}`")
        self._delegation = Delegation(head, command, stand_in.without_secrets(settings))
        self.inner, self.convention, self.appended_options = [self._delegation.words], None, ()
        self.sets = list(settings)

    @property
    def _rendezvous(self) -> dict[str, str]:
        return {"MASTER_ADDR": self._master, "MASTER_PORT": self.options.value("--master_port") or "29500"}

    def counts_gpus(self) -> bool:
        return not (self.is_remote or self.options.has("--num_gpus", "--include", "--hostfile"))

    def probe(self, branch: int, inner: Argv) -> Argv:
        if self._delegation:
            return run_with_env((), inner, **self._delegation.settings)
        firsts = list(accumulate(map(len, self._slots.values()), initial=0))
        setups = [
            f"rd_node={node}; rd_first={firsts[node]}; rd_count={len(devices)}; "
            f"export CUDA_VISIBLE_DEVICES={','.join(map(str, devices))};"
            for node, devices in enumerate(self._slots.values())
        ]
        script = stand_in.exports({**self._rendezvous, "WORLD_SIZE": str(firsts[-1])})
        script += f"export CROSS_RANK=$rd_node CROSS_SIZE={len(setups)} LOCAL_SIZE=$rd_count; "
        script += stand_in.each_rank(_RANKS)
        if self._pdsh:
            nodes = [Node(*pair) for pair in zip(setups, self._logins, strict=True)]
            launch = stand_in.fan_out(nodes, self._forwarded, self._remote_setup(), script, inner)
            return run_with_env((), launch, PYTHONPATH=self._pythonpath)
        choice = "".join(f"{node}) {setup}; " for node, setup in enumerate(setups))
        # The default is for a rank that came from a substitution which was not run.
        script = f"{stand_in.as_integer('node', '0')}case $rd_node in {choice}*) {setups[0]}; esac; {script}"
        return stand_in.command(script, {"node": self.node_rank}, inner)

    def _remote_setup(self) -> str:
        text = stand_in.exports(self._extra)
        if self._venv:
            text += f"[ -f {shlex.quote(self._venv)} ] && . {shlex.quote(self._venv[:-10] + 'bin/activate')}; "
        text += "rd_carry; "
        ours = [name for name in self._file_settings if self._accelerate_env is None or name not in self._forwarded]
        text += "".join(hosts.export(name, self._file_settings[name]) for name in ours)
        # csh has no `export`: it prints an error for each, and continues.
        return f"case $SHELL in *csh) ;; *) {text}esac; cd {shlex.quote(self.workdir or '.')}"

    def count(self, branch: int) -> int | None:
        counts = [min(len(devices), MOST_RANKS) for devices in self._slots.values()]
        if self._delegation:
            return 1
        if self._pdsh:
            return sum(counts)
        return counts[0] if len(set(counts)) == 1 else None

    def logins(self) -> list[Login]:
        return self._logins

    def drop_reason(self, name: str) -> str | None:
        if not self._pdsh or name in (*self._forwarded, *self._file_settings, *self._extra):
            return None
        starts = ", ".join(f"`{prefix}*`" for prefix in self._prefixes)
        reason = f"forwards only {starts} and the lines of `.deepspeed_env` to other hosts"
        if name.startswith("NCCL"):
            reason += "; it adds `NCCL*` only where it sees a GPU itself"
        return reason

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        # pdsh takes what follows its options as the start of the remote command. Unlike a prefix, this also
        # reaches deepspeed's own process on each host, which imports torch before any rank does.
        if not self._pdsh or name in (*self._forwarded, *self._file_settings):
            return None
        value = self.env.get(name) if value is None else value
        if value is None or re.search(r"['\"\\%\n]", value):
            return None
        own = grammar("pdsh").read(split(self.options.value("--launcher_args"))).own
        lines = [f"export {key}={shlex.quote(each)};" for key, each in {**self._extra, name: value}.items()]
        text = " ".join([*map(shlex.quote, own), *(f'"{line}"' if "'" in line else line for line in lines)])
        return self.with_options([f"--launcher_args={text}"], ["--launcher_args"])

    def with_rank_variables(self, names: set[str]) -> list[Argv]:
        return [self.with_options(["--no_local_rank"])] if names.intersection(self.appended_options) else []

    def rebuild(self, inner: list[Argv]) -> Argv:
        if self._delegation is None:
            before = dict(zip(self.children[0].words[::-1], self.options.rest[::-1], strict=False))
            words = [before.get(word) or hosts.quote_for_pdsh(word) for word in inner[0]] if self._pdsh else inner[0]
            return super().rebuild([words])
        match self._delegation.changes(inner[0]):
            case (added, command) if command == self._delegation.command:
                extra = shlex.join([*split(self.options.value("--launcher_args")), *frozen(added)])
                return self.with_options([f"--launcher_args={extra}"], ["--launcher_args"])
        return self._delegation.direct(inner[0])

    def rank_command(self, prefix: Argv, option: str | None) -> Argv | None:
        """Return the program to give it with `--no_python`, so that each rank runs the script behind `prefix`."""
        if self._delegation:
            return None
        if not self._pdsh:
            return self.explicit_command(prefix, [self.short_python(self.python), "-u"], option)
        words = self.explicit_command(prefix, [self.python, "-u"], option)
        new = len(words) - len(self.options.rest) + (option is not None)
        protected = [hosts.quote_for_pdsh(word) for word in words[:new]]
        return [*protected, *words[new:]] if self._quotes_known or protected == words[:new] else None

    def with_explicit_command(self, prefix: Argv, option: str | None) -> Argv | None:
        command = self.rank_command(prefix, option)
        add = [] if self._no_python else ["--no_python"]
        if self.appended_options:
            add.append("--no_local_rank")
        return command and self.with_options(add, ["--module"], command)
