"""Command words, and how they are written in shell text."""

import operator
import os
import re
import shlex
from collections.abc import Iterable, Sequence

from rankdoctor.data.variables import is_allowed
from rankdoctor.probe.secrets import MASK
from rankdoctor.redact.detect.arguments import is_ordinary
from rankdoctor.redact.detect.credentials import holds_secret, withheld
from rankdoctor.redact.detect.withholding import may_read_any_variable, padded, variables_read

Argv = list[str]

_PYTHON = re.compile(r"(python|pypy)[\d.]*\w?$")
_SETTING = re.compile(r"(?<![^,=])([A-Z][A-Z\d_]*)=(?![/~.])([^,]+)")
_FOR_LAUNCHERS = re.compile("SLURM_|APPTAINER_|SINGULARITY_|ENROOT_|DOCKER_|REGISTRY_|KUBE|AWS_|AZURE_|SSH|UV_|CONDA_")
_FOR_MANAGERS = re.compile("LMOD_|MODULE|SPACK_|MAMBA_")


class Expanded(str):
    """A word's value on the first rank, with the shell text that gives each rank its own.

    A word that a launcher hands on untouched keeps that text, so `--node_rank=$SLURM_NODEID` stays a variable in
    the probe's launch and in a fix. Any string made from it is a plain value.
    """

    written: str
    """As the user wrote it."""
    replayed: str
    """The same, less the substitutions that are not safe to run."""
    run: "Sequence[Expanded]" = ()
    """When the text gave several words, as a glob does: all of them."""

    def __new__(cls, value: str, written: str, replayed: str) -> "Expanded":
        word = super().__new__(cls, value)
        word.written, word.replayed = written, replayed
        return word


class ShellText(str):
    """Text among the words of a launch that a replay takes as it is, without quoting it, such as `|`."""


def frozen(words: Iterable[str]) -> Argv:
    """The words as the plain values that were examined."""
    return [str(word) for word in words]


def quoted(word: str) -> str:
    """For people: text that holds single quotes, and nothing that double ones would expand, gets double ones."""
    return f'"{word}"' if "'" in word and not re.search(r'["$`\\!]', word) else shlex.quote(word)


def written(words: Iterable[str]) -> str:
    """Shell text for a fix."""
    left, texts = list(words), []
    while left:
        word = left[0]
        run = (word.run or [word]) if isinstance(word, Expanded) else []
        whole = bool(run) and len(left) >= len(run) and all(map(operator.is_, left, run))
        texts.append(run[0].written if whole else quoted(word))
        del left[: len(run) if whole else 1]
    return " ".join(texts)


def replayed(words: Iterable[str]) -> str:
    """Shell text for the probe's launch."""
    texts = []
    for word in words:
        if isinstance(word, Expanded):
            texts.append(word.replayed)
        else:
            texts.append(word if isinstance(word, ShellText) else shlex.quote(word))
    return " ".join(texts)


def may_be_password(name: str, value: str) -> bool:
    """Tell whether a variable has a value that looks like a password, and steers no launcher or library."""
    steers = is_allowed(name) or _FOR_LAUNCHERS.match(name) or _FOR_MANAGERS.match(name)
    return not steers and not is_ordinary(value)


def less_credentials(words: Argv, inner: Argv, is_last: bool) -> Argv:
    """A launcher's launch of `inner`, less the secret values that it sets, unless a later launcher may log in with
    them."""

    def is_withheld(name: str, value: str) -> bool:
        is_credential = holds_secret(name, value) or withheld([value], os.environ) != [value]
        if is_credential:
            return is_last or not _FOR_LAUNCHERS.match(name)
        if not may_be_password(name, value):
            return False
        text = " ".join(inner)
        return name not in variables_read(text) and not may_read_any_variable(text)

    def masked_setting(setting: re.Match[str]) -> str:
        name, value = setting.groups()
        return f"{name}={padded(MASK, value)}" if is_withheld(name, value) else setting[0]

    own, result = set(words) - set(inner), []
    for flag, before, word in zip(["", "", *words], ["", *words], words, strict=False):
        safe = word
        if word in own and " " not in word:
            safe = _SETTING.sub(masked_setting, word)
            if flag in ("-env", "-genv") and before.isidentifier() and is_withheld(before, word):
                safe = padded(MASK, word)
        result.append(word if safe == word else safe)
    return result


def name_of(word: str) -> str:
    """The command's name without its directory."""
    return str.rpartition(word, "/")[2]


def is_python(word: str) -> bool:
    return bool(_PYTHON.match(name_of(word)))


def as_typed(command: Sequence[str]) -> Argv:
    """The command for words that may start with `NAME=VALUE`, as they can in a shell."""
    return ["env", *command] if command and re.match(r"[a-zA-Z_]\w*=", command[0]) else [*command]
