"""Reads the configuration that enroot and Apptainer write into an image's own files."""

import dataclasses
import os
import re
import shlex

from rankdoctor.images import platforms
from rankdoctor.images.image import Image, ImageFiles
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.probe.files import contents

_ASSIGNMENT = re.compile(r"(\s*)(?:export\s+)?([A-Za-z_]\w*)=(.*)")
# Apptainer writes a Docker image's variable in this form, so that the host's value can override it.
_DEFAULTED = re.compile(r'"\$\{(\w+):-(".*")\}"')
_PIECE = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|((?:\\.|[^\s;'"\\])+)""")
_EXPANSION = re.compile(r"\\([$`\"\\])|\$(\w+)|\$\{(\w+)(?:(:?[-+])((?:[^{}]|\{\w+\})*))?\}|[$`]")


def image_from_files(name: str, files: ImageFiles) -> Image:
    image = Image(name, platforms.detect_platform(files), files)
    if files.isdir("/.singularity.d/env"):
        return _with_apptainer_config(image)
    if re.search(r'(?m)^\s*exec .*"\$@"$', _read_text(files, "/etc/rc")):
        return _with_enroot_config(image)
    return image


def _with_enroot_config(image: Image) -> Image:
    """Add the configuration that `docker::configure` in enroot's src/docker.sh writes."""
    script = _read_text(image.files, "/etc/rc")
    starts = [_split_words(each) for each in re.findall(r"(?ms)^\s*exec (.*?)\n(?=else$|fi$|\Z)", script)] or [()]
    entrypoint = starts[0][:-1]
    directory = re.search(r'(?m)^cd "(.*)" &&', script)
    return dataclasses.replace(
        image,
        env=dict(re.findall(r"(?m)^([A-Za-z_]\w*)=(.*)$", _read_text(image.files, "/etc/environment"))),
        entrypoint=entrypoint,
        cmd=starts[-1][len(entrypoint) :] if len(starts) > 1 else (),
        workdir=directory[1] if directory else "",
        configured=True,
    )


def _with_apptainer_config(image: Image) -> Image:
    env: dict[str, str] = {}
    for path in image.files.glob("/.singularity.d/env/*.sh"):
        # The others are Apptainer's own, and the same in every image.
        if not re.search(r"/(01-base|9[4-9]-(apps|appsbase|base|runtimevars))\.sh$", path):
            _apply_assignments(_read_text(image.files, path), env)
    commands = dict(
        re.findall(r"(?m)^OCI_(ENTRYPOINT|CMD)='(.*)'$", _read_text(image.files, "/.singularity.d/runscript"))
    )
    entrypoint, cmd = (_split_words(commands.get(each, "").replace("'\"'\"'", "'")) for each in ("ENTRYPOINT", "CMD"))
    return dataclasses.replace(image, env=env, entrypoint=entrypoint, cmd=cmd, configured=True)


def _apply_assignments(script: str, env: dict[str, str]) -> None:
    """Apply a script's plain assignments to `env`. A conditional assignment makes its variable unknown."""
    depth = 0
    for line in script.replace("\\\n", "").splitlines():
        first = [*line.split(), ""][0]
        if found := _ASSIGNMENT.fullmatch(line):
            defaulted = _DEFAULTED.fullmatch(found[3])
            text = defaulted[2] if defaulted and defaulted[1] == found[2] else found[3]
            env[found[2]], rest = _expand_word(text, env)
            if depth:
                env.update(dict.fromkeys(re.findall(r"(\w+)=", line), UNKNOWN))
            elif _ASSIGNMENT.fullmatch(rest):
                _apply_assignments(rest, env)
        elif not first.startswith("#"):
            env.update(dict.fromkeys(re.findall(r"\bexport (\w+)=", line), UNKNOWN))
            depth += len(re.findall(r"(?:^|;)\s*(?:if|case|for|while)\b", line))
            depth = max(0, depth - len(re.findall(r"(?:^|;)\s*(?:fi|esac|done)\b", line)))
            if re.search(r"(?:^|[;&|])\s*(?:\.|source|eval|module|conda|spack)\s", line):
                for name in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH"):
                    env[name] = ":".join(filter(None, [UNKNOWN, env.get(name)]))


def _expand_word(text: str, env: dict[str, str]) -> tuple[str, str]:
    """Return the first word, expanded, and the rest of the line."""

    def expand(found: re.Match[str]) -> str:
        escaped, plain, braced, operator, other = found.groups()
        if escaped or not (plain or braced):
            return escaped or UNKNOWN
        value = env.get(plain or braced, "" if (plain or braced).endswith("PATH") else UNKNOWN)
        if operator and value != UNKNOWN and bool(value) == operator.endswith("+"):
            return _EXPANSION.sub(expand, other)
        return value

    value, at = "", 0
    while piece := _PIECE.match(text, at):
        value += piece[1] if piece[1] is not None else _EXPANSION.sub(expand, piece[2] or piece[3] or "")
        at = piece.end()
    return (UNKNOWN if text[at : at + 1] in ("'", '"') else value), text[at:].lstrip("; ")


def _split_words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError:
        return (UNKNOWN,)


def _read_text(files: ImageFiles, path: str) -> str:
    return os.fsdecode(contents(files, path))
