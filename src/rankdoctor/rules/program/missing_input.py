"""A launch line takes its standard input from a file that does not exist.

You will have seen:

    slurm_script: line 9: in.lj: No such file or directory

The shell opens the file before it starts the command, so the program never runs, and the job ends at once.

    mpirun lmp < in.lj            # before
    mpirun lmp < inputs/in.lj     # after

If an earlier line may create the file, it is listed as not checked.
"""

from collections.abc import Iterator

from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.report import Evidence, Fix, Location, Unchecked

STAGE = Stage.START


def judge(context: JobContext) -> Iterator[Outcome]:
    for group, probe_result in context.probe_results.items():
        for note in dict.fromkeys(note for note in probe_result.notes if note.kind == "no-input"):
            if why := context.why_may_exist(group, "file", note.subject, note):
                yield Unchecked(f"the input `{note.subject}`, which was not found", why, (note.host,))
                continue
            lines = [shell.launches[at] for shell, at in group.each(ShellTextLauncher) if at < len(shell.launches)]
            places = [Location(line.path, line.line, line.column) for line in lines if line.path]
            directory = note.text.partition(" ")[2]
            finding = build_finding(
                "job-file",
                "error",
                f"the launch reads its input from `{note.subject}`, which does not exist or cannot be read",
                [Evidence(f"the shell is in `{directory}` at that line, and does not start the command", note.host)],
                [Fix("correct the path after `<`, or put the file there")],
                confidence="confirmed",
                subject=note.subject,
                at=places[0] if len(places) == 1 else None,
            )
            yield context.place_finding(finding, group, note.host)
