"""Masks and anonymises a report. Every command's report passes through here before it is written."""

import os
import pwd
import re
import sys
from contextlib import suppress
from typing import TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from rankdoctor.model.report import Edit, Fix, Report
from rankdoctor.redact.masking import Masker
from rankdoctor.redact.private import of_quoted_commands, unless_at_fault
from rankdoctor.redact.rewriting import parts

T = TypeVar("T")


def masked(report: Report, shared: bool) -> Report:
    """Mask the credentials and private values in a report. Unless it is to be `shared`, its commands stay runnable."""
    given, report = report.private or (), replace(report, private=UNSET)
    masker = Masker(os.environ, shared)
    masker.learn([sys.argv, report])
    quoted = (each for _, part in parts(report) if isinstance(part, str) for each in of_quoted_commands(part))
    masker.withhold(unless_at_fault([*given, *quoted], report.findings, report.hosts))
    safe = masker.rewrite(report)
    findings = [
        replace(finding, fixes=tuple(_masked_fix(fix, masker, shared) for fix in original.fixes))
        for finding, original in zip(safe.findings, report.findings, strict=True)
    ]
    return replace(safe, findings=findings, command=safe.command if shared else report.command)


def _masked_fix(fix: Fix, masker: Masker, shared: bool) -> Fix:
    safe = replace(masker.rewrite(fix), edits=tuple(_masked_edit(edit, masker) for edit in fix.edits))
    return safe if shared else replace(safe, command=fix.command)


def _masked_edit(edit: Edit, masker: Masker) -> Edit:
    """Narrow an edit so that it leaves out what would be masked, and can still be applied. Failing that, mask it."""
    safe = masker.rewrite(edit)
    if (safe.old, safe.new) == (edit.old, edit.new):
        return safe
    narrow, narrow_and_safe = _narrowed(edit), _narrowed(safe)
    if (narrow.old, narrow.new) == (narrow_and_safe.old, narrow_and_safe.new):
        return replace(narrow, path=safe.path)
    return replace(safe, safe=False)


def _narrowed(edit: Edit) -> Edit:
    """Leave out the words at both ends that the edit does not change."""
    old, new = re.findall(r"\s+|\S+", edit.old), re.findall(r"\s+|\S+", edit.new)
    head = ""
    while old and new and old[0] == new[0]:
        head += old.pop(0)
        del new[0]
    while old and new and old[-1] == new[-1]:
        del old[-1], new[-1]
    column = len(head.rpartition("\n")[2]) + (1 if "\n" in head else edit.column)
    return replace(edit, line=edit.line + head.count("\n"), column=column, old="".join(old), new="".join(new))


def anonymized(report: Report, also: T) -> tuple[Report, T]:
    """Anonymise the report and a second model, with the same replacement names in both."""
    from rankdoctor.redact.names import Anonymizer

    own = {"host": os.uname().nodename}
    with suppress(KeyError):
        own["user"] = pwd.getpwuid(os.getuid()).pw_name
    anonymizer = Anonymizer(report.hosts, os.environ)
    anonymizer.learn([own, report, also])
    return replace(anonymizer.rewrite(report), anonymized=True), anonymizer.rewrite(also)
