"""Splits a Slurm command that would queue into the `salloc` that holds its nodes, and what then runs in them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rankdoctor.launch.grammar import UsageError, grammar
from rankdoctor.text.words import Argv, name_of

_STEP_OPTIONS = re.compile(
    "--(accel-bind|auto-resume|bcast.*|chdir|compress|(no-)?container-.*|cpu-bind|disable-status|(task-)?(epi|pro)log"
    "|error|exact|export|ignore-signals|input|kill-on-bad-exit|label|mpi|msg-timeout|open-mode|output|overlap"
    "|preserve-env|propagate|pty|quiet|quit-on-interrupt|send-libs|slurmd-debug|threads|treewidth|unbuffered|verbose"
    "|wait|wait-for-children|whole)"
)
_JOB_OPTIONS = ("--constraint", "--dependency", "--exclusive", "--immediate")
"""These have another meaning for a step. With `--exclusive`, each task would get only one CPU of a whole node."""
_OTHER_JOB_OPTIONS = ("--clusters", "--jobid")


class Split(NamedTuple):
    salloc: Argv
    """The `salloc` command line, without the command that it is to run."""
    env: dict[str, str]
    """The environment to run `salloc` in."""
    command: Argv
    """The command to check and launch inside the allocation."""
    is_step: bool
    """Whether `command` is the srun that would have made the allocation. It must then go through `as_step`."""


def split(command: Argv, env: Mapping[str, str]) -> Split | None:
    """Split the command. Return None if it takes no allocation, or if salloc might get a different one."""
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
    if options.unknown or not options.rest or options.has(*_OTHER_JOB_OPTIONS) or "SLURM_CLUSTERS" in env:
        return None
    named = [] if options.has("--job-name") else [f"--job-name={env.get('SLURM_JOB_NAME') or name_of(options.rest[0])}"]
    if name == "salloc":
        if options.has("--chdir"):
            return None
        return Split([command[at], *named, *options.own], dict(env), [*command[:at], *options.rest], False)
    if table.refused_twins(dict(env)) or "SLURM_EXCLUSIVE" in env:
        return None
    # salloc does not read srun's variables, so they become options.
    twins = [
        f"{option.name}={env[twin]}" if option.values else option.name
        for option in table.options
        for twin in option.twins.split()
        if env.get(twin) and not options.has(option.name) and not _STEP_OPTIONS.fullmatch(option.name)
    ]
    own = [word for each in options.given if not _STEP_OPTIONS.fullmatch(each.option.name) for word in each.words]
    salloc = [command[at].removesuffix("srun") + "salloc", "--wait-all-nodes=1", *named, *twins, *own]
    return Split(salloc, {k: v for k, v in env.items() if not k.startswith("SALLOC_")}, command, True)


def as_step(command: Argv) -> Argv:
    """Adapt the `srun` of a `split`, or a fixed version of it, to run inside the allocation."""
    at = _launcher_at(command)
    if name_of(command[at]) != "srun":
        return command
    options = grammar("srun").read(command[at + 1 :])
    return (
        [*command[: at + 1], *options.without(*_JOB_OPTIONS), *options.rest] if options.has(*_JOB_OPTIONS) else command
    )


def _launcher_at(command: Argv) -> int:
    """Return the position of the launcher, after any `env NAME=VALUE...`."""
    if name_of(command[0]) != "env":
        return 0
    return next((at for at, word in enumerate(command[1:], 1) if not re.match(r"\w+=", word)), len(command))
