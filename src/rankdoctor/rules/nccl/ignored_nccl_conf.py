"""A line of `nccl.conf` has no effect, or the file is not read.

NCCL takes each setting from the first of: the environment, `~/.nccl.conf`, /etc/nccl.conf. From 2.23, NCCL_CONF_FILE
takes the place of `~/.nccl.conf`. The files are not shell scripts: a line is split at its first `=`, nothing is
trimmed, and of two lines for one name the first wins.

    export NCCL_SOCKET_IFNAME=eth0    # before: sets a variable whose name starts with "export "
    NCCL_SOCKET_IFNAME=eth0           # after

A malformed line, a line that an earlier one of its file beats, and a file that is named and not read give a warning.
A line that a stronger source overrides is how the files are meant to work, and gives a note.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.nccl.rank import NcclRank, asks, nccl_ranks, visible
from rankdoctor.analysis.nccl.settings import Setting, conf_files
from rankdoctor.data.nccl import nccl
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence, Finding, Fix, Severity

STAGE = Stage.RUN

_NAMED = "NCCL_CONF_FILE"
_MALFORMED = re.compile(r"\ufeff?\s*(?:(?:export|set|setenv)\s+)?(NCCL_\w+)\s*")


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from asks(context)
    for rank in nccl_ranks(context):
        outcomes = [*_files(rank), *(each for line in rank.lines if (each := _line(rank, line)))]
        yield from outcomes
        if rank.lines and not outcomes:
            yield rank.host.passed("NCCL's configuration files")


def _files(rank: NcclRank) -> Iterator[Outcome]:
    if rank.setup is None:
        return
    host, named = rank.host, rank.setup.files.get("named")
    if UNKNOWN in rank.env.get(_NAMED, ""):
        yield host.unchecked(_NAMED, "its value comes from code that was not run", required=False)
    elif named and rank.version < nccl().since.conf_variable:
        title, advice = f"{rank.label} is too old to read {_NAMED}", "put those settings in the environment"
        yield _finding(rank, "warning", rank.own(_NAMED), title, [], [Fix(advice)])
    elif named and named.problem:
        seen = [host.evidence(f"`{named.path}`: {named.problem}"), host.evidence("`~/.nccl.conf` is skipped too")]
        title, advice = f"{_NAMED} names a file that cannot be read", f"put the file on every host, or remove {_NAMED}"
        yield host.report_missing(
            _finding(rank, "warning", rank.own(_NAMED), title, seen, [Fix(advice)]), "file", named.path
        )
    for file in conf_files(rank.version, rank.setup.files):
        if file is not named and file.problem == "Permission denied" and file.path.startswith("/etc/"):
            yield host.unchecked(file.path, "the ranks may not read it, so NCCL goes without it", required=False)


def _line(rank: NcclRank, line: Setting) -> Finding | None:
    assert line.place is not None
    where, malformed = f"{line.place.path}:{line.place.line}", _MALFORMED.fullmatch(line.name)
    if malformed and malformed[1] != line.name:
        name, value = malformed[1], line.value.strip().strip("\"'")
        seen = [rank.host.evidence(f"NCCL takes all before the `=` for the name: `{line.name}`")]
        fixes = [Fix(f"write `{name}={value}` at {where}")]
        title = f"the line for {name} in `{line.place.path}` is malformed, and has no effect"
        return _finding(rank, "note" if name in rank.settings else "warning", line, title, seen, fixes, name)
    winner = rank.settings.get(line.name)
    if winner is None or winner.value == line.value or UNKNOWN in winner.value:
        return None
    if winner.place and winner.place.path == line.place.path:
        title = f"`{line.place.path}` sets {line.name} twice, and NCCL takes the first"
        return _finding(rank, "warning", line, title, [rank.shown(winner)], [Fix("remove the line that is not meant")])
    source = f"`{winner.place.path}`" if winner.place else "the environment"
    title = f"{line.name} is `{visible(winner.value)}` from {source}, and not as `{line.place.path}` says"
    return _finding(rank, "note", line, title, [rank.shown(winner)], [Fix("remove the setting that is not meant")])


def _finding(
    rank: NcclRank,
    severity: Severity,
    setting: Setting,
    title: str,
    evidence: list[Evidence],
    fixes: list[Fix],
    subject: str | None = None,
) -> Finding:
    finding = build_finding(
        "job-file",
        severity,
        title,
        [rank.shown(setting), *evidence],
        fixes,
        confidence="confirmed",
        subject=subject or setting.name,
        at=setting.place,
    )
    return rank.host.report(finding)
