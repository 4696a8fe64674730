"""The program, or the interpreter that it names, is missing or cannot run on some hosts.

You will have seen one of:

    mpirun was unable to find the specified executable file, and therefore did not launch the job
    execve(): python: No such file or directory
    /opt/venv/bin/python: bad interpreter: No such file or directory

Either the file does not exist, or the rank's PATH differs from yours. An activated environment does not survive `ssh`,
`sudo` or Open MPI's remote daemons.

    mpirun -H a,b python train.py             # before
    mpirun -x PATH -H a,b python train.py     # after

If one of the site's modules provides the program, the fix loads it.

A script that was saved with Windows line endings fails in the same way, because the carriage return becomes part of its
interpreter's name.
"""

from collections.abc import Iterator
from dataclasses import replace

from rankdoctor.analysis.builds.choice import choose_build, prefer_users_search_path, program_candidate
from rankdoctor.analysis.fixes import fix_search_paths, fix_with_prefix
from rankdoctor.analysis.modules import ask_for_modules, offer_module
from rankdoctor.analysis.variables.forwarding import explain_lost_variable, shell_entries, split_search_path
from rankdoctor.analysis.working_directory import explain_wrong_directory, lacks_relative_file, lacks_working_directory
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.launcher_env import Executable
from rankdoctor.model.questions import Programs, Startup
from rankdoctor.model.report import Evidence, Finding, Fix, Unchecked
from rankdoctor.model.skipped import Thing
from rankdoctor.model.views import HostView, Rank
from rankdoctor.text.wording import brief, listed
from rankdoctor.text.words import name_of

STAGE = Stage.START
READS = "both"

_UNUSABLE = ("absent", "denied", "headless")


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from _judge_launchers(context)
    for host in context.hosts:
        facts = host.view.facts
        # After an unknown launcher option, we can only guess which word is the program.
        if (
            facts.program is None
            or any(launcher.unknown for launcher in host.group.launchers)
            or (lacks_working_directory(host) and lacks_relative_file(host))
        ):
            continue
        program = facts.program if facts.program.kind in _UNUSABLE else facts.program.interpreter
        if program and program.kind in _UNUSABLE:
            yield from _report_unusable(host, program)
        elif facts.python and facts.python.start_error:
            if not any(load.faults for load in facts.loads if load.kind == "program"):
                yield host.report(_interpreter_fails(host, facts.python.executable, facts.python.start_error))
        else:
            yield host.passed("the program")


def _judge_launchers(context: JobContext) -> Iterator[Finding | Unchecked]:
    """Look for a job file's launchers in its image, since no real launch shows that one is missing."""
    model = context.model
    for group in context.job.groups if model else ():
        for at, launcher in enumerate(group.launchers[1:], 1):
            assert model is not None
            modelled_env, word = model.modelled_env(group.path[:at]), launcher.words[0]
            executable = model.describe(modelled_env, word)
            thing: Thing = "file" if "/" in word else "software"
            if not (modelled_env.image and executable and executable.kind == "absent"):
                continue
            start = HostView("", "modelled", modelled_env.cwd, dict(modelled_env.env.values), [Rank(None, {})])
            if why := context.why_may_exist(replace(group, path=group.path[:at]), thing, word, start):
                yield Unchecked(f"`{word}`, which was not found", why, required=True)
                continue
            files = modelled_env.image.files
            named = [each for each in files.named(name_of(word)) if files.isfile(each)]
            copies = list({files.realpath(each): each for each in reversed(named)}.values())[::-1]
            yield context.place_finding(_missing_from_image(word, copies), group, "")
            break


def _missing_from_image(word: str, copies: list[str]) -> Finding:
    from rankdoctor.jobfiles.edits import replaced
    from rankdoctor.text.traced import location

    fixes = [Fix(f"call it as `{each}`", edits=replaced(word, each)) for each in copies]
    if len(copies) > 1:
        fixes = [Fix("call the intended one by its path")]
    return build_finding(
        "job-file",
        "error",
        f"the image has no file `{word}`" if "/" in word else f"`{word}` is not on the container's PATH",
        [Evidence(f"the image has {listed(copies, 3)}" if copies else "no file in it has that name")],
        fixes or [Fix("install it in the image")],
        subject=word,
        at=location(word),
    )


def _report_unusable(host: HostContext, program: Executable) -> Iterator[Outcome]:
    word, script = program.word, host.view.facts.program
    evidence: list[Evidence] = []
    if script and script is not program:
        evidence.append(Evidence("names it as its interpreter", host.name, script.path))
    if program.kind == "denied":
        title, fixes = f"`{word}` is not executable", [Fix(f"run `chmod +x {program.path}`")]
        evidence.append(host.evidence(f"`{program.path}` exists, but has no execute permission"))
    elif program.kind == "headless":
        title, fixes = (
            f"`{word}` does not name an interpreter",
            fix_with_prefix(host, "name its interpreter", ["python3"]),
        )
        evidence.append(
            Evidence(
                "does not start with `#!`; nothing may precede that, not even a byte-order mark",
                host.name,
                program.path,
                1,
            )
        )
    elif word.endswith("\r"):
        title, fixes = f"the interpreter `{word}` is not found", [Fix("save the script with Unix line endings")]
        evidence.append(host.evidence("the line ends in a carriage return, which counts as part of the name"))
    elif "/" in word:
        details, fixes = explain_wrong_directory(host)
        title = f"there is no file `{word}`"
        evidence += details or [host.evidence(f"the ranks start in `{host.view.cwd}`")]
    else:
        copies = Programs(shell_entries(host, "PATH"), word)
        if asks := host.pending(copies, Startup()):
            yield from asks + ask_for_modules(host, "PATH", [word])
            return
        title = f"`{word}` is not on the ranks' PATH"
        details, fixes = _explain_not_on_path(host, copies)
        evidence += details
    finding = build_finding(
        "rank-env" if fixes and fixes[0].command and "/" not in word else "job-file",
        "error",
        title,
        evidence,
        fixes or [Fix("install it on those hosts, or name one that every host has")],
        subject=word,
    )
    if "/" in word:
        yield host.report_missing(host.report(finding), "file", word)
    else:
        yield host.report_missing(host.report(finding), "software", word, "PATH")


def _explain_not_on_path(host: HostContext, copies: Programs) -> tuple[list[Evidence], list[Fix]]:
    path = host.view.env.get("PATH")
    evidence = [host.evidence(f"their PATH is `{brief(path, 200)}`" if path else "they have no PATH")]
    found = [program_candidate(each) for each in host.view.answer(copies) or () if each.path]
    # Offer only a copy that the user has chosen, because any other may be a different Python.
    known = (*copies.hints, host.view.cwd)
    named = [each for each in found if each.directory in known or explain_lost_variable(host, "PATH", each.directory)]
    if not named:
        details, fixes = offer_module(host, "PATH", copies.pattern)
        if fixes:
            return evidence + details, fixes
        if found:
            evidence.append(host.evidence(f"the host has {listed((each.path for each in found), 3)}"))
        return evidence, []
    choice = choose_build(host, named, prefer_users_search_path(host, "PATH", named))
    evidence += choice.evidence(host)
    if choice.chosen is None:
        return evidence, choice.advice("put its directory on the ranks' PATH")
    directory = choice.chosen.directory
    title = f"put `{directory}` on the ranks' PATH"
    fixes = fix_search_paths(host, title, {"PATH": ([directory], ())})
    if not split_search_path(path or ""):
        fixes += fix_with_prefix(host, title, ["/usr/bin/env", f"PATH={':'.join(copies.hints)}"])
    return [*evidence, host.evidence(f"it is in `{directory}`"), *explain_lost_variable(host, "PATH", directory)], fixes


def _interpreter_fails(host: HostContext, interpreter: str, error: str) -> Finding:
    home = host.view.env.get("PYTHONHOME")
    evidence = [f"it prints: {brief(error, 300)}"]
    if home:
        evidence.append(f"PYTHONHOME is `{home}`")
    fixes = fix_with_prefix(host, "unset PYTHONHOME", ["env", "-u", "PYTHONHOME"]) if home else []
    return build_finding(
        "application",
        "error",
        f"`{interpreter}` does not start",
        map(host.evidence, evidence),
        fixes,
        subject=interpreter,
    )
