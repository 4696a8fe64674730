"""Finds ranks that start in an unintended directory, which explains why relative paths are not found."""

from posixpath import isabs

from rankdoctor.analysis.containers import explain_outside_container
from rankdoctor.analysis.fixes import fix_with_prefix
from rankdoctor.engine.context import HostContext
from rankdoctor.model.report import Evidence, Fix


def lacks_working_directory(host: HostContext) -> bool:
    """Return whether the intended working directory is missing on this host."""
    notes = host.context.probe_results[host.group].notes
    return host.view.facts.workdir_missing or any(n.kind == "no-folder" and n.host == host.name for n in notes)


def lacks_relative_file(host: HostContext) -> bool:
    """Return whether the program, the script or a module that may be in the working directory is not found."""
    program, python = host.view.facts.program, host.view.facts.python
    if program and program.kind == "absent" and "/" in program.word:
        return not isabs(program.word)
    if python and python.script_state == "absent":
        return not any(word == python.script and isabs(word) for word in host.group.program.words)
    return bool(python and any(each.certain and each.place is None for each in python.missing))


def explain_wrong_directory(host: HostContext) -> tuple[list[Evidence], list[Fix]]:
    """Explain a path that is not found because the ranks start in a container or another directory, and offer a fix."""
    if outside_container := explain_outside_container(host):
        return outside_container
    cwd = host.context.shell.cwd
    if not lacks_relative_file(host) or host.view.cwd == cwd:
        return [], []
    evidence = [host.evidence(f"the ranks start in `{host.view.cwd}`, and your shell is in `{cwd}`")]
    by_default = host.view.cwd == host.view.env.get("HOME")
    return evidence, fix_with_prefix(host, f"start in `{cwd}`", ["env", "-C", cwd]) if by_default else []
