"""A batch job's output goes into a directory that only the job itself creates.

The job fails at once, and leaves no log. Slurm opens the file before the script's first line runs, so the `mkdir`
comes too late.

    #SBATCH --output=logs/%j.out    # before
    mkdir -p logs

    mkdir -p logs && sbatch job.sh  # after

It is a note, because the directory is usually left from an earlier run, and Slurm creates it from 23.02 on. A directory
with the job's id in its name cannot exist yet, so that is a warning. Nothing is reported if the directory exists beside
the script. `check` looks for the real directory.
"""

import posixpath
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import commands, directives_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.neighbours import listing
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Fix

STAGE = Stage.REACH
READS = "files"


def judge(context: JobContext) -> Iterator[Outcome]:
    if not (directives := directives_of(context)):
        return
    values = filter(None, map(directives.value, ("--error", "--output")))
    made = [(word, each) for each in commands(context) if _creates_directories(each.words) for word in each.words[1:]]
    for directory, value in {posixpath.dirname(posixpath.normpath(each)): each for each in values}.items():
        named = directory.replace("%j", UNKNOWN).replace("%x", directives.value("--job-name") or UNKNOWN)
        creator = next((each for word, each in made if _names_directory(word, named)), None)
        if directory.strip("/") and creator and "$" not in directory and listing(directives.source, directory) is None:
            advice = (
                "leave `%j` out of the directory's name"
                if "%j" in directory
                else f"run `mkdir -p {directory}` before `sbatch`"
            )
            yield build_finding(
                "job-file",
                "warning" if "%j" in directory else "note",
                f"the job's output goes into `{directory}`, which the job creates only after Slurm has opened the file",
                [
                    creator.span.evidence("creates the directory"),
                    "where it is missing, Slurm 22.05 fails the job with no log",
                ],
                [Fix(advice)],
                subject=directory,
                at=value,
            )


def _creates_directories(words: list[str]) -> bool:
    return words[0] == "mkdir" or (words[0] == "install" and "-d" in words)


def _names_directory(word: str, directory: str) -> bool:
    """Return whether the word is the directory itself. A subdirectory does not show that the script relies on this."""
    return posixpath.normpath(word) in (directory, f"{UNKNOWN}/{directory}")
