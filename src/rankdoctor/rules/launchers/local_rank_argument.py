"""The launcher and the script disagree on `--local-rank`.

You will have seen:

    train.py: error: unrecognized arguments: --local-rank=0

`torch.distributed.launch` adds `--local-rank=N` to the script's arguments from PyTorch 2.0 on, and added
`--local_rank=N` before. DeepSpeed adds `--local_rank=N`. torchrun adds neither, and sets `LOCAL_RANK`.

The rule applies only when all of the script's `argparse` options can be read. It is an error when the parser
rejects what the launcher adds, or requires what it does not add. When the option is declared with a default, is
never given, and `LOCAL_RANK` is not read either, it is a note: the ranks may all use the same GPU.

A job file does not show the release of PyTorch, so there the older spelling is a warning.
"""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import fix_launcher_args, fix_with_prefix
from rankdoctor.analysis.variables.reads import convention_of
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.python import Parser
from rankdoctor.model.report import Evidence, Finding, Fix, Severity
from rankdoctor.text.wording import listed

STAGE = Stage.INITIALISE
READS = "both"

_SPELLINGS = ("--local-rank", "--local_rank")


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        python = host.view.facts.python
        if python and python.parser and (finding := _finding(host, python.parser)):
            yield host.report(finding, by_model=True)


def _finding(host: HostContext, parser: Parser) -> Finding | None:
    launcher, own = host.group.numbering, convention_of(host)
    if launcher is None or own is None:
        return None
    words = {word.partition("=")[0] for word in host.group.program.words}
    added = [option for option in launcher.appended_options if option in _SPELLINGS]
    declared = [option for option in _SPELLINGS if option in parser.options]
    rejected = [option for option in added if option not in declared]
    severity: Severity = "error"
    if rejected and parser.strict:
        title = f"{launcher.label} passes `{rejected[0]}`, which the script does not accept"
    elif not declared or {*added, *words} & {*declared}:
        return None
    elif parser.local_rank_required:
        title = f"the script requires `{declared[0]}`, which {launcher.label} does not pass"
    elif len(host.view.ranks) > 1 and not _reads_rank(host):
        title, severity = f"the script takes `{declared[0]}`, which {launcher.label} does not pass", "note"
    else:
        return None
    place = parser.local_rank or parser.place
    seen = f"declares {listed(declared)}" if declared else "creates a parser that has no such option"
    evidence = [host.evidence(seen, place)]
    if host.context.model and isinstance(launcher, Torchrun) and rejected and declared and severity == "error":
        severity = "warning"
        evidence.append(Evidence(f"before PyTorch 2.0 it passed `{declared[0]}`, and the job's release is not known"))
    fixes = []
    if declared and own.local_rank:
        passing = f"pass it as `{declared[0]}`"
        prefix = ["sh", "-c", f'exec "$@" {declared[0]}=${own.local_rank[0]}', "sh"]
        fixes += fix_launcher_args(host, passing, launcher, launcher.with_rank_option(declared[0])) or fix_with_prefix(
            host, passing, prefix
        )
    else:
        for command in launcher.with_rank_variables(set(rejected)):
            fixes += fix_launcher_args(host, f"have {launcher.label} set LOCAL_RANK alone", launcher, command)
    fixes.append(Fix("or, in the script, accept both spellings with `LOCAL_RANK` as the default"))
    return build_finding(
        "rank-env",
        severity,
        title,
        evidence,
        fixes,
        confidence="confirmed" if severity == "error" else "possible",
        subject=(rejected or declared)[0],
        at=place,
    )


def _reads_rank(host: HostContext) -> bool:
    python = host.view.facts.python
    return bool(python and any("LOCAL" in read.name for read in python.reads))
