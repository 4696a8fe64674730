"""The configuration that enroot and Apptainer write into an image's own files."""

import dataclasses
import os
import re
import shlex

from rankdoctor.images import platforms
from rankdoctor.images.image import Image, ImageFiles
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.probe.files import contents

_ASSIGNMENT = re.compile(r"(\s*)(?:export\s+)?([A-Za-z_]\w*)=(.*)")
# How Apptainer writes a variable of the Docker image, which one of the host's may replace.
_DEFAULTED = re.compile(r'"\$\{(\w+):-(".*")\}"')
_PIECE = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|((?:\\.|[^\s;'"\\])+)""")
_EXPANSION = re.compile(r"\\([$`\"\\])|\$(\w+)|\$\{(\w+)(?:(:?[-+])((?:[^{}]|\{\w+\})*))?\}|[$`]")


def image_of(name: str, files: ImageFiles) -> Image:
    image = Image(name, platforms.of_files(files), files)
    if files.isdir("/.singularity.d/env"):
        return _apptainer(image)
    if re.search(r'(?m)^\s*exec .*"\$@"$', _text(files, "/etc/rc")):
        return _enroot(image)
    return image


def _enroot(image: Image) -> Image:
    """See `docker::configure` in enroot's src/docker.sh."""
    script = _text(image.files, "/etc/rc")
    starts = [_words(each) for each in re.findall(r"(?ms)^\s*exec (.*?)\n(?=else$|fi$|\Z)", script)] or [()]
    entrypoint = starts[0][:-1]
    directory = re.search(r'(?m)^cd "(.*)" &&', script)
    return dataclasses.replace(
        image,
        env=dict(re.findall(r"(?m)^([A-Za-z_]\w*)=(.*)$", _text(image.files, "/etc/environment"))),
        entrypoint=entrypoint,
        cmd=starts[-1][len(entrypoint) :] if len(starts) > 1 else (),
        workdir=directory[1] if directory else "",
        configured=True,
    )


def _apptainer(image: Image) -> Image:
    env: dict[str, str] = {}
    for path in image.files.glob("/.singularity.d/env/*.sh"):
        # The others are Apptainer's own, and the same in every image.
        if not re.search(r"/(01-base|9[4-9]-(apps|appsbase|base|runtimevars))\.sh$", path):
            _assign(_text(image.files, path), env)
    told = dict(re.findall(r"(?m)^OCI_(ENTRYPOINT|CMD)='(.*)'$", _text(image.files, "/.singularity.d/runscript")))
    entrypoint, cmd = (_words(told.get(each, "").replace("'\"'\"'", "'")) for each in ("ENTRYPOINT", "CMD"))
    return dataclasses.replace(image, env=env, entrypoint=entrypoint, cmd=cmd, configured=True)


def _assign(script: str, env: dict[str, str]) -> None:
    """Follow a script's plain assignments. One under a condition leaves its variable unknown."""
    depth = 0
    for line in script.replace("\\\n", "").splitlines():
        first = [*line.split(), ""][0]
        if found := _ASSIGNMENT.fullmatch(line):
            defaulted = _DEFAULTED.fullmatch(found[3])
            text = defaulted[2] if defaulted and defaulted[1] == found[2] else found[3]
            env[found[2]], rest = _value(text, env)
            if depth:
                env.update(dict.fromkeys(re.findall(r"(\w+)=", line), UNKNOWN))
            elif _ASSIGNMENT.fullmatch(rest):
                _assign(rest, env)
        elif not first.startswith("#"):
            env.update(dict.fromkeys(re.findall(r"\bexport (\w+)=", line), UNKNOWN))
            depth += len(re.findall(r"(?:^|;)\s*(?:if|case|for|while)\b", line))
            depth = max(0, depth - len(re.findall(r"(?:^|;)\s*(?:fi|esac|done)\b", line)))
            if re.search(r"(?:^|[;&|])\s*(?:\.|source|eval|module|conda|spack)\s", line):
                for name in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH"):
                    env[name] = ":".join(filter(None, [UNKNOWN, env.get(name)]))


def _value(text: str, env: dict[str, str]) -> tuple[str, str]:
    """The first word, expanded, and the rest of the line."""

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


def _words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError:
        return (UNKNOWN,)


def _text(files: ImageFiles, path: str) -> str:
    return os.fsdecode(contents(files, path))
