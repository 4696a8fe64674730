"""Finds the files that hold a job's output. It asks Slurm nothing more, but it looks at the file system.

The controller records the filename patterns, and so does accounting from 24.05. Otherwise they are worked out as
sbatch does: from the command line, then the script's directives, then the default.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from msgspec.structs import replace

from rankdoctor.launch.grammar import Options
from rankdoctor.launch.mpi.hosts import node_set
from rankdoctor.launch.slurm.client.filenames import Match, find_files, symbol_values
from rankdoctor.launch.slurm.client.submit_line import MOST_WORDS_IN_A_PATH, read_options, read_submission, split_line
from rankdoctor.launch.slurm.directives import read_directives
from rankdoctor.model.slurm_job import Attempt, BatchScript, JobFacts, LogFile, SlurmJob, Step

_STREAMS: dict[Literal["stdout", "stderr"], str] = {"stdout": "--output", "stderr": "--error"}
_SHORT_OPTIONS = {"--output": "-o", "--error": "-e"}
_NEWER_SYMBOLS = {"b": "%b", "r": "%r", "S": "%S"}
"""Older releases leave these in the name as they are."""


class _Candidate(NamedTuple):
    pattern: str
    source: Literal["slurm", "submit-line", "script", "default"]


_Candidates = dict[str, list[_Candidate]]
"""The patterns that `--output` and `--error` may have had, the likeliest first."""


def find_logs(facts: JobFacts, job: SlurmJob) -> list[LogFile]:
    """Return the logs of one of `facts.jobs`: those of its batch script, and then those of its steps."""
    found: list[LogFile] = []
    owner = facts.leader or job
    if owner.is_batch:
        candidates = _batch_candidates(owner, facts.script)
        for attempt in _attempts_with_output(owner):
            found += _locate(owner, attempt, "batch", attempt.nodes, candidates)
    for attempt in _attempts_with_output(job):
        steps = [step for step in attempt.steps if step.id[:1].isdecimal() and (step.stdout or step.submit_line)]
        for step in steps:
            found += _locate(job, attempt, step.id, step.nodes, _step_candidates(job, step))
        if not steps and facts.script and attempt.start is not None:
            for candidates in _script_candidates(facts.script):
                found += [log for log in _locate(job, attempt, None, attempt.nodes, candidates) if log.exists]

    by_path: dict[str, LogFile] = {}
    for log in found:
        known = by_path.get(log.path, log)
        by_path[log.path] = replace(
            known,
            streams=tuple(dict.fromkeys(known.streams + log.streams)),
            attempts=tuple(sorted({*known.attempts, *log.attempts})),
        )
    return list(by_path.values())


def _attempts_with_output(job: SlurmJob) -> list[Attempt]:
    return [attempt for attempt in job.attempts if attempt.start is not None] or [job.last]


def _locate(job: SlurmJob, attempt: Attempt, step: str | None, nodes: str, candidates: _Candidates) -> list[LogFile]:
    if not any(candidates.values()):
        return []
    values = symbol_values(job, attempt, step)
    names = node_set(nodes)
    logs = []
    for stream, option in _STREAMS.items():
        readings: list[tuple[_Candidate, list[Match]]] = []
        for candidate in candidates[option] or candidates["--output"]:
            for each in (values, values | _NEWER_SYMBOLS):
                readings.append((candidate, find_files(candidate.pattern, job.directory, each, names)))
        if not readings:
            continue
        candidate, matches = next((reading for reading in readings if reading[1][0].exists), readings[0])
        logs += [
            LogFile(
                path=match.path,
                exists=match.exists,
                streams=(stream,),
                source=candidate.source,
                attempts=() if attempt.start is None else (attempt.number,),
                step=step,
                task=match.task,
                node=match.node,
            )
            for match in matches
        ]
    return [log for log in logs if log.path != "/dev/null"]


def _batch_candidates(job: SlurmJob, script: BatchScript | None) -> _Candidates:
    if job.stdout:
        return _recorded(job.stdout, job.stderr)
    options, doubtful = read_submission(job, script)
    directives = read_directives(script.text).directives if script else []
    candidates: _Candidates = {}
    for option in _STREAMS.values():
        found = _given(options, option)
        written = [each.value for each in directives if each.name == option and each.component == 0 and each.value]
        if not found and written:
            found = [_Candidate(written[-1], "script")]
        if not found and option == "--output":
            found = [_Candidate("slurm-%A_%a.out" if "_" in job.id else "slurm-%j.out", "default")]
        if found and found[0].pattern.lower() == "none":
            found = [found[0]._replace(pattern="/dev/null")]
        candidates[option] = found + _doubtful(doubtful, option)
        if not found:
            candidates[option] += candidates["--output"]
    return candidates


def _recorded(stdout: str | None, stderr: str | None) -> _Candidates:
    patterns = {"--output": stdout, "--error": stderr}
    return {option: [_Candidate(pattern, "slurm")] if pattern else [] for option, pattern in patterns.items()}


def _given(options: Options, option: str) -> list[_Candidate]:
    """Return an option's value, and if it ends the options, the longer paths that a space in it would explain."""
    value = options.value(option)
    if not value:
        return []
    following: Sequence[str] = options.rest if options.given[-1].option.name == option else []
    words = [value, *takewhile(lambda word: not word.startswith("-"), following[:MOST_WORDS_IN_A_PATH])]
    return [_Candidate(" ".join(words[:count]), "submit-line") for count in range(1, len(words) + 1)]


def _doubtful(words: list[str], option: str) -> list[_Candidate]:
    """Return an option's values among words that may instead belong to the text of `--wrap` or to the script.

    Only a pattern with the job's id in it is taken, since a program's own `-o result.txt` is no log.
    """
    pattern = rf"(?:^| )(?:{option}[= ]|{_SHORT_OPTIONS[option]} ?)(\S*%[0-9]*[jJA]\S*)"
    return [_Candidate(value, "submit-line") for value in reversed(re.findall(pattern, " ".join(words)))]


def _step_candidates(job: SlurmJob, step: Step) -> _Candidates:
    if step.stdout or step.stderr:
        candidates = _recorded(step.stdout, step.stderr)
    else:
        words = split_line(step.submit_line or "", job)
        starts = [0, *(index + 1 for index, word in enumerate(words) if word == ":")]
        # Each component of a heterogeneous step inherits these options from the components before it.
        candidates = {option: [] for option in _STREAMS.values()}
        for start in starts[: (job.component or 0) + 1]:
            options = read_options("srun", words[start:])
            candidates = {option: _given(options, option) or found for option, found in candidates.items()}
    return _only_files(candidates)


def _script_candidates(script: BatchScript) -> Iterator[_Candidates]:
    """Yield the patterns that the script's `srun` lines give explicitly."""
    for arguments in re.findall(r"(?m)^[ \t]*srun[ \t](.*)$", script.text.replace("\\\n", "")):
        try:
            options = read_options("srun", shlex.split(arguments, comments=True))
        except ValueError:
            continue
        values = {option: options.value(option) for option in _STREAMS.values()}
        yield _only_files({option: [_Candidate(value, "script")] if value else [] for option, value in values.items()})


def _only_files(candidates: _Candidates) -> _Candidates:
    """Drop the values with which `srun` writes to its own output or to nothing: `all`, `none`, a task's number."""
    return {
        option: found if found and not re.fullmatch(r"(?i)all|none|\d+", found[0].pattern) else []
        for option, found in candidates.items()
    }
