"""What the host has and the ranks' container lacks, with the flags that hand it in."""

from posixpath import dirname, isabs, join, normpath
from typing import Literal

from rankdoctor.analysis.fixes import changed
from rankdoctor.engine.context import HostContext
from rankdoctor.launch.container import GPU_DEVICE
from rankdoctor.launch.launcher import Launcher
from rankdoctor.model.report import Evidence, Fix

_SYSTEM = ("", "bin", "etc", "lib", "lib64", "sbin", "usr")
"""The host's copy of one of these would hide the image's own software."""


def container_of(host: HostContext) -> Launcher | None:
    return next((launcher for launcher in reversed(host.group.launchers) if launcher.container), None)


def has_host_gpus(host: HostContext) -> bool:
    """Whether the ranks are in a container that was not asked to have the GPUs of its host."""
    launcher = container_of(host)
    return bool(launcher and launcher.container and launcher.container.gpus is False and GPU_DEVICE in launcher.outside)


def granted(host: HostContext, what: Literal["gpus", "shared memory"], title: str) -> list[Fix]:
    launcher = container_of(host)
    return changed(host, title, launcher, launcher.with_resource(what)) if launcher else []


def unbound(host: HostContext) -> tuple[list[Evidence], list[Fix]] | None:
    """For a program or script that is not found: that it lies outside the container, and how to bring it in."""
    launcher, word = container_of(host), _missing_word(host)
    if not (launcher and launcher.container and launcher.launcher_env and word):
        return None
    cwd = launcher.launcher_env.cwd
    path = normpath(join(cwd, word))
    if path not in launcher.outside:
        return None
    directory = dirname(path) if isabs(word) else cwd
    mounts = [(normpath(join(cwd, source)), target) for source, target in launcher.container.mounts]
    inside = next(
        (normpath(to + directory[len(src) :]) for src, to in mounts if f"{directory}/".startswith(f"{src}/")), None
    )
    seen = f"`{path}` exists outside the container"
    if inside and not isabs(word):
        seen += f", which has that directory at `{inside}` and starts in `{host.view.cwd}`"
        fixes = changed(host, f"start in `{inside}`", launcher, launcher.with_mount(None, inside))
    else:
        seen += (
            f", which has that directory at `{inside}`" if inside else f", and {launcher.label} does not bind it there"
        )
        words = (
            None
            if directory.split("/")[1] in _SYSTEM
            else launcher.with_mount(directory, None if isabs(word) else directory)
        )
        fixes = changed(host, f"bind `{directory}` into the container", launcher, words)
    return [Evidence(seen, launcher.launcher_env.host)], fixes


def _missing_word(host: HostContext) -> str | None:
    program, python = host.view.facts.program, host.view.facts.python
    if program and program.kind == "absent":
        return program.word
    script = normpath(python.script) if python and python.script and python.script_state == "absent" else None
    return next((word for word in host.group.program.words if normpath(join(host.view.cwd, word)) == script), None)
