"""Parses a launcher's options by its table in `data/launchers`, which also says which ones the probe may keep."""

import re
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from typing import Literal, NamedTuple

from msgspec import Struct

from rankdoctor.data import load
from rankdoctor.data.option_types import option_types
from rankdoctor.text.words import Argv, frozen, name_of


class UsageError(Exception):
    """The command cannot be parsed as a launch. The message says why."""


class Option(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """One entry of a launcher's table."""

    names: str
    """The option's names, separated by spaces. Code refers to the option by the first."""
    values: int | Literal["attached", "setting"] = 0
    """The number of values. `attached` is at most one, in the same word; `setting` is NAME=VALUE or NAME VALUE."""
    type: str = ""
    """The type of its value, from `data/option_types.toml`. Without one, any text is valid."""
    probe: Literal["keep", "drop", "replace", "refuse"] = "keep"
    """What the probe's launch does with the option.

    With `replace`, the launcher's class supplies its own value. With `refuse`, the real launcher is not run at all.
    """
    twins: str = ""
    """The environment variables that have the same effect as the option, separated by spaces."""

    @cached_property
    def name(self) -> str:
        return self.names.partition(" ")[0]

    def wanted_instead(self, value: str) -> str | None:
        """Return the valid values in words, or None if this value is one of them."""
        kind = option_types()[self.type] if self.type else None
        return kind.wanted if kind and not kind.accepts(value) else None


class Given(NamedTuple):
    """An option as it appears in the command."""

    option: Option
    values: Argv
    words: Argv
    """The option and its values as separate words. An option from a cluster such as `-lv` gets its own dash."""

    @property
    def value(self) -> str:
        """Return the first value, or `true` for a switch. As in Go's option parser, `-e=A` means `-e A`."""
        value = self.values[0] if self.values else "true"
        return value[1:] if value.startswith("=") and len(self.words) == 1 else value


class Options(NamedTuple):
    """A launcher's options, and the words that follow them."""

    given: list[Given]
    own: Argv
    """The words before `rest`, unchanged."""
    rest: Argv
    unknown: list[str]
    """The options that the table lacks or refuses."""

    def all(self, *names: str) -> list[Given]:
        return [each for each in self.given if each.option.name in names]

    def has(self, *names: str) -> bool:
        return bool(self.all(*names))

    def value(self, *names: str) -> str | None:
        """Return the last value given to any of these options."""
        return next((each.values[-1] for each in reversed(self.all(*names)) if each.values), None)

    def without(self, *names: str) -> Argv:
        """Return the words of all options except these."""
        return [word for each in self.given if each.option.name not in names for word in each.words]

    def kept(self, *but: str) -> Argv:
        """Return the options that the probe's launch keeps, except those in `but`, with shell variables expanded."""
        kept = [each for each in self.given if each.option.probe == "keep" and each.option.name not in but]
        return frozen(word for each in kept for word in each.words)


class Grammar(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    source: str
    style: Literal["getopt", "argparse", "mpi"]
    """The syntax of the options.

    `getopt` allows clusters, `-n4` and any unique prefix of a long name. `argparse` also allows a long name with one
    dash. `mpi` allows only whole names, with one dash or two.
    """
    options: tuple[Option, ...]
    abbreviated: bool = False
    """True if the `mpi` style also accepts any unique prefix of a name."""
    whole_names: bool = False
    """True if the `argparse` style accepts no prefix of a name."""
    ignores_case: bool = False

    def harmful_twins(self, env: dict[str, str]) -> list[str]:
        """Return the variables in `env` that are equivalent to options which the probe's launch must not have."""
        twins = (twin for option in self.options if option.probe != "keep" for twin in option.twins.split())
        return [twin for twin in twins if twin in env]

    def refused_twins(self, env: dict[str, str]) -> list[str]:
        """Return the variables in `env` that are equivalent to refused options. Unsetting them would change the job."""
        refused = (option for option in self.options if option.probe == "refuse")
        return [twin for option in refused for twin in option.twins.split() if env.get(twin)]

    def values(self, options: Options, env: Mapping[str, str], name: str) -> Argv:
        """Return the option's values, first from its variables and then from the command. A switch gives `true`."""
        option = next(each for each in self.options if each.name == name)
        found = [env[twin] for twin in option.twins.split() if env.get(twin)]
        found += [each.value for each in options.all(name)]
        return found if option.values else ["true" for last in found[-1:] if last.lower() not in ("0", "false", "no")]

    def read(self, words: Argv) -> Options:
        """Parse options from the start of `words`, up to the first word that is not an option."""
        given: list[Given] = []
        unknown: list[str] = []
        rest = list(words)
        while rest and rest[0].startswith("-") and rest[0] != "-":
            word = rest.pop(0)
            if word == "--":
                break
            found = self._match(word, self._table)
            if found is None:
                unknown.append(word.partition("=")[0])
                if "=" not in word and len(rest) > 1 and not _starts_command(rest[0]):
                    rest.pop(0)
                continue
            for option, text, values in found:
                wanted = _arity(option, [*values, *rest[:1]]) - len(values)
                if wanted > len(rest):
                    raise UsageError(f"the option `{word}` lacks its value")
                taken, rest = rest[: max(wanted, 0)], rest[max(wanted, 0) :]
                given.append(Given(option, [*values, *taken], [text, *taken]))
                if option.probe == "refuse":
                    unknown.append(text.partition("=")[0])
        return Options(given, words[: len(words) - len(rest)], rest, unknown)

    @cached_property
    def _table(self) -> dict[str, Option]:
        return {self._key(name): option for option in self.options for name in option.names.split()}

    def _key(self, name: str) -> str:
        name = name.lower() if self.ignores_case else name
        return name.lstrip("-") if self.style == "mpi" else name

    def _match(self, word: str, table: dict[str, Option]) -> list[tuple[Option, str, Argv]] | None:
        """Return each option in `word` with its text and any attached value, or None if the word is not recognised."""
        name, equals, value = word.partition("=")
        option = table.get(self._key(name))
        shortened = self.abbreviated and len(name) > 2 if self.style == "mpi" else word.startswith("--")
        if option is None and shortened and not self.whole_names:
            starting = {option for key, option in table.items() if key.startswith(self._key(name))}
            option = starting.pop() if len(starting) == 1 else None
        if option is not None and not (self.style == "getopt" and equals and len(name) == 2):
            return [(option, word, [value] if equals else [])]
        if self.style == "mpi" or word.startswith("--"):
            return None
        cluster: list[tuple[Option, str, Argv]] = []
        for at, letter in enumerate(word[1:], 2):
            option = table.get(f"-{letter}")
            if option is None:
                return None
            value = word[at:] if option.values else ""
            cluster.append((option, word if at == 2 and value else f"-{letter}{value}", [value] if value else []))
            if option.values:
                break
        return cluster


def joined(parts: Iterable[Options]) -> Options:
    """Merge several sets of options into one, in which the last value wins."""
    given: list[Given] = []
    unknown: list[str] = []
    for part in parts:
        given += part.given
        unknown += part.unknown
    return Options(given, [], [], unknown)


def _arity(option: Option, following: Argv) -> int:
    if option.values == "setting":
        return 1 if following and "=" in following[0] else 2
    return 0 if option.values == "attached" else option.values


def _starts_command(word: str) -> bool:
    """Guess whether the word after an unknown option is the next option or the program, rather than a value."""
    return word.startswith(("-", "./")) or bool(re.match(r"python|torchrun$|(ba)?sh$|env$|.*\.py$", name_of(word)))


@cache
def grammar(table: str | Grammar) -> Grammar:
    """Load the named table from `data/launchers`. A launcher with few options may pass a Grammar instead."""
    return load(f"launchers/{table}", Grammar) if isinstance(table, str) else table
