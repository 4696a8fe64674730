"""An index of the objects in all the files, so that one object can refer to another by name."""

import os
from collections.abc import Iterator, Sequence

from rankdoctor.jobfiles.kubernetes.nodes import Document, Node

_HOLD_NO_OBJECTS = ("ConfigMap", "CustomResourceDefinition", "Deployment", "Job", "Pod", "StatefulSet")


class Library:
    def __init__(self, documents: Sequence[Document]) -> None:
        self.objects = [each for document in documents for each in _objects(document.root)]
        self._named: dict[tuple[str, str], list[Node]] = {}
        for each in self.objects:
            self._named.setdefault((each["kind"].value, each["metadata.name"].value), []).append(each)

    def find(self, kind: str, name: Node) -> Node | None:
        """Find the object that `name` refers to, or return None if it is missing or ambiguous.

        The search tries the referring file first, then that file's directory, then all the files.
        """
        source, namespace = name.document.source, _namespace(name.document.root)
        found = [
            each
            for each in self._named.get((kind, name.value), [])
            if not namespace or _namespace(each) in ("", namespace)
        ]
        directory = os.path.dirname(source.path)
        nearest = (
            [each for each in found if each.document.source is source]
            or [each for each in found if os.path.dirname(each.document.source.path) == directory]
            or found
        )
        return nearest[0] if len(nearest) == 1 else None


def _namespace(node: Node) -> str:
    return node["metadata.namespace"].value


def _objects(node: Node) -> Iterator[Node]:
    """Yield the object, and those that it holds, as a List or an AppWrapper does."""
    if node["kind"]:
        yield node
    if node["kind"].value not in _HOLD_NO_OBJECTS:
        yield from _inner_objects(node)


def _inner_objects(node: Node) -> Iterator[Node]:
    for child in (*node.fields.values(), *node):
        if child["kind"] and (child["apiVersion"] or node.name == "items") and (child["spec"] or child["metadata"]):
            yield from _objects(child)
        elif child.type in ("mapping", "sequence") and child.name not in ("containers", "initContainers"):
            yield from _inner_objects(child)
