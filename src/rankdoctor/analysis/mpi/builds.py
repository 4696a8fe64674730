"""Compares MPI builds, describes their differences, and builds commands that use one build on every host."""

import re
from collections.abc import Iterator
from posixpath import basename
from typing import NamedTuple

from rankdoctor.data.mpi_faults import Trait
from rankdoctor.engine.context import HostContext, JobContext
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.model.mpi_builds import Build, DaemonSurvey, Install, MpiBuilds
from rankdoctor.model.questions import Facts
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.model.views import CommandResult, LaunchFailure
from rankdoctor.text.wording import brief, listed
from rankdoctor.text.words import Argv

_SUPPORT_LIBRARY = re.compile(r"lib(open-rte|open-pal|hwloc|pmix)[-.]")
_TRAITS: tuple[Trait, ...] = ("vendor", "series", "version", "zlib", "hwloc", "pmix")


class FailedMpiLaunch(NamedTuple):
    """An MPI launcher that failed to launch the probe."""

    context: JobContext
    group: Group
    launcher: MpiLauncher
    breakdown: LaunchFailure

    @property
    def said(self) -> str:
        """Return the launcher's output from both trial launches."""
        return "\n".join(ran.said for ran in (self.breakdown.noop, self.breakdown.launch) if ran)

    @property
    def small_launch_passed(self) -> bool:
        """Return whether a trial with a command as short as the user's succeeded."""
        return self.breakdown.noop is not None and self.breakdown.noop.status == 0

    def quote(self, pattern: str) -> list[Evidence]:
        """Quote the first line of the launcher's output that matches the pattern, if any."""
        found = re.search(f"(?m)^.*(?:{pattern}).*", self.said)
        return [Evidence(f"a trial launch printed: {brief(found[0], 200)}")] if found else []

    def fix(self, title: str, words: Argv) -> Fix:
        return self.context.fix(title, self.launcher, words)


def failed_mpi_launches(context: JobContext) -> Iterator[FailedMpiLaunch]:
    """Yield each real MPI launch of the probe that failed."""
    for group, probe_result in context.probe_results.items():
        launcher = next((launcher for launcher, _ in group.each(MpiLauncher)), None)
        if launcher and not launcher.modelled and probe_result.breakdown:
            yield FailedMpiLaunch(context, group, launcher, probe_result.breakdown)


def describe_exit(ran: CommandResult) -> str:
    """Describe how a command ended."""
    return "did not end" if ran.status is None else f"ended with status {ran.status}"


def describe_trait(build: Build, name: Trait) -> str:
    """Describe one property of a build, or return "" if it is unknown."""
    version = build.version and f"{build.vendor} {build.version}"
    return {
        "vendor": build.vendor,
        "series": version.partition(".")[0] if build.vendor == "Open MPI" else "",
        "version": version,
        "zlib": {True: "zlib", False: "no zlib", None: ""}[build.zlib],
        "hwloc": build.hwloc.replace("external", "external hwloc"),
        "pmix": build.pmix and f"PMIx {build.pmix}",
    }[name]


def differing_traits(one: Build, other: Build) -> list[Trait]:
    """Return the properties that are known for both builds and differ."""
    return [name for name in _TRAITS if len({describe_trait(one, name), describe_trait(other, name)} - {""}) == 2]


def describe_build(build: Build) -> str:
    """Describe a build by its path and all its known properties."""
    parts = [
        describe_trait(build, "version") or build.vendor,
        *(describe_trait(build, name) for name in ("zlib", "hwloc", "pmix")),
    ]
    parts += [build.prefix and f"prefix {build.prefix}", build.build_id and f"build id {build.build_id[:12]}"]
    return f"`{build.path}` ({', '.join(filter(None, parts))})"


def builds_question(host: HostContext) -> MpiBuilds:
    """Return the question that identifies the host's MPI library and its support libraries."""
    return host.context.cached(_questions_by_view)[id(host.view)]


def _questions_by_view(context: JobContext) -> dict[int, MpiBuilds]:
    return {id(host.view): _question_for(host.view.facts) for host in context.hosts}


def _question_for(facts: Facts) -> MpiBuilds:
    if facts.mpi is None:
        return MpiBuilds(())
    paths = (each.path for load in facts.loads if load.when != "unreached" for each in load.libraries)
    return MpiBuilds((facts.mpi.path, *dict.fromkeys(path for path in paths if _SUPPORT_LIBRARY.match(basename(path)))))


def has_remote_ranks(host: HostContext) -> bool:
    """Return whether the ranks were really started on several hosts, or on a host other than their launcher's."""
    group = host.group
    return not group.modelled and (
        group.launch in host.context.cached(_multi_host_launches)
        or any(launcher.is_remote for launcher, _ in group.each(MpiLauncher))
    )


def _multi_host_launches(context: JobContext) -> set[int]:
    numbered = {group.launch for group in context.job.groups if group.numbering}
    return {number for number in numbered if len({host.name for host in context.hosts_of_launch(number)}) > 1}


def same_build_fixes(launch: FailedMpiLaunch, survey: DaemonSurvey) -> Iterator[Fix]:
    """Yield fixes that make every host use the same build, preferably the launcher's own."""
    launcher, own = launch.launcher, survey.launcher.daemon.build if survey.launcher.daemon else None

    def is_everywhere(prefix: str, build: Build) -> bool:
        return all(any(_is_install_of(each, prefix, build) for each in host.installs) for host in survey.remotes)

    if own and own.vendor and launcher.family == "openmpi":
        prefixes = (each.prefix for each in survey.remotes[0].installs)
        if prefix := next((each for each in prefixes if is_everywhere(each, own)), None):
            title = f"start the daemons from `{prefix}`, where the other hosts have the launcher's build"
            yield launch.fix(title, launcher.with_options(["--prefix", prefix], ["--prefix", "--noprefix"]))
    # The job was more likely built with the MPI that the other hosts start now than with any other that they have.
    started = {host.daemon.build.prefix for host in survey.remotes if host.daemon and host.daemon.build}
    shared = [each for each in survey.launcher.installs if each.launcher and is_everywhere(each.prefix, each.build)]
    likeliest = [each for each in shared if each.build.prefix in started] or shared
    if len({each.build.build_id or each.prefix for each in likeliest}) > 1:
        launchers = listed((each.launcher or "" for each in likeliest), last="or")
        yield Fix(f"launch with the MPI that the job was built with; every host has {launchers}")
        return
    for each in likeliest[:2]:
        words = launcher.with_options([], ["--prefix", "--noprefix"], each.launcher)
        if words != launcher.words:
            yield launch.fix(f"launch with `{each.launcher}`, a build that every host has", words)


def _is_install_of(install: Install, prefix: str, build: Build) -> bool:
    return (
        install.prefix == prefix and install.build.vendor == build.vendor and not differing_traits(install.build, build)
    )
