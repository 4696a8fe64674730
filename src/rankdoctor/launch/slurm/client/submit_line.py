"""Reads the options in accounting's `SubmitLine`.

Slurm joins the arguments with spaces and no quotes, so a value with a space in it looks like several arguments. The
job's name and the text of `--wrap` can be put together again, since they are known from elsewhere.
"""

import re

from rankdoctor.launch.grammar import Options, UsageError, grammar
from rankdoctor.model.slurm_job import BatchScript, SlurmJob

MOST_WORDS_IN_A_PATH = 8
_WRAPPED = re.compile(r"#!/bin/sh\n# This script was created by sbatch --wrap\.\n\n(.*)\n", re.S)
_JOINED_SPACE = "\0"


def read_options(program: str, words: list[str]) -> Options:
    """Parse the arguments of `sbatch` or `srun`, up to the first that is no option."""
    try:
        return grammar(program).read(words)
    except UsageError:
        return Options([], [], [], [])


def split_line(line: str, job: SlurmJob, script: BatchScript | None = None) -> list[str]:
    """Return the arguments of a submit line, without the program."""
    known = {r"-J ?|--job-name[= ]": job.name}
    if script and (wrapped := _WRAPPED.fullmatch(script.text)):
        known[r"--wrap[= ]"] = wrapped[1]
    for option, value in known.items():
        line = re.sub(
            rf"(?<= )({option})({re.escape(value)})(?= |$)",
            lambda match: match[1] + match[2].replace(" ", _JOINED_SPACE),
            line,
        )
    # The working directory is often the start of a path.
    if job.directory:
        line = line.replace(job.directory, job.directory.replace(" ", _JOINED_SPACE))
    return [word.replace(_JOINED_SPACE, " ") for word in line.split(" ")[1:]]


def read_submission(job: SlurmJob, script: BatchScript | None = None) -> tuple[Options, list[str]]:
    """Return sbatch's options for the first component, and the later words that may or may not be options too."""
    words = split_line(job.submit_line or "", job, script)
    wrap = next((index for index, word in enumerate(words) if word.partition("=")[0] == "--wrap"), None)
    if wrap is not None and not (script and _WRAPPED.fullmatch(script.text)):
        options = read_options("sbatch", words[:wrap])
        return options._replace(rest=[]), [*options.rest, *words[wrap:]]
    options = read_options("sbatch", words)
    return options, list(options.rest) if wrap is not None or options.has("--comment") else []
