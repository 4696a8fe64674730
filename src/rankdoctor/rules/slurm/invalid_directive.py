"""An `#SBATCH` line is invalid, or `sbatch` reads it differently from how it was meant.

You will have seen one of:

    sbatch: error: "$NODES" is not a valid node count
    sbatch: error: Invalid directive found in batch script: ...
    sbatch: unrecognized option '--ntasks_per_node=8'
    sbatch: error: Invalid --time specification
    sbatch: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.

No shell reads these lines, so `$NAME` and `~` stay as they are. That is an error in a number, and a warning in a
name. Word processors and web pages turn `--` into a dash.

    #SBATCH --output=logs/$SLURM_JOB_ID.out    # before
    #SBATCH --output=logs/%j.out               # after

An option that Slurm does not have is an error if it is close to one that it has. Otherwise a site's plugin may add
it, so it is a note, or a warning if it seems to be a guess such as `--walltime`. Variables are not reported in a
file that is named as a template.

`sbatch` also reads `#PBS` or `#BSUB` lines, and lets them override its own. A word that it rejects there is a warning.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.spelling import (
    DASHES,
    closest_option,
    is_placeholder,
    is_typographic,
    with_correct_dashes,
)
from rankdoctor.analysis.job_files.text import directives_of, is_template
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.batch import Directives
from rankdoctor.jobfiles.edits import safe_if
from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.slurm.directives import Directive, Problem
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.source import Span
from rankdoctor.text.traced import Traced, verbatim

STAGE = Stage.REACH
READS = "files"

_MEMORY = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
_EXCLUSIVE_SETS = (
    _MEMORY,
    ("--cpus-per-task", "--cpus-per-gpu"),
    ("--ntasks-per-gpu", "--gpus-per-task"),
    ("--ntasks-per-gpu", "--ntasks-per-node"),
)
_FILES = ("--output", "--error", "--input")
_DATE_PATTERN = re.compile(r"(?<!%)%[YymdHMFT]")
_PATTERNS = {
    "SLURM_JOB_ID": "%j", "SLURM_JOBID": "%j", "SLURM_JOB_NAME": "%x", "USER": "%u",
    "SLURM_ARRAY_JOB_ID": "%A", "SLURM_ARRAY_TASK_ID": "%a", "SLURMD_NODENAME": "%N",
}  # fmt: skip
_VARIABLE = re.compile(r"\$\{(\w+)[^}]*\}|\$(\w+)|\$\([^)]*\)*|^~(?=/)")
_OTHER_NAMES = re.compile(
    r"--(wall|queue|memory|proj|core|email|name|job|num|n?proc|n?task|n?node|mail|std|log|thread).*|-[^-].*"
    # Sites' plugins add options such as `--gpu_cmode` and `--gpu-srange`.
    r"|--n?[cg]pu(?![-_](?!per|count|num|type|mem)).*"
)
"""What people write for Slurm's own options, from other schedulers or by guessing."""
_PLUGIN_OPTIONS = re.compile(r"--((no-)?container|auto-resume|uenv|view|image|module|volume|x11|environment)")


def judge(context: JobContext) -> Iterator[Outcome]:
    if not (directives := directives_of(context)):
        return
    reported = set()
    for directive in directives.header.directives:
        span = directives.span(directive.words[-1])
        if not is_template(context, span) and (finding := _judge_value(directives, directive, span)):
            reported.add(span.location.line)
            yield finding
    for problem in directives.header.problems:
        span = directives.span(problem.word)
        filled_in = is_template(context, span) or re.search(r"<.*>|(?<!\$)\{.*\}", span.lines.text)
        if problem.word.line not in reported and not filled_in and not _PLUGIN_OPTIONS.match(problem.word.text):
            reported.add(problem.word.line)
            yield _judge_word(problem, span)
    for names in _EXCLUSIVE_SETS:
        yield from _judge_exclusive_options(directives, names)
    if (word := directives.foreign.refused) and not is_template(context):
        title = f"`sbatch` reads `#PBS` and `#BSUB` lines too, and does not recognize `{word}`"
        why = "it rejects the script, unless it is given `--ignore-pbs` or SBATCH_IGNORE_PBS"
        yield build_finding(
            "job-file",
            "warning",
            title,
            [why],
            [Fix("add `#SBATCH --ignore-pbs`, or remove the line")],
            subject=word,
            at=word,
        )


def _judge_value(directives: Directives, directive: Directive, span: Span) -> Finding | None:
    name, value = directive.name, Traced(directives.traced(directive) or "")
    wanted = directive.given.option.wanted_instead(value) if directive.value is not None else None
    if len(directive.words) == 2 and value.startswith("=") and directive.words[0].text.startswith("--"):
        option = directives.span(directive.words[0])
        gap = re.compile(r"[ \t]*=[ \t]*").match(span.source.text, option.end)
        # Where any text will do, `sbatch` accepts a value that starts with `=`.
        closed = safe_if(bool(wanted), [Span(span.source, *gap.span()).edit("=")] if gap else [])
        title = f"`{name}` has a space before its `=`, so its value is `{value}`"
        return build_finding(
            "job-file", "error", title, fixes=[Fix("remove the spaces", edits=closed)], subject=name, at=option
        )
    if variables := list(_VARIABLE.finditer(value)):
        first = variables[0][0]
        places = [(verbatim(value.cut(*each.span())), _PATTERNS.get(each[1] or each[2])) for each in variables]
        edits = tuple(place.edit(new) for place, new in places if place and new and name in _FILES)
        fix = Fix("use Slurm's own pattern for file names", edits=edits)
        if len(edits) < len(variables):
            fix = Fix(f"write the value out, or give `{name}` on the `sbatch` command line")
        then = f"`sbatch` expects {wanted} there, and rejects the script" if wanted else f"the value stays `{value}`"
        title = f"`{first}` is not expanded in an `#SBATCH` line"
        where = value.cut(*variables[0].span())
        return build_finding(
            "job-file", "error" if wanted else "warning", title, [then], [fix], subject=first.strip("${}"), at=where
        )
    if name in _FILES and (date := _DATE_PATTERN.search(value)):
        title = f"Slurm has no pattern `{date[0]}`, so it stays in the name of the file"
        fix = Fix(f"give `{name}` on the `sbatch` command line, with `$(date ...)` in it")
        return build_finding("job-file", "warning", title, fixes=[fix], subject=name, at=value.cut(*date.span()))
    if wanted and value and not is_placeholder(value, directive.given.option):
        title = f"`sbatch` does not accept `{value}` for `{name}`"
        return build_finding("job-file", "error", title, fixes=[Fix(f"give it {wanted}")], subject=name, at=span)
    return None


def _judge_exclusive_options(directives: Directives, names: tuple[str, ...]) -> Iterator[Finding]:
    given = {each.name: each for each in directives.header.directives if each.name in names}
    is_overridden = any(name in directives.overrides for name in names)
    if len(given) > 1 and not is_overridden and not directives.request.is_heterogeneous:
        first, second, *_ = given.values()
        title = f"`{second.name}` cannot be given together with `{first.name}`"
        evidence = [directives.span(first.words[0]).evidence(f"gives `{first.name}`, so `sbatch` rejects the script")]
        where = directives.span(second.words[0])
        yield build_finding(
            "job-file", "error", title, evidence, [Fix("keep one of them")], subject=second.name, at=where
        )


def _judge_word(problem: Problem, span: Span) -> Finding:
    text, table = problem.word.text, grammar("sbatch")
    name = text.partition("=")[0]
    start = Span(span.source, span.start, span.start + len(name))
    evidence = ["`sbatch` rejects the script"]
    if (
        problem.kind in ("stray", "unknown")
        and span.text.startswith(name)
        and (right := with_correct_dashes(table, name))
    ):
        what = "a typographic dash" if is_typographic(name) else "the wrong number of dashes"
        # A bare word may be the rest of a value or of a comment.
        is_option = "=" in text or name.startswith(("-", *DASHES))
        fix = Fix(f"write `{right}`", edits=safe_if(is_option, [start.edit(right)]))
        return build_finding("job-file", "error", f"`{name}` has {what}", evidence, [fix], subject=name, at=span)
    if problem.kind == "unknown":
        title = f"`sbatch` has no option `{name}`"
        if right := closest_option(table, name):
            fix = Fix(f"write `{right}`", edits=safe_if(right == name.replace("_", "-"), [start.edit(right)]))
            return build_finding("job-file", "error", title, evidence, [fix], subject=name, at=span)
        why = "it rejects the script, unless one of the site's plugins adds the option"
        is_like_own = _OTHER_NAMES.fullmatch(name) or any(each.name.startswith(name) for each in table.options)
        return build_finding(
            "job-file",
            "warning" if is_like_own else "note",
            title,
            [why],
            [Fix("look for it in `sbatch --help`")],
            subject=name,
            at=span,
        )
    title, advice = {
        "stray": (f"`{text}` belongs to no option", "quote a value that has spaces, and start a comment with `#`"),
        "no-value": (f"`{name}` lacks its value", "give it one"),
        "needless-value": (f"`{name}` takes no value", "leave the value out"),
        "open-quote": ("a quote in an `#SBATCH` line is not closed", "close it on the same line"),
    }[problem.kind]
    return build_finding("job-file", "error", title, evidence, [Fix(advice)], subject=name, at=span)
