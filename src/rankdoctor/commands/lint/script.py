"""Lints one script for another command, which knows how the script is started and reports the findings as its own."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from rankdoctor.commands.lint.examine import Examined, examine, unique
from rankdoctor.commands.lint.fixer import Fixer
from rankdoctor.commands.lint.pairing import Pairing
from rankdoctor.commands.lint.settings import Project
from rankdoctor.commands.lint.surroundings import Images
from rankdoctor.engine.discovery import rule_ids
from rankdoctor.jobfiles import script
from rankdoctor.jobfiles.workload import Invocation
from rankdoctor.launch.grammar import UsageError
from rankdoctor.model.own_faults import own_fault, own_faults
from rankdoctor.model.report import Finding, Private, Unchecked
from rankdoctor.text.source import Source


class LintedScript(NamedTuple):
    findings: list[Finding]
    """Their edits are untested, since only a repeat of the caller's whole check can prove a fix."""
    unchecked: list[Unchecked]
    private: list[Private]
    """The values that the findings quote and the report must mask."""
    launch_lines: dict[int, int]
    """The line of the script on which each launch starts, by the number in `Finding.launch`."""


def lint_script(
    source: Source, invocation: Invocation, ignored: Collection[str] = (), origin: str | None = None
) -> LintedScript:
    """Return what `lint` finds in a script that is started in this way.

    The lint settings nearest to the script apply, and so do its silencing comments. For Slurm's copy of a batch script,
    `origin` is the path by which to look the settings up. No image is opened.
    """
    nothing = LintedScript([], [], [], {})
    what = f"the text of {source.path}"
    try:
        project = Project(rule_ids())
        # Options of `sbatch` make a batch script of a shell script that has no directives.
        is_job_file = script.claims(source) or (invocation.options and script.is_shell(source))
        if project.excludes(origin or source.path) or not (is_job_file or "--wrap" in invocation.options):
            return nothing
        return _lint(source, invocation, {*ignored, *project.ignored(origin or source.path)})
    except UsageError as error:
        return nothing._replace(unchecked=[Unchecked(what, f"its lint settings are invalid: {error}", required=True)])
    except Exception as error:
        return nothing._replace(unchecked=[own_fault(what, error)])


def _lint(source: Source, invocation: Invocation, ignored: Collection[str]) -> LintedScript:
    images, pairing = Images((), (), pull=False, progress=lambda *_: None), Pairing((), set())

    def examine_text(text: Source) -> Examined:
        return examine(script.read(text, invocation), images, pairing, ignored)

    examined = examine_text(source)
    # Trying the edits on the text weeds out those that do not even satisfy `lint`.
    fixer = Fixer(source, unique(examined.findings), lambda edited: unique(examine_text(edited).findings))
    findings = [
        replace(finding, fixes=tuple(replace(fix, proof="untested") for fix in finding.fixes))
        for finding in fixer.proven()
    ]
    return LintedScript(findings, own_faults(examined.unchecked), examined.private, examined.launch_lines)
