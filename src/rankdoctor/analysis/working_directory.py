"""Whether ranks start in another folder than they were meant to, which explains what is then not found."""

from posixpath import isabs

from rankdoctor.analysis.containers import unbound
from rankdoctor.analysis.fixes import prefixed
from rankdoctor.engine.context import Sight
from rankdoctor.model.report import Evidence, Fix


def displaced(sight: Sight) -> bool:
    notes = sight.scene.sightings[sight.group].notes
    return sight.view.facts.workdir_missing or any(n.kind == "no-folder" and n.host == sight.view.host for n in notes)


def lacks_relative_file(sight: Sight) -> bool:
    """Whether the program, the script or a module, any of which may lie in the working folder, is not found."""
    program, python = sight.view.facts.program, sight.view.facts.python
    if program and program.kind == "absent" and "/" in program.word:
        return not isabs(program.word)
    if python and python.script_state == "absent":
        return not any(word == python.script and isabs(word) for word in sight.group.program.words)
    return bool(python and any(each.certain and each.place is None for each in python.missing))


def elsewhere(sight: Sight) -> tuple[list[Evidence], list[Fix]]:
    """For a relative name that is not found behind a hop that starts in another folder."""
    if boxed := unbound(sight):
        return boxed
    cwd = sight.scene.shell.cwd
    if not lacks_relative_file(sight) or sight.view.cwd == cwd:
        return [], []
    evidence = [sight.evidence(f"the ranks start in `{sight.view.cwd}`, and your shell is in `{cwd}`")]
    by_default = sight.view.cwd == sight.view.env.get("HOME")
    return evidence, prefixed(sight, f"start in `{cwd}`", ["env", "-C", cwd]) if by_default else []
