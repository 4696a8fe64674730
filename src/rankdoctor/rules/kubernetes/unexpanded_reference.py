"""A manifest refers to a variable in a way that nothing expands.

Kubernetes starts no shell, so `$NAME` in `command`, `args` or `env` stays as it is. It does expand `$(NAME)`, but
only from the pod's own `env`: in a value, only from the entries above. The image's variables and HOSTNAME are never
among them. In shell text, what is left of a `$(NAME)` is run as a command. In `subPathExpr`, it keeps the container
from starting.

    args: ["--node_rank=$RANK"]      # before
    args: ["--node_rank=$(RANK)"]    # after

A `$NAME` that the pod does not set is taken for a placeholder of `envsubst`, and so is every `$NAME` in a file that
has one in its image, name or counts. It is an error in a launcher's count or address, and otherwise a warning.
Search paths have their own rule, `literal-variable`.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rankdoctor.analysis.job_files.path_entries import LISTS
from rankdoctor.analysis.pods.manifests import containers, launcher_words, pod_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import safe_if
from rankdoctor.model.report import Edit, Evidence, Finding, Fix, Severity
from rankdoctor.text.traced import extent, verbatim
from rankdoctor.text.words import name_of

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.shapes import Container, Reference, Resource

STAGE = Stage.ENTER
READS = "files"

_EXPANDS = {"ssh", "su", "sudo", "eval", "watch", "deepspeed", "horovodrun", "pdsh", "make", "envsubst", "tmux"}
"""Programs that may hand their arguments to a shell."""
_MUST_BE_REAL = re.compile(
    r"(?:--?|PET_)?(?:n|np|nnodes|nproc.per.node|node.rank|master.(?:addr|port)|world.size)", re.I
)
_BY_RUNTIME = ("HOSTNAME", "HOME", "PATH")


def judge(context: JobContext) -> Iterator[Outcome]:
    for resource, container in containers(context):
        for reference in container.references:
            if reference.node.name == "subPathExpr":
                yield from _of_sub_path(resource, reference)
            elif reference.name and not (reference.variable in LISTS and reference.kept and pod_of(context, container)):
                is_bracketed = reference.text.startswith("$(")
                finding = (_bracketed if is_bracketed else _bare)(context, resource, container, reference)
                yield from filter(None, [finding])


def _of_sub_path(resource: "Resource", reference: "Reference") -> Iterator[Finding]:
    if reference.text.startswith("$(") and reference.kept and not resource.partial:
        title = f"`{reference.text}` in `subPathExpr` is not among the container's variables"
        why = "the kubelet does not start such a container, unless a webhook of the cluster adds the variable"
        fix = Fix(f"set {reference.name} in `env`")
        yield build_finding("job-file", "warning", title, [why], [fix], subject=reference.name, at=reference.text)


def _bracketed(
    context: JobContext, resource: "Resource", container: "Container", reference: "Reference"
) -> Finding | None:
    name, text = reference.name, reference.node.value
    later = next((each for each in container.entries if each["name"].value == name), None)
    from_image = _from_image(context, container, name)
    if reference.in_shell:
        if not name.isupper() or re.search(rf"\b{name}\s*\(\)|function\s+{name}\b|\\\$\({name}\)|<<", text):
            return None
        fix = Fix("let the shell expand it", edits=_respelt(reference, f"${{{name}}}"))
        why = f"the pod's `env` does not set {name}, so the shell is left to run `{name}` as a command"
        return _finding(context, container, reference, why, fix)
    if later and name != reference.variable:
        own, moved = (reference.node.parent or later).entry, later.entry
        is_block = own and moved and own == own.lines and moved.text.endswith("\n") and own.source is moved.source
        edits = (own._replace(end=own.start).edit(moved.text), moved.edit("")) if own and moved else ()
        fix = Fix(f"move {name} above {reference.variable}", edits=edits if is_block else ())
        return _finding(context, container, reference, later.span.evidence(f"sets {name}, which is too late"), fix)
    if from_image:
        why = f"{name} comes from the image or its runtime, whose variables `$(...)` does not see"
    elif name in container.injected:
        why = f"the {resource.kind}'s operator adds {name} after the container's own variables"
    elif name.isupper() and not resource.partial and not _is_script(text) and not _is_handed_on(container, reference):
        why = f"no {'earlier ' * bool(reference.variable)}entry of `env` sets {name}"
        return _finding(context, container, reference, why, Fix(f"set {name} in `env`, or write its value out"))
    else:
        return None
    return _finding(context, container, reference, why, Fix(f'use it in shell text: `sh -c "... ${name}"`'))


def _bare(context: JobContext, resource: "Resource", container: "Container", reference: "Reference") -> Finding | None:
    name, variable = reference.name, reference.variable
    names = [each.name for each in container.settings]
    in_pod = name != variable and (name in names or (name in container.injected and name not in _BY_RUNTIME))
    if resource.templated or not (in_pod or reference.kept or _from_image(context, container, name)):
        return None
    if _is_script(reference.node.value) or _is_handed_on(container, reference):
        return None
    why = f"no shell reads {'a value in `env`' if variable else '`command` and `args`'}"
    fix = Fix(f'write its value out, or use it in shell text: `sh -c "... ${name}"`')
    if in_pod and (variable is None or name in names[: names.index(variable)]):
        is_plain = reference.text in (f"${name}", f"${{{name}}}")
        # Beside names that the pod does not set, this may be a placeholder after all.
        known = {*names, *container.injected, ""}
        sure = all(each.kept or each.name in known for each in container.references)
        edits = _respelt(reference, f"$({name})") if is_plain else ()
        # A launcher rejects the reference. The job's own program may expand it.
        fix = Fix("let Kubernetes expand it", edits=safe_if(sure and _is_fatal(context, container, reference), edits))
    return _finding(context, container, reference, why, fix)


def _from_image(context: JobContext, container: "Container", name: str) -> bool:
    pod = pod_of(context, container)
    return name in _BY_RUNTIME or bool(pod and pod.contents and name in pod.contents.env.values)


def _is_script(text: str) -> bool:
    """Something will run it, and expand it then."""
    return bool(re.search(r"[\n;|'\"]|&&|\s\S+\s", text))


def _is_handed_on(container: "Container", reference: "Reference") -> bool:
    if reference.variable is not None:
        return any(re.search(rf"\beval\b.*\b{re.escape(reference.variable)}\b", i.value) for i in container.items)
    before = [each.value for each in container.items[: container.items.index(reference.node)]]
    return container.script is not None or before[-1:] == ["-c"] or any(name_of(word) in _EXPANDS for word in before)


def _respelt(reference: "Reference", new: str) -> tuple[Edit, ...]:
    span = verbatim(reference.text)
    return (span.edit(new),) if span else ()


def _is_fatal(context: JobContext, container: "Container", reference: "Reference") -> bool:
    """It stands where a launcher needs a number or an address."""
    if reference.variable is not None or reference.in_shell or container.command is None:
        return False
    at = container.items.index(reference.node)
    option, has_value, _ = reference.node.value.partition("=")
    is_launchers = at < launcher_words(context, container)
    return is_launchers and bool(_MUST_BE_REAL.fullmatch(option if has_value else container.items[at - 1].value))


def _finding(
    context: JobContext, container: "Container", reference: "Reference", why: Evidence | str, fix: Fix
) -> Finding:
    where = f"in {reference.variable}" if reference.variable else f"in the command of {container.name}"
    severity: Severity = "error" if _is_fatal(context, container, reference) else "warning"
    title = f"`{reference.text}` {where} is not expanded"
    return build_finding(
        "job-file",
        severity,
        title,
        [why],
        [fix],
        subject=reference.name,
        at=extent(reference.text) or reference.node.span,
    )
