"""What torch's elastic agent is told, and what its release makes of that."""

import re

from rankdoctor.engine.context import HostContext
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.rendezvous import Holds
from rankdoctor.text.counts import parse_count

RECENT = (2, 13)
"""The oldest torch whose agent was seen to find a free port for one node, and to share a c10d store with its ranks."""


def agent_of(host: HostContext) -> PythonLauncher | None:
    launcher = host.group.numbering
    return launcher if isinstance(launcher, Torchrun | Accelerate) and "TORCHELASTIC_RUN_ID" in host.view.env else None


def option(launcher: PythonLauncher, host: HostContext, name: str) -> str | None:
    """An option of the agent, or its twin among the variables."""
    given = launcher.options.value(f"--{name}")
    return host.view.env.get(f"PET_{name.upper()}") if given is None and isinstance(launcher, Torchrun) else given


def backend_of(launcher: PythonLauncher, host: HostContext) -> str:
    return "c10d" if is_standalone(launcher, host) else option(launcher, host, "rdzv_backend") or "static"


def is_standalone(launcher: PythonLauncher, host: HostContext) -> bool:
    return launcher.options.has("--standalone") or bool(parse_count(host.view.env.get("PET_STANDALONE")))


def torch_release(host: HostContext) -> tuple[int, ...]:
    """Empty when it is not known."""
    python = host.view.facts.python
    return tuple(map(int, re.findall(r"\d+", python.versions.get("torch", ""))[:2])) if python else ()


def takes_default_port(launcher: PythonLauncher, host: HostContext) -> bool:
    """One node, and no word on the port: a newer torchrun then takes a free one, and an older one 29500."""
    unsaid = not any(option(launcher, host, name) for name in ("master_port", "rdzv_endpoint"))
    return isinstance(launcher, Torchrun) and unsaid and host.view.env.get("GROUP_WORLD_SIZE") == "1"


def picks_a_port(launcher: PythonLauncher, host: HostContext) -> bool:
    """Whether the agent is sure to give its ranks a port that it finds as it runs."""
    return backend_of(launcher, host) != "static" or (
        takes_default_port(launcher, host) and torch_release(host) >= RECENT
    )


def torch_source(host: HostContext, file: str, text: str) -> Holds | None:
    """The question whether a file in torch/distributed has this text, which tells older releases apart."""
    directory = host.view.facts.python.packages.get("torch") if host.view.facts.python else None
    return Holds(f"{directory}/torch/distributed/{file}", text) if directory else None
