"""Builds a finding. Every rule uses this, for live ranks and for job files alike."""

from collections.abc import Iterable

from rankdoctor.model.loads import Place
from rankdoctor.model.report import Candidate, Category, Confidence, Evidence, Finding, Fix, Location, Retry, Severity
from rankdoctor.text.source import Span
from rankdoctor.text.traced import extent


def build_finding(
    category: Category,
    severity: Severity,
    title: str,
    evidence: Iterable[Evidence | str] = (),
    fixes: Iterable[Fix] = (),
    *,
    subject: str | None = None,
    at: Location | Place | Span | str | None = None,
    confidence: Confidence | None = None,
    candidates: Iterable[Candidate] = (),
    retry: Retry | None = "no",
    hosts: Iterable[str] = (),
    ranks: Iterable[int] = (),
    launch: int | None = None,
) -> Finding:
    """Return a finding. The engine adds the rule's id.

    `at` is its place in a file; a string stands for the place where that value was written. Unless `confidence` is
    given, an error is confirmed and anything less is likely.
    """
    if confidence is None:
        confidence = "confirmed" if severity == "error" else "likely"
    return Finding(
        category=category,
        severity=severity,
        confidence=confidence,
        subject=subject,
        title=title,
        launch=launch,
        hosts=tuple(hosts),
        ranks=tuple(ranks),
        location=_locate(at),
        evidence=tuple(Evidence(each) if isinstance(each, str) else each for each in evidence),
        candidates=tuple(candidates),
        retry=retry,
        fixes=tuple(fixes),
    )


def _locate(at: Location | Place | Span | str | None) -> Location | None:
    if isinstance(at, str):
        at = extent(at)
    if isinstance(at, Span):
        return at.location
    if isinstance(at, Place):
        return Location(at.path, at.line, at.column)
    return at


class UnobservableFix(Fix, frozen=True):
    """A fix whose effect no check can see, such as a choice of network adapters. It is never called proven."""
