"""A Job: the launches of a command, each a set of groups of ranks."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from rankdoctor.launch.discovery import claimant, starts_ranks
from rankdoctor.launch.grammar import UsageError
from rankdoctor.launch.launcher import Build, Declined, Hop, Path, Program, Site, Step, Surveyor
from rankdoctor.launch.revision import Edits, carrying, parted
from rankdoctor.launch.shell.script import find_program
from rankdoctor.launch.shell.text import TextHop
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.skipped import Skipped
from rankdoctor.text.words import Argv, frozen, is_python, name_of

__all__ = ["Group", "Job", "read_job", "starts_ranks"]

H = TypeVar("H", bound=Hop)

MAX_DEPTH = 16


@dataclass(frozen=True, eq=False)
class Group:
    """The ranks that run one program through one chain of hops."""

    launch: int
    path: Path
    program: Program

    @property
    def hops(self) -> list[Hop]:
        return [step.hop for step in self.path]

    @property
    def numbering(self) -> Hop | None:
        """The innermost launcher that numbers ranks."""
        return next((hop for hop in reversed(self.hops) if hop.convention), None)

    @property
    def modelled(self) -> Hop | None:
        """The first hop in whose place a model answers."""
        return next((hop for hop in self.hops if hop.modelled), None)

    @property
    def folder(self) -> tuple[Hop, str] | None:
        """The innermost hop that carries a working folder to the ranks, and that folder."""
        inside = max((at for at, hop in enumerate(self.hops) if hop.container), default=0)
        folders = ((hop, hop.folder(branch)) for hop, branch in reversed(self.path[inside:]) if not hop.modelled)
        return next(((hop, folder) for hop, folder in folders if folder), None)

    def each(self, kind: type[H]) -> Iterator[tuple[H, int]]:
        """Its hops of this kind, each with the branch taken."""
        return ((hop, branch) for hop, branch in self.path if isinstance(hop, kind))


@dataclass(frozen=True)
class Job:
    root: Hop | Program
    groups: tuple[Group, ...]
    edits: Edits = ()
    """The changes with which its scripts were read, for the trial of a fix."""

    @property
    def command(self) -> Argv:
        return carrying(self.root.words, self.edits)

    def amended(self, changes: Mapping[Hop | Program, Argv]) -> Argv:
        """The whole command, with other words for some of its parts, carrying any edits to scripts."""
        edits: Edits | None = self.edits

        def spell(node: Hop | Program) -> Argv:
            nonlocal edits
            words = changes.get(node, node.words)
            if node not in changes and isinstance(node, Hop):
                inner = [spell(child) for child in node.children]
                if any(new != child.words for new, child in zip(inner, node.children, strict=True)):
                    words = node.spell(inner)
            words, edits = parted(words, edits)
            return words

        return carrying(frozen(spell(self.root)), edits)


def read_job(
    command: Argv, surveyor: Surveyor, outermost: Callable[[Argv, Site], Hop] | None = None, build: Build | None = None
) -> Job:
    """Read a command, asking `surveyor` about the places in it. Raises UsageError.

    `outermost` makes a hop that stands outside the command's own words. `build` makes each other hop in the place of
    its constructor.
    """
    command, edits = parted(command)
    site = Site(surveyor, build=build, edits=edits or ())
    root = _descend(outermost(command, site), site) if outermost else _read(command, site)
    groups: list[Group] = []
    launches: dict[Path, int] = {}
    for path, program in _ends(root, ()):
        # The branches of a launcher that numbers ranks are one launch; any other branch is its own.
        line = tuple(step for step in path if len(step.hop.children) > 1 and not step.hop.convention)
        groups.append(Group(launches.setdefault(line, len(launches)), path, program))
    # A script's settings are meant for its work, and would be judged wrongly on the errands beside it.
    work = [group for group in groups if not _is_errand(group)]
    for group in (each for each in groups if work and each not in work):
        hop, branch = next((hop, branch) for hop, branch in group.each(TextHop) if hop.path)
        hop.others += [Skipped(line.program, line.path, line.line) for line in hop.launches[branch:][:1]]
    return Job(root, tuple(work or groups), site.edits)


def _is_errand(group: Group) -> bool:
    texts = [hop for hop, _ in group.each(TextHop)]
    return any(hop.path for hop in texts) and (texts[-1].idle or any(hop.is_chore(group.program) for hop in texts))


def _ends(node: Hop | Program, path: Path) -> Iterator[tuple[Path, Program]]:
    if isinstance(node, Program):
        yield path, node
        return
    for branch, child in enumerate(node.children):
        yield from _ends(child, (*path, Step(node, branch)))


def _read(words: Argv, site: Site) -> Hop | Program:
    if not words:
        return Program(words)
    if len(site.path) >= MAX_DEPTH:
        return Program(words, opaque=f"launchers are nested more than {MAX_DEPTH} deep")
    if UNKNOWN in words[0]:
        return Program(words, opaque="its name comes from a substitution that was not run")
    kind = claimant(words, None)
    if kind is None and _may_be_launcher(words, site) and (station := find_program(words[0], site)):
        kind = claimant(words, station.executable)
    if kind is None:
        return Program(words)
    try:
        hop = site.build(kind, words, site) if site.build else kind(words, site)
    except Declined:
        return Program(words)
    except UsageError as error:
        if not any(isinstance(hop, TextHop) and hop.path for hop, _ in site.path):
            raise
        return Program(words, opaque=str(error))  # The fault is the script's, and not in how rankdoctor was called.
    if not hop.inner:
        return Program(words, opaque=f"{hop.label} is given no program that can be examined")
    return _descend(hop, site)


def _descend(hop: Hop, site: Site) -> Hop:
    for branch, inner in enumerate(hop.inner):
        deeper = replace(site, path=(*site.path, Step(hop, branch)), found=None)
        hop.children.append(inner if isinstance(inner, Program) else _read(inner, deeper))
    return hop


def _may_be_launcher(words: Argv, site: Site) -> bool:
    """An MPI launcher or a script can go by any name. Behind a launcher that starts ranks, a look costs a launch."""
    name = name_of(words[0])
    if is_python(name) or name.endswith(".py"):
        return False
    fans = [at for at, (hop, branch) in enumerate(site.path) if hop.count(branch) != 1 or hop.convention]
    if not fans or name.endswith(".sh") or any(starts_ranks(word) for word in words):
        return True
    word = f"./{name}" if "/" not in words[0] and site.path[-1].hop.finds_in_cwd else words[0]
    station = site.surveyor.station(site.path[: fans[0]], word, (), ())
    return station is not None and station.executable.kind == "script"
