"""Slurm's `sbatch`. The script is replayed in a modelled job, a short probing job, or the current allocation."""

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from rankdoctor.launch.grammar import Given, Options, grammar
from rankdoctor.launch.launcher import Allocation, LaunchPoint, Program, run_with_env
from rankdoctor.launch.revision import Revision, edited
from rankdoctor.launch.shell.script import BOURNE_SHELLS, Source, Submitter, interpreter_line
from rankdoctor.launch.shell.written import find_skipped_writer
from rankdoctor.launch.slurm.base import SlurmAllocator, in_directory, in_fresh_environment
from rankdoctor.launch.slurm.directives import Directive, Word, read_directives, why_rejected
from rankdoctor.launch.slurm.foreign_directives import translate_directives
from rankdoctor.launch.slurm.request import option_values
from rankdoctor.launch.slurm.salloc import ENDED_EARLY
from rankdoctor.launch.slurm.values import SHOW_CONFIG, Export, expand_node_counts, parse_release
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.traced import Traced
from rankdoctor.text.words import Argv, name_of, written

_COUNTS = ("--nodes", "--ntasks", "--ntasks-per-node", "--cpus-per-task", "--gpus", "--gpus-per-node", "--mem")
_PROBLEMS = {
    "unknown": "has `{}`, an option that neither this `sbatch` nor its plugins have",
    "stray": "has `{}`, which is neither an option nor an option's value",
    "no-value": "gives `{}` no value",
    "needless-value": "has `{}`, and that option takes no value",
    "open-quote": "does not close the quote in `{}`",
}
# Submits a job that only sleeps, and cancels it when its own input ends, as it does even if rankdoctor is killed.
_HOLD = r"""
bin=$1 seconds=$2 all=; shift 2; unset "${!SQUEUE_@}" "${!SCANCEL_@}"
ask() { "${bin}squeue" --noheader --jobs="$job" --format="$1" 2>/dev/null | head -n 1; }
gpus() {
  "${bin}scontrol" --details show job "$job" 2>/dev/null | grep -m 1 ' CPU_IDs=' | tr =, '\n\n' |
    sed -n 's/^gpu:\([^:(]*:\)*\([0-9][0-9]*\)(.*/\2/p' | { while read -r n; do all=$((all + n)); done; echo $all; }
}
trap '' HUP INT PIPE TERM
job=$(printf '#!/bin/sh\nsleep %s\nexit\n' "$seconds" | "$@") || exit
job=$(echo "$job" | sed -n 's/^\([0-9][0-9]*\).*/\1/p' | tail -n 1)
echo "rankdoctor queued job $job."
end() {
  trap '' HUP INT TERM; kill $! 2>/dev/null
  "${bin}scancel" --quiet "$job"
  for turn in $(seq 25); do [ "$(ask %T)" ] || break; sleep 0.1; done
  exit 0
}
trap end HUP INT TERM
(
  trap 'kill $! 2>/dev/null; exit' TERM
  for pause in 0.1 0.2 0.3 0.5 1 1 2 $(seq 9999 | sed s/.*/5/); do
    sleep $pause >/dev/null 2>&1 & wait $!
    now=$(ask '%T %B %r')
    case $now in
      RUNNING*) set -- $now; echo "rankdoctor holds job $job on $2/$(gpus)."; exit;;
      PENDING* | CONFIGURING*) [ "$now" = "$was" ] || echo "rankdoctor waits for: ${now##* }";;
      *) "${bin}squeue" --noheader --jobs=1,"$job" >/dev/null 2>&1 || continue
         echo "job $job ended before it could be used"; kill $$; exit;;
    esac
    was=$now
  done
) &
read -r line
end
"""
# Runs in a step on the batch host, and replaces the step's variables with those of the sleeping batch script.
# The probe's own processes have that script's path among their arguments too, but not as their name.
_ENTER = r"""
held=
for turn in $(seq 200); do
  for each in $(command -p grep -lsz "/job0*$SLURM_JOB_ID/slurm_script$" /proc/[0-9]*/cmdline); do
    command -p grep -qsx slurm_script "${each%cmdline}comm" && held=${each%/cmdline} && break 2
  done
  sleep 0.1
done
[ "$held" ] || { echo "the probing job's batch script was not found on $HOSTNAME" >&2; exit 1; }
all=$1; shift; functions=()
unset "${!SLURM@}" "${!SRUN_@}" "${!PMI_@}" "${!PMIX_@}"
while IFS= read -rd '' entry; do
  case $all:$entry in
    all:BASH_FUNC_*) functions+=("$entry");;
    all:* | *:SLURM* | *:SRUN_* | *:CUDA_VISIBLE_DEVICES=* | *:GPU_DEVICE_ORDINAL=* | *:ROCR_VISIBLE_DEVICES=* | \
    *:ENVIRONMENT=*)
      export "$entry" 2>/dev/null;;
  esac
done <"$held/environ"
exec /usr/bin/env "${functions[@]}" "$@"
"""


class Fault(NamedTuple):
    """A reason why sbatch would reject the script."""

    text: str
    """The words that follow the script's name in a sentence, such as "is empty"."""
    line: int = 1
    column: int = 1


class Sbatch(SlurmAllocator, Submitter):
    names = ("sbatch",)
    probe_only_errors = (
        ("probing job's batch script was not found", "the probing job could not be entered"),
        ENDED_EARLY,
    )

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read_options(point)
        self._wrap = next(filter(None, (part.value("--wrap") for part in reversed(self.given))), None)
        self.script = str(self.rest[0]) if self.rest and self._wrap is None else None
        self.launcher_env = (
            point.inspect(words[0], [self.script] if self.script else [], [SHOW_CONFIG]) or self.launcher_env
        )
        config = self.launcher_env.outputs.get(" ".join(SHOW_CONFIG), "")
        self._config: dict[str, str] = dict(re.findall(r"(?m)^(\w+) *= *(\S+)", config))
        self.faults: list[Fault] = []
        self.ignored: list[Word] = []
        """The `#SBATCH` lines that sbatch treats as comments."""
        self.directives: list[Directive] = []
        in_script = self._read_script(point)
        self.plan_probe(point, in_script)
        self.uses_current_job = not self.unknown and not point.resolver.submit and self._fits_current_job()
        """Whether it runs inside an allocation that satisfies its request, which the probe then uses."""
        if self.uses_current_job:
            self.modelled = None
        elif self.faults:
            self.modelled = "it would reject the script"
        elif "SLURM_JOB_ID" in self.launcher_env.env and not (self.unknown or self.is_wanted):
            self.modelled = "it asks for more than the current allocation has, and another needs --submit"
        # Only some of the options in `#PBS` and `#BSUB` lines are translated.
        is_read = self._wrap is not None or (self.source and not re.search("(?m)^#(PBS|BSUB)", self.source.text))
        if is_read and not self.faults and not self.uses_current_job:
            self.ask_slurm(point, in_script)
        self.is_remote = not self.modelled and not self.uses_current_job
        self._export = Export(self.options.value("--export") or "ALL")
        self.sets = list(self._export.settings)
        self.workdir = posixpath.normpath(posixpath.join(self.launcher_env.cwd, self.options.value("--chdir") or "."))
        self.missing_log_directories = self._missing_log_directories(point)
        self._name = str(self.options.value("--job-name") or name_of(self.script or "wrap"))
        if self._wrap is not None:
            self.inner = [["/bin/sh", "-c", self._wrap]]
        elif self.faults:
            self.inner = [Program(self.rest, opaque="sbatch would reject the script")]
        elif self.source:
            self.inner = [[*self._interpreter, self.source.path, *self.rest[1:]]]

    def _read_script(self, point: LaunchPoint) -> list[list[Given]]:
        """Read the script, record its faults, and return each component's `#SBATCH` options."""
        if self.script is None or UNKNOWN in self.script:
            return []
        path = posixpath.normpath(posixpath.join(self.launcher_env.cwd, self.script))
        if self.script not in self.launcher_env.texts or find_skipped_writer(point.path, self.rest[0]):
            self.faults = [Fault("does not exist, or cannot be read")]
            return []
        self.source = Source(path, self.launcher_env.host, self.launcher_env.texts[self.script])
        text = edited(path, self.source.text, point.edits)
        if why := why_rejected(text):
            self.faults = [Fault(why)]
            return []
        header = read_directives(text, self._table)
        if self.learn_site_options(point, header.unknown):
            header = read_directives(text, self._table)
        self.directives, self.unknown = header.directives, header.unknown
        self.faults = [
            Fault(_PROBLEMS[kind].format(word.written), word.line, word.column)
            for kind, word in header.problems
            if kind != "unknown" or word.text.partition("=")[0] in self.rejected_options
        ]
        self.faults += [
            Fault(f"gives `{each.name}` the text `{each.value}`, which no shell expands", each.line, each.column)
            for each in header.directives
            if each.name in _COUNTS and "$" in (each.value or "")
        ]
        # `#SBATCH` lines in a here-document belong to another job.
        self.ignored = [each for each in header.ignored if " -" in each.text] if "<<" not in text else []
        self._interpreter = interpreter_line(text) or ["/bin/sh"]
        if name_of(self._interpreter[0]) in BOURNE_SHELLS:
            self._interpreter = [self._interpreter[0], *grammar("shell").read(self._interpreter[1:]).kept()]
        components = [
            [each.given for each in header.directives if each.component == at] for at in range(header.components)
        ]
        components[0] += self._foreign_options(text, components[0])
        return components

    def _foreign_options(self, text: str, own: list[Given]) -> list[Given]:
        """Return the options that the script's `#PBS` or `#BSUB` lines stand for. `own` are its `#SBATCH` options."""
        if self.given[0].has("--ignore-pbs") or self.launcher_env.env.get("SBATCH_IGNORE_PBS"):
            return []
        options = translate_directives(Traced(text), option_values(Options(own, [], [], []))).options
        words = [f"{name}={value}" if value else name for name, value in options.items()]
        return self._table.read(words).given

    def _fits_current_job(self) -> bool:
        env = self.launcher_env.env
        if self.faults or len(self.components) > 1 or not env.get("SLURM_JOB_NUM_NODES", "").isdecimal():
            return False
        job = self.request.with_defaults()
        nodes, cpus_per_task = job.nodes or 1, job.cpus_per_task or 1
        cpus = list(expand_node_counts(env.get("SLURM_JOB_CPUS_PER_NODE", "")))
        if self.options.has("--ntasks-per-node"):
            has_cpus = all(each >= job.busiest_node_tasks * cpus_per_task for each in cpus)
        else:
            has_cpus = sum(each // cpus_per_task for each in cpus) >= (job.tasks or nodes)
        return len(cpus) >= nodes and has_cpus and _gpus_per_node(env, len(cpus)) >= (job.gpus_per_node or 0)

    @property
    def spool(self) -> str:
        """Return the directory in which Slurm keeps its copies of batch scripts."""
        return self._config.get("SlurmdSpoolDir", "/var/spool/slurmd").rstrip("/")

    @property
    def copy(self) -> str:
        job = self.launcher_env.env.get("SLURM_JOB_ID", "") if self.uses_current_job else self.granted or ""
        return f"{self.spool}/job{job.zfill(5)}/slurm_script"

    def _missing_log_directories(self, point: LaunchPoint) -> list[str]:
        """Return the missing directories of its output files, if Slurm is too old to create them (before 23.02)."""
        release = parse_release(self._config.get("SLURM_VERSION", ""))
        named = filter(None, (self.options.value(option) for option in ("--output", "--error")))
        directories = {posixpath.join(str(self.workdir), posixpath.dirname(each)) for each in named if "/" in each}
        tests = [["test", "-d", each] for each in sorted(directories) if "%" not in each and UNKNOWN not in each]
        launcher_env = point.inspect(self.words[0], queries=tests) if tests and release < (23, 2) else None
        return [test[-1] for test in tests if launcher_env and " ".join(test) not in launcher_env.outputs]

    def rebuild(self, inner: list[Argv]) -> Argv | Revision:
        (words,) = inner
        if self._wrap is not None:
            return self.with_option("--wrap", words[2] if words[:2] == ["/bin/sh", "-c"] else written(words))
        head = self.children[0].words[: len(self._interpreter) + 1]
        if words[: len(head)] != head:
            return Revision(tuple(self.words), None)
        return [*self.words[: len(self.words) - len(self.rest) + 1], *words[len(head) :]]

    def allocation(self, minutes: int) -> Allocation | None:
        if self.modelled or self.uses_current_job:
            return None
        own = ("--output=/dev/null", "--error=/dev/null", "--no-requeue", "--parsable")
        holder = ["/bin/bash", "--norc", "-c", _HOLD, "bash", self.sibling_program(""), str(minutes * 60)]
        return Allocation(
            hold=run_with_env(self.inherited_job_variables(), [*holder, *self.probe_request(minutes, *own)]),
            queued=r"rankdoctor queued job (\d+)\.",
            granted=r"rankdoctor holds job (\d+) on (\S+)\.",
            cancel=[self.sibling_program("scancel"), "--quiet"],
            waiting=r"rankdoctor waits for: (\w+)",
        )

    def probe(self, branch: int, inner: Argv) -> Argv:
        if self.uses_current_job:
            nodes = int(self.launcher_env.env["SLURM_JOB_NUM_NODES"])
            own = (
                self.task_variables(self.request.with_defaults(nodes))
                | self._array_variables()
                | {"SLURM_SUBMIT_DIR": self.launcher_env.cwd}
            )
            if not self.options.has("--ntasks-per-node"):
                own.pop("SLURM_TASKS_PER_NODE", None)  # Keep the allocation's own distribution of tasks.
            return self._in_job(
                {k: v for k, v in own.items() if "ARRAY" not in k or k not in self.launcher_env.env}, inner
            )
        own = self._array_variables() | {"SLURM_JOB_NAME": self._name}
        if self.modelled:
            first = dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"), "0")
            first |= {"SLURMD_NODENAME": self.launcher_env.host, "ENVIRONMENT": "BATCH"}
            return run_with_env(self.inherited_job_variables(), self._in_job(self.model() | first | own, inner))
        host, _, gpus = (self.grant.details if self.grant else "").partition("/")
        step = [self.sibling_program("srun"), f"--jobid={self.granted}", f"--nodelist={host}", "--overlap", "--whole"]
        # A batch script has all the job's GPUs on its host. A step that names none inherits the job's request, which
        # may be for all nodes or for one task (`_copy_job_tres_to_step`).
        if gpus and self._config.get("SelectType") == "select/cons_tres":
            step.append(f"--gpus={gpus}")
        step += ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--mpi=none", "--cpu-bind=none", "--input=none"]
        step += [f"--chdir={self.workdir}", f"--export={'ALL' if self._export.is_all else 'NONE'}"]
        step.append("--quiet")
        if len(self.components) > 1:
            step.append("--het-group=0")
        step += ["/bin/bash", "--norc", "-c", _ENTER, "bash", "slurm" if self._export.is_all else "all"]
        twins = [twin for option in grammar("srun").options for twin in option.twins.split()]
        misleading = [
            name for name in dict.fromkeys([*twins, *self.inherited_job_variables()]) if name in self.launcher_env.env
        ]
        return run_with_env(
            misleading, [*step, *(f"{k}={v}" for k, v in (self._export.settings | own).items()), *inner]
        )

    def drop_reason(self, name: str) -> str | None:
        return None if self._export.includes(name) else f"is given {self._export.flag}"

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        if self._export.is_all or "," in (value or ""):
            return None
        listed = [] if self._export.is_none else [self._export.text]
        return self.with_option("--export", ",".join([*listed, name if value is None else f"{name}={value}"]))

    def _array_variables(self) -> dict[str, str]:
        """Return the variables of the array's first task, which the probing job imitates."""
        numbers = [int(each) for each in re.findall(r"(?<![%:\d])\d{1,9}", self.options.value("--array") or "")]
        if not numbers:
            return {}
        first, last = min(numbers), max(numbers)
        values = {"TASK_ID": first, "TASK_MIN": first, "TASK_MAX": last, "TASK_COUNT": last - first + 1, "TASK_STEP": 1}
        return {f"SLURM_ARRAY_{k}": str(v) for k, v in values.items()} | {"SLURM_ARRAY_JOB_ID": self.granted or "0"}

    def _in_job(self, variables: dict[str, str], inner: Argv) -> Argv:
        """Wrap `inner` to run on this host, with the environment that `--export` would give the job."""
        variables = variables | self._export.settings
        if self._export.text.upper() != "ALL":
            variables["SLURM_EXPORT_ENV"] = str(self._export.text)
        entered = in_directory(self.workdir if self.options.has("--chdir") else None, variables, inner)
        if self._export.is_all:
            return entered
        # Unless `--export` is NIL, Slurm adds the environment of a fresh login.
        named = [each for each in self._export.text.split(",") if each.isidentifier()]
        logs_in = self._export.text.upper() != "NIL"
        return in_fresh_environment(["SLURM*", *named], self.launcher_env.cwd if logs_in else None, entered)


def _gpus_per_node(env: Mapping[str, str], nodes: int) -> int:
    """Return the GPUs on each node of the current allocation.

    The shell that `salloc` starts on a login node has only the variables that repeat the request.
    """
    for name, sharers in (("SLURM_GPUS_ON_NODE", 1), ("SLURM_GPUS_PER_NODE", 1), ("SLURM_GPUS", nodes or 1)):
        if count := re.search(r"\d{1,9}$", env.get(name, "")):
            return int(count[0]) // sharers
    return len(re.findall(r"[^,]+", env.get("SLURM_JOB_GPUS") or env.get("SLURM_STEP_GPUS", "")))
