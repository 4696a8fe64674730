"""A variable looks like one of NCCL's, but NCCL does not read it.

NCCL ignores names that it does not know, so the job runs as if the setting were absent.

    NCCL_SOCKET_IFRAME=eth0 NCCL_P2P_DISABLED=1    # before
    NCCL_SOCKET_IFNAME=eth0 NCCL_P2P_DISABLE=1     # after

A name is known if any release has read it, if the job's NCCL or plugin contains it as text, or if the job's code reads
it. A name that looks like a typo for a known name gives a warning, unless the known name is set too. Frameworks and
sites have their own `NCCL_*` names, so any other name gives only a note, and only if the job's NCCL was read.
"""

from collections.abc import Iterator
from functools import cache

from rankdoctor.analysis.nccl.rank import RankEnv, avoids_nccl, is_foreign, nccl_ranks, pending_questions, ranks
from rankdoctor.analysis.nccl.settings import Setting
from rankdoctor.data.nccl import known_names
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.RUN
READS = "both"

_PREFIX_TYPOS = ("NCLL_", "NNCL_", "NCL_", "NCC_", "NCCLL_", "NCCCL_", "NCLC_")
_MIN_SIMILARITY = 0.75


def judge(context: JobContext) -> Iterator[Outcome]:
    yield from pending_questions(context)
    for rank in ranks(context):
        if avoids_nccl(rank) and any(name.startswith("NCCL_") and not is_foreign(name) for name in rank.env):
            yield rank.host.unchecked("the NCCL_* settings", "the job's backend here is not NCCL", required=False)
        for name in (each for each in rank.env if each.startswith(("N", "n")) and not each.startswith("NCCL_")):
            if (known := _with_prefix_fixed(name)) and not avoids_nccl(rank) and name not in _read_by_job(rank):
                yield _typo_finding(rank, rank.env_setting(name), known, known in rank.env)
    for rank in nccl_ranks(context):
        found = {*(rank.setup.mentioned if rank.setup else ()), *_read_by_job(rank)}
        names = [name for name in rank.settings if name not in known_names() and name.isidentifier()]
        names = [name for name in names if name not in found and not is_foreign(name)]
        if names and rank.setup is None:
            yield rank.host.unchecked(f"whether NCCL knows {listed(names)}", "it was not read", required=False)
            continue
        for name in names:
            if known := intended_name(name):
                yield _typo_finding(rank, rank.settings[name], known, known in rank.settings)
        unrecognised = [name for name in names if not intended_name(name)]
        if unrecognised and rank.setup and rank.setup.nccl:
            finding = build_finding(
                "job-file",
                "note",
                f"{rank.label} does not seem to read {listed(sorted(unrecognised))}",
                [rank.host.evidence(f"no such name appears in `{rank.setup.nccl.path}`, or in its plugins")],
                [Fix("remove the variables that no framework or script reads")],
                confidence="possible",
                subject=unrecognised[0],
            )
            yield rank.host.report(finding)
        elif rank.settings and not names:
            yield rank.host.passed("the names of NCCL's settings")


@cache
def intended_name(name: str) -> str | None:
    """Return the known name that differs from this one only in case, underscores, word order or one word."""
    from difflib import SequenceMatcher

    words, best = name.upper().split("_"), []
    for known in known_names():
        others = known.split("_")
        if "".join(words) == "".join(others) or sorted(words) == sorted(others):
            return known
        differing = [pair for pair in zip(words, others, strict=False) if pair[0] != pair[1]]
        if len(words) == len(others) and len(differing) == 1:
            word, other = differing[0]
            similarity = SequenceMatcher(None, word, other).ratio()
            if similarity >= _MIN_SIMILARITY or sorted(word) == sorted(other):
                best.append((max(similarity, _MIN_SIMILARITY), known))
    return max(best)[1] if best else None


def _with_prefix_fixed(name: str) -> str | None:
    """Return the known name, if this one differs from it only in case or in its first word."""
    first, _, rest = name.upper().partition("_")
    return f"NCCL_{rest}" if f"{first}_" in ("NCCL_", *_PREFIX_TYPOS) and f"NCCL_{rest}" in known_names() else None


def _read_by_job(rank: RankEnv) -> set[str]:
    python = rank.host.view.facts.python
    return {read.name for read in python.reads} if python else set()


def _typo_finding(rank: RankEnv, setting: Setting, known: str, both: bool) -> Finding:
    fixes = [] if both else rank.setting_fixes(setting, f"set {known}", {known: setting.value})
    finding = build_finding(
        "job-file",
        "note" if both else "warning",
        f"NCCL does not read `{setting.name}`, which looks like a typo for `{known}`",
        [rank.setting_evidence(setting), rank.host.evidence(f"{known} is {'set too' if both else 'not set'}")],
        [*fixes, Fix(f"remove {setting.name}")],
        confidence="likely",
        subject=known if both else setting.name,
    )
    return rank.host.report(finding, by_model=True)
