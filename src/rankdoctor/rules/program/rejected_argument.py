"""The job's Python script is given an option or a value that its parser rejects, or lacks an option that it requires.

You will have seen one of:

    train.py: error: unrecognized arguments: --batch_size 32
    train.py: error: the following arguments are required: --config

The job ends as soon as it starts, after its wait in the queue. The option is misspelt, or the script has been changed
and the job file has not.

    python train.py --batch_size 32    # before
    python train.py --batch-size 32    # after

The script is read, not run. It is judged only if it uses `argparse`, and every one of its options could be read. In a
job file this is a warning, since the script beside the file may not be the one that runs.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import pairwise

from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.model.python import Parser
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.traced import Loose, Traced, is_known
from rankdoctor.text.wording import listed

STAGE = Stage.START
READS = "both"

_OPTION = re.compile(r"--[A-Za-z][\w.-]*|-[A-Za-z][A-Za-z_]{2,}")
# `local-rank-argument` judges the first, and an action such as BooleanOptionalAction may add the last.
_NOT_JUDGED = re.compile(r"--local[-_]rank|--help|--no[-_].*")


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        python = host.view.facts.python
        parser = python.parser if python else None
        if not python or not parser or not parser.strict or parser.takes_any_option or not python.script:
            continue
        words, name = host.group.program.words, python.script.rpartition("/")[2]
        start = next((at for at, word in enumerate(words) if word.rpartition("/")[2] == name), None)
        if start is None or "--" in words:
            continue
        arguments = words[start + 1 :]
        findings = (each(host, parser, name, arguments) for each in (_unknown_option, _wrong_choice, _missing_option))
        if finding := next(filter(None, findings), None):
            finding = host.report(finding, by_model=True)
            # In a check, a line that was skipped may write the script anew.
            yield finding if context.model else host.report_missing(finding, "file", python.script)


def _stands_for(parser: Parser, word: str, options: tuple[str, ...]) -> bool:
    return word in options or (parser.abbreviates and any(each.startswith(word) for each in options))


def _unknown_option(host: HostContext, parser: Parser, script: str, arguments: list[str]) -> Finding | None:
    # argparse takes a word with a space in it for a value.
    for name in (Traced(word).partition("=")[0] for word in arguments if " " not in word):
        if not _OPTION.fullmatch(name) or not is_known(name) or _NOT_JUDGED.fullmatch(name):
            continue
        # With one dash, a word may also be a short option and its value.
        if _stands_for(parser, name, parser.options) or name[:2] in (*parser.options, "-h"):
            continue
        fix = Fix("leave it out, or add it to the script")
        if close := get_close_matches(str(name), parser.options, 1, 0.75):
            fix = Fix(f"write `{close[0]}`", edits=replaced(name, close[0]))
        return build_finding(
            "application",
            "warning" if host.context.model else "error",
            f"`{script}` has no option `{name}`",
            [host.evidence("creates a parser that rejects unknown options", parser.place)],
            [fix],
            subject=str(name),
            at=name,
        )
    return None


def _wrong_choice(host: HostContext, parser: Parser, script: str, arguments: list[str]) -> Finding | None:
    # A check does not quote the job's own values, which may be secret.
    if not host.context.model:
        return None
    for word, following in pairwise([*arguments, "-"]):
        name, equals, attached = Traced(word).partition("=")
        value, choices = attached if equals else following, parser.choices.get(name)
        if choices and value not in choices and is_known(value) and re.fullmatch(r"\w[\w.-]*", value):
            return build_finding(
                "application",
                "warning",
                f"`{script}` does not accept `{value}` for `{name}`",
                [host.evidence(f"creates a parser that accepts only {listed(choices, 8)}", parser.place)],
                [Fix("give it one of those")],
                subject=str(name),
                at=value,
            )
    return None


def _missing_option(host: HostContext, parser: Parser, script: str, arguments: list[str]) -> Finding | None:
    # Only a job file is sure to be the whole command: a check may be given the script alone, to test its environment.
    if not host.context.model or any(isinstance(word, Loose) or not is_known(word[:22]) for word in arguments):
        return None
    given = [word.partition("=")[0] if word.startswith("--") else word[:2] for word in arguments if word[:1] == "-"]
    for names in parser.required:
        is_given = any(_stands_for(parser, each, names) for each in given) or not {*names}.isdisjoint(arguments)
        if not is_given and not _NOT_JUDGED.fullmatch(names[-1]):
            evidence = [host.evidence("creates a parser that requires it", parser.place)]
            title = f"`{script}` requires `{names[-1]}`, and is not given it"
            return build_finding("application", "warning", title, evidence, [Fix("add it")], subject=names[-1])
    return None
