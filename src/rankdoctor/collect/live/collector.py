"""Asks one group of ranks questions by launching the probe, and keeps the answers."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from rankdoctor.collect.live.daemons import survey_daemons
from rankdoctor.collect.live.inbox import Inbox
from rankdoctor.collect.live.messages import (
    Answer,
    Hello,
    LoginEnded,
    Message,
    PlanBundle,
    ProbeCall,
    ProgramAbsent,
    ViewRequest,
)
from rankdoctor.collect.live.modules import look_up_failed_modules
from rankdoctor.collect.live.payload import MAX_CODE, code_size, probe_command
from rankdoctor.collect.live.plans import Analysis, Plans
from rankdoctor.collect.live.session import NOOP, NoAllocation, Session, nonce, travels
from rankdoctor.collect.live.streams import Probe, follow
from rankdoctor.collect.live.views import build_views, store_answers
from rankdoctor.data import frameworks
from rankdoctor.data.search_locations import places
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Login, probe_launch
from rankdoctor.launch.remote.hostlist import HostList
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.launcher_env import Executable
from rankdoctor.model.modules import MODULE_VARIABLES
from rankdoctor.model.questions import Asked, Basics, Facts, Question
from rankdoctor.model.views import CommandResult, LaunchFailure, ProbeResult, SshLogin
from rankdoctor.redact.masking import as_arguments
from rankdoctor.text.words import Argv

_MAX_NAMED_HOSTS = 64
_MAX_WORDS = 8192


class LiveCollector:
    """The `Collector` of `check`. It runs the probe through the job's own launchers."""

    def __init__(
        self, session: Session, group: Group, imports: tuple[str, ...], command_size: int, deep: bool = False
    ) -> None:
        self._deep = deep
        # An all-reduce waits for the connections' result. Each has a launch of its own anyway, so its round is free.
        self.max_rounds = 3 if deep else 2
        self.probe_result = ProbeResult()
        self.launch = [self]
        """The collectors of all the groups in the same launch."""
        self._host_list = next((launcher for launcher, _ in group.each(HostList)), None)
        self._session, self._group, self._imports, self._command_size = session, group, imports, command_size
        self._has_program = bool(group.program.words) and not group.program.opaque
        self._plans = Plans()
        self._view_names: dict[str, set[str]] = {}
        """For each host, the names by which its ranks look up their load plans."""
        self._plans_expire = False
        """The ranks' search paths differ from launch to launch, so each launch analyses the job again."""

    def begin(self, also: Iterable[Question[Any]]) -> None:
        """Run the first round, which finds the ranks and their basic facts. If the launch fails, find out why."""
        if any(launcher.unprobeable_reason for launcher in self._group.launchers):
            return
        questions: list[Question[Any]] = [Basics(), *also]
        if self._has_program:
            questions.insert(0, Analysis())
        asked, *later = self._batches({question: set() for question in questions}, in_order=True)
        try:
            ran, inbox = self._session.launch(self._group.path, self._probe(asked), self._completion_test(asked))
        except NoAllocation as refusal:
            self.probe_result.breakdown = LaunchFailure(refusal.ran, "allocation")
            return
        self.probe_result.notes, self.probe_result.said = inbox.notes, ran.said
        self.probe_result.modules = look_up_failed_modules(self._session, self._group, self.probe_result)
        messages = inbox.messages
        answered = sum(isinstance(each, Hello) for each in messages)
        if self._host_list:
            self.probe_result.breakdown = _unreached_hosts(self._host_list.hosts, ran, messages)
        elif not answered and any(branch in launcher.stops for launcher, branch in self._group.each(ShellTextLauncher)):
            pass  # A script has ended in its set-up, and no launcher has failed.
        elif ran.status != 0 or (answered < (self._expected_ranks() or 1) and not inbox.notes):
            logins = self._log_in()
            reached = all(each.ran.status == 0 for each in logins)
            noop = None
            if reached and ran.status is not None:
                padded = [*NOOP, "x" * self._command_size]
                noop = self._session.launch(self._group.path, lambda _: padded)[0]
            self.probe_result.breakdown = LaunchFailure(ran, logins=logins, noop=noop)
            if fallback := self._over_ssh(self._probe(asked)):
                messages = fallback
                self.probe_result.breakdown = LaunchFailure(ran, logins=logins, noop=noop, over_ssh=True)
            prefixes = places()["prefixes"]
            self.probe_result.breakdown = survey_daemons(
                self._session, self._group.path, self.probe_result.breakdown, prefixes
            )
        self.probe_result.views = build_views(self._group, messages)
        self._store_answers(asked, messages)
        self.ask({question: hosts for batch in later for question, hosts in batch.items()})
        self._join_analysis()
        absent = {each.host: each.word for each in messages if isinstance(each, ProgramAbsent)}
        for view in (each for each in self.probe_result.views if each.host in absent and not each.key):
            # Even without Python, `sh` can tell that the program is missing, and nothing more needs to be known.
            view.answers[Basics()] = Facts(program=Executable(absent[view.host]))
            view.refusals.pop(Basics(), None)

    def ask(self, asked: Asked) -> Mapping[Question[Any], Exception]:
        """Run a later round. Each collective question gets a launch of its own."""
        if not self.probe_result.views:
            return {}
        for batch in self._batches(asked):
            if (first := next(iter(batch))).streams:
                self._follow(first)
                continue
            if self._host_list:
                seen = [view.host for view in self.probe_result.views]
                self._host_list.hosts = [
                    host for host in seen if any(not each or host in each for each in batch.values())
                ]
            self._store_answers(batch, self._launch_with_plans(batch))
        return {}

    def _launch_with_plans(self, batch: Asked) -> list[Answer]:
        """Launch once for each bundle of plans, and once more with the analyser if some ranks got no plan."""
        answers: dict[tuple[str, str, int], Answer] = {}
        for bundle in self._bundles(batch):
            for each in self._launch(batch, bundle):
                key = (each.host, each.key, each.question)
                if key not in answers or answers[key].no_plan:
                    answers[key] = each
        messages = [*answers.values()]
        wanted = [*batch.values()]
        lacking = [(each.host, wanted[each.question]) for each in messages if each.no_plan]
        if any(not hosts or host in hosts for host, hosts in lacking):
            self._plans_expire = True
            return self._launch(batch, None)
        return messages

    def _bundles(self, batch: Asked) -> list[PlanBundle | None]:
        """Return the plans for each launch of `batch`. None stands for a launch that analyses the job itself."""
        if not any(question.of_program for question in batch):
            return [[]]
        room = MAX_CODE - (code_size(_modules(batch)) if travels(self._group.path) else 0)
        is_collective = any(question.collective for question in batch)
        views = None
        if all(batch.values()) and not is_collective:
            views = {name for hosts in batch.values() for host in hosts for name in self._view_names.get(host, ())}
        bundles = self._plans.bundles(room, views)
        if self._plans_expire or (is_collective and len(bundles[0]) < len(self._plans)):
            return [None]
        return [*bundles]

    def _launch(self, batch: Asked, plans: PlanBundle | None) -> list[Answer]:
        """Return the answers of one launch."""
        breakdown, probe, messages = self.probe_result.breakdown, self._probe(batch, plans=plans), []
        if breakdown and any(question.collective for question in batch):
            return []
        if breakdown and breakdown.over_ssh:
            messages = self._over_ssh(probe)
        else:
            with contextlib.suppress(NoAllocation):
                messages = self._session.launch(self._group.path, probe, self._completion_test(batch))[1].messages
        return [each for each in messages if isinstance(each, Answer)]

    def _store_answers(self, batch: Asked, messages: Sequence[Message]) -> None:
        """Store a launch's answers in the views, and keep the load plans that came with them."""
        answers = [each for each in messages if isinstance(each, Answer)]
        for each in answers:
            self._plans.restore(each)
        store_answers(self.probe_result.views, batch, answers)
        names = {(each.host, each.key): each.view for each in answers}
        for view in self.probe_result.views if Analysis() in batch else ():
            if (analysed := view.answer(Analysis())) and (name := names.get((view.host, view.key))):
                self._plans.keep(name, analysed.plan)
                self._view_names.setdefault(view.host, set()).add(name)

    def _join_analysis(self) -> None:
        """Make the analysis part of each view's `Basics`, which is all that rules and snapshots see of it."""
        for view in self.probe_result.views:
            analysis, refusal = view.answers.pop(Analysis(), None), view.refusals.pop(Analysis(), None)
            if analysis and (facts := view.answer(Basics())):
                view.answers[Basics()] = msgspec.structs.replace(facts, python=analysis.facts)
            if refusal:
                view.answers.pop(Basics(), None)
                view.refusals[Basics()] = refusal

    def _follow(self, question: Question[Any]) -> None:
        """Run a streaming collective. One launch serves all the groups of an MPMD job, whichever is asked first."""
        views = [view for each in self.launch for view in each.probe_result.views]
        if question not in views[0].answers:
            shared = nonce()
            asked: Asked = {question: set()}
            probes = {each._group.path: each._probe(asked, shared, each._bundles(asked)[0]) for each in self.launch}
            course = follow(self._session, probes, sum(len(view.ranks) for view in views))
            for view in views:
                view.answers[question] = course

    def _batches(self, asked: Asked, in_order: bool = False) -> list[Asked]:
        """Divide the questions among as few launches as the limit on the probe's size allows.

        With `in_order`, no question is answered in an earlier launch than the one before it.
        """
        batches: list[dict[Question[Any], set[str]]] = []
        for question, hosts in asked.items():
            with_room = (
                batch
                for batch in (batches[-1:] if in_order else batches)
                if not any(each.collective for each in (question, *batch))
                if not travels(self._group.path) or code_size(_modules([question, *batch])) <= MAX_CODE
            )
            if (batch := next(with_room, None)) is None:
                batches.append(batch := {})
            batch[question] = hosts
        return [*batches]

    def _probe(self, asked: Asked, shared: str = "", plans: PlanBundle | None = None) -> Probe:
        """Build the probe's command for these questions. Without `plans`, it analyses the job itself if needed."""
        analyses = Analysis() in asked or (
            plans is None and self._has_program and any(each.of_program for each in asked)
        )
        modules = _modules([*asked, Analysis()] if analyses else asked)
        group, program = self._group, self._group.program
        last = group.path[-1] if group.path else None
        words = [] if program.opaque else [*([program.runner] if program.runner else []), *program.words]
        also_in = []
        if last:
            also_in = [*last.launcher.program_directories(last.branch)]
            if last.launcher.finds_in_cwd:
                also_in.append(".")
        request = ViewRequest(
            nonce=shared or nonce(),
            introduce=not self.probe_result.views,
            questions=[
                # A listed host goes by the name that the user gave, which it may not know as its own.
                _call_for(number, question, set() if self._host_list else hosts)
                for number, (question, hosts) in enumerate(asked.items())
            ],
            runner=program.runner is not None,
            imports=[*program.imports, *self._imports],
            frameworks=frameworks.table() if analyses else None,
            analyse=analyses and Analysis() not in asked,
            plans=plans or [],
            deep=self._deep,
            also_in=also_in,
            workdir=group.directory[1] if group.directory else None,
            linger=0.5 if (self._expected_ranks() or 0) > 16 and not self._host_list else 0,
        )
        return lambda seconds: probe_command(request, seconds, _words_for_probe(words), modules, travels(group.path))

    def _expected_ranks(self) -> int | None:
        """Return the number of ranks that the launchers start, or None if it is not known."""
        total = 1
        for launcher, branch in self._group.path:
            if (count := launcher.count(branch)) is None:
                return None
            total *= count
        return total

    def _completion_test(self, asked: Asked) -> Callable[[Inbox], bool]:
        """Return a test for whether every rank has said hello and every view on every host has answered."""
        expected = self._expected_ranks()
        seen, hellos, awaited = 0, 0, set[tuple[str, str, int]]()
        answered = set[tuple[str, str, int]]()

        def done(inbox: Inbox) -> bool:
            nonlocal seen, hellos
            for each in inbox.messages[seen:]:
                if isinstance(each, Answer):
                    answered.add((each.host, each.key, each.question))
                elif isinstance(each, Hello):
                    hellos += 1
                    if each.key:
                        put = [n for n, hosts in enumerate(asked.values()) if not hosts or each.host in hosts]
                        awaited.update((each.host, each.key, number) for number in put)
            seen = len(inbox.messages)
            return expected is not None and hellos >= expected and awaited <= answered

        return done

    def _log_in(self) -> tuple[SshLogin, ...]:
        """Try each launcher's ssh logins from where it would make them, and stop at the first launcher that fails."""
        logins: list[SshLogin] = []
        for at, (launcher, _) in enumerate(self._group.path):
            seconds = min(self._session.left * 0.4, 30)

            def attempt(login: Login, at: int = at, seconds: float = seconds) -> SshLogin:
                argv = probe_launch(self._group.path[:at], [*login.ssh, "true"])
                return SshLogin(login.host, self._session.run(argv, min(seconds, self._session.left))[0])

            logins += self._session.each(attempt, list(dict.fromkeys(launcher.logins())))
            if any(each.ran.status != 0 for each in logins):
                break
        return tuple(logins)

    def _over_ssh(self, probe: Probe) -> list[Message]:
        """Run the probe over plain ssh, bypassing the outermost launcher that allows it, and return its messages."""
        path, breakdown = self._group.path, self.probe_result.breakdown
        lost = {each.host for each in breakdown.logins if each.ran.status != 0} if breakdown else set()
        seconds = self._session.left * 0.8
        for at, (launcher, branch) in enumerate(path):
            if commands := launcher.over_ssh(branch, probe_launch(path[at + 1 :], probe(seconds))):
                argvs = [probe_launch(path[:at], argv) for host, argv in commands if host not in lost]
                inboxes = self._session.each(
                    lambda argv: self._session.run(argv, min(seconds, self._session.left))[1], argvs
                )
                return [message for inbox in inboxes for message in inbox.messages]
        return []


def _where() -> dict[str, Any]:
    """Return where to search. Ranks whose launcher drops MODULEPATH are given the user's."""
    return places() | {"modules": {name: os.environ[name] for name in MODULE_VARIABLES if name in os.environ}}


def _call_for(number: int, question: Question[Any], hosts: set[str]) -> ProbeCall:
    return ProbeCall(
        id=number,
        by=question.by,
        arguments=msgspec.structs.asdict(question) | ({"where": _where()} if question.searches else {}),
        of_program=question.of_program,
        collective=question.collective,
        streams=question.streams,
        hosts=[] if question.collective or len(hosts) > _MAX_NAMED_HOSTS else sorted(hosts),
    )


def _unreached_hosts(hosts: list[str], ran: CommandResult, messages: Sequence[Message]) -> LaunchFailure | None:
    """Return a failure that lists the hosts of `--hosts` from which no probe answered, or None if all did."""
    ended = {each.host: CommandResult(each.status, each.said) for each in messages if isinstance(each, LoginEnded)}
    seen = {each.host for each in messages if isinstance(each, Hello)}
    silent = CommandResult(None, seconds=ran.seconds)
    if ran.status and not messages:
        return LaunchFailure(ran)
    logins = tuple(SshLogin(host, ended.get(host, silent)) for host in hosts if host not in seen)
    return LaunchFailure(ran, logins=logins) if logins else None


def _modules(questions: Iterable[Question[Any]]) -> set[str]:
    """Return the probe's modules that these questions need."""
    modules = set()
    for question in questions:
        modules.add(question.by.partition(":")[0])
        if question.of_program:
            modules.add("subject")
    return modules


def _words_for_probe(words: Argv) -> Argv:
    """Return the program's first words with credentials masked. The probe needs little after the script's name."""
    kept: Argv = []
    for word, safe in zip(words, as_arguments(words), strict=True):
        if len(kept) > 3 and sum(map(len, kept)) + len(word) > _MAX_WORDS:
            break
        kept.append(word if safe == word else safe)
    return kept
