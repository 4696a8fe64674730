"""The program, or the interpreter that it names, is missing or cannot run on some hosts.

You will have seen one of:

    mpirun was unable to find the specified executable file, and therefore did not launch the job
    execve(): python: No such file or directory
    /opt/venv/bin/python: bad interpreter: No such file or directory

Either the file is not there, or the rank's PATH is not yours: behind `ssh`, `sudo` and Open MPI's remote daemons,
an activated environment is gone.

    mpirun -H a,b python train.py             # before
    mpirun -x PATH -H a,b python train.py     # after

A script that was saved with Windows line ends fails in the same way, since the carriage return becomes part of
its interpreter's name.
"""

from collections.abc import Iterator
from dataclasses import replace

from rankdoctor.analysis.builds.choice import choose, named_by_user, program_candidate
from rankdoctor.analysis.fixes import extended, prefixed
from rankdoctor.analysis.variables.forwarding import entries, shell_entries, why_lacking
from rankdoctor.analysis.working_directory import displaced, elsewhere, lacks_relative_file
from rankdoctor.engine.context import Outcome, Scene, Sight, Stage, brief, listed
from rankdoctor.model.launcher_env import Executable
from rankdoctor.model.questions import Programs, Startup
from rankdoctor.model.report import Evidence, Finding, Fix, Unchecked
from rankdoctor.model.skipped import Thing
from rankdoctor.model.views import Rank, View
from rankdoctor.text.words import name_of

STAGE = Stage.START
READS = "both"

_UNUSABLE = ("absent", "denied", "headless")


def judge(scene: Scene) -> Iterator[Outcome]:
    yield from _launchers(scene)
    for sight in scene.sights:
        facts = sight.view.facts
        # After an option that is not known, which word is the program is a guess.
        if (
            facts.program is None
            or any(hop.unknown for hop in sight.group.hops)
            or (displaced(sight) and lacks_relative_file(sight))
        ):
            continue
        program = facts.program if facts.program.kind in _UNUSABLE else facts.program.interpreter
        if program and program.kind in _UNUSABLE:
            yield from _missing(sight, program)
        elif facts.python and facts.python.start_error:
            if not any(load.faults for load in facts.loads if load.kind == "program"):
                yield sight.found(_broken(sight, facts.python.executable, facts.python.start_error))
        else:
            yield sight.passed("the program")


def _launchers(scene: Scene) -> Iterator[Finding | Unchecked]:
    """In a job file, no launch shows that a launcher is missing, so its image is asked."""
    model = scene.model
    for group in scene.job.groups if model else ():
        for at, hop in enumerate(group.hops[1:], 1):
            assert model is not None
            ground, word = model.ground(group.path[:at]), hop.words[0]
            seen = model.describe(ground, word)
            thing: Thing = "file" if "/" in word else "software"
            if not (ground.image and seen and seen.kind == "absent"):
                continue
            start = View("", "modelled", ground.cwd, dict(ground.env.values), [Rank(None, {})])
            if why := scene.doubt(replace(group, path=group.path[:at]), thing, word, start):
                yield Unchecked(f"`{word}`, which was not found", why, required=True)
                continue
            files = ground.image.files
            named = [each for each in files.named(name_of(word)) if files.isfile(each)]
            copies = list({files.realpath(each): each for each in reversed(named)}.values())[::-1]
            yield scene.placed(_in_image(word, copies), group, "")
            break


def _in_image(word: str, copies: list[str]) -> Finding:
    from rankdoctor.jobfiles.edits import replaced
    from rankdoctor.text.traced import location

    fixes = [Fix(f"call it as `{each}`", edits=replaced(word, each)) for each in copies]
    if len(copies) > 1:
        fixes = [Fix("call the one that is meant by its path")]
    return Finding(
        category="job-file",
        severity="error",
        confidence="confirmed",
        subject=word,
        title=f"the image has no file `{word}`" if "/" in word else f"`{word}` is not on the container's PATH",
        location=location(word),
        evidence=(Evidence(f"the image has {listed(copies, 3)}" if copies else "no file in it has that name"),),
        fixes=tuple(fixes or [Fix("install it in the image")]),
    )


def _missing(sight: Sight, program: Executable) -> Iterator[Outcome]:
    word, script = program.word, sight.view.facts.program
    evidence: list[Evidence] = []
    if script and script is not program:
        evidence.append(Evidence("names it as its interpreter", sight.view.host, script.path))
    if program.kind == "denied":
        title, fixes = f"`{word}` is not executable", [Fix(f"run `chmod +x {program.path}`")]
        evidence.append(sight.evidence(f"`{program.path}` is there, without the right to execute it"))
    elif program.kind == "headless":
        title, fixes = f"`{word}` does not say what runs it", prefixed(sight, "name its interpreter", ["python3"])
        evidence.append(
            Evidence(
                "does not start with `#!`; nothing may precede that, not even a byte-order mark",
                sight.view.host,
                program.path,
                1,
            )
        )
    elif word.endswith("\r"):
        title, fixes = f"the interpreter `{word}` is not found", [Fix("save the script with Unix line ends")]
        evidence.append(sight.evidence("the line ends in a carriage return, which counts as part of the name"))
    elif "/" in word:
        seen, fixes = elsewhere(sight)
        title = f"there is no file `{word}`"
        evidence += seen or [sight.evidence(f"the ranks start in `{sight.view.cwd}`")]
    else:
        copies = Programs(shell_entries(sight, "PATH"), word)
        if asks := sight.pending(copies, Startup()):
            yield from asks
            return
        title = f"`{word}` is not on the ranks' PATH"
        seen, fixes = _off_path(sight, copies)
        evidence += seen
    finding = Finding(
        category="rank-env" if fixes and fixes[0].command and "/" not in word else "job-file",
        severity="error",
        confidence="confirmed",
        subject=word,
        title=title,
        evidence=tuple(evidence),
        fixes=tuple(fixes or [Fix("install it on those hosts, or name one that every host has")]),
    )
    if "/" in word:
        yield sight.unless_made(sight.found(finding), "file", word)
    else:
        yield sight.unless_made(sight.found(finding), "software", word, "PATH")


def _off_path(sight: Sight, copies: Programs) -> tuple[list[Evidence], list[Fix]]:
    path = sight.view.env.get("PATH")
    evidence = [sight.evidence(f"their PATH is `{brief(path, 200)}`" if path else "they have no PATH")]
    found = [program_candidate(each) for each in sight.view.answer(copies) or () if each.path]
    # Only a copy that the user has chosen is offered: any other may be a different Python.
    known = (*copies.hints, sight.view.cwd)
    named = [each for each in found if each.directory in known or why_lacking(sight, "PATH", each.directory)]
    if not named:
        if found:
            evidence.append(sight.evidence(f"the host has {listed((each.path for each in found), 3)}"))
        return evidence, []
    choice = choose(sight, named, named_by_user(sight, "PATH", named))
    evidence += choice.evidence(sight)
    if choice.chosen is None:
        return evidence, choice.advice("put its directory on the ranks' PATH")
    directory = choice.chosen.directory
    title = f"put `{directory}` on the ranks' PATH"
    fixes = extended(sight, title, {"PATH": ([directory], ())})
    if not entries(path or ""):
        fixes += prefixed(sight, title, ["/usr/bin/env", f"PATH={':'.join(copies.hints)}"])
    return [*evidence, sight.evidence(f"it is in `{directory}`"), *why_lacking(sight, "PATH", directory)], fixes


def _broken(sight: Sight, interpreter: str, said: str) -> Finding:
    home = sight.view.env.get("PYTHONHOME")
    evidence = [f"it says: {brief(said, 300)}", *[f"PYTHONHOME is `{home}`"] * bool(home)]
    fixes = prefixed(sight, "unset PYTHONHOME", ["env", "-u", "PYTHONHOME"]) if home else []
    return Finding(
        category="application",
        severity="error",
        confidence="confirmed",
        subject=interpreter,
        title=f"`{interpreter}` does not start",
        evidence=tuple(map(sight.evidence, evidence)),
        fixes=tuple(fixes),
    )
