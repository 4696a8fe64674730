"""A launcher's option lacks its dashes, has typographic ones, or is misspelt.

You will have seen one of:

    horovodrun: error: argument -np is required
    python: can't open file 'nproc_per_node=8'
    srun: unrecognized option '--ntasks_per_node=8'

A launcher treats the first word without a plain dash as its program. Word processors and web pages turn `--` into
one long dash, which looks much the same.

    horovodrun np 4 python train.py     # before
    horovodrun -np 4 python train.py    # after

`srun NAME=value python train.py` fails in the same way, since no shell reads that word. A typographic dash or a
no-break space among the program's own arguments is a warning.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from rankdoctor.analysis.job_files.spelling import (
    DASHES,
    closest_option,
    is_typographic,
    strip_dashes,
    with_correct_dashes,
)
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced, safe_if, word_edits
from rankdoctor.launch.grammar import Grammar, grammar
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.traced import Traced, is_known, shown, verbatim
from rankdoctor.text.words import Argv

STAGE = Stage.LAUNCH
READS = "files"
EXPLAINS = ("missing-program", "missing-script", "conflicting-counts", "failed-launch")

_STARTS_LONG = re.compile(f"-?[{DASHES}]+-?[A-Za-z][\\w{DASHES}-]*")
_NAMES_HOSTS = ("hosts", "hostfile", "H")


def judge(context: JobContext) -> Iterator[Outcome]:
    for group in context.job.groups:
        # A launcher that passes its command to another launcher passes the mistake too.
        findings = next(filter(None, (list(_judge_launcher(launcher, branch)) for launcher, branch in group.path)), [])
        findings = findings or list(_no_break_spaces(group))
        for word in group.program.words if not findings else ():
            if _STARTS_LONG.fullmatch(name := Traced(word).partition("=")[0]):
                right = ("--" if len(strip_dashes(name)) > 1 else "-") + strip_dashes(name)
                fix = Fix(f"write `{right}`", edits=replaced(name, right))
                findings.append(
                    build_finding(
                        "job-file", "warning", f"`{name}` has a typographic dash", fixes=[fix], subject=name, at=name
                    )
                )
        yield from (replace(each, launch=group.launch) for each in findings)


def _no_break_spaces(group: Group) -> Iterator[Finding]:
    words = [*(group.launchers[1].words if group.launchers[1:] else ()), *group.program.words]
    for word in (
        Traced(each)
        for each in words
        if "\xa0" in each and re.match(r"\xa0|(\S*\.py|--?[\w-]+|python3?|\w*run)\xa0", each)
    ):
        if place := verbatim(word.cut(word.index("\xa0"), word.index("\xa0") + 1)):
            fix = Fix("write a plain space", edits=(place.edit(" "),))
            yield build_finding(
                "job-file",
                "warning",
                f"`{shown(word)}` is one word, since its space is a no-break space",
                (),
                [fix],
                at=place,
            )
            return


def _judge_launcher(launcher: Launcher, branch: int) -> Iterator[Finding]:
    if isinstance(launcher, PythonLauncher):
        table, own, rest = launcher.grammar, launcher.options.own, launcher.options.rest
    elif isinstance(launcher, Srun) and len(launcher.inner) == 1:
        table, own, rest = grammar("srun"), launcher.options.own, launcher.options.rest
    elif isinstance(launcher, MpiLauncher):
        table, own, rest = launcher.grammar, launcher.branches[branch].own, launcher.branches[branch].rest
    else:
        return
    names = (Traced(word).partition("=")[0] for word in (own if launcher.unknown else ()))
    for name in (each for each in names if each in launcher.unknown):
        # Only these two tables are known to be complete.
        near = closest_option(table, name) if isinstance(launcher, Srun | Torchrun) and is_known(name) else None
        right = with_correct_dashes(table, name) if table.style != "mpi" or is_typographic(name) else None
        if (right := right or near) and right != name:
            differs_in_dashes = strip_dashes(right) == strip_dashes(name).replace("_", "-")
            fix = Fix(f"write `{right}`", edits=safe_if(differs_in_dashes, replaced(name, right)))
            yield build_finding(
                "job-file", "error", f"{launcher.label} has no option `{name}`", fixes=[fix], subject=name, at=name
            )
    # Launchers differ in how many words their options for variables take.
    is_sure = (
        not isinstance(launcher, PythonLauncher)
        and not launcher.unknown
        and not any("env" in each for each in own[-2:])
    )
    if rest and is_sure and re.match(r"[A-Z]\w*=", rest[0]):
        name, before = Traced(rest[0]).partition("=")[0], "-x" if own[-2:-1] == ["-x"] else "env"
        fix = Fix(f"put `{before}` in front of it", edits=word_edits([*own, *rest], [*own, before, *rest]))
        why = "only a shell treats such a word as a variable assignment"
        yield build_finding(
            "job-file",
            "error",
            f"{launcher.label} treats `{name}=...` as the program",
            [why],
            [fix],
            subject=name,
            at=name,
        )
    elif pairs := list(_options_lacking_dashes(table, rest)):
        name = Traced(pairs[0][0])
        what = "has a typographic dash" if is_typographic(name) else "has no dash"
        # A plain word may be a program that is named like an option, as `timeout` is.
        is_no_program = is_typographic(name) or name == "np" or "=" in rest[0]
        edits = safe_if(is_no_program, (edit for old, new in pairs for edit in replaced(old, new)))
        fix = Fix(
            f"write {' and '.join(f'`{new}`' for _, new in pairs)}", edits=edits if len(edits) == len(pairs) else ()
        )
        yield build_finding(
            "job-file",
            "error",
            f"`{name}` {what}, so {launcher.label} treats it as the program",
            fixes=[fix],
            subject=name,
            at=name,
        )


def _options_lacking_dashes(table: Grammar, words: Argv) -> Iterator[tuple[str, str]]:
    """Yield each mistyped option at the start of these words, with its correct form."""
    at = 0
    while at < len(words):
        name, equals, _ = Traced(words[at]).partition("=")
        right = name if at and name.startswith("-") else with_correct_dashes(table, name)
        given = table.read([right, "", "", ""]).given if right else []
        if not right or not given:
            return
        takes = 0 if equals else len(given[0].values)
        value = words[at + 1] if takes and at + 1 < len(words) else ""
        if not (
            at or is_typographic(name) or (given[0].values and (equals or value.isdigit() or name in _NAMES_HOSTS))
        ):
            return
        if right != name:
            # Open MPI takes one dash or two.
            yield name, right[1:] if table.style == "mpi" and right == "--np" else right
        at += 1 + takes
