"""Reads the pod templates in a kind whose operator is not modelled, and the containers of an Argo workflow."""

from collections.abc import Iterator

from rankdoctor.jobfiles.kubernetes.library import Library
from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.kubernetes.plans import Plan
from rankdoctor.jobfiles.kubernetes.pods import resource
from rankdoctor.jobfiles.kubernetes.shapes import Resource


def any_kind(node: Node, library: Library) -> Resource:
    """Read each pod by itself. The operator may run any number of them, and add variables and volumes."""
    return resource(node, list(_plans(node)), library, partial=True)


def _plans(node: Node) -> Iterator[Plan]:
    if any(each["image"] for each in node["containers"]):
        yield Plan("the pod", node, replicas=None, open=True)
    elif (container := node["container"] or node["script"])["image"]:
        yield Plan(f"`{node['name'].value or 'the step'}`", node["?"], replicas=None, stand_in=container, open=True)
    else:
        for child in (*node.fields.values(), *node):
            # An object inside this one is read by itself.
            if not (child["apiVersion"] and child["kind"]):
                yield from _plans(child)
