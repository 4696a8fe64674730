"""Judges the values of a job's own arguments and variables by their shape, whatever their names.

There are two allow-lists. An *ordinary* value looks like a name that a person would give a model, a host or an
environment (`resnet50`, `Llama-3-8B`), and may be passed to the probe. A *harmless* value cannot be a password at all
(a number, a path, `nccl`), and may be shared with other people.
"""

import re
from collections.abc import Callable, Iterator, Sequence

from rankdoctor.probe.secrets import MASK

_NUMBER = re.compile(
    r"[-+]?(\d{1,6}|\d{1,3}0{4,}|\d{1,3}(_\d{3})+|\d{0,6}\.\d{1,10}|\d\.)([eE][-+]?\d{1,2})?(?i:[kmgt]i?b?|[sh%])?"
)
_EXTENSIONS = (
    "bash|bin|cfg|ckpt|conf|csv|dat|env|exe|gz|h5|in|ini|inp|json|jsonl|log|nc|npy|npz|out|parquet|pem|pkl|pt|pth|py"
    "|safetensors|sbatch|sh|sif|slurm|sqsh|tar|tgz|toml|tpr|tsv|txt|whl|xml|yaml|yml|zip|so[.\\d]*"
)
_PATH = re.compile(
    rf"(~|\.\.?|/[a-z][a-z\d_.-]*|/Users)(/[\w.,+%*=@-]*)*|[\w.+%*/-]*\.({_EXTENSIONS})|([a-z][a-z_-]*/)+"
)
_COMMON_WORDS = frozenset(
    """true false yes no on off none null auto all default debug info warning error cpu gpu cuda rocm xpu
    nccl gloo mpi ucc ucx tcp env static c10d localhost slurm pytorch torch ddp fsdp deepspeed horovod
    bf16 fp16 fp32 fp8 tf32 int8 bfloat16 float16 float32 train fit eval test validate predict serve run launch
    python python3""".split()  # noqa: SIM905
)
_ORDINARY_PART = re.compile(
    r"\d{1,8}|[A-Za-z\d]{1,6}|[a-z]{1,12}\d{0,3}|[a-z]{1,4}\d{1,6}|[A-Z]{1,12}|[A-Z]{0,5}([A-Z][a-z]{2,11}){1,4}"
    r"|(?=.*[^\x00-\x7f])\D{1,24}"  # A word of another language.
    r"|(en|ib)[a-zP]?\d{1,5}([a-z]{1,2}\d{1,3})+"  # A network interface, such as enp134s0f0np0.
)
_PASSWORD_PUNCTUATION = re.compile(r"\w[!#%^&*?]+\w|\d[!#?]|\w@[a-z]*\d[a-z]")
_TOKEN = re.compile(r"""[^\s\0"'`$(){}\[\]<>;|\\,=]+""")
_STRING = re.compile(r"""(?s)(["'])(?:\\.|(?!\1).)*\1""")
_NAME_THEN_VALUE = re.compile(r"[-+~]{0,2}[A-Za-z_][\w./@-]*=(?!=*$)")
_OPTION = re.compile(r"--[A-Za-z][\w.-]*|-[a-z][a-z_-]*|-[A-Z]")


def is_harmless(value: str) -> bool:
    """Tell whether a value is a number, a path, a common word of the field, or only punctuation."""
    if value.lower() in _COMMON_WORDS or value == MASK or value.startswith("__rankdoctor"):
        return True
    is_numbers = all(map(_NUMBER.fullmatch, re.split("[,:x ] ?", value.strip("[]()"))))
    return bool(is_numbers or _PATH.fullmatch(value) or not re.search(r"\w", value))


def is_ordinary(value: str) -> bool:
    """Tell whether no part of a value looks like a password or a key."""
    return not any(unusual_tokens(value))


def unusual_tokens(text: str) -> Iterator[re.Match[str]]:
    """Find the runs of characters in a text that look like a password or a key, such as `Xk29fQ7b`."""
    for token in _TOKEN.finditer(text):
        parts = re.findall(r"[^\W_]+", token[0])
        is_usual = all(map(_ORDINARY_PART.fullmatch, parts)) and not _PASSWORD_PUNCTUATION.search(token[0])
        if not is_usual and not all(map(is_harmless, token[0].split(":"))):
            yield token


def unusual_strings(code: str) -> Iterator[tuple[int, int]]:
    """Find the start and end of each such run in the string literals of Python code."""
    for string in _STRING.finditer(code):
        for token in unusual_tokens(string[0]):
            yield string.start() + token.start(), string.start() + token.end()


def split_argument(word: str) -> tuple[str, str]:
    """Split a word into the option or key that it starts with and its value. Either may be empty."""
    if (name := _NAME_THEN_VALUE.match(word)) and (word.startswith("--") or is_ordinary(name[0])):
        return name[0], word[name.end() :]
    if _OPTION.fullmatch(word) and (word.startswith("--") or is_ordinary(word)):
        return word, ""
    if re.match("-[A-Za-z]", word):
        return word[:2], word[2:]
    return "", word


def masked_argument(word: str, is_allowed: Callable[[str], bool]) -> str:
    """Mask the value in one argument unless it is allowed. The name of an option or a key stays."""
    name, value = split_argument(word)
    return word if is_allowed(value) else name + MASK


def first_own_argument(words: Sequence[str]) -> int:
    """Return the index of the first word after the program, or after Python's script, module or code."""
    if not words or not re.match(r"-|(.*/)?(python|pypy)[\d.]*\w?$", words[0]):
        return 1
    at = 0 if words[0].startswith("-") else 1
    while at < len(words) and words[at].startswith("-") and words[at] != "-":
        if re.fullmatch(r"-[A-Za-z]*?[cm].+", words[at]):
            break
        at += 2 if words[at] in ("-W", "-X") else 1
    return at + 1
