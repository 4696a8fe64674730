"""Finds credentials in any text, by the name in front of them and by their shape."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from rankdoctor.data.variables import is_allowed
from rankdoctor.probe.secrets import MASK, is_secret
from rankdoctor.redact.detect.arguments import is_ordinary, masked_argument

HARMLESS = re.compile(
    r"(?i:true|false|yes|no|on|off|none|null|unset|prompt)$|-?\d{1,5}$|[$`{<(]|~/|\.\.?/|/[a-z][a-z\d_-]*(/|$)|\*+$"
    rf"|{MASK}|__rankdoctor"
)
"""Values that are not credentials: switches, counts, paths, and text that has yet to be expanded."""

_GAP = r"(?:[ \t\0]|\\\n){1,80}"
"""The space between two words. A NUL separates the words of a command that was joined into one text."""
_VALUE = re.compile(
    r"""(?:\\?"(?P<double>[^"\\\n\0]*(?:\\[^"\n][^"\\\n\0]*)*)|'(?P<single>[^'\n\0]*)|(?<=\0)(?P<word>[^\0]+)"""
    r"""|(?P<bare>[^\s\0"'`;&|,<>()\[\]{}]+))"""
)
_SEPARATOR = re.compile(r"[\s\0=:$]")
"""Text without one of these, such as a path, cannot hold both a name and its value."""
_NAME = r"(?P<name>[A-Za-z_][\w.-]{0,80})"
_START = r"(?<![\w.-])"
_NAMED = [
    # Each pattern ends where the value begins, since a value may hold further settings: `--export=ALL,TOKEN=...`.
    re.compile(pattern)
    for pattern in (
        rf"""{_START}-{{0,2}}{_NAME}["']?\]?(?: = |=(?!=))""",
        rf"""{_START}{_NAME}\\?["']?(?P<prose>:) +(?:(?:Bearer|Basic|Token) +)?""",
        rf"""["']{_NAME}\\?["']:""",
        rf"""{_START}--?{_NAME}(?:{_GAP}|["'], )(?!["']?-)""",
        rf"{_START}(?:--?g?env|ENV|setenv){_GAP}{_NAME}{_GAP}",
        r"\$\{(?P<name>\w{1,80}):?[-=]",  # A shell variable's default.
        rf"""\bname: *["']?{_NAME}["']?[\s,]+value: *""",
    )
]
_KEY_THEN_VALUE = re.compile(
    rf"""{_START}(?P<name>[a-z_.]{{0,80}}(?:key|token|secret|pass|password|passwd|pwd?))(?:{_GAP}|["'], )(?!["']?-)"""
)
"""A key and its value as two words: `--opts wandb.api_key VALUE`, or `password VALUE` in a `.netrc` file."""
_LOGIN_COMMAND = re.compile(
    rf"\b(?:(?:docker|podman|registry){_GAP}login\b[^\n;&|]{{0,200}}?{_GAP}-p|sshpass{_GAP}-p"
    rf"|wandb{_GAP}login(?:{_GAP}--relogin)?|curl\b[^\n;&|]{{0,200}}?{_GAP}(?:-u|--user)){_GAP}(?!-)"
)
_SHAPED = re.compile(
    r"(?<=://)(?P<user>[\w.~%-]{20,2000}(?::[^\s\0/$]{1,2000})?)@"
    # A password may hold slashes, unless what precedes the first one is a port. An image's digest follows no password.
    r"""|(?<=://)[^\s\0/@:]{0,200}:(?P<password>(?:(?!\d{1,5}/)[^\s\0@"'`,]{0,200}/)?[^\s\0/]{0,2000})"""
    r"(?<!:)@(?!sha256:)"
    r"|(?i:[?&](?:[\w-]{0,40}(?:token|signature|credential|secret|password)|(?:api_?)?key|sig))=(?P<query>[\w.~%+/=-]+)"
    r"|\bBearer +(?P<bearer>[\w.~+/=-]{12,})"
    r"|hooks\.slack\.com/services/(?P<hook>[\w/]+)"
    r"|PRIVATE KEY-----\s(?P<key>[\sA-Za-z\d+/=]{16,}[A-Za-z\d+/=])"
    r"|(?<![A-Za-z\d])(?P<issued>"
    r"(?:hf|gh[pousr])_(?=[a-z\d]{0,40}[A-Z]|[a-z\d]{30})[A-Za-z\d]{16,}|(?:github_pat|dckr_pat|wandb_v1)_[\w-]{20,}"
    r"|(?:sk|glpat|nvapi|xox[abprs]|pypi)-(?=[a-z\d_-]{0,40}[A-Z]|[a-f\d]{32})[\w-]{20,}|A[KS]IA[A-Z\d]{16}"
    r"|AIza[\w-]{35}|ya29\.[\w-]{20,}|eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}(?:\.[\w-]*)?)"
)
_VARIABLE = r""""?x?\$\{?(?P<name>\w{1,80})(?::?-)?\}?"?"""
_COMPARED_WORD = r"""["']?(?P<word>(?<=")[^"$\n]{1,200}(?=")|(?<=')[^'\n]{1,200}|[^\s"'$;&|()\]]{1,200})["']?"""
_COMPARISONS = [
    re.compile(rf"{_VARIABLE} +(?:==?|!=|=~|-eq|-ne) +{_COMPARED_WORD}"),
    re.compile(rf"(?:\[|\btest|&&|\|\||-[ao]|!) +{_COMPARED_WORD} +(?:==?|!=|-eq|-ne) +{_VARIABLE}"),
]
_CASE = re.compile(rf"(?s)\bcase +{_VARIABLE}\s+(?=(?P<arms>in\s.{{0,4000}}?(?:\besac\b|$)))")
_CASE_ARM = re.compile(r"(?:\bin\s|;;&?|;&)\s*(?:#.*\s+)*\(?(?P<patterns>[^()\n;]{1,400})\)")
_CASE_WORD = re.compile(r"""[^\s"'|]+""")
_EVERYDAY_NAMES = ("key", "auth", "pass", "sig", "signature")
_RANDOM = re.compile(
    r"""\b([A-Z][A-Z\d_]{0,80})=["']?((?:\w{1,12}[_-])?[A-Za-z\d][A-Za-z\d+]{23,200}={0,2})(?![\w./-])"""
)
"""A variable with an innocent name and a random-looking value."""
_MIN_OWN_LENGTH = 12
"""The minimum length at which one of this process's own credentials is searched for in a script's arguments."""


is_secret_name = cache(is_secret)


def holds_secret(name: str, value: str) -> bool:
    """Return whether a variable with this name and value is likely to be a credential."""
    if not value or not is_secret_name(name):
        return False
    is_pin = value.isdecimal() and len(value) >= 4 and re.search("(?i)passw|pwd?$", name)
    return bool(is_pin) or not HARMLESS.match(value)


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each credential in the text."""
    if len(text) < 5:
        return
    yield from shaped(text)
    if not _SEPARATOR.search(text):
        return
    for pattern in (_LOGIN_COMMAND, *_NAMED):
        read_to = 0
        for lead in pattern.finditer(text):
            name = lead.groupdict().get("name", "PASSWORD")
            if lead.end() >= read_to and is_secret_name(name) and (value := _VALUE.match(text, lead.end())):
                read_to = value.end()
                if _is_credential(name, value, is_prose="prose" in pattern.groupindex):
                    yield value.span(value.lastgroup or 0)
    for lead in _KEY_THEN_VALUE.finditer(text):
        value = _VALUE.match(text, lead.end())
        if value and _follows_key(lead["name"], value[value.lastgroup or 0]):
            yield value.span(value.lastgroup or 0)
    yield from _compared_spans(text)
    for found in _RANDOM.finditer(text):
        if re.search(r"(\d\D*){3}", found[2]) and not HARMLESS.match(found[2]) and not is_allowed(found[1]):
            yield found.span(2)


def shaped(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each credential whose shape is unmistakable, such as a token or a URL's password."""
    literal = (found for found in _SHAPED.finditer(text) if not found[found.lastgroup or 0].startswith(("$", "{")))
    return (found.span(found.lastgroup or 0) for found in literal)


def _compared_spans(text: str) -> Iterator[tuple[int, int]]:
    """Find the words with which a shell test or a `case` compares a variable that has the name of a secret."""
    if "$" not in text:
        return
    found = [(each["name"], each.span("word")) for pattern in _COMPARISONS for each in pattern.finditer(text)]
    for case in _CASE.finditer(text):
        if is_secret_name(case["name"]):
            for arm in _CASE_ARM.finditer(text, case.start("arms"), case.end("arms")):
                found += [(case["name"], word.span()) for word in _CASE_WORD.finditer(text, *arm.span("patterns"))]
    for name, (start, end) in found:
        word = text[start:end]
        # A loop that parses options compares `$key` with their names.
        is_option = word.startswith("-") or (name.lower() in _EVERYDAY_NAMES and is_ordinary(word))
        # The mask counts too, so that a stored script is read as the original was.
        if is_secret_name(name) and (word == MASK or (holds_secret(name, word) and word != "x" and not is_option)):
            yield start, end


def _is_credential(name: str, found: re.Match[str], is_prose: bool) -> bool:
    value = found[found.lastgroup or 0]
    is_code = found["bare"] and found.string.startswith(("(", "["), found.end())  # As in `token=os.environ[...]`.
    if is_code or not holds_secret(name, value):
        return False
    is_a_word = name.lower() in _EVERYDAY_NAMES or (is_prose and found["bare"] and name.isalpha())
    return name.isupper() or not is_a_word or (len(value) >= 8 and not re.fullmatch(r"[A-Za-z][a-z_.]*", value))


def _follows_key(name: str, value: str) -> bool:
    """Tell a key's value from the next word of a sentence, as in "no password given"."""
    return holds_secret(name, value) and (not is_ordinary(value) or ("." in name and len(value) > 5))


def without(text: str, places: Iterable[tuple[int, int]]) -> str:
    """Return the text with each of these ranges masked."""
    kept, at = [], 0
    for start, end in sorted(places):
        if start >= at:
            kept += [text[at:start], MASK]
        at = max(at, end)
    return "".join([*kept, text[at:]])


def masked_by_name(words: list[str]) -> list[str]:
    """Mask the values of the options, settings and dotted keys whose names are those of secrets."""
    result = []
    for before, word in zip(["", *words], words, strict=False):
        name, _, value = word.partition("=")
        if re.fullmatch(r"[-+\w.]+", name) and holds_secret(name, value):
            word = f"{name}={MASK}"
        elif names_next_word(before) and not word.startswith("-") and holds_secret(before, word):
            word = MASK
        result.append(word)
    return result


def names_next_word(word: str) -> bool:
    """Tell whether a word is an option or a dotted key whose value, the next word, is a secret."""
    if re.fullmatch(r"--[-\w.]+", word):
        return is_secret_name(word)
    return bool(re.fullmatch(r"\w+(\.\w+)+", word)) and is_secret_name(word.rpartition(".")[2])


def withheld(arguments: list[str], env: Mapping[str, str]) -> list[str]:
    """Mask the credentials among a shell script's arguments. The replay may need all the other arguments.

    A credential is recognised by its name, by its shape, or as the value of a secret variable in `env`. The words after
    a Python script belong to that script, so only ordinary values are kept there.
    """
    own = [value for name, value in env.items() if len(value) >= _MIN_OWN_LENGTH and holds_secret(name, value)]
    kept = []
    follows_script = False
    for word in masked_by_name(arguments):
        if follows_script:
            word = masked_argument(word, is_ordinary)
        follows_script = follows_script or word.endswith(".py")
        own_spans = [(at, at + len(value)) for value in own if (at := word.find(value)) >= 0]
        found = [*shaped(word), *own_spans]
        kept.append(without(word, found) if found else word)
    return kept
