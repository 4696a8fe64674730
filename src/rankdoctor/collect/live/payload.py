"""Builds the command that starts the probe on a node where rankdoctor is not installed."""

import binascii
import json
import re
import sys
import zlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from msgspec.structs import asdict

from rankdoctor import probe
from rankdoctor.collect.live.messages import LauncherEnvRequest, ViewRequest
from rankdoctor.probe.frames import SH_SAY
from rankdoctor.text.words import Argv

MAX_CODE = 95_000
"""The most bytes of code and plans in one launch. With the rest of the request and the boot script, the probe's
arguments stay under 100 KB. Linux allows 128 KB for one argument, and ssh joins them all into one."""

_ROOT = Path(probe.__file__).parent
_SIGNATURE = re.compile(r"(?<=def )\w+\((?:[^\n]*|\n.*?\n *)\) -> [^\n]*(?=:$)", re.M | re.S)
_ANNOTATION = re.compile(r"""(?: ->|(?<=\w)(?<!lambda):) [\w."]+(\[(?:[^][]|\[(?:[^][]|\[[^][]*\])*\])*\])?"?""")
_TEXT = re.compile(r"""(#.*|"{3}[\s\S]*?"{3}|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*')""")
# A field of a NamedTuple needs its annotation, and is indented only once.
_VARIABLE_ANNOTATION = re.compile(r"(\n\t\t+[\w.]+): [A-Z][^=\n\0]* = ")
_CONTINUED = re.compile(r"([(\[{,])\n\t*")
_OPERATORS = ("=", "==", "!=", "+", "+=", "-", "*", "<", "<=", ">", ">=", "|", "&")
_SPACED = (", ", ": ", *(f" {each} " for each in _OPERATORS), ") ", "] ", "} ", " (", " [", " {")
# A block of one simple statement fits on its header's line.
_SHORT_BLOCK = re.compile(
    r"(\n(\t*)(?:if|elif|else|for|try|except|def|with|while)\b[^\n]*:)\n\2\t([^\n]*[^:\n])(?=\n(?!\2\t))"
)
_IMPORT = re.compile(r"^[ \t]*from (\.+)([\w.]*) import ?(\([^)]*\)|.*)", re.M)

# Runs under any Python 3.6 or later. Modules are compiled only when they are imported.
_IMPORTER = """
import importlib.machinery
class Sources:
    @staticmethod
    def find_spec(name, path=None, target=None):
        key = name.partition(".")[2] if name.partition(".")[0] == "rankdoctor_probe" else None
        for each in () if key is None else ((key + ".__init__").lstrip("."), key):
            if each in sources:
                return importlib.machinery.ModuleSpec(name, Sources, origin=each, is_package=each != key)
    @staticmethod
    def create_module(spec):
        return None
    @staticmethod
    def exec_module(module):
        exec(compile(sources[module.__spec__.origin], module.__spec__.origin, "exec"), vars(module))
sys.meta_path.insert(0, Sources)
from rankdoctor_probe.main import main
"""
_START = (
    "import sys,binascii,json,zlib;"
    "sys.version_info<(3,6) and sys.exit(1);"
    'request,code=(zlib.decompress(binascii.a2b_base64(a)).decode().split("\\0") for a in sys.argv[2:4]);'
    "sources=dict(zip(code[::2],code[1::2]));"
    'exec(sources[""]);'
    "main(sys.argv[1],json.loads(request[0]),sys.argv[4:])"
)
# Tries each Python without the loader's variables, which may be poisoned, and then with them, which it may
# need. The answers go to standard error, a pipe, since Open MPI makes standard output a terminal.
_BOOT = (
    "c=$1; first=$2; last=$3; shift 3; "
    'for p in "$first" /usr/bin/python3 /usr/libexec/platform-python python3 python "$last"; do '
    'command -v "$p" >/dev/null 2>&1 || continue; for u in "LD_PRELOAD LD_LIBRARY_PATH" LD_PRELOAD; do '
    '(unset LD_AUDIT LD_DEBUG $u; LC_ALL=C.UTF-8 exec "$p" -I -S -B -c "$c" $$ "$@") >&2 2>/dev/null && exit 0; '
    'done; done; f=$(command -v "$3"); [ -e "$3" ] && f=$3; '
    '{ printf "%s\\0" "$PWD" "$3" "$f"; command -p cat /proc/$$/environ; } | say bare; exit 0'
)


def probe_command(
    request: ViewRequest | LauncherEnvRequest,
    seconds: float,
    words: Argv,
    modules: Iterable[str],
    travels: bool,
    status_if_stopped: int = 1,
) -> Argv:
    """Return the command that runs the probe for at most `seconds`.

    `words` become the probe's arguments, and `modules` are those that the request needs. With `travels` the command
    carries their code; otherwise the probe is imported from where rankdoctor is installed.
    """
    python = words[0] if words and re.fullmatch(r"(.*/)?python[\d.]*", words[0]) else ""
    installed = f"sys.path.append({str(_ROOT.parent.parent)!a}); from rankdoctor.probe.main import main"
    code = _packed_code(frozenset(modules)) if travels else _pack(f"\0{installed}")
    first = "" if travels else sys.executable
    text = json.dumps({**asdict(request), "seconds": seconds}, default=asdict)
    # The trap makes sh wait while the probe tidies up: Slurm kills what is left of a step once its tasks have ended.
    boot = f"{SH_SAY}trap 'exit {status_if_stopped}' TERM USR1; {_BOOT}"
    return ["/bin/sh", "-c", boot, "sh", _START, first, python, _pack(text), code, *words]


def code_size(modules: Iterable[str]) -> int:
    """Return how many bytes of arguments it takes to send these modules."""
    return len(_packed_code(frozenset(modules)))


def packed_size(value: object) -> int:
    """Return how many bytes of arguments it takes to send `value` in a request."""
    return len(_pack(json.dumps(value)))


@cache
def _packed_code(modules: frozenset[str]) -> str:
    """Return these modules and all that they import, minified and compressed."""
    files = {".".join(path.relative_to(_ROOT).with_suffix("").parts): path for path in _ROOT.rglob("*.py")}
    sources = {"": _IMPORTER}
    wanted = ["main", *modules]
    while wanted:
        parts = wanted.pop().split(".")
        packages = [".".join([*parts[:at], "__init__"]) for at in range(len(parts) + 1)]
        for name in (each for each in (*packages, ".".join(parts)) if each in files and each not in sources):
            sources[name] = _lean(files[name].read_text("utf-8"))
            for dots, module, names in _IMPORT.findall(sources[name]):
                base = [*name.split(".")[: -len(dots)], *filter(None, module.split("."))]
                wanted += [".".join([*base, each]) for each in re.findall(r"\w+", names)] + [".".join(base)]
    return _pack("\0".join(each for pair in sorted(sources.items()) for each in pair))


@cache
def _lean(source: str) -> str:
    """Remove comments, docstrings, annotations and needless spaces: a third of the packed size."""
    source = _SIGNATURE.sub(lambda found: _ANNOTATION.sub("", found[0]), source)
    source = re.sub(r'(?ms)(\A|:\n +)""".*?"""$', r'\1""', source)
    parts = _TEXT.split(source)
    code = _VARIABLE_ANNOTATION.sub(r"\1 = ", "\0".join(parts[::2]).replace("    ", "\t"))
    code = _CONTINUED.sub(r"\1", code)
    for spaced in _SPACED:
        code = code.replace(spaced, spaced.strip())
    parts[::2] = re.sub(r"(?<=\0) +", "", code).split("\0")
    source = "".join(part for part in parts if not part.startswith("#"))
    # What is left of a docstring is needed only where it is the whole body.
    source = re.sub(r'(?m)^(\t*)""\n(?=\1\S)', "", re.sub(r"\n\s*\n", "\n", source))
    return _SHORT_BLOCK.sub(r"\1\3", source)


def _pack(text: str) -> str:
    return binascii.b2a_base64(zlib.compress(text.encode(), 9), newline=False).decode()
