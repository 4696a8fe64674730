"""What the rules about Kubernetes manifests share."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from rankdoctor.engine.context import Scene
from rankdoctor.jobfiles.workload import Manifest
from rankdoctor.launch.job import Group

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.shapes import Container, Resource
    from rankdoctor.jobfiles.modelled_env import Ground


def resource_of(scene: Scene) -> "Resource | None":
    workload = scene.model and scene.model.workload
    return cast("Resource", workload) if isinstance(workload, Manifest) else None


def containers(scene: Scene) -> "Iterator[tuple[Resource, Container]]":
    """Sidecars and init containers included."""
    if resource := resource_of(scene):
        yield from ((resource, each) for each in resource.containers)


def role_at(ground: "Ground") -> "Container":
    return cast("Container", ground.role)


def started_in(scene: Scene, group: Group) -> "Container":
    """The container whose command the group's launch is."""
    assert scene.model is not None
    return role_at(scene.model.ground(group.path[:1]))


def groups_of(scene: Scene, container: "Container") -> list[Group]:
    return [group for group in scene.job.groups if started_in(scene, group) is container]


def launcher_words(scene: Scene, container: "Container") -> int:
    """How many of its items come before the program that its launcher starts; 0 where they are no such launch."""
    groups = groups_of(scene, container)
    if len(groups) != 1 or container.script is not None or not any(hop.convention for hop in groups[0].hops[1:]):
        return 0
    return len(container.items) - len(groups[0].program.words)


def pod_of(scene: Scene, container: "Container") -> "Ground | None":
    """What it starts with; None for a container that does not run the job."""
    return next((each for each in (scene.model.pods if scene.model else ()) if each.role is container), None)
