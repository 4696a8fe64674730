"""A line of `nccl.conf` has no effect, or the file is not read.

NCCL takes each setting from the first source that has it: the environment, `~/.nccl.conf`, then /etc/nccl.conf. From
2.23, NCCL_CONF_FILE replaces `~/.nccl.conf`. The files are not shell scripts. A line is split at its first `=`, nothing
is trimmed, and if two lines set one name, the first wins.

    export NCCL_SOCKET_IFNAME=eth0    # before: sets a variable whose name starts with "export "
    NCCL_SOCKET_IFNAME=eth0           # after

A malformed line is a warning. So is a line that an earlier line of the same file overrides, and a file that is named
but not read. A line that a source of higher precedence overrides is only a note, since the files are meant to work so.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.nccl.rank import NcclRank, nccl_ranks, pending_questions, printable
from rankdoctor.analysis.nccl.settings import Setting, conf_files
from rankdoctor.data.nccl import nccl
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence, Finding, Fix, Severity

STAGE = Stage.RUN

_CONF_VARIABLE = "NCCL_CONF_FILE"
_MALFORMED = re.compile(r"\ufeff?\s*(?:(?:export|set|setenv)\s+)?(NCCL_\w+)\s*")


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from pending_questions(context)
    for rank in nccl_ranks(context):
        outcomes = [*_check_files(rank), *(each for line in rank.conf_lines if (each := _check_line(rank, line)))]
        yield from outcomes
        if rank.conf_lines and not outcomes:
            yield rank.host.passed("NCCL's configuration files")


def _check_files(rank: NcclRank) -> Iterator[Outcome]:
    if rank.setup is None:
        return
    host, named = rank.host, rank.setup.files.get("named")
    if UNKNOWN in rank.env.get(_CONF_VARIABLE, ""):
        yield host.unchecked(_CONF_VARIABLE, "its value comes from code that was not run", required=False)
    elif named and rank.version < nccl().since.conf_variable:
        title = f"{rank.label} is too old to read {_CONF_VARIABLE}"
        advice = "put those settings in the environment"
        yield _finding(rank, "warning", rank.env_setting(_CONF_VARIABLE), title, [], [Fix(advice)])
    elif named and named.problem:
        seen = [
            host.evidence(f"`{named.path}`: {named.problem}"),
            host.evidence(f"`~/.{rank.stem}.conf` is skipped too"),
        ]
        title = f"{_CONF_VARIABLE} names a file that cannot be read"
        advice = f"put the file on every host, or remove {_CONF_VARIABLE}"
        yield host.report_missing(
            _finding(rank, "warning", rank.env_setting(_CONF_VARIABLE), title, seen, [Fix(advice)]), "file", named.path
        )
    for file in conf_files(rank.version, rank.setup.files):
        if file is not named and file.problem == "Permission denied" and file.path.startswith("/etc/"):
            yield host.unchecked(file.path, "the ranks may not read it, so NCCL ignores it", required=False)


def _check_line(rank: NcclRank, line: Setting) -> Finding | None:
    assert line.place is not None
    where, malformed = f"{line.place.path}:{line.place.line}", _MALFORMED.fullmatch(line.name)
    if malformed and malformed[1] != line.name:
        name, value = malformed[1], line.value.strip().strip("\"'")
        seen = [rank.host.evidence(f"NCCL treats everything before the `=` as the name: `{line.name}`")]
        fixes = [Fix(f"write `{name}={value}` at {where}")]
        title = f"the line for {name} in `{line.place.path}` is malformed, and has no effect"
        return _finding(rank, "note" if name in rank.settings else "warning", line, title, seen, fixes, name)
    winner = rank.settings.get(line.name)
    if winner is None or winner.value == line.value or UNKNOWN in winner.value:
        return None
    if winner.place and winner.place.path == line.place.path:
        title = f"`{line.place.path}` sets {line.name} twice, and NCCL takes the first"
        return _finding(
            rank, "warning", line, title, [rank.setting_evidence(winner)], [Fix("remove the line that you do not want")]
        )
    source = f"`{winner.place.path}`" if winner.place else "the environment"
    title = f"{line.name} is `{printable(winner.value)}` from {source}, which overrides `{line.place.path}`"
    return _finding(
        rank, "note", line, title, [rank.setting_evidence(winner)], [Fix("remove the setting that you do not want")]
    )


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
        [rank.setting_evidence(setting), *evidence],
        fixes,
        confidence="confirmed",
        subject=subject or setting.name,
        at=setting.place,
    )
    return rank.host.report(finding)
