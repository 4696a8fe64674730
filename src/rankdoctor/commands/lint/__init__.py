"""`lint`: read job files, model what their ranks get, judge, and try the edits."""

import os
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, get_args

from msgspec.structs import replace

from rankdoctor.commands.lint.examine import examine, unique
from rankdoctor.commands.lint.fixer import Fixer
from rankdoctor.commands.lint.inputs import STDIN, Inputs
from rankdoctor.commands.lint.pairing import Pairing
from rankdoctor.commands.lint.patch import patch
from rankdoctor.commands.lint.settings import Project
from rankdoctor.commands.lint.surroundings import Images
from rankdoctor.engine.discovery import rule_ids
from rankdoctor.images import Progress
from rankdoctor.launch.grammar import UsageError
from rankdoctor.model.own_faults import own_faults
from rankdoctor.model.report import Finding, Passed, Private, Report, Severity, Unchecked, verdict_of
from rankdoctor.text.atomic_write import write_whole
from rankdoctor.text.source import Source
from rankdoctor.text.wording import listed, plural


class Options(NamedTuple):
    images: Sequence[str] = ()
    platforms: Sequence[str] = ()
    pull: bool = False
    diff: bool = False
    fix: bool = False
    ignored: Collection[str] = ()
    strict: bool = False
    found: Callable[[list[str]], None] = lambda _: None
    """A function that receives the job files and settings files before any is judged or changed."""


class Linted(NamedTuple):
    report: Report
    unreadable: bool
    """One of the inputs could not be read or written."""
    diff: str
    """The patch of the safe edits, if `diff` or `fix` is set."""


def lint(paths: Sequence[str], options: Options, progress: Progress = lambda *_: None) -> Linted:
    """Lint the job files among these paths. Raises UsageError."""
    if options.fix and "-" in paths:
        raise UsageError("--fix cannot change standard input; --diff shows the edits")
    project = Project(rule_ids())
    inputs = Inputs(paths, project.excludes)
    options.found([*inputs.job_files, *project.files])
    images = Images(options.images, options.platforms, options.pull, progress)
    unreadable = inputs.unreadable or not all(images.given.values())
    pairing = Pairing(inputs.recipes, inputs.named)

    unchecked = list(inputs.unchecked)

    def relint(source: Source, ignored: Collection[str], known: list[Unchecked]) -> list[Finding] | None:
        """Lint an edited text. Return None if another rule crashes on it, since findings may then only seem gone."""
        examined = [examine(each, images, pairing, ignored) for each in inputs.reread(source)]
        lost = {gap.what for gap in known}
        if faults := [gap for each in examined for gap in own_faults(each.unchecked) if gap.what not in lost]:
            unchecked.extend(replace(gap, what=f"{gap.what}, after an edit") for gap in faults)
            return None
        return unique([finding for each in examined for finding in each.findings])

    findings, passed, unread, diffs, files = [], [], list[str](), [], []
    private: list[Private] = []
    for source, workloads in groupby(inputs.workloads(), lambda each: each.source):
        ignored = {*options.ignored, *project.ignored(source.path)}
        examined = [examine(each, images, pairing, ignored) for each in workloads]
        files.append(source.path)
        is_named = source.path in (STDIN, *inputs.named)
        gaps = [gap for each in examined for gap in each.unchecked]
        faults = own_faults(gaps)
        unchecked += [gap if is_named or gap in faults else replace(gap, required=False) for gap in gaps]
        unread += [name for each in examined for name in each.unread]
        private += [value for each in examined for value in each.private]
        own = unique([finding for each in examined for finding in each.findings])
        shown = fixer = Fixer(source, own, partial(relint, ignored=ignored, known=faults))
        if options.fix or options.diff:
            fixer = Fixer(source, own, partial(relint, ignored=ignored, known=faults))
            fixer.apply_safe_edits()
            diffs.append(patch(source, fixer.source))
        if options.fix and fixer.fixed:
            if why := _write_back(source, fixer.source):
                unreadable = True
                unchecked.append(Unchecked(f"the edits to {source.path}", why, required=True))
            else:
                shown = fixer
                passed.append(
                    Passed(f"{source.path}, in which --fix corrected {listed(each.rule for each in fixer.fixed)}")
                )
        findings += shown.proven()
    unchecked += images.unchecked
    if unread and not images.unchecked:
        which = f"the {plural(len(set(unread)), 'image')} {listed(unread, 3)}"
        unchecked.append(Unchecked(f"the files in {which}", "--image or --pull looks into them", prominent=True))
    if not files and not unchecked:
        why = "no manifest or script that launches a job was found"
        unchecked.append(Unchecked(listed(STDIN if each == "-" else each for each in paths), why))
    findings = sorted(unique(findings), key=lambda each: get_args(Severity).index(each.severity))
    strict = options.strict or any(project.is_strict(path) for path in files)
    report = Report(
        verdict=verdict_of(findings, unchecked, strict),
        findings=findings,
        passed=passed,
        unchecked=list(dict.fromkeys(unchecked)),
        files=tuple(files),
        made_by="lint",
        private=tuple(private),
    )
    return Linted(report, unreadable, "".join(diffs))


def _write_back(old: Source, new: Source) -> str | None:
    """Write the file whole, or leave it as it is and return the reason."""
    before, after = (each.saved_text.encode(errors="surrogateescape") for each in (old, new))
    try:
        with open(old.path, "rb") as file:
            if file.read() != before:
                return "the file has changed since it was read"
        if not os.access(old.path, os.W_OK):
            return "the file is read-only"
        write_whole(old.path, after)
    except OSError as error:
        return error.strerror
    return None
