"""A job array does not fit the script that its tasks run.

A task's id is used as an index beyond the end of a list, so that the task runs with an empty value; or it numbers an
input file that the first task has and the last one lacks; or all the tasks write their output to the same file, so that
each overwrites the others'. A shell's lists count from 0.

    #SBATCH --array=1-3    # before
    #SBATCH --array=0-2    # after
    RATES=(0.1 0.01 0.001)
    python train.py --lr ${RATES[$SLURM_ARRAY_TASK_ID]}

    #SBATCH --output=train-%A.out       # before
    #SBATCH --output=train-%A_%a.out    # after

These are warnings, since the `sbatch` command line may give other options.
"""

import posixpath
import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import directives_of, evidence_at, is_template, readings
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.neighbours import listing
from rankdoctor.launch.slurm.request import array_range
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.text.source import Source, Span
from rankdoctor.text.traced import spans

STAGE = Stage.RUN
READS = "files"

_DIFFERS_BY_TASK = re.compile(r"%\d*[ajJ]|^/dev/|[$<{]")
_TASK_ID = re.compile(r"\$\{?SLURM_ARRAY_TASK_ID\}?")
_HAS_DEFAULT = re.compile(r"\]:?[-=+]")
_TESTS_A_FILE = re.compile(r"(\[|\btest) +(! +)?-[efrs] ")


def judge(context: JobContext) -> Iterator[Outcome]:
    directives = directives_of(context)
    array = directives.value("--array") if directives else None
    ids = array_range(array or "")
    if not directives or not ids or is_template(context):
        return
    evidence = evidence_at(array, f"gives the tasks ids from {ids[0]} to {ids[1]}")
    # A script that counts its lists, or compares the id with something, may send the surplus tasks home.
    if not re.search(r"\$\{#\w+\[|(\[|\(\() .*SLURM_ARRAY_TASK_ID.* (-[gl][te]|[<>])", directives.source.text):
        for span, (highest, size) in (each for reading in readings(context) for each in reading.overruns.items()):
            if _HAS_DEFAULT.search(span.text):
                continue
            title = f"`{span.text}` reads up to index {highest}, and the list's last index is {size - 1}"
            fix = Fix("make `--array` fit the list, which counts from 0")
            yield build_finding("job-file", "warning", title, evidence, [fix], subject="--array", at=span)
        for span, first, last in _missing_inputs(context, directives.source, *ids):
            title = f"task {ids[1]} of the array reads `{last}`, which does not exist"
            fix = Fix("make `--array` fit the files")
            reasons = [*evidence, Evidence(f"`{first}` exists beside the script")]
            yield build_finding("job-file", "warning", title, reasons, [fix], subject="--array", at=span)
    output = directives.value("--output")
    if output and ids[0] < ids[1] and not _DIFFERS_BY_TASK.search(output) and not directives.value("--open-mode"):
        title = f"every task of the array writes to `{output}`, and overwrites the others' output"
        fix = Fix("put `%a`, the task's id, in the name")
        yield build_finding("job-file", "warning", title, evidence, [fix], subject="--output", at=output)


def _missing_inputs(context: JobContext, source: Source, lowest: int, highest: int) -> Iterator[tuple[Span, str, str]]:
    """Yield each command whose numbered input exists for the first task and not for the last, with the two names."""
    if _TESTS_A_FILE.search(source.text):
        return
    for span, name in (each for reading in readings(context) for each in reading.input_files.items()):
        if name.count(UNKNOWN) == 1 and any(_TASK_ID.fullmatch(each.text) for each in spans(name)):
            first, last = (name.replace(UNKNOWN, str(task)) for task in (lowest, highest))
            if _exists(source, first) and not _exists(source, last):
                yield span, first, last


def _exists(source: Source, path: str) -> bool:
    directory, name = posixpath.split(path)
    return name in (listing(source, directory) or ())
