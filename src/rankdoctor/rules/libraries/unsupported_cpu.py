"""A program or library was built for a newer CPU than the host has.

You will have seen one of:

    ./solver: CPU ISA level is lower than required
    Illegal instruction (core dumped)

The file was built for an x86-64 level such as `x86-64-v4`, which includes AVX-512, often on a login node that is
newer than the compute nodes. The loader stops searching at such a file, so it also hides any later build that would
run.

    gcc -march=x86-64-v4 -mneeded ...    # before
    gcc -march=x86-64-v3 -mneeded ...    # after

From glibc 2.33 on, the loader rejects a file that is marked with too high a level, and the finding is an error. Each
host's own loader is asked which levels its CPU supports.

Most compilers do not mark files unless they are asked to. The only sign is then a directory named for a CPU, such as
`/apps/icelake`. That gives a warning, because the name may mislead and the job may never reach an instruction that the
host lacks.
"""

import re
from collections.abc import Iterator
from posixpath import dirname

from rankdoctor.analysis.builds.cpu_names import Target, target_of
from rankdoctor.analysis.libraries.faults import Case, cases_of, library_cases
from rankdoctor.analysis.libraries.wrong_copy import describe_loaded_copy, offer_replacement
from rankdoctor.data.builds import build_names
from rankdoctor.engine.context import Ask, HostContext, JobContext, Outcome, Stage, per_group
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.LOAD


def judge(context: JobContext) -> Iterator[Outcome]:
    for case in library_cases(context, "cpu"):
        yield case if isinstance(case, Ask) else _finding(case)
    for host in context.hosts:
        if not any(case.cause == "cpu" for case in cases_of(host)):
            yield from _named_for_another_cpu(host)


def _finding(case: Case) -> Outcome:
    host, fault = case.host, case.fault
    evidence = [describe_loaded_copy(case)] if fault.chain else []
    evidence.append(host.evidence(f"`{fault.path}` is marked {fault.detail}, a level that the host's loader rejects"))
    alternatives, fixes = offer_replacement(case)
    fixes.append(Fix(f"build `{case.name}` for the oldest CPU among the hosts, or request hosts with {fault.detail}"))
    title = f"`{case.name}` needs an {fault.detail} CPU, and the host's is older"
    return case.finding("library-mismatch", title, evidence + alternatives, fixes)


def _named_for_another_cpu(host: HostContext) -> Iterator[Finding]:
    facts = host.view.facts
    # If the launcher was only modelled, the probe read the login node's CPU.
    if facts.cpu is None or host.group.modelled:
        return
    paths = [each.path for load in facts.loads if load.when == "always" for each in load.libraries]
    if facts.program and facts.program.kind in ("native", "python") and facts.program.real_path:
        paths.insert(0, facts.program.real_path)
    by_target: dict[Target, list[str]] = {}
    for path in _paths_that_may_name_a_cpu(host, tuple(paths)):
        target = target_of(dirname(path), facts.cpu)
        if target and target.lacking(facts.cpu):
            by_target.setdefault(target, []).append(path)
    for target, files in by_target.items():
        finding = build_finding(
            "library-mismatch",
            "warning",
            f"the job loads files from a directory named for `{target.name}`, a CPU that the host does not have",
            [
                host.evidence(f"it loads {listed(files, 3)}"),
                host.evidence(f"the host's CPU lacks {listed(target.lacking(facts.cpu), 3)}"),
                host.evidence(
                    "the directory's name suggests that the files use those instructions; this is not confirmed"
                ),
            ],
            [Fix(f"use the builds for this host's CPU, or request `{target.name}` hosts")],
            subject=target.name,
        )
        yield host.report(finding)


@per_group
def _paths_that_may_name_a_cpu(_: HostContext, paths: tuple[str, ...]) -> list[str]:
    hint = re.compile(build_names().cpu_hint, re.I)
    return [path for path in paths if hint.search(dirname(path))]
