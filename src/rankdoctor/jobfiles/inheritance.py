"""What each kind of launcher makes of the environment, directory and files that it is started with."""

import posixpath
import re
from collections.abc import Callable, Iterable
from functools import cache

from rankdoctor.data.conventions import ROLES, conventions
from rankdoctor.jobfiles.modelled_env import Contents, ModelledEnv
from rankdoctor.jobfiles.workload import Mount
from rankdoctor.launch.container import Container
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.slurm.request import predicted_variables
from rankdoctor.launch.slurm.salloc import Salloc
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.launch.wrappers.env import Env
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.interpret.results import SEARCH_PATHS, Environment

_ANY_MPI = ("ompi", "pmi", "pmix", "mvapich", "pals")
_BY_MPI_TYPE = {"pmi2": "pmi", "cray_shasta": "pmi", "pmix": "pmix"}


def through(
    launcher: Launcher, branch: int, outer: ModelledEnv, contents_of: Callable[[str | None], Contents]
) -> ModelledEnv:
    """For a launcher that stays in its pod, or outside all pods."""
    values = {
        name: value for name, value in outer.env.values.items() if launcher.container or not launcher.drop_reason(name)
    }
    inner = outer._replace(env=outer.env._replace(values=values))
    if isinstance(launcher, MpiLauncher):
        return as_rank(launcher, branch, outer, inner)
    if isinstance(launcher, Sbatch | Salloc):
        inner = _in_new_job(launcher, inner)
    inner = _with(
        inner, _named(launcher, branch, outer.env) if isinstance(launcher, Srun) or not launcher.container else {}
    )
    if launcher.container:
        inner = _inside(launcher.container, inner, contents_of(launcher.container.image))
    elif launcher.workdir:
        inner = inner._replace(cwd=launcher.workdir)
    return numbered(launcher, inner)


def as_rank(launcher: MpiLauncher, branch: int, launch_env: ModelledEnv, session: ModelledEnv) -> ModelledEnv:
    """`session` is where the launcher's daemon starts the rank."""
    own = launch_env.env.values
    given: dict[str, str | None] = {name: value for name, value in own.items() if launcher.passes(branch, name)}
    for name, value in launcher.variables(branch).items():
        if value is not None:
            given.pop(name, None)
            given[name] = value
        elif name in own:
            given[next(key for key in own if key == name)] = own[name]
        elif launch_env.env.open:
            given[name] = UNKNOWN
    rank = _with(session, given)
    directory = posixpath.dirname(launcher.launcher_env.executable.path or "")
    if (
        launcher.family == "openmpi"
        and launch_env.image
        and session.role is not launch_env.role
        and directory != "/usr/bin"
    ):
        # Most builds put their own prefix in front on other hosts, and all do when they are called by their path.
        ahead = {"PATH": directory, "LD_LIBRARY_PATH": f"{posixpath.dirname(directory)}/lib"}
        now = rank.env.values
        rank = _with(rank, {name: f"{new}:" + now[name] if now.get(name) else new for name, new in ahead.items()})
    opened = rank.env.open or (launch_env.env.open and launcher.passes(branch, "ANY"))
    return numbered(
        launcher, rank._replace(env=rank.env._replace(open=opened), cwd=launcher.directory(branch) or rank.cwd)
    )


def _in_new_job(launcher: Sbatch | Salloc, outer: ModelledEnv) -> ModelledEnv:
    is_heterogeneous = len(launcher.components) > 1
    request = (
        JobRequest(is_heterogeneous=is_heterogeneous) if launcher.unknown or is_heterogeneous else launcher.request
    )
    # Those of a job that this one is submitted from stay, unless Slurm sets them again.
    stale = {name: UNKNOWN for name in outer.env.values if outer.request and name.startswith("SLURM")}
    return _with(outer, stale | predicted_variables(request, isinstance(launcher, Sbatch)))._replace(request=request)


def conventions_of(launcher: Launcher) -> list[str]:
    """Those by which its ranks may be numbered."""
    if launcher.is_guessed:
        return list(_ANY_MPI)
    if isinstance(launcher, Srun):
        return ["slurm", *(name for kind, name in _BY_MPI_TYPE.items() if launcher.mpi_type.startswith(kind))]
    if isinstance(launcher, PythonLauncher) and (launcher.convention is None or launcher.modelled):
        # Its configuration files, which are not at hand, choose how it starts its ranks.
        return [*filter(None, [launcher.convention]), "torch", *_ANY_MPI]
    return [*filter(None, [launcher.convention]), *["pmix"] * (launcher.convention == "ompi")]


def rank_variables(names: Iterable[str]) -> list[str]:
    return [variable for name in names for variable in _set_by(name)]


@cache
def _set_by(name: str) -> list[str]:
    return [each for role in ROLES for each in conventions()[name].names(role)[: None if name == "slurm" else 1]]


def numbered(launcher: Launcher, modelled_env: ModelledEnv) -> ModelledEnv:
    """With the launcher's rank variables, whose values differ from rank to rank."""
    modelled_env = _with(modelled_env, dict.fromkeys(rank_variables(conventions_of(launcher)), UNKNOWN))
    if isinstance(launcher, Srun) and not launcher.mpi_type:
        by_default = {
            name: f"the cluster's `MpiDefault` is `{kind}`"
            for kind in ("pmi2", "pmix")
            for name in rank_variables([_BY_MPI_TYPE[kind]])
            if name.startswith("PMI")
        }
        return modelled_env._replace(perhaps={**modelled_env.perhaps, **by_default})
    return modelled_env


def _with(modelled_env: ModelledEnv, changes: dict[str, str | None] | dict[str, str]) -> ModelledEnv:
    if not changes:
        return modelled_env
    kept = {name: value for name, value in modelled_env.env.values.items() if name not in changes}
    values = kept | {name: value for name, value in changes.items() if value is not None}
    return modelled_env._replace(env=modelled_env.env._replace(values=values))


def _named(launcher: Launcher, branch: int, env: Environment) -> dict[str, str | None]:
    """The variables that it sets or removes by name."""
    inner = launcher.inner[branch]
    own = launcher.words[: len(launcher.words) - len(inner if isinstance(inner, list) else inner.words)]
    changes: dict[str, str | None] = {}
    for name in launcher.sets:
        # `--export` parts its settings with commas.
        pattern = rf"(?:^|[,=])({re.escape(name)})=({'[^,]*' if isinstance(launcher, Srun | Sbatch) else '.*'})"
        found = [(word, match) for word in own if (match := re.search(pattern, word, re.S))]
        if found and not (isinstance(launcher, Srun) and name in env.values and not launcher.drop_reason(name)):
            word, match = found[-1]
            changes[word[slice(*match.span(1))]] = word[slice(*match.span(2))]
        elif not found:
            changes[name] = None if isinstance(launcher, Env) else UNKNOWN
    return changes


def _inside(container: Container, outer: ModelledEnv, contents: Contents) -> ModelledEnv:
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
    # A site's configuration mounts directories that the command does not name.
    implied = ("/home", "/tmp", outer.cwd) if inherits else ()
    mounts = tuple(map(Mount, [*(target for _, target in container.mounts), *implied]))
    env = Environment(merged, image.open or (inherits and outer.env.open))
    return outer._replace(env=env, cwd=container.workdir or UNKNOWN, contents=contents, mounts=mounts)
