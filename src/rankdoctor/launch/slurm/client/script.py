"""Finds a job's batch script: the controller's copy, else accounting's, else the file as it is now."""

import os
import stat

from rankdoctor.launch.slurm.client import accounting, queue
from rankdoctor.launch.slurm.client.commands import Slurm, Unanswered
from rankdoctor.launch.slurm.client.submit_line import MOST_WORDS_IN_A_PATH, read_options, read_submission
from rankdoctor.model.slurm_job import BatchScript, SlurmJob

_LARGEST_SCRIPT = 4 << 20
"""Slurm's default `max_script_size`."""


def find_script(slurm: Slurm, job: SlurmJob, is_own: bool) -> BatchScript | None:
    """Return the script, or record why it is unknown. A job of `salloc` or `srun` has none."""
    if not job.is_batch:
        return None
    path = _script_path(job)
    with slurm.learning("the batch script as it was submitted"):
        return _ask_for_script(slurm, job, path)
    return _read_file(path, job) if path and is_own else None


def _ask_for_script(slurm: Slurm, job: SlurmJob, path: str | None) -> BatchScript:
    if job.is_in_queue:
        try:
            if text := queue.read_script(slurm, job.raw_id):
                return BatchScript(text, "controller", path)
        except Unanswered as failure:
            if failure.cause == "refused":
                raise
    return BatchScript(accounting.read_script(slurm, job), "accounting", path)


def _script_path(job: SlurmJob) -> str | None:
    """Return the script's path if the file still exists. Slurm does not show where it ends and its arguments begin."""
    words = job.command.split(" ") if job.command else _submitted_command(job)
    counts = range(1, min(len(words), MOST_WORDS_IN_A_PATH) + 1)
    paths = (os.path.join(job.directory, " ".join(words[:count])) for count in counts)
    return next((os.path.normpath(path) for path in paths if os.path.isfile(path)), None)


def _submitted_command(job: SlurmJob) -> list[str]:
    """Return the script and its arguments from the submit line, if that shows where the script is."""
    options, doubtful = read_submission(job)
    changes_directory = options.has("--chdir")
    while options.rest[:1] == [":"]:
        options = read_options("sbatch", list(options.rest[1:]))
    if doubtful or not options.rest or (changes_directory and not os.path.isabs(options.rest[0])):
        return []
    return list(options.rest)


def _read_file(path: str, job: SlurmJob) -> BatchScript | None:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_SCRIPT:
            return None
        with open(path, "rb") as file:
            text = os.fsdecode(file.read())
    except OSError:
        return None
    if not text.startswith("#!"):
        return None
    return BatchScript(text, "file", path, may_have_changed=int(status.st_mtime) > (job.attempts[0].submitted or 0))
