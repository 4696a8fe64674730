"""Says what the logs show, as findings."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rankdoctor.data.signatures import Signature
from rankdoctor.logs.catalog import Catalog
from rankdoctor.logs.causes import Causes, Tier, is_plain
from rankdoctor.logs.culprits import ABOUT_A_DEATH, Blame, Culprits
from rankdoctor.logs.ledger import Event, Ledger, Place
from rankdoctor.logs.opening import shows_the_start
from rankdoctor.logs.outcome import Outcome
from rankdoctor.model.report import Candidate, Evidence, Finding, Fix, Location, Severity

_MOST_ERRORS, _MOST_OTHERS, _MOST_FALLOUT = 4, 4, 2
_QUOTE, _IN_TITLE = 300, 140


class Diagnosis(NamedTuple):
    findings: list[Finding]
    root: Event | None
    doubt: bool = False
    """The log shows neither failure nor success, and ends in a line that reads like an error."""


def diagnose(ledger: Ledger, catalog: Catalog, ignored: Collection[str], failed: bool | None) -> Diagnosis:
    """`failed`: how the job ended, if that is known from having watched it run."""
    return _Writer(ledger, catalog, ignored, whole=failed is not None).diagnose(failed)


def filled(text: str, fields: Mapping[str, str]) -> str:
    """A field that the line did not have is shown as `?`."""
    return re.sub(r"(?<![$%])\{([a-z_]+)\}", lambda found: fields.get(found[1], "?"), text)


class _Writer:
    def __init__(self, ledger: Ledger, catalog: Catalog, ignored: Collection[str], whole: bool) -> None:
        self._ledger, self._conclusions, self._ignored = ledger, catalog.conclusions, ignored
        self._culprits, self._outcome = Culprits(ledger, whole or shows_the_start(ledger)), Outcome(ledger)
        self._causes = Causes(ledger, self._culprits, self._outcome, catalog.hints, ignored)

    def diagnose(self, failed: bool | None) -> Diagnosis:
        tier, events = self._causes.tier, self._causes.events
        stopping = (each for each in events if not each.signature or each.signature.effect == "stops")
        signs = self._outcome.signs_of_failure(stopping, marks=not self._ignored)
        if not (bool(signs) if failed is None else failed):
            lesser = [each for each in events if tier[each] < Tier.FALLOUT or _worth_a_word(each, tier[each])]
            findings = [self._lesser(each) for each in lesser[:_MOST_OTHERS]]
            ended = self._ledger.last_success or self._ledger.last_farewell
            settled = failed is False or ended or findings or self._ignored
            if doubt := not settled and self._ledger.alarm is not None:
                title = "the log ends in what reads like an error, and no signature knows it"
                findings = [replace(self._unknown([], Blame()), severity="warning", title=title)]
            return Diagnosis(self._kept(findings), None, doubt)
        root = next(filter(self._may_be_root, events), None)
        if root is None and not self._culprits.fatal and not self._culprits.absent:
            root = next((each for each in events if tier[each] == Tier.SURVIVED and each.raised), None)
        findings = [self._first(root, signs)]
        for each in events:
            if each is not root and len(findings) < _MOST_ERRORS and self._stands_alone(each, findings):
                findings.append(self._of_event(each, self._culprits.named_by(each), "error"))
        slow = [each for each in events if _slows(each)]
        return Diagnosis(self._kept(findings + [self._lesser(each) for each in slow[:_MOST_OTHERS]]), root)

    def _kept(self, findings: list[Finding]) -> list[Finding]:
        kept = [each for each in findings if each.rule not in self._ignored]
        return sorted(kept, key=lambda each: each.severity == "note")

    def _may_be_root(self, event: Event) -> bool:
        """What jobs survive gives way to a rank that was killed, and to a silent one unless it is about that rank."""
        tier = self._causes.tier[event]
        if tier >= Tier.WARNED and self._culprits.fatal:
            return False
        if tier == Tier.WARNED and (absent := self._culprits.absent):
            named = self._culprits.named_by(event).culprits
            return bool(named) and named <= absent.culprits
        return tier < Tier.FALLOUT

    def _first(self, root: Event | None, signs: list[Place]) -> Finding:
        tier, blame = self._causes.tier, self._culprits.blame(root)
        if root:
            finding = self._of_event(root, blame, "error")
        elif self._culprits.fatal:
            finding = self._of_death(blame)
        else:
            finding = self._unknown(signs, blame)
        if blame.silent and finding.category == "unknown":
            title = f"{blame.silent} stayed silent while the others timed out, and the log does not show why"
            finding = replace(finding, title=title)
        shown = {(each.path, each.line) for each in finding.evidence}
        others = [each for each in self._causes.events if (each.place.path, each.place.number) not in shown]
        fallout = [
            each
            for each in others
            if Tier.SYMPTOM <= tier[each] <= Tier.FALLOUT and not ABOUT_A_DEATH.search(each.place.text)
        ]
        warned = [each for each in others if tier[each] == Tier.WARNED and finding.confidence == "possible"]
        evidence = [self._quote(each, "may bear on it") for each in warned[:_MOST_FALLOUT]]
        if root or self._culprits.fatal:
            evidence += [self._quote(each, "is taken as fallout") for each in fallout[:_MOST_FALLOUT]]
        for death in self._culprits.deaths[:1]:
            if finding.ranks and death.who.rank in self._culprits.victims - {*finding.ranks}:
                evidence.append(_said(death.place, f"names rank {death.who.rank}, which is a victim"))
        return replace(finding, evidence=(*finding.evidence, *evidence))

    def _stands_alone(self, event: Event, findings: list[Finding]) -> bool:
        """Whether it is a second fault, and no consequence of those found or other wording for one."""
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

    def _lesser(self, event: Event) -> Finding:
        """For a job that went on."""
        slows = _slows(event)
        minor = self._causes.tier[event] == Tier.SURVIVED and not event.raised and not slows
        severity: Severity = "note" if minor else "warning"
        finding = self._of_event(event, self._culprits.named_by(event), severity)
        remark = () if slows else (Evidence("nothing here shows that it ended the job"),)
        return replace(finding, retry=None, evidence=(*finding.evidence, *remark))

    def _of_event(self, event: Event, blame: Blame, severity: Severity) -> Finding:
        signature, fields = event.signature, event.fields
        own = next((frame for frame in event.trace.frames if frame.own), None)
        evidence = [self._quote(event, "says")]
        if own:
            text = f"is the job's own last frame{f', in `{own.function}`' * bool(own.function)}"
            evidence.append(Evidence(text + f": `{own.code[:_IN_TITLE]}`" * bool(own.code), None, own.path, own.line))
        if signature:
            finding = self._finding(signature, fields, blame, evidence, severity)
            if self._causes.tier[event] == Tier.WARNED and severity == "error":
                finding = replace(finding, confidence="likely" if signature.confidence == "confirmed" else "possible")
            if self._outcome.survived(event) and severity == "error":
                finding = replace(finding, confidence="possible")
        else:
            finding = self._of_exception(event, blame, evidence, severity)
        if own and finding.category in ("application", "rank-env"):
            return replace(finding, location=Location(own.path, own.line, 1))
        return finding

    def _of_exception(self, event: Event, blame: Blame, evidence: list[Evidence], severity: Severity) -> Finding:
        assert event.raised
        name, text = event.raised
        if self._causes.tier[event] == Tier.STRANGE:
            finding = self._finding(self._conclusions["unknown-failure"], {}, blame, evidence, severity)
            return self._hinted(finding, f"{name}: {text}")
        fields = {"subject": name, "text": f": {_cut(text, _IN_TITLE)}" * bool(text)}
        finding = self._finding(self._conclusions["uncaught-exception"], fields, blame, evidence, severity)
        frames = event.trace.frames
        # Native code and the operating system speak through the other types, of faults that need not be the code's.
        meant = bool(frames) and frames[0].own and frames[0].code.startswith(("raise ", "assert "))
        if self._outcome.survived(event) or not (meant or is_plain(name) or name in ("ValueError", "AssertionError")):
            return replace(finding, confidence="possible")
        return replace(finding, confidence="confirmed" if frames and frames[0].own else "likely")

    def _of_death(self, blame: Blame) -> Finding:
        death = self._culprits.fatal[0]
        ranks = {who.rank for who in blame.culprits} - {None}
        fields = {"who": f"rank {ranks.pop()}" if len(ranks) == 1 else "more than one rank" if ranks else "a process"}
        fields |= {"subject": death.crash} if death.crash else {}
        return self._finding(self._conclusions["crashed-rank" if death.crash else "killed-rank"], fields, blame, [])

    def _unknown(self, signs: list[Place], blame: Blame) -> Finding:
        places = sorted({*signs, *filter(None, [self._ledger.alarm])})[:3]
        evidence = [_said(place, "says") for place in places] or [Evidence("the job's output shows no error")]
        finding = self._finding(self._conclusions["unknown-failure"], {}, blame, evidence)
        offered = (
            Candidate(cause.category, filled(cause.title, each.fields), filled(cause.check, each.fields))
            for each in self._causes.events
            if each.signature and self._causes.tier[each] == Tier.FALLOUT
            for cause in each.signature.candidates
        )
        finding = replace(finding, candidates=tuple(dict.fromkeys(offered))[:5] or finding.candidates)
        return self._hinted(finding, " ".join(place.text for place in places))

    def _hinted(self, finding: Finding, text: str) -> Finding:
        offered = {each.category for each in finding.candidates}
        hinted = [hint.candidate for hint in self._causes.hints(text) if hint.candidate.category not in offered]
        return replace(finding, candidates=(*hinted, *finding.candidates), retry=None)

    def _finding(
        self,
        signature: Signature,
        fields: Mapping[str, str],
        blame: Blame,
        evidence: list[Evidence],
        severity: Severity = "error",
    ) -> Finding:
        if blame.place and all((each.path, each.line) != blame.place[2:4] for each in evidence):
            evidence.append(_said(blame.place, "says"))
        return Finding(
            rule=signature.id,
            category=signature.category,
            severity=severity,
            confidence=signature.confidence,
            subject=fields.get("subject"),
            title=filled(signature.title, fields),
            hosts=tuple(sorted({who.host for who in blame.culprits if who.host})),
            ranks=tuple(sorted({who.rank for who in blame.culprits if who.rank is not None})),
            evidence=(*evidence, *[Evidence(blame.why)] * bool(blame.why)),
            candidates=tuple(
                Candidate(each.category, filled(each.title, fields), filled(each.check, fields))
                for each in signature.candidates
            ),
            retry=None if (signature.category, signature.retry) == ("unknown", "no") else signature.retry,
            fixes=(Fix(filled(signature.fix, fields)),) * bool(signature.fix),
        )

    def _quote(self, event: Event, verb: str) -> Evidence:
        return _said(event.place, f"{verb}{f' ({_times(event, self._ledger)})' * (event.count > 1)}")


def _slows(event: Event) -> bool:
    return event.signature is not None and event.signature.effect == "slows"


def _worth_a_word(event: Event, tier: Tier) -> bool:
    return tier == Tier.SURVIVED and (event.signature.role == "cause" if event.signature else not event.trace.ignored)


def _times(event: Event, ledger: Ledger) -> str:
    cut = (event.signature.id if event.signature else "exception") in ledger.partial
    return f"{'at least ' * cut}{event.count} times"


def _said(place: Place, verb: str) -> Evidence:
    return Evidence(f"{verb}: {_cut(place.text, _QUOTE)}", None, place.path, place.number)


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[:most].rpartition(' ')[0] or text[:most]} ..."
