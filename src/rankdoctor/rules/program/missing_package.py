"""The job imports a Python module that its interpreter does not have on some hosts.

You will have seen:

    ModuleNotFoundError: No module named 'torch'

Either the package is not installed there, or the rank runs a different Python than your prompt does, because PATH or
PYTHONPATH did not reach it.

    mpirun -H a,b python3 train.py            # before
    mpirun -x PATH -H a,b python3 train.py    # after

If one of the site's modules provides the package, the fix loads it.

Imports that are guarded, conditional, or in functions that the job may not call are not reported. Before a module is
reported as missing, the real interpreter searches for it too, with its `.pth` files. If the job may first write, fetch,
build or install the module, it is listed as not checked.
"""

from collections.abc import Iterator
from posixpath import basename, dirname, normpath

from rankdoctor.analysis import package_conflicts
from rankdoctor.analysis.builds.choice import (
    BuildCandidate,
    Choice,
    Preference,
    choose_build,
    prefer_users_search_path,
    program_candidate,
)
from rankdoctor.analysis.fixes import fix_program_args, fix_search_paths
from rankdoctor.analysis.modules import ask_for_modules, offer_module
from rankdoctor.analysis.variables.forwarding import explain_lost_variable, find_loss, shell_entries
from rankdoctor.analysis.working_directory import explain_wrong_directory, lacks_working_directory
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.python import Import, PythonFacts
from rankdoctor.model.questions import Packages, Programs, Startup, TryLoad
from rankdoctor.model.report import Category, Evidence, Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.START
READS = "both"

_Diagnosis = tuple[Category, list[Evidence], list[Fix]]


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        python = host.view.facts.python
        if python is None or python.start_error or python.script_state != "present":
            continue
        # Keep the first import of each module.
        first_imports = {each.module: each for each in reversed(python.missing) if each.certain}
        missing = list(first_imports.values())[::-1][:8]
        if lacks_working_directory(host):
            missing = [each for each in missing if each.place]
        if missing and (asks := host.pending(*_questions(host, python, missing))):
            yield from asks + ask_for_modules(host, "PYTHONPATH", [missing[0].module.partition(".")[0]])
            continue
        trials = {each: host.view.answer(TryLoad(f"find:{each.module}")) for each in missing}
        missing = [each for each, trial in trials.items() if trial is None or trial.outcome != "passed"]
        if missing:
            confirmed = any(trial and trial.outcome == "failed" for trial in trials.values())
            finding = host.report(_finding(host, python, missing, confirmed))
            yield host.report_missing(finding, "software", missing[0].module, "PYTHONPATH", "PATH")
        elif awaited := [each.module for each in python.missing if each.may_come]:
            why = "the job's code first does something that may supply it, or put it on the path"
            yield host.unchecked(f"the import of {listed(awaited)}, not found", why, required=False)
        elif not (python.broken or python.syntax_error):
            yield host.passed("Python's imports")


def _questions(
    host: HostContext, python: PythonFacts, missing: list[Import]
) -> list[Startup | Programs | Packages | TryLoad]:
    return [
        Startup(),
        _pythons_question(host, python),
        *(_copies_question(host, each) for each in missing),
        *(TryLoad(f"find:{each.module}") for each in missing),
    ]


def _pythons_question(host: HostContext, python: PythonFacts) -> Programs:
    return Programs(shell_entries(host, "PATH"), basename(python.executable))


def _copies_question(host: HostContext, module: Import) -> Packages:
    return Packages((*shell_entries(host, "PYTHONPATH"), host.view.cwd), module.module.partition(".")[0])


def _finding(host: HostContext, python: PythonFacts, missing: list[Import], confirmed: bool) -> Finding:
    names = listed(each.module for each in missing)
    evidence = [host.evidence(_describe_import(each), each.place) for each in missing if each.place]
    evidence.append(host.evidence(f"the ranks run `{python.executable}`"))
    category, details, fixes = (
        _diagnose_submodule(host, missing[0]) if missing[0].parent else _diagnose_package(host, python, missing[0])
    )
    launched = [Fix("start it with `deepspeed` or `torchrun`")] if missing[0].by else []
    return build_finding(
        category,
        "error",
        f"the ranks' Python has no module {names}",
        [*evidence, *details],
        [*launched, *(fixes or [Fix(f"install what provides {names} for `{python.executable}`, on those hosts")])],
        confidence="confirmed" if confirmed else "likely",
        subject=missing[0].module,
        at=missing[0].place,
    )


def _diagnose_package(host: HostContext, python: PythonFacts, missing: Import) -> _Diagnosis:
    """Explain a module whose top-level package is not found."""
    found = host.view.answer(_copies_question(host, missing)) or ()
    details, fixes = _explain_lost_path(host, python, missing.module.partition(".")[0], found)
    if not fixes and not missing.place:
        details, fixes = explain_wrong_directory(host)
    if fixes:
        return "rank-env", details, fixes
    if conflicts := package_conflicts.find_providers(host, missing.module):
        details, fixes = (
            package_conflicts.build_evidence(host, conflicts),
            package_conflicts.build_fixes(host, conflicts),
        )
    elif (offer := offer_module(host, "PYTHONPATH", missing.module.partition(".")[0]))[1]:
        return "rank-env", *offer
    if not fixes and found:
        details = [host.evidence(f"`{missing.module}` is in {listed(found, 3)}, where that Python does not look")]
    return "application", details, fixes


def _diagnose_submodule(host: HostContext, missing: Import) -> _Diagnosis:
    """Explain a module that is missing from a package that is found."""
    words, top = host.group.program.words, missing.module.partition(".")[0]
    parent = (missing.parent or "").removesuffix("/__init__.py")
    details = [host.evidence(f"they import `{missing.module.rpartition('.')[0]}` from `{parent}`")]
    if missing.module.endswith(".py") and missing.module in words:
        plain = [word.removesuffix(".py") if word == missing.module else word for word in words]
        details.append(host.evidence("`-m` takes a module's name, not a file's"))
        return "application", details, fix_program_args(host, "leave out `.py`", plain)
    if conflicts := package_conflicts.find_providers(host, missing.module):
        return (
            "application",
            details + package_conflicts.build_evidence(host, conflicts),
            package_conflicts.build_fixes(host, conflicts),
        )
    copies = host.view.answer(_copies_question(host, missing)) or ()
    if not (others := [each for each in copies if not parent.startswith(f"{each}/{top}")]):
        return "application", details, []
    details.append(host.evidence(f"another `{top}` is in {listed(others, 3)}"))
    choice = _choose_package(host, top, others)
    details += choice.evidence(host)
    fixes = choice.advice("put its directory first in PYTHONPATH")
    if choice.chosen:
        directory = choice.chosen.directory
        fixes = [
            *fix_search_paths(host, f"put `{directory}` first in PYTHONPATH", {"PYTHONPATH": ([directory], ())}),
            Fix(f"if the one in `{directory}` is meant, give it an `__init__.py` and put it first, or rename it"),
        ]
    return "application" if host.view.cwd in (*others, dirname(parent)) else "rank-env", details, fixes


def _choose_package(host: HostContext, top: str, directories: list[str]) -> Choice:
    """Choose among the directories that hold a top-level module. Their contents are not compared."""
    candidates = [BuildCandidate(f"{directory}/{top}", directory) for directory in directories]
    in_cwd = Preference("it is in the working directory", lambda each: each.directory == host.view.cwd)
    return choose_build(host, candidates, [*prefer_users_search_path(host, "PYTHONPATH", candidates), in_cwd])


def _describe_import(missing: Import) -> str:
    if missing.by:
        return (
            f"calls `{missing.by}`, which imports `{missing.module}` unless a "
            "launcher has set RANK and the other rank variables"
        )
    return f"imports `{missing.module}`"


def _explain_lost_path(
    host: HostContext, python: PythonFacts, top: str, found: tuple[str, ...]
) -> tuple[list[Evidence], list[Fix]]:
    """Explain a module that the user's own Python or PYTHONPATH has, but that the ranks cannot reach."""
    meant = {normpath(each.meant): each.text for each in host.view.facts.search_paths if each.meant}
    reasons = {}
    for directory in found:
        why = explain_lost_variable(host, "PYTHONPATH", directory)
        if directory in meant:
            why = [host.evidence(f"PYTHONPATH has `{meant[directory]}` unexpanded, which Python takes literally")]
        elif directory == host.view.cwd and not why:
            why = [
                host.evidence(
                    "that is the working directory; for a script, Python searches the script's directory instead"
                )
            ]
        if why:
            reasons[directory] = why
    if not reasons:
        return _offer_other_python(host, python, found)
    choice = _choose_package(host, top, list(reasons))
    if choice.chosen is None:
        return choice.evidence(host), choice.advice("add its directory to PYTHONPATH")
    directory = choice.chosen.directory
    fixes = fix_search_paths(host, f"add `{directory}` to PYTHONPATH", {"PYTHONPATH": ([directory], ())})
    return [*choice.evidence(host), host.evidence(f"it is in `{directory}`"), *reasons[directory]], fixes


def _offer_other_python(
    host: HostContext, python: PythonFacts, found: tuple[str, ...]
) -> tuple[list[Evidence], list[Fix]]:
    """Offer a Python from the user's PATH that did not reach the ranks."""
    lost, candidates = find_loss(host, "PATH"), []
    for other in host.view.answer(_pythons_question(host, python)) or ():
        directory = dirname(other.path or "")
        has_it = any(each.startswith(f"{dirname(directory)}/") for each in found) or (
            lost and directory in lost.entries
        )
        if other.path and other.path != python.executable and has_it and explain_lost_variable(host, "PATH", directory):
            candidates.append(program_candidate(other))
    choice = choose_build(host, candidates, prefer_users_search_path(host, "PATH", candidates))
    if choice.chosen is None:
        return choice.evidence(host), choice.advice("put its directory first on the ranks' PATH")
    directory = choice.chosen.directory
    details = [*choice.evidence(host), host.evidence(f"another Python is in `{directory}`")]
    fixes = fix_search_paths(host, f"put `{directory}` first on the ranks' PATH", {"PATH": ([directory], ())})
    return details + explain_lost_variable(host, "PATH", directory), fixes
