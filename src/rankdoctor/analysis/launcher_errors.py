"""Interprets a launcher's error output with the log signatures that `explain` uses."""

import contextlib
import re
from functools import cache
from typing import NamedTuple

from rankdoctor.data.signatures import BadSignatures, Signature, read_signatures, signature_files
from rankdoctor.model.report import Category

_LAUNCHER_FILE_PREFIXES = ("slurm", "openmpi", "mpich")
"""The signature files about launchers have names that start with one of these."""
_MOST_LINES = 200


class LauncherError(NamedTuple):
    """A launcher's error, as a signature explains it."""

    category: Category
    meaning: str | None
    advice: str | None


def explain_launcher_error(output: str) -> LauncherError | None:
    """Explain the first line of the output that establishes a cause on its own, if there is one."""
    for line in output.splitlines()[:_MOST_LINES]:
        for signature in _conclusive_signatures():
            if found := next(filter(None, (re.search(each, line[:500]) for each in signature.patterns)), None):
                if signature.role == "harmless":
                    break
                fields = {name: value for name, value in found.groupdict().items() if value}
                return LauncherError(
                    signature.category, _fill_in(signature.title, fields), _fill_in(signature.fix, fields)
                )
    return None


def _fill_in(text: str, fields: dict[str, str]) -> str | None:
    """Fill in a signature's text. Return None if it is empty, or needs a field that only other lines would supply."""
    with contextlib.suppress(KeyError):
        return text.format_map(fields) or None
    return None


@cache
def _conclusive_signatures() -> list[Signature]:
    """Return the harmless signatures, followed by those that establish a cause from a single line.

    Among the causes, those that explain others come first. A site's broken file is left for `explain` to report.
    """
    try:
        files = [path for path in signature_files() if path.name.startswith(_LAUNCHER_FILE_PREFIXES)]
        signatures = [each for path in files for each in read_signatures(path)]
    except BadSignatures:
        return []
    causes = [each for each in signatures if each.role == "cause" and each.category != "unknown"]
    single_line = [each for each in causes if not (each.before or each.beside) and each.times == 1]
    conclusive = [each for each in single_line if each.effect == "stops" and each.confidence != "possible"]
    return [each for each in signatures if each.role == "harmless"] + sorted(
        conclusive, key=lambda each: not each.explains
    )
