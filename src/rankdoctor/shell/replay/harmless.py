"""Decides, by `shell.toml`, which commands and words are safe to run."""

import re
from functools import cache
from typing import NamedTuple

from msgspec import Struct
from tree_sitter import Node

from rankdoctor.data import load
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.skipped import Makes
from rankdoctor.probe.secrets import is_secret
from rankdoctor.redact.detect import credentials
from rankdoctor.redact.detect.withholding import xargs_by_builtins
from rankdoctor.shell.replay import inputs
from rankdoctor.shell.syntax import Script, statements, walk, words_of
from rankdoctor.text.words import name_of

_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_RUNS_SOMETHING = re.compile(r"(?<!\\)(`|\$\(|[<>=]\()")
_QUIET_REDIRECT = re.compile(r"(\d|&)?>>? ?(/dev/null|&\d)|<(?![>(&]).*", re.S)
_PLAIN = re.compile(r"""[^\s"';&|<>(){}\[\]]+""")
_DEFAULT = re.compile(r"""\$\{(\w+)(:?[-=])["']?\w[^$`{}]*\}""")
_MANAGER = re.compile(r"[\w${}~./+-]*bin/(conda|mamba|micromamba)|\$\{?(?:(CONDA)|MAMBA)_EXE\}?")
_PRINTS = re.compile(r"|import [\w., ]+|print\((?!.*(open|save|write|load|pretrained|system)).*\)")
_APPENDS_COUNT = re.compile(
    r'(?P<start>sed "s/\\?\$/(?: slots=|:))\$(?:(?P<plain>\w+)|\{(?P<braced>\w+)\})/g?"'
    r"""|sed (?P<quote>["'])s/\$/(?: slots=|:)\d+/g?(?P=quote)""",
    re.A,
)
"""Matches the usual way to give each line of a hostfile its slots."""
_NOT_SIMPLE = re.compile(
    r"(?!redirected_|for_|if_|compound_).*_statement|function_definition|heredoc_redirect|(?!test_).*_command|&|ERROR"
    r"|select"
)


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    activation_scripts: tuple[str, ...]
    activation_hooks: tuple[str, ...]
    watched: str
    setup: dict[str, str]
    substitutions: dict[str, str]
    inquiries: dict[str, str]
    makes: dict[Makes, str]


class Names(NamedTuple):
    """What a replay knows about a script's variables."""

    renamed: dict[str, str]
    """The variables that have another name in the replay."""
    unknown: set[str]
    """The variables whose value may come from something that the replay skips."""

    def reads_unknown(self, script: Script, node: Node) -> bool:
        """Return whether the node reads a variable whose value is unknown."""
        text = script.text(node)
        pattern = r"(\w+)" if "((" in text else r"\$\{?[#!]?(\w+)"
        return not self.unknown.isdisjoint(re.findall(pattern, text))


@cache
def table() -> Table:
    return load("shell", Table)


def makes(name: str) -> Makes | None:
    """Return what a well-known command can create, or None if `shell.toml` does not list it."""
    return _makes_by_command().get(name_of(name))


@cache
def _makes_by_command() -> dict[str, Makes]:
    return {name: kind for kind, names in reversed(table().makes.items()) for name in names.split()}


def is_setup(script: Script, words: list[Node]) -> bool:
    """Return whether the command only sets up the environment, and so is safe to run."""
    name = script.literal(words[0]) or ""
    if name == "eval":
        text = " ".join(map(script.text, words[1:]))
        return any(re.fullmatch(hook, text) for hook in table().activation_hooks)
    return _allowed(table().setup, name, script.arguments(words[1:]))


def is_inquiry(name: str, arguments: str) -> bool:
    """Return whether the command only prints information, as `pip list` does."""
    program = re.sub(r"[\d.]+$", "", name_of(name))
    if program == "python" and arguments.startswith("-c "):
        return all(_PRINTS.fullmatch(each.strip()) for each in re.split(r"[;\n]", arguments[3:].strip("\"'")))
    return arguments in ("--version", "--help") or _allowed(table().inquiries, program, arguments)


def is_activation(path: str, in_environment: bool) -> bool:
    """Return whether the file is a known activation script, which is sourced for real."""
    if path.endswith("/bin/activate") and in_environment:
        return True
    return any(re.search(f"{pattern}$", path) for pattern in table().activation_scripts)


def shell_options(arguments: str) -> str | None:
    """Return the `set` options that are safe to replay, or None if the arguments are not all options.

    Tracing options are dropped, because they would print the probe.
    """
    if not re.fullmatch(r"([-+][a-zA-Z]*(o \w+|[a-np-zA-Z]) ?)+", arguments):
        return None
    kept = []
    for sign, letters, name in re.findall(r"([-+])([a-np-zA-Z]*)(?:o (\w+))?", arguments):
        kept += [sign + letter for letter in letters if letter in "aefu"]
        if name in ("allexport", "errexit", "noglob", "nounset", "pipefail"):
            kept.append(f"{sign}o {name}")
    return " ".join(kept)


def sets_credential(name: str, assignment: str) -> bool:
    """Return whether the assignment contains a credential or reads one from a file.

    A path or another variable's value does not count.
    """
    if read := re.search(r"(\$\(|`)(<|cat )(.*)", assignment):
        return is_secret(name) or is_secret(name_of(read[3]).rstrip("\"')`"))
    value = assignment.partition("=")[2].strip("\"'")
    is_switch = re.fullmatch(r"(?i)\d{0,3}|true|false|yes|no|on|off", value)
    return is_secret(name) and not is_switch and not value.startswith(("$", "/", "~", "."))


def without_credentials(text: str) -> str:
    """Replace the credentials in shell words with UNKNOWN. Quotes and expansions stay where they are."""
    kept, at = [], 0
    for start, end in sorted(credentials.spans(text)):
        if start >= at and not re.search(r"[$`\\]", text[start:end]):
            kept += [text[at:start], _PLAIN.sub(UNKNOWN, text[start:end])]
            at = end
    return "".join([*kept, text[at:]])


def defused(script: Script, node: Node, names: Names, quoted: bool = False) -> str:
    """Return the text of a word or test, with UNKNOWN for each substitution that is not known to be harmless."""
    if node.type == "command_substitution" and (heredoc := _heredoc_of_cat(script, node)):
        word = document(script, heredoc, names)
        return UNKNOWN if word is None else f"$(printf %s {word})"
    if node.type in _SUBSTITUTIONS and not (_only_reads(script, node) and node.type == "command_substitution"):
        return UNKNOWN
    # A value that is derived from an unknown one, or from its length, would no longer look unknown.
    is_derived = node.type in _SUBSTITUTIONS or (
        node.type in ("expansion", "simple_expansion") and script.text(node).startswith(("${#", "$(("))
    )
    if is_derived and names.reads_unknown(script, node):
        return UNKNOWN
    # A csh-family login shell gets backquotes, and could not parse the text that replaces `xargs`.
    if node.type == "command" and script.text(node).startswith("xargs") and (script.path or b"`" not in script.source):
        return xargs_by_builtins(script.text(node))
    if node.type == "command" and (appended := _APPENDS_COUNT.fullmatch(script.text(node))):
        if not appended["start"]:
            return appended[0]
        return f'{appended["start"]}{_only_digits(appended["plain"] or appended["braced"])}/"'
    if node.type == "comment":
        return ""
    if node.type == "expansion" and (default := _DEFAULT.fullmatch(script.text(node))) and is_secret(default[1]):
        return f"${{{default[1]}{default[2]}{UNKNOWN}}}"
    if not node.children:
        text = script.text(node)
        if node.type in ("variable_name", "special_variable_name"):
            return names.renamed.get(text, text)
        # The grammar leaves patterns such as the one in ${a#$(b)} unparsed.
        inert = not node.is_named or (node.type in ("raw_string", "ansi_c_string") and not quoted)
        return text if inert or not _RUNS_SOMETHING.search(text) else UNKNOWN
    quoted = (quoted or node.type == "string") and node.type not in _SUBSTITUTIONS
    parts, at = [], node.start_byte
    for child in node.children:
        parts += [script.between(at, child.start_byte), defused(script, child, names, quoted)]
        at = child.end_byte
    text = "".join(parts) + script.between(at, node.end_byte)
    return _guarded_arithmetic(text) if node.type == "arithmetic_expansion" and script.path else text


def replayable(script: Script, word: Node, names: Names) -> str:
    """Return a launch line's word in a form that is safe to replay.

    A word with no expansion is returned as it is, and left to the launcher that reads it.
    """
    text = defused(script, word, names)
    return without_credentials(text) if script.literal(word) is None else text


def _guarded_arithmetic(arithmetic: str) -> str:
    """Wrap arithmetic so that an unknown operand gives an unknown result. The shell would treat it as 0."""
    names = re.findall(r"(?<![\w#])[a-zA-Z_]\w*", arithmetic)
    if not names or re.search(r"\+\+|--|(?<![<>=!])=(?!=)|RANDOM", arithmetic):
        return arithmetic
    if UNKNOWN in arithmetic:
        return UNKNOWN
    # The marker is written in two parts, because text that contains it is taken to have been defused.
    unknown, values = f"{UNKNOWN[:2]}''{UNKNOWN[2:]}", "".join(f"${{{name}-}}" for name in names)
    return f"$(case x{values} in (*{unknown}*) echo {unknown};; (*) echo {arithmetic};; esac)"


def _only_digits(name: str) -> str:
    """Return a variable's expansion, which is unknown unless it is a number. Other text could be a command to `sed`."""
    unknown = f"{UNKNOWN[:2]}''{UNKNOWN[2:]}"
    return f"$(case x${{{name}-}} in (x|x*[!0-9]*) echo {unknown};; (*) echo ${{{name}}};; esac)"


def document(script: Script, heredoc: Node, names: Names) -> str | None:
    """Return a here-document as one defused word."""
    return inputs.as_word(script, heredoc, lambda part: defused(script, part, names, quoted=True))


def redirection(script: Script, redirect: Node, names: Names) -> str | None:
    """Return a redirection that gives a command the same input, or None if that is not safe.

    It is safe if the input is in the script, or comes from commands that only read.
    """
    source = redirect.children[-1]
    if redirect.type == "heredoc_redirect":
        word = document(script, redirect, names)
        return word and f"<<< {word}"
    if redirect.type == "herestring_redirect":
        return f"<<< {defused(script, source, names)}"
    if source.children and source.children[0].type == "<(" and _only_reads(script, source):
        return f"< <({'; '.join(defused(script, each, names) for each in statements(source))})"
    return None


def _heredoc_of_cat(script: Script, substitution: Node) -> Node | None:
    """Return the here-document in `$(cat <<END ...)`, or None for any other substitution."""
    inner = [part for each in statements(substitution) if each.type == "redirected_statement" for part in each.children]
    is_whole = len(inner) == 2 and len(statements(substitution)) == 1 and script.text(inner[0]) == "cat"
    return inner[1] if is_whole and inner[1].type == "heredoc_redirect" and inner[1].child_count == 4 else None


def _only_reads(script: Script, substitution: Node) -> bool:
    """Return whether a substitution consists only of commands that `shell.toml` allows there."""
    if "\\`" in script.text(substitution):
        return False
    for node in walk(substitution):
        if _NOT_SIMPLE.fullmatch(node.type):
            return False
        if node.type == "file_redirect" and not _QUIET_REDIRECT.fullmatch(script.text(node)):
            return False
        if node.type == "command" and not (script.path and _APPENDS_COUNT.fullmatch(script.text(node))):
            words = words_of(node)
            words = words[1:] if words[1:] and script.arguments(words[:2]) == "command conda" else words
            name = (script.literal(words[0]) if words else None) or ""
            if words and (manager := _MANAGER.fullmatch(script.text(words[0]).replace('"', "").strip("'"))):
                name = manager[1] or ("conda" if manager[2] else "micromamba")
            elif name.startswith(("/bin/", "/usr/bin/")):
                name = name_of(name)
            if not _allowed(table().substitutions, name, script.arguments(words[1:])):
                return False
    return True


def _allowed(patterns: dict[str, str], name: str, arguments: str) -> bool:
    return name in patterns and re.fullmatch(patterns[name], arguments, re.S) is not None
