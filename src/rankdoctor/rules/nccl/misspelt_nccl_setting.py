"""A variable looks like one of NCCL's, and NCCL does not read it.

NCCL ignores names that it does not know, so the job runs as if the setting were absent.

    NCCL_SOCKET_IFRAME=eth0 NCCL_P2P_DISABLED=1    # before
    NCCL_SOCKET_IFNAME=eth0 NCCL_P2P_DISABLE=1     # after

A name is known if any release has read it, if the job's NCCL or plugin holds it as text, or if the job's code reads
it. One that is a slip away from a known name gives a warning, unless that name is set too. Frameworks and sites have
`NCCL_*` names of their own, so any other gives a note, and only when the job's NCCL was read.
"""

from collections.abc import Iterator
from functools import cache

from rankdoctor.analysis.nccl.rank import Rank, asks, is_foreign, keeps_off_nccl, nccl_ranks, ranks
from rankdoctor.analysis.nccl.settings import Setting
from rankdoctor.data.nccl import known_names
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.RUN
READS = "both"

_SLIPS_OF_PREFIX = ("NCLL_", "NNCL_", "NCL_", "NCC_", "NCCLL_", "NCCCL_", "NCLC_")
_ALIKE = 0.75


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from asks(context)
    for rank in ranks(context):
        if keeps_off_nccl(rank) and any(name.startswith("NCCL_") and not is_foreign(name) for name in rank.env):
            yield rank.host.unchecked("the NCCL_* settings", "the job's backend here is not NCCL", required=False)
        for name in (each for each in rank.env if each.startswith(("N", "n")) and not each.startswith("NCCL_")):
            if (known := _with_prefix(name)) and not keeps_off_nccl(rank) and name not in _read_by_job(rank):
                yield _slip(rank, rank.own(name), known, known in rank.env)
    for rank in nccl_ranks(context):
        found = {*(rank.setup.mentioned if rank.setup else ()), *_read_by_job(rank)}
        names = [name for name in rank.settings if name not in known_names() and name.isidentifier()]
        names = [name for name in names if name not in found and not is_foreign(name)]
        if names and rank.setup is None:
            yield rank.host.unchecked(f"whether NCCL knows {listed(names)}", "it was not read", required=False)
            continue
        for name in names:
            if known := meant(name):
                yield _slip(rank, rank.settings[name], known, known in rank.settings)
        strange = [name for name in names if not meant(name)]
        if strange and rank.setup and rank.setup.nccl:
            finding = build_finding(
                "job-file",
                "note",
                f"{rank.label} does not seem to read {listed(sorted(strange))}",
                [rank.host.evidence(f"no such name is in `{rank.setup.nccl.path}`, or in a plugin of it")],
                [Fix("remove what no framework or script reads")],
                confidence="possible",
                subject=strange[0],
            )
            yield rank.host.report(finding)
        elif rank.settings and not names:
            yield rank.host.passed("the names of NCCL's settings")


@cache
def meant(name: str) -> str | None:
    """The known name that this one is a slip away from: in case, underscores, order of words, or one word."""
    from difflib import SequenceMatcher

    words, best = name.upper().split("_"), []
    for known in known_names():
        others = known.split("_")
        if "".join(words) == "".join(others) or sorted(words) == sorted(others):
            return known
        odd = [pair for pair in zip(words, others, strict=False) if pair[0] != pair[1]]
        if len(words) == len(others) and len(odd) == 1:
            alike = max(SequenceMatcher(None, *odd[0]).ratio(), _ALIKE * (sorted(odd[0][0]) == sorted(odd[0][1])))
            best += [(alike, known)] if alike >= _ALIKE else []
    return max(best)[1] if best else None


def _with_prefix(name: str) -> str | None:
    """The known name, if this one differs from it only in case or in its first word."""
    first, _, rest = name.upper().partition("_")
    return f"NCCL_{rest}" if f"{first}_" in ("NCCL_", *_SLIPS_OF_PREFIX) and f"NCCL_{rest}" in known_names() else None


def _read_by_job(rank: Rank) -> set[str]:
    python = rank.host.view.facts.python
    return {read.name for read in python.reads} if python else set()


def _slip(rank: Rank, setting: Setting, known: str, both: bool) -> Finding:
    fixes = [] if both else rank.setting_to(setting, f"set {known}", {known: setting.value})
    finding = build_finding(
        "job-file",
        "note" if both else "warning",
        f"NCCL does not read `{setting.name}`, which looks like a slip for `{known}`",
        [rank.shown(setting), rank.host.evidence(f"{known} is {'set too' if both else 'not set'}")],
        [*fixes, Fix(f"remove {setting.name}")],
        confidence="likely",
        subject=known if both else setting.name,
    )
    return rank.host.report(finding, by_model=True)
