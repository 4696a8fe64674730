"""A manifest refers to a variable in a way that nothing expands.

Kubernetes starts no shell, so `$NAME` in `command`, `args` or `env` stays as it is. Kubernetes does expand `$(NAME)`,
but only from the pod's own `env`, and within `env` only from earlier entries. It never sees the image's variables or
HOSTNAME. In a shell script, an unexpanded `$(NAME)` is run as a command. In `subPathExpr`, it stops the container from
starting.

    args: ["--node_rank=$RANK"]      # before
    args: ["--node_rank=$(RANK)"]    # after

A `$NAME` that the pod does not set is assumed to be a placeholder for `envsubst`. So is every `$NAME` in a file that
has one in its image, name or counts. The finding is an error in a launcher's count or address, and a warning elsewhere.
For search paths, see `literal-variable`.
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

_SHELL_CALLERS = {"ssh", "su", "sudo", "eval", "watch", "deepspeed", "horovodrun", "pdsh", "make", "envsubst", "tmux"}
"""These programs may pass their arguments to a shell."""
_COUNT_OR_ADDRESS = re.compile(
    r"(?:--?|PET_)?(?:n|np|nnodes|nproc.per.node|node.rank|master.(?:addr|port)|world.size)", re.I
)
_SET_BY_RUNTIME = ("HOSTNAME", "HOME", "PATH")


def judge(context: JobContext) -> Iterator[Outcome]:
    for resource, container in containers(context):
        for reference in container.references:
            if reference.node.name == "subPathExpr":
                yield from _judge_sub_path(resource, reference)
            elif reference.name and not (reference.variable in LISTS and reference.kept and pod_of(context, container)):
                judge_reference = _judge_kubernetes_style if reference.text.startswith("$(") else _judge_shell_style
                if finding := judge_reference(context, resource, container, reference):
                    yield finding


def _judge_sub_path(resource: "Resource", reference: "Reference") -> Iterator[Finding]:
    if reference.text.startswith("$(") and reference.kept and not resource.partial:
        title = f"`{reference.text}` in `subPathExpr` is not among the container's variables"
        why = "the kubelet does not start such a container, unless a webhook of the cluster adds the variable"
        fix = Fix(f"set {reference.name} in `env`")
        yield build_finding("job-file", "warning", title, [why], [fix], subject=reference.name, at=reference.text)


def _judge_kubernetes_style(
    context: JobContext, resource: "Resource", container: "Container", reference: "Reference"
) -> Finding | None:
    """Judge a `$(NAME)` that Kubernetes leaves unexpanded."""
    name, text = reference.name, reference.node.value
    later = next((each for each in container.entries if each["name"].value == name), None)
    from_image = _comes_from_image(context, container, name)
    if reference.in_shell:
        if not name.isupper() or re.search(rf"\b{name}\s*\(\)|function\s+{name}\b|\\\$\({name}\)|<<", text):
            return None
        fix = Fix("let the shell expand it", edits=_replace_reference(reference, f"${{{name}}}"))
        why = f"the pod's `env` does not set {name}, so the shell runs `{name}` as a command"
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
    elif (
        name.isupper() and not resource.partial and not _is_script(text) and not _reaches_a_shell(container, reference)
    ):
        why = f"no earlier entry of `env` sets {name}" if reference.variable else f"no entry of `env` sets {name}"
        return _finding(context, container, reference, why, Fix(f"set {name} in `env`, or write out its value"))
    else:
        return None
    return _finding(context, container, reference, why, Fix(f'use it in shell text: `sh -c "... ${name}"`'))


def _judge_shell_style(
    context: JobContext, resource: "Resource", container: "Container", reference: "Reference"
) -> Finding | None:
    """Judge a `$NAME` in a place that no shell reads."""
    name, variable = reference.name, reference.variable
    names = [each.name for each in container.settings]
    in_pod = name != variable and (name in names or (name in container.injected and name not in _SET_BY_RUNTIME))
    if resource.templated or not (in_pod or reference.kept or _comes_from_image(context, container, name)):
        return None
    if _is_script(reference.node.value) or _reaches_a_shell(container, reference):
        return None
    why = f"no shell reads {'a value in `env`' if variable else '`command` and `args`'}"
    fix = Fix(f'write out its value, or use it in shell text: `sh -c "... ${name}"`')
    if in_pod and (variable is None or name in names[: names.index(variable)]):
        is_plain = reference.text in (f"${name}", f"${{{name}}}")
        # If the container also refers to names that the pod does not set, this may be a placeholder after all.
        known = {*names, *container.injected, ""}
        sure = all(each.kept or each.name in known for each in container.references)
        edits = _replace_reference(reference, f"$({name})") if is_plain else ()
        # The edit is safe only where a launcher would reject the reference. The job's own program may expand it.
        fix = Fix("let Kubernetes expand it", edits=safe_if(sure and _is_fatal(context, container, reference), edits))
    return _finding(context, container, reference, why, fix)


def _comes_from_image(context: JobContext, container: "Container", name: str) -> bool:
    pod = pod_of(context, container)
    return name in _SET_BY_RUNTIME or bool(pod and pod.contents and name in pod.contents.env.values)


def _is_script(text: str) -> bool:
    """Return whether the text looks like a script, which something will run and expand later."""
    return bool(re.search(r"[\n;|'\"]|&&|\s\S+\s", text))


def _reaches_a_shell(container: "Container", reference: "Reference") -> bool:
    if reference.variable is not None:
        return any(re.search(rf"\beval\b.*\b{re.escape(reference.variable)}\b", item.value) for item in container.items)
    before = [each.value for each in container.items[: container.items.index(reference.node)]]
    return (
        container.script is not None or before[-1:] == ["-c"] or any(name_of(word) in _SHELL_CALLERS for word in before)
    )


def _replace_reference(reference: "Reference", new: str) -> tuple[Edit, ...]:
    span = verbatim(reference.text)
    return (span.edit(new),) if span else ()


def _is_fatal(context: JobContext, container: "Container", reference: "Reference") -> bool:
    """Return whether the reference is in a place where a launcher needs a number or an address."""
    if reference.variable is not None or reference.in_shell or container.command is None:
        return False
    at = container.items.index(reference.node)
    option, has_value, _ = reference.node.value.partition("=")
    is_launchers = at < launcher_words(context, container)
    return is_launchers and bool(_COUNT_OR_ADDRESS.fullmatch(option if has_value else container.items[at - 1].value))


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
