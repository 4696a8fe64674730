"""Scores `rankdoctor explain` on labelled logs.

    python benchmarks/explain_score.py [--misses] FILE.jsonl...

Each line of a file is an object with `log` (the text), `category` (the root cause's, or `none` for a job that ran
well), and optionally `id`, `also` (other categories that count as right) and `subject` (what the first finding
should name).
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from rankdoctor.commands.explain import Explainer


def judge(case):
    """The first finding, and the ways in which it is wrong."""
    explainer = Explainer()
    explainer.feed("log", case["log"].encode(errors="replace"))
    report = explainer.report()
    first = report.findings[0] if report.findings else None
    right = {case["category"], *case.get("also", ())}
    if case["category"] == "none":
        return first, ["false error"] * (report.verdict == "fail") + ["doubt"] * (report.verdict == "incomplete")
    faults = []
    if (first.category if first else "none") not in right:
        faults.append("category")
        if first and first.category != "unknown" and first.confidence != "possible":
            faults.append("confident")
    if case.get("subject") and case["subject"] not in ((first and first.subject) or ""):
        faults.append("subject")
    if report.verdict != "fail" and "none" not in right:
        faults.append("no error")
    return first, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--misses", action="store_true", help="list each case that is not wholly right")
    arguments = parser.parse_args()
    lines = [line for path in arguments.files for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
    cases = [json.loads(line) for line in lines]
    counts = Counter()
    for number, case in enumerate(cases, 1):
        first, faults = judge(case)
        counts.update(faults)
        if faults and arguments.misses:
            wanted = f"{'/'.join([case['category'], *case.get('also', ())])} {case.get('subject') or ''}"
            got = f"{first.category} {first.confidence} {first.rule} {first.subject or ''}" if first else "nothing"
            print(f"{case.get('id', number)}: {', '.join(faults)}: wanted {wanted.strip()}; got {got.strip()}")
    healthy = sum(case["category"] == "none" for case in cases)
    failed, subjects = len(cases) - healthy, sum(bool(case.get("subject")) for case in cases)
    for label, count, total in [
        ("first finding's category right", failed - counts["category"], failed),
        ("subject right", subjects - counts["subject"], subjects),
        ("wrong category stated as confirmed or likely", counts["confident"], failed),
        ("failed jobs with no error", counts["no error"], failed),
        ("healthy logs with an error", counts["false error"], healthy),
        ("healthy logs left in doubt", counts["doubt"], healthy),
    ]:
        print(f"{label:46}{count:4} of {total:<4}{f'{count / total:7.1%}' if total else ''}")


if __name__ == "__main__":
    main()
