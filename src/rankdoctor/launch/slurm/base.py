"""What sbatch and salloc share: a request for nodes, and a model of the resulting job's variables."""

import re
from collections.abc import Mapping, Sequence

from rankdoctor.launch.grammar import Given, Options, grammar
from rankdoctor.launch.launcher import Launcher, LaunchPoint, run_with_env
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.slurm.request import option_values, read_request, requested_variables
from rankdoctor.launch.slurm.site_options import learn_options
from rankdoctor.launch.slurm.submission import ask_admission, build_submission, prevents_probing
from rankdoctor.launch.slurm.values import format_node_counts
from rankdoctor.model.launcher_env import UNKNOWN, LauncherEnv
from rankdoctor.text.counts import divide_up
from rankdoctor.text.words import Argv, frozen

_MOST_LISTED = 256
# The cluster decides these. Every job has them, except that some need accounting to be enabled.
_UNKNOWABLE = """SLURM_CLUSTER_NAME SLURM_JOB_PARTITION SLURM_JOB_ACCOUNT SLURM_JOB_QOS SLURM_JOB_USER SLURM_JOB_UID
    SLURM_JOB_GID SLURM_JOB_START_TIME SLURM_JOB_END_TIME"""
_MEGABYTES = {"K": 1 / 1024, "M": 1, "": 1, "G": 1024, "T": 1024**2}


class SlurmAllocator(Launcher):
    """A command that allocates nodes. A subclass calls `read_options` and then `plan_probe`.

    Without `--submit` the launcher is modelled, and so is every launcher that it starts.
    """

    chooses_hosts = True
    needs_file = True
    queues = True
    launcher_env: LauncherEnv

    def read_options(self, point: LaunchPoint) -> None:
        """Set `given`, the options of each component of the job, and `rest`, the words after them."""
        launcher_env = point.inspect(self.words[0])
        assert launcher_env is not None
        self.launcher_env, self._table = launcher_env, grammar(self.names[0])
        self._read_command_line()
        if self.learn_site_options(point, [name for part in self.given for name in part.unknown]):
            self._read_command_line()

    def learn_site_options(self, point: LaunchPoint, unknown: Sequence[str]) -> bool:
        """Ask the installed program about options that the table lacks. Return whether it has any of them."""
        learnt = learn_options(point, self.words[0], self._table, unknown)
        self._table = learnt.table
        self.rejected_options = [*self.rejected_options, *learnt.rejected]
        self.site_options = [*self.site_options, *learnt.accepted]
        self.omissions = [*self.omissions, *learnt.omissions]
        return bool(learnt.accepted)

    def ask_slurm(self, point: LaunchPoint, in_script: Sequence[Sequence[Given]] = ()) -> None:
        """Find out whether Slurm can grant the request. If it cannot, the probe does not wait in the queue."""
        in_command = [part.given for part in self.given]
        program, options = str(self.words[0]), option_values(self.options)
        if self.names[0] != "sbatch":
            # `salloc` has no `--test-only`, and `srun` does not read its variables.
            program, shared = self.sibling_program("srun"), {each.name for each in grammar("srun").options}
            in_command = [[each for each in part.given if each.option.name in shared] for part in self.components]
        if not self.unknown:
            submission = build_submission(program, in_script, in_command, options, self.launcher_env.env)
            self.admission = ask_admission(point, submission)
        if not self.modelled and prevents_probing(self.admission):
            self.modelled = "its job could never start"

    def _read_command_line(self) -> None:
        self.given = [self._table.read(self.words[1:])]
        while self.given[-1].rest[:1] == [":"]:
            self.given.append(self._table.read(self.given[-1].rest[1:]))
        self.rest = self.given[-1].rest
        self.components = self.given

    def plan_probe(self, point: LaunchPoint, weaker: Sequence[Sequence[Given]] = ()) -> None:
        """Combine the options from all sources, and decide whether the probe may queue a job.

        `weaker` holds each component's options that the command line and the environment override.
        """
        env = self.launcher_env.env
        inherited = [
            Given(option, [env[twin]] if option.values else [], [])
            for option in self._table.options
            for twin in option.twins.split()
            if env.get(twin)
        ]
        self.components = [
            Options(
                [*(weaker[at] if at < len(weaker) else ()), *inherited, *self._command_line_options(at)], [], [], []
            )
            for at in range(max(len(weaker), len(self.given)))
        ]
        self.options = self.components[0]
        self.overrides = option_values(Options([*inherited, *self._command_line_options(0)], [], [], []))
        """The options from the command line and the environment, which override a script's directives."""
        self.request = read_request(option_values(self.options))
        """The request of the first component."""
        refused = [each.option.name for part in self.components for each in part.given if each.option.probe == "refuse"]
        self.unknown = list(dict.fromkeys([*self.unknown, *(n for part in self.given for n in part.unknown), *refused]))
        self.is_wanted = point.resolver.submit
        if self.unknown:
            self.modelled = "it has an option that is not known"
        elif any(UNKNOWN in word for part in self.components for word in part.kept()):
            self.modelled = "one of its options comes from a substitution that was not run"
        elif not point.resolver.submit:
            self.modelled = "it would queue a job, which needs --submit"
        elif any(launcher.logins() for launcher, _ in point.path):
            self.modelled = "it would queue a job, which a check cannot hold through ssh"
        elif any(
            isinstance(each, SlurmAllocator) for launcher, _ in point.path for each in (launcher, *launcher.children)
        ):
            self.modelled = "it would queue a second job, and a check takes only one"

    def _command_line_options(self, at: int) -> list[Given]:
        return self.given[at].given if at < len(self.given) else []

    def probe_request(self, minutes: int, *own: str) -> Argv:
        """Build the command that requests the same nodes for `minutes`, without the job's side effects."""
        parts = []
        for part in self.components:
            # An option's last value takes effect. Options from the environment have no words, and are inherited.
            last = {each.option.name: each for each in part.given if each.option.probe == "keep"}
            kept = [word for each in last.values() for word in each.words]
            parts += [":", *kept, "--job-name=rankdoctor", f"--time={minutes}", *own]
        return run_with_env(self._table.harmful_twins(self.launcher_env.env), frozen([self.words[0], *parts[1:]]))

    def sibling_program(self, program: str) -> str:
        """Return the path of another Slurm program in the same directory."""
        return str(self.words[0]).removesuffix(self.names[0]) + program

    def with_option(self, option: str, value: str) -> Argv:
        """Return the user's command with `option` set to `value`."""
        first = self.given[0]
        return [self.words[0], *first.without(option), f"{option}={value}", *first.rest]

    def task_variables(self, job: JobRequest) -> dict[str, str]:
        """Return the variables that repeat the request, and how its tasks are spread over the nodes."""
        values = {name: str(value) for name, value in requested_variables(job).items()}
        if job.tasks and job.nodes:
            per_node, with_one_more = divmod(job.tasks, job.nodes)
            runs = [(per_node + 1, with_one_more), (per_node, job.nodes - with_one_more)]
            values["SLURM_TASKS_PER_NODE"] = ",".join(format_node_counts(*run) for run in runs if all(run))
        return values

    def model(self) -> dict[str, str]:
        """Return the job's variables, with this host in place of every node."""
        job, host = self.request.with_defaults(self._least_nodes()), self.launcher_env.host
        nodes, cpus_per_task = job.nodes or 1, job.cpus_per_task or 1
        cpus = job.busiest_node_tasks * cpus_per_task
        if self.admission and self.admission.is_exclusive:
            cpus = max(cpus, min((kind.cpus for kind in self.admission.nodes), default=0))
        values = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), "0")
        values |= dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), str(nodes))
        listed = ",".join([host] * min(nodes, _MOST_LISTED))
        values |= dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), listed)
        values |= dict.fromkeys(_UNKNOWABLE.split(), UNKNOWN)
        values |= {
            "SLURM_SUBMIT_DIR": self.launcher_env.cwd,
            "SLURM_SUBMIT_HOST": host,
            "SLURM_CPUS_ON_NODE": str(cpus),
        }
        values["SLURM_JOB_CPUS_PER_NODE"] = format_node_counts(cpus, nodes)
        values["SLURM_TASKS_PER_NODE"] = format_node_counts(1, nodes)
        if job.gpus_per_node:
            values["SLURM_GPUS_ON_NODE"] = str(job.gpus_per_node)
        if job.gpus_per_node and self.names[0] == "sbatch":
            indexes = ",".join(map(str, range(min(job.gpus_per_node, _MOST_LISTED))))
            values |= dict.fromkeys(("SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"), indexes)
        for option, name in (("--mem", "SLURM_MEM_PER_NODE"), ("--mem-per-cpu", "SLURM_MEM_PER_CPU")):
            if size := re.fullmatch(r"(\d{1,18})([KMGT]?)B?", (self.options.value(option) or "").upper()):
                values[name] = str(int(int(size[1]) * _MEGABYTES[size[2]]))
        return values | self.task_variables(job)

    def _least_nodes(self) -> int | None:
        """Return the nodes that the job's tasks need, if it leaves their number to Slurm."""
        job = self.request
        if job.nodes or not (job.tasks and self.admission and self.admission.nodes) or "--overcommit" in job.options:
            return None
        tasks_per_node = max(kind.cpus for kind in self.admission.nodes) // (job.cpus_per_task or 1)
        return max(divide_up(job.tasks, tasks_per_node or 1), job.min_nodes or 1)

    def inherited_job_variables(self) -> list[str]:
        """Return the names of the current allocation's variables, which would mislead a step of a new job."""
        if "SLURM_JOB_ID" not in self.launcher_env.env:
            return []
        return [name for name in self.launcher_env.env if re.match(r"SLURMD?_(?!CONF|JWT|MPI_TYPE)", name)]


def in_fresh_environment(kept: Sequence[str], login_directory: str | None, inner: Argv) -> Argv:
    """Wrap `inner` to run with only the variables that match `kept`. With a directory, a login shell adds its own."""
    patterns = "|".join(["HOME", "USER", "LOGNAME", "SHELL", *kept])
    clear = f"for n in $(compgen -e); do case $n in {patterns}) ;; *) unset $n;; esac; done"
    login = ["/bin/bash", "-lc", 'cd "$0"; exec "$@"', login_directory] if login_directory else []
    return ["/bin/bash", "--norc", "-c", f'{clear}; unset -f $(compgen -A function); exec "$@"', "bash", *login, *inner]


def in_directory(directory: str | None, variables: Mapping[str, str], inner: Argv, unset: Sequence[str] = ()) -> Argv:
    """Wrap `inner` to run in `directory` with these variables. Like Slurm, it falls back to /tmp."""
    entering = (
        ["/bin/bash", "--norc", "-c", 'cd "$0" 2>/dev/null || cd /tmp; exec "$@"', directory] if directory else []
    )
    return run_with_env(unset, [*entering, *inner], **variables)
