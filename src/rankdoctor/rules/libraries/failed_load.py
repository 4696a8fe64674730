"""An import or a load fails in a real trial, although the loader model finds no fault in it.

You will have seen a traceback from an installed package, or a crash:

    ImportError: cannot import name 'cached_download' from 'huggingface_hub'
    Illegal instruction (core dumped)

With `--deep`, each host really runs the job's imports of installed packages, in the job's order, in a child process of
the job's interpreter. The job's own modules are not imported. For a native program, the real loader maps and binds the
libraries.

The finding is only a warning if the job's code changes a module or a variable before that line, because the trial does
not. It is a note if the job may not reach the line. Guarded imports are not tried.

A check without `--deep` also runs the trial if it sees one of these conflicts:

- An imported package requires a package that is absent or has another version.
- A copy on PYTHONPATH or in `~/.local` is built for another Python, or hides the environment's own copy.
- A package seems to lack a module or a name, such as `torch._six`.
- A file next to the script has the name of a standard module, such as `random.py`.

If the import then fails, the finding names the conflict as the likely cause. If it succeeds, nothing is reported.

    python train.py                           # before: numpy comes from ~/.local
    env PYTHONNOUSERSITE=1 python train.py    # after

Apart from that, a load is tried only if it is predicted to fail, and is tried again for each fix. This rule then keeps
a fix from being marked as proven when the library is found but the import still fails.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from rankdoctor.analysis import package_conflicts
from rankdoctor.analysis.libraries.faults import severity_of
from rankdoctor.analysis.trials.imports import import_trials
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.python import PythonFacts
from rankdoctor.model.questions import TryLoad
from rankdoctor.model.report import Category, Finding, Fix
from rankdoctor.model.trials import Imported, Statement, TryImports
from rankdoctor.text.wording import brief

STAGE = Stage.TRIAL

_TRIALS = "trials of the job's imports and libraries"
_EARLIER_CATEGORIES = ("library-missing", "library-mismatch", "application", "rank-env", "job-file", "cuda")
_CATEGORIES: dict[Category, str] = {
    "library-missing": r"cannot open shared object",
    "library-mismatch": r"undefined symbol|version .* not found|static TLS|ELF class|binary incompatibility",
    "application": r"^\w*(Error|Exception)\b",
}


def judge(context: JobContext) -> Iterator[Outcome]:
    explained = {
        (each.launch, hostname)
        for each in context.errors
        if each.category in _EARLIER_CATEGORIES
        for hostname in each.hosts
    }
    for host in context.hosts:
        python, is_explained = host.view.facts.python, (host.group.launch, host.name) in explained
        if is_explained:
            if context.deep:
                yield host.unchecked(_TRIALS, "the error above would stop them")
        elif context.deep:
            yield from host.pending(*(trials := import_trials(host.view.facts)))
            for question in (each for each in trials if each in host.view.refusals):
                yield host.unchecked(_TRIALS, host.view.refusals[question])
        elif python and python.misfits:
            yield from host.pending(TryImports())
        if imported := None if is_explained else host.view.answer(TryImports()):
            yield from _judge_imports(host, imported)
        if not (imported and imported.outcome == "failed" and imported.stopped_at and imported.stopped_at.certain):
            yield from _judge_loads(host)


def _judge_loads(host: HostContext) -> Iterator[Outcome]:
    loads = host.view.facts.loads
    if any(load.faults and load.when == "always" for load in loads):
        return
    for load in loads:
        trial = host.view.answer(TryLoad(load.key))
        if trial is None or load.faults:
            continue
        if trial.outcome == "failed":
            finding = build_finding(
                _category(trial.message),
                severity_of(host, load),
                f"`{trial.action}` fails, although its libraries are found",
                [host.evidence(brief(trial.message, 300))],
                confidence="confirmed",
                subject=load.target,
            )
            yield host.report(finding)
        elif host.context.deep and trial.outcome == "passed":
            yield host.passed(f"a real load of `{load.target}`")
        elif host.context.deep:
            yield host.unchecked(f"a real load of `{load.target}`", trial.message, load.when != "unreached")


def _judge_imports(host: HostContext, imported: Imported) -> Iterator[Outcome]:
    if imported.passed and not (imported.stopped_at and imported.stopped_at.certain):
        yield host.passed("a real trial of the job's imports")
    if (statement := imported.stopped_at) is None:
        return
    if imported.outcome == "unknown":
        what = f"a trial of `{statement.action}` and the imports after it"
        yield host.unchecked(what, imported.message, statement.certain and host.context.deep)
        return
    if not (statement.certain or host.context.deep):
        return
    place = statement.place
    evidence = [host.evidence(f"has `{brief(place.text, 80)}`", place)] if place else []
    how = f" with an empty `{imported.shadow[0]}` in place of the job's" if imported.shadow else ""
    evidence.append(host.evidence(f"a trial{how} fails: {brief(imported.message, 300)}"))
    if not statement.certain:
        evidence.append(host.evidence("the job may not reach that line"))
    elif imported.prepared:
        evidence.append(host.evidence("the job's code may change a module or a variable first; the trial does not"))
    certain = statement.certain and not imported.prepared
    python = host.view.facts.python
    conflicts = [] if imported.shadow else package_conflicts.find_suspects(host, statement.target, imported.message)
    evidence += package_conflicts.build_evidence(host, conflicts)
    if conflicts and conflicts[0].kind != "lacks":
        evidence.append(host.evidence(f"this points to `{conflicts[0].name}`, but the cause is not confirmed"))
    reinstall = Fix(f"fix or reinstall `{statement.target}` for `{python.executable if python else 'python'}`")
    finding = build_finding(
        _category(imported.message),
        "error" if certain else "warning" if statement.certain else "note",
        f"`{statement.action}` fails"
        + (f", and {package_conflicts.describe_for_title(conflicts[0])}" if conflicts else " in a real trial"),
        evidence,
        package_conflicts.build_fixes(host, conflicts) or [reinstall],
        confidence="confirmed" if certain else "likely",
        subject=conflicts[0].name if conflicts else statement.target,
        at=statement.place,
    )
    if imported.shadow and python:
        finding = _blame_shadowing_file(host, python, finding, statement, *imported.shadow)
    yield host.report_missing(host.report(finding), "software", statement.target, "PYTHONPATH", "LD_LIBRARY_PATH")
    if not certain:
        yield host.unchecked(
            f"the imports after `{statement.action}`",
            "the trial stopped there",
            statement.certain and host.context.deep,
        )


def _blame_shadowing_file(
    host: HostContext, python: PythonFacts, finding: Finding, tried: Statement, module: str, name: str
) -> Finding:
    """Rewrite the finding to blame the job's file that hides a standard module."""
    path = next((each.by for each in python.misfits if (each.kind, each.name) == ("shadows", module)), module)
    path = path.removesuffix("/__init__.py")
    return replace(
        finding,
        subject=path,
        title=f"`{tried.action}` fails, since `{path}` hides the standard module `{module}`",
        evidence=(*finding.evidence, host.evidence(f"`{path}` comes first on the path, and has no `{name}` either")),
        fixes=(Fix(f"rename `{path}`"),),
    )


def _category(message: str) -> Category:
    return next((name for name, pattern in _CATEGORIES.items() if re.search(pattern, message)), "unknown")
