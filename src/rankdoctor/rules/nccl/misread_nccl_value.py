"""NCCL reads a setting's value as something other than what it says.

NCCL reads its switches and sizes with C's `strtoll`, and ignores any text that is left over. `true` is 0, which
switches the feature off. `8M` is 8, and so is `010`. In `nccl.conf`, where no shell removes quotes, `"1"` is 0.

    NCCL_P2P_DISABLE=true NCCL_BUFFSIZE=8M      # before
    NCCL_P2P_DISABLE=1 NCCL_BUFFSIZE=8388608    # after

From 2.32.6 on, some InfiniBand settings have types. They take `true` or `AUTO` where that applies, and ignore a value
that is hexadecimal or out of range, such as `NCCL_IB_TC=0x6a` or `NCCL_IB_RETRY_CNT=13`.

A value that still has its intended effect, such as `false`, is not reported. An unknown keyword in NCCL_DEBUG or
NCCL_SOCKET_FAMILY gives a note.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.nccl.rank import NEWEST, NcclRank, nccl_ranks, pending_questions, printable
from rankdoctor.analysis.nccl.settings import Setting, parse_integer
from rankdoctor.data.nccl import integer_names, nccl
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.RUN
READS = "both"

_ON = ("true", "yes", "on", "y", "t", "enable", "enabled")
_OFF = ("false", "no", "off", "n", "f", "none", "disable", "disabled")
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?(?:e\d)?) *(?:([kmg])i?b?)?", re.ASCII)


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from pending_questions(context)
    for rank in nccl_ranks(context):
        judged = [s for name, s in rank.settings.items() if name in integer_names() or name in nccl().variables.choices]
        outcomes = [each for setting in judged if setting.value and (each := _judge(rank, setting))]
        yield from outcomes
        if judged and not outcomes:
            yield rank.host.passed("the values of NCCL's switches and sizes")


def intended_number(value: str) -> int | None:
    """Return the number that a person would understand the value to mean, or None."""
    text = value.partition("#")[0].strip().strip("\"';,").lower()
    if text in _ON or text in _OFF:
        return int(text in _ON)
    if size := _SIZE.fullmatch(text):
        return int(float(size[1]) * 1024 ** " kmg".index(size[2] or " ")) if not text.isdigit() else int(text)
    number, rest = parse_integer(text)
    return number if text and not rest else None


def _judge(rank: NcclRank, setting: Setting) -> Outcome | None:
    name, value, host = setting.name, setting.value, rank.host
    if UNKNOWN in value:
        return host.unchecked(name, "its value comes from code that was not run", required=False)
    if name not in integer_names():
        return _check_keyword(rank, setting)
    typed, short = nccl().typed, name.removeprefix("NCCL_")
    # Where the release is not known, it is more likely one from before the types.
    has_types = value.upper() == "AUTO" if rank.version == NEWEST else rank.version >= typed.since
    if has_types and (short in typed.ranges or short in typed.switches.split()):
        return _judge_typed(rank, setting)
    read, meant = parse_integer(value)[0], intended_number(value)
    if read == meant:
        return None
    fixes = [Fix("give it a whole number")]
    if meant is not None:
        fixes = rank.setting_fixes(setting, f"write {meant} for `{printable(value)}`", {name: str(meant)})
    how = "a leading 0 makes it octal" if value.isdigit() else "it reads a number from the start, and drops the rest"
    finding = build_finding(
        "job-file",
        "warning",
        f"NCCL reads `{name}={printable(value)}` as {read}",
        [rank.setting_evidence(setting), host.evidence(how)],
        fixes,
        confidence="confirmed" if rank.version[:2] <= nccl().variables.newest else "likely",
        subject=name,
    )
    return host.report(finding, by_model=True)


def _judge_typed(rank: NcclRank, setting: Setting) -> Finding | None:
    """Return a finding if a typed setting's value does not parse."""
    typed, name, text = nccl().typed, setting.name, setting.value.strip().upper()
    short = name.removeprefix("NCCL_")
    low, high = typed.ranges.get(short, (0, 1))
    if short in typed.ranges:
        wanted = f"a decimal number from {low} to {high}"
        is_valid = bool(re.fullmatch(r"[-+]?\d{1,18}", text, re.ASCII)) and low <= int(text) <= high
        is_valid = is_valid or (short in typed.automatic.split() and text in ("AUTO", "-1"))
    else:
        wanted, is_valid = "1 or 0", text in ("1", "T", "TRUE", "0", "F", "FALSE")
    if is_valid:
        return None
    meant, fixes = intended_number(text), [Fix(f"give it {wanted}")]
    if meant is not None and low <= meant <= high:
        fixes = rank.setting_fixes(setting, f"write {meant} for `{printable(setting.value)}`", {name: str(meant)})
    finding = build_finding(
        "job-file",
        "warning",
        f"{rank.label} ignores `{name}={printable(setting.value)}`",
        [rank.setting_evidence(setting), rank.host.evidence(f"it takes {wanted}, and otherwise keeps its default")],
        fixes,
        confidence="confirmed" if rank.version[:2] <= nccl().variables.newest else "likely",
        subject=name,
    )
    return rank.host.report(finding, by_model=True)


def _check_keyword(rank: NcclRank, setting: Setting) -> Finding | None:
    """Return a note if the value is not one of the keywords that NCCL knows for this setting."""
    choice = nccl().variables.choices[setting.name]
    word = setting.value.upper() if choice.any_case else setting.value
    words = [each for each in choice.words if rank.version >= choice.since.get(each, ())]
    if word in words or intended_number(word) == 0:
        return None
    finding = build_finding(
        "job-file",
        "note",
        f"NCCL does not know `{setting.name}={printable(setting.value)}`, and {choice.otherwise}",
        [rank.setting_evidence(setting)],
        [Fix(f"give it {listed(words, last='or')}")],
        subject=setting.name,
    )
    return rank.host.report(finding, by_model=True)
