"""The launcher fails, whatever program it is given.

When the probe's launch fails and every host can be logged in to, a check launches a program that does nothing,
padded to the size of your command. If that fails too, the finding is an error, and quotes the launcher: a binding
that cannot be made, a component that does not exist, an allocation that cannot be granted. Where another rule knows
the cause, its finding takes this one's place. MPI daemons of a different build from the launcher's are listed, but
not blamed. If `explain` knows the error message of Slurm or the MPI, that gives the finding its category and advice.

If the small launch passes, Open MPI gets a warning: a job that starts today may fail as its command, environment or
host list grows.

In both cases the hosts are then examined over plain ssh. A launcher that does not answer in time, and a `sudo`
that refuses the probe, make the check incomplete instead.
"""

import re
from collections.abc import Iterator
from posixpath import dirname

from rankdoctor.analysis.launcher_errors import explain_launcher_error
from rankdoctor.analysis.mpi.builds import describe_build, describe_exit, differing_traits
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.engine.origins import add_origins
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm import multi_prog
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.launch.wrappers.sudo import Sudo
from rankdoctor.model.report import Category, Evidence, Finding, Fix, Passed, Severity, Unchecked
from rankdoctor.model.skipped import Thing
from rankdoctor.model.views import CommandResult, LaunchFailure
from rankdoctor.text.wording import brief

STAGE = Stage.LAUNCH

_NOT_FOUND = r"(?i)no such|not exist|n't exist|not ?found|out of range"
"""Words in a wrapper's error message which show that the command names something that does not exist."""


def judge(context: JobContext) -> Iterator[Outcome]:
    for group, probe_result in context.probe_results.items():
        yield from _rejected_options(context, group)
        # A skipped line may create the file or directory that the launcher needs.
        for launcher in (
            each for each in group.launchers if each.refusal and not _why_may_exist(context, group, [each])
        ):
            yield build_finding(
                "job-file",
                "warning",
                f"{launcher.label} would refuse to start",
                [Evidence(f"according to rankdoctor's model of it, {launcher.refusal}")],
                launch=group.launch,
            )
        for srun, _ in group.each(Srun):
            yield from _bad_configuration(context, group, srun)
        yield from _rejected_hostfiles(context, group)
        breakdown = probe_result.breakdown
        if context.deep and breakdown is None:
            yield from _large_launch(group, tuple(dict.fromkeys(view.host for view in probe_result.views)))
        if breakdown is None or any(each.ran.status != 0 for each in breakdown.logins):
            continue
        notes = {note.kind for note in probe_result.notes} & {"no-folder", "no-file", "no-script"}
        gave_up = not probe_result.views and any(note.kind == "failed" for note in probe_result.notes)
        if gave_up or any(branch in launcher.stops for launcher, branch in group.each(ShellTextLauncher)):
            continue  # The shell exited during the script's set-up, before the launcher ran.
        needs_directory = any(launcher.needs_directory(branch) for launcher, branch in group.path)
        if not notes and not (needs_directory and any(view.facts.workdir_missing for view in probe_result.views)):
            yield from _judge(context, group, breakdown)


def _bad_configuration(context: JobContext, group: Group, srun: Srun) -> Iterator[Finding]:
    if srun.bad_configuration is None or srun.launcher_env is None:
        return
    name, why = srun.bad_configuration
    was_read = why != multi_prog.UNREADABLE
    if was_read or not context.why_may_exist(group, "file", name):
        finding = build_finding(
            "job-file",
            "error",
            f"the `--multi-prog` file `{name}` {why}",
            ["srun then starts no task"],
            [Fix("give it one line of task numbers and a program for every task" if was_read else "correct its path")],
            subject=name,
        )
        yield context.place_finding(finding, group, srun.launcher_env.host, by_model=was_read)


def _rejected_hostfiles(context: JobContext, group: Group) -> Iterator[Finding]:
    """Report a hostfile in the wrong format, in a job that was not queued. Elsewhere the launcher itself rejects it."""
    if not any(launcher.queues and launcher.modelled for launcher in group.launchers):
        return
    for launcher, _ in group.each(MpiLauncher):
        for bad in (each for each in launcher.bad_hostfiles if each.line and launcher.hostfile_text(each.path)):
            if launcher.is_hostfile_written(bad.path) or not context.why_may_exist(group, "file", bad.path):
                finding = build_finding(
                    "job-file",
                    "error",
                    f"line {bad.line} of the hostfile `{bad.path}` {bad.why}",
                    [f"{launcher.label} then starts no rank"],
                    [Fix("correct the line, or leave the hostfile out, so that the scheduler gives the hosts")],
                    subject=bad.path,
                )
                yield context.place_finding(finding, group, launcher.launcher_env.host, by_model=True)


def _rejected_options(context: JobContext, group: Group) -> Iterator[Finding]:
    """Report an option on a launcher's command line that the installed launcher has been seen to reject."""
    is_optional = any(branch in shell.optional for shell, branch in group.each(ShellTextLauncher))
    for launcher in group.launchers:
        written = {word.partition("=")[0] for word in launcher.words}
        for name in [each for each in launcher.rejected_options if each in written][:1]:
            finding = build_finding(
                "job-file",
                "warning" if is_optional else "error",
                f"{launcher.label} has no option `{name}`",
                [f"the installed {launcher.label} rejects it, so none of the site's plugins adds it"],
                [Fix("remove it, or look for its name in `--help`")],
                subject=name,
                launch=group.launch,
            )
            yield add_origins(finding, group)


def _why_may_exist(context: JobContext, group: Group, launchers: list[Launcher]) -> str | None:
    """Return why a launcher, or a file or directory that its options name, may exist only when the job runs."""
    wanted: list[tuple[Thing, str]] = []
    for launcher in (each for each in launchers if each.words and not isinstance(each, ShellTextLauncher)):
        inner = {word for child in launcher.children for word in child.words}
        parts = (part for word in launcher.words if word not in inner for part in re.split("[=,:]", word))
        for name in (part for part in parts if part and not part.startswith("-") and not part.isdecimal()):
            wanted += [("file", name), ("directory", name)]
        if isinstance(launcher, Srun):
            # It creates its log files, but not their directories.
            logs = launcher.options.all("--output", "--error")
            wanted += [("directory", dirname(each.value)) for each in logs if "/" in each.value]
        if launcher.launcher_env and launcher.launcher_env.executable.kind == "absent":
            wanted.append(("software", launcher.words[0]))
    return next(filter(None, (context.why_may_exist(group, *each) for each in wanted or [("file", "")])), None)


def _large_launch(group: Group, hosts: tuple[str, ...]) -> Iterator[Passed]:
    """Yield a pass for large launches.

    The probe is in the launch message, far above the size that Open MPI compresses.
    """
    for launcher, _ in group.each(MpiLauncher):
        if (
            launcher.family == "openmpi"
            and launcher.is_remote
            and not group.modelled
            and set(hosts) - {launcher.launcher_env.host}
        ):
            yield Passed("a launch message above Open MPI's 4 KB compression threshold", hosts)


def _judge(context: JobContext, group: Group, breakdown: LaunchFailure) -> Iterator[Outcome]:
    launcher = next(
        (launcher for launcher in reversed(group.launchers) if launcher.is_remote or isinstance(launcher, MpiLauncher)),
        None,
    )
    said = (breakdown.noop or breakdown.launch).said
    blamed = next(
        (each for each in reversed(group.launchers) if each.error_pattern and re.search(each.error_pattern, said)), None
    )
    probe_only_error = next(
        (why for each in group.launchers for pattern, why in each.probe_only_errors if re.search(pattern, said)), None
    )
    launcher = blamed or launcher
    label = launcher.label if launcher else group.launchers[0].label if group.launchers else "this host"
    ran = breakdown.launch
    small = ran if breakdown.stage == "allocation" else breakdown.noop
    seen = {view.host for view in context.probe_results[group].views}
    silent = tuple(each.host for each in breakdown.logins if each.host not in seen)
    what = f"the ranks behind {label}"
    if probe_only_error:
        yield Unchecked(what, probe_only_error + _quoted(breakdown.noop or ran), silent, required=True)
    elif ran.status is None and launcher and launcher.hang_pattern and re.search(launcher.hang_pattern, ran.said):
        yield _finding(group, "error", f"{label} fails to launch", ran, "the probe's launch", [])
    elif ran.status is None or small is None or small.status is None:
        waited = "no allocation was granted" if breakdown.stage == "allocation" else "the launch did not end"
        seconds = (small or ran).seconds if ran.status is not None else ran.seconds
        yield Unchecked(what, f"{waited} in {seconds:.0f} s" + _quoted(ran), silent, required=True)
    elif small.status == 0:
        if (
            isinstance(launcher, MpiLauncher)
            and launcher.family == "openmpi"
            and breakdown.over_ssh
            and ran.status != 0
        ):
            yield _finding(
                group,
                "warning",
                f"{label} starts a small launch, and fails on a larger one",
                ran,
                "the probe's launch",
                _differing_daemons(breakdown),
            )
        else:
            yield Unchecked(what, "not every rank of the probe answered" + _quoted(ran), silent, required=True)
    elif any(group.each(Sudo)) and re.search(r"^(sudo:|Sorry, user)", small.said, re.M):
        yield Unchecked(what, "`sudo` does not run the probe without a prompt" + _quoted(small), required=True)
    elif why := _why_may_exist(context, group, group.launchers):
        yield Unchecked(what, f"the launch failed, but {why}" + _quoted(small), required=True)
    elif blamed and group.modelled:
        finding = _finding(group, "error", f"{label} fails to launch", small, "a launch on this host", [])
        yield context.place_finding(finding, group, context.shell.host)
    else:
        tried = (
            "a short allocation with the same options" if small is ran else "a launch of a program that does nothing"
        )
        yield _finding(group, "error", f"{label} fails to launch", small, tried, _differing_daemons(breakdown))


def _differing_daemons(breakdown: LaunchFailure) -> list[str]:
    survey = breakdown.daemons
    if survey is None or survey.launcher.daemon is None or (own := survey.launcher.daemon.build) is None:
        return []
    builds = {each.daemon.build: each.host for each in reversed(survey.remotes) if each.daemon and each.daemon.build}
    odd = [
        f"on {host} it starts {describe_build(build)}" for build, host in builds.items() if differing_traits(own, build)
    ]
    return (
        [f"the builds differ, which may not be the cause: the launcher is {describe_build(own)}", *odd[:3]]
        if odd
        else []
    )


def _finding(group: Group, severity: Severity, title: str, ran: CommandResult, tried: str, also: list[str]) -> Finding:
    category: Category = "mpi" if any(group.each(MpiLauncher)) else "unknown"
    said = _paragraphs(ran)
    if any(launcher.error_pattern and re.search(launcher.error_pattern, ran.said) for launcher in group.launchers):
        category = "job-file" if re.search(_NOT_FOUND, ran.said) else "unknown"
        said = [each for each in said if re.search(_NOT_FOUND, each)] or said
    known = explain_launcher_error(ran.said) if severity == "error" else None
    evidence = [
        f"{tried} {describe_exit(ran)}",
        *(f"it said: {each}" for each in said[:3]),
        *also,
    ]
    hostfiles = [
        Evidence(bad.why, launcher.launcher_env.host, bad.path, bad.line)
        for launcher, _ in group.each(MpiLauncher)
        for bad in launcher.bad_hostfiles
    ]
    return build_finding(
        "job-file" if hostfiles else known.category if known else category,
        severity,
        f"{title}: {known.meaning}" if known and known.meaning else title,
        [*hostfiles, *map(Evidence, evidence)],
        (Fix(known.advice),) if known and known.advice else (),
        launch=group.launch,
        retry=None,
    )


def _paragraphs(ran: CommandResult) -> list[str]:
    """Split a launcher's output into messages. Open MPI frames each in lines of dashes; others print one to a line."""
    framed = "-" * 20 in ran.said
    parts = re.split(r"-{20,}", ran.said) if framed else ran.said.splitlines()
    return list(dict.fromkeys(brief(each, 240) for each in parts if each.strip()))


def _quoted(ran: CommandResult) -> str:
    return "".join(f" ({each})" for each in _paragraphs(ran)[:1])
