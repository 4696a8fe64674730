"""What a rule is given: the job, the shell that it is launched from, and what each group of ranks saw."""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from msgspec.structs import replace

from rankdoctor.engine.excuses import MAY_SUPPLY, Excuses
from rankdoctor.engine.links import Links
from rankdoctor.engine.origins import add_origins
from rankdoctor.launch.job import Group, Job
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.launcher_env import UNKNOWN, Note
from rankdoctor.model.loads import Place
from rankdoctor.model.questions import Question
from rankdoctor.model.report import Evidence, Finding, Fix, Location, Passed, Unchecked
from rankdoctor.model.skipped import Thing
from rankdoctor.model.views import HostView, ProbeResult
from rankdoctor.text.words import Argv

if TYPE_CHECKING:
    from rankdoctor.jobfiles.model import Model

T = TypeVar("T")
F = TypeVar("F")
P = ParamSpec("P")

_ONLY_IMPORTS = re.compile(r"(?:pass\b|import [\w., ]+(?![\w., ])|[;\s])+")


class Stage(IntEnum):
    """The point at which a job runs into a fault. Of two equally severe findings, the earlier one comes first."""

    REACH = 0
    ENTER = 1
    LAUNCH = 2
    START = 3
    LOAD = 4
    CONNECT = 5
    INITIALISE = 6
    RUN = 7
    TRIAL = 8
    """Not a stage of the job: these rules come last, and see the others' errors in `JobContext.errors`."""


class Ask(NamedTuple):
    """A rule's request for more facts: one question for the ranks of one `HostView`."""

    group: Group
    view: HostView
    question: Question[Any]


Outcome = Finding | Passed | Unchecked | Ask


class Shell(NamedTuple):
    """The host, directory and environment in which rankdoctor was started."""

    host: str
    cwd: str
    env: dict[str, str]
    links: Links = Links(stored={})


class JobContext:
    """Everything that is known about a job. Each rule's `judge` function receives it."""

    model: "Model | None" = None
    """The model of a job file. If it is set, the hosts' facts come from the model and nothing was observed."""

    def __init__(self, job: Job, shell: Shell, probe_results: dict[Group, ProbeResult], deep: bool = False) -> None:
        self.deep = deep
        """The user has asked for real trials, even of things that are not predicted to fail."""
        self.job, self.shell, self.probe_results = job, shell, probe_results
        self.hosts = [HostContext(self, group, view) for group in job.groups for view in probe_results[group].views]
        self.errors: list[Finding] = []
        """The errors that the rules before `Stage.TRIAL` have found so far."""
        self._fatal_if_real: set[str] = set()
        """The titles of the errors that became warnings only because a model answered in a launcher's place."""
        self._cache: dict[Callable[[JobContext], Any], Any] = {}

    def cached(self, derive: Callable[["JobContext"], T]) -> T:
        """Return `derive(self)`, computing it only once however many rules need it."""
        if derive not in self._cache:
            self._cache[derive] = derive(self)
        result: T = self._cache[derive]
        return result

    def shared(self, derive: Callable[[F], T], fact: F) -> T:
        """Return `derive(fact)`, computing it only once for a fact that equal hosts share, such as `Facts.loads`."""
        known, key = self.cached(_results), (derive, id(fact))
        if key not in known:
            known[key] = derive(fact), fact  # While the fact is kept, no other object can have its identity.
        result: T = known[key][0]
        return result

    def hosts_of_launch(self, number: int) -> list["HostContext"]:
        """Return the hosts of all the groups that belong to one launch line."""
        return self.cached(_hosts_by_launch).get(number, [])

    def fix(self, title: str, launcher: Launcher, words: Argv) -> Fix:
        """Return a fix that replaces one launcher's command line with `words`."""
        return self.job.amended({launcher: words}).as_fix(title)

    def place_finding(self, finding: Finding, group: Group, host: str, by_model: bool = False) -> Finding:
        """Attach a finding to a host, and lower its severity or confidence if the evidence is indirect.

        With `by_model`, a model of the launcher is enough to establish the fault, so an error stays an error.
        """
        finding = replace(add_origins(finding, group), launch=group.launch, hosts=(host,))
        if finding.severity == "error" and any(
            branch in launcher.optional for launcher, branch in group.each(ShellTextLauncher)
        ):
            optional = Evidence("the shell text may not reach this line, or continues if it fails")
            finding = replace(finding, severity="warning", evidence=(*finding.evidence, optional))
        breakdown = self.probe_results[group].breakdown
        if launcher := group.modelled:
            remark = (
                f"{launcher.label} was not run, so this rests on its model and "
                "on this host; the ranks' hosts may differ"
            )
            certain = by_model and not any(each.unknown for each in group.launchers)
            if finding.severity == "error" and not certain:
                self._fatal_if_real.add(finding.title)
                finding = replace(finding, severity="warning")
            finding = replace(finding, ranks=())
        elif breakdown and breakdown.over_ssh:
            remark = "the launcher did not start the probe, so this was seen over plain ssh"
        else:
            return finding
        confidence = "likely" if finding.confidence == "confirmed" else finding.confidence
        return replace(finding, confidence=confidence, evidence=(*finding.evidence, Evidence(remark, host)))

    def is_fatal(self, finding: Finding) -> bool:
        """Tell whether a placed finding stops the job, if the ranks' hosts are as it was seen."""
        return finding.severity == "error" or finding.title in self._fatal_if_real

    def why_may_exist(
        self, group: Group, thing: Thing, name: str, at: HostView | Note | None = None, paths: Sequence[str] = ()
    ) -> str | None:
        """Return why something that was not found may still exist when the job runs, or None.

        `at` is where it was missed: by some ranks, or by a set-up line. `paths` names the search path variables.
        """
        if UNKNOWN in name:
            return "its name depends on a value that the replay of the shell text does not have"
        if thing == "file" and (
            copier := next((launcher for launcher in group.launchers if launcher.copies_files), None)
        ):
            return f"{copier.label} is told to copy files to the hosts, which a check does not do"
        if omitted := next(
            (each for launcher in group.launchers for each in launcher.omissions if thing in each.makes), None
        ):
            return f"a check leaves out {omitted.what}, which may supply it"
        probe_result = self.probe_results.get(group) or ProbeResult()
        excuses = Excuses(group, probe_result, self.shell.cwd, self.shell.env, self.shell.links, at)
        line = excuses.supplier(thing, name, paths)
        return f"{line.label} {MAY_SUPPLY}" if line else None


class HostContext(NamedTuple):
    """The ranks of one group that see the same things on one host."""

    context: JobContext
    group: Group
    view: HostView

    @property
    def name(self) -> str:
        return self.view.host

    @property
    def is_idle(self) -> bool:
        """Tell whether the program only imports, or there is none. The user is then asking about the machine itself."""
        words = self.group.program.words
        if self.view.facts.python:
            return len(words) == 3 and words[1] == "-c" and bool(_ONLY_IMPORTS.fullmatch(words[2]))
        return words in ([], ["true"])

    def pending(self, *questions: Question[Any]) -> list[Ask]:
        """Return an `Ask` for each of these questions that has not been answered or refused yet."""
        put = (self.view.answers, self.view.refusals)
        return [
            Ask(self.group, self.view, question) for question in questions if not any(question in each for each in put)
        ]

    def evidence(self, text: str, place: Place | None = None) -> Evidence:
        return Evidence(text, self.view.host, place.path, place.line) if place else Evidence(text, self.view.host)

    def passed(self, what: str) -> Passed:
        return Passed(what, (self.view.host,))

    def unchecked(self, what: str, why: str, required: bool = True) -> Unchecked:
        return Unchecked(what, why, (self.view.host,), required)

    def report(self, finding: Finding, by_model: bool = False) -> Finding:
        """Return the finding, attached to this host and its ranks. See `JobContext.place_finding` for `by_model`."""
        ranks = tuple(rank.number for rank in self.view.ranks if rank.number is not None)
        return self.context.place_finding(replace(finding, ranks=ranks), self.group, self.view.host, by_model)

    def report_missing(self, finding: Finding, thing: Thing, name: str, *paths: str) -> Finding | Unchecked:
        """Return a finding that `name` is missing, or an unchecked entry if a skipped line may supply it.

        `paths` names the search path variables in which it was looked for.
        """
        why = self.context.why_may_exist(self.group, thing, name, self.view, paths)
        for variable in paths:
            if UNKNOWN in self.view.env.get(variable, ""):
                why = f"{variable} depends on a command that was not run"
        return self.unchecked(f"`{name}`, which was not found", why, self.context.is_fatal(finding)) if why else finding


def per_group(function: Callable[Concatenate[HostContext, P], T]) -> Callable[Concatenate[HostContext, P], T]:
    """Cache a function whose result is the same for every host of a group, so that it runs once on 1,000 hosts."""

    @wraps(function)
    def once(host: HostContext, /, *arguments: P.args, **named: P.kwargs) -> T:
        known, key = host.context.cached(_results), (function, host.group, arguments, *named.items())
        if key not in known:
            known[key] = function(host, *arguments, **named)
        result: T = known[key]
        return result

    return once


def per_host(function: Callable[[HostContext], T]) -> Callable[[HostContext], T]:
    """Cache a function of one host that several rules call."""

    @wraps(function)
    def once(host: HostContext) -> T:
        known, key = host.context.cached(_results), (function, host.group, id(host.view))
        if key not in known:
            known[key] = function(host)
        result: T = known[key]
        return result

    return once


def _results(_: JobContext) -> dict[object, Any]:
    return {}


def _hosts_by_launch(context: JobContext) -> dict[int, list[HostContext]]:
    launches: dict[int, list[HostContext]] = {}
    for host in context.hosts:
        launches.setdefault(host.group.launch, []).append(host)
    return launches


def location(place: Place | None) -> Location | None:
    return Location(place.path, place.line, place.column) if place else None
