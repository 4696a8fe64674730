"""Finds syntax errors that bash is sure to stop at. The grammar has gaps, so its own errors prove nothing."""

import re

from rankdoctor.shell.interpret.results import Fault
from rankdoctor.shell.interpret.text import NotUnderstood, Text
from rankdoctor.shell.interpret.tokens import tokens
from rankdoctor.shell.interpret.words import Unclosed

_LOOPS = ("for", "select", "while", "until")
_NAMING = ("for", "select", "case")
_CLOSES = {"if": "fi", "case": "esac", "{": "}", **dict.fromkeys(_LOOPS, "done")}
_FOLLOWS = {
    "then": ("if", "elif"), "elif": ("then",), "else": ("then",), "fi": ("then", "else"),
    "do": _LOOPS, "done": ("do",), "esac": ("case",), "}": ("{",),
}  # fmt: skip
_AWAITS = {"if": "then", "elif": "then", "then": "fi", "else": "fi", "do": "done", "case": "esac", "{": "}"}

KEYWORDS = tuple(_FOLLOWS)
"""The keywords that the grammar parses as a command when they are out of place."""

_JOINS = ("|", "|&", "||", "&&", ";", "&")
# Another shell, words that change what others mean, or a quoted bracket in a sum, whose end is then misjudged.
_HIDES_GRAMMAR = re.compile(r"""\A#!.*\bzsh|\b(alias|coproc)\b|\(\(.*['"\\][()]""")
_PLACEHOLDER = re.compile(r"<[A-Za-z][^<>\n]*>|%\(\w+\)")
_COMMENT = re.compile("#.*")
_EMPTY = re.compile(r"\b(then|else|do)\s+(fi|elif|else|done)\b")


def may_have_empty_body(text: Text) -> bool:
    """Return whether a branch or loop may have an empty body. The grammar and zsh accept one, but bash does not."""
    return bool(_EMPTY.search(_COMMENT.sub("", text.plain)))


def first_fault(text: Text) -> Fault | None:
    try:
        found = min(filter(None, (_unmatched(text), _misplaced_operator(text))), default=None)
    except Unclosed as quote:
        what = "`${`" if text.plain[quote.at] == "{" else f"quote `{text.plain[quote.at]}`"
        found = quote.at, f"the {what} here, or one above it, is never closed"
    except (NotUnderstood, RecursionError):
        return None
    span = text.span(found[0], found[0] + 1) if found else None
    return Fault(span, found[1]) if found and span else None


def _misplaced_operator(text: Text) -> tuple[int, str] | None:
    """Return the offset and description of the first operator that has no command before it, or no partner."""
    if _HIDES_GRAMMAR.search(text.plain) or _PLACEHOLDER.search(_COMMENT.sub("", text.plain)):
        return None
    depth, cases, previous, words = 0, 0, "\n", 0
    for kind, at, end in tokens(text):
        word = text.plain[at:end]
        if word == "exit" and text.plain[at - 1] == "\n":
            return None  # bash reads no further, so notes may follow.
        if kind != "operator":
            cases += (word == "case") - (word == "esac")
            is_prefix = word in (*_CLOSES, *_FOLLOWS, "!", "time", "function")
            previous, words = "", 0 if is_prefix else words + 1
            continue
        # The patterns of a `case` use these operators in other ways.
        if not cases:
            if word in _JOINS and previous in ("\n", *_JOINS):
                return at, f"`{word}` has no command before it"
            if previous in (">", ">>", "<"):
                return at, f"`{previous}` has no file after it"
            if word == ")" and not depth:
                return at, "`)` has no matching `(`"
            if word == "(" and words and not re.match(r"\(\s*\)", text.plain[at:]) and text.plain[at - 1] != "=":
                return at, "`(` is in the middle of a command, without quotes"
            depth += (word == "(") - (word == ")")
        previous, words = word, words if word[0] in "<>" else 0
    return None


def _unmatched(text: Text) -> tuple[int, str] | None:
    """Return the offset and description of the first keyword that is unmatched or misplaced."""
    # For each compound command that is open: its first keyword, its latest, and where it starts.
    stack: list[tuple[str, str, int]] = []
    starts, in_pattern, recent = True, False, ("", "")
    for kind, at, end in tokens(text):
        word, keyword = text.plain[at:end], ""
        if kind == "operator":
            in_pattern = word in (";;", ";&", ";;&") or (in_pattern and word != ")")
            starts = not {"<", ">"} & set(word)
        elif kind in ("sum", "test"):
            starts = True
        elif kind == "word":
            may_be = starts or recent[0] == "function" or (word == "do" and recent[0] in _NAMING)
            keyword = word if (word == "esac" if in_pattern else may_be) else ""
            if keyword in ("alias", "coproc") or (keyword == "{" and stack and stack[-1][1] in _NAMING):
                return None  # The first two change what words mean, and bash takes braces for `do` and `done`.
            if keyword in _CLOSES:
                stack.append((word, word, at))
            elif keyword in _FOLLOWS and not stack:
                return at, f"`{word}` has no matching opening keyword"
            elif keyword in _FOLLOWS:
                if stack[-1][1] not in _FOLLOWS[word]:
                    break
                if recent[1] in ("then", "else", "do") and not re.match(r"#!.*\bzsh", text.plain):
                    return at, f"there is no command between `{recent[1]}` and `{word}`"
                first, _, start = stack.pop()
                if word != _CLOSES[first]:
                    stack.append((first, word, start))
            in_pattern = (in_pattern and word != "esac") or (word == "in" and recent[0] == "case")
            starts = keyword in (*_CLOSES, *_FOLLOWS, "!", "time") and keyword not in _NAMING
        if word != "\n":
            recent = (recent[1], keyword)
    return (stack[-1][2], f"`{stack[-1][0]}` is missing its `{_AWAITS.get(stack[-1][1], 'do')}`") if stack else None
