"""Slurm's `srun`. The probe runs as a step in the current allocation, in one taken for the check, or in a model."""

import re
from collections.abc import Sequence
from itertools import groupby
from posixpath import dirname

from rankdoctor.launch.container import path_tests, paths_found
from rankdoctor.launch.grammar import Options, grammar
from rankdoctor.launch.launcher import (
    ANYTHING,
    Allocation,
    Launcher,
    LaunchPoint,
    Omission,
    Program,
    run_with_env,
    start_stand_ins,
)
from rankdoctor.launch.revision import Revision
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.shell.written import may_be_written
from rankdoctor.launch.slurm import multi_prog
from rankdoctor.launch.slurm.pyxis import ERROR_PATTERN, Pyxis
from rankdoctor.launch.slurm.request import option_values
from rankdoctor.launch.slurm.site_options import learn_options
from rankdoctor.launch.slurm.step_size import size_step
from rankdoctor.launch.slurm.steps import inspect_nesting
from rankdoctor.launch.slurm.submission import ask_admission, build_submission, prevents_probing
from rankdoctor.launch.slurm.values import SHOW_CONFIG, Export, format_node_counts, parse_release
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.counts import parse_count
from rankdoctor.text.words import Argv, frozen

_STEP_ONLY = ("--mpi", "--export", "--chdir")
_EXACT = ("--exact", "--exclusive", "--cpus-per-task", "--threads-per-core")
_INHERITED = ("--account", "--partition", "--qos", "--time", "--reservation", "--clusters")
_MODELLED_NODES, _MODELLED_PER_NODE = 2, 4
# Options that prepare the tasks, but that the probe's launch drops. A task prolog's output sets their variables.
_PREPARING = {"--task-prolog": ANYTHING, "--prolog": ANYTHING[:3], "--bb": ANYTHING, "--bbf": ANYTHING}
# The allocation lasts until its tasks' input closes, so it ends even if rankdoctor is killed.
_HOLD = ["/bin/sh", "-c", 'echo "rankdoctor holds job $SLURM_JOB_ID."; read line; exit 0']


class Srun(Launcher):
    names = ("srun",)
    chooses_hosts = True
    needs_file = True
    convention = "slurm"
    finds_in_cwd = True

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        table = grammar("srun")
        parts = [list(part) for colon, part in groupby(words[1:], ":".__eq__) if not colon] or [[]]
        self._components = [table.read(part) for part in parts]
        learnt = learn_options(point, words[0], table, [name for part in self._components for name in part.unknown])
        if learnt.accepted:
            self.site_options, self._components = learnt.accepted, [learnt.table.read(part) for part in parts]
        self.rejected_options = learnt.rejected
        self._options = self._components[0]
        self._env = launcher_env.env if (launcher_env := point.inspect(words[0])) else {}
        self.job = self._options.value("--jobid") or self._env.get("SLURM_JOB_ID") or self._env.get("SLURM_JOBID")
        self.unknown = [name for part in self._components for name in part.unknown] + table.refused_twins(self._env)
        if self.unknown:
            self.modelled = "it has an option that is not known"
        elif why := point.unallocated or point.in_modelled_step:
            self.modelled = why
        elif unknowable := next(
            (word for part in self._components for word in part.kept("--export") if UNKNOWN in word), ""
        ):
            self.modelled = f"`{unknowable.replace(UNKNOWN, '...')}` comes from a substitution that was not run"
        elif not self.job and not point.resolver.submit:
            self.modelled = "it would queue a job, which needs --submit"
        elif not self.job and any(launcher.queues for launcher, _ in point.path):
            self.modelled = "it would queue a second job, and a check takes only one"
        elif not self.job and re.fullmatch("all|.*,.*", self._setting("--clusters"), re.I):
            self.modelled = "it would queue a job on any of several clusters, which a check cannot follow"
        if not (self.job or self.unknown or point.unallocated or point.in_modelled_step):
            self._ask_slurm(point)
        self._containers = [Pyxis(part, self._env) for part in self._components]
        self._pyxis = next(filter(None, self._containers), None)
        if self._pyxis:
            self._use_container(self._pyxis, point)
        left_out = (
            Omission(f"`srun {option}`", makes) for option, makes in _PREPARING.items() if self._setting(option)
        )
        self.omissions = [*self.omissions, *left_out, *(learnt.omissions if self.modelled else ())]
        version = [str(words[0]), "--version"]
        listing = [str(words[0]), "--mpi=list"]
        self.mpi_type = self._setting("--mpi")
        """The `--mpi` type that an option or a variable selects."""
        queries = [SHOW_CONFIG if self.modelled else version]
        if self.mpi_type or not self.modelled:
            queries.append(listing)
        logs = (dirname(self._options.value(option) or "") for option in ("--output", "--error"))
        directories = [["test", "-d", directory] for directory in logs if directory and "%" not in directory]
        tests = path_tests(self._components[-1].rest) if self._pyxis else []
        self.launcher_env = launcher_env = point.inspect(words[0], queries=queries + directories + tests)
        self.outside = paths_found(launcher_env)
        outputs = launcher_env.outputs if launcher_env else {}
        configuration = outputs.get(" ".join(SHOW_CONFIG), "")
        version_text = outputs.get(" ".join(version)) or configuration.partition("SLURM_VERSION")[2]
        release = parse_release(version_text)
        self.inherits_cpus = not (22, 5) <= release < (23, 11)
        """Whether its tasks have the job's `--cpus-per-task` without being told."""
        self.binds_tasks = bool(re.search(r"(?m)^TaskPlugin\s*=.*(affinity|cgroup)", configuration))
        """Whether Slurm is known to bind tasks to CPUs. That is asked only where `srun` is modelled."""
        # From 23.02 on, Slurm creates the directories of its output files.
        for test in (each for each in directories if release < (23, 2) and " ".join(each) not in outputs):
            self.refusal = f"`{test[-1]}`, the directory for its output, does not exist"
        default = re.search(r"^MpiDefault\s*=\s*(\w+)", configuration, re.M)
        self._mpi = self.mpi_type or (default[1] if default else "")
        self.mpi_types = re.findall(r"(?m)(?:^\s+|available: |,)(\w+)(?=,|$)", outputs.get(" ".join(listing), ""))
        """The `--mpi` types that this Slurm offers. The list is empty if it could not be asked."""
        # Before 20.11, steps shared resources by default and there was no --overlap.
        self._overlap = ["--overlap"] if release >= (20, 11) else []
        self.overlaps = any(map(self._setting, ("--overlap", "--external-launcher")))
        self.exact = any(map(self._setting, _EXACT))
        is_independent = (
            self.overlaps or self.unknown or len(self._components) > 1 or self._options.has("--jobid", "--het-group")
        )
        self.nesting = (
            None if is_independent else inspect_nesting(point, words[0], str(words[0]), self._env, self.exact)
        )
        self._export = Export(self._setting("--export") or "ALL")
        self.sets = list(self._export.settings)
        self.is_remote = not self.modelled
        self.copies_files = self._options.has("--bcast") or "SLURM_BCAST" in self._env
        chdir = self._setting("--chdir")
        if launcher_env:
            self.workdir = chdir if chdir.startswith("/") else f"{launcher_env.cwd}/{chdir}".removesuffix("/") or "/"
        if self.container:
            self.workdir = self.container.workdir
        if self._components[-1].rest:
            self.inner = [part.rest for part in self._components if part.rest]
        self.entries: list[multi_prog.Entry] = []
        """With `--multi-prog`, the tasks and the program of each branch."""
        self.bad_configuration: tuple[str, str] | None = None
        """The `--multi-prog` file and what is wrong with it, if srun would reject it."""
        if self.inner and any(part.has("--multi-prog") for part in self._components):
            self._read_multi_prog(point)

    def _read_multi_prog(self, point: LaunchPoint) -> None:
        """Make a branch of each program in the file that stands in the program's place."""
        name, *arguments = self._components[-1].rest
        found = point.inspect(self.words[0], files=[str(name)]) if len(self._components) == 1 else None
        self.inner = [Program([], opaque=f"`{name}`, which lists the programs, was not read")]
        if found is None or UNKNOWN in name or (may_be_written(point.path, name) and not point.is_written(name)):
            return
        if name not in found.texts:
            self.bad_configuration = None if point.interpreter else (str(name), multi_prog.UNREADABLE)
            return
        is_default = not self._options.has("--nodes", "--ntasks-per-node")
        tasks = parse_count(self._options.value("--ntasks") or (self._env.get("SLURM_NTASKS") if is_default else None))
        try:
            entries = multi_prog.read_entries(found.texts[name], tasks)
        except multi_prog.BadConfiguration as error:
            self.bad_configuration = (str(name), str(error))
            self.inner = [Program([], opaque=f"`srun` would reject `{name}`, which lists the programs")]
            return
        if 0 < len(entries) <= multi_prog.MOST_PROGRAMS:
            self.entries, self.inner = entries, [[*each.command, *arguments] for each in entries]

    def _ask_slurm(self, point: LaunchPoint) -> None:
        """Find out whether Slurm can grant the job that this `srun` would queue."""
        of_job = {each.name for each in grammar("salloc").options}
        given = [[each for each in part.given if each.option.name in of_job] for part in self._components]
        inherited = {name: value for name in _INHERITED if (value := self._setting(name))}
        options = inherited | option_values(self._options)
        submission = build_submission(str(self.words[0]), (), given, options, self._env)
        self.admission = ask_admission(point, submission)
        if not self.modelled and prevents_probing(self.admission):
            self.modelled = "its job could never start"

    def is_given(self, option: str) -> bool:
        """Tell whether the command line or a variable gives the option a value."""
        return bool(self._setting(option))

    def _setting(self, option: str) -> str:
        """Return an option's value from the command line, or else from the last of its variables that is set."""
        return next(reversed(grammar("srun").values(self._options, self._env, option)), "")

    def _use_container(self, pyxis: Pyxis, point: LaunchPoint) -> None:
        self.container, self.error_pattern = pyxis.container, ERROR_PATTERN
        self.omissions = pyxis.omissions(
            in_script=any(isinstance(launcher, ShellTextLauncher) for launcher, _ in point.path)
        )
        obstacle = next(filter(None, (each.obstacle for each in self._containers)), None)
        self.unprobeable_reason = (
            f"{self.modelled}; `rankdoctor lint` reads the image without a job" if self.modelled else obstacle
        )
        self.modelled = self.modelled or obstacle

    @property
    def options(self) -> Options:
        """Return the options of the first component."""
        return self._options

    def rebuild(self, inner: list[Argv]) -> Argv | Revision:
        if self.entries:
            return Revision(tuple(self.words), None)  # The programs are in a file, which no fix edits.
        commands = iter(inner)
        return self._joined([[*part.own, *(next(commands) if part.rest else ())] for part in self._components])

    def allocation(self, minutes: int) -> Allocation | None:
        if self.modelled or (self.job and not self.granted):
            return None
        own = ["--job-name=rankdoctor", f"--time={minutes}", "--mpi=none", "--chdir=/"]
        words = self._joined([[*part.kept(*_STEP_ONLY), *own, *_HOLD] for part in self._components])
        # Job ids are unique only within a cluster.
        cluster = [f"--clusters={name}"] if (name := self._setting("--clusters")) else []
        return Allocation(
            hold=self._without_harmful_variables(words),
            queued=r"job (\d+) queued",
            granted=r"rankdoctor holds job (\d+)\.",
            cancel=[str(self.words[0]).removesuffix("srun") + "scancel", "--quiet", *cluster],
        )

    def probe(self, branch: int, inner: Argv) -> Argv:
        if self.modelled:
            return self._model(inner)
        job = self.granted or self._options.value("--jobid")
        # A rank that has answered must not end the others, and --exclusive contradicts --overlap.
        own = [*self._overlap, "--kill-on-bad-exit=0", "--wait=0", "--input=none"]
        if job:
            own.append(f"--jobid={job}")
        programs = [inner if at == branch else ["/bin/true"] for at in range(len(self.inner))]
        if self.entries:
            programs = [multi_prog.only_for(self.entries[branch], self.entries, inner)]
        commands = iter(programs)
        parts = [
            [*part.kept("--exclusive"), *own, *(pyxis.flags() if pyxis else ()), *(next(commands) if part.rest else ())]
            for part, pyxis in zip(self._components, self._containers, strict=True)
        ]
        return self._without_harmful_variables(self._joined(parts), "SLURM_EXCLUSIVE")

    def count(self, branch: int) -> int | None:
        return len(self._modelled_ranks()) if self.modelled else None

    def drop_reason(self, name: str) -> str | None:
        if self._exports(name):
            return self._pyxis.drop_reason(name) if self._pyxis else None
        if self._options.has("--export"):
            return f"is given {self._export.flag}"
        return f"inherits `{'SRUN' if self._env.get('SRUN_EXPORT_ENV') else 'SLURM'}_EXPORT_ENV={self._export.text}`"

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        if value is None and self._pyxis and self._exports(name):
            return self.with_forwarded([name])
        if value is not None or self._export.is_all:
            return None
        return self._with_option("--export", "ALL" if self._export.is_none else f"{self._export.text},{name}")

    def with_forwarded(self, names: Sequence[str]) -> Argv | None:
        if self._pyxis and all(map(self._exports, names)):
            return self._with_options(self._pyxis.forwarding_options([*names]))
        return super().with_forwarded(names)

    def with_mount(self, directory: str | None, start: str | None) -> Argv | None:
        return self._with_options(self._pyxis.mount_options(directory, start)) if self._pyxis else None

    def _with_options(self, options: dict[str, str]) -> Argv | None:
        if len(self._components) > 1 or not options:
            return None
        others = self._options.without(*options)
        return [self.words[0], *others, *(f"{name}={value}" for name, value in options.items()), *self._options.rest]

    def _exports(self, name: str) -> bool:
        return name.startswith("SLURM") or self._export.includes(name)

    def with_rank_variables(self, names: set[str]) -> list[Argv]:
        types = {"pmi2": {"PMI_RANK", "PMI_SIZE"}, "pmix": {"PMIX_RANK"}}
        return [self.with_mpi(kind) for kind, gives in types.items() if names <= gives and kind != self._mpi]

    def overlapping(self) -> Argv:
        """Return the command with `--overlap`, so that its step shares CPUs with other steps."""
        return [self.words[0], "--overlap", *self._options.without("--exclusive"), *self._options.rest]

    def with_mpi(self, kind: str) -> Argv:
        """Return the command with this `--mpi` type."""
        return self._with_option("--mpi", kind)

    def with_cpus_per_task(self, count: int) -> Argv:
        return self._with_option("--cpus-per-task", str(count))

    def _with_option(self, option: str, value: str) -> Argv:
        return self._joined([[f"{option}={value}", *part.without(option), *part.rest] for part in self._components])

    def _joined(self, parts: list[Argv]) -> Argv:
        return [self.words[0], *[word for part in parts for word in (":", *part)][1:]]

    def _without_harmful_variables(self, words: Argv, *also: str) -> Argv:
        twins = grammar("srun").harmful_twins(self._env) + [name for name in also if name in self._env]
        return run_with_env(twins, [*frozen(words[:1]), *words[1:]])

    def _model(self, inner: Argv) -> Argv:
        """Build the command that starts `inner` on this host for each modelled rank, honouring `--export`."""
        entries = [each for each in self._export.text.split(",") if re.match(r"\w+(=|$)", each)]
        entries = [each for each in entries if each.upper() not in ("ALL", "NONE", "NIL")]
        ranks = start_stand_ins(self._modelled_ranks(), inner)
        if self._export.is_all:
            # With ALL, the caller's own value wins.
            return [
                "/usr/bin/env",
                *(each for each in entries if "=" in each and each.partition("=")[0] not in self._env),
                *ranks,
            ]
        copied = " ".join(f'${{{name}+"{name}=${name}"}}' for name in entries if "=" not in name)
        return [
            "/bin/sh",
            "-c",
            f'exec /usr/bin/env -i {copied} "$@"',
            "sh",
            *(e for e in entries if "=" in e),
            *ranks,
        ]

    def _modelled_ranks(self) -> list[dict[str, str]]:
        """Return each rank's variables in a scaled-down job of the same shape."""
        nodes, per_node = size_step(self._options, self._env, bool(self.job)).likeliest
        nodes, per_node = min(nodes, _MODELLED_NODES), min(per_node, _MODELLED_PER_NODE)
        size = str(nodes * per_node)
        host = self.launcher_env.host if self.launcher_env else "localhost"
        common = dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), size)
        common |= dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_STEP_NUM_NODES"), str(nodes))
        common |= dict.fromkeys(("SLURM_NODELIST", "SLURM_JOB_NODELIST", "SLURM_STEP_NODELIST"), host)
        common |= {"SLURM_JOB_ID": "0", "SLURM_JOBID": "0", "SLURM_STEP_ID": "0"}
        common["SLURM_STEP_TASKS_PER_NODE"] = format_node_counts(per_node, nodes)
        if self._options.has("--ntasks-per-node"):
            common["SLURM_NTASKS_PER_NODE"] = str(per_node)
        ranks = []
        for rank in range(nodes * per_node):
            node, local = divmod(rank, per_node)
            own = {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(local), "SLURM_NODEID": str(node)}
            if self._mpi.startswith("pmix"):
                own["PMIX_RANK"] = str(rank)
            elif self._mpi in ("pmi2", "cray_shasta"):
                own |= {"PMI_RANK": str(rank), "PMI_SIZE": size}
            ranks.append(common | own)
        return ranks
