"""How torch's elastic agent treats its options, which depends on the torch release."""

import re

from rankdoctor.engine.context import HostContext
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.rendezvous import FileContains

RECENT_TORCH = (2, 13)
"""From this release, the agent was seen to pick a free port for one node and to share a c10d store with its ranks."""


def agent_of(host: HostContext) -> PythonLauncher | None:
    """Return the launcher whose elastic agent starts these ranks, or None."""
    launcher = host.group.numbering
    return launcher if isinstance(launcher, Torchrun | Accelerate) and "TORCHELASTIC_RUN_ID" in host.view.env else None


def torch_release(host: HostContext) -> tuple[int, ...]:
    """Return torch's major and minor version, or an empty tuple if it is not known."""
    python = host.view.facts.python
    return tuple(map(int, re.findall(r"\d+", python.versions.get("torch", ""))[:2])) if python else ()


def takes_default_port(launcher: PythonLauncher, host: HostContext) -> bool:
    """Return whether torchrun starts one node and is given no port.

    A newer torchrun then picks a free port, and an older one uses 29500.
    """
    config = launcher.elastic_config(host.view.env)
    has_port = config.value("master_port") or config.value("rdzv_endpoint")
    return isinstance(launcher, Torchrun) and not has_port and host.view.env.get("GROUP_WORLD_SIZE") == "1"


def picks_a_port(launcher: PythonLauncher, host: HostContext) -> bool:
    """Return whether the agent certainly gives its ranks a port that it picks at run time."""
    return launcher.elastic_config(host.view.env).backend != "static" or (
        takes_default_port(launcher, host) and torch_release(host) >= RECENT_TORCH
    )


def torch_source_question(host: HostContext, file: str, text: str) -> FileContains | None:
    """Return a question that asks if a file in torch/distributed contains `text`, to tell older releases apart."""
    directory = host.view.facts.python.packages.get("torch") if host.view.facts.python else None
    return FileContains(f"{directory}/torch/distributed/{file}", text) if directory else None
