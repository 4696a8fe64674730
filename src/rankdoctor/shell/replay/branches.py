"""Finds the branches that a job certainly does not take, so that the skipped lines in them excuse nothing.

The replay may take another branch than the job: it runs on another host, as only one task of an array, and without the
files that skipped lines make. So only a test of the script's own values and arguments is trusted.
"""

import re
from collections.abc import Iterable, Sequence

from tree_sitter import Node

from rankdoctor.model.launcher_env import Note
from rankdoctor.model.skipped import Skipped
from rankdoctor.shell.syntax import Script, walk

_PREFIX = "untaken "
# File tests, substitutions, indirect references, and the ids and statuses of processes.
_OBSERVES = re.compile(r"(?<!\S)-([a-hkpr-uwxGLNOS]|nt|ot|ef)\s|\$\((?!\()|`|\$\{!|\$[$?!]")
_OF_HOST_OR_RANK = re.compile(
    r"SLURM|PBS|LSB|SGE|PMI|MPI|RANK|WORLD|HOST|NODE|CUDA|ROCR|GPU|TMP|LOCAL|PATH|PWD|RANDOM|SECONDS|OPT(ARG|IND)"
)
_BRANCHING = ("if_statement", "case_statement", "list", "while_statement", "for_statement", "function_definition")


def is_settled(script: Script, tests: Iterable[Node], has_sourced: bool) -> bool:
    """Tell whether these tests, or the value of a `case`, give the same result in the replay and on every rank."""
    return all(_is_settled(script, each, has_sourced, frozenset()) for each in tests)


def note_subject(ranges: Iterable[range]) -> str:
    """Return the subject of a note which says that the skipped lines with these indexes are not run by the job."""
    return _PREFIX + " ".join(f"{each.start}-{each.stop}" for each in ranges if each)


def untaken_lines(notes: Iterable[Note], skipped: Sequence[Skipped]) -> set[Skipped]:
    """Return the lines that the notes of a replay place in a branch which was not taken."""
    subjects = " ".join({each.subject for each in notes if each.kind == "skipped" and each.subject.startswith(_PREFIX)})
    return {line for start, stop in re.findall(r"(\d+)-(\d+)", subjects) for line in skipped[int(start) : int(stop)]}


def _is_settled(script: Script, node: Node, has_sourced: bool, pending: frozenset[str]) -> bool:
    text = script.text(node)
    commands = (script.text(each) for each in walk(node) if each.type == "command_name")
    if _OBSERVES.search(text) or any(name not in ("[", "test", "true", "false") for name in commands):
        return False
    # Arithmetic reads variables without a dollar sign.
    is_arithmetic = "((" in text or ("[[" in text and re.search(r" -(eq|ne|[lg][te]) ", text))
    names = re.findall(r"\b[A-Za-z_]\w*" if is_arithmetic else r"\$\{?#?([A-Za-z_]\w*)", text)
    if re.search(r"\$\{?[\d#@*]", text) and re.search(r"\bshift\b|\bset --", script.text(script.root)):
        return False
    return all(_has_settled_value(script, name, has_sourced, pending) for name in {*names} - pending)


def _has_settled_value(script: Script, name: str, has_sourced: bool, pending: frozenset[str]) -> bool:
    """Tell whether a variable comes from the user's shell, or from unconditional assignments of settled values."""
    if has_sourced or _OF_HOST_OR_RANK.search(name):
        return False
    for node in walk(script.root):
        parent = node.parent
        if node.type not in ("variable_name", "word") or script.text(node) != name or parent is None:
            continue
        if parent.type in ("simple_expansion", "expansion", "declaration_command"):
            continue
        # Any other mention, as in `read NAME` or `for NAME in`, may set it.
        if parent.type != "variable_assignment" or _is_conditional(parent):
            return False
        if not _is_settled(script, parent, has_sourced, pending | {name}):
            return False
    return True


def _is_conditional(node: Node) -> bool:
    return node.parent is not None and (node.parent.type in _BRANCHING or _is_conditional(node.parent))
