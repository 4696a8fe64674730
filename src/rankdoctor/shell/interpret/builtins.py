"""Assignments, and the commands that change the shell itself."""

import posixpath
import re
from collections.abc import Callable

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.interpret import conditions
from rankdoctor.shell.interpret.conditions import Status
from rankdoctor.shell.interpret.expansion import Expander, as_array, gaps
from rankdoctor.shell.interpret.results import Setting
from rankdoctor.shell.interpret.state import ALL_EXPORTED, ARGUMENTS, Value, Variable
from rankdoctor.shell.interpret.words import Assignment, Word
from rankdoctor.text.source import Span
from rankdoctor.text.traced import Loose, Traced, is_known, joined, standing_for
from rankdoctor.text.words import Argv

Frame = dict[str, Variable | None]
"""The variables that a function's local variables hide."""

_KEYED = re.compile(r"\[([^]]*)\]=")
_DIRECTORIES = "-dirs"


def value_of(shell: Expander, assignment: Assignment) -> Value:
    """Return the value that the variable holds after the assignment."""
    name, state = assignment.name, shell.state
    old = state.variables.get(name) or Variable(None)
    unknown = standing_for(UNKNOWN, assignment.written)
    if assignment.items is not None:
        items = shell.fields(assignment.items)
        if old.kind == "A":
            for item in items:
                if keyed := _KEYED.match(item):
                    state.set(f"{name}[{keyed[1]}]", item[keyed.end() :])
        if old.kind or any(map(_KEYED.match, items)):
            return (Loose.of(unknown),)
        return (*as_array(old.value if assignment.appends else None), *items)
    value = shell.string(assignment.value)
    if assignment.subscript is not None:
        key = shell.string(assignment.subscript)
        if old.kind == "A":
            for entry in [each for each in state.variables if each.startswith(f"{name}[") and not is_known(key)]:
                state.set(entry, unknown)
            state.set(f"{name}[{key}]", unknown if assignment.appends else value)
            return old.value
        items, index = list(as_array(old.value)), shell.calculate(key)
        if assignment.appends or not index.isdigit() or int(index) > len(items) or Loose in map(type, items):
            return (Loose.of(unknown),)
        return (*items[: int(index)], value, *items[int(index) + 1 :])
    first = (as_array(shell.read(name, name)) or ("",))[0] if assignment.appends else ""
    if old.kind:
        return shell.calculate(joined((first or "0", "+(", value, ")")), value) if old.kind == "i" else unknown
    value = shell.concatenate([first, value]) if first else value
    return (value, *old.value[1:]) if isinstance(old.value, tuple) else value


def assign(shell: Expander, name: str, value: Value, exported: bool | None = None, entry: Span | None = None) -> None:
    shell.state.set(name, value, exported)
    if isinstance(value, str):
        shell.reading.settings.append(Setting(name, value, entry))


def declare(shell: Expander, words: list[Word | Assignment], frame: Frame | None, entry: Span | None) -> None:
    """Run `export`, `local`, `declare`, `typeset` or `readonly`."""
    state, command, flags = shell.state, words[0], ""
    targets: list[str | Assignment] = []
    for word in words[1:]:
        for each in [word] if isinstance(word, Assignment) else shell.fields([word]):
            if isinstance(each, str) and each.startswith(("-", "+")):
                flags += each.replace("+x", "N")
            else:
                targets.append(each)
    if set(flags) & set("fFp"):
        return
    unexports = "N" in flags or (command == "export" and "n" in flags)
    exported: bool | None = None
    if unexports:
        exported = False
    elif command == "export" or "x" in flags:
        exported = True
    kind = next((each for each in "Ai" if each in flags), "?" if not unexports and set(flags) & set("nlu") else "")
    is_local = frame is not None and command in ("local", "declare", "typeset") and "g" not in flags
    # A command's words are all expanded before it runs, so `export A=1 B=$A` reads the old A.
    values = [value_of(shell, each) if isinstance(each, Assignment) and not kind else None for each in targets]
    for target, value in zip(targets, values, strict=True):
        name = target.name if isinstance(target, Assignment) else Traced(target).partition("=")[0]
        if not is_known(name):
            state.allow_unknown_setup(name)
        if not name.isidentifier() or not is_known(name):
            continue
        if is_local and frame is not None and name not in frame:
            frame[name] = hidden = state.variables.get(name)
            state.variables[name] = Variable(None, hidden.exported if hidden else False)
        if kind:
            old = state.variables.get(name) or Variable(None)
            state.variables[name] = Variable(
                (Loose.of(Traced(UNKNOWN)),) if kind == "A" else old.value, old.exported, kind
            )
        if isinstance(target, Assignment):
            value = value_of(shell, target) if kind else value
            assign(shell, name, value, exported, entry if len(targets) == 1 else None)
        elif "=" in target:
            assign(shell, name, Traced(target).partition("=")[2], exported)
        elif exported is not None:
            state.set(name, state.get(name), exported)


def read(shell: Expander, words: Argv, stdin: str | None) -> Status:
    """Run `read`, `mapfile` or `getopts`. The input is known only if it is a here-document or a here-string."""
    options, names, rest = {}, [], words[1:]
    while rest:
        word = rest.pop(0)
        if word.startswith("-") and words[0] != "getopts":
            takes = word[-1] in ("adinNptu" if words[0] == "read" else "dnOsuCc")
            options[word[-1]] = rest.pop(0) if takes and rest else ""
        else:
            names.append(word)
    unknown = standing_for(UNKNOWN, words[0])
    separators = shell.state.get("IFS")
    values: list[str] | None = None
    plain = options.keys() <= {"a", "d", "r"} and not options.get("d") and words[0] == "read"
    if (
        plain
        and stdin is not None
        and isinstance(separators, str)
        and ("\\" not in stdin or "r" in "".join(words[1:2]))
    ):
        line = (Traced(stdin) if "d" in options else Traced(stdin).partition("\n")[0]).strip(
            "".join(set(separators) & set(" \t\n"))
        )
        found = list(gaps(separators).finditer(line))[: None if "a" in options else len(names) - 1]
        edges = [0, *(edge for gap in found for edge in gap.span()), len(line)]
        if is_known(separators) and (is_known(line) or (len(names) == 1 and "a" not in options)):
            values = [line.cut(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True)]
    if "a" in options or words[0] in ("mapfile", "readarray"):
        items = (Loose.of(unknown),) if values is None else tuple(values[: len(values) - (not values[-1])])
        shell.state.set(options.get("a") or (names or ["MAPFILE"])[-1], items)
        return Status.MAYBE
    for at, name in enumerate(names):
        if name.isidentifier():
            shell.state.set(name, unknown if values is None else (*values, *[""] * len(names))[at])
    return Status.MAYBE


def _unset(shell: Expander, words: Argv) -> Status:
    if "-f" in words:
        return Status.YES
    for word in words[1:]:
        name, bracket, _ = word.partition("[")
        if bracket:
            shell.state.variables[name] = Variable((Loose.of(standing_for(UNKNOWN, word)),), kind="?")
        elif name.isidentifier() and is_known(name):
            shell.state.variables[name] = Variable(None)
    return Status.YES


def _set(shell: Expander, words: Argv) -> Status:
    rest = words[1:]
    while rest and rest[0][:1] in ("-", "+") and rest[0] != "--":
        flags = rest.pop(0)
        named = rest.pop(0) if flags.endswith("o") and rest else ""
        if "a" in flags or named == "allexport":
            shell.state.variables.pop(ALL_EXPORTED, None)
            if flags[0] == "-":
                shell.state.set(ALL_EXPORTED, "")
    if rest:
        shell.state.set(ARGUMENTS, tuple(rest[rest[0] == "--" :]))
    return Status.YES


def _shift(shell: Expander, words: Argv) -> Status:
    count = words[1] if words[1:] else "1"
    arguments = as_array(shell.state.get(ARGUMENTS))
    if not re.fullmatch("[0-9]{1,9}", count) or any(isinstance(each, Loose) for each in arguments[: int(count)]):
        shell.state.set(ARGUMENTS, (Loose.of(Traced(UNKNOWN)),))
        return Status.WORKS
    if int(count) <= len(arguments):
        shell.state.set(ARGUMENTS, arguments[int(count) :])
    return Status.of(int(count) <= len(arguments))


def _cd(shell: Expander, words: Argv) -> Status:
    state = shell.state
    here, directories = state.get("PWD"), as_array(state.variables.get(_DIRECTORIES, Variable(None)).value)
    named = [each for each in words[1:] if each == "-" or not each.startswith("-")]
    target = named[0] if named else state.get("HOME") if words[0] == "cd" else None
    if words[0] == "popd":
        target = directories[-1] if directories else None
        state.set(_DIRECTORIES, directories[:-1])
    elif words[0] == "pushd":
        state.set(_DIRECTORIES, (*directories, *as_array(here)))
    elif target == "-":
        target = state.get("OLDPWD")
    if not isinstance(target, str) or not isinstance(here, str):
        target = standing_for(UNKNOWN, words[0])
    elif not target.startswith(("/", UNKNOWN)):
        target = shell.concatenate([here, "" if here.endswith("/") else "/", target])
    if is_known(target) and posixpath.normpath(target) != target:
        target = standing_for(posixpath.normpath(target), named[0] if named else words[0])
    state.set("OLDPWD", here)
    state.set("PWD", target)
    return Status.WORKS


def _let(shell: Expander, words: Argv) -> Status:
    results = [shell.calculate(each) for each in words[1:]]
    return truth_of(shell, results[-1]) if results else Status.NO


def truth_of(shell: Expander, number: str) -> Status:
    """Return the exit status of an arithmetic command whose value is `number`."""
    return Status.of(number != "0" if is_known(number) and not shell.reading.assumes(number) else None)


BUILTINS: dict[str, Callable[[Expander, Argv], Status]] = {
    ":": lambda shell, words: Status.YES,
    "true": lambda shell, words: Status.YES,
    "false": lambda shell, words: Status.NO,
    "[": lambda shell, words: Status.of(conditions.single(shell, words[1:-1]) if words[-1] == "]" else None),
    "test": lambda shell, words: Status.of(conditions.single(shell, words[1:])),
    "cd": _cd,
    "pushd": _cd,
    "popd": _cd,
    "let": _let,
    "set": _set,
    "shift": _shift,
    "unset": _unset,
}
