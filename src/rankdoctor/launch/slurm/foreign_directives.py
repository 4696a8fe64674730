"""The `#BSUB` or `#PBS` lines of a script, which `sbatch` translates into its own options (src/sbatch/xlate.c)."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rankdoctor.launch.grammar import Grammar, Option, UsageError
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import Traced, joined, standing_for

_MOST_OTHER_LINES = 100
# For each prefix, in the order in which `sbatch` looks for them: the options with a value, and those without.
_LETTERS = {
    "#BSUB": ("-cwd -c -e -J -m -M -n -o -q -W", "-x"),
    "#PBS": ("-a -A -c -C -d -e -j -J -k -l -m -M -N -o -p -q -r -S -t -u -v -w -W", "-h -I -V -z"),
}
_EQUIVALENTS = {
    "#BSUB": {"-J": "--job-name", "-o": "--output", "-e": "--error", "-n": "--ntasks", "-x": "--exclusive"},
    "#PBS": {"-N": "--job-name", "-o": "--output", "-e": "--error", "-J": "--array", "-t": "--array"},
}
_RESOURCE = re.compile(r"(?<![a-z])(nodes)=([^,]*)|(select|mpiprocs)=([^:]*)|(naccelerators)=([^,]*)")


class Translation(NamedTuple):
    options: dict[str, str | None]
    """The options that affect a launch. They override the `#SBATCH` lines."""
    refused: str | None = None
    """The first word that `sbatch` does not recognize, which makes it reject the script."""


def translate_directives(text: Traced, own: Mapping[str, str | None]) -> Translation:
    """Translate the script's `#BSUB` lines or, if it has none, its `#PBS` lines. `own` are its `#SBATCH` options."""
    if "--ignore-pbs" in own:
        return Translation({})
    for mark, (valued, bare) in _LETTERS.items():
        if mark in text and (lines := list(_lines(text, mark))):
            options = [*(Option(name, 1) for name in valued.split()), *map(Option, bare.split())]
            words = [word for line in lines for word in split_directive(line)]
            return _read(mark, Grammar(mark, "getopt", tuple(options)), words, own.get("--export"))
    return Translation({})


def _lines(text: Traced, mark: str) -> Iterator[Traced]:
    """Yield the lines that start with `mark`. Unlike `#SBATCH` lines, they count after the first command too."""
    others = 0
    for line in re.finditer(r"(?m)^.*$", text):
        if line[0].startswith(mark):
            yield text.cut(line.start() + len(mark), line.end())
        elif not line[0].startswith("#"):
            others += 1
            if others > _MOST_OTHER_LINES:
                return


def split_directive(line: Traced) -> Iterator[str]:
    """Yield a directive's words without their quotes, each traced to its place."""
    try:
        words = shlex.split(line, comments=True)
    except ValueError:
        words = str(line).split()
    at = 0
    for word in words:
        start = line.find(word, at)
        yield standing_for(word, line) if start < 0 else line.cut(start, at := start + len(word))


def _read(mark: str, table: Grammar, words: list[str], export: str | None) -> Translation:
    try:
        read = table.read(words)
    except UsageError:
        return Translation({}, words[-1])
    options: dict[str, str | None] = {}
    for option, values, _ in read.given:
        value = Traced(values[0] if values else "")
        if name := _EQUIVALENTS[mark].get(option.name):
            # `-n MIN,MAX` asks for the maximum.
            options[name] = value.rpartition(",")[2] if name == "--ntasks" else value
        elif option.name == "-l":
            options |= _resources(value)
        elif option.name == "-v":
            options["--export"] = export = joined(filter(None, (export, value)), ",")
    # `sbatch` accepts long names, which these tables do not list.
    unrecognized = [*(name for name in read.unknown if not name.startswith("--")), *read.rest]
    # An option that takes a value has no effect without one.
    options = {name: value for name, value in options.items() if value or name == "--exclusive"}
    return Translation(options, next(iter(unrecognized), None))


def _resources(listed: Traced) -> Iterator[tuple[str, str]]:
    for found in _RESOURCE.finditer(listed):
        at = found.lastindex or 0
        name, value = found[at - 1], listed.cut(*found.span(at))
        if name == "nodes":
            yield from _nodes(value)
        elif name == "naccelerators":
            yield "--gres", "gpu:" + value
        else:
            yield "--nodes" if name == "select" else "--ntasks-per-node", value


def _nodes(listed: Traced) -> Iterator[tuple[str, str]]:
    """Translate a node list such as `2:ppn=8:gpus=4`. The counts of parts joined by `+` are added up."""
    parts = [listed.cut(*found.span()) for found in re.finditer(r"[^:+]+", listed)]
    counts = [part for part in parts if parse_count(part)]
    nodes = sum(map(int, counts)) or 1
    if counts:
        yield "--nodes", counts[0] if len(counts) == 1 else standing_for(str(nodes), listed)
    if tasks := sum(parse_count(part.removeprefix("ppn=")) or 0 for part in parts if part.startswith("ppn=")):
        yield "--ntasks", standing_for(str(tasks * nodes), listed)
    yield from (("--gpus-per-node", part.partition("=")[2]) for part in parts if part.startswith("gpus="))
