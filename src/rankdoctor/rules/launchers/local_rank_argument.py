"""The launcher and the script disagree on `--local-rank`.

You will have seen:

    train.py: error: unrecognized arguments: --local-rank=0

`torch.distributed.launch` adds `--local-rank=N` to the script's arguments from PyTorch 2.0 on, and added
`--local_rank=N` before. DeepSpeed adds `--local_rank=N`. torchrun adds neither, and sets `LOCAL_RANK`.

The rule speaks only when all of the script's `argparse` options can be read. It is an error when the parser
rejects what the launcher adds, or requires what it does not add. When the option is declared with a default, is
never given, and `LOCAL_RANK` is not read either, it is a note: the ranks may all take the same GPU.

A job file does not show the release of PyTorch, so there the older spelling is a warning.
"""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import changed, prefixed
from rankdoctor.analysis.variables.reads import convention_of
from rankdoctor.engine.context import Outcome, Scene, Sight, Stage, listed, location
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.python import Parser
from rankdoctor.model.report import Evidence, Finding, Fix, Severity

STAGE = Stage.INITIALISE
READS = "both"

_SPELLINGS = ("--local-rank", "--local_rank")


def judge(scene: Scene) -> Iterator[Outcome]:
    for sight in scene.sights:
        python = sight.view.facts.python
        if python and python.parser and (finding := _finding(sight, python.parser)):
            yield sight.found(finding, by_model=True)


def _finding(sight: Sight, parser: Parser) -> Finding | None:
    hop, own = sight.group.numbering, convention_of(sight)
    if hop is None or own is None:
        return None
    words = {word.partition("=")[0] for word in sight.group.program.words}
    added = [option for option in hop.appends if option in _SPELLINGS]
    declared = [option for option in _SPELLINGS if option in parser.options]
    rejected = [option for option in added if option not in declared]
    severity: Severity = "error"
    if rejected and parser.strict:
        title = f"{hop.label} passes `{rejected[0]}`, which the script does not accept"
    elif not declared or {*added, *words} & {*declared}:
        return None
    elif parser.local_rank_required:
        title = f"the script requires `{declared[0]}`, which {hop.label} does not pass"
    elif len(sight.view.ranks) > 1 and not _reads_rank(sight):
        title, severity = f"the script takes `{declared[0]}`, which {hop.label} does not pass", "note"
    else:
        return None
    place = parser.local_rank or parser.place
    seen = f"declares {listed(declared)}" if declared else "makes a parser that has no such option"
    evidence = [sight.evidence(seen, place)]
    if sight.scene.model and isinstance(hop, Torchrun) and rejected and declared and severity == "error":
        severity = "warning"
        evidence.append(Evidence(f"before PyTorch 2.0 it passed `{declared[0]}`, and the job's release is not known"))
    fixes = []
    if declared and own.local_rank:
        passing = f"pass it as `{declared[0]}`"
        prefix = ["sh", "-c", f'exec "$@" {declared[0]}=${own.local_rank[0]}', "sh"]
        fixes += changed(sight, passing, hop, hop.appending(declared[0])) or prefixed(sight, passing, prefix)
    else:
        for command in hop.supplying(set(rejected)):
            fixes += changed(sight, f"have {hop.label} set LOCAL_RANK alone", hop, command)
    fixes.append(Fix("or, in the script, accept both spellings with `LOCAL_RANK` as the default"))
    return Finding(
        category="rank-env",
        severity=severity,
        confidence="confirmed" if severity == "error" else "possible",
        subject=(rejected or declared)[0],
        title=title,
        location=location(place),
        evidence=tuple(evidence),
        fixes=tuple(fixes),
    )


def _reads_rank(sight: Sight) -> bool:
    python = sight.view.facts.python
    return bool(python and any("LOCAL" in read.name for read in python.reads))
