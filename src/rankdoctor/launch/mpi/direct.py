"""Starts copies of a command on one host as an MPI launcher would, without the launcher."""

import re
import shlex
from collections.abc import Mapping, Sequence

from rankdoctor.data.conventions import roles
from rankdoctor.probe.secrets import is_secret
from rankdoctor.text.words import Argv

_SETTING = re.compile(
    r"PATH|LD_\w+|PYTHON\w+|VIRTUAL_ENV|CONDA_PREFIX|CUDA_HOME|CUDA_PATH|(NCCL|FI|UCX|GLOO|HOROVOD)_\w+"
)
_CONTEXT = re.compile(r"\w+(PATH|_HOME|_ROOT|_PREFIX)|(CUDA|NVIDIA|TORCH|OMP|OMPI|PMIX|I_MPI|MPI4PY|PET)_\w+")
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def is_setting(name: str) -> bool:
    """Return whether the variable is a search path, or configures a communication library."""
    return bool(_SETTING.fullmatch(name))


def may_show(name: str) -> bool:
    """Return whether one of the user's variables may be put in arguments, which `ps` shows to everyone."""
    return bool(is_setting(name) or _CONTEXT.fullmatch(name) or name in roles()) and not is_secret(name)


def assignable(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables whose names a shell accepts."""
    return {name: value for name, value in variables.items() if _NAME.fullmatch(name)}


def start_ranks(
    ranks: Sequence[Mapping[str, str]],
    inner: Argv,
    directory: str | None,
    variables: Mapping[str, str],
    in_front: Mapping[str, str],
) -> Argv:
    """Build a command that runs `inner` once for each of `ranks`, with `variables` set.

    `in_front` holds directories to prepend to search paths. If `directory` is missing, the ranks run in the home
    directory, so that the host can still report that.
    """
    steps = [f"cd {shlex.quote(directory)} 2>/dev/null || cd"] if directory else []
    steps += [f"export {name}={shlex.quote(value)}" for name, value in assignable(variables).items()]
    steps += [f'export {name}={shlex.quote(at)}"${{{name}:+:${name}}}"' for name, at in in_front.items()]
    starts = (" ".join(f"{name}={value}" for name, value in rank.items()) for rank in ranks)
    steps.append("".join(f'{start} "$@" & ' for start in starts) + "wait")
    return ["/bin/sh", "-c", "; ".join(steps), "sh", *inner]


def for_login_shell(words: Argv) -> str:
    """Return text that runs `words` in both a Bourne shell and csh.

    csh allows no line break inside quotes, and expands `!` even there.
    """
    if any("\n" in word for word in words):
        joined = shlex.join(words).replace("\n", "'\"$_rd\"'")
        words = ["/bin/sh", "-c", f"_rd=$(printf '\\n.'); _rd=${{_rd%.}}; exec {joined}"]
    return "exec " + shlex.join(words).replace("!", "'\\!'")
