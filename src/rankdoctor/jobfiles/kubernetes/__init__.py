"""Reads Kubernetes manifests: the pods that each object runs, and what its operator adds to them."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence

from rankdoctor.jobfiles.kubernetes import kinds, mpi, pytorch, ray, skypilot, trainer
from rankdoctor.jobfiles.kubernetes.any_kind import any_kind
from rankdoctor.jobfiles.kubernetes.library import Library
from rankdoctor.jobfiles.kubernetes.nodes import Document, Node, Unrendered
from rankdoctor.jobfiles.kubernetes.shapes import Resource
from rankdoctor.jobfiles.workload import Manifest
from rankdoctor.text.source import Source

__all__ = ["Document", "Unrendered", "claims", "documents", "has_container", "manifests", "reads", "why_unclaimed"]

_READERS: dict[str, Callable[[Node, Library], Resource]] = {
    "MPIJob": mpi.mpi_job,
    "PyTorchJob": pytorch.pytorch_job,
    **dict.fromkeys(("TFJob", "JAXJob", "PaddleJob", "XGBoostJob"), kinds.replica_job),
    "TrainJob": trainer.train_job,
    "TrainingRuntime": trainer.training_runtime,
    "ClusterTrainingRuntime": trainer.training_runtime,
    "JobSet": kinds.job_set,
    "LeaderWorkerSet": kinds.leader_worker_set,
    "RayJob": ray.ray,
    "RayCluster": ray.ray,
    "RayService": ray.ray,
    "Job": kinds.job,
    "CronJob": kinds.job,
    "Pod": kinds.pod,
    "Deployment": kinds.pod_set,
    "StatefulSet": kinds.pod_set,
}
_KINDS = "|".join([*_READERS, "ConfigMap", r"\w*List"])
_NO_PODS = ("CustomResourceDefinition", "Kustomization", "Component")
# The first line that is neither a comment nor a document's start: a key, a template's action, or a brace.
_OPENING = re.compile(r"(?:[ \t]*(?:#.*|---.*|%YAML.*)?\r?\n)*( *)(?:[\"']?[\w./-]+[\"']? *:\s|\{[{%]|\s*(\{))")


def claims(source: Source) -> bool:
    """Return whether the file holds a ConfigMap, an object with a pod in it, or a SkyPilot task.

    A script or a web page that only quotes such an object does not count.
    """
    text = source.text
    is_task = bool(re.search(r"(?i)\.ya?ml$|^<stdin>$", source.path)) and skypilot.is_task(text)
    opening = ("apiVersion" in text or is_task) and not text.startswith("#!") and _OPENING.match(text)
    if not opening or "\n```" in text or source.path.endswith((".jsonnet", ".libsonnet")):
        return False
    if is_task:
        return True
    kinds = rf"(?!{'|'.join(_NO_PODS)})\w+" if has_container(text) else _KINDS
    if not opening[2]:
        key = rf"^{opening[1]}[\"']?%s[\"']? *:\s+[\"']?"
        return all(
            re.search(each, text, re.M) for each in (key % "apiVersion", key % "kind" + rf"(?:{kinds})(?![\w.])")
        )
    try:
        return bool(re.fullmatch(kinds, str(json.loads(text).get("kind"))))
    except (ValueError, RecursionError):
        return bool(re.search(rf"\bkind[\"']?\s*:\s*[\"']?(?:{kinds})\b", text))


def has_container(text: str) -> bool:
    """Tell whether the text seems to have a container with an image."""
    start = re.search(r"""\b(containers?|script)["']?\s*:""", text)
    return bool(start and re.compile(r"""\bimage["']?\s*:""").search(text, start.end()))


def reads(kind: str) -> bool:
    """Return whether rankdoctor knows this kind. Of any other, it reads only the pod templates."""
    return bool(re.fullmatch(_KINDS, kind))


def why_unclaimed(source: Source) -> str | None:
    """Explain why a file that looks like a job manifest is not one that Kubernetes would accept, or return None."""
    text = source.text
    if "apiVersion" not in text or "containers" not in text:
        return None
    if opening := re.match(r"\s*(```|//)", text):
        what = "a `//` comment" if opening[1] == "//" else "a Markdown fence"
        return f"it starts with {what}, which is neither YAML nor JSON"
    found = re.search(r"""(?m)^(?:kind|[\s{]{0,5}"kind") *: *["']?([^"'#\r\n]*)""", text)
    letters = re.sub(r"\W", "", unicodedata.normalize("NFKC", found[1])).lower() if found else None
    meant = next((kind for kind in _READERS if kind.lower() == letters), None)
    if found and meant and meant != found[1]:
        return f"its kind is `{found[1]}`, which Kubernetes does not accept as `{meant}`"
    return None


def documents(source: Source) -> list[Document]:
    """Parse the file's documents. Raise `Unreadable` on failure, or its subclass `Unrendered` for a template."""
    from rankdoctor.jobfiles.kubernetes.loading import load

    return load(source)


def manifests(documents: Sequence[Document], only: Source | None = None) -> list[Manifest]:
    """Read the manifests of all the files, or those of the file `only`, which may refer to the others."""
    library = Library(documents)
    objects = [each for each in library.objects if only in (None, each.document.source)]
    with_pods = (each for each in objects if each["kind"].value not in ("ConfigMap", *_NO_PODS))
    resources = [_READERS.get(each["kind"].value, any_kind)(each, library) for each in with_pods]
    roots = (each.root for each in documents if only in (None, each.source))
    resources += [skypilot.task(root) for root in roots if root["run"].type == "string" and not root["kind"]]
    return [each for each in resources if each.containers or each.unchecked]
