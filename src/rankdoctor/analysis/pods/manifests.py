"""Finds a manifest's containers, and the launches that they start."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from rankdoctor.engine.context import JobContext
from rankdoctor.jobfiles.workload import Manifest
from rankdoctor.launch.job import Group

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.shapes import Container, Resource
    from rankdoctor.jobfiles.modelled_env import ModelledEnv


def resource_of(context: JobContext) -> "Resource | None":
    workload = context.model and context.model.workload
    return cast("Resource", workload) if isinstance(workload, Manifest) else None


def containers(context: JobContext) -> "Iterator[tuple[Resource, Container]]":
    """Yield every container of the manifest, including sidecars and init containers."""
    if resource := resource_of(context):
        yield from ((resource, each) for each in resource.containers)


def role_at(modelled_env: "ModelledEnv") -> "Container":
    return cast("Container", modelled_env.role)


def started_in(context: JobContext, group: Group) -> "Container":
    """Return the container whose command starts the group."""
    assert context.model is not None
    return role_at(context.model.modelled_env(group.path[:1]))


def groups_of(context: JobContext, container: "Container") -> list[Group]:
    """Return the groups that the container's command starts."""
    return [group for group in context.job.groups if started_in(context, group) is container]


def launcher_words(context: JobContext, container: "Container") -> int:
    """Return how many of its `command` and `args` items precede the launched program, or 0 if that is unclear."""
    groups = groups_of(context, container)
    if (
        len(groups) != 1
        or container.script is not None
        or not any(launcher.convention for launcher in groups[0].launchers[1:])
    ):
        return 0
    return len(container.items) - len(groups[0].program.words)


def pod_of(context: JobContext, container: "Container") -> "ModelledEnv | None":
    """Return the environment that the container starts with, or None if it does not run the job."""
    return next((each for each in (context.model.pods if context.model else ()) if each.role is container), None)
