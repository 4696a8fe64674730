"""LD_LIBRARY_PATH lists a directory that the image's `ld.so.conf.d` already gives the loader.

The entry does no harm today. It is one more path to go stale when the image changes, and one more variable to hand
on to the ranks, while `ld.so.cache` reaches them however they are started.

    LD_LIBRARY_PATH=/opt/amazon/efa/lib:/opt/nccl/build/lib    # before
    LD_LIBRARY_PATH=/opt/nccl/build/lib                        # after

With the image, an entry is reported only if the cache leads to each of the directory's libraries on every platform, and
no other file has the name of one. With only a Dockerfile, it is reported if that writes the directory to
`ld.so.conf.d`.
"""

from collections.abc import Iterator
from posixpath import normpath

from rankdoctor.analysis.job_files.path_entries import Entry, entries
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.images.paths import is_needless, listing_file
from rankdoctor.jobfiles.edits import safe_if
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.text.traced import extent

STAGE = Stage.RUN
READS = "files"


def judge(context: JobContext) -> Iterator[Outcome]:
    for entry in (each for each in entries(context) if each.variable.name == "LD_LIBRARY_PATH"):
        if evidence := _listed(entry):
            is_read = bool(entry.variable.contents.platforms)
            yield build_finding(
                "job-file",
                "note",
                f"LD_LIBRARY_PATH has no need of `{entry.text}`",
                [evidence],
                [Fix("remove the entry", edits=safe_if(is_read and entry.variable.is_in_pod, entry.removal(context)))],
                confidence="confirmed" if is_read else "likely",
                subject=entry.text,
                at=entry.location,
            )


def _listed(entry: Entry) -> Evidence | None:
    variable, recipe = entry.variable, entry.variable.contents.recipe
    if not variable.contents.platforms:
        own = (each for each in (recipe.loader_directories if recipe else ()) if normpath(each) == normpath(entry.text))
        span = next(map(extent, own), None)
        return span.evidence("lists that directory for the loader") if span else None
    everywhere = [
        modelled_env.contents.platforms if modelled_env.contents else () for modelled_env in variable.modelled_envs
    ]
    images = [image for each in everywhere for image in each]
    having = [image for image in images if image.files.exists(entry.text)]
    # A directory that some platforms lack is another rule's, unless each platform's own is listed.
    twins = any(each in variable.parts for each in entry.twins)
    # A mount, or an entry that is not known, may hold another copy that this entry is there to beat.
    later = variable.value[entry.start :].split(":")
    may_hide = any(not each.startswith("/") and "$" not in each for each in later if each) or any(
        f"{each}/".startswith(f"{mount.target}/") for each in later for mount in variable.modelled_envs[-1].mounts
    )
    if may_hide or not all(everywhere) or not having or (len(having) < len(images) and not twins):
        return None
    listing = listing_file(having[0], entry.text)
    if listing and all(is_needless(image, entry.text) for image in having):
        return Evidence(f"the image's `{listing}` lists it, and `ld.so.cache` leads to each of its libraries")
    return None
