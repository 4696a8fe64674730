"""The environment that a pod's container starts with, and what remains of it in a login through its sshd."""

import re

from rankdoctor.jobfiles.modelled_env import Contents, ModelledEnv
from rankdoctor.jobfiles.workload import Role
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.probe.files import contents as read_bytes
from rankdoctor.shell.interpret.results import SEARCH_PATHS, Environment
from rankdoctor.text.words import Argv, name_of

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LOGIN_FILES = ("/etc/environment", "/etc/bash.bashrc", "/etc/bashrc", "/etc/ssh/sshd_config")
_HOME_FILES = (".bashrc", ".ssh/environment", ".pam_environment")
_PREPARES_LOGINS = re.compile(r"environment|bashrc|profile|SetEnv|\.sh\b")
# Stock start-up files source these, which set no search path.
_SOURCES = re.compile(rb"(?m)^\s*(?:\.|source)\s+(?!\S*(?:completion|aliases))")


def container_env(role: Role, contents: Contents) -> ModelledEnv:
    """Return the environment that the role's container starts with."""
    base = contents.env
    values = {**({} if base.open else {"PATH": _DEFAULT_PATH}), **base.values}
    for name, value, _ in role.settings:
        # Replace the key too, because it also records where it is written.
        values.pop(name, None)
        values[name] = value
    values = {"HOME": UNKNOWN, "HOSTNAME": UNKNOWN, **values, **role.injected}
    is_open = base.open or role.open
    if role.command is None and _entrypoint(contents) != []:
        # An entrypoint's script may export anything before it starts its arguments.
        is_open = True
    known = contents.image if contents.image and contents.image.configured else None
    cwd = role.workdir or ((known.workdir or "/") if known else contents.recipe and contents.recipe.workdir)
    return ModelledEnv(Environment(values, is_open), cwd or UNKNOWN, contents, tuple(role.mounts), role)


def command_of(role: Role, contents: Contents) -> Argv:
    """Return the container's command, or no words if it depends on an image that is not known well enough."""
    if role.command is not None:
        return [*role.command, *(role.args or ())]
    entrypoint, image, recipe = _entrypoint(contents), contents.image, contents.recipe
    default = list(image.cmd) if image and image.configured else (recipe and recipe.cmd) or []
    arguments = default if role.args is None else role.args
    # Assume that an unknown or script entrypoint executes its arguments, as those of base images do.
    if entrypoint is None or (entrypoint and _is_wrapper(entrypoint)):
        return [] if arguments[:1] and arguments[0].startswith("-") else arguments
    return [*entrypoint, *arguments]


def login_env(pod: ModelledEnv) -> ModelledEnv:
    """Return the environment of an ssh login to the pod.

    sshd builds a session's environment from nothing, so only the image's start-up files can add to it.
    """
    values = {"HOME": UNKNOWN, "USER": UNKNOWN, "PATH": _DEFAULT_PATH}
    role, image = pod.role, pod.image
    words = [*(role.command or ()), *(role.args or ())] if role else []
    if image is None or _PREPARES_LOGINS.search(" ".join(words)):
        return pod._replace(env=Environment({**values, "PATH": UNKNOWN}), cwd=UNKNOWN)
    homes = re.findall(r"(?m):(/root|/home/[^:]*):", read_bytes(image.files, "/etc/passwd").decode(errors="replace"))
    paths = [*_LOGIN_FILES, *(f"{home}/{name}" for home in {"/root", *homes} for name in _HOME_FILES)]
    text = re.sub(rb"(?m)^\s*#.*", b"", b"\n".join(read_bytes(image.files, path) for path in paths))
    named = {name.decode() for name in re.findall(rb"\b([A-Z][A-Z0-9_]+)=", text)}
    sources_files = bool(_SOURCES.search(text))
    values |= dict.fromkeys(named | set((*SEARCH_PATHS, "LD_PRELOAD") if sources_files else ()), UNKNOWN)
    return pod._replace(env=Environment(values, sources_files), cwd=UNKNOWN)


def _entrypoint(contents: Contents) -> Argv | None:
    image, recipe = contents.image, contents.recipe
    words = list(image.entrypoint) if image and image.configured else recipe.entrypoint if recipe else None
    # `[""]` is how a Dockerfile clears its base image's entrypoint, and containerd treats it as none.
    return [] if words == [""] else words


def _is_wrapper(entrypoint: Argv) -> bool:
    """Return whether the entrypoint looks like a wrapper that executes its arguments."""
    return bool(re.search(r"entry|\.sh$|^(tini|dumb-init)", name_of(entrypoint[0]))) or entrypoint[-1].endswith(".sh")
