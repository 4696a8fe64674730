"""Finds what the host has and the ranks' container lacks, and the options that pass it into the container."""

from posixpath import dirname, isabs, join, normpath
from typing import Literal

from rankdoctor.analysis.fixes import fix_launcher_args
from rankdoctor.engine.context import HostContext
from rankdoctor.launch.container import GPU_DEVICE
from rankdoctor.launch.containers.base import ContainerLauncher
from rankdoctor.launch.launcher import Launcher
from rankdoctor.model.report import Evidence, Fix

_SYSTEM_DIRECTORIES = ("", "bin", "etc", "lib", "lib64", "sbin", "usr")
"""Binding the host's copy of one of these top-level directories would hide the image's own software."""


def container_of(host: HostContext) -> Launcher | None:
    """Return the innermost launcher that starts a container, if any."""
    return next((launcher for launcher in reversed(host.group.launchers) if launcher.container), None)


def container_hides_gpus(host: HostContext) -> bool:
    """Return whether the host has GPUs that the ranks' container was not asked to include."""
    launcher = container_of(host)
    return bool(launcher and launcher.container and launcher.container.gpus is False and GPU_DEVICE in launcher.outside)


def container_resource_fixes(host: HostContext, what: Literal["gpus", "shared memory"], title: str) -> list[Fix]:
    """Return the fix that gives the ranks' container this resource, if its launcher has an option for that."""
    launcher = container_of(host)
    return fix_launcher_args(host, title, launcher, launcher.with_resource(what)) if launcher else []


def amd_device_fixes(host: HostContext, title: str) -> list[Fix]:
    """Return the fix that gives the ranks' container the device files of AMD's GPUs."""
    launcher = container_of(host)
    if not isinstance(launcher, ContainerLauncher):
        return []
    return fix_launcher_args(host, title, launcher, launcher.with_amd_devices())


def explain_outside_container(host: HostContext) -> tuple[list[Evidence], list[Fix]] | None:
    """Explain a missing program or script that exists outside the container, and offer a fix."""
    launcher, word = container_of(host), _missing_word(host)
    if not (launcher and launcher.container and launcher.launcher_env and word):
        return None
    cwd = launcher.launcher_env.cwd
    path = normpath(join(cwd, word))
    if path not in launcher.outside:
        return None
    directory = dirname(path) if isabs(word) else cwd
    mounts = [(normpath(join(cwd, source)), target) for source, target in launcher.container.mounts]
    mounted_at = None
    for source, target in mounts:
        if f"{directory}/".startswith(f"{source}/"):
            mounted_at = normpath(target + directory[len(source) :])
            break
    text = f"`{path}` exists outside the container"
    if mounted_at:
        text += f", which has that directory at `{mounted_at}`"
    else:
        text += f", and {launcher.label} does not bind it there"
    if mounted_at and not isabs(word):
        text += f" and starts in `{host.view.cwd}`"
        fixes = fix_launcher_args(host, f"start in `{mounted_at}`", launcher, launcher.with_mount(None, mounted_at))
    elif directory.split("/")[1] in _SYSTEM_DIRECTORIES:
        fixes = []
    else:
        words = launcher.with_mount(directory, None if isabs(word) else directory)
        fixes = fix_launcher_args(host, f"bind `{directory}` into the container", launcher, words)
    return [Evidence(text, launcher.launcher_env.host)], fixes


def _missing_word(host: HostContext) -> str | None:
    """Return the missing program or script, as the command names it."""
    program, python = host.view.facts.program, host.view.facts.python
    if program and program.kind == "absent":
        return program.word
    script = normpath(python.script) if python and python.script and python.script_state == "absent" else None
    return next((word for word in host.group.program.words if normpath(join(host.view.cwd, word)) == script), None)
