"""An MPI launcher is given an option that belongs to another MPI.

You will have seen one of these:

    mpirun: Error: unknown option "-ppn"
    [mpiexec@gpu01] match_arg (utils/args/args.c:163): unrecognized argument x

Every MPI calls its launcher `mpirun` or `mpiexec`, so a command written for one MPI is often run with another.

    mpirun -x NCCL_DEBUG=INFO -H gpu01,gpu02 ./train           # before, where `mpirun` is MPICH's
    mpirun -genv NCCL_DEBUG INFO -hosts gpu01,gpu02 ./train    # after

Only options that the launcher is known to reject are reported. Any other unknown option makes the check incomplete,
because rankdoctor does not launch with options that it does not know.
"""

from collections.abc import Iterator

from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.mpi.foreign_options import foreign_to, native_equivalent
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.LAUNCH


def judge(context: JobContext) -> Iterator[Outcome]:
    for group in context.job.groups:
        yield from (_finding(context, group, launcher) for launcher, _ in group.each(MpiLauncher) if launcher.foreign)


def _finding(context: JobContext, group: Group, launcher: MpiLauncher) -> Finding:
    names = [each.words[0].partition("=")[0] for each in launcher.foreign]
    owner, executable = foreign_to(launcher.kind).owner, launcher.launcher_env.executable
    version = executable.mpi_launcher.version if executable.mpi_launcher else ""
    fixes = [Fix(f"if the job was built for that MPI, launch it with {owner}")]
    if words := launcher.with_native_options():
        omitted = [" ".join(each.words[:2]) for each in launcher.foreign if not native_equivalent(each)]
        title = "use this launcher's own options"
        if omitted:
            title += f", which leaves out {listed(omitted)}"
        fixes.insert(0, context.fix(title, launcher, words))
    else:
        lacking = [name for name, each in zip(names, launcher.foreign, strict=True) if native_equivalent(each) is None]
        fixes.append(Fix(f"otherwise remove {listed(lacking)}"))
    finding = build_finding(
        "mpi",
        "error",
        f"{launcher.label} does not accept {listed(names, last='or')}",
        [
            Evidence(
                f"`{launcher.words[0]}` is `{executable.real_path}` {version}".strip(), launcher.launcher_env.host
            ),
            Evidence(f"{listed(names)} {'are options' if len(set(names)) > 1 else 'is an option'} of {owner}"),
        ],
        fixes,
        confidence="likely",
        subject=names[0],
        launch=group.launch,
        hosts=[launcher.launcher_env.host],
    )
    # If an outer launcher was only modelled, this command may be a different file on the real hosts.
    return finding if group.modelled is launcher else context.place_finding(finding, group, launcher.launcher_env.host)
