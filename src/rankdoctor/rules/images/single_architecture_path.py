"""A path names one architecture, in a job whose image is built for several.

On the other architectures the directory does not exist, and whatever it should supply is silently missing.

    LD_LIBRARY_PATH=/opt/amazon/ofi-nccl/lib/x86_64-linux-gnu    # before
    LD_LIBRARY_PATH=                                             # after, where `ld.so.conf.d` lists the directory

It is a warning if the image or its Dockerfile shows a second architecture, and a note if neither is available. Nothing
is reported if the variable also lists the other architecture's directory, or if a node selector restricts the pods to
one architecture.
"""

from collections.abc import Iterator
from posixpath import basename, dirname, normpath

from rankdoctor.analysis.job_files.path_entries import LISTS, Entry, entries
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.images.paths import is_needless, listing_file, platforms, short_names
from rankdoctor.jobfiles.edits import replaced, safe_if
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.traced import extent

STAGE = Stage.LOAD
READS = "files"


def judge(context: JobContext) -> Iterator[Outcome]:
    for entry in (each for each in entries(context) if each.architecture):
        variable, counterparts = entry.variable, entry.twins
        is_restricted = any(
            modelled_env.role and modelled_env.role.architecture for modelled_env in variable.modelled_envs
        )
        if is_restricted or any(each in variable.parts for each in counterparts):
            continue
        judge_entry = _judge_by_image if variable.contents.platforms else _judge_by_dockerfile
        if finding := judge_entry(context, entry, counterparts):
            yield finding


def _judge_by_image(context: JobContext, entry: Entry, counterparts: list[str]) -> Finding | None:
    images, name = entry.variable.contents.platforms, entry.variable.name
    lacking = [image for image in images if not image.files.exists(entry.text)]
    if len(lacking) in (0, len(images)):
        return None
    places = [next(filter(image.files.exists, [entry.text, *counterparts]), "") for image in images]
    others = [each for each in dict.fromkeys(places) if each and each != entry.text]
    instead = "; it has " + " and ".join(f"`{each}`" for each in others) if others else ""
    evidence = [Evidence(f"on {platforms(lacking)}, `{images[0].name}` has no such path{instead}")]
    fixes = []
    if name.endswith("_PLUGIN") and all(places):
        for short in short_names(name, entry.text, images, places):
            title = f"write `{short}`, which NCCL looks up on every platform"
            fixes.append(Fix(title, edits=safe_if(True, replaced(entry.text, short))))
    elif (
        name == "LD_LIBRARY_PATH"
        and all(places)
        and not entry.may_hide_a_copy
        and all(map(is_needless, images, places))
    ):
        listing = listing_file(images[0], places[0]) or "/etc/ld.so.cache"
        evidence.append(Evidence(f"its `{listing}` lists the directory on each platform, so the loader needs no entry"))
        fixes.append(Fix("remove the entry", edits=safe_if(entry.variable.is_in_pod, entry.removal(context))))
    elif name in LISTS and name != "LD_PRELOAD" and others:
        both = ":".join([entry.text, *others])
        fixes.append(
            Fix(
                "list the directory of each architecture",
                edits=safe_if(entry.variable.is_in_pod, replaced(entry.text, both)),
            )
        )
    return _finding(entry, True, evidence, fixes)


def _judge_by_dockerfile(context: JobContext, entry: Entry, counterparts: list[str]) -> Finding | None:
    variable, recipe = entry.variable, entry.variable.contents.recipe
    directories = {normpath(dirname(each) if "." in basename(each) else each) for each in counterparts}
    for mention in recipe.mentions if recipe else ():
        if normpath(mention) in directories and (span := extent(mention)):
            edits = replaced(entry.text, f"{entry.text}:{mention}") if variable.name in LISTS else ()
            fixes = [Fix("list the directory of each architecture", edits=edits)] if edits else []
            return _finding(entry, True, [span.evidence(f"also provides for `{mention}`")], fixes)
    if not any(modelled_env.role for modelled_env in variable.modelled_envs):
        return None
    return _finding(entry, False, [Evidence("nothing restricts the pods to that architecture")], [])


def _finding(entry: Entry, has_other_architecture: bool, evidence: list[Evidence], fixes: list[Fix]) -> Finding:
    return build_finding(
        "job-file",
        "warning" if has_other_architecture else "note",
        f"{entry.variable.name} names `{entry.text}`, which is only for {entry.architecture}",
        evidence,
        fixes or [Fix("use a name that works on every platform, or let `ld.so.conf.d` list the directory")],
        confidence="confirmed"
        if entry.variable.contents.platforms
        else "likely"
        if has_other_architecture
        else "possible",
        subject=entry.text,
        at=entry.location,
    )
