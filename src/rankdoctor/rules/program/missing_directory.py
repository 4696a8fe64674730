"""The job's working folder does not exist on some hosts.

You will have seen one of:

    slurmstepd: error: couldn't chdir to `/data/run': No such file or directory: going to /tmp instead
    unable to change wdir to /data/run (No such file or directory)

Or nothing: Open MPI starts such ranks in the home folder without a word. The folder is on a disk that only one
host has, or on a file system that is not mounted everywhere.

It is an error when the launch fails for it, or the script is then not found. Otherwise it is a warning, since
relative paths lead somewhere else on those hosts.
"""

from collections.abc import Iterator
from posixpath import dirname

from rankdoctor.analysis.working_directory import lacks_relative_file
from rankdoctor.engine.context import Outcome, Scene, Stage
from rankdoctor.launch.job import Group
from rankdoctor.launch.slurm.sbatch import Sbatch
from rankdoctor.model.report import Evidence, Finding, Fix, Unchecked

STAGE = Stage.ENTER


def judge(scene: Scene) -> Iterator[Outcome]:
    for sight in scene.sights:
        if sight.group.folder and sight.view.facts.workdir_missing:
            hop, folder = sight.group.folder
            failed = scene.sightings[sight.group].breakdown is not None
            broken = failed and hop.needs_folder(dict(sight.group.path)[hop])
            seen = (
                f"{hop.label} fails to launch"
                if broken
                else f"{hop.label} starts the ranks in `{sight.view.cwd}` instead"
            )
            finding = _finding(folder, broken or lacks_relative_file(sight), sight.evidence(seen))
            yield sight.unless_made(sight.found(finding), "folder", folder)
    for group in scene.job.groups:
        yield from _in_shell_text(scene, group)


def _in_shell_text(scene: Scene, group: Group) -> Iterator[Outcome]:
    for note in dict.fromkeys(note for note in scene.sightings[group].notes if note.kind == "no-folder"):
        there = [sight for sight in scene.sights if sight.group is group and sight.view.host == note.host]
        fails = not there or any(map(lacks_relative_file, there))
        if any(note.subject.rstrip("/.") == dirname(hop.copy) for hop, _ in group.each(Sbatch)):
            yield scene.placed(_in_spool(note.subject), group, note.host)
            continue
        if why := scene.doubt(group, "folder", note.subject, note):
            yield Unchecked(f"`{note.subject}`, which was not found", why, (note.host,), required=fails)
            continue
        then = f"the job starts in `{there[0].view.cwd}`" if there else "the launch line is not reached"
        finding = _finding(note.subject, fails, Evidence(f"`cd {note.subject}` fails, and {then}", note.host))
        yield scene.placed(finding, group, note.host)


def _in_spool(folder: str) -> Finding:
    """The real job has that folder, with nothing in it but the script."""
    return Finding(
        category="job-file",
        severity="warning",
        confidence="likely",
        subject=folder,
        title=f"`cd` leads to `{folder}`, and not to the script's own folder",
        evidence=(Evidence("the job's relative paths then lead nowhere"),),
        fixes=(Fix('use `cd "$SLURM_SUBMIT_DIR"`'),),
    )


def _finding(folder: str, fails: bool, evidence: Evidence) -> Finding:
    return Finding(
        category="job-file",
        severity="error" if fails else "warning",
        confidence="confirmed",
        subject=folder,
        title=f"the working folder `{folder}` does not exist",
        evidence=(evidence,),
        fixes=(Fix("launch from a folder that every host has, or create this one there"),),
    )
