"""LD_LIBRARY_PATH lists a directory that the loader already knows from the image's `ld.so.conf.d`.

The entry does no harm today. But it is one more path that can go stale when the image changes, and one more variable to
forward to the ranks. `ld.so.cache` works however the ranks are started.

    LD_LIBRARY_PATH=/opt/amazon/efa/lib:/opt/nccl/build/lib    # before
    LD_LIBRARY_PATH=/opt/nccl/build/lib                        # after

With the image, an entry is reported only if, on every platform, the cache points to each library in the directory and
no other file has the same name. With only a Dockerfile, it is reported if the Dockerfile adds the directory to
`ld.so.conf.d`. `--fix` does not remove it, since the file works as it is.
"""

from collections.abc import Iterator
from posixpath import normpath

from rankdoctor.analysis.job_files.path_entries import Entry, entries
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.images.paths import is_needless, listing_file
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.text.traced import extent

STAGE = Stage.RUN
READS = "files"


def judge(context: JobContext) -> Iterator[Outcome]:
    for entry in (each for each in entries(context) if each.variable.name == "LD_LIBRARY_PATH"):
        if evidence := _find_loader_listing(entry):
            has_image = bool(entry.variable.contents.platforms)
            yield build_finding(
                "job-file",
                "note",
                f"LD_LIBRARY_PATH does not need `{entry.text}`",
                [evidence],
                [Fix("remove the entry", edits=entry.removal(context))],
                confidence="confirmed" if has_image else "likely",
                subject=entry.text,
                at=entry.location,
            )


def _find_loader_listing(entry: Entry) -> Evidence | None:
    """Return evidence that the loader finds the entry's libraries without it, if it does."""
    variable, recipe = entry.variable, entry.variable.contents.recipe
    if not variable.contents.platforms:
        own = (each for each in (recipe.loader_directories if recipe else ()) if normpath(each) == normpath(entry.text))
        span = next(map(extent, own), None)
        return span.evidence("lists that directory for the loader") if span else None
    platforms_by_env = [
        modelled_env.contents.platforms if modelled_env.contents else () for modelled_env in variable.modelled_envs
    ]
    images = [image for each in platforms_by_env for image in each]
    images_with_it = [image for image in images if image.files.exists(entry.text)]
    # `single-architecture-path` reports a directory that some platforms lack, unless each platform's own is listed.
    lists_other_architecture = any(each in variable.parts for each in entry.twins)
    if (
        entry.may_hide_a_copy
        or not all(platforms_by_env)
        or not images_with_it
        or (len(images_with_it) < len(images) and not lists_other_architecture)
    ):
        return None
    listing = listing_file(images_with_it[0], entry.text)
    if listing and all(is_needless(image, entry.text) for image in images_with_it):
        return Evidence(f"the image's `{listing}` lists it, and `ld.so.cache` points to each of its libraries")
    return None
