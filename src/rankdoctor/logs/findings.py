"""Turns the events of a log into findings."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rankdoctor.data.signatures import Signature
from rankdoctor.logs.advice import Adviser, JobTraits
from rankdoctor.logs.catalog import Catalog
from rankdoctor.logs.causes import Causes, Tier
from rankdoctor.logs.closing import Closing, find_closing
from rankdoctor.logs.culprits import ABOUT_A_DEATH, Blame, Culprits
from rankdoctor.logs.last_words import Grade, LastWords, find_last_words
from rankdoctor.logs.ledger import Event, Ledger, Place
from rankdoctor.logs.opening import includes_job_start
from rankdoctor.logs.outcome import Outcome
from rankdoctor.logs.speakers import Speaker
from rankdoctor.logs.time_limit import describe_time_limit, is_time_limit
from rankdoctor.logs.tracebacks import is_plain_error, reads_from_child
from rankdoctor.model.report import Evidence, Finding, Fix, JobOutcome, Location, Severity

_MAX_ERRORS, _MAX_OTHERS, _MAX_FALLOUT = 4, 4, 2
_ENDINGS: dict[JobOutcome, str] = {
    "succeeded": "it ran to its end",
    "failed": "it failed",
    "cancelled": "it was stopped from outside",
    "unknown": "the log does not show how it ended",
}
_QUOTE_WIDTH, _CODE_WIDTH, _REASON_WIDTH = 400, 140, 500
_GLOG_TIME = re.compile(r"^[EF]\d{4} [\d:.]+ +\d+ ")
_SAME_FAULT_LINES = 10
"""A known message this close above a program's own is about the same fault."""


class Diagnosis(NamedTuple):
    findings: list[Finding]
    root: Event | None
    outcome: JobOutcome
    inconclusive: bool = False
    """The log shows neither failure nor success, and it ends with a line that looks like an error."""

    @property
    def title(self) -> str:
        """Return one line on how the attempt ended."""
        errors = (each.title for each in self.findings if each.severity == "error")
        return next(errors, _ENDINGS[self.outcome])


def diagnose(
    ledger: Ledger, catalog: Catalog, ignored: Collection[str], failed: bool | None, traits: Collection[str] = ()
) -> Diagnosis:
    """Return the findings for a ledger.

    `failed` is the job's result if it was watched as it ran, and otherwise None. `traits` are known from elsewhere.
    """
    return _FindingBuilder(ledger, catalog, ignored, failed is not None, traits).diagnose(failed)


class _FindingBuilder:
    def __init__(
        self, ledger: Ledger, catalog: Catalog, ignored: Collection[str], watched: bool, traits: Collection[str]
    ) -> None:
        self._ledger, self._conclusions, self._ignored = ledger, catalog.conclusions, ignored
        self._catalog = catalog
        self._culprits, self._outcome = Culprits(ledger, watched or includes_job_start(ledger)), Outcome(ledger)
        self._causes = Causes(ledger, self._culprits, self._outcome, catalog.hints, ignored)
        seen = {*ledger.harmless, *(each.signature.id for each in ledger.events.values() if each.signature)}
        self._job = JobTraits(catalog.advice, ledger.excerpts.text(), seen, traits)

    def diagnose(self, failed: bool | None) -> Diagnosis:
        tier, events = self._causes.tier, self._causes.events
        outcome, signs = self._outcome.decide(events, marks=not self._ignored, failed=failed)
        if outcome in ("succeeded", "unknown"):
            closing = self._closing_words() if failed is None and not self._ignored else None
            if not closing or not closing.is_fatal:
                return self._diagnose_unfailed(outcome, closing, failed)
            outcome, signs = "failed", [closing.place]
        if outcome == "cancelled" and not any(map(self._outcome.is_from_scheduler, events)):
            findings = [self._finding(self._conclusions["stopped-job"], {}, Blame(), [_quote_line(signs[0], "says")])]
            return Diagnosis(self._without_ignored(findings + self._nonfatal_findings()), None, outcome)
        root = next(filter(self._may_be_root, events), None)
        if root is None and not self._culprits.fatal and not self._culprits.absent:
            root = next((each for each in events if tier[each] == Tier.SURVIVED and each.raised), None)
        words = self._last_words(root)
        if root and words and _outweighs(words, root, tier[root]):
            root = None
        findings = [self._root_finding(root, signs, words)]
        if root and is_time_limit(root):
            findings = [describe_time_limit(findings[0], root, self._ledger)]
        for each in events:
            if each is not root and len(findings) < _MAX_ERRORS and self._is_independent(each, findings):
                findings.append(self._event_finding(each, self._culprits.named_by(each), "error"))
        findings += [self._nonfatal_finding(each) for each in [*filter(_slows, events)][:_MAX_OTHERS]]
        return Diagnosis(self._without_ignored(findings + self._divergence_findings()), root, outcome)

    def _closing_words(self) -> Closing | None:
        """Return the error message that a log ends on, if only an epilogue follows it."""
        if self._outcome.has_succeeded:
            return None
        closing = find_closing(self._ledger, self._catalog)
        return closing if closing and self._outcome.is_final(closing.place) else None

    def _diagnose_unfailed(self, outcome: JobOutcome, closing: Closing | None, failed: bool | None) -> Diagnosis:
        findings, last = self._nonfatal_findings(), closing.place if closing else self._outcome.last_error
        if failed is None and (guess := next(filter(self._outcome.stops_on_guess, self._causes.events), None)):
            root = next(filter(self._may_be_root, self._causes.events), guess)
            first = self._nonfatal_finding(root)
            findings = self._without_ignored([first, *(each for each in findings if each != first)])
            return Diagnosis(findings, root, "unknown", inconclusive=True)
        near = [each for each in self._causes.events if last and _is_near(each.place, last)]
        # A known complaint may end the error file of a job that went on to work in its output file.
        worked_elsewhere = bool(last and self._ledger.paces.keys() - {last.stream})
        is_past = any(worked_elsewhere or self._outcome.survived(each) for each in near)
        is_open = (closing or outcome == "unknown") and not is_past
        if not last or not is_open or self._ignored:
            return Diagnosis(self._without_ignored(findings), None, outcome)
        if not (near and findings):
            title = f"the log ends with what looks like an error: {_shorten(last.text, _QUOTE_WIDTH)}"
            findings.insert(0, replace(self._unknown_finding([last], Blame()), severity="warning", title=title))
        return Diagnosis(findings, None, "unknown", inconclusive=True)

    def _nonfatal_findings(self) -> list[Finding]:
        tier, events = self._causes.tier, self._causes.events
        nonfatal = [each for each in events if tier[each] < Tier.FALLOUT or _is_worth_reporting(each, tier[each])]
        return self._divergence_findings() + [self._nonfatal_finding(each) for each in nonfatal[:_MAX_OTHERS]]

    def _divergence_findings(self) -> list[Finding]:
        if not (first := min(self._ledger.divergences.values(), default=None)):
            return []
        step = re.search(r"(?i)\b(step|iter(?:ation)?|epoch)\W{1,12}(\d+)", first.text)
        fields = {"text": f" at {step[1].lower()} {step[2]}" if step else ""}
        evidence = [_quote_line(first, "says")]
        return [self._finding(self._conclusions["loss-is-nan"], fields, Blame(), evidence, "warning")]

    def _without_ignored(self, findings: list[Finding]) -> list[Finding]:
        kept = [_without_guessed_retry(each) for each in findings if each.rule not in self._ignored]
        return sorted(kept, key=lambda each: each.severity == "note")

    def _may_be_root(self, event: Event) -> bool:
        """Return whether the event can be the root cause.

        A survivable event ranks below a killed rank, and below a silent rank unless the event is about that rank.
        """
        tier = self._causes.tier[event]
        if self._outcome.is_left_behind(event):
            return False
        if tier >= Tier.WARNED and self._culprits.fatal and not self._words_a_death(event):
            return False
        if tier == Tier.WARNED and (absent := self._culprits.absent):
            named = self._culprits.named_by(event).culprits
            return bool(named) and named <= absent.culprits
        return tier < Tier.FALLOUT

    def _words_a_death(self, event: Event) -> bool:
        """Return whether the event is the only report of a death, and that report names no process."""
        deaths = self._ledger.of("death")
        is_same = len(deaths) == 1 and deaths[0].place[:2] == event.place[:2]
        return is_same and deaths[0].fields.keys().isdisjoint(("rank", "local", "task", "pid"))

    def _last_words(self, root: Event | None) -> LastWords | None:
        """Return the program's own reason for stopping, unless the cause is known without it."""
        if root and self._causes.tier[root] in (Tier.CAUSE, Tier.EXCEPTION):
            return None
        words = find_last_words(self._ledger.passages, self._catalog)
        if words and root:
            is_vague = self._causes.tier[root] == Tier.SYMPTOM and words.is_last
            return words if words.grade >= (Grade.COMPLAINT if is_vague else Grade.ERROR) else None
        return words

    def _root_finding(self, root: Event | None, signs: list[Place], words: LastWords | None) -> Finding:
        blame = self._culprits.blame(root)
        if root:
            finding = self._event_finding(root, blame, "error")
        elif self._culprits.fatal:
            finding = self._death_finding(blame)
        elif words and words.grade > Grade.PLAIN:
            blame = self._culprits.blame_writers(words.speakers)._replace(headline="")
            finding = self._program_finding(words, signs, blame)
        else:
            finding = self._unknown_finding(signs, blame)
        if blame.headline and finding.category == "unknown":
            finding = replace(finding, title=blame.headline)
        if words:
            finding = _with_last_words(finding, words)
        evidence = _each_line_once([*finding.evidence, *self._other_evidence(finding, root)])
        if not finding.ranks and (death := self._culprits.first_local_death(root)):
            text = f"local rank {death.local} was the first to fail on its host; the log does not give its global rank"
            evidence = (*evidence[:1], Evidence(text), *evidence[1:])
        return replace(finding, evidence=evidence)

    def _other_evidence(self, finding: Finding, root: Event | None) -> list[Evidence]:
        """Quote what else went wrong, so that a reader can tell if the wrong error was taken for the cause."""
        tier = self._causes.tier
        shown = {(each.path, each.line) for each in finding.evidence}
        others = [each for each in self._causes.events if (each.place.path, each.place.number) not in shown]
        fallout = [
            each
            for each in others
            if Tier.SYMPTOM <= tier[each] <= Tier.FALLOUT and not ABOUT_A_DEATH.search(each.place.text)
        ]
        warned = [each for each in others if tier[each] == Tier.WARNED and finding.confidence == "possible"]
        evidence = [self._quote(each, "may be related") for each in warned[:_MAX_FALLOUT]]
        rivals = sorted((each for each in others if self._is_rival(each, finding, root)), key=lambda each: each.place)
        evidence += [self._quote(each, "also says") for each in dict.fromkeys(rivals[:1] + rivals[-1:])]
        for death in self._culprits.fatal[:1]:
            if root and not root.raised and (death.place.path, death.place.number) not in shown:
                evidence.append(_quote_line(death.place, "also says"))
        if not root and self._culprits.fatal:
            worded = [each for each in others if tier[each] == Tier.SYMPTOM and each not in fallout]
            evidence += [self._quote(each, "says") for each in worded[:1]]
        if root or self._culprits.fatal or finding.rule == "program-error":
            evidence += [self._quote(each, "is treated as fallout") for each in fallout[:_MAX_FALLOUT]]
        for death in self._culprits.deaths[:1]:
            if finding.ranks and death.who.rank in self._culprits.victims - {*finding.ranks}:
                evidence.append(_quote_line(death.place, f"names rank {death.who.rank}, which is a victim"))
        return evidence

    def _is_rival(self, event: Event, finding: Finding, root: Event | None) -> bool:
        """Return whether the event is another error that may have ended the job, and gets no finding of its own."""
        is_error = self._causes.tier[event] <= Tier.GUESS and not self._outcome.is_left_behind(event)
        is_reworded = root and root.signature and event.signature and root.signature.id == event.signature.id
        return is_error and event is not root and not is_reworded and not self._is_independent(event, [finding])

    def _is_independent(self, event: Event, findings: list[Finding]) -> bool:
        """Return whether the event is a separate fault, and not a consequence or a rewording of one already found."""
        signature = event.signature
        if not signature or self._causes.tier[event] != Tier.CAUSE or signature.confidence != "confirmed":
            return False
        subject = event.fields.get("subject")
        ranks = {who.rank for who in self._culprits.named_by(event).culprits} - {None}
        return all(
            (ranks and each.ranks and not ranks & {*each.ranks} and each.rule != signature.id)
            or (each.rule == signature.id and subject and subject != each.subject)
            for each in findings
        )

    def _nonfatal_finding(self, event: Event) -> Finding:
        """Build a warning or a note for an event that the job survived."""
        slows = _slows(event)
        minor = self._causes.tier[event] == Tier.SURVIVED and not event.raised and not slows
        severity: Severity = "note" if minor else "warning"
        finding = self._event_finding(event, self._culprits.named_by(event), severity)
        remark = () if slows else (Evidence("nothing here shows that it ended the job"),)
        return replace(finding, retry=None, evidence=(*finding.evidence, *remark))

    def _event_finding(self, event: Event, blame: Blame, severity: Severity) -> Finding:
        signature, fields = event.signature, {"line": event.place.text} | event.fields
        own = next((frame for frame in event.trace.frames if frame.own), None)
        evidence = [self._quote(event, "says")]
        if own:
            text = "is the job's own last frame"
            if own.function:
                text += f", in `{own.function}`"
            if own.code:
                text += f": `{own.code[:_CODE_WIDTH]}`"
            evidence.append(Evidence(text, None, own.path, own.line))
        if signature:
            finding = self._finding(signature, fields, blame, evidence, severity, event.speakers)
            # These signatures guess a category from keywords, so the exception itself says more than their titles.
            if (
                event.raised
                and event.raised.text
                and signature.id.startswith("general-")
                and signature.confidence == "possible"
            ):
                finding = replace(finding, title=self._exception_finding(event, Blame(), [], severity).title)
            if self._causes.tier[event] == Tier.WARNED and severity == "error":
                finding = replace(finding, confidence="likely" if signature.confidence == "confirmed" else "possible")
            if self._outcome.survived(event) and severity == "error":
                finding = replace(finding, confidence="possible")
        else:
            finding = self._exception_finding(event, blame, evidence, severity)
        if own and finding.category in ("application", "rank-env"):
            return replace(finding, location=Location(own.path, own.line, 1))
        return finding

    def _exception_finding(self, event: Event, blame: Blame, evidence: list[Evidence], severity: Severity) -> Finding:
        assert event.raised
        name, text = event.raised
        text, frames, raiser = f"{text} {event.continuation}".strip(), event.trace.frames, event.trace.raiser
        if reads_from_child(frames) and name == "ConnectionResetError":
            return self._finding(self._conclusions["lost-loader-worker"], {}, blame, evidence, severity)
        package = raiser.package if raiser else None
        conclusion, who = self._conclusions["uncaught-exception"], "the job's Python code" if raiser else "Python code"
        fields = {"who": who, "subject": name, "text": f": {_shorten(text, _REASON_WIDTH)}" if text else ""}
        if package:
            fields |= {"who": f"`{package}`", "package": package}
        finding = self._finding(conclusion, fields, blame, evidence, severity)
        if self._causes.tier[event] == Tier.UNRECOGNISED:
            unknown = self._finding(self._conclusions["unknown-failure"], {}, blame, evidence, severity)
            unknown = replace(unknown, title=finding.title, fixes=finding.fixes if package and text else ())
            return self._with_hints(unknown, f"{name}: {text}")
        # Native code and the operating system raise the other types, for faults that may not be in the job's code.
        deliberate = bool(frames) and frames[0].own and frames[0].code.startswith(("raise ", "assert "))
        if self._outcome.survived(event) or not (
            deliberate or is_plain_error(name) or name in ("ValueError", "AssertionError")
        ):
            return replace(finding, confidence="possible")
        return replace(finding, confidence="confirmed" if frames and frames[0].own else "likely")

    def _death_finding(self, blame: Blame) -> Finding:
        death = self._culprits.fatal[0]
        ranks = {who.rank for who in blame.culprits} - {None}
        if len(ranks) == 1:
            fields = {"who": f"rank {ranks.pop()}"}
        else:
            fields = {"who": "more than one rank" if ranks else "a process"}
        if death.crash:
            fields["subject"] = death.crash
        return self._finding(self._conclusions["crashed-rank" if death.crash else "killed-rank"], fields, blame, [])

    def _program_finding(self, words: LastWords, signs: list[Place], blame: Blame) -> Finding:
        """Build the finding whose headline is the program's own message."""
        text, is_marked = words.place.text, words.grade >= Grade.ERROR
        evidence = [_quote_line(words.place, "says")]
        fields = {"text": _shorten(_GLOG_TIME.sub("", text), _REASON_WIDTH)}
        finding = self._finding(self._conclusions["program-error"], fields, blame, evidence)
        # Programs name their own options and packages after the GPU, so that word alone suggests nothing.
        finding = self._with_hints(finding, re.sub(r"(?i)\bgpus?\b", "", text))
        if not blame.place and (ending := max(signs, default=None)) and ending[:2] != words.place[:2]:
            finding = replace(finding, evidence=(*finding.evidence, _quote_line(ending, "shows the failure")))
        if not is_marked:
            return replace(finding, category="unknown", confidence="possible", fixes=())
        if finding.candidates:
            return replace(finding, category=finding.candidates[0].category, confidence="possible", fixes=())
        return finding

    def _unknown_finding(self, signs: list[Place], blame: Blame) -> Finding:
        # A sign's text keeps the words that matched, however long its line is.
        by_line = {(place.stream, place.number): place for place in (self._ledger.unknown_error, *signs) if place}
        places = sorted(by_line.values())[:3]
        if blame.place:
            places = sorted({blame.place, *places[:2]})
        evidence = [_quote_line(place, "says") for place in places] or [Evidence("the job's output shows no error")]
        finding = self._finding(self._conclusions["unknown-failure"], {}, blame, evidence)
        offered = (
            candidate
            for each in self._causes.events
            if each.signature and self._causes.tier[each] == Tier.FALLOUT
            for candidate in Adviser(self._job, each.fields, each.speakers).advise(each.signature).candidates
        )
        finding = replace(finding, candidates=tuple(dict.fromkeys(offered))[:5] or finding.candidates)
        return self._with_hints(finding, " ".join(place.text for place in places))

    def _with_hints(self, finding: Finding, text: str) -> Finding:
        offered = {each.category for each in finding.candidates}
        hinted = [hint.candidate for hint in self._causes.hints(text) if hint.candidate.category not in offered]
        hinted = [replace(each, check=Adviser(self._job, {}).fill(each.check)) for each in hinted]
        return replace(finding, candidates=(*hinted, *finding.candidates), retry=None)

    def _finding(
        self,
        signature: Signature,
        fields: Mapping[str, str],
        blame: Blame,
        evidence: list[Evidence],
        severity: Severity = "error",
        speakers: Collection[Speaker] = (),
    ) -> Finding:
        advised = Adviser(self._job, fields, speakers).advise(signature)
        if blame.place and all((each.path, each.line) != blame.place[2:4] for each in evidence):
            evidence.append(_quote_line(blame.place, "says"))
        if blame.why:
            evidence = [*evidence, Evidence(blame.why)]
        return Finding(
            rule=signature.id,
            category=signature.category,
            severity=severity,
            confidence=signature.confidence,
            subject=fields.get("subject"),
            title=advised.title,
            hosts=tuple(sorted({who.host for who in blame.culprits if who.host})),
            ranks=tuple(sorted({who.rank for who in blame.culprits if who.rank is not None})),
            evidence=(*evidence, *map(Evidence, advised.clues)),
            candidates=advised.candidates,
            retry=None if (signature.category, signature.retry) == ("unknown", "no") else signature.retry,
            fixes=(Fix(advised.fix),) if advised.fix else (),
        )

    def _quote(self, event: Event, verb: str) -> Evidence:
        if event.count > 1:
            verb += f" ({_times(event, self._ledger)})"
        whole = f"{event.place.text} {event.continuation}".strip()
        return _quote_line(event.place._replace(text=whole), verb)


def _each_line_once(evidence: list[Evidence]) -> tuple[Evidence, ...]:
    """Drop the later quotations of a line that is already quoted."""
    by_line: dict[object, Evidence] = {}
    for each in evidence:
        by_line.setdefault((each.path, each.line) if each.path else each.text, each)
    return tuple(by_line.values())


def _outweighs(words: LastWords, event: Event, tier: Tier) -> bool:
    """Return whether the program's own message is a better reason than an event that jobs usually survive."""
    is_near = words.place.stream == event.place.stream and words.place.number < event.place.number + _SAME_FAULT_LINES
    return tier in (Tier.WARNED, Tier.SURVIVED) and not is_near


def _with_last_words(finding: Finding, words: LastWords) -> Finding:
    """Add the program's own messages to the evidence, and to a headline that says that there is no reason."""
    shown = {(each.path, each.line) for each in finding.evidence}
    verb = "is the last error that the program printed" if words.grade else "is the program's last output"
    quotes = [_quote_line(words.place, verb), *(_quote_line(place, "also says") for place in words.others)]
    evidence = (*finding.evidence, *(each for each in quotes if (each.path, each.line) not in shown))
    title = finding.title
    if finding.rule in ("crashed-rank", "system-native-crash") and words.grade >= Grade.ERROR and words.is_last:
        title = (
            f"{title.partition(', and the log')[0]}; the last error was: {_shorten(words.place.text, _REASON_WIDTH)}"
        )
    return replace(finding, title=title, evidence=evidence)


def _is_near(one: Place, other: Place) -> bool:
    return one.stream == other.stream and abs(one.number - other.number) <= 2


def _without_guessed_retry(finding: Finding) -> Finding:
    """Drop the prediction that the job will fail again, if its cause is only a guess."""
    return replace(finding, retry=None) if (finding.confidence, finding.retry) == ("possible", "no") else finding


def _slows(event: Event) -> bool:
    return event.signature is not None and event.signature.effect == "slows"


def _is_worth_reporting(event: Event, tier: Tier) -> bool:
    return tier == Tier.SURVIVED and (event.signature.role == "cause" if event.signature else not event.trace.ignored)


def _times(event: Event, ledger: Ledger) -> str:
    name = event.signature.id if event.signature else "exception"
    return f"at least {event.count} times" if name in ledger.partial else f"{event.count} times"


def _quote_line(place: Place, verb: str) -> Evidence:
    return Evidence(f"{verb}: {_shorten(place.text, _QUOTE_WIDTH)}", None, place.path, place.number)


def _shorten(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    return f"{text[:width].rpartition(' ')[0] or text[:width]} ..."
