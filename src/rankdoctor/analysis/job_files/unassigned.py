"""The variables that a script expands and does not assign, and what the script shows about each."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property

from rankdoctor.analysis.job_files.text import model_of, readings
from rankdoctor.engine.context import JobContext
from rankdoctor.shell.interpret.results import Reading
from rankdoctor.text.source import Span
from rankdoctor.text.traced import is_known

_FROM_PLATFORM = re.compile(
    r"(SLURMD?|SBATCH|PBS|LSB|LSF|SGE|COBALT|FLUX|PJM|OAR|OMPI|PMIX?|PALS|I_MPI|PET|ARNOLD|MLP|SM|AZ|AZUREML|CUDA|NCCL|"
    r"LMOD|CONDA|BASH|XDG|LC|VC|LWS|EBROOT\w*|SKYPILOT)(_\w+)?|\w*(RANK|WORLD_SIZE|HOME|ROOT)|MASTER_(ADDR|PORT)|"
    r"(\w*(LIBRARY|INCLUDE|PREFIX|CONFIG)_|PYTHON|MAN|MODULE|CLASS|C)?PATH|LD_PRELOAD|(?i:(https?|no)_proxy)|"
    r"NSLOTS|NHOSTS|NCPUS|JOB_(ID|NAME|COMPLETION_INDEX)|USER(NAME)?|LOGNAME|HOST(NAME)?|(OLD)?PWD|TE?MP(DIR)?|SHELL|"
    r"IFS|PS4|(OMP|ROCM|HIP|HSA|CRAY|PE|MPICH|UCX|FI)_\w+|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|"
    r"S?RANDOM|SECONDS|LINENO|E?UID|PPID|OPT(ARG|IND)|REPLY|PIPESTATUS|FUNCNAME|LANG|TERM|DISPLAY|(OS|HOST|MACH)TYPE|"
    r"\w*(SCRATCH|WORK|PROJECT|STORE)"
)
"""The variables that a shell, a scheduler, a launcher or a site commonly provides."""
_FROM_SITE = re.compile(
    r"(?:^|_)(DIR|PATH|BIN|LIBS?|INC\w*|PREFIX|TOKEN|KEY|SECRET|VERSION|ACCOUNT|ENV|CC|CXX|FC)$|FLAGS|^MPI"
)
_STANDARD_SETUP = re.compile(r"activate|conda|bashrc|/etc/profile|/init/|(set|mpi)vars\.sh|setup-env\.sh")
_ASSIGNS = (
    r"(?<![\w$-]){0}(\[.*\])?\s*[-+*/]?=|\(\(.*\b{0}(\+\+|--)|"
    r"\b(read|for|select|getopts|mapfile|readarray|printf|export|local|declare|typeset|let)\s[^;\n]*(?<![\w${{]){0}\b"
)
"""This matches whatever may assign a name, including text that the interpreter does not follow."""
_COMMON_WORDS = {"DIR", "PATH", "NAME", "FILE", "NUM", "SIZE", "ID", "PER", "dir", "path", "name", "file", "num", ""}
_COMMENT = re.compile(r"(?m)(^[ \t]*#(?!SBATCH)|[ \t]#[ \t]).*")


class Names:
    """The names in one script."""

    def __init__(self, text: str, readings: list[Reading]) -> None:
        self._text, self._readings = text, readings

    @cached_property
    def _code(self) -> str:
        return _COMMENT.sub("", self._text)

    @cached_property
    def _assigned(self) -> dict[str, str]:
        looped = dict.fromkeys(re.findall(r"for +(\w+) +in\b", self._code), "")
        arrays = dict.fromkeys(re.findall(r"\b(\w+)=\(", self._code) if "=(" in self._code else (), "")
        return looped | arrays | {str(each.name): each.value for reading in self._readings for each in reading.settings}

    @cached_property
    def _unused(self) -> dict[str, str]:
        used = {*re.findall(r"\$\{?[#!]?(\w+)", self._code)}
        used.update(
            name
            for body in re.findall(r"\(\(.*", self._code) + re.findall(r"let .*", self._code)
            for name in re.findall(r"\w+", body)
        )
        return {name: value for name, value in self._assigned.items() if name not in used}

    @cached_property
    def sources_settings(self) -> bool:
        """Return whether the script reads a file of its own that may assign anything."""
        commands = (each for reading in self._readings for each in reading.commands.values())
        return any(
            each.words[0] in ("source", ".", "eval") and not _STANDARD_SETUP.search(each.span.text) for each in commands
        )

    def expansions(self) -> Iterator[tuple[Span, str]]:
        """Yield each plain `$NAME` that is expanded before anything in the file has set the name."""
        for reading in self._readings:
            for span, each in reading.expansions.items():
                if not each.given and not each.operator and each.name.isidentifier() and is_known(each.name):
                    yield span, each.name

    def is_expected_from_outside(self, name: str) -> bool:
        """Return whether a platform provides the name, or the script tests it or gives it a default."""
        compared = r"""(?![}"]* +-(eq|ne|[lg][te])\b)"""
        guarded = rf"\{{{name}:?[-=?+]|(\[|\btest|\bcase)\s[^\]\n]*\$\{{?{name}\b{compared}"
        return bool((_FROM_PLATFORM.fullmatch(name) and name not in self._assigned) or re.search(guarded, self._code))

    def is_never_assigned(self, name: str) -> bool:
        """Return whether the name occurs only in expansions, so that not even `read` or `for` sets it."""
        return name not in self._assigned and not re.search(_ASSIGNS.format(name), self._code)

    def is_assigned_above(self, name: str, span: Span) -> bool:
        return name in self._assigned and bool(re.search(rf"\b{name}=|\bfor +{name} ", self._text[: span.start]))

    def is_used(self, name: str) -> bool:
        """Return whether the script expands an assigned name, or exports it."""
        return name not in self._unused or bool(re.search(rf"\b(export\b.*\b{name}\b|set -a)", self._code))

    def is_only_named(self, name: str) -> bool:
        """Return whether the script assigns the name, and neither expands it nor passes it on to a program."""
        is_distinct = (
            (name.isupper() or "_" in name) and name in self._assigned and self._unused.get(name, name) != name
        )
        return is_distinct and not re.search(rf"(\bexport|\bset -a|env\w*|\s-[xeu])\b.*\b{name}\b", self._code)

    def is_documented(self, name: str) -> bool:
        """Return whether a comment mentions the name, other than as an assignment that is commented out."""
        comments = (each[0] for each in _COMMENT.finditer(self._text))
        disabled = rf"[\s#]*(export +)?{name}=\S*\s*"
        return any(re.search(rf"\b{name}\b", each) and not re.fullmatch(disabled, each) for each in comments)

    def inputs(self) -> set[str]:
        """Return the names that the script can have only from its caller."""
        names = {name for _, name in self.expansions()}
        return {name for name in names if not _FROM_PLATFORM.fullmatch(name) and self.is_never_assigned(name)}

    def related(self, name: str, span: Span) -> str | None:
        """Return an assigned name that this one may have been renamed to or from, or None if a site may provide it.

        That is a name which is never used and shares a word with this one, or else one that has this one as a part.
        """
        words = set(name.split("_")) - _COMMON_WORDS
        orphans = (each for each in sorted(self._unused) if words & set(each.split("_")) and self._is_private(each))
        is_directory = self._text.startswith(("/", '"/'), span.end) and not self._text.endswith("/", 0, span.start)
        if orphan := next(orphans, None):
            return orphan
        if _FROM_SITE.search(name) or (is_directory and not (name.islower() and "_" in name)):
            return None
        return next((each for each in sorted(self._assigned) if f"_{name}_" in f"_{each}_"), None)

    def with_suffix(self, name: str, span: Span) -> str | None:
        """Return the assigned name that this one starts with, if the rest seems to be text that needs braces."""
        for each in sorted(self._assigned, key=len, reverse=True) if "{" not in span.text else ():
            rest = name.removeprefix(each)
            if name.startswith(each) and (rest == "_" or (each.isupper() and re.fullmatch(r"_[a-z0-9_]+", rest))):
                return each
        return None

    def misassigned(self) -> Iterator[tuple[str, str]]:
        """Yield each name that is assigned and never used, with the used name that it is one slip away from."""
        used = sorted({*re.findall(r"\$\{?([A-Za-z_]\w*)", self._code)})
        for name in self._unused:
            slips = (each for each in used if 0 <= len(each) - len(name) < 2 < len(each) and _is_slip(name, each))
            meant = next(slips, None)
            # A name that nothing else provides is reported where it is used.
            is_provided = meant and (meant in self._assigned or self.is_expected_from_outside(meant))
            if meant and is_provided and self._is_private(name):
                yield name, meant

    def similar(self, name: str) -> str | None:
        """Return the assigned name that this one probably misspells. One that is never used need be less alike."""
        unused = {each.upper(): each for each in sorted(self._unused) if len(each) > 2}
        if close := get_close_matches(name.upper(), unused, 1, 0.9 if self.sources_settings else 0.8):
            return unused[close[0]]
        # Scripts often copy an input, such as SIZE, into a name of their own that differs only in case.
        return next(iter(get_close_matches(name, sorted(self._assigned), 1, 0.92)), None)

    def unused_like(self, pattern: str) -> str | None:
        """Return the only name that is assigned such a value, and is neither used nor exported."""
        fitting = [
            name
            for name, value in self._unused.items()
            if re.fullmatch(pattern, value, re.S) and self._is_private(name)
        ]
        return fitting[0] if len(fitting) == 1 else None

    def _is_private(self, name: str) -> bool:
        """Return whether the name is assigned on a line of its own, and neither the shell nor a program reads it."""
        is_alone = re.search(rf"""(?m)^\s*{name}=("[^"]*"|'[^']*'|\S*)[ \t]*$(?<!\\)""", self._code)
        is_read = _FROM_PLATFORM.fullmatch(name) or re.search(rf"\b(export\b.*\b{name}\b|set -a)", self._code)
        return bool(is_alone) and not is_read

    def later_assignment(self, name: str, span: Span) -> Span | None:
        """Return the name's first assignment, if it is below this expansion and does not build on the old value."""
        found = re.search(rf"(?m)^(?:export +)?{name}=(.*)", self._text)
        if not found or found.start() < span.end or re.search(rf"\b{name}\b", found[1]):
            return None
        above = _COMMENT.sub("", self._text[: found.start()])
        return None if re.search(_ASSIGNS.format(name), above) else Span(span.source, *found.span())


def _is_slip(name: str, meant: str) -> bool:
    """Return whether the name lacks one letter of the other, or has two of its letters swapped."""
    if not {*name} <= {*meant}:
        return False
    if len(name) == len(meant):
        return any(
            name == meant[:at] + meant[at + 1] + meant[at] + meant[at + 2 :] != meant for at in range(len(meant) - 1)
        )
    # A plural, a count such as NGPUS, and a number make other names on purpose.
    dropped = (meant[at] for at in range(len(meant)) if name == meant[:at] + meant[at + 1 :])
    return len(name) + 1 == len(meant) and any(each.isalpha() and each not in "SsNn" for each in dropped)


def names_of(context: JobContext) -> Names:
    """Return the names in the job file."""
    return context.cached(_names)


def _names(context: JobContext) -> Names:
    return Names(model_of(context).workload.source.text, readings(context))
