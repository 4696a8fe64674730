"""What torch's elastic agent is told, and what its release makes of that."""

import re

from rankdoctor.engine.context import HostContext
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.rendezvous import Holds

RECENT = (2, 13)
"""The oldest torch whose agent was seen to find a free port for one node, and to share a c10d store with its ranks."""


def agent_of(host: HostContext) -> PythonLauncher | None:
    launcher = host.group.numbering
    return launcher if isinstance(launcher, Torchrun | Accelerate) and "TORCHELASTIC_RUN_ID" in host.view.env else None


def torch_release(host: HostContext) -> tuple[int, ...]:
    """Empty when it is not known."""
    python = host.view.facts.python
    return tuple(map(int, re.findall(r"\d+", python.versions.get("torch", ""))[:2])) if python else ()


def takes_default_port(launcher: PythonLauncher, host: HostContext) -> bool:
    """One node, and no word on the port: a newer torchrun then takes a free one, and an older one 29500."""
    unsaid = not any(launcher.elastic_config(host.view.env).value(name) for name in ("master_port", "rdzv_endpoint"))
    return isinstance(launcher, Torchrun) and unsaid and host.view.env.get("GROUP_WORLD_SIZE") == "1"


def picks_a_port(launcher: PythonLauncher, host: HostContext) -> bool:
    """Whether the agent is sure to give its ranks a port that it finds as it runs."""
    return launcher.elastic_config(host.view.env).backend != "static" or (
        takes_default_port(launcher, host) and torch_release(host) >= RECENT
    )


def torch_source(host: HostContext, file: str, text: str) -> Holds | None:
    """The question whether a file in torch/distributed has this text, which tells older releases apart."""
    directory = host.view.facts.python.packages.get("torch") if host.view.facts.python else None
    return Holds(f"{directory}/torch/distributed/{file}", text) if directory else None
