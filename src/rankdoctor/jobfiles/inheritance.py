"""Models how each kind of launcher changes the environment, working directory and files that it inherits."""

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
from rankdoctor.launch.schedulers.steps import StepLauncher
from rankdoctor.launch.slurm.request import predicted_variables
from rankdoctor.launch.slurm.salloc import Salloc
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.launch.wrappers.env import Env
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.interpret.results import SEARCH_PATHS, Environment

_ANY_MPI = ("ompi", "pmi", "pmix", "mvapich", "pals")
_BY_MPI_TYPE = {"pmi2": "pmi", "cray_shasta": "pmi", "pmix": "pmix"}


def child_env(
    launcher: Launcher, branch: int, outer: ModelledEnv, contents_of: Callable[[str | None], Contents]
) -> ModelledEnv:
    """Return what the launcher's child gets, when the launcher does not cross into another pod."""
    values = {
        name: value for name, value in outer.env.values.items() if launcher.container or not launcher.drop_reason(name)
    }
    inner = outer._replace(env=outer.env._replace(values=values))
    if isinstance(launcher, MpiLauncher):
        return rank_env(launcher, branch, outer, inner)
    if isinstance(launcher, Sbatch | Salloc):
        inner = _in_new_job(launcher, inner)
    if isinstance(launcher, Srun) or not launcher.container:
        inner = _with_variables(inner, _explicit_variables(launcher, branch, outer.env))
    if launcher.container:
        inner = _in_container(launcher.container, inner, contents_of(launcher.container.image))
    elif launcher.workdir:
        inner = inner._replace(cwd=launcher.workdir)
    return _with_rank_variables(launcher, inner)


def rank_env(launcher: MpiLauncher, branch: int, launch_env: ModelledEnv, session: ModelledEnv) -> ModelledEnv:
    """Return what a rank of an MPI launcher gets. `session` is where the launcher's daemon starts the rank."""
    own = launch_env.env.values
    forwarded: dict[str, str | None] = {name: value for name, value in own.items() if launcher.passes(branch, name)}
    for name, value in launcher.variables(branch).items():
        if value is not None:
            forwarded.pop(name, None)
            forwarded[name] = value
        elif name in own:
            forwarded[next(key for key in own if key == name)] = own[name]
        elif launch_env.env.open:
            forwarded[name] = UNKNOWN
    rank = _with_variables(session, forwarded)
    directory = posixpath.dirname(launcher.launcher_env.executable.path or "")
    if (
        launcher.family == "openmpi"
        and launch_env.image
        and session.role is not launch_env.role
        and directory != "/usr/bin"
    ):
        # Most builds prepend their own prefix on remote hosts, and all do when they are called by their path.
        prefixes = {"PATH": directory, "LD_LIBRARY_PATH": f"{posixpath.dirname(directory)}/lib"}
        current = rank.env.values
        rank = _with_variables(
            rank, {name: f"{new}:" + current[name] if current.get(name) else new for name, new in prefixes.items()}
        )
    is_open = rank.env.open or (launch_env.env.open and launcher.passes(branch, "ANY"))
    return _with_rank_variables(
        launcher, rank._replace(env=rank.env._replace(open=is_open), cwd=launcher.directory(branch) or rank.cwd)
    )


def _in_new_job(launcher: Sbatch | Salloc, outer: ModelledEnv) -> ModelledEnv:
    is_heterogeneous = len(launcher.components) > 1
    request = (
        JobRequest(is_heterogeneous=is_heterogeneous) if launcher.unknown or is_heterogeneous else launcher.request
    )
    # Slurm variables of the submitting job are inherited, unless Slurm sets them again.
    stale = {name: UNKNOWN for name in outer.env.values if outer.request and name.startswith("SLURM")}
    return _with_variables(outer, stale | predicted_variables(request, isinstance(launcher, Sbatch)))._replace(
        request=request
    )


def conventions_of(launcher: Launcher) -> list[str]:
    """Return the names of the rank-variable conventions that the launcher may use."""
    if launcher.is_guessed:
        return list(_ANY_MPI)
    if isinstance(launcher, StepLauncher):
        return list(launcher.all_conventions)
    if isinstance(launcher, Srun):
        return ["slurm", *(name for kind, name in _BY_MPI_TYPE.items() if launcher.mpi_type.startswith(kind))]
    if isinstance(launcher, PythonLauncher) and (launcher.convention is None or launcher.modelled):
        # Its configuration files decide how it starts its ranks, and they are not available.
        return [*filter(None, [launcher.convention]), "torch", *_ANY_MPI]
    if launcher.convention == "ompi":
        return ["ompi", "pmix"]
    return [launcher.convention] if launcher.convention else []


def rank_variables(names: Iterable[str]) -> list[str]:
    """Return the variables that the named conventions set."""
    return [variable for name in names for variable in _variables_of(name)]


@cache
def _variables_of(name: str) -> list[str]:
    return [each for role in ROLES for each in conventions()[name].names(role)[: None if name == "slurm" else 1]]


def _with_rank_variables(launcher: Launcher, modelled_env: ModelledEnv) -> ModelledEnv:
    """Add the launcher's rank variables. Their values are unknown, since they differ from rank to rank."""
    modelled_env = _with_variables(modelled_env, dict.fromkeys(rank_variables(conventions_of(launcher)), UNKNOWN))
    if isinstance(launcher, Srun) and not launcher.mpi_type:
        by_default = {
            name: f"the cluster's `MpiDefault` is `{kind}`"
            for kind in ("pmi2", "pmix")
            for name in rank_variables([_BY_MPI_TYPE[kind]])
            if name.startswith("PMI")
        }
        return modelled_env._replace(may_be_set={**modelled_env.may_be_set, **by_default})
    return modelled_env


def _with_variables(modelled_env: ModelledEnv, changes: dict[str, str | None] | dict[str, str]) -> ModelledEnv:
    """Return the environment with the changes applied. A value of None unsets the variable."""
    if not changes:
        return modelled_env
    kept = {name: value for name, value in modelled_env.env.values.items() if name not in changes}
    values = kept | {name: value for name, value in changes.items() if value is not None}
    return modelled_env._replace(env=modelled_env.env._replace(values=values))


def _explicit_variables(launcher: Launcher, branch: int, env: Environment) -> dict[str, str | None]:
    """Return the variables that the launcher's options set, and None for each that they unset."""
    inner = launcher.inner[branch]
    own = launcher.words[: len(launcher.words) - len(inner if isinstance(inner, list) else inner.words)]
    changes: dict[str, str | None] = {}
    for name in launcher.sets:
        # `--export` separates its settings with commas.
        pattern = rf"(?:^|[,=])({re.escape(name)})=({'[^,]*' if isinstance(launcher, Srun | Sbatch) else '.*'})"
        found = [(word, match) for word in own if (match := re.search(pattern, word, re.S))]
        if found and not (isinstance(launcher, Srun) and name in env.values and not launcher.drop_reason(name)):
            word, match = found[-1]
            changes[word[slice(*match.span(1))]] = word[slice(*match.span(2))]
        elif not found:
            changes[name] = None if isinstance(launcher, Env) else UNKNOWN
    return changes


def _in_container(container: Container, outer: ModelledEnv, contents: Contents) -> ModelledEnv:
    """Return what a program gets inside a container that is started from `outer`."""
    image, values = contents.env, outer.env.values
    inherits = container.inherits != "none"
    inherited = {name: value for name, value in values.items() if inherits and name not in container.keeps_out}
    unknown_paths = [name for name in SEARCH_PATHS if inherits and outer.env.open and name not in container.keeps_out]
    if container.inherits == "unless-image-sets" and image.open:
        # The image may set these itself. If its files were read, keep the inherited entries after an unknown one, so
        # that they can be checked against those files.
        lists = (*SEARCH_PATHS, "LD_PRELOAD")
        kept = [name for name in lists if name != "PATH" and name in inherited and contents.image]
        inherited = {name: value for name, value in inherited.items() if name in kept or name not in lists}
        inherited |= {name: f"{UNKNOWN}:" + inherited[name] for name in kept}
    layers = [inherited, image.values] if container.inherits == "unless-image-sets" else [image.values, inherited]
    passed = {name: values.get(name, UNKNOWN) for name in container.passes if name in values or outer.env.open}
    merged = {**dict.fromkeys(unknown_paths, UNKNOWN), **layers[0], **layers[1], **passed, **container.settings}
    # A site's configuration mounts directories that the command does not name.
    implied = ("/home", "/tmp", outer.cwd) if inherits else ()
    mounts = tuple(map(Mount, [*(target for _, target in container.mounts), *implied]))
    env = Environment(merged, image.open or (inherits and outer.env.open))
    return outer._replace(env=env, cwd=container.workdir or UNKNOWN, contents=contents, mounts=mounts)
