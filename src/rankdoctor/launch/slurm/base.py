"""What sbatch and salloc have in common: a request for nodes, and a model of the variables of the job that it gets."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rankdoctor.launch.grammar import Given, Options, grammar
from rankdoctor.launch.launcher import Launcher, LaunchPoint, without
from rankdoctor.launch.slurm.values import repeated
from rankdoctor.model.launcher_env import UNKNOWN, LauncherEnv
from rankdoctor.text.counts import leading_count
from rankdoctor.text.words import Argv, frozen

_MOST_LISTED = 256
# The options that a job hands on as variables, just as they were given.
_HANDED_ON = {
    "--account": "SLURM_JOB_ACCOUNT",
    "--cpus-per-gpu": "SLURM_CPUS_PER_GPU",
    "--cpus-per-task": "SLURM_CPUS_PER_TASK",
    "--gpus": "SLURM_GPUS",
    "--gpus-per-node": "SLURM_GPUS_PER_NODE",
    "--gpus-per-task": "SLURM_GPUS_PER_TASK",
    "--ntasks-per-gpu": "SLURM_NTASKS_PER_GPU",
    "--ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "--partition": "SLURM_JOB_PARTITION",
    "--qos": "SLURM_JOB_QOS",
}
# Every job has these, or has them where the cluster keeps accounts.
_UNKNOWABLE = """SLURM_CLUSTER_NAME SLURM_JOB_PARTITION SLURM_JOB_ACCOUNT SLURM_JOB_QOS SLURM_JOB_USER SLURM_JOB_UID
    SLURM_JOB_GID SLURM_JOB_START_TIME SLURM_JOB_END_TIME"""
_MEGABYTES = {"K": 1 / 1024, "M": 1, "": 1, "G": 1024, "T": 1024**2}


class Shape(NamedTuple):
    nodes: int
    tasks: int
    """0 if their number is not asked for."""
    cpus_per_task: int
    gpus_per_node: int

    @property
    def tasks_per_node(self) -> int:
        return -(-self.tasks // self.nodes) or 1


class Request(Launcher):
    """A subclass calls `read`. Without `--submit` the launcher is modelled, and so is every launcher behind it."""

    chooses_hosts = True
    needs_file = True
    queues = True
    launcher_env: LauncherEnv

    def read(self, point: LaunchPoint) -> None:
        """Set `given`, the options of each component of the job, and `rest`, the words after them."""
        launcher_env = point.look(self.words[0])
        assert launcher_env is not None
        self.launcher_env, self._table = launcher_env, grammar(self.names[0])
        self.given = [self._table.read(self.words[1:])]
        while self.given[-1].rest[:1] == [":"]:
            self.given.append(self._table.read(self.given[-1].rest[1:]))
        self.rest = self.given[-1].rest
        self.components = self.given

    def settle(self, point: LaunchPoint, weaker: Sequence[Sequence[Given]] = ()) -> None:
        """Decide how to probe. `weaker` are options that the command line and the environment override."""
        env = self.launcher_env.env
        inherited = [
            Given(option, [env[twin]] * bool(option.values), [])
            for option in self._table.options
            for twin in option.twins.split()
            if env.get(twin)
        ]
        self.components = [
            Options([*(weaker[at] if at < len(weaker) else ()), *inherited, *self._typed(at)], [], [], [])
            for at in range(max(len(weaker), len(self.given)))
        ]
        self.options = self.components[0]
        refused = [each.option.name for part in self.components for each in part.given if each.option.probe == "refuse"]
        self.unknown = list(dict.fromkeys([*self.unknown, *(n for part in self.given for n in part.unknown), *refused]))
        self.is_wanted = point.resolver.submit
        """The user has asked for a real job."""
        if self.unknown:
            self.modelled = "it has an option that is not known"
        elif any(UNKNOWN in word for part in self.components for word in part.kept()):
            self.modelled = "one of its options comes from a substitution that was not run"
        elif not point.resolver.submit:
            self.modelled = "it would queue a job, which needs --submit"
        elif any(launcher.logins() for launcher, _ in point.path):
            self.modelled = "it would queue a job, which a check cannot hold through ssh"
        elif any(isinstance(each, Request) for launcher, _ in point.path for each in (launcher, *launcher.children)):
            self.modelled = "it would queue a second job, and a check takes only one"

    def _typed(self, at: int) -> list[Given]:
        return self.given[at].given if at < len(self.given) else []

    def asking(self, minutes: int, *own: str) -> Argv:
        """The command that asks for the same nodes, for a short while, with nothing else that the job would do."""
        parts = []
        for part in self.components:
            # Of one option the last counts. Those from the environment are still there.
            last = {each.option.name: each for each in part.given if each.option.probe == "keep"}
            kept = [word for each in last.values() for word in each.words]
            parts += [":", *kept, "--job-name=rankdoctor", f"--time={minutes}", *own]
        return without(self._table.harmful_twins(self.launcher_env.env), frozen([self.words[0], *parts[1:]]))

    def beside(self, program: str) -> str:
        """Another of Slurm's programs, from the same directory."""
        return str(self.words[0]).removesuffix(self.names[0]) + program

    def with_option(self, option: str, value: str) -> Argv:
        first = self.given[0]
        return [self.words[0], *first.without(option), f"{option}={value}", *first.rest]

    def shape(self, nodes: int = 0) -> Shape:
        """Of the first component. `nodes` overrides the number that is asked for."""

        def number(option: str) -> int:
            return leading_count(self.options.value(option))

        def devices(option: str) -> int:
            """Each entry is [TYPE:]COUNT or a type alone, after the resource's name in `--gres`."""
            entries = [each.split(":") for each in (self.options.value(option) or "").split(",") if each]
            entries = [each for each in entries if option != "--gres" or each[0] in ("gpu", "gres/gpu")]
            return sum(int(each[-1][:9]) if each[-1].isdecimal() else 1 for each in entries)

        tasks, per_node = number("--ntasks"), number("--ntasks-per-node")
        nodes = nodes or number("--nodes") or (-(-tasks // per_node) if per_node else 0) or 1
        gpus = devices("--gpus-per-node") or devices("--gres") or -(-devices("--gpus") // nodes)
        tasks = tasks or per_node * nodes or number("--ntasks-per-gpu") * (devices("--gpus") or gpus * nodes)
        gpus = gpus or devices("--gpus-per-task") * (-(-tasks // nodes) or 1)
        return Shape(nodes, tasks, number("--cpus-per-task") or 1, gpus)

    def task_variables(self, shape: Shape) -> dict[str, str]:
        """Those that only repeat the request."""
        values = {name: value for option, name in _HANDED_ON.items() if (value := self.options.value(option))}
        if shape.tasks:
            fewer, more = divmod(shape.tasks, shape.nodes)
            runs = [repeated(fewer + 1, more)] * bool(more) + [repeated(fewer, shape.nodes - more)] * bool(fewer)
            values["SLURM_TASKS_PER_NODE"] = ",".join(runs)
            values["SLURM_NTASKS"] = values["SLURM_NPROCS"] = str(shape.tasks)
        return {name: str(value) for name, value in values.items()}

    def model(self) -> dict[str, str]:
        """The job's variables, with this host in the place of each node."""
        shape, host = self.shape(), self.launcher_env.host
        cpus = shape.tasks_per_node * shape.cpus_per_task
        values = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), "0")
        values |= dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), str(shape.nodes))
        listed = ",".join([host] * min(shape.nodes, _MOST_LISTED))
        values |= dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), listed)
        values |= dict.fromkeys(_UNKNOWABLE.split(), UNKNOWN)
        values |= {
            "SLURM_SUBMIT_DIR": self.launcher_env.cwd,
            "SLURM_SUBMIT_HOST": host,
            "SLURM_CPUS_ON_NODE": str(cpus),
        }
        values["SLURM_JOB_CPUS_PER_NODE"] = repeated(cpus, shape.nodes)
        values["SLURM_TASKS_PER_NODE"] = repeated(1, shape.nodes)
        values |= {"SLURM_GPUS_ON_NODE": str(shape.gpus_per_node)} if shape.gpus_per_node else {}
        if shape.gpus_per_node and self.names[0] == "sbatch":
            indexes = ",".join(map(str, range(min(shape.gpus_per_node, _MOST_LISTED))))
            values |= dict.fromkeys(("SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"), indexes)
        for option, name in (("--mem", "SLURM_MEM_PER_NODE"), ("--mem-per-cpu", "SLURM_MEM_PER_CPU")):
            if size := re.fullmatch(r"(\d{1,18})([KMGT]?)B?", (self.options.value(option) or "").upper()):
                values[name] = str(int(int(size[1]) * _MEGABYTES[size[2]]))
        return values | self.task_variables(shape)

    def of_other_job(self) -> list[str]:
        """The variables of an allocation that this command is given in, which would mislead a step of a new one."""
        if "SLURM_JOB_ID" not in self.launcher_env.env:
            return []
        return [name for name in self.launcher_env.env if re.match(r"SLURMD?_(?!CONF|JWT|MPI_TYPE)", name)]


def in_directory(directory: str | None, variables: Mapping[str, str], inner: Argv, unset: Sequence[str] = ()) -> Argv:
    """`inner`, with these variables. Slurm starts a job in /tmp where its directory is missing."""
    entering = (
        ["/bin/bash", "--norc", "-c", 'cd "$0" 2>/dev/null || cd /tmp; exec "$@"', directory] if directory else []
    )
    return without(unset, [*entering, *inner], **variables)
