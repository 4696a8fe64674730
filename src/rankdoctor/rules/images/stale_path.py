"""A job file names a path that its image does not have.

There may be no error. The loader skips a missing directory, and NCCL continues without a plugin that it cannot open.
The job can therefore run slowly for months after something has moved in the image.

    -x NCCL_TUNER_PLUGIN=/opt/aws-ofi-nccl/install/lib/libnccl-ofi-tuner.so    # before
    -x NCCL_TUNER_PLUGIN=ofi                                                   # after

The rule checks the entries of PATH, LD_LIBRARY_PATH, PYTHONPATH, LD_PRELOAD and FI_PROVIDER_PATH, and the paths of
NCCL's plugins and files. It skips paths that are in a mount, are created by an earlier line, or come from NVIDIA's
container runtime.

With only a Dockerfile, a path is reported if no instruction names its directory, and either the Dockerfile has a
similar path or its base image is known to be minimal. An installer that the Dockerfile runs may still create the path.
Pass `--image` to be sure.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from posixpath import basename, dirname, normpath
from typing import TYPE_CHECKING

from rankdoctor.analysis.job_files.path_entries import ARCHITECTURES, LISTS, Entry, Variable, entries, parts_of
from rankdoctor.analysis.job_files.script_location import may_create
from rankdoctor.analysis.job_files.text import model_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.images.paths import is_cached, listing_file, moved, nearest, platforms, short_names, words
from rankdoctor.jobfiles.edits import replaced, safe_if
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Confidence, Evidence, Finding, Fix, Severity
from rankdoctor.text.traced import extent
from rankdoctor.text.wording import listed

if TYPE_CHECKING:
    from rankdoctor.images.image import Image
    from rankdoctor.jobfiles.workload import Recipe

STAGE = Stage.LOAD
READS = "files"

_MINIMAL_BASE = re.compile(
    r"(.*/)?(ubuntu|debian|python|rockylinux|almalinux|amazonlinux|centos|fedora|cuda|scratch)(:|@|$)"
)
_PACKAGE_PREFIX = re.compile(r"/(opt|usr/local)/(?!(lib|lib64|bin|sbin|share|include|etc|cuda[^/]*|nvidia)(/|$))[^/]+")
_CONVENTIONAL = re.compile(r"(/usr(/local)?)?/(s?bin|lib(64)?|games)/?")


def judge(context: JobContext) -> Iterator[Outcome]:
    for entry in (*entries(context), *_commands_with_paths(context)):
        contents = entry.variable.contents
        if _CONVENTIONAL.fullmatch(entry.text) or _may_be_created(context, entry):
            continue
        if contents.platforms:
            images = [
                image for each in entry.variable.modelled_envs if each.contents for image in each.contents.platforms
            ]
            # If the variable also lists another architecture's directory, this one is for a platform that was not
            # examined.
            own = [entry.text, *(each for each in entry.twins if each in entry.variable.parts)]
            if not any(image.files.exists(each) for image in images for each in own):
                yield _judge_by_image(context, entry, contents.platforms)
        elif contents.recipe and (finding := _judge_by_dockerfile(context, entry, contents.recipe)):
            yield finding


def _commands_with_paths(context: JobContext) -> Iterator[Entry]:
    """Yield the launchers and programs that are called by their paths, where there is a Dockerfile but no image."""
    assert context.model is not None
    for group in context.job.groups:
        commands = [*(launcher.words for launcher in group.launchers), group.program.words]
        for at, command in enumerate(commands[1:], 1):
            modelled_env = context.model.modelled_env(group.path[:at])
            if (
                command
                and modelled_env.contents
                and not modelled_env.image
                and not modelled_env.is_supplied(command[0])
            ):
                yield from parts_of(Variable("the command", command[0], [modelled_env], command[:1]))


def _may_be_created(context: JobContext, entry: Entry) -> bool:
    assert context.model is not None
    before = {each for reading in context.model.readings for line in reading.lines for each in line.before}
    directory = re.sub(r"(/(lib|lib64|bin|install|build|[^/]*\.so[^/]*))*/?$", "", entry.text)
    return any(may_create(context, line, entry.text, basename(directory), "directory") for line in before)


def _judge_by_image(context: JobContext, entry: Entry, images: "tuple[Image, ...]") -> Finding:
    name, text = entry.variable.name, entry.text
    places = [moved(image, name, text) for image in images]
    new = list(dict.fromkeys(filter(None, places)))
    where = f" on {platforms(images)}" if len(images) > 1 else ""
    evidence = [Evidence(f"`{images[0].name}` has no such path{where}")]
    if new:
        evidence.append(Evidence("it has " + " and ".join(f"`{each}`" for each in new)))
    is_listed = all(
        place and (is_cached(image, place) or listing_file(image, place))
        for image, place in zip(images, places, strict=True)
    )
    fixes = []
    if name.endswith("_PLUGIN") and all(places):
        fixes += [
            Fix(f"write `{short}`, which NCCL looks up on every platform", edits=safe_if(True, replaced(text, short)))
            for short in short_names(name, text, images, [str(each) for each in places])
        ]
    if name == "LD_LIBRARY_PATH" and is_listed:
        listing = listing_file(images[0], new[0]) or "/etc/ld.so.cache"
        evidence.append(Evidence(f"its `{listing}` lists that directory, so the loader needs no entry for it"))
    if name in LISTS and (is_listed or not new or set(new) <= {normpath(each) for each in entry.variable.parts}):
        # Unless the image has the directory elsewhere, the job or the cluster may create it as the pod starts.
        has_moved = all(places) and entry.variable.is_in_pod and name != "LD_PRELOAD"
        fixes.append(Fix("remove the entry", edits=safe_if(has_moved, entry.removal(context))))
    elif new and (name in LISTS or len(new) == 1):
        is_same_file = basename(new[0]) == basename(text) and "." in basename(text) and all(places)
        is_sure = is_same_file and (entry.variable.is_in_pod or name.startswith("NCCL_"))
        fixes.append(Fix(f"write `{':'.join(new)}`", edits=safe_if(is_sure, replaced(text, ":".join(new)))))
    return _finding(entry, "warning", "confirmed", "which the image does not have", evidence, fixes)


def _judge_by_dockerfile(context: JobContext, entry: Entry, recipe: "Recipe") -> Finding | None:
    text, prefix = normpath(str(entry.text)), _PACKAGE_PREFIX.match(entry.text)
    mentions = _mentioned_paths(recipe)
    if prefix is None or any(_contains(each, text) for each in recipe.copies):
        return None
    package = re.sub(r"/(lib|lib64|s?bin|install|build|share|etc)(/.*)?$|/[^/]*\.[^/]*$", "", text)
    if package in _mentioned_directories(recipe) or (prefix[0] in mentions and prefix[0] != package):
        return None
    if any(basename(package) in run for run in recipe.runs):
        return None
    is_file = entry.variable.name not in LISTS or entry.variable.name == "LD_PRELOAD"
    given = {normpath(str(each)) for each in entry.variable.parts if each.startswith("/") and not is_file}
    others = (each for each in mentions if each not in given and "." not in basename(each))
    similar = nearest(dirname(text) if is_file else text, filter(_PACKAGE_PREFIX.match, others))
    if similar and _contains(prefix[0], similar) and words(similar) & words(text) <= words(prefix[0]):
        similar = None  # It is another package from the same vendor.
    has_siblings = prefix[0] in _mentioned_directories(recipe)
    if not similar and (has_siblings or not _MINIMAL_BASE.match(recipe.base) or _is_for_another_job(context, recipe)):
        return None
    evidence = [Evidence(f"never names `{package}`, and builds on `{recipe.base}`", path=recipe.source.path)]
    fixes = [Fix("correct or remove it; --image shows what the image has")]
    if similar and (span := extent(mentions[similar])):
        twins = map(Entry(entry.variable, 0, similar, entry.location).for_architecture, ARCHITECTURES)
        new = [each for each in dict.fromkeys(twins) if each in mentions]
        evidence.append((extent(mentions[new[0]]) or span).evidence(f"has {listed(new)}"))
        if similar in map(normpath, recipe.loader_directories) and entry.variable.name == "LD_LIBRARY_PATH":
            fixes.append(Fix("remove the entry: `ld.so.conf.d` lists that directory", edits=entry.removal(context)))
        elif not is_file:
            fixes.append(Fix(f"write `{':'.join(new)}`", edits=replaced(entry.text, ":".join(new))))
    confidence: Confidence = "likely" if _MINIMAL_BASE.match(recipe.base) else "possible"
    return _finding(entry, "warning", confidence, "which the Dockerfile does not seem to create", evidence, fixes[::-1])


def _is_for_another_job(context: JobContext, recipe: "Recipe") -> bool:
    """Return whether the Dockerfile creates package directories, and the job file names none of them."""
    places = {found[0] for found in map(_PACKAGE_PREFIX.match, _mentioned_paths(recipe)) if found}
    return bool(places) and not any(each in model_of(context).workload.source.text for each in places)


@lru_cache(maxsize=8)
def _mentioned_paths(recipe: "Recipe") -> dict[str, str]:
    """Map each normalised path in the Dockerfile to the way it is written there."""
    return {normpath(str(each)): each for each in recipe.mentions if UNKNOWN not in each}


@lru_cache(maxsize=8)
def _mentioned_directories(recipe: "Recipe") -> set[str]:
    """Return the paths in the Dockerfile, and all their parent directories."""
    return {each[: found.start()] for each in _mentioned_paths(recipe) for found in re.finditer("/|$", each)}


def _contains(directory: str, path: str) -> bool:
    return f"{path}/".startswith(directory.rstrip("/") + "/")


def _finding(
    entry: Entry, severity: Severity, confidence: Confidence, problem: str, evidence: list[Evidence], fixes: list[Fix]
) -> Finding:
    name = entry.variable.name
    if name.endswith("_PLUGIN"):
        evidence.append(Evidence("NCCL continues without a plugin that it cannot open, and does not warn"))
    return build_finding(
        "job-file",
        severity,
        f"{name} names `{entry.text}`, {problem}",
        evidence,
        fixes or [Fix(f"correct it, or remove {name}")],
        confidence=confidence,
        subject=entry.text,
        at=entry.location,
    )
