"""Reads a launcher's options by the table in `data/launchers`, which also says what the probe may keep."""

import re
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from typing import Literal, NamedTuple

from msgspec import Struct

from rankdoctor.data import load
from rankdoctor.text.words import Argv, frozen, name_of


class UsageError(Exception):
    """The command cannot be read as a launch; the text says why."""


class Option(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    names: str
    """Its spellings, with spaces between. The first is the one that code asks for."""
    values: int | Literal["attached", "setting"] = 0
    """How many it takes. `attached`: one at most, in the same word. `setting`: NAME=VALUE or NAME VALUE."""
    probe: Literal["keep", "drop", "replace", "refuse"] = "keep"
    """In the probe's launch. `replace`: the launcher's module gives its own. `refuse`: none is made."""
    twins: str = ""
    """The environment variables that do the same, with spaces between."""

    @cached_property
    def name(self) -> str:
        return self.names.partition(" ")[0]


class Given(NamedTuple):
    """An option as the command has it."""

    option: Option
    values: Argv
    words: Argv
    """The option and its values, standing alone: one out of a cluster such as `-lv` has its own dash."""

    @property
    def value(self) -> str:
        """`true` for a switch. Go's option parser reads `-e=A` as `-e A`."""
        value = self.values[0] if self.values else "true"
        return value[1:] if value.startswith("=") and len(self.words) == 1 else value


class Options(NamedTuple):
    """A launcher's options, and the words that follow them."""

    given: list[Given]
    own: Argv
    """The words before `rest`, as they were."""
    rest: Argv
    unknown: list[str]
    """Options that the table lacks or refuses."""

    def all(self, *names: str) -> list[Given]:
        return [each for each in self.given if each.option.name in names]

    def has(self, *names: str) -> bool:
        return bool(self.all(*names))

    def value(self, *names: str) -> str | None:
        """The last value given to any of these options."""
        return next((each.values[-1] for each in reversed(self.all(*names)) if each.values), None)

    def without(self, *names: str) -> Argv:
        """The words of all the other options."""
        return [word for each in self.given if each.option.name not in names for word in each.words]

    def kept(self, *but: str) -> Argv:
        """The words that the probe's launch keeps, as the values that were examined."""
        kept = [each for each in self.given if each.option.probe == "keep" and each.option.name not in but]
        return frozen(word for each in kept for word in each.words)


class Grammar(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    source: str
    style: Literal["getopt", "argparse", "mpi"]
    """getopt: clusters, `-n4`, and any unique start of a long name. argparse: the same, and one dash may
    start a long name. mpi: whole names only, with one dash or two."""
    options: tuple[Option, ...]
    abbreviated: bool = False
    """In the mpi style: any unique start of a name will do."""
    ignores_case: bool = False

    def harmful_twins(self, env: dict[str, str]) -> list[str]:
        """The variables in `env` that stand for options which the probe's launch must not have."""
        twins = (twin for option in self.options if option.probe != "keep" for twin in option.twins.split())
        return [twin for twin in twins if twin in env]

    def refused_twins(self, env: dict[str, str]) -> list[str]:
        """The variables in `env` that stand for refused options. Taking them away would probe another job."""
        refused = (option for option in self.options if option.probe == "refuse")
        return [twin for option in refused for twin in option.twins.split() if env.get(twin)]

    def values(self, options: Options, env: Mapping[str, str], name: str) -> Argv:
        """What the option's twins and then its flags say. A switch that is on gives `true`."""
        option = next(each for each in self.options if each.name == name)
        found = [env[twin] for twin in option.twins.split() if env.get(twin)]
        found += [each.value for each in options.all(name)]
        return found if option.values else ["true" for last in found[-1:] if last.lower() not in ("0", "false", "no")]

    def read(self, words: Argv) -> Options:
        """Read options from the start of `words`, up to the first word that is none."""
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
            for option, spelling, values in found:
                wanted = _arity(option, [*values, *rest[:1]]) - len(values)
                if wanted > len(rest):
                    raise UsageError(f"the option `{word}` lacks its value")
                taken, rest = rest[: max(wanted, 0)], rest[max(wanted, 0) :]
                given.append(Given(option, [*values, *taken], [spelling, *taken]))
                if option.probe == "refuse":
                    unknown.append(spelling.partition("=")[0])
        return Options(given, words[: len(words) - len(rest)], rest, unknown)

    @cached_property
    def _table(self) -> dict[str, Option]:
        return {self._key(name): option for option in self.options for name in option.names.split()}

    def _key(self, name: str) -> str:
        name = name.lower() if self.ignores_case else name
        return name.lstrip("-") if self.style == "mpi" else name

    def _match(self, word: str, table: dict[str, Option]) -> list[tuple[Option, str, Argv]] | None:
        name, equals, value = word.partition("=")
        option = table.get(self._key(name))
        shortened = self.abbreviated and len(name) > 2 if self.style == "mpi" else word.startswith("--")
        if option is None and shortened:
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
    """Several sets of options as one, in which the last value counts."""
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
    """After an unknown option: whether this word is likelier the next option or the program than a value."""
    return word.startswith(("-", "./")) or bool(re.match(r"python|torchrun$|(ba)?sh$|env$|.*\.py$", name_of(word)))


@cache
def grammar(table: str | Grammar) -> Grammar:
    """The table of this name in `data/launchers`. A launcher with few options may give its own in place of a name."""
    return load(f"launchers/{table}", Grammar) if isinstance(table, str) else table
