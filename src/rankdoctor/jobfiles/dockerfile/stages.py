"""Follows a Dockerfile's instructions through its stages, with the default build arguments."""

import json
import posixpath
import re
from collections.abc import Mapping
from copy import copy
from dataclasses import fields

from rankdoctor.jobfiles.dockerfile import paths
from rankdoctor.jobfiles.dockerfile.instructions import Instruction, escape_character, instructions
from rankdoctor.jobfiles.dockerfile.words import Lexer
from rankdoctor.jobfiles.workload import Recipe
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.source import Source, Unreadable
from rankdoctor.text.traced import Traced, joined, standing_for
from rankdoctor.text.words import Argv

_BY_PLATFORM = [f"{side}{what}" for side in ("BUILD", "TARGET") for what in ("PLATFORM", "OS", "ARCH", "VARIANT")]
_LONGEST_SEARCHED = 2048
_FLAGS = re.compile(r"(?:--\S+\s+)*")
_JSON_STRING = re.compile(r'"((?:\\.|[^"\\])*)"')


def last_stage(source: Source) -> Recipe:
    escape = escape_character(source)
    defaults: dict[str, str | None] = dict.fromkeys(_BY_PLATFORM, UNKNOWN)
    named: dict[str, _Stage] = {}
    stage = None
    for each in instructions(source):
        outside = Lexer(defaults, escape)
        if each.keyword == "FROM":
            base, *rest = outside.split(_without_flags(each.text)) or [Traced()]
            base = outside.value(base)
            recipe = Recipe(source=source, span=each.span, base=base, env={})
            stage = named[base.lower()].continued(each) if base.lower() in named else _Stage(recipe, defaults, escape)
            named |= {name.lower(): stage for name in rest[1:2]}
        elif stage:
            stage.follow(each)
        elif each.keyword == "ARG":
            _declare(each.text, outside, defaults, defaults)
        else:
            raise Unreadable(f"has `{each.keyword}` before its first `FROM`", each.span.location)
    if not stage:
        raise Unreadable("has no `FROM` instruction", source.locate(0))
    stage.recipe.loader_directories = list(dict.fromkeys(path for each in stage.loader_files.values() for path in each))
    return stage.recipe


def _declare(text: Traced, lexer: Lexer, into: dict[str, str | None], defaults: Mapping[str, str | None]) -> None:
    """Record the names and default values of an ARG instruction in `into`."""
    for word in lexer.split(text):
        name, has_default, default = word.partition("=")
        into[name] = lexer.value(default) if has_default else defaults.get(name, into.get(name))


def _without_flags(text: Traced) -> Traced:
    flags = _FLAGS.match(text)
    return text.cut(flags.end() if flags else 0)


def _exec_form(text: Traced) -> Argv | None:
    """Return the words of an instruction in exec (JSON) form, or None if it is in shell form."""
    try:
        words = json.loads(text) if re.match(r'\[\s*["\]]', text) else None
    except (ValueError, RecursionError):
        return None
    if words is None or not all(isinstance(word, str) for word in words):
        return None
    places = (text.cut(*found.span(1)) for found in _JSON_STRING.finditer(text))
    return [place if place == word else standing_for(word, place) for word, place in zip(words, places, strict=True)]


class _Stage:
    def __init__(self, recipe: Recipe, defaults: Mapping[str, str | None], escape: str) -> None:
        self.recipe, self.defaults, self.escape = recipe, defaults, escape
        self.scope: dict[str, str | None] = {}
        """The variables that its instructions see. If an ARG and an ENV share a name, the later one wins."""
        self.loader_files: dict[str, list[str]] = {}
        self.shell: Argv = ["/bin/sh", "-c"]
        self.has_cmd = False

    def continued(self, start: Instruction) -> "_Stage":
        """Return a new stage that is built on this one."""
        stage = copy(self)
        stage.scope, stage.loader_files, stage.has_cmd = dict(self.scope), dict(self.loader_files), False
        stage.recipe = copy(self.recipe)
        stage.recipe.span = start.span
        for each in fields(Recipe):
            if isinstance(value := getattr(self.recipe, each.name), dict | list):
                setattr(stage.recipe, each.name, copy(value))
        return stage

    @property
    def directory(self) -> str:
        return self.recipe.workdir or UNKNOWN

    def follow(self, instruction: Instruction) -> None:
        """Apply one instruction to the stage."""
        recipe, text = self.recipe, instruction.text
        lexer = Lexer(self.scope, self.escape)
        found: list[str] = []
        if instruction.keyword == "ARG":
            _declare(text, lexer, self.scope, self.defaults)
            values = (self.scope[word.partition("=")[0]] for word in lexer.split(text))
            found = paths.absolute(joined(filter(None, values), " "))
        elif instruction.keyword == "ENV":
            values_set = _variables(text, lexer)
            recipe.env |= values_set
            self.scope |= values_set
            found = paths.absolute(
                joined((value for value in values_set.values() if len(value) <= _LONGEST_SEARCHED), " ")
            )
        elif instruction.keyword == "WORKDIR":
            recipe.workdir = paths.resolved(lexer.value(text), self.directory)
            found = [recipe.workdir]
        elif instruction.keyword == "RUN":
            found = self._run(instruction, lexer)
        elif instruction.keyword in ("COPY", "ADD"):
            found = self._copy(instruction, lexer)
        elif instruction.keyword == "SHELL":
            self.shell = _exec_form(text) or self.shell
        elif instruction.keyword != "ONBUILD":
            found = paths.absolute(lexer.in_shell(text))
        if instruction.keyword in ("CMD", "ENTRYPOINT"):
            words = _exec_form(text)
            words = [*self.shell, text] if words is None else words
            if instruction.keyword == "CMD":
                recipe.cmd, self.has_cmd = words, True
            else:
                recipe.entrypoint, recipe.cmd = words, recipe.cmd if self.has_cmd else []
        recipe.mentions += [path for path in dict.fromkeys(found) if path.startswith("/")]

    def _run(self, instruction: Instruction, lexer: Lexer) -> list[str]:
        """Record a RUN instruction, and return the paths that it names."""
        text = _without_flags(instruction.text)
        if (words := _exec_form(text)) is not None:
            text = joined(words, " ")
        elif instruction.heredoc:
            text = instruction.heredoc if re.fullmatch(r"<<\s*\S+", text) else joined((text, instruction.heredoc), "\n")
        text = lexer.in_shell(text)
        self.recipe.runs.append(text)
        paths.note_loader_files(text, self.loader_files)
        return list(paths.in_shell_text(text, self.directory))

    def _copy(self, instruction: Instruction, lexer: Lexer) -> list[str]:
        """Record a COPY or ADD instruction, and return the paths that it creates or names."""
        text = _without_flags(instruction.text)
        *sources, last = [lexer.value(Traced(word)) for word in _exec_form(text) or lexer.split(text) or [""]]
        target = paths.resolved(last, self.directory)
        if instruction.heredoc:
            if paths.LOADER_FILE.fullmatch(target):
                self.loader_files[target] = paths.directories_in(lexer.in_shell(instruction.heredoc))
            return [target, *paths.absolute(lexer.in_shell(instruction.heredoc))]
        found = [target]
        flags = instruction.text.removesuffix(text)
        for source in sources:
            name = posixpath.basename(source)
            # A directory's contents go into the target, and a file goes into it under its own name.
            is_file = bool(posixpath.splitext(name)[1])
            is_unpacked = instruction.keyword == "ADD" and bool(re.search(r"://|^git@|\.(?:tar|tgz)\b", source))
            into_directory = last.endswith(("/", ".")) and is_file and not is_unpacked
            path = standing_for(posixpath.join(target, name), last) if into_directory else target
            if re.search(r"--parents(=true)?\s", flags):
                path = standing_for(posixpath.normpath(f"{target}/{source.rpartition('/./')[2]}"), last)
            found.append(path)
            if "--from=" not in flags and not is_unpacked and path.startswith("/") and not re.search(r"[*?\[]", source):
                self.recipe.copies[path] = posixpath.normpath(source.lstrip("/"))
        return found


def _variables(text: Traced, lexer: Lexer) -> dict[str, str]:
    """Return the variables that an ENV sets. All its values see the variables as they were before it."""
    words = lexer.split(text)
    if words and "=" not in words[0]:
        return {words[0]: lexer.value(text.cut(len(words[0])).strip())}
    return {lexer.value(name): lexer.value(value) for name, _, value in (word.partition("=") for word in words)}
