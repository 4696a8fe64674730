"""Chooses among the installed builds of a library, program or package, for every rule that offers another copy.

A job that starts with a build does not necessarily compute correctly with it. So a fix names a build only if it fits
every host, and either no other build fits or there is evidence for this one. Otherwise the builds are only listed.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from posixpath import dirname, normpath
from typing import NamedTuple

from rankdoctor.analysis.builds.cpu_names import target_of, without_target
from rankdoctor.analysis.variables.forwarding import shell_entries, split_search_path
from rankdoctor.data.search_locations import places
from rankdoctor.engine.context import HostContext, per_group
from rankdoctor.model.launcher_env import Executable
from rankdoctor.model.questions import Cpu, Startup
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.text.wording import listed

_MOST_SHOWN = 12
_SYSTEM_PREFIXES = ("", "/", "/usr", "/usr/local")


class BuildCandidate(NamedTuple):
    """An installed copy that a fix could name."""

    path: str
    build: Hashable
    """A value that is equal for identical copies."""
    files: tuple[str, ...] = ()
    """Its real path, and the real paths of the files that come with it."""
    rejection: str = ""
    """Why the job cannot use it, as the end of a sentence that begins with its path. It is empty if the copy fits."""

    @property
    def directory(self) -> str:
        return dirname(self.path)


class Preference(NamedTuple):
    """A kind of evidence for a build. Applying it keeps the candidates with the highest score."""

    reason: str
    score: Callable[[BuildCandidate], int]


class Choice(NamedTuple):
    """The result of comparing candidates."""

    remaining: list[BuildCandidate]
    """One copy of each build that fits and that no preference has ruled out."""
    rejected: list[BuildCandidate]
    reason: str = ""
    """The evidence that singled out one build among several."""

    @property
    def chosen(self) -> BuildCandidate | None:
        """Return the chosen build, or None unless exactly one remains."""
        return self.remaining[0] if len(self.remaining) == 1 else None

    def evidence(self, host: HostContext) -> list[Evidence]:
        """Explain why builds were rejected, and why one was chosen or none could be."""
        texts = [f"`{each.path}` {each.rejection}" for each in self.rejected[:3]]
        if self.rejected[3:]:
            texts.append(f"these do not fit either: {listed((each.path for each in self.rejected[3:]), 3)}")
        if self.chosen and self.reason:
            texts.append(f"of several builds, `{self.chosen.path}` is chosen: {self.reason}")
        if len(self.remaining) > 1:
            paths = listed((each.path for each in self.remaining), _MOST_SHOWN)
            texts.append(f"several different builds are installed, and nothing shows which one is meant: {paths}")
        return [host.evidence(text) for text in texts]

    def advice(self, action: str) -> list[Fix]:
        """Return advice for when no build was chosen. `action` says how to put a build to use."""
        if len(self.remaining) > 1:
            return [Fix(f"choose the build that the job was built for: load its module, or {action}")]
        if self.rejected and not self.remaining:
            return [Fix(f"install a build that fits this job and its hosts, and {action}")]
        return []


def program_candidate(program: Executable) -> BuildCandidate:
    """Describe a copy of a program. Links to one Python count as different builds, since each has its own packages."""
    path = program.path or program.word
    build = path if program.kind == "python" else program.build or program.real_path
    return BuildCandidate(path, build, (program.real_path or path,))


def choose_build(
    host: HostContext, candidates: Iterable[BuildCandidate], preferences: Sequence[Preference] = ()
) -> Choice:
    """Drop the candidates that do not fit, then apply the preferences in order until one build is left."""
    judged = [each._replace(rejection=each.rejection or _cpu_rejection(host, each)) for each in candidates]
    fitting, reason = [each for each in judged if not each.rejection], ""
    for preference in preferences:
        if len(_one_per_build(fitting)) > 1:
            best = max(map(preference.score, fitting))
            fitting, reason = [each for each in fitting if preference.score(each) == best], preference.reason
    if len(_one_per_build(fitting)) > 1 and (closest := _closest_to_cpu(host, fitting)):
        fitting, reason = closest, "its directory is named for the CPU that best matches the hosts"
    return Choice(_one_per_build(fitting), [each for each in judged if each.rejection], reason)


def prefer_users_search_path(
    host: HostContext, variable: str, candidates: Sequence[BuildCandidate]
) -> list[Preference]:
    """Prefer the build that the user's shell or start-up files put in this search path.

    If a value has several, the first one counts, as it would in that shell. This needs the answer to `Startup()`.
    """
    directories = {each.directory for each in candidates}

    def first_in(*values: Iterable[str]) -> Callable[[BuildCandidate], int]:
        first_entries = {next((entry for entry in value if entry in directories), None) for value in values}
        return lambda each: each.directory in first_entries

    broken = [each for each in host.view.facts.search_paths if each.variable == variable]
    intended = [dirname(each.text) if each.state == "file" else each.meant or "" for each in broken]
    settings = [split_search_path(each.value) for each in host.view.answer(Startup()) or () if each.name == variable]
    searched = [*shell_entries(host, variable), *split_search_path(host.view.env.get(variable, ""))]
    return [
        Preference(f"your {variable} names it", first_in(searched)),
        Preference(
            f"a broken entry of {variable} was meant to name it", first_in(split_search_path(":".join(intended)))
        ),
        Preference(f"a start-up file puts it in {variable}", first_in(*settings)),
    ]


def prefer_installed_with(host: HostContext, path: str) -> Preference:
    """Prefer the build that is in the same installation as this file."""

    def closeness(candidate: BuildCandidate) -> int:
        if candidate.directory == dirname(normpath(path)):
            return len(path)
        prefix = _install_prefix(candidate.directory)
        if prefix in (*_SYSTEM_PREFIXES, host.view.env.get("HOME")) or not normpath(path).startswith(f"{prefix}/"):
            return 0
        return len(prefix)

    return Preference(f"it is installed with `{path}`", closeness)


def prefer_active_prefix(host: HostContext) -> Preference:
    """Prefer the build under a prefix that a variable such as CONDA_PREFIX or EBROOTHDF5 names."""
    envs = (host.context.shell.env, host.view.env)
    pattern = re.compile(places()["variables"])
    prefixes = {normpath(value) for env in envs for name, value in env.items() if pattern.search(name)}
    prefixes -= set(_SYSTEM_PREFIXES)
    return Preference(
        "one of your variables names its prefix", lambda each: _install_prefix(each.directory) in prefixes
    )


def _install_prefix(directory: str) -> str:
    """Return the root of the installation that holds a `bin` or `lib` directory, or "" for any other."""
    found = re.match(r"(.*)/lib(64)?/python[\d.]+/", directory) or re.match(r"(.*)/(bin|lib|lib64)(/|$)", directory)
    return found[1] if found else ""


def _one_per_build(candidates: list[BuildCandidate]) -> list[BuildCandidate]:
    """Return the first copy of each build."""
    firsts: dict[Hashable, BuildCandidate] = {}
    for each in candidates:
        firsts.setdefault(each.build, each)
    return list(firsts.values())


@per_group
def _cpus_of_launch(host: HostContext) -> dict[Cpu, str]:
    """Return each kind of CPU in the launch, with a host that has it. A single fix has to suit them all."""
    cpus: dict[Cpu, str] = {}
    for other in host.context.hosts_of_launch(host.group.launch):
        # If the launcher was only modelled, the probe read the login node's CPU.
        if other.view.facts.cpu and not other.group.modelled:
            cpus.setdefault(other.view.facts.cpu, other.view.host)
    return cpus


def _cpu_rejection(host: HostContext, candidate: BuildCandidate) -> str:
    """Return why some host's CPU cannot run the candidate, judging by its directories' names, or ""."""
    return _cpu_rejection_of_directories(host, tuple(dict.fromkeys(map(dirname, (candidate.path, *candidate.files)))))


@per_group
def _cpu_rejection_of_directories(host: HostContext, directories: tuple[str, ...]) -> str:
    for cpu, hostname in _cpus_of_launch(host).items():
        for directory in directories:
            target = target_of(directory, cpu)
            if target and (lacking := target.lacking(cpu)):
                where = "is in a directory" if directory == directories[0] else f"leads to `{directory}`, which is"
                return f"{where} named for `{target.name}`, and the CPU of {hostname} lacks {listed(lacking, 3)}"
    return ""


def _closest_to_cpu(host: HostContext, candidates: list[BuildCandidate]) -> list[BuildCandidate]:
    """Return the builds that best match the hosts' CPU, if the candidates are one package built for several CPUs."""
    cpu = next(iter(_cpus_of_launch(host)), None)
    if cpu is None or len({without_target(each.directory, cpu) for each in candidates}) > 1:
        return []
    scores = {}
    for each in candidates:
        target = target_of(each.directory, cpu)
        scores[each] = (target.vendor in (cpu.vendor, "generic"), len(target.flags)) if target else (True, 0)
    return [each for each in candidates if scores[each] == max(scores.values())]
