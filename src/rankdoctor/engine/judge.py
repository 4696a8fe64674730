"""Runs the rules over a `JobContext`, and merges their results so that each cause is one finding."""

import re
from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from rankdoctor.engine.context import Ask, JobContext, Outcome, Stage
from rankdoctor.engine.coverage import coverage
from rankdoctor.engine.discovery import OF_A_CHECK, Reads, Rule, load_rule, rules
from rankdoctor.engine.setup_failures import causes_first
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.own_faults import own_fault
from rankdoctor.model.questions import Question
from rankdoctor.model.report import Finding, Passed, Unchecked

T = TypeVar("T", Finding, Passed, Unchecked)
_STREAM = re.compile(r"(?<![\w/.])/(?:dev/stdin|(?:dev|proc/self)/fd/\d+)\b")
_SEVERITIES = ("error", "warning", "note")

NOT_GATHERED = "it was not gathered"


class Judgement(NamedTuple):
    """The merged results of one pass over the rules."""

    findings: list[Finding]
    passed: list[Passed]
    unchecked: list[Unchecked]
    asks: list[Ask]


def judge(context: JobContext, ignored: Collection[str] = ()) -> Judgement:
    """Run the rules that apply to the context, and merge their outcomes."""
    return merge_outcomes(context, run_rules(context, ignored, {}))


def run_rules(
    context: JobContext, ignored: Collection[str], failures: Mapping[Question[Any], Exception]
) -> list[Outcome]:
    """Return the outcomes of the rules that apply to the context, host by host.

    `failures` holds the questions that raised an exception. A rule that asks one of them counts as not checked.
    """
    outcomes: list[Outcome] = []
    applicable = rules("files", "both", "all") if context.model else rules(*OF_A_CHECK)
    for rule in (each for each in applicable.values() if each.id not in ignored):
        own = _outcomes_of(rule, context, failures)
        if not context.model:
            own = [_unless_about_a_stream(each, rule) if isinstance(each, Finding) else each for each in own]
        if rule.stage < Stage.TRIAL:
            context.errors += [each for each in own if isinstance(each, Finding) and each.severity == "error"]
        outcomes += own
    if not context.model:
        outcomes += coverage(context)
    return outcomes


def merge_outcomes(context: JobContext, outcomes: list[Outcome]) -> Judgement:
    """Make one finding of each cause. The questions that are still open are reported as not checked."""
    asks = [each for each in outcomes if isinstance(each, Ask)]
    outcomes = outcomes + [Unchecked(ask.question.about, NOT_GATHERED, (ask.view.host,), required=True) for ask in asks]
    outcomes = [
        replace(each, what=each.what.replace(UNKNOWN, "...")) if isinstance(each, Unchecked) else each
        for each in outcomes
    ]
    findings = _merge_hosts([each for each in outcomes if isinstance(each, Finding)])
    findings = [each for each in findings if not any(_explains(cause, each) for cause in findings)]
    if any(launcher.path for group in context.job.groups for launcher, _ in group.each(ShellTextLauncher)):
        # A fault in a script's set-up is found again for each of its launch lines.
        findings = [*{(e.rule, e.title, e.severity, e.hosts, e.location): e for e in reversed(findings)}.values()][::-1]
    return Judgement(
        most_severe_first(findings if context.model else causes_first(findings)),
        _merge_hosts([each for each in outcomes if isinstance(each, Passed)]),
        sorted(_merge_hosts([each for each in outcomes if isinstance(each, Unchecked)]), key=lambda e: not e.required),
        asks,
    )


def judge_existing_job(reads: Reads, facts: object, ignored: Collection[str] = ()) -> Judgement:
    """Run the rules of `inspect` that read this kind of facts. They are given all of them at once, and ask nothing."""
    outcomes: list[Outcome] = []
    for rule in rules(reads, "request" if reads == "scheduler" else "all").values():
        if rule.id not in ignored:
            outcomes += _outcomes_of(rule, facts, {})
    return Judgement(
        most_severe_first([each for each in outcomes if isinstance(each, Finding)]),
        [each for each in outcomes if isinstance(each, Passed)],
        [each for each in outcomes if isinstance(each, Unchecked)],
        [],
    )


def _outcomes_of(rule: Rule, context: object, failures: Mapping[Question[Any], Exception]) -> list[Outcome]:
    """Run one rule. If it raises an exception, return an entry that says so in place of all its outcomes."""
    try:
        outcomes = list(rule.judge(context))
        for each in outcomes:
            if isinstance(each, Ask) and each.question in failures:
                return [own_fault(f"the rule `{rule.id}`", failures[each.question])]
    except Exception as error:
        return [own_fault(f"the rule `{rule.id}`", error)]
    return [replace(each, rule=rule.id) if isinstance(each, Finding) else each for each in outcomes]


def _unless_about_a_stream(outcome: Finding, rule: Rule) -> Outcome:
    """Withdraw a finding about a file such as `<(...)`, which the job inherits and the check is not given."""
    texts = [outcome.subject or ""]
    if rule.stage <= Stage.LAUNCH:
        texts += [each.text for each in outcome.evidence]  # A launcher names its hostfile only in its complaint.
    if stream := _STREAM.search("\n".join(texts)):
        why = "it is an open file of the calling shell, and to read it would take its content from the job"
        return Unchecked(f"`{stream[0]}`", why, outcome.hosts, required=True)
    return outcome


def most_severe_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: (_SEVERITIES.index(each.severity), each.launch or 0))


def is_as_severe(one: Finding, other: Finding) -> bool:
    """Tell whether `one` is at least as severe as `other`."""
    return _SEVERITIES.index(one.severity) <= _SEVERITIES.index(other.severity)


def _explains(cause: Finding, consequence: Finding) -> bool:
    """Tell whether `consequence` follows from `cause`, and so need not be reported."""
    as_severe = is_as_severe(cause, consequence)
    return consequence.rule in load_rule(cause.rule).explains and cause.launch == consequence.launch and as_severe


def _merge_hosts(items: list[T]) -> list[T]:
    """Merge the entries that differ only in their hosts and ranks. The one with the most evidence is kept."""
    equal: dict[Hashable, list[T]] = {}
    for each in items:
        key = (
            (each.rule, each.title, each.severity, each.launch, None if each.hosts else each.location)
            if isinstance(each, Finding)
            else replace(each, hosts=())
        )
        equal.setdefault(key, []).append(each)
    merged = []
    for same in equal.values():
        best = max(same, key=lambda each: len(each.evidence) if isinstance(each, Finding) else 0)
        one = replace(best, hosts=tuple(dict.fromkeys(host for each in same for host in each.hosts)))
        if isinstance(one, Finding):
            ranks = {rank for each in same if isinstance(each, Finding) for rank in each.ranks}
            one = replace(one, ranks=tuple(sorted(ranks)))
        merged.append(one)
    return merged
