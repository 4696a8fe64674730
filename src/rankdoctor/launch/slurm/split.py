"""Splits a Slurm command that would queue into the `salloc` that holds its nodes, and what then runs in them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rankdoctor.launch.grammar import UsageError, grammar
from rankdoctor.text.words import Argv, name_of

_OF_THE_STEP = re.compile(
    "--(accel-bind|auto-resume|bcast.*|chdir|compress|(no-)?container-.*|cpu-bind|disable-status|(task-)?(epi|pro)log"
    "|error|exact|export|ignore-signals|input|kill-on-bad-exit|label|mpi|msg-timeout|open-mode|output|overlap"
    "|preserve-env|propagate|pty|quiet|quit-on-interrupt|send-libs|slurmd-debug|threads|treewidth|unbuffered|verbose"
    "|wait|wait-for-children|whole)"
)
_OF_THE_JOB = ("--constraint", "--dependency", "--exclusive", "--immediate")
"""These mean something else to a step. With `--exclusive`, its tasks would have one CPU each of a whole node."""
_ELSEWHERE = ("--clusters", "--jobid")


class Split(NamedTuple):
    salloc: Argv
    """Lacks only its command."""
    env: dict[str, str]
    """For `salloc`."""
    command: Argv
    """What to check and launch inside."""
    is_step: bool
    """It is the srun that would have made the allocation, and is launched `as_step`."""


def split(command: Argv, env: Mapping[str, str]) -> Split | None:
    """None where the command takes no allocation, or where salloc might not be given the same one."""
    at = _launcher_at(command)
    name = name_of(command[at]) if at < len(command) else ""
    env = {**env, **dict(word.split("=", 1) for word in command[1:at])}
    if name not in ("srun", "salloc") or ":" in command or "SLURM_JOB_ID" in env or "SLURM_JOBID" in env:
        return None
    table = grammar("srun")
    try:
        options = table.read(command[at + 1 :])
    except UsageError:
        return None
    if options.unknown or not options.rest or options.has(*_ELSEWHERE) or "SLURM_CLUSTERS" in env:
        return None
    named = [] if options.has("--job-name") else [f"--job-name={env.get('SLURM_JOB_NAME') or name_of(options.rest[0])}"]
    if name == "salloc":
        kept = None if options.has("--chdir") else [command[at], *named, *options.own]
        return Split(kept, dict(env), [*command[:at], *options.rest], False) if kept else None
    if table.refused_twins(dict(env)) or "SLURM_EXCLUSIVE" in env:
        return None
    # salloc reads other variables than srun does.
    twins = [
        f"{option.name}={env[twin]}" if option.values else option.name
        for option in table.options
        for twin in option.twins.split()
        if env.get(twin) and not options.has(option.name) and not _OF_THE_STEP.fullmatch(option.name)
    ]
    own = [word for each in options.given if not _OF_THE_STEP.fullmatch(each.option.name) for word in each.words]
    salloc = [command[at].removesuffix("srun") + "salloc", "--wait-all-nodes=1", *named, *twins, *own]
    return Split(salloc, {k: v for k, v in env.items() if not k.startswith("SALLOC_")}, command, True)


def as_step(command: Argv) -> Argv:
    """The `srun` of a `split`, or a corrected one, as it must be in the allocation."""
    at = _launcher_at(command)
    if name_of(command[at]) != "srun":
        return command
    options = grammar("srun").read(command[at + 1 :])
    return [*command[: at + 1], *options.without(*_OF_THE_JOB), *options.rest] if options.has(*_OF_THE_JOB) else command


def _launcher_at(command: Argv) -> int:
    """Past `env NAME=VALUE...`."""
    if name_of(command[0]) != "env":
        return 0
    return next((at for at, word in enumerate(command[1:], 1) if not re.match(r"\w+=", word)), len(command))
