"""The shell takes a line for another command than the one that was meant, or for none.

You will have seen one of:

    job.sh: line 9: 2D_DATA=/data: command not found
    job.sh: line 12: export: `./solver': not a valid identifier
    job.sh: line 15: [: missing `]'

| Written | What the shell does |
|---|---|
| `2D_DATA=/data`, `data-dir=/data`, `$DATA=/data` | runs the word as a command, since that is no variable's name |
| `FLAGS=-O2 -g` | runs `-g` as a command |
| `export THREADS=4 srun ./solver` | exports, and starts nothing |
| `SBATCH --nodes=2` | runs `SBATCH`, and `sbatch` reads no directive from there on |
| Text between three quotes, as in Python | runs the text as a command |
| `[$N -gt 1 ]`, `[ $N -gt 1]` | finds no test, since a bracket needs spaces around it |
| `[ $A==1 ]` | tests only that the word is not empty, which is always true |
| `[ $N > 0 ]` | writes a file named `0` |
| `mv job-%j.out logs` | looks for a file with `%j` in its name |
| `pyhton`, `exprot`, or a comment without its `#` | finds no such command |
| A backslash at the end of a command's last line | gives it the next command as further arguments |

Each is a warning, because the script continues unless it has `set -e`.
"""

# ruff: noqa: E501 (one form a line)

import re
from collections.abc import Iterator
from functools import cache

from rankdoctor.analysis.job_files.text import commands, is_template, readings
from rankdoctor.analysis.job_files.unassigned import names_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.launch.discovery import starts_ranks
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Finding, Fix
from rankdoctor.shell.interpret.launch_lines import may_be_program
from rankdoctor.shell.interpret.results import Command
from rankdoctor.text.source import Span
from rankdoctor.text.traced import extent
from rankdoctor.text.wording import brief

STAGE = Stage.REACH
READS = "files"
EXPLAINS = ("missing-program",)

# For the text of a command: what is wrong with it, and the fix.
_FORMS = [
    (r"(\d\w*|\w+[.-][\w.-]*)=.*", "is run as a command, since `{}` is no variable's name", "use letters, digits and `_`, and no digit first"),
    (r"(?:export +)?\$\{?(\w+)\}?=.*", "expands `{}`, and does not assign it", "leave the `$` out"),
    (r"export +(\d\w*|\w+[.-][\w.-]*)=.*", "is rejected, since `{}` is no variable's name", "use letters, digits and `_`, and no digit first"),
    (r"""(?:export +)?\w+=[^\s"'`()\\]+ +(--?[A-Za-z][\w-]*).*""", "ends the value at the space, in front of `{}`", "put the value in quotes"),
    (r"!?(SBATCH|PBS|BSUB) +-.*", "is a command, and not a directive for the scheduler", "start the line with `#{}`"),
    (r"(\"{3}|'{3}).*\s.*", "is run as a command, since {} starts no comment in a shell", "start each line of it with `#`"),
    (r"""(\[\[?)["$!-].*""", "is no test, since there is no space after `{}`", "put a space there"),
    (r"\[ .*[^\s\\](\])", "is rejected, since there is no space before `{}`", "put a space there"),
    (r"""\[ +"?\$[\w{}]+"?([!=]?=)[^\s=]+ +\]""", "is always true, since there are no spaces around `{}`", "put spaces there"),
    (r"(?:cp|mv|rm|cat|tee|tail|mkdir|touch|ln) [^'$`]*(%[jxAa])(?![0-9A-Za-z]).*", "keeps `{}` as it is, since only Slurm's own options expand it", "use a variable, such as `$SLURM_JOB_ID`"),
    (r"(?:python3? -m )?pip3? install (?:--[\w-]+ )*(?<!--requirement )(?<!--constraint )([\w./-]*requirements[\w-]*\.txt)", "takes `{}` for the name of a package", "put `-r` in front of it"),
    (r"(?:python3? -m )?pip3? install (?:\S+ )*?(?<!-C )(?<!-settings )([A-Za-z][\w-]*=\d[\w.]*)(?: .*)?", "is rejected, since `{}` needs `==`", "write `==`"),
    (r"\[ +[^\s\\]+ +([<>]) *\d+ +\]", "redirects with `{}`, and does not compare", "write `-gt` or `-lt`"),
    (r"(https?)://\S+", "is run as a command", "put `wget` in front of it, or start the line with `#`"),
]  # fmt: skip
_WRONG = [(re.compile(pattern, re.S), what, fix) for pattern, what, fix in _FORMS]
_USUAL_COMMANDS = ("python", "python3", "export", "local", "source", "module", "conda", "echo", "mkdir", "srun", "mpirun", "mpiexec", "torchrun", "accelerate", "deepspeed", "singularity", "apptainer")  # fmt: skip
_PROSE = re.compile(r"[A-Za-z]+(?: [a-z]+){0,3}: \w.*|[A-Z][a-z]+ (?:[a-z]+ ){2,}[a-z]+[.:]?")
_STARTS_STATEMENT = re.compile(
    r"\\\r?\n((?:echo|export|cd|module|source|conda|mkdir|rm|cp|mv|wait|sleep|exit|python3?|srun|mpirun|torchrun)\b(?![-./=]))"
)


def judge(context: JobContext) -> Iterator[Outcome]:
    for command in (each for each in commands(context) if each.words[0] != "echo"):
        finding = _wrong_form(context, command) or _exported_launch(command) or _swallowed_command(command)
        finding = finding or _misspelt_command(command) or _prose(command)
        if finding and not is_template(context, command.span):
            yield finding


def _finding(span: Span, title: str, fix: Fix) -> Finding:
    return build_finding("job-file", "warning", title, fixes=[fix], at=span)


def _wrong_form(context: JobContext, command: Command) -> Finding | None:
    text = command.span.text
    for pattern, what, fix in _WRONG:
        found = pattern.fullmatch(text)
        if found and not _exports_by_name(context, command, found[1]):
            return _finding(command.span, f"`{brief(text, 40)}` {what.format(found[1])}", Fix(fix.format(found[1])))
    return None


def _exports_by_name(context: JobContext, command: Command, variable: str) -> bool:
    """Tell whether the command is `export $NAME=value`, where the script may have put a variable's name in NAME."""
    if not re.match(r"export +\$", command.span.text):
        return False
    values = [each.value for reading in readings(context) for each in reading.settings if each.name == variable]
    holds_name = all(value.replace(UNKNOWN, "x").isidentifier() for value in values)
    return variable.islower() or (holds_name and not names_of(context).is_never_assigned(variable))


def _prose(command: Command) -> Finding | None:
    name, span = command.words[0], command.span
    if not _PROSE.fullmatch(span.text) or not may_be_program(command.words) or _is_defined(name, span):
        return None
    title = f"`{brief(span.text, 40)}` is run as a command, and seems to be a comment"
    return _finding(span, title, Fix("start the line with `#`", edits=(span._replace(end=span.start).edit("# "),)))


def _is_defined(name: str, span: Span) -> bool:
    return bool(re.search(rf"\b{re.escape(name)} *\(\)|(function|alias) +{re.escape(name)}\b", span.source.text))


def _misspelt_command(command: Command) -> Finding | None:
    name = command.words[0]
    # Only in the middle is one more letter a slip: `ipython` and `python2` are programs.
    plain = str(name)
    shorter = (plain[:at] + plain[at + 1 :] for at in range(1, len(plain) - 1) if len(plain) > 5)
    meant = _misspellings().get(name) or next((each for each in shorter if each in _USUAL_COMMANDS), None)
    if not meant or _is_defined(name, command.span):
        return None
    fix = Fix(f"write `{meant}`", edits=replaced(name, meant))
    return _finding(command.span, f"`{name}` seems to be a misspelling of `{meant}`", fix)


@cache
def _misspellings() -> dict[str, str]:
    """Return the usual commands by each spelling that swaps two letters, or drops or doubles one."""
    spellings: dict[str, str] = {}
    for name in _USUAL_COMMANDS:
        for at in range(len(name)):
            swapped = name[:at] + name[at + 1 : at + 2] + name[at] + name[at + 2 :]
            doubled, dropped = name[: at + 1] + name[at:], name[:at] + name[at + 1 :]
            spellings |= dict.fromkeys([swapped, doubled] + ([dropped] if len(name) > 5 else []), name)
    return {wrong: name for wrong, name in spellings.items() if wrong not in _USUAL_COMMANDS}


def _exported_launch(command: Command) -> Finding | None:
    if command.words[0] != "export":
        return None
    program = next((each for each in command.words[2:] if "=" not in each and starts_ranks(each)), None)
    if not program or not (span := extent(program)):
        return None
    title = f"`export` takes `{program}` for a variable's name, and does not run it"
    return _finding(span, title, Fix("leave `export` out, or start a new line there"))


def _swallowed_command(command: Command) -> Finding | None:
    """Report a command that starts at the margin below a script's indented options, and is joined to them."""
    text = command.span.text
    found = _STARTS_STATEMENT.search(text)
    if not found or not re.search(r"\.py\s[^|;&]*\n[ \t]+-[^\n]*$", text[: found.start()]):
        return None
    if text[: found.start()].split()[-1] == "--" or re.search(r"-(-exec|-cmd|-command|c)\s*$", text[: found.start()]):
        return None
    backslash = Span(command.span.source, command.span.start + found.start(), command.span.start + found.start() + 1)
    title = f"the backslash makes the next line's `{found[1]}` an argument of this command"
    return _finding(backslash, title, Fix("remove the backslash", edits=(backslash.edit(""),)))
