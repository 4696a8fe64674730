"""A batch job's output goes into a folder that only the job itself creates.

The job fails at once, and leaves no log. Slurm opens the file before the script's first line runs, so the `mkdir`
comes too late.

    #SBATCH --output=logs/%j.out    # before
    mkdir -p logs

    mkdir -p logs && sbatch job.sh  # after

It is a warning: the folder may be left from an earlier run, and releases after 22.05 may create it. Nothing is said
if it lies beside the script.
"""

import posixpath
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import commands, directives_of, fault
from rankdoctor.engine.context import Outcome, Scene, Stage
from rankdoctor.jobfiles.neighbours import listing
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Fix

STAGE = Stage.REACH
READS = "files"


def judge(scene: Scene) -> Iterator[Outcome]:
    if not (directives := directives_of(scene)):
        return
    values = filter(None, map(directives.value, ("--error", "--output")))
    made = [(word, each) for each in commands(scene) if _creates_folders(each.words) for word in each.words[1:]]
    for folder, value in {posixpath.dirname(posixpath.normpath(each)): each for each in values}.items():
        named = folder.replace("%j", UNKNOWN).replace("%x", directives.value("--job-name") or UNKNOWN)
        maker = next((each for word, each in made if _makes(word, named)), None)
        if folder.strip("/") and maker and "$" not in folder and listing(directives.source, folder) is None:
            ahead = (
                "leave `%j` out of the folder's name" if "%j" in folder else f"run `mkdir -p {folder}` before `sbatch`"
            )
            yield fault(
                "warning",
                f"the job's output goes into `{folder}`, which the job creates only after Slurm has opened the file",
                value,
                [
                    maker.span.evidence("creates the folder"),
                    "where it is missing, Slurm 22.05 fails the job with no log",
                ],
                [Fix(ahead)],
                subject=folder,
            )


def _creates_folders(words: list[str]) -> bool:
    return words[0] == "mkdir" or (words[0] == "install" and "-d" in words)


def _makes(word: str, folder: str) -> bool:
    """A folder inside it does not show that the script counts on making this one."""
    return posixpath.normpath(word) in (folder, f"{UNKNOWN}/{folder}")
