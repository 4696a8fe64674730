"""Scores `rankdoctor explain` on whole logs that were labelled by reading them.

    python -m benchmarks.log_score [--misses] LABELS.jsonl...

Each line of a file is an object:

    {"path": "slurm-12.out", "outcome": "failed", "decisive": ["exited on signal 9"], "rank": 3}

path      The log, or a directory of logs, relative to the file of labels.
outcome   `failed`, `cancelled` (someone asked for the stop), or `healthy` (it succeeded, or is still making progress).
decisive  For a failed job: excerpts of the line that says why. The first finding must show one of them, as the text
          report prints it without --verbose. Case and spacing do not matter. A stricter measure accepts only
          the headline and the first note, since later notes also quote lines that the finding does not blame.
rank      For a failed job whose log singles out one rank. The first finding must name that rank and no other.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import Literal

import click
import msgspec

from rankdoctor.commands.explain import Explainer
from rankdoctor.model.report import Report
from rankdoctor.render.text import to_text


class Label(msgspec.Struct, forbid_unknown_fields=True):
    path: str
    outcome: Literal["failed", "cancelled", "healthy"]
    decisive: list[str] = []
    rank: int | None = None


def normalize(text: str) -> str:
    return " ".join(text.lower().split())


def render_first_finding(report: Report, notes: int | None = None) -> str:
    """Return the first finding as a user sees it, with at most this many notes, or nothing if there is none."""
    if not report.findings:
        return ""
    finding = msgspec.structs.replace(report.findings[0], evidence=report.findings[0].evidence[:notes])
    return click.unstyle(to_text(msgspec.structs.replace(report, findings=[finding], attempts=report.attempts[-1:])))


def judge(label: Label, report: Report) -> dict[str, bool]:
    """Return whether the report is right, by each measure that applies to this log."""
    if label.outcome == "healthy":
        return {"healthy jobs that pass": report.verdict == "pass", "healthy jobs not failed": report.verdict != "fail"}
    if label.outcome == "cancelled":
        return {"cancelled jobs called cancelled": report.outcome == "cancelled"}
    marks = {"failed jobs not passed": report.verdict != "pass", "failed jobs that fail": report.verdict == "fail"}
    if label.decisive:
        for measure, notes in [("decisive line in the first finding", None), ("decisive line leads it", 1)]:
            shown = normalize(render_first_finding(report, notes))
            marks[measure] = any(normalize(line) in shown for line in label.decisive)
    if label.rank is not None:
        named = list(report.findings[0].ranks) if report.findings else []
        marks["rank named"] = named == [label.rank]
        marks["no wrong rank named"] = named in ([], [label.rank])
    return marks


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--misses", action="store_true", help="list each log whose report is not wholly right")
    arguments = parser.parse_args(argv)
    right, total = Counter[str](), Counter[str]()
    for file in arguments.files:
        for label in msgspec.json.Decoder(Label).decode_lines(file.read_bytes()):
            path = file.parent / label.path
            if not path.exists():
                parser.error(f"{file} labels {path}, which does not exist")
            explainer = Explainer()
            explainer.read([str(path)])
            report = explainer.report()
            marks = judge(label, report)
            total.update(marks.keys())
            right.update(measure for measure, is_right in marks.items() if is_right)
            if arguments.misses and not all(marks.values()):
                print(f"{path}: missed {'; '.join(measure for measure, is_right in marks.items() if not is_right)}")
                print(f"    wanted {label.outcome} {' | '.join(label.decisive)}".rstrip())
                print(f"    got {report.verdict} {report.findings[0].title if report.findings else ''}".rstrip())
    for measure, count in sorted(total.items()):
        print(f"{measure:36}{right[measure]:4} of {count:<4}{right[measure] / count:7.1%}")


if __name__ == "__main__":
    main()
