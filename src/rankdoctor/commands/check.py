"""`check`: read the command, see what its ranks see, judge, and try the fixes."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from rankdoctor.collect.live.collector import LiveCollector
from rankdoctor.collect.live.session import Session
from rankdoctor.engine.context import JobContext, Shell, Stage
from rankdoctor.engine.discovery import OF_A_CHECK, load_rule, rule_ids, rules
from rankdoctor.engine.judge import Judgement
from rankdoctor.engine.links import Links
from rankdoctor.engine.loop import ask_and_judge
from rankdoctor.engine.prover import Checked, Command, Prover
from rankdoctor.launch.discovery import reaches_hosts
from rankdoctor.launch.grammar import UsageError
from rankdoctor.launch.job import nodes_of, read_job
from rankdoctor.launch.remote.hostlist import HostList, read_nodeset
from rankdoctor.launch.revision import Revision
from rankdoctor.launch.shell.script import Submitter
from rankdoctor.launch.shell.shells import ShellScript
from rankdoctor.model.installed import description_of
from rankdoctor.model.inventory import Inventory
from rankdoctor.model.own_faults import own_faults
from rankdoctor.model.questions import Question
from rankdoctor.model.report import Finding, Private, Report, Unchecked, verdict_of
from rankdoctor.probe.secrets import MASK, is_secret
from rankdoctor.redact.jobs import JobContents
from rankdoctor.render.hosts import excluded
from rankdoctor.text.words import as_typed

if TYPE_CHECKING:
    from rankdoctor.snapshot.model import Snapshot
    from rankdoctor.snapshot.recording import Recorder

_LEAST_TIME_TO_PROVE = 2.0


class Options(NamedTuple):
    imports: tuple[str, ...] = ()
    deep: bool = False
    hosts: str | None = None
    submit: bool = False
    seconds: float = 120
    queue_seconds: float = 600
    ignored: Collection[str] = ()
    strict: bool = False
    describe: bool = False
    """Fill in `Report.setups`, which takes one more launch. `against` and `keep` imply it."""
    against: "Snapshot | None" = None
    keep: "Callable[[Snapshot], None] | None" = None
    """A function that receives the check's snapshot."""


class _Examined(NamedTuple):
    context: JobContext
    judgement: Judgement
    from_scripts: Sequence[Finding] = ()
    """The findings that rest on a script's text."""
    private: Sequence[Private] = ()
    """The values that those findings quote."""


def check(command: Command, options: Options, progress: Callable[[str], None] = lambda _: None) -> Report:
    """Check a command, or this shell and its Python if the command is empty. Raises UsageError."""
    command = tuple(as_typed(command))
    if len(command) == 1 and " " in command[0] and not os.path.exists(command[0]):
        raise UsageError("the command is one quoted word: give it without the quotes, or after `bash -c`")
    hosts = [] if options.hosts is None else read_nodeset(options.hosts)
    if hosts and command and reaches_hosts(command[0]):
        raise UsageError(f"`{command[0]}` chooses its own hosts; --hosts is for a program with no launcher, or none")
    if not command and (options.imports or not hosts):
        command = _this_python(options.imports)
    with closing(Session(options.seconds, options.submit, options.queue_seconds, progress)) as session:
        session.meanwhile = partial(rules, *OF_A_CHECK)
        progress("looking at what the ranks see")
        recorder = _recorder(session) if options.describe or options.against or options.keep else None
        examined = _examine(Revision(command), hosts, session, options, [Inventory()] if hosts else [], recorder)
        context, judgement = examined.context, examined.judgement
        trials = list({question: None for host in context.hosts for question in host.view.answers if question.confirms})
        cut_short = []

        def recheck(fixed: Revision) -> Checked | None:
            if session.left < _LEAST_TIME_TO_PROVE:
                cut_short.append(Unchecked("some of the fixes", "the time ran out; --timeout allows more"))
                return None
            progress("trying a fix")
            try:
                return _for_prover(_examine(fixed, hosts, session, options, trials))
            except UsageError:
                return None

        findings, combined = Prover(_for_prover(examined), recheck).settle()
    # The rules have imported nearly all of this while the probe ran. At the top, it would delay the first launch.
    from rankdoctor.analysis.placement.rank_map import map_ranks

    unchecked = judgement.unchecked + cut_short[:1]
    report = Report(
        verdict=verdict_of(findings, unchecked, options.strict),
        findings=findings,
        command=combined,
        passed=judgement.passed,
        unchecked=unchecked,
        exclude=excluded(findings),
        hosts=tuple(dict.fromkeys(host.name for host in context.hosts)),
        ranks=0 if hosts else _count_ranks(context),
        checked=command,
        placement=() if hosts or own_faults(unchecked) else map_ranks(context),
        private=(*JobContents(context.job, context.probe_results.values()).for_report(), *examined.private),
    )
    if recorder is None:
        return report
    return _add_snapshot_facts(
        report, recorder.snapshot(context, hosts, report, judgement, examined.from_scripts), options
    )


def _recorder(session: Session) -> "Recorder":
    from rankdoctor.snapshot.recording import Recorder

    return Recorder(session)


def _add_snapshot_facts(report: Report, snapshot: "Snapshot", options: Options) -> Report:
    """Save the snapshot if asked, and add the hosts' software and its changes to the report."""
    from rankdoctor.snapshot.changes import changes_between
    from rankdoctor.snapshot.setups import setups_of, undescribed

    if options.keep:
        options.keep(snapshot)
    if options.against:
        report = replace(report, against=options.against.taken, changes=changes_between(options.against, snapshot))
    unchecked = report.unchecked + undescribed(snapshot, options.against)
    verdict = verdict_of(report.findings, unchecked, options.strict)
    return replace(report, verdict=verdict, unchecked=unchecked, setups=setups_of(snapshot))


def _examine(
    revision: Revision,
    hosts: list[str],
    session: Session,
    options: Options,
    trials: list[Question[Any]],
    recorder: "Recorder | None" = None,
) -> _Examined:
    """Read a command, probe its ranks and run the rules.

    `trials` are run whether or not a rule asks for them, so that a fix must pass the test that the fault failed.
    """
    listed = partial(HostList, hosts=hosts, directory=os.getcwd(), seconds=session.left * 0.45)
    job = read_job(list(revision.command), recorder or session, listed if hosts else None, edits=revision.edits or ())
    size = sum(len(word) + 1 for word in revision.command)
    collectors = {group: LiveCollector(session, group, options.imports, size, options.deep) for group in job.groups}
    for group, collector in collectors.items():
        collector.launch = [collectors[each] for each in job.groups if each.launch == group.launch]
        collector.begin(question for question in trials if not question.collective)
        if len(collector.launch) == 1:
            collector.ask({question: set() for question in trials if question.collective})
    env = {name: MASK if is_secret(name) else value for name, value in os.environ.items()}
    shell = Shell(os.uname().nodename, os.getcwd(), env, Links())
    context, judgement = ask_and_judge(
        collectors,
        partial(JobContext, job, shell, deep=options.deep),
        options.ignored,
        before_asking=partial(session.progress, "making real trials" if options.deep else "confirming what it found"),
    )
    for collector in collectors.values():
        if recorder and collector.probe_result.views:
            session.progress("reading builds and versions")
            collector.ask({description_of(collector.probe_result): set()})
    nodes = [node for _, node in nodes_of(job) if isinstance(node, Submitter | ShellScript)]
    # A submitter with no source may have been given its text on the command line.
    if not any(node.source or (isinstance(node, Submitter) and node.inner) for node in nodes):
        return _Examined(context, judgement)
    # This imports all of `lint`, which a command with no script does not need.
    from rankdoctor.commands.check_scripts import add_script_findings

    return _Examined(context, *add_script_findings(context, judgement, options.ignored))


def _count_ranks(context: JobContext) -> int:
    """Return the size of the largest launch, counting only the ranks that a real launcher started."""
    started: Counter[int] = Counter()
    for group, probe_result in context.probe_results.items():
        if not group.modelled and not (probe_result.breakdown and probe_result.breakdown.over_ssh):
            started[group.launch] += sum(len(view.ranks) for view in probe_result.views)
    return max(started.values(), default=0)


def _for_prover(examined: _Examined) -> Checked:
    context, judgement = examined.context, examined.judgement
    real = not any(group.modelled or context.probe_results[group].breakdown for group in context.job.groups)
    hosts = {host.name for host in context.hosts if not host.group.modelled}
    found = {finding.rule for finding in judgement.findings} & rule_ids()
    stops = frozenset(name for name in found if load_rule(name).stage == Stage.LAUNCH)
    return Checked(judgement.findings, judgement.unchecked, hosts, real, stops, tuple(context.job.root.words))


def _this_python(imports: tuple[str, ...]) -> Command:
    python = next((name for name in ("python", "python3") if shutil.which(name)), None)
    if python is None and not imports:
        return ("true",)
    return (python or "python3", "-c", f"import {', '.join(imports)}" if imports else "pass")
