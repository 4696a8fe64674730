"""An import between the job's own files cannot work.

You will have seen one of:

    ImportError: attempted relative import with no known parent package
    ImportError: cannot import name 'iou3d_cuda' from 'ops'

A file that is run by its path is not part of a package, so `from . import x` cannot be resolved.

    python app/train.py    # before
    python -m app.train    # after

A name can be missing because an extension was never built, or because another module with the same name comes first on
the path. This is reported only if the name appears nowhere in the module's source, and the module cannot define names
dynamically.
"""

from collections.abc import Iterator
from posixpath import join, normpath, relpath

from rankdoctor.analysis.fixes import fix_program_args
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.python import BrokenImport, PythonFacts
from rankdoctor.model.report import Fix
from rankdoctor.text.wording import brief, listed

STAGE = Stage.START


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        python = host.view.facts.python
        if python is None or (broken := python.broken) is None:
            continue
        title, details, fixes = (
            _describe_missing_name(broken) if broken.name else _describe_relative_import(host, python, broken)
        )
        finding = build_finding(
            "application",
            "error",
            title,
            [host.evidence(f"has `{brief(broken.place.text)}`", broken.place), *map(host.evidence, details)],
            fixes,
            confidence="likely" if broken.name else "confirmed",
            subject=f"{broken.package}.{broken.name}" if broken.name else broken.place.path,
            at=broken.place,
        )
        if broken.name:
            yield host.report_missing(host.report(finding), "software", broken.name, "PYTHONPATH")
        else:
            yield host.report(finding)


def _describe_missing_name(broken: BrokenImport) -> tuple[str, list[str], list[Fix]]:
    details = [f"`{broken.package}` is `{broken.path}`, which does not define that name"]
    if broken.near:
        details.append(f"it contains {listed(broken.near)}, which the ranks' Python does not import")
    advice = "correct the name, or put the intended module first on the path"
    if not broken.path.endswith(".py"):
        advice = f"if `{broken.name}` is built or generated, do that with the ranks' Python; otherwise {advice}"
    return f"the job imports `{broken.name}` from `{broken.package}`, which has no such name", details, [Fix(advice)]


def _describe_relative_import(
    host: HostContext, python: PythonFacts, broken: BrokenImport
) -> tuple[str, list[str], list[Fix]]:
    cwd, words = host.view.cwd, host.group.program.words
    at = next((at for at, word in enumerate(words) if normpath(join(cwd, word)) == python.script), None)
    if broken.package:
        why = f"the file is imported as part of `{broken.package}`, which has too few levels for those dots"
    elif at is not None and broken.place.path == python.script:
        why = "the file is run by its path, so it is in no package"
    else:
        why = "the file is a top-level module, in no package"
    fixes = [Fix("import it by its full name, or run the job with `-m` from the directory above its package")]
    parts = relpath(python.script or cwd, cwd).removesuffix(".py").split("/")
    if at is not None and len(parts) > 1 and all(part.isidentifier() for part in parts):
        module = ".".join(parts)
        fixes[:0] = fix_program_args(
            host, f"run it as the module `{module}`", [*words[:at], "-m", module, *words[at + 1 :]]
        )
    return "a relative import has no package to start from", [why], fixes
