"""A job's request, as a command that has Slurm test it and queue nothing."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rankdoctor.launch.grammar import Given, grammar
from rankdoctor.launch.launcher import LaunchPoint, run_with_env
from rankdoctor.model.admission import Admission
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.words import Argv, name_of

Values = Mapping[str, str | None]

# These hide the answer, read or write files, may hold credentials, or name jobs that do not exist yet.
_LEFT_OUT = (
    *("--wrap", "--wait", "--quiet", "--verbose", "--parsable", "--export", "--export-file", "--get-user-env"),
    *("--input", "--bb", "--bbf", "--dependency", "--ignore-pbs"),
)
_LABELS = ("--job-name", "--comment", "--mail-user", "--output", "--error")
_UNTESTABLE = ("--clusters", "--help", "--usage", "--version", "--autocomplete", "--test-only", "--external")
_ON_INPUT = 'script=$1; shift; printf %s "$script" | "$@"'


class Submission(NamedTuple):
    """The options of each component of a job, by their long names.

    The script's options stay apart from the command line's, since only Slurm knows which of them displace each other.
    """

    program: str
    """The `sbatch` or `srun` that makes the trial. Sites treat batch jobs and interactive jobs differently."""
    in_script: tuple[Values, ...]
    in_command: tuple[Values, ...]
    unset: tuple[str, ...]
    """The variables that must not reach the trial."""
    options: Values
    """The options that take effect for the first component."""
    user: str

    @property
    def trial_name(self) -> str:
        return f"{name_of(self.program)} --test-only"

    @property
    def is_heterogeneous(self) -> bool:
        return len(self.in_script) > 1 or len(self.in_command) > 1

    def trial(self) -> Argv:
        """Build the trial's command. Its script is empty, so not even a faulty wrapper can start the user's code."""
        words = [word for part in self.in_command for word in (":", *_words(part))][1:]
        command = [self.program, "--test-only", *words]
        if name_of(self.program) != "sbatch":
            return run_with_env(self.unset, [*command, "/bin/true"])
        parts = ("".join(f"#SBATCH {_escaped(word)}\n" for word in _words(part)) for part in self.in_script)
        script = "#!/bin/bash\n" + "#SBATCH hetjob\n".join(parts) + "true\n"
        return run_with_env(self.unset, ["/bin/sh", "-c", _ON_INPUT, "sh", script, *command])

    def changed(self, option: str, value: str) -> "Submission":
        """Return the submission with another value for one option."""
        first, *others = self.in_command
        return self._replace(in_command=({**first, option: value}, *others), options={**self.options, option: value})


def build_submission(
    program: str,
    in_script: Sequence[Sequence[Given]],
    in_command: Sequence[Sequence[Given]],
    options: Values,
    env: Mapping[str, str],
) -> Submission | None:
    """Return the submission, or None if the job is for another cluster or a value that matters is not known."""
    script, command = tuple(map(_values, in_script)), tuple(map(_values, in_command))
    is_unknown = any(UNKNOWN in (value or "") for part in (*script, *command) for value in part.values())
    is_unknown |= any(UNKNOWN in (options[name] or "") for name in options if name not in (*_LEFT_OUT, *_LABELS))
    if is_unknown or any(name in options for name in _UNTESTABLE):
        return None
    table = grammar(name_of(program))
    twins = (twin for each in table.options if each.name in _LEFT_OUT for twin in each.twins.split())
    unset = [name for name in twins if name in env]
    if "SLURM_JOB_ID" in env:
        unset += [name for name in env if re.match(r"SLURMD?_(?!CONF|JWT)", name)]
    return Submission(program, script, command, tuple(unset), options, env.get("USER") or env.get("LOGNAME", ""))


def ask_admission(point: LaunchPoint, submission: Submission | None) -> Admission | None:
    """Ask Slurm about a job, unless it is submitted from another job or by many processes at once."""
    if submission is None or any(each.queues or each.convention or each.count(at) != 1 for each, at in point.path):
        return None
    return point.resolver.admission(point.path, submission)


def prevents_probing(admission: Admission | None) -> bool:
    """Tell whether a probing job would never start either. It has a short time limit of its own."""
    never = [each for each in admission.obstacles if each.effect == "never"] if admission else []
    return any(each.excess is None or each.excess[0] != "time" for each in never)


def _values(part: Sequence[Given]) -> Values:
    values = {}
    for given in (each for each in part if each.option.name not in _LEFT_OUT):
        value = str(given.values[-1]) if given.values else None
        if value and given.option.name in _LABELS:
            value = value.replace(UNKNOWN, "x")
        # What looks like an abbreviation may be the whole name of a plugin's option.
        written = "".join(given.words[:1]).partition("=")[0]
        values[written if written.startswith("--") else given.option.name] = value
    return values


def _words(values: Values) -> Argv:
    return [name if value is None else f"{name}={value}" for name, value in values.items()]


def _escaped(word: str) -> str:
    return re.sub(r"""[\s"'#\\]""", r"\\\g<0>", word)
