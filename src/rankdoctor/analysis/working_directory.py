"""Whether ranks start in another directory than they were meant to, which explains what is then not found."""

from posixpath import isabs

from rankdoctor.analysis.containers import unbound
from rankdoctor.analysis.fixes import prefixed
from rankdoctor.engine.context import HostContext
from rankdoctor.model.report import Evidence, Fix


def displaced(host: HostContext) -> bool:
    notes = host.context.probe_results[host.group].notes
    return host.view.facts.workdir_missing or any(n.kind == "no-folder" and n.host == host.name for n in notes)


def lacks_relative_file(host: HostContext) -> bool:
    """Whether the program, the script or a module, any of which may lie in the working directory, is not found."""
    program, python = host.view.facts.program, host.view.facts.python
    if program and program.kind == "absent" and "/" in program.word:
        return not isabs(program.word)
    if python and python.script_state == "absent":
        return not any(word == python.script and isabs(word) for word in host.group.program.words)
    return bool(python and any(each.certain and each.place is None for each in python.missing))


def elsewhere(host: HostContext) -> tuple[list[Evidence], list[Fix]]:
    """For a relative name that is not found behind a launcher that starts in another directory."""
    if boxed := unbound(host):
        return boxed
    cwd = host.context.shell.cwd
    if not lacks_relative_file(host) or host.view.cwd == cwd:
        return [], []
    evidence = [host.evidence(f"the ranks start in `{host.view.cwd}`, and your shell is in `{cwd}`")]
    by_default = host.view.cwd == host.view.env.get("HOME")
    return evidence, prefixed(host, f"start in `{cwd}`", ["env", "-C", cwd]) if by_default else []
