"""How NCCL's releases differ in what they read, and the variables that they know."""

from functools import cache
from typing import Literal

from msgspec import Struct

from rankdoctor.data import load

Version = tuple[int, ...]


class Since(Struct, frozen=True, forbid_unknown_fields=True):
    """The first release with each behaviour."""

    source: str
    net_variable: Version
    """NCCL_NET is read."""
    net_any_case: Version
    """The value of NCCL_NET may be in any letter case."""
    tuner_in_net: Version
    """With no tuner file, the net plugin is searched for a tuner."""
    static_plugin: Version
    """Any prefix of `STATIC_PLUGIN` names the program itself."""
    conf_variable: Version
    """NCCL_CONF_FILE is read."""
    eager_tuner: Version
    """The tuner is opened with RTLD_NOW, and the net plugin is not opened again for it."""
    plugin_list: Version
    """NCCL_NET_PLUGIN is a comma list."""
    plugin_none: Version
    """`none` turns a plugin off."""
    running_only: Version
    """An interface needs a link, and `virbr*` comes last."""
    home_variable: Version
    """The user's file is in $HOME, and not in the passwd entry's home."""
    strips_return: Version
    """A file's lines may end with a carriage return."""
    verbs_variable: Version
    """NCCL_IBVERBS_LIB is read."""


class Era(Struct, frozen=True, forbid_unknown_fields=True):
    since: Version
    form: Literal["absent", "fixed", "suffix", "value", "both", "either", "both-if-short"]
    """This says what NCCL opens for a value V.

    absent: nothing.
    fixed: the default name.
    suffix: `libnccl-KIND-V.so`.
    value: V, with no default.
    both: V, then the suffix form.
    either: V if it is `lib*.so`, and otherwise the suffix form.
    both-if-short: V alone if it is `lib*.so` or a path, and otherwise both.
    """


class Naming(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    net: list[Era]
    tuner: list[Era]


class Files(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    holders: str
    """This pattern matches the start of the names of files that NCCL may be linked into."""
    directories: tuple[str, ...]
    """Plugins, and the libraries that they need, are usually installed here."""


class Choice(Struct, frozen=True, forbid_unknown_fields=True):
    words: list[str]
    any_case: bool
    otherwise: str
    since: dict[str, Version] = {}
    """Each of these words is known only from that release on."""


class Typed(Struct, frozen=True, forbid_unknown_fields=True):
    """The variables that newer releases parse by type. A value that does not parse is ignored without a message."""

    source: str
    since: Version
    switches: str
    """These take 1, T or TRUE, and 0, F or FALSE, in any letter case."""
    ranges: dict[str, tuple[int, int]]
    """These take a decimal number in this range."""
    automatic: str
    """These also take AUTO, or -1."""


class Variables(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    newest: Version
    """This is the latest release series whose variables are listed."""
    foreign: str
    """This pattern matches the names that frameworks and installations use for their own purposes."""
    integers: str
    """NCCL reads these variables with `strtoll`. They are separated by spaces and written without `NCCL_`."""
    others: str
    choices: dict[str, Choice]


class Rccl(Struct, frozen=True, forbid_unknown_fields=True):
    """How AMD's RCCL differs, apart from `rccl` for `nccl` in the names of its plugins and configuration files."""

    source: str
    either_name: Version
    """From this release on, a plugin may have NCCL's name instead."""
    verbs_networks: list[str]
    """NCCL_NET may also name these built-in networks, which are forms of `IB`."""


class NcclData(Struct, frozen=True, forbid_unknown_fields=True):
    since: Since
    naming: Naming
    files: Files
    variables: Variables
    typed: Typed
    rccl: Rccl


@cache
def nccl() -> NcclData:
    return load("nccl", NcclData)


@cache
def integer_names() -> frozenset[str]:
    return frozenset(f"NCCL_{name}" for name in nccl().variables.integers.split())


@cache
def known_names() -> frozenset[str]:
    return integer_names() | {f"NCCL_{name}" for name in nccl().variables.others.split()}
