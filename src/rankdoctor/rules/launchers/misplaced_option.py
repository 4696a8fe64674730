"""An option is on the wrong side of the script's name.

You will have seen one of:

    torchrun: error: unrecognized arguments: --epochs
    train.py: error: unrecognized arguments: --nproc_per_node=8

`torchrun` reads what comes before the script, and gives the script all that follows.

    torchrun --epochs 3 train.py --nproc_per_node=8    # before
    torchrun --nproc_per_node=8 train.py --epochs 3    # after

One of torchrun's options after the script is a warning, since the script may take it too. torchrun then starts one
rank on one node, or whatever its variables say.

An unknown option before the script of `accelerate launch` or `deepspeed` is a warning too, as is an unmistakable one
of `mpirun` or `srun` after the program.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from rankdoctor.analysis.job_files.spelling import closest_option, with_correct_dashes
from rankdoctor.analysis.job_files.text import attach_to_line
from rankdoctor.analysis.placement.launch_counts import Agent, agents
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.python.horovodrun import Horovodrun
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Edit, Finding, Fix
from rankdoctor.text.source import Span
from rankdoctor.text.traced import Loose, extent, is_known, shown, verbatim

STAGE = Stage.LAUNCH
READS = "files"

_TORCHRUN_OPTIONS = re.compile(r"--(nproc[-_]per[-_]node|nnodes|rdzv[-_](backend|endpoint|id)|standalone)(=|$)")
_MPIRUN_OPTIONS = re.compile(r"-x [A-Z]+(_[A-Z0-9]+)+\b|--?mca (btl|pml|plm|mtl|coll)|--allow-run-as-root ")
_SRUN_OPTIONS = re.compile(r"--mpi[= ]pmi[2x]|--container-(image|mounts)\b|--kill-on-bad-exit\b")
# Each release of accelerate adds options to these families.
_GROWING_FAMILIES = re.compile(
    r"--(fsdp|megatron|deepspeed_(?!config$)|dynamo|fp8|parallelism|zero|offload|use_|rdzv|mpirun)"
)


def judge(context: JobContext) -> Iterator[Outcome]:
    for group in context.job.groups:
        for launcher, _ in group.each(PythonLauncher):
            if launcher.unknown and not isinstance(launcher, Horovodrun) and (finding := _before_script(launcher)):
                yield replace(finding, launch=group.launch)
        yield from _after_program(context, group)
    for agent in (each for each in agents(context) if isinstance(each.launcher, Torchrun)):
        launcher = agent.launcher
        late = (
            word
            for word in launcher.options.rest[1:]
            if (found := _TORCHRUN_OPTIONS.match(word)) and _is_lacking(agent, found[1])
        )
        word = next(late, None)
        if word and agent.all_options_known and launcher.options.rest[0].endswith(".py"):
            name, script = word.partition("=")[0], shown(launcher.options.rest[0])
            title = f"`{name}` comes after `{script}`, so {launcher.label} does not read it"
            fix = Fix(f"put it before `{script}`")
            yield attach_to_line(
                context, agent.group, build_finding("job-file", "warning", title, fixes=[fix], subject=name, at=word)
            )


def _is_lacking(agent: Agent, name: str) -> bool:
    name = name.replace("-", "_")
    return not agent.launcher.options.has(f"--{name}") and agent.config.value(name) is None


def _after_program(context: JobContext, group: Group) -> Iterator[Finding]:
    launcher, words = group.numbering, group.program.words
    if not isinstance(launcher, MpiLauncher | Srun):
        return
    pattern = _MPIRUN_OPTIONS if isinstance(launcher, MpiLauncher) else _SRUN_OPTIONS
    if any(each.endswith((".py", "_perf")) for each in words[:3]):
        for word in (word for word, after in pairwise([*words, ""]) if pattern.match(f"{word} {after}")):
            name = word.partition("=")[0]
            title = f"`{name}` comes after the program, so {launcher.label} does not read it"
            fix = Fix(f"put it before `{shown(words[0])}`")
            yield attach_to_line(
                context, group, build_finding("job-file", "warning", title, fixes=[fix], subject=name, at=word)
            )
            return


def _before_script(launcher: PythonLauncher) -> Finding | None:
    own, script, table = launcher.options.own, launcher.options.rest[0], launcher.grammar
    for at, word in enumerate(own):
        name = word.partition("=")[0]
        if isinstance(word, Loose):
            return None  # It may contain the script's name.
        known = table.read([name, "", ""]).given if name in launcher.unknown else True
        is_sure = isinstance(launcher, Torchrun)
        is_typo = with_correct_dashes(table, name) or (
            closest_option(table, name) if is_sure else _GROWING_FAMILIES.match(name)
        )
        if not known and is_known(name) and not is_typo:
            has_value = "=" not in word and at + 1 < len(own) and not own[at + 1].startswith("-")
            words = own[at : at + 2] if has_value else [word]
            fix = Fix(f"if it is the script's, put it after `{shown(script)}`", edits=_move_after_script(words, script))
            if word == "-u":
                fix = Fix(
                    "leave it out: the ranks' Python gets it anyway", edits=_move_after_script([word], script)[:1]
                )
            longer = [each.name for each in table.options if each.name.startswith(name) and name.startswith("--")]
            if len(longer) == 1:
                fix = Fix(f"write `{longer[0]}` in full, or {fix.title}", edits=replaced(name, longer[0]))
            why = "it reads every option that comes before the script, and stops at one that it does not know"
            title = f"{launcher.label} {'has no' if is_sure else 'is not known to have an'} option `{name}`"
            return build_finding(
                "job-file", "error" if is_sure else "warning", title, [why], [fix], subject=name, at=word
            )
    return None


def _move_after_script(words: list[str], script: str) -> tuple[Edit, ...]:
    """Return the edits that move `words` after the script, if they are unquoted words in shell text."""
    first, last, target = verbatim(words[0]), verbatim(words[-1]), extent(script)
    if not (first and last and target and verbatim(script)) or not first.end <= last.end < target.start:
        return ()
    text = first.source.text
    if not re.fullmatch(r"[\w=./:,+ -]+", moved := text[first.start : last.end]) or re.search(
        r"- +$", text[first.lines.start : first.start]
    ):
        return ()
    gap = re.compile(r"[ \t]+(\\\r?\n[ \t]*)?").match(text, last.end)
    if not gap or text[target.end : target.end + 1].strip():
        return ()
    return Span(first.source, first.start, gap.end()).edit(""), target._replace(start=target.end).edit(f" {moved}")
