"""Shell commands that start a launcher's ranks in its place, on this host or over ssh.

The scripts' own variables begin with `rd_`, and are never exported. Each script is one line with no `!`, since it may
pass through tcsh.
"""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rankdoctor.launch.grammar import Options
from rankdoctor.launch.launcher import QUIET_SSH, Login
from rankdoctor.probe.secrets import MASK, is_secret
from rankdoctor.text.words import Argv, Expanded, frozen

MOST_RANKS = 64
"""The most ranks that are started on one host. More would show nothing new."""

# Writes an `export` line. Only built-ins touch the value, so it is never among a process's arguments.
_PUT = (
    r"""rd_put() { printf "command export %s='" "$1"; set -- "$2"; """
    r"""while case $1 in *\'*) true;; *) false;; esac; do printf "%s'\"'\"'" "${1%%\'*}"; """
    r"""set -- "${1#*\'}"; done; printf "%s'\n" "$1"; }; """
)


class Value(NamedTuple):
    """An option's value, in the word that holds it."""

    word: str
    attached: bool = False
    """Whether the word has the form `--option=value`."""

    @property
    def text(self) -> str:
        return self.word.partition("=")[2] if self.attached else str(self.word)

    @property
    def varies(self) -> bool:
        """Return whether another node's shell may expand the word to a different value."""
        return isinstance(self.word, Expanded) and re.search(r"[$`]", self.word.replayed) is not None


def value_of(options: Options, name: str) -> Value | None:
    given = options.all(name)
    if not given:
        return None
    word = given[-1].words[-1]
    if len(given[-1].words) > 1:
        return Value(word)
    return Value(word, attached=True) if word.startswith("--") else Value(given[-1].values[-1])


def command(script: str, values: Mapping[str, Value], inner: Argv) -> Argv:
    """Build the command that runs `script` with each value in `rd_NAME`, and with `inner` as its arguments."""
    taken = ""
    for name, value in values.items():
        expansion = "${1#*=}" if value.attached else "${1}"
        taken += f"rd_{name}={expansion}; shift; "
    # On some node a word may expand to no field or to several. The remaining arguments must then not be run.
    guard = '[ "$1" = -- ] || exit 2; shift; '
    return [
        "/bin/sh",
        "-c",
        taken + guard + script,
        "sh",
        *(each.word for each in values.values()),
        "--",
        *inner,
    ]


def each_rank(settings: str) -> str:
    """Return shell text that runs its arguments `rd_count` times. `settings` may use the local rank, `rd_at`."""
    return (
        f'rd_at=0; while [ $rd_at -lt "$rd_count" ] && [ $rd_at -lt {MOST_RANKS} ]; '
        f'do {settings} "$@" & rd_at=$((rd_at + 1)); done; wait'
    )


def as_integer(name: str, otherwise: str) -> str:
    """Return shell text that makes `rd_NAME` safe for arithmetic, where a leading zero would mean octal."""
    return (
        f'if [ "$rd_{name}" -ge 0 ] 2>/dev/null; then rd_{name}=${{rd_{name}#"${{rd_{name}%%[1-9]*}}"}}; '
        f"rd_{name}=${{rd_{name}:-0}}; else rd_{name}={otherwise}; fi; "
    )


def exports(settings: Mapping[str, str]) -> str:
    """Return shell text that exports these variables."""
    return "".join(f"export {name}={shlex.quote(value)}; " for name, value in without_secrets(settings).items())


def without_secrets(settings: Mapping[str, str]) -> dict[str, str]:
    """Return the settings with secret values masked, so that they can be among a process's arguments."""
    return {name: MASK if is_secret(name) else str(value) for name, value in settings.items()}


def is_name(name: str) -> bool:
    """Return whether a shell accepts this as a variable's name."""
    return name.isidentifier() and name.isascii()


def login(host: str, options: Sequence[str]) -> Login:
    return Login(host.rpartition("@")[2], ("ssh", "-nT", *QUIET_SSH, *frozen(options), "--", host))


class Node(NamedTuple):
    setup: str
    """Shell text that runs first on the node."""
    login: Login | None
    """How to log in to the node, or None for this host."""


def fan_out(nodes: Sequence[Node], carried: Iterable[str], remote: str, script: str, inner: Argv) -> Argv:
    """Build the command that runs each node's set-up there, and then `script` with `inner` as its arguments.

    Behind ssh, `remote` runs first. It may call `rd_carry` to give the `carried` variables the values that they have
    here. The logins must differ only in their host.

    Everything is sent to `/bin/sh` on ssh's standard input, because the login shell may be tcsh and a value may be
    secret.
    """
    ssh = next((node.login.ssh[2:-1] for node in nodes if node.login), ())
    puts = "".join(f'[ "${{{name}+set}}" ] && rd_put {name} "${name}"; ' for name in carried if is_name(name))
    text = (
        f"{_PUT}rd_carried=$({puts}:); rd_remote=$1; rd_body=$2; shift 2; "
        'while [ $# -gt 0 ]; do if [ "$1" ]; then '
        "printf '%s\\n' '{ rd_carry() { :' \"$rd_carried\" '}' "
        '"$rd_remote" "$2" "$rd_body" "} </dev/null" | '
        # Each ssh writes in pieces of any size, which would interleave with the other hosts' lines.
        f"{shlex.join(['ssh', '-T', *ssh])} \"$1\" /bin/sh | command -p grep -a --line-buffered '' & "
        'else eval "$2 $rd_body" & fi; shift 2; done; wait'
    )
    body = f"set -- {shlex.join(frozen(inner))}; {script}"
    places = [word for node in nodes for word in (node.login.ssh[-1] if node.login else "", node.setup)]
    return ["/bin/sh", "-c", text, "sh", remote, body, *places]
