"""Looks for the script that a job file launches: in the image, a ConfigMap, the build context, or beside the file."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import pairwise

from rankdoctor.analysis.job_files.text import attach_to_line, commands, directives_of, model_of, readings
from rankdoctor.engine.context import JobContext
from rankdoctor.engine.excuses import MAY_SUPPLY, could_be
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.jobfiles.modelled_env import ModelledEnv
from rankdoctor.jobfiles.neighbours import likely_directories, listing
from rankdoctor.jobfiles.workload import Script
from rankdoctor.launch.job import Group
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence, Finding, Fix, Severity, Unchecked
from rankdoctor.model.skipped import Skipped, Thing
from rankdoctor.text.traced import Traced, extent, is_known, shown, verbatim
from rankdoctor.text.wording import listed
from rankdoctor.text.words import is_python, name_of

_WORKING_DIRECTORY = re.compile(r"\$\{?(PWD|SLURM_SUBMIT_DIR)\}?|\$\(pwd\)|`pwd`")
_OWN_DIRECTORY = re.compile(r"""\$\((cd (-- )?"?\$\()?\s*dirname (-- )?[^/]*(\$\{?0|BASH_SOURCE)(?!.*(\.\.|/[^dn]))""")
_RUNS_FILES = re.compile(r"python[\d.]*|(ba|da|z)?sh")


def missing_scripts(context: JobContext) -> Iterator[Finding | Unchecked]:
    model = model_of(context)
    for group in context.job.groups:
        if finding := _not_a_script(group) or _not_a_module(group):
            yield attach_to_line(context, group, finding, group.program.words[0])
        word, modelled_env = _script_of(group), model.modelled_env(group.path)
        if isinstance(model.workload, Script):
            yield from _missing_settings_files(context, group, modelled_env)
        name = posixpath.basename(word)
        if not name or not is_known(name):
            continue
        path = posixpath.normpath(posixpath.join(modelled_env.cwd, word))
        if path.startswith("/") and is_known(path) and modelled_env.contents:
            finding = (_in_mount if modelled_env.is_supplied(path) else _in_image)(context, group, word, path)
        else:
            finding = _beside_job_file(context, modelled_env, word) if isinstance(model.workload, Script) else None
        if finding is None:
            continue
        lines = (line for launcher, branch in group.each(ShellTextLauncher) for line in launcher.skipped[branch])
        # With an image, any line that can write files counts. Otherwise the finding is a guess from a similar name.
        why = context.why_may_exist(group, "file", path) if modelled_env.image else None
        if line := next((each for each in lines if may_create(context, each, path, name)), None):
            why = f"{line.label} {MAY_SUPPLY}"
        if why:
            yield Unchecked(f"`{path}`, which was not found", why, required=finding.severity == "error")
        else:
            yield attach_to_line(context, group, finding, word)


def _missing_settings_files(context: JobContext, group: Group, modelled_env: ModelledEnv) -> Iterator[Finding]:
    """Yield a finding for each YAML file that the launch names, if the repository has only a similar name there."""
    words = [
        *(word for launcher, _ in group.each(PythonLauncher) for word in launcher.options.own),
        *group.program.words,
    ]
    text = model_of(context).workload.source.text
    for before, word in pairwise(["", *words]):
        option, _, path = Traced(word).rpartition("=")
        is_input = "conf" in (option or before) or before.endswith(".py")
        # A name that occurs twice may be written by the script.
        if not is_input or not path.endswith((".yaml", ".yml")) or text.count(posixpath.basename(path)) != 1:
            continue
        if "/" in path and (finding := _beside_job_file(context, modelled_env, path, "file")):
            yield attach_to_line(context, group, finding, path)


def may_create(context: JobContext, line: Skipped, path: str, name: str, thing: Thing = "file") -> bool:
    """Return whether a line writes to the path, or gives `name` to a program that can write anywhere."""
    if any(could_be(each, path, thing) for each in line.outputs):
        return True
    if line.makes == "named":
        return False
    spans = (each.span for each in commands(context))
    return any(name in span.text for span in spans if (span.source.path, span.location.line) == (line.path, line.line))


def _not_a_script(group: Group) -> Finding | None:
    """Return a finding if a Python launcher, which starts the interpreter itself, is given `python` as its script."""
    launcher, words = group.numbering, group.program.words
    if not isinstance(launcher, PythonLauncher) or group.program.runner is None or not is_python(words[0]):
        return None
    first, second = (verbatim(each) for each in [*words, ""][:2])
    is_plain = first and second and re.fullmatch(r"""[\s\\,'"-]+""", first.source.text[first.end : second.start])
    edits = (first._replace(end=second.start).edit(""),) if first and second and is_plain else ()
    fix = Fix(f"leave `{shown(words[0])}` out, or give the launcher `--no_python`", edits=edits)
    title = f"{launcher.label} treats `{shown(words[0])}` as the script"
    return build_finding(
        "job-file", "error", title, ["it starts Python itself"], [fix], subject=name_of(words[0]), at=words[0]
    )


def _not_a_module(group: Group) -> Finding | None:
    """Return a finding if `python -m` is given a file's name."""
    words = group.program.words
    if not group.program.runner:
        words = words[1:] if words and is_python(words[0]) else []
    words = [each for each in words if each != "-u"]
    name = Traced(words[1] if words[1:] and words[0] == "-m" else "")
    if not is_known(name) or not (name.endswith(".py") or "/" in name):
        return None
    module = str(name).removesuffix(".py").removeprefix("./").replace("/", ".")
    fix = Fix(f"write `{module}`, or leave `-m` out", edits=replaced(name, module))
    # Python imports a file's module before it complains, so the file's top-level code does run.
    title = f"`-m` takes a module's name, and is given the file `{name}`"
    return build_finding("job-file", "warning", title, fixes=[fix], subject=str(name), at=name)


def _script_of(group: Group) -> Traced:
    words = group.program.words
    if group.program.runner is None:
        # A wrapper that is not known, such as `poetry run`, may stand in front of Python.
        words = words[next((at for at, each in enumerate(words[:6]) if is_python(each)), 0) :]
    has_runner = group.program.runner is None and words and _RUNS_FILES.fullmatch(name_of(words[0]))
    word = next((each for each in words[1 if has_runner else 0 :] if not re.fullmatch("-[uOBxeE]+", each)), "")
    is_path = has_runner or group.program.runner or "/" in word
    return Traced(word if is_path and word.endswith((".py", ".sh")) and not word.startswith("-") else "")


def _in_mount(context: JobContext, group: Group, word: Traced, path: str) -> Finding | None:
    mounts = model_of(context).modelled_env(group.path).mounts
    directory, name = posixpath.split(path)
    mounted = [file for mount in mounts for file in mount.texts if posixpath.dirname(file) == directory == mount.target]
    if not mounted or path in mounted or any(mount.target == path for mount in mounts):
        return None
    names = [posixpath.basename(each) for each in mounted]
    title = f"the script `{name}` is not in the ConfigMap that is mounted at `{directory}`"
    return _finding("warning", title, word, _nearest(name, names), [f"it has {listed(names)}"])


def _in_image(context: JobContext, group: Group, word: Traced, path: str) -> Finding | None:
    modelled_env = model_of(context).modelled_env(group.path)
    directory, name = posixpath.split(path)
    if modelled_env.image:
        # Other rules report it if the image's Python can be analysed, or if the script is itself the program.
        has_python_facts = any(each.view.facts.python for each in context.hosts if each.group is group)
        if (
            has_python_facts
            or (word is group.program.words[0] and not group.program.runner)
            or modelled_env.image.files.exists(path)
        ):
            return None
        # An entrypoint's script may change the directory before it starts its arguments.
        may_move = (
            modelled_env.role and modelled_env.role.command is None and modelled_env.image.entrypoint and word[0] != "/"
        )
        if may_move:
            return None
        near = _nearest(
            name, modelled_env.image.files.listdir(directory) if modelled_env.image.files.isdir(directory) else ()
        )
        return _finding("error", f"the script `{word}` does not exist", word, near, [f"the image has no `{path}`"])
    recipe = modelled_env.contents.recipe if modelled_env.contents else None
    if recipe is None or any(name in run for run in recipe.runs) or path in recipe.mentions:
        return None
    names = [posixpath.basename(target) for target in recipe.copies if posixpath.dirname(target) == directory]
    for target, origin in recipe.copies.items():
        if f"{directory}/".startswith(target.rstrip("/") + "/"):
            names += listing(recipe.source, posixpath.join(origin, posixpath.relpath(directory, target))) or ()
    if name in names or not (near := _nearest(name, names)):
        return None
    title = f"the Dockerfile does not seem to copy `{name}` into `{directory}`, and does copy `{near}`"
    return _finding("warning", title, word, near, [Evidence("is assumed to build the image", path=recipe.source.path)])


def _beside_job_file(
    context: JobContext, modelled_env: ModelledEnv, word: Traced, kind: str = "script"
) -> Finding | None:
    source = model_of(context).workload.source
    path = str(word)
    if word.startswith(f"{UNKNOWN}/"):
        start, path = extent(word.cut(0, len(UNKNOWN))), path.removeprefix(f"{UNKNOWN}/")
        is_own = start and _OWN_DIRECTORY.match(start.text)
        if start and is_own and directives_of(context):
            if readings(context)[0].assumes(word) or re.search(r"^[^#\n]*\bsbatch\b", source.text, re.M):
                return None  # The caller gives the directory, or the script submits itself.
            title = f"`{posixpath.basename(path)}` is looked for beside Slurm's own copy of the batch script"
            why = "under `sbatch`, `$0` is a file in the node's spool directory"
            fix = Fix("start from `$SLURM_SUBMIT_DIR`, or write the directory out")
            return build_finding("job-file", "warning", title, [why], [fix], subject=posixpath.basename(path), at=start)
        if not (is_own or (start and _WORKING_DIRECTORY.fullmatch(start.text))):
            return None
    elif "/" not in posixpath.normpath(path) and (modelled_env.contents or _changes_directory(context)):
        return None  # A bare name may then be in any directory.
    directory, name = posixpath.split(path)
    if not is_known(path) or path.startswith("/"):
        return None
    listings = [listing(source, posixpath.join(start, directory)) or [] for start in likely_directories(source)]
    if any(name in each for each in listings) or _is_elsewhere(context, path):
        return None
    # Further up, only a directory that the path names is evidence.
    names = next(filter(None, listings), []) if directory.strip("./") else listings[0]
    if not (near := _nearest(name, set(names) - {posixpath.basename(source.path)})):
        return None
    where = f"in `{directory}`" if directory.strip("./") else "beside the job file"
    return _finding("warning", f"the {kind} `{name}` is not {where}, and `{near}` is", word, near, [])


def _is_elsewhere(context: JobContext, path: str) -> bool:
    """Return whether the script changes to a directory that is in the repository, and has the file."""
    source = model_of(context).workload.source
    targets = [str(each.words[-1]).split("/") for each in commands(context) if each.words[0] in ("cd", "pushd")]
    ends = ("/".join(parts[at:]) for parts in targets for at in range(max(len(parts) - 4, 0), len(parts)))
    directory, name = posixpath.split(path)
    return any(
        name in (listing(source, posixpath.join(start, end, directory)) or ())
        for end in ends
        for start in likely_directories(source)
    )


def _changes_directory(context: JobContext) -> bool:
    targets = (extent(each.words[-1]) for each in commands(context) if each.words[0] in ("cd", "pushd"))
    return not all(
        each and (_WORKING_DIRECTORY.fullmatch(each.text) or _OWN_DIRECTORY.match(each.text)) for each in targets
    )


def _nearest(name: str, names: Iterable[str]) -> str | None:
    """Return a similar name: one that is nearly the same, reorders the words, or has fewer words or one more."""

    def words(text: str) -> set[str]:
        return set(re.findall("[a-z0-9]+", text[:-3].lower()))

    candidates, own = sorted(each for each in names if each.endswith(name[-3:])), words(name)
    reworded = sorted((len(own ^ words(each)), each) for each in candidates if own & words(each))
    shortened = [each for each in candidates if "_" in each and name.startswith(each.rpartition(".")[0] + "_")]
    close = get_close_matches(name, candidates, 1, 0.8)
    return next(iter([*close, *(each for gap, each in reworded if gap < 2), *shortened]), None)


def _finding(severity: Severity, title: str, word: Traced, near: str | None, evidence: list[Evidence | str]) -> Finding:
    name = word.cut(word.rfind("/") + 1)
    fix = Fix(f"write `{near}`", edits=replaced(name, near)) if near else Fix("correct its path")
    return build_finding(
        "job-file", severity, title, evidence, [fix], subject=str(word if severity == "error" else name), at=name
    )
