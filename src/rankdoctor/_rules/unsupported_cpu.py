"""A program or library is marked as needing a newer CPU than the host has, so the loader refuses it.

You will have seen:

    ./solver: CPU ISA level is lower than required

The file was built for an x86-64 level such as `x86-64-v4`, which includes AVX-512, often on a login node that is
newer than the compute nodes. The loader does not search on after such a file, so it also hides a build that would
run.

    gcc -march=x86-64-v4 -mneeded ...    # before
    gcc -march=x86-64-v3 -mneeded ...    # after

Each host's own loader says which levels its CPU has. Loaders before glibc 2.33 make no such test, and most
compilers leave no mark unless they are asked to. Such a file loads and dies of `Illegal instruction`, which this
rule does not predict.
"""

from collections.abc import Iterator

from rankdoctor._model.report import Fix
from rankdoctor._rules._libraries import Case, cases
from rankdoctor._rules._scene import Ask, Outcome, Scene, Stage
from rankdoctor._rules._wrong_copy import chosen, replacement

STAGE = Stage.LOAD


def judge(scene: Scene) -> Iterator[Outcome]:
    for case in cases(scene, "cpu"):
        yield case if isinstance(case, Ask) else _finding(case)


def _finding(case: Case) -> Outcome:
    sight, fault = case.sight, case.fault
    evidence = [chosen(case)] if fault.chain else []
    evidence.append(sight.evidence(f"`{fault.path}` is marked {fault.detail}, a level that the host's loader refuses"))
    seen, fixes = replacement(case)
    fixes.append(Fix(f"build `{case.name}` for the oldest CPU among the hosts, or ask for hosts with {fault.detail}"))
    title = f"`{case.name}` needs an {fault.detail} CPU, and the host's is older"
    return case.finding("library-mismatch", title, evidence + seen, fixes)
