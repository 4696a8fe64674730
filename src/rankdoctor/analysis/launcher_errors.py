"""What a launcher's own complaint means, by the signatures that `explain` reads logs with."""

import contextlib
import re
from functools import cache
from typing import NamedTuple

from rankdoctor.data.signatures import BadSignatures, Signature, read_signatures, signature_files
from rankdoctor.model.report import Category

_OF_LAUNCHERS = ("slurm", "openmpi", "mpich")
"""How the names of their files of signatures start."""
_MOST_LINES = 200


class Complaint(NamedTuple):
    category: Category
    meaning: str | None
    advice: str | None


def complaint(said: str) -> Complaint | None:
    """The first line that settles a cause by itself."""
    for line in said.splitlines()[:_MOST_LINES]:
        for signature in _conclusive():
            if found := next(filter(None, (re.search(each, line[:500]) for each in signature.patterns)), None):
                if signature.role == "harmless":
                    break
                fields = {name: value for name, value in found.groupdict().items() if value}
                return Complaint(signature.category, _filled(signature.title, fields), _filled(signature.fix, fields))
    return None


def _filled(text: str, fields: dict[str, str]) -> str | None:
    """None if it names a field that only further lines would give."""
    with contextlib.suppress(KeyError):
        return text.format_map(fields) or None
    return None


@cache
def _conclusive() -> list[Signature]:
    """The harmless come first, then those that explain others. A site's broken file is for `explain` to report."""
    try:
        files = [path for path in signature_files() if path.name.startswith(_OF_LAUNCHERS)]
        signatures = [each for path in files for each in read_signatures(path)]
    except BadSignatures:
        return []
    causes = [each for each in signatures if each.role == "cause" and each.category != "unknown"]
    alone = [each for each in causes if not (each.before or each.beside) and each.times == 1]
    sure = [each for each in alone if each.effect == "stops" and each.confidence != "possible"]
    return [each for each in signatures if each.role == "harmless"] + sorted(sure, key=lambda each: not each.explains)
