"""Finds the values that a job's author may not want to show, although no name marks them as credentials."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from rankdoctor.data.variables import is_allowed
from rankdoctor.launch.job import Job, starts_ranks
from rankdoctor.launch.launcher import Launcher, Path, Program, Step
from rankdoctor.launch.shell.script import ShellLauncher
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.report import Finding, Private
from rankdoctor.redact.detect.arguments import (
    first_own_argument,
    is_harmless,
    is_ordinary,
    split_argument,
    unusual_strings,
    unusual_tokens,
)
from rankdoctor.redact.rewriting import parts
from rankdoctor.text.words import Expanded

_SETTING = re.compile(r"(?<![^,=])([A-Za-z_]\w*)=([^,]+)")
_PYTHON_COMMAND = re.compile(r"""(?:\w\.py|-m["',\s\0]{1,4}[\w.]+)["']?,?[ \0]((?:[^`;|&\n\\]|\\\n?){1,4000})""")
_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s\0"'\\,\[\]]+(?:,[^\s\0"'\\\[\]]+)*)""")


def nodes_of(job: Job) -> list[tuple[Path, Launcher | Program]]:
    """List every launcher and program of a job with its path, including those that belong to no group of ranks."""
    nodes: list[tuple[Path, Launcher | Program]] = [((), job.root)]
    for path, node in nodes:
        if isinstance(node, Launcher):
            nodes += [((*path, Step(node, branch)), child) for branch, child in enumerate(node.children)]
    return nodes


def of_job(job: Job) -> Iterator[Private]:
    """Find the values in the arguments of a job's programs and scripts, and in the variables that its launchers set."""
    found: list[Private] = []
    needed: set[str] = set()
    for _, node in nodes_of(job):
        if isinstance(node, Program) and node.opaque:
            # Its words may belong to a launcher or a shell, so only what looks like a password is private.
            found += [*of_quoted_commands(" ".join(node.words)), *unusual(" ".join(node.words))]
        elif isinstance(node, Program):
            found += of_program(node.words)
            needed.update(node.words[: first_own_argument(node.words)])
        elif isinstance(node, ShellLauncher):
            found += _of_arguments(node.words, len(node.words) - len(node.arguments))
        elif not isinstance(node, ShellTextLauncher):
            own = Counter(node.words) - Counter(word for child in node.children for word in child.words)
            yield from of_settings(own)
            needed.update(own)
    # A value that is also a launcher's word or a program's name is needed to read the launch.
    yield from (each for each in found if needed.isdisjoint((each.value, each.after + each.value)))


def of_program(words: Sequence[str]) -> Iterator[Private]:
    """Find the values in a program's own arguments, and in the code after `python -c`."""
    if words and " " in words[0]:  # A manifest's command that was not split into words.
        words = [*words[0].split(), *words[1:]]
    first = first_own_argument(words)
    if 2 <= first <= len(words) and words[first - 2] == "-c":
        code = words[first - 1]
        yield from (Private(code[start:end]) for start, end in unusual_strings(code))
    yield from _of_arguments(words, first)


def of_settings(words: Iterable[str]) -> Iterator[Private]:
    """Find what looks like a password in words such as `NAME=VALUE` and `--export=ALL,NAME=VALUE`."""
    for word in words:
        for name, value in _SETTING.findall(word):
            if name.isupper() and not is_allowed(name):
                yield from unusual(value)


def of_quoted_commands(text: str) -> Iterator[Private]:
    """Find the arguments of the Python programs that a text quotes, as a shell line or as a list.

    The text may be a sentence that continues after a script's name, so a plain word counts only after an option.
    """
    for command in _PYTHON_COMMAND.finditer(text):
        words = ["".join(groups) for groups in _WORD.findall(command[1])]
        if not any(split_argument(word)[0] for word in words[:2]):
            words = words[:1]
        for before, word in zip(["", *words], words, strict=False):
            name, value = split_argument(word)
            if "$" not in value and (name or split_argument(before) == (before, "") != ("", "")):
                yield from _of_argument(before, word)
            elif value.isalnum() or len(words) > 1:
                yield from unusual(value)


def unusual(text: str) -> Iterator[Private]:
    """Find whatever looks like a password or a key."""
    return (Private(token[0]) for token in unusual_tokens(text))


def quoted_in(findings: Sequence[Finding], values: Iterable[Private]) -> list[Private]:
    """Keep the values whose start occurs in the findings, so that a large report is masked quickly."""
    text = "\0".join(part for _, part in parts(findings) if isinstance(part, str))
    return [Private(str(each.value), str(each.after)) for each in values if each.value[:3] in text]


def unless_at_fault(values: Iterable[Private], findings: Sequence[Finding], hosts: Iterable[str]) -> list[Private]:
    """Leave out the values that a finding is about, and the names of hosts."""
    named = set(hosts)
    for finding in findings:
        # A quotation with blanks in it is a whole line, and not the value that is at fault.
        for quoted in re.findall("`([^`]*)`", finding.title):
            if " " not in quoted:
                named.update([quoted, *re.split("[=,]", quoted)])
        named.update(finding.hosts, [finding.subject or ""])
    return [
        each for each in dict.fromkeys(values) if each.value not in named and f"{each.after}{each.value}" not in named
    ]


def _of_arguments(words: Sequence[str], first: int) -> Iterator[Private]:
    for before, word in pairwise(words[first - 1 :]):
        if not starts_ranks(word):
            yield from _of_argument(before, word)


def _of_argument(before: str, word: str) -> Iterator[Private]:
    name, value = split_argument(word)
    if is_harmless(value):
        return
    yield Private(value, after=name or str(before))
    if not is_ordinary(value):
        yield from unusual(value if name.endswith("=") else word)
    # A value with an escape or a quote in it is written differently in the script.
    if isinstance(word, Expanded) and value not in word.written and not re.search(r"(?<!\\)[$`*?~{]", word.written):
        yield Private(word.written.removeprefix(name), after=name or str(before))
