"""Presents a running job's ranks as the views that `check`'s rules judge."""

from collections.abc import Mapping
from posixpath import basename
from typing import Any

from rankdoctor.data.conventions import conventions
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Program, Step
from rankdoctor.launch.running import RunningLauncher
from rankdoctor.model import live
from rankdoctor.model.loads import Library, Load
from rankdoctor.model.python import PythonFacts
from rankdoctor.model.questions import Asked, Basics, Facts, Question
from rankdoctor.model.views import HostView, ProbeResult, Rank


class SampleCollector:
    """Has the environment and the libraries of one launch's ranks. It refuses every further question."""

    max_rounds = 2

    def __init__(self, views: list[HostView]) -> None:
        self.probe_result = ProbeResult(views)

    def ask(self, asked: Asked, /) -> Mapping[Question[Any], Exception]:
        for view in self.probe_result.views:
            view.refusals.update(dict.fromkeys(asked, "nothing is tried beside a running job"))
        return {}


def collect_launches(sample: live.JobSample) -> dict[Group, SampleCollector]:
    """Return a group for each launch whose ranks a known launcher has numbered."""
    groups: dict[str, Group] = {}
    views: dict[str, dict[object, HostView]] = {}
    facts: dict[object, Facts] = {}
    for host, process, rank in sample.ranks():
        if rank.launcher not in conventions() or process.environment is None or process.libraries is None:
            continue
        if rank.world not in groups:
            program = Program(list(process.command[:1]))
            groups[rank.world] = Group(len(groups), (Step(RunningLauncher(rank.launcher, program), 0),), program)
            views[rank.world] = {}
        key = host.name, process.environment, process.libraries
        if key not in views[rank.world]:
            kind = process.libraries, repr(process.builds)
            if kind not in facts:
                facts[kind] = _describe(process, sample.libraries[process.libraries])
            env = sample.environments[process.environment]
            views[rank.world][key] = HostView(host.name, "", process.cwd or "/", env, [], {Basics(): facts[kind]})
        views[rank.world][key].ranks.append(Rank(rank.number, process.own_environment))
    return {group: SampleCollector(list(views[world].values())) for world, group in groups.items()}


def _describe(process: live.Process, paths: tuple[str, ...]) -> Facts:
    builds, program = process.builds or live.Builds(), "".join(process.command[:1])
    libraries = tuple(Library(basename(path), path, "loaded") for path in paths)
    python = None
    if builds.packages:
        start = (None, True) if builds.starts_mpi else None
        python = PythonFacts(
            program, packages=dict.fromkeys(builds.packages, ""), versions=builds.packages, mpi_start=start
        )
    return Facts(
        python=python,
        loads=(Load("program", "program", program, libraries=libraries),),
        # Of two MPIs in one process, the list of mapped files does not show which is the program's own.
        mpi=builds.mpis[0] if len(builds.mpis) == 1 else None,
        mpis=builds.mpis,
        starts_mpi=builds.starts_mpi,
    )
