"""The words of a command, and how to write them as shell text."""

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
    """A word's value on the first rank, together with the shell text that gives each rank its own value.

    A word that a launcher passes on untouched keeps that text, so `--node_rank=$SLURM_NODEID` stays a variable in the
    probe's launch and in a fix. Any string derived from it is a plain value.
    """

    written: str
    """The shell text as the user wrote it."""
    replayed: str
    """The same text without the substitutions that are not safe to run."""
    run: "Sequence[Expanded]" = ()
    """All the words that the text expanded to, if there were several, as with a glob."""

    def __new__(cls, value: str, written: str, replayed: str) -> "Expanded":
        word = super().__new__(cls, value)
        word.written, word.replayed = written, replayed
        return word


class ShellText(str):
    """A word such as `|` that a replay writes as it is, without quoting it."""


def frozen(words: Iterable[str]) -> Argv:
    """Return the words as plain strings, so that no shell expands them again."""
    return [str(word) for word in words]


def quoted(word: str) -> str:
    """Quote a word readably. Text with single quotes gets double quotes, if these would expand nothing in it."""
    return f'"{word}"' if "'" in word and not re.search(r'["$`\\!]', word) else shlex.quote(word)


def written(words: Iterable[str]) -> str:
    """Return the words as shell text for a fix, keeping the user's own variables and globs."""
    left, texts = list(words), []
    while left:
        word = left[0]
        run = (word.run or [word]) if isinstance(word, Expanded) else []
        whole = bool(run) and len(left) >= len(run) and all(map(operator.is_, left, run))
        texts.append(run[0].written if whole else quoted(word))
        del left[: len(run) if whole else 1]
    return " ".join(texts)


def replayed(words: Iterable[str]) -> str:
    """Return the words as shell text for the probe's launch."""
    texts = []
    for word in words:
        if isinstance(word, Expanded):
            texts.append(word.replayed)
        else:
            texts.append(word if isinstance(word, ShellText) else shlex.quote(word))
    return " ".join(texts)


def may_be_password(name: str, value: str) -> bool:
    """Tell whether a variable's value looks like a password, and no launcher or library is known to read it."""
    is_configuration = is_allowed(name) or _FOR_LAUNCHERS.match(name) or _FOR_MANAGERS.match(name)
    return not is_configuration and not is_ordinary(value)


def mask_credentials(words: Argv, inner: Argv, is_last: bool) -> Argv:
    """Mask the secret values that a launcher's `words` set for `inner`.

    Unless this is the last launcher, keep the secrets that a later launcher may need in order to log in.
    """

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
    """Return the command's name without its directory."""
    return str.rpartition(word, "/")[2]


def is_python(word: str) -> bool:
    return bool(_PYTHON.match(name_of(word)))


def as_typed(command: Sequence[str]) -> Argv:
    """Put `env` in front of a command that starts with `NAME=VALUE`, which only a shell would understand."""
    return ["env", *command] if command and re.match(r"[a-zA-Z_]\w*=", command[0]) else [*command]
