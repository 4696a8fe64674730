"""`qsub` and `bsub`. The script is replayed on this host, in a model of the job that it asks for."""

import posixpath

from rankdoctor.launch.grammar import Options, grammar, joined
from rankdoctor.launch.launcher import Declined, LaunchPoint, Program, run_with_env
from rankdoctor.launch.revision import Revision, edited
from rankdoctor.launch.schedulers.base import ModelledNode, Scheduler
from rankdoctor.launch.schedulers.directives import SCHEDULERS, read_directives, read_lines, scheduler_of
from rankdoctor.launch.shell.script import BOURNE_SHELLS, STANDARD_INPUT, Source, Submitter, interpreter_line
from rankdoctor.launch.shell.shells import ShellScript
from rankdoctor.launch.slurm.base import in_directory, in_fresh_environment
from rankdoctor.model.launcher_env import UNKNOWN, LauncherEnv
from rankdoctor.text.counts import divide_up, leading_count
from rankdoctor.text.traced import Traced
from rankdoctor.text.words import Argv, name_of

_MOST_LINES = 4096
# Puts its `$0` into a file that has no name but the descriptor.
_WITH_HOSTFILE = 'f=$(command -p mktemp) && printf %s "$0" >"$f" && exec 8<"$f" && command -p rm "$f" && exec "$@"'


class Submit(Submitter):
    names = ("qsub", "bsub")
    chooses_hosts = True
    needs_file = True
    queues = True
    modelled = "a check queues jobs only with Slurm"
    launcher_env: LauncherEnv
    scheduler: Scheduler

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        launcher_env = point.inspect(words[0])
        if launcher_env is None or point.interpreter:
            raise Declined  # `lint` reads the submitted script by itself.
        self.launcher_env, self.is_wanted = launcher_env, point.resolver.submit
        candidates = [each for each in SCHEDULERS if each.command == name_of(words[0])]
        # PBS and Grid Engine both have a `qsub`, and only the script's directives may show which one this is.
        readings = {each: grammar(each.table).read(words[1:]) for each in candidates}
        on_input = [] if all(each.rest for each in readings.values()) else self._script_on_input(point)
        names = {each: "".join(options.rest[:1] or on_input) for each, options in readings.items()}
        defaults = [name for each in candidates for name in each.default_files(launcher_env.env)]
        texts = (point.inspect(words[0], [*filter(None, names.values()), *defaults]) or launcher_env).texts
        written_for = next((each for each in candidates if scheduler_of(texts.get(names[each], "")) is each), None)
        self.scheduler = written_for or candidates[-1 if "SGE_ROOT" in launcher_env.env else 0]
        name = names[self.scheduler]
        self.given = readings[self.scheduler]
        self.rest = self.given.rest
        in_files = (texts.get(each, "").splitlines() for each in self.scheduler.default_files(launcher_env.env))
        parts = [read_lines(self.scheduler, (Traced(line) for lines in in_files for line in lines))]
        is_command = self.given.value("-b") in ("y", "yes") or "--" in self.given.own
        if self.rest and (is_command or (self.scheduler.command == "bsub" and not written_for)):
            self.inner = [self.rest]
        elif name in texts:
            self.source = Source(
                posixpath.normpath(posixpath.join(launcher_env.cwd, name)), launcher_env.host, texts[name]
            )
            parts.append(self._read_script(point, self.rest[1:]))
        else:
            self.inner = [Program(self.rest, opaque=f"the script of {self.label} could not be read")]
        self._plan(joined([*parts, self.given]))

    def _script_on_input(self, point: LaunchPoint) -> list[str]:
        """Return the name of the file on its standard input, as in `bsub <job.sh`."""
        launcher_env = point.inspect(self.words[0], queries=[STANDARD_INPUT])
        path = launcher_env.outputs.get(" ".join(STANDARD_INPUT), "") if launcher_env else ""
        return [path] if path else []

    def _read_script(self, point: LaunchPoint, arguments: Argv) -> Options:
        assert self.source
        text = edited(self.source.path, self.source.text, point.edits)
        options = read_directives(self.scheduler, Traced(text))
        shell = joined([options, self.given]).value("-S")
        interpreter = [str(shell).partition("@")[0]] if shell else interpreter_line(text) or ["/bin/bash"]
        if name_of(interpreter[0]) in BOURNE_SHELLS:
            interpreter = [interpreter[0], *grammar("shell").read(interpreter[1:]).kept()]
        self.inner = [[*interpreter, self.source.path, *arguments]]
        self._head = [*interpreter, self.source.path]
        return options

    def _plan(self, options: Options) -> None:
        self.options = options
        self.request = self.scheduler.read_request(options)
        self._exports = self.scheduler.exports(options)
        self._settings = dict(each.split("=", 1) for each in self.scheduler.named_exports(options) if "=" in each)
        self.sets = list(self._settings)
        cwd = self.launcher_env.cwd
        self.workdir = posixpath.normpath(
            self.scheduler.directory(options, cwd, self.launcher_env.env.get("HOME", cwd))
        )

    @property
    def copy(self) -> str:
        return "/var/spool/job_scripts/0"

    def rebuild(self, inner: list[Argv]) -> Argv | Revision:
        (words,) = inner
        if self.source is None:
            return [*self.words[: len(self.words) - len(self.rest)], *words]
        if words[: len(self._head)] != self._head or (words[len(self._head) :] and not self.rest):
            return Revision(tuple(self.words), None)
        return [*self.words[: len(self.words) - len(self.rest[1:])], *words[len(self._head) :]]

    def drop_reason(self, name: str) -> str | None:
        if self._exports is None or name in self._exports or name in self._settings:
            return None
        return "is given `-env`" if self.scheduler.command == "bsub" else "is not given `-V`"

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        if self.scheduler.command == "bsub" or self.options.has("-v") or "," in (value or ""):
            return None
        return [self.words[0], "-v", name if value is None else f"{name}={value}", *self.words[1:]]

    def probe(self, branch: int, inner: Argv) -> Argv:
        nodes, cwd = self._modelled_nodes(), self.launcher_env.cwd
        variables = {name: str(value) for name, value in self.scheduler.variables(self.request, nodes).items()}
        variables |= {self.scheduler.hostfile_variable: "/dev/fd/8", self.scheduler.submit_directory_variable: cwd}
        # Every job has a directory of its own there, or else the node's.
        variables["TMPDIR"] = self.launcher_env.env.get("TMPDIR", "/tmp")
        start = ["/bin/bash", "--norc", "-c", _WITH_HOSTFILE, self.scheduler.hostfile(nodes)]
        entered = in_directory(self.workdir, {}, [*start, *run_with_env((), inner, **variables, **self._settings)])
        if self._exports is None:
            return entered
        return in_fresh_environment([each for each in self._exports if each.isidentifier()], cwd, entered)

    def _modelled_nodes(self) -> list[ModelledNode]:
        """Return the job's nodes. The others have loopback addresses, so that a script can count distinct names."""
        request = self.request
        count = min(request.nodes or 1, _MOST_LINES)
        tasks = request.tasks or leading_count(request.written.get("tasks")) or count
        each = min(request.tasks_per_node or divide_up(tasks, count), _MOST_LINES // count)
        names = [self.launcher_env.host, *(f"127.1.{at // 250}.{at % 250 + 1}" for at in range(1, count))]
        return [ModelledNode(name, max(min(each, tasks - at * each), 1)) for at, name in enumerate(names)]


class Unsubmitted(Submit):
    """A batch script that is given to a shell outside any job. It is checked as the job that it asks for."""

    def __init__(
        self, script: ShellScript, point: LaunchPoint, scheduler: Scheduler, launcher_env: LauncherEnv
    ) -> None:
        Submitter.__init__(self, script.words, point)
        assert script.source
        self.scheduler, self.launcher_env, self.is_wanted = scheduler, launcher_env, point.resolver.submit
        self.source, self.given = script.source._replace(checksum=""), Options([], [], [], [])
        self.rest = [script.name, *script.arguments]
        self._plan(self._read_script(point, script.arguments))
        self._exports, self.workdir = None, launcher_env.cwd

    @property
    def label(self) -> str:
        return f"`{self.scheduler.command}`"


def as_batch_job(script: ShellScript, point: LaunchPoint) -> Unsubmitted | None:
    """Return the job that a script asks for, if it has directives and this shell is not in a job."""
    scheduler = scheduler_of(script.text) if script.source else None
    launcher_env = point.found if scheduler else None
    if scheduler is None or launcher_env is None or UNKNOWN in script.name:
        return None
    if any(name in launcher_env.env for name in ("SLURM_JOB_ID", *(each.job_variable for each in SCHEDULERS))):
        return None
    return Unsubmitted(script, point, scheduler, launcher_env)
