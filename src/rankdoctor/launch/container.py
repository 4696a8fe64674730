"""What a launch command says about the container in which its ranks run."""

import re
from posixpath import join, normpath
from typing import Literal, NamedTuple

from rankdoctor.model.launcher_env import LauncherEnv
from rankdoctor.text.words import Argv

GPU_DEVICE = "/dev/nvidiactl"
"""The device file that shows that a host has NVIDIA GPUs."""
_MAX_PATHS = 16
_PATH = re.compile(r"(?<![^\s'\";&|(])(?:[\w.+@-]*/[\w./+@-]+|[\w.+@-]+\.py)(?![^\s'\";&|)])")


class Container(NamedTuple):
    """A container, as the command's options and the equivalent environment variables describe it.

    A value that is a whole word of the command is that same object, so it can be traced to where it was written.
    """

    image: str | None
    """The reference, file or directory as written, or None if the command names a running container."""
    mounts: tuple[tuple[str, str], ...]
    """The source and target of each mount that the command asks for."""
    settings: dict[str, str]
    """The variables that options set. They override the image's."""
    passes: tuple[str, ...]
    """The variables that options forward by name. They override the image's."""
    inherits: Literal["all", "none", "unless-image-sets"]
    """Which of the host's other variables the container inherits."""
    keeps_out: tuple[str, ...]
    """The variables that are never inherited, whatever `inherits` says."""
    workdir: str | None
    """The working directory, if an option sets one."""
    gpus: bool | None
    """Whether the container gets the host's GPUs and driver, or None if the command does not show it."""


def mount_of(text: str) -> tuple[str, str] | None:
    """Return the source and target of `--mount type=bind,source=A,target=B`. Without a source, return the type."""
    fields = {key: value for key, _, value in (each.strip('"').partition("=") for each in text.split(","))}
    target = fields.get("target") or fields.get("destination") or fields.get("dst")
    return (fields.get("source") or fields.get("src") or fields.get("type", ""), target) if target else None


def bind_of(text: str) -> tuple[str, str]:
    """Return the source and target of `SOURCE[:TARGET[:OPTIONS]]`."""
    source, target, *_ = [*text.split(":"), ""] if ":" in text else [text, text]
    return source, target or source


def path_tests(command: Argv) -> list[Argv]:
    """Build the queries that tell whether the host has GPUs, and which of the files that `command` names exist."""
    names = dict.fromkeys(name for word in command for name in _PATH.findall(word))
    return [["test", "-e", name] for name in [GPU_DEVICE, *names][:_MAX_PATHS]]


def paths_found(launcher_env: LauncherEnv | None) -> set[str]:
    """Return the absolute paths that `path_tests` found to exist."""
    if launcher_env is None:
        return set()
    names = (query.removeprefix("test -e ") for query in launcher_env.outputs if query.startswith("test -e "))
    return {normpath(join(launcher_env.cwd, name)) for name in names}
