"""What each kind of hop makes of the environment, folder and files that it is started with."""

import posixpath
import re
from collections.abc import Callable, Iterable
from functools import cache

from rankdoctor.data.conventions import ROLES, conventions
from rankdoctor.jobfiles.launchers import Guessed
from rankdoctor.jobfiles.modelled_env import Contents, Ground
from rankdoctor.jobfiles.workload import SEARCH_PATHS, Environment, Mount
from rankdoctor.launch.container import Container
from rankdoctor.launch.launcher import Hop
from rankdoctor.launch.mpi.base import MpiHop
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.slurm.job_request import Request
from rankdoctor.launch.slurm.salloc import Salloc
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.launch.wrappers.env import Env
from rankdoctor.model.launcher_env import UNKNOWN

_ANY_MPI = ("ompi", "pmi", "pmix", "mvapich", "pals")
_BY_MPI_TYPE = {"pmi2": "pmi", "cray_shasta": "pmi", "pmix": "pmix"}


def through(hop: Hop, branch: int, outer: Ground, contents_of: Callable[[str | None], Contents]) -> Ground:
    """For a hop that stays in its pod, or outside all pods."""
    values = {name: value for name, value in outer.env.values.items() if hop.container or not hop.drops(name)}
    inner = outer._replace(env=outer.env._replace(values=values))
    if isinstance(hop, MpiHop):
        return as_rank(hop, branch, outer, inner)
    if isinstance(hop, Sbatch | Salloc):
        inner = _in_new_job(hop, inner)
    inner = _with(inner, _named(hop, branch, outer.env) if isinstance(hop, Srun) or not hop.container else {})
    if hop.container:
        inner = _inside(hop.container, inner, contents_of(hop.container.image))
    elif hop.workdir:
        inner = inner._replace(cwd=hop.workdir)
    return numbered(hop, inner)


def as_rank(hop: MpiHop, branch: int, launcher: Ground, session: Ground) -> Ground:
    """`session` is where the launcher's daemon starts the rank."""
    own = launcher.env.values
    given: dict[str, str | None] = {name: value for name, value in own.items() if hop.passes(branch, name)}
    for name, value in hop.variables(branch).items():
        if value is not None:
            given.pop(name, None)
            given[name] = value
        elif name in own:
            given[next(key for key in own if key == name)] = own[name]
        elif launcher.env.open:
            given[name] = UNKNOWN
    rank = _with(session, given)
    folder = posixpath.dirname(hop.station.executable.path or "")
    if hop.family == "openmpi" and launcher.image and session.role is not launcher.role and folder != "/usr/bin":
        # Most builds put their own prefix in front on other hosts, and all do when they are called by their path.
        ahead = {"PATH": folder, "LD_LIBRARY_PATH": f"{posixpath.dirname(folder)}/lib"}
        now = rank.env.values
        rank = _with(rank, {name: f"{new}:" + now[name] if now.get(name) else new for name, new in ahead.items()})
    opened = rank.env.open or (launcher.env.open and hop.passes(branch, "ANY"))
    return numbered(hop, rank._replace(env=rank.env._replace(open=opened), cwd=hop.folder(branch) or rank.cwd))


def _in_new_job(hop: Sbatch | Salloc, outer: Ground) -> Ground:
    options = {each.option.name: next(iter(each.values), None) for each in hop.options.given}
    request = Request({} if hop.unknown else options, len(hop.components) > 1)
    # Those of a job that this one is submitted from stay, unless Slurm sets them again.
    stale = {name: UNKNOWN for name in outer.env.values if outer.request and name.startswith("SLURM")}
    return _with(outer, stale | request.variables(isinstance(hop, Sbatch)))._replace(request=request)


def conventions_of(hop: Hop) -> list[str]:
    """Those by which its ranks may be numbered."""
    if isinstance(hop, Guessed):
        return list(_ANY_MPI)
    if isinstance(hop, Srun):
        return ["slurm", *(name for kind, name in _BY_MPI_TYPE.items() if hop.mpi_type.startswith(kind))]
    if isinstance(hop, PythonLauncher) and (hop.convention is None or hop.modelled):
        # Its configuration files, which are not at hand, choose how it starts its ranks.
        return [*filter(None, [hop.convention]), "torch", *_ANY_MPI]
    return [*filter(None, [hop.convention]), *["pmix"] * (hop.convention == "ompi")]


def rank_variables(names: Iterable[str]) -> list[str]:
    return [variable for name in names for variable in _set_by(name)]


@cache
def _set_by(name: str) -> list[str]:
    return [each for role in ROLES for each in conventions()[name].names(role)[: None if name == "slurm" else 1]]


def numbered(hop: Hop, ground: Ground) -> Ground:
    """With the hop's rank variables, whose values differ from rank to rank."""
    ground = _with(ground, dict.fromkeys(rank_variables(conventions_of(hop)), UNKNOWN))
    if isinstance(hop, Srun) and not hop.mpi_type:
        by_default = {
            name: f"the cluster's `MpiDefault` is `{kind}`"
            for kind in ("pmi2", "pmix")
            for name in rank_variables([_BY_MPI_TYPE[kind]])
            if name.startswith("PMI")
        }
        return ground._replace(perhaps={**ground.perhaps, **by_default})
    return ground


def _with(ground: Ground, changes: dict[str, str | None] | dict[str, str]) -> Ground:
    if not changes:
        return ground
    kept = {name: value for name, value in ground.env.values.items() if name not in changes}
    values = kept | {name: value for name, value in changes.items() if value is not None}
    return ground._replace(env=ground.env._replace(values=values))


def _named(hop: Hop, branch: int, env: Environment) -> dict[str, str | None]:
    """The variables that it sets or removes by name."""
    inner = hop.inner[branch]
    own = hop.words[: len(hop.words) - len(inner if isinstance(inner, list) else inner.words)]
    changes: dict[str, str | None] = {}
    for name in hop.sets:
        # `--export` parts its settings with commas.
        pattern = rf"(?:^|[,=])({re.escape(name)})=({'[^,]*' if isinstance(hop, Srun | Sbatch) else '.*'})"
        found = [(word, match) for word in own if (match := re.search(pattern, word, re.S))]
        if found and not (isinstance(hop, Srun) and name in env.values and not hop.drops(name)):
            word, match = found[-1]
            changes[word[slice(*match.span(1))]] = word[slice(*match.span(2))]
        elif not found:
            changes[name] = None if isinstance(hop, Env) else UNKNOWN
    return changes


def _inside(container: Container, outer: Ground, contents: Contents) -> Ground:
    image, values = contents.env, outer.env.values
    inherits = container.inherits != "none"
    inherited = {name: value for name, value in values.items() if inherits and name not in container.keeps_out}
    unseen = [name for name in SEARCH_PATHS if inherits and outer.env.open and name not in container.keeps_out]
    if container.inherits == "unless-image-sets" and image.open:
        # The image may set these itself. One whose files were read shows what becomes of the entries if it does not.
        lists = (*SEARCH_PATHS, "LD_PRELOAD")
        kept = [name for name in lists if name != "PATH" and name in inherited and contents.image]
        inherited = {name: value for name, value in inherited.items() if name in kept or name not in lists}
        inherited |= {name: f"{UNKNOWN}:" + inherited[name] for name in kept}
    layers = [inherited, image.values] if container.inherits == "unless-image-sets" else [image.values, inherited]
    passed = {name: values.get(name, UNKNOWN) for name in container.passes if name in values or outer.env.open}
    merged = {**dict.fromkeys(unseen, UNKNOWN), **layers[0], **layers[1], **passed, **container.settings}
    # A site's configuration mounts folders that the command does not name.
    implied = ("/home", "/tmp", outer.cwd) if inherits else ()
    mounts = tuple(map(Mount, [*(target for _, target in container.mounts), *implied]))
    env = Environment(merged, image.open or (inherits and outer.env.open))
    return outer._replace(env=env, cwd=container.workdir or UNKNOWN, contents=contents, mounts=mounts)
