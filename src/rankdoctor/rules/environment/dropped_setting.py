"""A variable that is set in your shell does not reach a rank.

There may be no error. The job runs on the wrong network interface, without its plugin, or with another copy of a
library, and only on some hosts. Open MPI gives your whole environment to the ranks on its own host, but only `OMPI_*`
to remote ranks, so a test on one host hides the fault. `ssh`, `sudo`, `srun --export=NONE`, Hydra's `-genvnone` and
DeepSpeed's runner drop variables too.

    mpirun -H a,b python train.py                          # before
    mpirun -x NCCL_SOCKET_IFNAME -H a,b python train.py    # after

The severity depends on the variable:

- `NCCL_*`, `FI_*` and `UCX_*` give a warning.
- A search path gives a warning if the lost directories contain something that the job uses. Otherwise it gives a note,
  or nothing in the case of PATH. If the loss is the reason that something is not found at all, it appears as evidence
  in that finding instead.
- Any variable that the job reads with no fallback gives an error.

In an MPIJob, sshd gives the ranks neither the worker's `env` nor the image's ENV, and Open MPI forwards the launcher's
variables only with `-x`. A lost setting from the manifest gives a warning, and one from the image gives a note.

An `export` in a script gives a warning if the launch then goes through `ssh`, through Open MPI with a list of hosts, or
into a Pyxis image that sets the variable itself.
"""

import re
from collections.abc import Iterator
from posixpath import basename, dirname

from rankdoctor.analysis.fixes import fix_by_forwarding, start_up_advice
from rankdoctor.analysis.libraries.faults import cases_of
from rankdoctor.analysis.pods.settings import dropped_in_pods, dropped_in_scripts
from rankdoctor.analysis.variables.forwarding import (
    SEARCH_PATHS,
    Loss,
    explain_lost_variable,
    find_loss,
    launcher_environments,
)
from rankdoctor.analysis.variables.reads import failing_reads, is_dropped
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage, per_group
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.questions import Listing, Startup
from rankdoctor.model.report import Evidence, Fix, Severity
from rankdoctor.text.wording import listed

STAGE = Stage.RUN
READS = "both"

_TUNING = ("NCCL_", "TORCH_NCCL_", "GLOO_", "FI_", "UCX_")
# Images and modules describe their NCCL in variables that NCCL does not read.
_DESCRIPTIVE = re.compile(r"_(VERSION|HOME|ROOT|DIR|PREFIX|COMMIT(ISH)?|BRANCH|URL)$")
_PLUGINS = ("libnccl", "libfabric", "libuc")


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from dropped_in_pods(context, _is_tuning)
        yield from dropped_in_scripts(context, _is_tuning)
        return
    for host in context.hosts:
        outcomes = [
            *_judge_required_variables(host),
            *_judge_tuning_variables(host),
            *(outcome for name in SEARCH_PATHS for outcome in _judge_search_path(host, name)),
        ]
        yield from outcomes
        if not outcomes and any(launcher.drop_reason("NCCL_DEBUG") for launcher in host.group.launchers):
            yield host.passed("that the shell's NCCL, libfabric and UCX settings reach the ranks")


def _is_tuning(name: str) -> bool:
    return name.startswith(_TUNING) and not _DESCRIPTIVE.search(name)


def _judge_required_variables(host: HostContext) -> Iterator[Outcome]:
    reads = [read for read in failing_reads(host) if is_dropped(host, read)]
    if reads:
        evidence = [host.evidence(f"reads {read.name}, with no fallback", read.place) for read in reads]
        yield from _report(host, list(dict.fromkeys(read.name for read in reads)), "error", evidence)


@per_group
def _tuning_variables(host: HostContext) -> set[str]:
    return {name for _, env in launcher_environments(host) for name in env if _is_tuning(name)}


def _judge_tuning_variables(host: HostContext) -> Iterator[Outcome]:
    required = {read.name for read in failing_reads(host) if read.certain}
    lost = [name for name in sorted(_tuning_variables(host) - required) if find_loss(host, name)]
    if lost:
        yield from _report(host, lost, "warning", [])


def _judge_search_path(host: HostContext, name: str) -> Iterator[Outcome]:
    lost = find_loss(host, name)
    if lost is None or not lost.entries or _explains_another_finding(host, lost):
        return
    listing = Listing(lost.entries)
    if name == "PATH" and not _program_varies(host):
        return
    if asks := host.pending(listing, Startup()):
        yield from asks
        return
    used = _files_found_through(host, name)
    held = {
        f"{directory}/{each}": used.get(each)
        for directory, names in (host.view.answer(listing) or {}).items()
        for each in names
        if each in used or (name == "LD_LIBRARY_PATH" and each.startswith(_PLUGINS))
    }
    if not held and (name == "PATH" or not host.view.answer(listing)):
        return
    evidence = [
        host.evidence(f"the ranks use `{instead}` instead of `{path}`" if instead else f"the ranks do not see `{path}`")
        for path, instead in list(held.items())[:3]
    ] or [host.evidence(f"nothing that the job was seen to use is in {listed(lost.entries)}")]
    yield from _report(host, [name], "warning" if held else "note", evidence)


def _report(host: HostContext, names: list[str], severity: Severity, evidence: list[Evidence]) -> Iterator[Outcome]:
    if asks := host.pending(Startup()):
        yield from asks
        return
    partly = names[0] in host.view.env and names[0] in SEARCH_PATHS
    if names[0] in host.view.env and not partly:
        evidence = [host.evidence(f"the ranks have the image's `{host.view.env[names[0]]}` instead"), *evidence]
    what = f"part of {listed(names)}" if partly else listed(names)
    finding = build_finding(
        "rank-env",
        severity,
        f"{what} {'does' if len(names) == 1 else 'do'} not reach the ranks",
        [*explain_lost_variable(host, names[0]), *evidence],
        [
            *(fix_by_forwarding(host, *names) or [Fix(f"set {listed(names)} on the ranks' hosts")]),
            *start_up_advice(host, names[0]),
        ],
        confidence="confirmed",
        subject=names[0],
    )
    yield host.report(finding, by_model=True)


def _files_found_through(host: HostContext, name: str) -> dict[str, str]:
    """Map the name of each file that the job looks up through this search path to the file that the ranks get."""
    facts = host.view.facts
    if name == "PATH":
        program = facts.program and (facts.program.interpreter or facts.program)
        return {program.word: program.path} if program and program.path else {}
    if name == "PYTHONPATH":
        packages = facts.python.packages if facts.python else {}
        return {module + end: f"{directory}/{module}" for module, directory in packages.items() for end in ("", ".py")}
    later = ("LD_LIBRARY_PATH", "runpath", "cache", "default")
    return {basename(each.name): each.path for load in facts.loads for each in load.libraries if each.via in later}


@per_group
def _program_varies(host: HostContext) -> bool:
    """Return whether the ranks run different programs. PATH differs after every login, and matters only if they do."""
    programs = (
        each.view.facts.program for each in host.context.hosts_of_launch(host.group.launch) if each.group is host.group
    )
    return len({(each.interpreter or each).real_path for each in programs if each}) > 1


def _explains_another_finding(host: HostContext, lost: Loss) -> bool:
    """Return whether the loss is already the evidence for a missing library or module."""
    facts = host.view.facts
    if lost.name == "LD_LIBRARY_PATH":
        copies = (copy for case in cases_of(host) if case.severity != "note" for copy in case.search.copies)
        return any(dirname(copy.path) in lost.entries for copy in copies)
    return bool(facts.python and any(each.certain for each in facts.python.missing))
