"""A mapping in a manifest has the same key twice, and only the last one counts.

`kubectl` silently drops the earlier one. The usual causes are a second `env:` in one container, and a missing dash,
which merges two entries into one:

    - name: NCCL_DEBUG        - name: NCCL_DEBUG
      value: INFO               value: INFO
      name: FI_PROVIDER       - name: FI_PROVIDER
      value: efa                value: efa

If both have the same value, the finding is a note.
"""

from collections.abc import Iterator

from rankdoctor.analysis.pods.manifests import resource_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix
from rankdoctor.text.wording import brief

STAGE = Stage.REACH
READS = "files"


def judge(context: JobContext) -> Iterator[Outcome]:
    resource = resource_of(context)
    seen = set()
    documents = [resource.node.document, *(each.node.document for each in resource.containers)] if resource else []
    for earlier, later in (pair for document in dict.fromkeys(documents) for pair in document.repeated()):
        assert later.parent is not None
        name, key, lost = later.name, later.label, earlier.span.text
        if later.parent.composed in seen:
            continue
        is_same = lost.split() == later.span.text.split()
        fix = Fix("merge the two, or remove one")
        text, start = key.source.text, later.parent.span.start
        if is_same and (entry := later.entry):
            fix = Fix("remove the second", edits=(entry.edit(""),))
        elif earlier.label.start == start and text.endswith("- ", 0, start) and text.endswith("  ", 0, key.start):
            # The missing dash also explains the other repeated keys in this mapping.
            seen.add(later.parent.composed)
            dash = key._replace(start=key.start - 2, end=key.start).edit("- ")
            fix = Fix("start a new item here", edits=(dash,))
        evidence = earlier.label.evidence(
            "has the same value" if is_same else f"has `{brief(lost, 40)}`, which is dropped"
        )
        yield build_finding(
            "job-file",
            "note" if is_same else "warning",
            f"`{name}` is given twice",
            [evidence],
            [fix],
            subject=name,
            at=key,
        )
