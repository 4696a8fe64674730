"""A line that should set up the job's environment fails, or means something else to the shell that reads it.

You will have seen one of:

    bash: line 1: module: command not found
    CondaError: Run 'conda init' before 'conda activate'
    export: Command not found.

`module` and `conda` are shell functions, which start-up files define only for login or interactive shells. The command
that you give `ssh` is run by your login shell, which may be tcsh. A file with Windows line endings adds a carriage
return to every value that it sets.

    ssh gpu02 'module load cuda && python train.py'                # before
    ssh gpu02 "bash -lc 'module load cuda && python train.py'"     # after

A batch script can fail in the same way at `conda activate`, at `source` under `#!/bin/sh`, and at an unset variable
under `set -u`. Where `sh` is dash, it also stops at bash's `set -o pipefail` or `${NAME/a/b}`.

If a module cannot be loaded, the finding says which versions the site has, and which modules a hierarchy needs first.

It is an error if the launch line is then not reached, and a warning if the shell continues without the set-up. A line
whose failure the script handles, as with `|| true`, is not reported.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.modules import explain_failed_load
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.engine.origins import statement_evidence
from rankdoctor.launch.job import Group
from rankdoctor.launch.remote.ssh import Ssh
from rankdoctor.launch.shell.shells import ShellScript
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.launcher_env import UNKNOWN, Note
from rankdoctor.model.report import Evidence, Finding, Fix, Location, Unchecked
from rankdoctor.text.wording import brief
from rankdoctor.text.words import quoted

STAGE = Stage.ENTER

_CONDA_FIRST, _CONDA_HOOK = "load conda's shell function first", 'eval "$(conda shell.bash hook)"'
_NOT_CSH = re.compile(r"(?:^|[;&|(])\s*(export\s+\w+|\w+=)")
_UNSET = re.compile(r"(\$?\w+): (unbound variable|parameter (null or )?not set)")
_ONLY_IN_BASH = re.compile(r"set: Illegal option -o pipefail|\bBad substitution")
_BASH_SYNTAX = re.compile(r"pipefail|\$\{(!\w|\w+([/^,\[]|: *\d|: +-))")
_NO_MODULE_SYSTEM = re.compile(r"\S*/(lmod|modulecmd(\.tcl)?)\"?: [Nn]o such file or directory")
_LOADS_MODULE = re.compile(r"(?m)^[ \t]*((?:module (?:load|add)|ml) [^#;&|\n]*[^#;&|\s])")
_AMBIGUOUS_IN_CSH = re.compile(r"(?<!2)>[^;|&]*2>&1|2>&1\s*\|(?!\|)")


def judge(context: JobContext) -> Iterator[Outcome]:
    for group, probe_result in context.probe_results.items():
        for note in dict.fromkeys(note for note in probe_result.notes if note.kind == "failed"):
            yield _judge_failed_command(context, group, note)
        for ssh, _ in group.each(Ssh):
            yield from _judge_csh_login(context, group, ssh)
        for launcher, branch in group.each(ShellTextLauncher):
            files = [*launcher.sourced.values()]
            if isinstance(launcher, ShellScript) and launcher.source:
                files.append(Note("script", launcher.source.host, launcher.source.path, text=launcher.text))
            for note in files:
                if finding := _judge_encoding(note):
                    yield context.place_finding(finding, group, note.host)
            if branch in launcher.stops and not probe_result.views:
                yield from _judge_unset_variable(context, group, launcher, branch)
                yield from _judge_bash_syntax(context, group, launcher, branch)
        yield from _judge_module_system(context, group)


def _judge_bash_syntax(
    context: JobContext, group: Group, launcher: ShellTextLauncher, branch: int
) -> Iterator[Finding]:
    """Report a line at which dash stops, in the words that only dash uses."""
    found = _ONLY_IN_BASH.search(context.probe_results[group].said)
    stop = launcher.stops[branch]
    if not (found and _BASH_SYNTAX.search(stop.text) and isinstance(launcher, ShellScript) and launcher.source):
        return
    finding = build_finding(
        "job-file",
        "error",
        f"{launcher.label} is written for bash, but is run by dash",
        [statement_evidence(stop, f"ends the shell: `{brief(stop.text)}`"), Evidence(f"the shell printed: {found[0]}")],
        [_fix_with_shell(context, launcher, "run the script with bash", ["/bin/bash"])],
        subject=stop.program,
    )
    yield context.place_finding(finding, group, launcher.source.host)


def _judge_module_system(context: JobContext, group: Group) -> Iterator[Finding]:
    """Report a `module` function whose program is missing. It then loads nothing, and still succeeds."""
    probe_result = context.probe_results[group]
    found = _NO_MODULE_SYSTEM.search(probe_result.said)
    if found is None or any(note.kind == "failed" for note in probe_result.notes):
        return
    loads = (_LOADS_MODULE.search(shell.text) for shell, _ in group.each(ShellTextLauncher))
    if load := next(filter(None, loads), None):
        yield build_finding(
            "job-file",
            "warning",
            f"`{brief(load[1])}` loads nothing, since the module system is missing where the script runs",
            [Evidence(f"the shell printed: {brief(found[0], 200)}")],
            [Fix("start the script with `#!/bin/bash -l`; if that fails too, tell the administrators")],
            confidence="confirmed",
            subject=load[1],
            launch=group.launch,
        )


def _judge_unset_variable(
    context: JobContext, group: Group, launcher: ShellTextLauncher, branch: int
) -> Iterator[Finding]:
    """Report a variable at which the shell stopped, if no line of the script would set it, whether run or skipped."""
    found = _UNSET.search(context.probe_results[group].said)
    if found is None or context.why_may_exist(group, "variable", name := found[1].lstrip("$")):
        return
    texts = "\n".join([launcher.text, *(note.text for note in launcher.sourced.values())])
    code = re.sub(r"(?m)^\s*#.*", "", texts)
    is_set = re.search(rf"(?<![\w${{#!]){name}\b|{{{name}:?=", code) and not name.isdecimal()
    # Only a real job shows which variables the nodes, their prologs and Slurm's plugins set.
    if is_set or UNKNOWN in name or (group.modelled and re.match("SLURM|CUDA_|GPU_|ROCR_|TMPDIR", name)):
        return
    stop = launcher.stops[branch]
    what = f"has no argument {name}" if name.isdecimal() else f"needs {name}, which is not set"
    finding = build_finding(
        "job-file",
        "error",
        f"{launcher.label} {what}",
        [statement_evidence(stop, f"ends the shell: `{brief(stop.text)}`"), Evidence(f"the shell printed: {found[0]}")],
        [Fix(f"give it a value, or a default as in `${{{name}:-}}`")],
        subject=name,
    )
    yield context.place_finding(
        finding,
        group,
        launcher.source.host if isinstance(launcher, ShellScript) and launcher.source else context.shell.host,
    )


def _judge_failed_command(context: JobContext, group: Group, note: Note) -> Outcome:
    probe_result, line = context.probe_results[group], brief(note.subject)
    continues = any(view.host == note.host for view in probe_result.views)
    if why := context.why_may_exist(group, "software", note.subject, note):
        return Unchecked(f"`{line}`, which failed", why, (note.host,), required=True)
    errors = [
        each
        for each in dict.fromkeys(probe_result.said.splitlines())
        if re.search("error|not found|unable", each, re.I)
    ]
    evidence = [f"the shell printed: {brief(each, 200)}" for each in errors[-2:]]
    evidence.append("the shell continues without it" if continues else "the launch line is then not reached")
    launcher = next(
        launcher
        for launcher, _ in reversed([*group.each(ShellTextLauncher)])
        if note.subject in launcher.text or launcher.sourced
    )
    found = re.search(rf"(?m)^([^#\n]*?){re.escape(note.subject)}", launcher.text)
    location = None
    if isinstance(launcher, ShellScript):
        fixes = _script_fixes(context, launcher, note.subject, found.start() if found else None, probe_result.said)
        location = found and Location(
            str(launcher.path), launcher.text.count("\n", 0, found.start()) + 1, len(found[1]) + 1
        )
    elif note.subject.startswith("source "):
        dotted = launcher.text.replace(note.subject, f". {note.subject.removeprefix('source ')}")
        fixes = [_fix_with_text(context, launcher, "use `.`, which every shell has", dotted)]
    else:
        fixes = [
            _fix_with_text(context, launcher, "run the command in a login shell", f"bash -lc {quoted(launcher.text)}")
        ]
        if note.subject.startswith("conda"):
            fixes.insert(0, _fix_with_text(context, launcher, _CONDA_FIRST, f"{_CONDA_HOOK}; {launcher.text}"))
    details, corrected = explain_failed_load(note.subject, probe_result.modules)
    if details:
        evidence = [*details, evidence[-1]]
    if corrected and found:
        text = launcher.text[: found.end(1)] + corrected + launcher.text[found.end() :]
        fixes = [_fix_with_text(context, launcher, f"write `{corrected}`", text)]
    elif details:
        fixes = [Fix("load one of those")]
    finding = build_finding(
        "job-file",
        "warning" if continues else "error",
        f"`{line}` fails",
        (Evidence(text, note.host) for text in evidence),
        fixes,
        confidence="confirmed",
        subject=note.subject,
        at=location,
    )
    return context.place_finding(finding, group, note.host)


def _script_fixes(
    context: JobContext, launcher: ShellScript, command: str, start: int | None, output: str
) -> list[Fix]:
    """Return the fixes for a command that failed in a script.

    `start` is the offset of the command's line, or None if the command is in a sourced file.
    """
    name, text = command.partition(" ")[0], launcher.text
    if name == "conda" and start is not None and re.search(r"conda init|not been properly configured", output):
        return [_fix_with_text(context, launcher, _CONDA_FIRST, f"{text[:start]}{_CONDA_HOOK}\n{text[start:]}")]
    if not re.search(rf"\b{re.escape(name)}: (command )?not found", output):
        return [Fix("`module avail` lists the available modules")] if name in ("module", "ml") else []
    if name == "source":
        return [_fix_with_shell(context, launcher, "run the script with bash", ["/bin/bash"])]
    return [_fix_with_shell(context, launcher, "run the script in a login shell", ["/bin/bash", "-l"])]


def _fix_with_shell(context: JobContext, launcher: ShellScript, title: str, shell: list[str]) -> Fix:
    """Return the fix that has another shell read the script: in the command, or else in its `#!` line."""
    if launcher.name in launcher.words[1:] and not launcher.submitter:
        return context.job.amended({launcher: [*shell, *launcher.words[1:]]}).as_fix(title)
    rest = launcher.text.partition("\n")[2] if launcher.text.startswith("#!") else launcher.text
    return _fix_with_text(context, launcher, title, f"#!{' '.join(shell)}\n{rest}")


def _judge_csh_login(context: JobContext, group: Group, launcher: Ssh) -> Iterator[Finding]:
    probe_result = context.probe_results[group]
    shells = [(view.host, view.env.get("SHELL", "")) for view in probe_result.views]
    shells += [(note.host, note.shell) for note in probe_result.notes]
    # Quoted text is meant for another shell.
    text = re.sub(r"""'[^']*'|"[^"]*\"""", "''", launcher.text)
    found = _AMBIGUOUS_IN_CSH.search(text) or _NOT_CSH.search(text)
    if found and (csh := next((each for each in shells if each[1].endswith("csh")), None)):
        fails = found.re is _AMBIGUOUS_IN_CSH or not probe_result.views
        finding = build_finding(
            "job-file",
            "error" if fails else "warning",
            f"the command given to `ssh` is written for bash, but the login shell is `{csh[1]}`",
            [Evidence(f"it has `{found[0].strip(';&|( ')}`, which that shell rejects", csh[0])],
            [_fix_with_text(context, launcher, "run the command with bash", f"bash -c {quoted(launcher.text)}")],
            confidence="confirmed",
            subject=csh[1],
        )
        yield context.place_finding(finding, group, csh[0])


def _judge_encoding(note: Note) -> Finding | None:
    """Report Windows line endings or a byte-order mark in a script or a sourced file."""
    if "\r\n" in note.text:
        problem, effect = "Windows line endings", "ends in a carriage return, which becomes part of its last word"
        line = note.text.count("\n", 0, note.text.index("\r\n")) + 1
    elif note.text.startswith("\ufeff"):
        problem, effect, line = "a byte-order mark", "starts with the mark, which becomes part of its first word", 1
    else:
        return None
    return build_finding(
        "job-file",
        "warning",
        f"`{note.subject}` is sourced, and has {problem}"
        if note.kind == "source"
        else f"`{note.subject}` has {problem}",
        [Evidence(effect, note.host, note.subject, line)],
        [Fix("save it as plain UTF-8 with Unix line endings, as `dos2unix` does")],
        confidence="confirmed",
        subject=note.subject,
    )


def _fix_with_text(context: JobContext, launcher: ShellTextLauncher, title: str, text: str) -> Fix:
    return context.job.amended({launcher: launcher.with_text(text)}).as_fix(title)
