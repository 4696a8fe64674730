"""The commands with which replayed text reports back. `Note` lists what they can say."""

import shlex

from rankdoctor.model.modules import MODULE_VARIABLES
from rankdoctor.probe.frames import SH_SAY

MAX_SOURCED = 65536

_FIND = 'f=$2; [ -f "$f" ] || f=$(IFS=:; for d in $PATH; do [ -f "$d/$2" ] && echo "$d/$2" && break; done); '
_MODULE_SETTINGS = " ".join(f'"{name}=${name}"' for name in MODULE_VARIABLES)
_NOTE = (
    f"{SH_SAY}"
    'tell() { printf "%s\\0\\0\\0%s\\0%s" "$2" "$SHELL" "$__rd_place $PWD" | say "$1"; }; case $1 in '
    'cd) (cd "$2") 2>/dev/null || tell no-folder "$2";; '
    f'source) {_FIND}PATH=/usr/bin:/bin:$PATH; [ -r "$f" ] || {{ tell no-file "$2"; exit 1; }}; '
    'case $f in /*) ;; *) f=$PWD/${f#./};; esac; e=; [ -e "${f%/*}/../pyvenv.cfg" -o -e "${f%/*}/../conda-meta" ] '
    f'&& e=1; {{ printf "%s\\0" "$f" "$(cksum <"$f")" "$e" "$SHELL"; head -c {MAX_SOURCED + 1} "$f"; }} | say source;; '
    'input) tell no-input "$2";; '
    'failed) tell failed "$2"; case $2 in module\\ *|ml\\ *) '
    f'{{ printf "%s\\n" {_MODULE_SETTINGS}; printf "\\0"; }} | say modules;; esac; exit 1;; '
    '*) printf "%s\\0" "$2" "" "" "$SHELL" "" | say "$1"; exit 0;; esac'
)
NOTE_COMMAND = f"/bin/sh -c {shlex.quote(_NOTE)} sh"
"""The command that sends a note. Its arguments are the note's kind and subject."""
SUM_COMMAND = "/bin/sh -c " + shlex.quote(_FIND + '[ -r "$f" ] && command -p cksum <"$f"') + " sh sum"
"""The command that prints the checksum of the file that `source` would find for its argument."""


def checksum_guard(word: str, checksum: str) -> str:
    """Return shell text that exits with a note on any host where the script differs from the one that was read."""
    name = shlex.quote(word)
    return (
        f"__rd_sum=$({SUM_COMMAND} {name}) && __rd_kind=other-script || __rd_kind=no-script; "
        f'[ "$__rd_sum" = {shlex.quote(checksum)} ] || exec {NOTE_COMMAND} $__rd_kind {name}; '
    )
