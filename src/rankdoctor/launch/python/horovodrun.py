"""`horovodrun`: with Gloo over its own ssh, or through the `mpirun` that it would start.

It finds the interfaces that all hosts share by starting servers on them. A check does not, so where the
command names none, they and the address of its rendezvous are unknown. Options that only tune Horovod are not
modelled.
"""

import re
import shlex

from rankdoctor.launch.launcher import LaunchPoint, Login, run_with_env
from rankdoctor.launch.python import queries, stand_in
from rankdoctor.launch.python.base import PythonLauncher, module_run, split
from rankdoctor.launch.python.delegation import Delegation
from rankdoctor.launch.python.stand_in import MOST_RANKS, Node
from rankdoctor.model.launcher_env import UNKNOWN, Executable, LauncherEnv
from rankdoctor.text.counts import parse_count
from rankdoctor.text.words import Argv, frozen

_NOT_FORWARDED = re.compile(r"BASH_FUNC_|OLDPWD|.*CUDA_VISIBLE_DEVICES|_HOROVOD_SECRET_KEY")
_KUBEFLOW_AGENT = "/etc/mpi/kubexec.sh"
# It accepts any host key. The check records none, so that the user's known_hosts stays unchanged.
_ANY_KEY = ("-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-o", "LogLevel=ERROR")


class Horovodrun(PythonLauncher):
    names = ("horovodrun",)
    chooses_hosts = True
    convention: str | None = "horovod"

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        return super().claims(words, executable) or module_run(words)[0] == "horovod.runner.launch"

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read("horovodrun", point)
        self.inner = [self.options.rest]
        self._delegation: Delegation | None = None
        self._logins: dict[str, Login] = {}
        self._num_proc = parse_count(self.options.value("--num-proc")) or 0
        self._hosts = [("localhost", self._num_proc or 1)]
        self._settings = {"NCCL_IB_DISABLE": "1"} if self.options.has("--tcp") else {}
        self._forwarded = [name for name in {**self.env, **self._settings} if not _NOT_FORWARDED.match(name)]
        files = [str(name) for name in map(self.options.value, ("--hostfile", "--config-file")) if name]
        built = queries.search(self.python, "horovod/*/mpi_lib*.so", r"libmpi")
        inspected = point.inspect("mpirun", files, [built]) if self.launcher_env else None
        if inspected is None:
            self.modelled = self.modelled or "the environment in which it starts could not be examined"
        elif missing := [name for name in files if name not in inspected.texts]:
            self.refuse(f"`{missing[0]}` cannot be read")
        elif not self.modelled:
            self._read_hosts(inspected)
        if inspected is None or self.modelled:
            self._hosts = [("localhost", self._num_proc or 1)]
        elif self._uses_mpi(inspected):
            self._delegate(inspected)
        else:
            self._plan_gloo(inspected)

    def _read_hosts(self, inspected: LauncherEnv) -> None:
        listed = self.options.value("--hosts")
        if not listed and (name := self.options.value("--hostfile")):
            lines = inspected.texts[name].splitlines()
            listed = ",".join(f"{''.join(line.split()[:1])}:{line.partition('=')[2].strip()}" for line in lines)
        if not listed and "LSB_JOBID" in self.env:
            self.modelled = "it takes its hosts from LSF, which cannot be modelled"
        elif not self._num_proc:
            self.refuse("it is not told how many processes to start, with `-np`")
        elif listed:
            pairs = [re.fullmatch(r"([\w.-]+):([0-9]{1,18})", each.strip()) for each in listed.split(",")]
            self._hosts = [(pair[1], int(pair[2])) for pair in pairs if pair]
            if None in pairs:
                self.refuse("each of its hosts must be given with its slots, as `HOST:N` or `HOST slots=N`")

    def _uses_mpi(self, inspected: LauncherEnv) -> bool:
        if self.options.has("--min-np", "--gloo", "--mpi"):
            return not self.options.has("--min-np", "--gloo")
        config = inspected.texts.get(self.options.value("--config-file") or "", "")
        if controller := re.search(r"^controller:\W*(gloo|mpi)\b", config, re.M | re.I):
            return controller[1].lower() == "mpi"
        # It uses MPI whenever its extensions were built with one.
        printed = queries.printed(inspected)
        return "libmpi" in printed if "installed" in printed else inspected.executable.mpi_launcher is not None

    def _is_local(self, host: str) -> bool:
        own = (self.launcher_env.host, *self.launcher_env.addresses) if self.launcher_env else ()
        return host in ("localhost", "127.0.0.1", *own)

    @property
    def _interfaces(self) -> str | None:
        if named := [each.values[0] for each in self.options.all("--network-interfaces")]:
            return ",".join(named)
        return "lo" if all(self._is_local(host) for host, _ in self._hosts) else None

    @property
    def _ssh_options(self) -> Argv:
        pairs = (("-p", self.options.value("--ssh-port")), ("-i", self.options.value("--ssh-identity-file")))
        return [word for flag, value in pairs if value for word in (flag, str(value))]

    def _plan_gloo(self, inspected: LauncherEnv) -> None:
        slots = sum(count for _, count in self._hosts)
        remote = [host for host, _ in self._hosts if not self._is_local(host)]
        if slots < self._num_proc:
            self.refuse(f"it is asked for {self._num_proc} processes on {slots} slots")
        elif remote and self.env.get("OMPI_MCA_plm_rsh_agent") == _KUBEFLOW_AGENT:
            self.modelled = "it reaches other pods through kubectl, which cannot be modelled"
        if self.modelled:
            self._hosts = [("localhost", self._num_proc)]
            return
        # With Gloo, `-np` is only a minimum: every slot gets a rank.
        left = (self.options.has("--min-np") and parse_count(self.options.value("--max-np"))) or slots
        used = []
        for host, count in self._hosts:
            used.append((host, min(count, left)))
            left -= used[-1][1]
        self._hosts = [(host, count) for host, count in used if count]
        options = [*_ANY_KEY, *self._ssh_options]
        self._logins = {host: stand_in.login(host, options) for host, _ in self._hosts if host in remote}
        self.is_remote = bool(self._logins)
        self.workdir = inspected.cwd if self._logins else None
        self.sets = ["NCCL_SOCKET_IFNAME"]

    def _delegate(self, inspected: LauncherEnv) -> None:
        mpi = inspected.executable.mpi_launcher
        if inspected.executable.kind in ("absent", "denied"):
            self.refuse("it was built for MPI, and no `mpirun` is on its PATH")
        elif mpi is None:
            self.modelled = "its `mpirun` belongs to an unknown MPI"
        elif not mpi.kind.startswith("openmpi") and len({count for _, count in self._hosts}) > 1:
            self.refuse("with MPICH or Intel MPI every host must have the same number of slots")
        if mpi is None or self.modelled:
            self._hosts = [("localhost", self._num_proc)]
            return
        options = self._open_mpi_options() if mpi.kind.startswith("openmpi") else self._hydra_options(mpi.kind)
        head = ["mpirun", "-np", str(self._num_proc), *options, *split(self.options.value("--mpi-args"))]
        self._delegation = Delegation(head, self.options.rest, self._settings)
        self.inner, self.convention = [self._delegation.words], None

    def _open_mpi_options(self) -> Argv:
        options = ["--allow-run-as-root", "-H", ",".join(f"{host}:{count}" for host, count in self._hosts)]
        options += split(self.options.value("--binding-args") or "-bind-to none -map-by slot")
        options += ["-mca", "pml", "ob1", "-mca", "btl", "^openib"]
        if len(self._hosts) >= 64:
            options += ["-mca", "plm_rsh_no_tree_spawn", "true"]
            options += ["-mca", "plm_rsh_num_concurrent", str(len(self._hosts))]
        if self._ssh_options:
            options += ["-mca", "plm_rsh_args", " ".join(self._ssh_options)]
        if names := self._interfaces:
            options += ["-mca", "btl_tcp_if_include", names, "-x", f"NCCL_SOCKET_IFNAME={names}"]
        return options + [word for name in sorted(self._forwarded) if stand_in.is_name(name) for word in ("-x", name)]

    def _hydra_options(self, kind: str) -> Argv:
        options = ["-ppn", str(self._hosts[0][1]), "-hosts", ",".join(host for host, _ in self._hosts)]
        if kind == "mpich":
            options += ["-bind-to", "none", "-map-by", "slot"]
        if self._ssh_options:
            options += ["-bootstrap=ssh", "-bootstrap-exec-args", " ".join(self._ssh_options)]
        if names := self._interfaces:
            options += ["-genv", f"NCCL_SOCKET_IFNAME={names}"]
        return options

    def probe(self, branch: int, inner: Argv) -> Argv:
        if self._delegation:
            return run_with_env((), inner, **self._settings)
        names = self._interfaces
        script = stand_in.exports(
            {
                "HOROVOD_SIZE": str(sum(count for _, count in self._hosts)),
                "HOROVOD_CONTROLLER": "gloo",
                "HOROVOD_CPU_OPERATIONS": "gloo",
                "HOROVOD_GLOO_RENDEZVOUS_ADDR": "127.0.0.1" if names == "lo" else UNKNOWN,
                "HOROVOD_GLOO_RENDEZVOUS_PORT": "29500",
                "HOROVOD_GLOO_IFACE": (names or UNKNOWN).split(",")[0],
                "NCCL_SOCKET_IFNAME": names or self.env.get("NCCL_SOCKET_IFNAME", UNKNOWN),
                "PYTHONUNBUFFERED": "1",
                **({"HOROVOD_ELASTIC": "1"} if self.options.has("--min-np") else {}),
            }
        )
        # A rank's cross rank and size count the hosts that have the same local rank.
        script += (
            "rd_start() { export HOROVOD_CROSS_RANK=0 HOROVOD_CROSS_SIZE=0; rd_index=0; "
            f"for rd_slots in {' '.join(str(count) for _, count in self._hosts)}; do "
            "HOROVOD_CROSS_SIZE=$((HOROVOD_CROSS_SIZE + (rd_slots > rd_at))); "
            "HOROVOD_CROSS_RANK=$((HOROVOD_CROSS_RANK + (rd_slots > rd_at && rd_index < rd_node))); "
            "rd_index=$((rd_index + 1)); done; "
            "export HOROVOD_RANK=$((rd_first + rd_at)) HOROVOD_LOCAL_RANK=$rd_at; "
            'export HOROVOD_LOCAL_SIZE=$rd_count; exec "$@"; }; '
        ) + stand_in.each_rank("rd_start")
        nodes, first = [], 0
        for at, (host, count) in enumerate(self._hosts):
            setup = f"rd_node={at}; rd_first={first}; rd_count={count}; export HOROVOD_HOSTNAME={host};"
            nodes.append(Node(setup, self._logins.get(host)))
            first += count
        if not self._logins and len(nodes) == 1:
            launch = stand_in.command(f"{nodes[0].setup} {script}", {}, inner)
        else:
            remote = f"cd {shlex.quote(self.workdir or '.')} 2>/dev/null; rd_carry"
            launch = stand_in.fan_out(nodes, self._forwarded, remote, script, inner)
        return run_with_env((), launch, **self._settings)

    def count(self, branch: int) -> int | None:
        return 1 if self._delegation else sum(min(count, MOST_RANKS) for _, count in self._hosts)

    def logins(self) -> list[Login]:
        return list(self._logins.values())

    def drop_reason(self, name: str) -> str | None:
        return (
            "forwards every variable but this one to other hosts"
            if _NOT_FORWARDED.match(name) and self._logins
            else None
        )

    def rebuild(self, inner: list[Argv]) -> Argv:
        if self._delegation is None:
            return super().rebuild(inner)
        changes = self._delegation.changes(inner[0])
        if changes is None:
            return self._delegation.direct(inner[0])
        added, command = changes
        if not added:
            return super().rebuild([command])
        extra = shlex.join([*split(self.options.value("--mpi-args")), *frozen(added)])
        return self.with_options([f"--mpi-args={extra}"], ["--mpi-args"], command)

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | None:
        return self.with_options([], command=[*prefix, *self.options.rest])
