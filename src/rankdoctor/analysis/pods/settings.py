"""The settings in a job file that do not reach its ranks, for `dropped-setting`."""

import re
from collections.abc import Callable, Iterator, Mapping
from posixpath import normpath
from typing import TYPE_CHECKING

from rankdoctor.analysis.job_files.text import model_of
from rankdoctor.analysis.placement.pods import attach_to_launch, span_for
from rankdoctor.analysis.pods.manifests import resource_of, role_at
from rankdoctor.engine.context import JobContext
from rankdoctor.engine.findings import build_finding
from rankdoctor.images.paths import is_cached, moved
from rankdoctor.jobfiles.edits import is_bare, word_edits
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.mpi.openmpi import OpenMpi
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.remote.ssh import Ssh
from rankdoctor.launch.shell.script import BOURNE_SHELLS
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Finding, Fix, Severity
from rankdoctor.text.traced import extent, is_known
from rankdoctor.text.wording import listed
from rankdoctor.text.words import name_of

if TYPE_CHECKING:
    from rankdoctor.jobfiles.modelled_env import ModelledEnv

_SEARCH_PATHS = ("LD_LIBRARY_PATH", "PYTHONPATH")
_FOR_RANKS = re.compile(r"(OFI|TORCH|PYTORCH|HOROVOD|HF|WANDB)_\w+|OMP_NUM_THREADS|LD_LIBRARY_PATH|PYTHONPATH")
_FOR_CONTAINER = re.compile(r"(NVIDIA|SSHD?|OMPI_ALLOW|K|MELLANOX)_\w+|PATH|HOME|USER|TZ|PORT|DEBIAN_FRONTEND")
_SAVES_VARIABLES = re.compile(r"/environment|bashrc|/profile|SetEnv|AcceptEnv|nccl\.conf|\.sh\b")
_UTILITIES = ("hostname", "nvidia-smi", "true", "echo", "ls", "mkdir", "cp", "rm", "touch", "sleep", "date", "uptime")
_SSHD = "sshd starts each rank with none of its container's variables"


def dropped_in_pods(context: JobContext, is_tuning: Callable[[str], bool]) -> Iterator[Finding]:
    """Yield findings for the variables of a launcher or worker pod that its MPI ranks do not get."""
    resource, model = resource_of(context), context.model
    if not resource or not model or not resource.workers:
        return
    worker = next(pod for pod in model.pods if pod.role is resource.workers)
    behind_sshd = resource.reached_by == "sshd"
    if behind_sshd and _SAVES_VARIABLES.search(_command(worker)):
        return
    for group in context.job.groups:
        for at, (launcher, branch) in enumerate(group.path):
            launcher_pod = model.modelled_env(group.path[:at]) if isinstance(launcher, MpiLauncher) else worker
            if (
                not isinstance(launcher, MpiLauncher)
                or launcher_pod.role is worker.role
                or launcher.unknown
                or _is_housekeeping(group)
            ):
                continue
            ranks, named = model.modelled_env(group.path), launcher.variables(branch)
            later = " ".join(word for child in launcher.children for word in child.words)
            if not _shows_all_names(launcher, branch):
                continue

            def is_lost(name: str, ranks: "ModelledEnv" = ranks, later: str = later) -> bool:
                has = name in ranks.env.values and name not in _SEARCH_PATHS
                return not has and name not in later and not _is_saved(worker, name)

            image = launcher_pod.contents.env.values if launcher_pod.contents else {}
            launcher_values = {name: value for name, value in launcher_pod.env.values.items() if value}
            not_forwarded = [
                name
                for name in launcher_values
                if name not in named and not launcher.passes(branch, name) and is_lost(name)
            ]
            from_image = [name for name in not_forwarded if launcher_values[name] is image.get(name)]
            # A search path that is written nowhere only represents what a login shell may set.
            own = [
                n
                for n in not_forwarded
                if n not in from_image and extent(n) and (is_tuning(n) or _FOR_RANKS.fullmatch(n))
            ]
            if not behind_sshd:
                own = [name for name in own if name not in worker.env.values]
            if own:
                why = f"{launcher.label} forwards only the variables that it is told to"
                yield _finding(
                    context, group, launcher, "warning", f"{role_at(launcher_pod).name}'s", dict.fromkeys(own), why
                )
            if not behind_sshd:
                continue
            if from_image := [name for name in from_image if is_tuning(name)]:
                yield _finding(context, group, launcher, "note", "the image's", dict.fromkeys(from_image), _SSHD)
            settings = {each.name: each.value for each in role_at(worker).settings}
            workers = {
                name: value
                for name, value in settings.items()
                if not _FOR_CONTAINER.fullmatch(name) and name not in _command(worker) and not named.get(name)
                # `-x NAME` forwards the launcher's value, and the launcher has none.
                if name not in launcher_values and (name in named or is_lost(name))
            }
            if workers:
                yield _finding(context, group, launcher, "warning", f"{role_at(worker).name}'s", workers, _SSHD)


def dropped_in_scripts(context: JobContext, is_tuning: Callable[[str], bool]) -> Iterator[Finding]:
    """Yield findings for the variables that a script sets and its ranks do not get."""
    model = model_of(context)
    source = model.workload.source
    for group in context.job.groups if resource_of(context) is None else ():
        for at, (launcher, branch) in enumerate(group.path):
            if not isinstance(launcher, OpenMpi | Ssh | Srun) or launcher.unknown or _is_housekeeping(group):
                continue
            outer, inner = (model.modelled_env(group.path[:end]).env.values for end in (at, at + 1))
            written = (name for name in outer if is_tuning(name) or name in _SEARCH_PATHS)
            own = [name for name in written if (span := extent(name)) and span.source is source]
            later = " ".join(
                word for each in ([launcher] if isinstance(launcher, Ssh) else launcher.children) for word in each.words
            )
            own = [name for name in own if name not in later]
            if isinstance(launcher, OpenMpi):
                named = launcher.variables(branch)
                is_sure = not launcher.is_guessed and _shows_all_names(launcher, branch)
                lost = [name for name in own if name not in named and not launcher.passes(branch, name)]
                if lost and is_sure and _uses_ssh(launcher, group, source.text):
                    why = f"{launcher.label} forwards to other hosts only the variables that it is told to"
                    yield _finding(context, group, launcher, "warning", "the script's", dict.fromkeys(lost), why)
                continue
            if isinstance(launcher, Ssh):
                own = own if group.numbering and "Env" not in " ".join(launcher.words) else []
                why, fix = "`ssh` starts a new login", "set it in the remote command"
            else:
                own = [name for name in own if inner.get(name, outer[name]) != outer[name]]
                inside = model.modelled_env(group.path[: at + 1])
                own = [name for name in own if is_tuning(name) or _is_for_image(inside, name, outer[name])]
                own = own if launcher.container and not launcher.options.has("--export") else []
                why, fix = "Pyxis lets the image's own value win", "name it in `--container-env`"
            if own:
                title = f"the script's {listed(own)} {'does' if len(own) == 1 else 'do'} not reach the ranks"
                finding = build_finding("rank-env", "warning", title, [why], [Fix(fix)], subject=own[0], at=own[0])
                yield attach_to_launch(context, finding, group)


def _shows_all_names(launcher: MpiLauncher, branch: int) -> bool:
    """Return whether all forwarded names are known. An unknown word before the program may hold further options."""
    return all(map(is_known, [*launcher.variables(branch), *launcher.branches[branch].rest[:1]]))


def _is_for_image(inside: "ModelledEnv", name: str, value: str) -> bool:
    """Return whether the search path loses a directory that the image has, or has moved.

    Otherwise the path may be meant for the host.
    """
    image, has = inside.image, [normpath(each) for each in inside.env.values[name].split(":")]
    lost = [
        each for each in value.split(":") if each.startswith("/opt/") and is_known(each) and normpath(each) not in has
    ]
    return image is not None and any(
        not is_cached(image, each) if image.files.isdir(each) else moved(image, name, each) for each in lost
    )


def _uses_ssh(launcher: OpenMpi, group: Group, script: str) -> bool:
    """Return whether the launcher loses variables by reaching its hosts over ssh.

    In an allocation, the daemons get the whole environment. Horovod forwards it by itself.
    """
    if re.search(r"SBATCH|SLURM_|PBS_|LSB_|#BSUB|#PBS", script) or any(group.each(PythonLauncher)):
        return False
    hosts = launcher.options.value("--host")
    return launcher.options.has("--hostfile") if hosts is None else "," in hosts or not is_known(hosts)


def _is_housekeeping(group: Group) -> bool:
    """Return whether the line only tests that the workers answer, or runs utility commands on them."""
    name = name_of(next(iter(group.program.words), ""))
    return name in _UTILITIES or (name in BOURNE_SHELLS and bool(group.program.opaque))


def _command(pod: "ModelledEnv") -> str:
    role = role_at(pod)
    return " ".join([*(role.command or ()), *(role.args or ())])


def _is_saved(worker: "ModelledEnv", name: str) -> bool:
    """Return whether the Dockerfile writes the variable into a file that a rank reads."""
    recipe = worker.contents and worker.contents.recipe
    runs = recipe.runs if recipe else []
    return any(_SAVES_VARIABLES.search(run) and (name in run or re.search(r"\b(print)?env *[|>]", run)) for run in runs)


def _finding(
    context: JobContext,
    group: Group,
    launcher: MpiLauncher,
    severity: Severity,
    whose: str,
    lost: Mapping[str, str | None],
    why: str,
) -> Finding:
    """Build the finding. In `lost`, the value is None for a variable that the launcher itself has."""
    first, flags = next(iter(lost)), list[str]()
    for name, value in lost.items():
        words = launcher.with_variable(name, value) if value is None or is_bare(value) else None
        added = len(words or ()) - len(launcher.words)
        if not words or added <= 0 or words[added + 1 :] != launcher.words[1:] or not is_known(value or ""):
            flags = []
            break
        flags += words[1 : added + 1]
    edits = (
        word_edits(launcher.words, [launcher.words[0], *flags, *launcher.words[1:]])
        if flags and "--mca" not in flags
        else ()
    )
    how = "forward" if lost[first] is None else f"give {launcher.label} the value, and have it forward"
    fix = Fix(f"{how} {listed(lost)} to the ranks", edits=edits)
    title = f"{whose} {listed(lost)} {'does' if len(lost) == 1 else 'do'} not reach the ranks"
    span = extent(first)
    place = span if span and severity != "note" else span_for(context, None, group)
    evidence = [span.evidence(f"sets {first}")] if span and span is not place else []
    return attach_to_launch(
        context, build_finding("rank-env", severity, title, [*evidence, why], [fix], subject=first, at=place), group
    )
