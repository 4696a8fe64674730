"""Removes from a snapshot whatever a job's author may not want to show and no rule needs."""

import os
from typing import Any

from msgspec.structs import replace

from rankdoctor.launch.job import Job, nodes_of
from rankdoctor.launch.shell.script import Submitter
from rankdoctor.launch.shell.shells import ShellScript
from rankdoctor.model.launcher_env import LauncherEnv, Note
from rankdoctor.probe.secrets import MASK
from rankdoctor.redact.detect.arguments import split_argument
from rankdoctor.redact.jobs import JobContents
from rankdoctor.redact.masking import Masker
from rankdoctor.redact.private import unless_at_fault
from rankdoctor.redact.reports import masked
from rankdoctor.redact.rewriting import Rewriter
from rankdoctor.redact.variables import VariableFilter
from rankdoctor.snapshot.model import Expansion, Snapshot


def reduce_snapshot(snapshot: Snapshot, job: Job) -> Snapshot:
    """Reduce the scripts in a snapshot, mask its credentials and the job's arguments, and filter its variables."""
    contents = JobContents(job, (seen.probe_result for seen in snapshot.groups))
    report = snapshot.report
    snapshot = replace(snapshot, report=masked(report, shared=True))
    values = unless_at_fault(contents.values(), report.findings, report.hosts)
    masker = Masker(os.environ, shared=True)
    masker.learn(snapshot)
    masker.withhold(values)
    arguments = {each.value for each in values if each.after}
    snapshot = masker.rewrite(_Scripts(contents, arguments).rewrite(snapshot))
    return VariableFilter(snapshot).rewrite(snapshot)


class _Scripts(Rewriter):
    """Reduces the files and the shell text in a snapshot, and masks `arguments` where a shell has expanded them."""

    def __init__(self, contents: JobContents, arguments: set[str]) -> None:
        super().__init__()
        self._contents, self._arguments = contents, arguments
        nodes = [node for _, node in nodes_of(contents.job)]
        self._shell_scripts = {node.source.text for node in nodes if isinstance(node, ShellScript) and node.source}
        self._written_scripts = {
            node.source.text for node in nodes if isinstance(node, ShellScript) and node.source and node.is_stale
        }
        self._submitted = {node.source.text for node in nodes if isinstance(node, Submitter) and node.source}

    def field(self, owner: object, name: str, value: Any) -> Any:
        if isinstance(owner, Snapshot) and name == "report":
            return value
        if isinstance(owner, Snapshot) and name == "command":
            return self._words(value)
        if isinstance(owner, Expansion) and name == "fields" and value:
            return tuple(self._fields(fields) for fields in value)
        if isinstance(owner, LauncherEnv) and name == "texts":
            return {path: self._file(path, text) for path, text in value.items()}
        if isinstance(owner, Note) and owner.kind == "source" and name == "text":
            return self._contents.reducer.text(value)
        return value if name in ("views", "env") else self.rewrite(value)

    def _fields(self, fields: tuple[str, ...]) -> tuple[str, ...]:
        if len(fields) == 1 and any(f"{fields[0]}\n" in text for text in self._written_scripts):
            return (self._contents.reducer.text(fields[0]),)
        return tuple(map(self._argument, self._words(fields)))

    def _words(self, words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self._contents.reducer.words(words)) if self._contents.launchers else words

    def _argument(self, word: str) -> str:
        name, value = split_argument(word)
        return name + MASK if value in self._arguments else word

    def _file(self, path: str, text: str) -> str:
        if text in self._shell_scripts:
            return self._contents.reducer.text(text)
        if text in self._submitted or text.startswith("#!") or path.endswith((".py", ".pyw")):
            from rankdoctor.redact.scripts import directives_of

            return directives_of(text)
        return text
