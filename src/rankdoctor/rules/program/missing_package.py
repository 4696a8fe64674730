"""The job imports a Python module that its interpreter does not have on some hosts.

You will have seen:

    ModuleNotFoundError: No module named 'torch'

The package is not installed there, or the rank runs another Python than your prompt does, because PATH or
PYTHONPATH did not reach it.

    mpirun -H a,b python3 train.py            # before
    mpirun -x PATH -H a,b python3 train.py    # after

Imports that are guarded, conditional or in functions that the job may not call are not reported. The module is
also looked for by the real interpreter, with its `.pth` files, before it is called missing. One that the job may
first write, fetch, build or install itself is listed as not checked.
"""

from collections.abc import Iterator
from posixpath import basename, dirname, normpath

from rankdoctor.analysis import package_conflicts
from rankdoctor.analysis.builds.choice import Candidate, Choice, Preference, choose, named_by_user, program_candidate
from rankdoctor.analysis.fixes import extended, reworded
from rankdoctor.analysis.variables.forwarding import loss, shell_entries, why_lacking
from rankdoctor.analysis.working_directory import displaced, elsewhere
from rankdoctor.engine.context import Outcome, Scene, Sight, Stage, listed, location
from rankdoctor.model.python import Import, PythonFacts
from rankdoctor.model.questions import Packages, Programs, Startup, TryLoad
from rankdoctor.model.report import Category, Evidence, Finding, Fix

STAGE = Stage.START
READS = "both"

_Remedy = tuple[Category, list[Evidence], list[Fix]]


def judge(scene: Scene) -> Iterator[Outcome]:
    for sight in scene.sights:
        python = sight.view.facts.python
        if python is None or python.start_error or python.script_state != "present":
            continue
        missing = list({each.module: each for each in reversed(python.missing) if each.certain}.values())[::-1][:8]
        if displaced(sight):
            missing = [each for each in missing if each.place]
        if missing and (asks := sight.pending(*_needs(sight, python, missing))):
            yield from asks
            continue
        trials = {each: sight.view.answer(TryLoad(f"find:{each.module}")) for each in missing}
        missing = [each for each, trial in trials.items() if trial is None or trial.outcome != "passed"]
        if missing:
            confirmed = any(trial and trial.outcome == "failed" for trial in trials.values())
            finding = sight.found(_finding(sight, python, missing, confirmed))
            yield sight.unless_made(finding, "software", missing[0].module, "PYTHONPATH", "PATH")
        elif awaited := [each.module for each in python.missing if each.may_come]:
            why = "the job's code first does something that may supply it, or put it on the path"
            yield sight.unchecked(f"the import of {listed(awaited)}, not found", why, required=False)
        elif not (python.broken or python.syntax_error):
            yield sight.passed("Python's imports")


def _needs(sight: Sight, python: PythonFacts, missing: list[Import]) -> list[Startup | Programs | Packages | TryLoad]:
    return [
        Startup(),
        _pythons(sight, python),
        *(_copies(sight, each) for each in missing),
        *(TryLoad(f"find:{each.module}") for each in missing),
    ]


def _pythons(sight: Sight, python: PythonFacts) -> Programs:
    return Programs(shell_entries(sight, "PATH"), basename(python.executable))


def _copies(sight: Sight, module: Import) -> Packages:
    return Packages((*shell_entries(sight, "PYTHONPATH"), sight.view.cwd), module.module.partition(".")[0])


def _finding(sight: Sight, python: PythonFacts, missing: list[Import], confirmed: bool) -> Finding:
    names = listed(each.module for each in missing)
    evidence = [sight.evidence(_does(each), each.place) for each in missing if each.place]
    evidence.append(sight.evidence(f"the ranks run `{python.executable}`"))
    category, seen, fixes = _of_part(sight, missing[0]) if missing[0].parent else _of_whole(sight, python, missing[0])
    launched = [Fix("start it with `deepspeed` or `torchrun`")] * bool(missing[0].by)
    return Finding(
        category=category,
        severity="error",
        confidence="confirmed" if confirmed else "likely",
        subject=missing[0].module,
        title=f"the ranks' Python has no module {names}",
        location=location(missing[0].place),
        evidence=(*evidence, *seen),
        fixes=(
            *launched,
            *(fixes or [Fix(f"install what provides {names} for `{python.executable}`, on those hosts")]),
        ),
    )


def _of_whole(sight: Sight, python: PythonFacts, missing: Import) -> _Remedy:
    found = sight.view.answer(_copies(sight, missing)) or ()
    seen, fixes = _out_of_reach(sight, python, missing.module.partition(".")[0], found)
    if not fixes and not missing.place:
        seen, fixes = elsewhere(sight)
    if fixes:
        return "rank-env", seen, fixes
    if misfits := package_conflicts.holders(sight, missing.module):
        seen, fixes = package_conflicts.evidence(sight, misfits), package_conflicts.fixes(sight, misfits)
    if not fixes and found:
        seen = [sight.evidence(f"`{missing.module}` is in {listed(found, 3)}, where that Python does not look")]
    return "application", seen, fixes


def _of_part(sight: Sight, missing: Import) -> _Remedy:
    """The package is there, without this module."""
    words, top = sight.group.program.words, missing.module.partition(".")[0]
    parent = (missing.parent or "").removesuffix("/__init__.py")
    seen = [sight.evidence(f"they take `{missing.module.rpartition('.')[0]}` from `{parent}`")]
    if missing.module.endswith(".py") and missing.module in words:
        plain = [word.removesuffix(".py") if word == missing.module else word for word in words]
        seen.append(sight.evidence("`-m` takes a module's name, not a file's"))
        return "application", seen, reworded(sight, "leave out `.py`", plain)
    if misfits := package_conflicts.holders(sight, missing.module):
        return "application", seen + package_conflicts.evidence(sight, misfits), package_conflicts.fixes(sight, misfits)
    copies = sight.view.answer(_copies(sight, missing)) or ()
    if not (others := [each for each in copies if not parent.startswith(f"{each}/{top}")]):
        return "application", seen, []
    seen.append(sight.evidence(f"another `{top}` is in {listed(others, 3)}"))
    choice = _choose_package(sight, top, others)
    seen += choice.evidence(sight)
    fixes = choice.advice("put its directory first in PYTHONPATH")
    if choice.chosen:
        folder = choice.chosen.directory
        fixes = [
            *extended(sight, f"put `{folder}` first in PYTHONPATH", {"PYTHONPATH": ([folder], ())}),
            Fix(f"if the one in `{folder}` is meant, give it an `__init__.py` and put it first, or rename it"),
        ]
    return "application" if sight.view.cwd in (*others, dirname(parent)) else "rank-env", seen, fixes


def _choose_package(sight: Sight, top: str, folders: list[str]) -> Choice:
    """Choose among the directories that hold a top-level module. Their contents are not compared."""
    candidates = [Candidate(f"{folder}/{top}", folder) for folder in folders]
    in_cwd = Preference("it is in the working directory", lambda each: each.directory == sight.view.cwd)
    return choose(sight, candidates, [*named_by_user(sight, "PYTHONPATH", candidates), in_cwd])


def _does(missing: Import) -> str:
    if missing.by:
        return f"calls `{missing.by}`, which imports `{missing.module}` unless a launcher has set RANK and its kin"
    return f"imports `{missing.module}`"


def _out_of_reach(
    sight: Sight, python: PythonFacts, top: str, found: tuple[str, ...]
) -> tuple[list[Evidence], list[Fix]]:
    """When the user's own Python or PYTHONPATH has the module, and the ranks have lost it."""
    meant = {normpath(each.meant): each.text for each in sight.view.facts.search_paths if each.meant}
    reasons = {}
    for folder in found:
        why = why_lacking(sight, "PYTHONPATH", folder)
        if folder in meant:
            why = [sight.evidence(f"PYTHONPATH has `{meant[folder]}` unexpanded, which Python takes literally")]
        elif folder == sight.view.cwd and not why:
            why = [sight.evidence("that is the working folder; for a script, Python looks in the script's own")]
        if why:
            reasons[folder] = why
    if not reasons:
        return _other_python(sight, python, found)
    choice = _choose_package(sight, top, list(reasons))
    if choice.chosen is None:
        return choice.evidence(sight), choice.advice("add its directory to PYTHONPATH")
    folder = choice.chosen.directory
    fixes = extended(sight, f"add `{folder}` to PYTHONPATH", {"PYTHONPATH": ([folder], ())})
    return [*choice.evidence(sight), sight.evidence(f"it is in `{folder}`"), *reasons[folder]], fixes


def _other_python(sight: Sight, python: PythonFacts, found: tuple[str, ...]) -> tuple[list[Evidence], list[Fix]]:
    lost, candidates = loss(sight, "PATH"), []
    for other in sight.view.answer(_pythons(sight, python)) or ():
        folder = dirname(other.path or "")
        has_it = any(each.startswith(f"{dirname(folder)}/") for each in found) or (lost and folder in lost.entries)
        if other.path and other.path != python.executable and has_it and why_lacking(sight, "PATH", folder):
            candidates.append(program_candidate(other))
    choice = choose(sight, candidates, named_by_user(sight, "PATH", candidates))
    if choice.chosen is None:
        return choice.evidence(sight), choice.advice("put its directory first on the ranks' PATH")
    folder = choice.chosen.directory
    seen = [*choice.evidence(sight), sight.evidence(f"another Python is in `{folder}`")]
    fixes = extended(sight, f"put `{folder}` first on the ranks' PATH", {"PATH": ([folder], ())})
    return seen + why_lacking(sight, "PATH", folder), fixes
