"""What a launch line says about the container in which its ranks run."""

import re
from posixpath import join, normpath
from typing import Literal, NamedTuple

from rankdoctor.model.launcher_env import LauncherEnv
from rankdoctor.text.words import Argv

GPU_DEVICE = "/dev/nvidiactl"
"""A host with NVIDIA GPUs has it."""
_MAX_PATHS = 16
_PATH = re.compile(r"(?<![^\s'\";&|(])(?:[\w.+@-]*/[\w./+@-]+|[\w.+@-]+\.py)(?![^\s'\";&|)])")


class Container(NamedTuple):
    """Read from flags and their environment twins alone. A string that is a whole word is the user's own object."""

    image: str | None
    """As written: a reference, a file or a directory. None where the command names only a running container."""
    mounts: tuple[tuple[str, str], ...]
    """Source and target, for those that the command asks for."""
    settings: dict[str, str]
    """The variables that flags give a value. They beat the image's."""
    passes: tuple[str, ...]
    """The variables that flags hand on by name. They beat the image's."""
    inherits: Literal["all", "none", "unless-image-sets"]
    """What becomes of the other outer variables."""
    keeps_out: tuple[str, ...]
    """Those that do not come in, whatever `inherits` says."""
    workdir: str | None
    """Where a flag says that the program starts."""
    gpus: bool | None
    """Whether the host's GPUs and driver are handed in. None where the command does not settle it."""


def mount_of(text: str) -> tuple[str, str] | None:
    """The source and target of `--mount type=bind,source=A,target=B`. Another type has its own name for a source."""
    fields = {key: value for key, _, value in (each.strip('"').partition("=") for each in text.split(","))}
    target = fields.get("target") or fields.get("destination") or fields.get("dst")
    return (fields.get("source") or fields.get("src") or fields.get("type", ""), target) if target else None


def bind_of(text: str) -> tuple[str, str]:
    """The source and target of `SOURCE[:TARGET[:OPTIONS]]`."""
    source, target, *_ = [*text.split(":"), ""] if ":" in text else [text, text]
    return source, target or source


def path_tests(command: Argv) -> list[Argv]:
    """Queries that tell whether the host has GPUs, and the files that a command or its shell text names."""
    names = dict.fromkeys(name for word in command for name in _PATH.findall(word))
    return [["test", "-e", name] for name in [GPU_DEVICE, *names][:_MAX_PATHS]]


def paths_found(launcher_env: LauncherEnv | None) -> set[str]:
    """The answers to `path_tests`."""
    tests = (each for each in (launcher_env.outputs if launcher_env else ()) if each.startswith("test -e "))
    return {normpath(join(launcher_env.cwd, each.removeprefix("test -e "))) for each in tests if launcher_env}
