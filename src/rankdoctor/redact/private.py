"""Finds the values that a job's author may not want to show, although no name marks them as credentials."""

import re
from collections.abc import Iterable, Iterator, Sequence

from rankdoctor.data.variables import is_allowed
from rankdoctor.model.report import Finding, Private
from rankdoctor.redact.detect.arguments import (
    is_harmless,
    is_ordinary,
    split_argument,
    unusual_tokens,
)
from rankdoctor.redact.rewriting import parts
from rankdoctor.text.words import Expanded

_SETTING = re.compile(r"(?<![^,=])([A-Za-z_]\w*)=([^,]+)")
_PYTHON_COMMAND = re.compile(r"""(?:\w\.py|-m["',\s\0]{1,4}[\w.]+)["']?,?[ \0]((?:[^`;|&\n\\]|\\\n?){1,4000})""")
_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s\0"'\\,\[\]]+(?:,[^\s\0"'\\\[\]]+)*)""")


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
                yield from of_argument(before, word)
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


def of_argument(before: str, word: str) -> Iterator[Private]:
    """Find the value in one of a job's own arguments, given the word before it, unless it is plainly harmless."""
    name, value = split_argument(word)
    if is_harmless(value):
        return
    yield Private(value, after=name or str(before))
    if not is_ordinary(value):
        yield from unusual(value if name.endswith("=") else word)
    # A value with an escape or a quote in it is written differently in the script.
    if isinstance(word, Expanded) and value not in word.written and not re.search(r"(?<!\\)[$`*?~{]", word.written):
        yield Private(word.written.removeprefix(name), after=name or str(before))
