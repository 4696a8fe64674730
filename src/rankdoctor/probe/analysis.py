"""Analyses a Python job once, and returns its facts and the load plan that later questions follow."""

from typing import Optional

from . import Json, program
from .context import Context


def analyse(context: Context) -> Optional[Json]:
    """Return the job's `PythonFacts` and its plan, or None if it is not a Python job."""
    command = program.python_command(context)
    if command is None:
        return None
    # Compiling the analyser takes longer than all else that is asked about a compiled program.
    from .python.job import PythonJob
    from .python.requirements import conflicts
    from .python.suspicions import shadows, suspicions

    request = context.request
    job = PythonJob(
        *command, context.env, context.cwd, request["imports"], request["frameworks"], context.seconds, context.fs
    )
    suspected = suspicions(job.walk)
    facts = dict(job.facts(), misfits=conflicts(job.finder, job.distributions()) + suspected)
    # Standard modules are worth a trial only if something is already suspected.
    imports = job.imports(("installed", "stdlib") if suspected else ("installed",))
    hiding = {name: [found.path, found.directories] for name, found in shadows(job.walk).items()}
    context.plan = dict(job.plan(), imports=imports, shadows=hiding)
    return {"facts": facts, "plan": context.plan}
