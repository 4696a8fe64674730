"""Recognises a job that `lint` has no reader for, so that its file does not pass unread.

pre-commit names every text file, so each sign must be one that a file with no job in it does not have.
"""

import re
from collections.abc import Iterator

from rankdoctor.jobfiles import kubernetes, script
from rankdoctor.jobfiles.batch import Batch, OtherBatch
from rankdoctor.jobfiles.workload import Script
from rankdoctor.launch.schedulers.directives import scheduler_of
from rankdoctor.text.source import Source

_SCHEDULERS = {
    "PBS": r"#PBS +-",
    "LSF": r"#BSUB +-",
    "Grid Engine": r"#\$ +-[A-Za-z]",
    "Cobalt": r"#COBALT +-",
    "Flux": r"# ?(?:flux|FLUX): *-",
    "Moab": r"#MSUB +-",
    "Fujitsu TCS": r"#PJM +-",
    "OAR": r"#OAR +-",
    "LoadLeveler": r"# ?@ *(?:job_type|queue)\b",
}
_ANY_DIRECTIVE = re.compile("|".join(_SCHEDULERS.values()))
_LAUNCHERS = (
    r"(?:torchrun|deepspeed|horovodrun|accelerate\W+launch|torch\.distributed\.(?:run|launch)|srun|mpirun|mpiexec"
    r"|jsrun|aprun|lrun|ibrun|flux +run)"
)
_COMMAND = re.compile(rf"(?m)^ *(?:(?:exec|time) +)?(?:\S*/)?(?:{_LAUNCHERS} +-\w|{_LAUNCHERS} +--\w|ibrun +\S)")
_COMMAND_IN_YAML = re.compile(rf"""(?<![\w-]){_LAUNCHERS}(?: +|["']?(?:,\s*|\s+- +)["']?| *\\\s+)--?[A-Za-z]""")
_COMMAND_KEY = re.compile(r"""(?m)^[ -]*"?(?:commands?|entrypoint|args|arguments)"? *:""")
_BUILD_FILE = re.compile(
    r"(?:^|/)\.(?:github|gitlab|circleci|buildkite|travis|ci|azure|pre-commit)|(?:azure-pipelines|\bmeta|\brecipe)\.ya?ml$"
)
"""CI settings and conda recipes, which may start ranks in a test."""
_NO_JOBS = ("CustomResourceDefinition", "Kustomization", "Component")
_JOB_KIND = re.compile(r"""(?m)^[ -]*"?kind"? *: *["']?\w*(?:Job|JobSet|RayCluster|LeaderWorkerSet|Workload)\b""")
_SCRIPT_NAME = re.compile(r"\.(t?csh|fish|[kz]sh|pbs|lsf|sge|qsub|cmd)$")
_KIND = re.compile(r"""(?m)^(?:kind|\s{0,4}"kind") *: *["']?(\w+)""")
_COMMENT = re.compile(r"(?m)^[ \t]*#.*")
_HEADER = re.compile(r"(?:[ \t]*(?:#.*)?\r?\n)*")


def why_unread(source: Source) -> str | None:
    """Say which job a file holds that is not read, leaving out the manifests in it that are."""
    text = f"\n{source.text}"  # A pattern that starts with a line break is several times faster than one with `^`.
    if re.search(r"(?i)\.(ya?ml|json)$", source.path) or re.search(r"\n(apiVersion|run|services):", text):
        return next(_jobs_in_yaml(source), None)
    if scheduler := _scheduler_of(source.text):
        what = " in another language than `sh`" if scheduler_of(source.text) else ""
        return f"it is a batch script for {scheduler}{what}, which `lint` does not read"
    if re.search(r"(?i)\nexecutable *=", text) and re.search(r"(?i)\nqueue\b", text):
        return "it is a submit file for HTCondor, which `lint` does not read"
    is_script = script.is_shell(source) or re.match(r"#!.*sh\b", source.text) or _SCRIPT_NAME.search(source.path)
    if is_script and _may_name_launcher(text) and _COMMAND.search(text):
        return "it starts ranks with a launcher, or in a shell language, that `lint` does not read"
    return None


def why_partly_read(workload: Script) -> str | None:
    """Say which part of a script the reader has left out."""
    if isinstance(workload, Batch):
        return None if workload.text else "its commands are not in the language of `sh` or `bash`, and are not read"
    if isinstance(workload, OtherBatch):
        found = re.search(r"(?m)^[^#\n]*?(?<![\w-])(aprun|lrun|ibrun|blaunch|pbsdsh)\s", workload.text)
        return f"it starts ranks with `{found[1]}`, which `lint` does not read" if found else None
    if scheduler := _scheduler_of(workload.source.text):
        return f"its directives for {scheduler} are not read, so its launches are not compared with what it asks for"
    return None


def why_python_unread(text: str) -> str | None:
    """Say so if a Python program is itself a batch script, with directives below its `#!` line."""
    header = _HEADER.match(text)
    assert header
    if text.startswith("#!") and (re.search(r"(?m)^#SBATCH +-", header[0]) or _scheduler_of(text)):
        return "it is a batch script in Python, which `lint` does not read"
    return None


def _scheduler_of(text: str) -> str | None:
    """Name the scheduler whose directives are above the first command. Later ones may be text that it writes."""
    header = _HEADER.match(text)
    assert header
    if not _ANY_DIRECTIVE.search(header[0]):
        return None
    return next((name for name, form in _SCHEDULERS.items() if re.search(f"(?m)^{form}", header[0])), None)


def _may_name_launcher(text: str) -> bool:
    """Tell quickly whether any of `_LAUNCHERS` can be in the text."""
    return any(part in text for part in ("run", "launch", "deepspeed", "mpiexec"))


def _jobs_in_yaml(source: Source) -> Iterator[str]:
    may_hold_job = "apiVersion" in source.text or "distribution:" in source.text or _may_name_launcher(source.text)
    if not may_hold_job or _BUILD_FILE.search(source.path):
        return
    is_claimed = kubernetes.claims(source)
    for document in re.split(r"(?m)^---.*\n", source.text):
        if "apiVersion" in document and (kind := _KIND.search(document)):
            if kind[1] in _NO_JOBS or (is_claimed and (kubernetes.reads(kind[1]) or _has_own_pod(document))):
                continue
            text = _COMMENT.sub("", document)
            if (_JOB_KIND.search(text) and re.search(r"\bimage\"? *:", text)) or _has_launch(text):
                yield f"it holds a job, in an object that `lint` does not read (`{kind[1]}`)"
            continue
        keys = set(re.findall(r"(?m)^(\w+):", document))  # JSON has none, so a report that quotes a command is no job.
        if "run" in keys and keys & {"resources", "num_nodes"}:
            if not is_claimed:
                yield "it looks like a SkyPilot task, but is not plain YAML"
        elif {"command", "distribution"} <= keys or (keys and _has_launch(_COMMENT.sub("", document))):
            yield "it holds a launch command, in a format that `lint` does not read"


def _has_own_pod(document: str) -> bool:
    """Tell whether an object's pods are part of its own YAML. Argo can hold a whole object as a string."""
    return kubernetes.has_container(document) and not re.search(r"(?m)^ *manifest *: *[|>]", document)


def _has_launch(text: str) -> bool:
    return bool(_COMMAND_KEY.search(text) and _COMMAND_IN_YAML.search(text))
