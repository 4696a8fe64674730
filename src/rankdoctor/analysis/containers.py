"""What the host has and the ranks' container lacks, with the flags that hand it in."""

from posixpath import dirname, isabs, join, normpath
from typing import Literal

from rankdoctor.analysis.fixes import changed
from rankdoctor.engine.context import Sight
from rankdoctor.launch.container import GPU_DEVICE
from rankdoctor.launch.launcher import Hop
from rankdoctor.model.report import Evidence, Fix

_SYSTEM = ("", "bin", "etc", "lib", "lib64", "sbin", "usr")
"""The host's copy of one of these would hide the image's own software."""


def container_of(sight: Sight) -> Hop | None:
    return next((hop for hop in reversed(sight.group.hops) if hop.container), None)


def has_host_gpus(sight: Sight) -> bool:
    """Whether the ranks are in a container that was not asked to have the GPUs of its host."""
    hop = container_of(sight)
    return bool(hop and hop.container and hop.container.gpus is False and GPU_DEVICE in hop.outside)


def granted(sight: Sight, what: Literal["gpus", "shared memory"], title: str) -> list[Fix]:
    hop = container_of(sight)
    return changed(sight, title, hop, hop.granting(what)) if hop else []


def unbound(sight: Sight) -> tuple[list[Evidence], list[Fix]] | None:
    """For a program or script that is not found: that it lies outside the container, and how to bring it in."""
    hop, word = container_of(sight), _missing_word(sight)
    if not (hop and hop.container and hop.station and word):
        return None
    cwd = hop.station.cwd
    path = normpath(join(cwd, word))
    if path not in hop.outside:
        return None
    folder = dirname(path) if isabs(word) else cwd
    mounts = [(normpath(join(cwd, source)), target) for source, target in hop.container.mounts]
    inside = next((normpath(to + folder[len(src) :]) for src, to in mounts if f"{folder}/".startswith(f"{src}/")), None)
    seen = f"`{path}` exists outside the container"
    if inside and not isabs(word):
        seen += f", which has that folder at `{inside}` and starts in `{sight.view.cwd}`"
        fixes = changed(sight, f"start in `{inside}`", hop, hop.binding(None, inside))
    else:
        seen += f", which has that folder at `{inside}`" if inside else f", and {hop.label} does not bind it there"
        words = None if folder.split("/")[1] in _SYSTEM else hop.binding(folder, None if isabs(word) else folder)
        fixes = changed(sight, f"bind `{folder}` into the container", hop, words)
    return [Evidence(seen, hop.station.host)], fixes


def _missing_word(sight: Sight) -> str | None:
    program, python = sight.view.facts.program, sight.view.facts.python
    if program and program.kind == "absent":
        return program.word
    script = normpath(python.script) if python and python.script and python.script_state == "absent" else None
    return next((word for word in sight.group.program.words if normpath(join(sight.view.cwd, word)) == script), None)
