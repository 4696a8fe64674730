"""Learns from the installed `srun`, `sbatch` or `salloc` the options that a site's plugins or a new release add."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from rankdoctor.launch.grammar import Grammar, Option
from rankdoctor.launch.launcher import ANYTHING, LaunchPoint, Omission, run_with_env
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.words import Argv, name_of

_MOST_TRIED = 4
_ENTRY = re.compile(r"(?m)^ {2,6}(?:-\w, )?(--[\w-]+)(\[?=)?(.*(?:\n {8,}[^\s-].*)*)")
# Nothing but its name and its help text says what a plugin's option does.
_CHANGES_SOFTWARE = re.compile(r"contain|image|mount|squashfs|uenv|\bview|software|environment(?! var)|module", re.I)
_LEAVES_TRACES = re.compile(r"save|write|output|\blog|report|profil|trace|mail|dump|record", re.I)


class Learnt(NamedTuple):
    table: Grammar
    accepted: Sequence[str] = ()
    rejected: Sequence[str] = ()
    """The options at which the program itself stops."""
    omissions: Sequence[Omission] = ()
    """The accepted options that may give the ranks other files or software than a model of the launcher has."""


def learn_options(point: LaunchPoint, program: str, table: Grammar, unknown: Sequence[str]) -> Learnt:
    """Return the table with those of the `unknown` options that the program's `--help` lists."""
    known = {name for option in table.options for name in option.names.split()}
    wanted = [str(name) for name in dict.fromkeys(unknown) if name.startswith("--") and name not in known]
    wanted = [name for name in wanted if UNKNOWN not in name]
    if not wanted:
        return Learnt(table)
    [help_text] = _ask(point, program, [[str(program), "--help"]])
    entries = {name: (mark, text) for name, mark, text in _ENTRY.findall(help_text)}
    accepted = [name for name in wanted if name in entries]
    options, omissions = [], []
    for name in accepted:
        mark, text = entries[name]
        values: int | Literal["attached"] = "attached" if mark == "[=" else len(mark)
        changes_software = _CHANGES_SOFTWARE.search(name + text)
        is_dropped = _LEAVES_TRACES.search(name if changes_software else name + text)
        options.append(Option(name, values, "drop" if is_dropped else "keep"))
        if changes_software:
            omissions.append(Omission(f"`{name_of(program)} {name}`", ANYTHING))
    # `--help` leaves out some valid options. The second `--usage` acts if the option takes the first as its value.
    unlisted = [name for name in wanted if entries and name not in entries][:_MOST_TRIED]
    trials = [["/bin/sh", "-c", '"$@" 2>&1; :', "sh", str(program), name, "--usage", "--usage"] for name in unlisted]
    answers = zip(unlisted, _ask(point, program, trials), strict=True)
    rejected = [name for name, said in answers if re.search("unrecognized option|is ambiguous", said)]
    return Learnt(replace(table, options=(*table.options, *options)), accepted, rejected, omissions)


def _ask(point: LaunchPoint, program: str, queries: list[Argv]) -> list[str]:
    queries = [run_with_env((), query, LC_ALL="C") for query in queries]
    launcher_env = point.resolver.launcher_env(point.path, program, (), queries) if queries else None
    return [launcher_env.outputs.get(" ".join(query), "") if launcher_env else "" for query in queries]
