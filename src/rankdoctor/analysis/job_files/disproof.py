"""Tells when the ranks of a check show that a finding from the script's text does not hold.

That takes evidence. A rule that merely found nothing in the ranks disproves nothing: a random port may be valid once.
"""

from collections.abc import Callable

from rankdoctor.analysis.gpu.job import drivers
from rankdoctor.analysis.job_files.text import request_of
from rankdoctor.engine.context import HostContext
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.model.report import Finding


def is_disproved(finding: Finding, hosts: list[HostContext]) -> bool:
    """Tell whether the hosts of the finding's launch contradict it. The check has not found the same fault itself."""
    disproves = _DISPROOFS.get(finding.rule)
    return bool(disproves and hosts) and all(disproves and disproves(finding, host) for host in hosts)


def _is_real(_: Finding, host: HostContext) -> bool:
    """Tell whether the job's own launchers started these ranks, so that the rule has measured what `lint` estimates."""
    return not host.group.modelled and not host.context.probe_results[host.group].breakdown


def _code_was_read(_: Finding, host: HostContext) -> bool:
    """Tell whether the check has read the job's real Python script. `lint` only guesses which file that is."""
    python = host.view.facts.python
    return bool(python and python.script and python.script_state == "present")


def _has_valid_code(finding: Finding, host: HostContext) -> bool:
    is_in_python = finding.location is not None and finding.location.path.endswith(".py")
    return is_in_python and _code_was_read(finding, host)


def _has_variable(finding: Finding, host: HostContext) -> bool:
    return all(host.view.env_of(rank).get(finding.subject or "") for rank in host.view.ranks)


def _really_has_variable(finding: Finding, host: HostContext) -> bool:
    return _is_real(finding, host) and _has_variable(finding, host)


def _has_slots(finding: Finding, host: HostContext) -> bool:
    """Tell whether the MPI launcher has accepted the number of ranks, or is one that never rejects it."""
    launchers = [launcher for launcher, _ in host.group.each(MpiLauncher)]
    has_no_limit = bool(launchers) and all(launcher.family != "openmpi" for launcher in launchers)
    return has_no_limit or (bool(launchers) and _is_real(finding, host))


def _has_gpus(finding: Finding, host: HostContext) -> bool:
    """Tell whether each rank on the host sees a GPU of its own."""
    counts = [len(driver.gpus) for job, driver in drivers(host.context) if job.host.view is host.view]
    return _is_real(finding, host) and bool(counts) and min(counts) >= len(host.view.ranks)


def _has_distinct_ranks(finding: Finding, host: HostContext) -> bool:
    peers = host.context.hosts_of_launch(host.group.launch)
    numbers = [peer.view.env_of(rank).get("RANK") for peer in peers for rank in peer.view.ranks]
    return _is_real(finding, host) and len(peers) > 1 and None not in numbers and len(set(numbers)) == len(numbers)


def _has_program(finding: Finding, host: HostContext) -> bool:
    """Tell whether `srun` has found the program. A warning is about lost variables, which that does not settle."""
    program = host.view.facts.program
    return finding.severity == "error" and _is_real(finding, host) and bool(program and program.path)


def _was_placed(_: Finding, host: HostContext) -> bool:
    """Tell whether the check has judged the same request, and has seen the program that `lint` can only guess at."""
    program = host.view.facts.program
    return bool(program and program.path and request_of(host.context, host.group))


def _has_masks(finding: Finding, host: HostContext) -> bool:
    return _was_placed(finding, host) or (_is_real(finding, host) and host.view.facts.cpu_counts is not None)


def _has_gpu_placement(finding: Finding, host: HostContext) -> bool:
    return _was_placed(finding, host) and finding.subject != "--num_processes"


_DISPROOFS: dict[str, Callable[[Finding, HostContext], bool]] = {
    "crowded-cpus": _has_masks,
    "dropped-setting": _really_has_variable,
    "duplicate-rank": _has_distinct_ranks,
    "idle-cpus": _was_placed,
    "idle-nodes": _was_placed,
    "invalid-syntax": _has_valid_code,
    "local-rank-argument": _code_was_read,
    "missing-launcher": _was_placed,
    "missing-package": _code_was_read,
    "missing-rank-variable": _code_was_read,
    "missing-script": _code_was_read,
    "repeated-program": _was_placed,
    "rejected-argument": _code_was_read,
    "scarce-shared-memory": _is_real,
    "too-few-gpus": _has_gpus,
    "too-few-slots": _has_slots,
    "too-many-threads": _has_masks,
    "unexported-environment": _has_program,
    "unexported-variable": _has_variable,
    "unset-variable": _has_variable,
    "unused-gpus": _has_gpu_placement,
    "wrong-rank-variable": _code_was_read,
}
