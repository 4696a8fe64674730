"""Judges the analysis of each recording against the case's truth, and adds up the results."""

import os
from dataclasses import dataclass

from benchmarks.hangs import recording
from benchmarks.hangs.catalogue import Case
from rankdoctor.analysis.hang.diagnose import diagnose


@dataclass(frozen=True)
class Outcome:
    case: Case
    severity: str
    """That of the first error or warning, or empty if there is none. A note blames nobody."""
    right_rank: bool
    right_line: bool
    wrong_rank: bool
    said: str


def judge(case, sample):
    diagnosis = diagnose(sample, has_every_host=case.launcher.endswith("-job"))
    causes = [cause for cause in diagnosis.causes if cause.severity in ("error", "warning")]
    if not causes:
        return Outcome(case, "", False, False, False, diagnosis.summary)
    first, lines = causes[0], case.lines()
    place = None
    if first.location and first.location.path:
        place = os.path.basename(first.location.path), first.location.line
    right_rank = first.ranks == (case.rank,)
    # A rank that has left its program is at no line of it.
    right_line = right_rank and (place in lines or not lines)
    wrong_rank = any(rank != case.rank for cause in causes for rank in cause.ranks)
    said = f"{first.severity}[{first.kind}], ranks {list(first.ranks)}, at {place}: {first.title}"
    return Outcome(case, first.severity, right_rank, right_line, wrong_rank, said)


def report(cases, directory):
    """Print the misses and the totals, and return whether the targets are met."""
    met = True
    for mode in recording.MODES:
        outcomes = [judge(case, recording.load(recording.path_of(directory, case, mode))) for case in cases]
        faulty = [each for each in outcomes if each.case.kind != "healthy"]
        hangs = [each for each in faulty if each.case.kind == "hang"]
        healthy = [each for each in outcomes if each.case.kind == "healthy"]
        right = [each for each in faulty if (each.right_line if mode == "stacks" else each.right_rank)]
        wrong = [each for each in faulty if each.wrong_rank]
        alarms = [each for each in outcomes if each.case.kind != "hang" and each.severity == "error"]
        warned = [each for each in healthy if each.severity == "warning"]
        missed = [each for each in faulty if each not in right]
        print(f"\n{'With stacks' if mode == 'stacks' else 'With ptrace denied'}:")
        for label, some in (("missed", missed), ("WRONG RANK", wrong), ("FALSE ERROR", alarms), ("warned", warned)):
            for each in some:
                print(f"  {label}: {each.case.id} (rank {each.case.rank}): {each.said}")
        print(f"  right rank first: {sum(each.right_rank for each in faulty)} of {len(faulty)}")
        if mode == "stacks":
            print(f"  right rank and line first: {len(right)} of {len(faulty)}")
        print(f"  a wrong rank named: {len(wrong)} of {len(faulty)}")
        print(f"  hangs reported as an error: {sum(each.severity == 'error' for each in hangs)} of {len(hangs)}")
        print(f"  healthy or slow jobs with an error: {len(alarms)} of {len(outcomes) - len(hangs)}")
        print(f"  healthy jobs with a warning: {len(warned)} of {len(healthy)}")
        met &= len(right) >= (0.95 if mode == "stacks" else 0.6) * len(faulty) and not wrong and not alarms
        if mode == "stacks":
            met &= all(each.right_rank for each in faulty if each.case.kind == "slow")
    return met
