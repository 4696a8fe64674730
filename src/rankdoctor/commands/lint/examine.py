"""Runs the rules on one job of a job file, for every platform of its images."""

import os
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import astuple, replace

from rankdoctor.collect.offline.modelled import SOMEWHERE, ModelledCollector
from rankdoctor.commands.lint.pairing import Pairing
from rankdoctor.commands.lint.settings import is_silenced
from rankdoctor.commands.lint.surroundings import Images, JobImages
from rankdoctor.engine.excuses import MAY_SUPPLY
from rankdoctor.engine.file_context import FileContext
from rankdoctor.engine.judge import Judgement
from rankdoctor.engine.loop import ask_and_judge
from rankdoctor.jobfiles.model import Model
from rankdoctor.jobfiles.workload import Workload
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.own_faults import own_faults
from rankdoctor.model.report import Evidence, Finding, Location, Private, Unchecked
from rankdoctor.redact.jobs import of_job
from rankdoctor.redact.private import quoted_in
from rankdoctor.text.traced import shown

P = TypeVar("P", Location, Evidence)


class Examined(NamedTuple):
    findings: list[Finding]
    unchecked: list[Unchecked]
    unread: list[str]
    """The images that were not opened."""
    private: list[Private]
    """The values of the job's own arguments that these findings quote."""
    launch_lines: dict[int, int]
    """The line on which each launch starts, by its number."""


def examine(workload: Workload, images: Images, pairing: Pairing, ignored: Collection[str]) -> Examined:
    """Return one job's findings. A finding that holds on only some of its images' platforms says which."""
    around = JobImages(workload, images, pairing, None)
    first = Model(workload, around)
    judged = [_judge_model(first, ignored)]
    platforms = list(around.platforms)
    judged += [
        _judge_model(Model(workload, JobImages(workload, images, pairing, each)), ignored) for each in platforms[1:]
    ]
    seen: dict[object, tuple[Finding, set[int]]] = {}
    for at, judgement in enumerate(judged):
        for each in judgement.findings:
            seen.setdefault((each.rule, each.title, each.location), (each, set()))[1].add(at)
    findings = []
    for finding, where in seen.values():
        if len(where) < len(judged):
            only = Evidence(f"this holds on {' and '.join(platforms[at] for at in sorted(where))} alone")
            finding = replace(finding, evidence=(*finding.evidence, only))
        if not is_silenced(finding, workload.source):
            findings.append(finding)
    path = workload.source.path
    gaps = [*workload.unchecked, *(each for reading in first.readings for each in reading.unchecked)]
    gaps += [Unchecked(f"`{shown(words[0])}` in {path}", why) for words, why in first.rejected]
    faults = own_faults(each for judgement in judged for each in judgement.unchecked)
    gaps += [replace(each, what=f"{each.what} in {path}") for each in faults]
    if around.platforms:
        others = (each for each in judged[0].unchecked if each not in faults)
        for gap in others:
            # A job file always leaves much unknown. It is incomplete only where a skipped line hides an error.
            is_required = gap.required and gap.why.endswith(MAY_SUPPLY)
            gaps.append(replace(gap, what=f"{gap.what} in {path}", required=is_required))
    private = quoted_in(findings, of_job(first.job)) if findings else []
    unchecked = [_untraced(replace(each, hosts=())) for each in gaps]
    launch_lines = {group.launch: first.line_of(group) for group in first.job.groups}
    return Examined(findings, unchecked, list(around.unread), private, launch_lines)


def unique(findings: list[Finding]) -> list[Finding]:
    """Keep one finding for each fault, although several launches may share the line that has it."""
    return list({(each.rule, each.title, each.location): each for each in reversed(findings)}.values())[::-1]


def _judge_model(model: Model, ignored: Collection[str]) -> Judgement:
    groups = {group: ModelledCollector(model, group) for group in model.job.groups}
    _, judgement = ask_and_judge(groups, partial(FileContext, model), ignored)
    beside = [pair for each in groups.values() for pair in each.beside.items()]
    return judgement._replace(findings=[_with_local_paths(each, model, beside) for each in judgement.findings])


def _with_local_paths(finding: Finding, model: Model, beside: list[tuple[str, str]]) -> Finding:
    """Return the finding with the paths that its files have on this host, and without hosts."""

    def localized(place: P) -> P:
        path = place.path or ""
        found = next((real + path.removeprefix(seen) for seen, real in beside if path.startswith(f"{seen}/")), None)
        return replace(place, path=os.path.relpath(found)) if found else place

    placed: Finding = _untraced(
        replace(
            finding,
            hosts=(),
            location=localized(finding.location or model.workload.span.location),
            evidence=tuple(
                localized(replace(each, host=None)) for each in finding.evidence if f"`{SOMEWHERE}`" not in each.text
            ),
            fixes=tuple(dict.fromkeys(finding.fixes)),
        )
    )
    return placed


def _untraced(value: Any) -> Any:
    """Return a copy with ordinary strings, and without the marker for unknown values."""
    if value is None or type(value) in (int, bool):
        return value
    if isinstance(value, str):
        return (shown(value) if UNKNOWN in value else str(value)).replace(SOMEWHERE, ".")
    if isinstance(value, msgspec.Struct):
        return replace(value, **dict(zip(value.__struct_fields__, map(_untraced, astuple(value)), strict=True)))
    return tuple(map(_untraced, value)) if isinstance(value, tuple) else value
