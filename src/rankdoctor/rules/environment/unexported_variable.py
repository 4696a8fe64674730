"""A script sets a variable that is meant for the ranks, but never exports it.

There is no error message. A plain assignment creates only a shell variable, so NCCL, libfabric or torch never sees it.

    NCCL_SOCKET_IFNAME=eth0           # before
    export NCCL_SOCKET_IFNAME=eth0    # after
    srun python train.py

This is reported only for names that a library reads, and only if the script does nothing with the variable except print
it. It is a warning because the caller may already have exported the name, in which case the ranks get the new value.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line, model_of, readings
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Fix
from rankdoctor.text.source import Span
from rankdoctor.text.traced import verbatim

STAGE = Stage.LAUNCH
READS = "files"

_SETTING = re.compile(
    r"(NCCL|OFI_NCCL|TORCH_NCCL|TORCH_DISTRIBUTED|FI_EFA|FI_OFI|FI_CXI|FI_LOG|UCX|GLOO|OMPI_MCA|PMIX_MCA|I_MPI|NVSHMEM)_\w+|"
    r"FI_PROVIDER|CUDA_(VISIBLE_DEVICES|LAUNCH_BLOCKING|DEVICE_MAX_CONNECTIONS|DEVICE_ORDER)|(OMP|MKL)_NUM_THREADS|"
    r"PYTORCH_(CUDA_)?ALLOC_CONF|XLA_FLAGS|MASTER_(ADDR|PORT)"
)
_SCRIPT_VARIABLE = re.compile(r"_(VERSION|VER|HOME|ROOT|DIR|PATH|TESTS?|ARGS|OPTS|IMAGE|BRANCH|TAG|BIN|LIB)(_|$)")
_COMMENT_OR_ECHO = re.compile(r"^[ \t]*(#|(echo|printf)\b[^>|\n]*$).*", re.M)


def judge(context: JobContext) -> Iterator[Outcome]:
    model = model_of(context)
    reported: set[str] = set()
    has_launcher = any(
        isinstance(launcher, PythonLauncher) for group in context.job.groups for launcher in group.launchers
    )
    for group in reversed(context.job.groups):
        given = model.modelled_env(group.path).env.values
        for line in (launcher.lines[branch] for launcher, branch in group.each(ShellTextLauncher)):
            for name in sorted(filter(_SETTING.fullmatch, line.unexported.keys() - reported)):
                if given.get(name, UNKNOWN) != UNKNOWN or _SCRIPT_VARIABLE.search(name):
                    continue
                if (has_launcher and name.startswith("MASTER_")) or not (place := _unused_assignment(context, name)):
                    continue
                reported.add(name)
                start = Span(place.source, place.start, place.start)
                starts_line = not place.source.text[place.lines.start : place.start].strip()
                finding = build_finding(
                    "rank-env",
                    "warning",
                    f"`{name}` is set but never exported, so no rank gets it",
                    [model.span_of(group).evidence("launches without it")],
                    [Fix("export it", edits=(start.edit("export "),) if starts_line else ())],
                    subject=name,
                    at=place,
                )
                yield attach_to_line(context, group, finding)


def _unused_assignment(context: JobContext, name: str) -> Span | None:
    """Return where the variable is assigned, unless it is exported, used, or set as a prefix of some command."""
    if any(name in line.env.values for reading in readings(context)[:1] for line in reading.lines):
        return None
    text = _COMMENT_OR_ECHO.sub("", model_of(context).workload.source.text)
    rest = re.sub(rf"\b{name}=\S*|\$\{{{name}:?=|-x[ =]{name}\b", "", text)
    if re.search(rf"\b{name}\b", rest) or re.search(rf"export\b.*\b{name}=|\bcompgen\b|\$\{{!", text):
        return None
    places = [verbatim(each.name) for reading in readings(context) for each in reading.settings if each.name == name]
    return places[-1] if places else None
