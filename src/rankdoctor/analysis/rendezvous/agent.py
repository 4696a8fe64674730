"""What torch's elastic agent is told, and what its release makes of that."""

import re

from rankdoctor.engine.context import Sight
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.base import PythonLauncher, number
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.rendezvous import Holds

RECENT = (2, 13)
"""The oldest torch whose agent was seen to find a free port for one node, and to share a c10d store with its ranks."""


def agent_of(sight: Sight) -> PythonLauncher | None:
    hop = sight.group.numbering
    return hop if isinstance(hop, Torchrun | Accelerate) and "TORCHELASTIC_RUN_ID" in sight.view.env else None


def option(hop: PythonLauncher, sight: Sight, name: str) -> str | None:
    """An option of the agent, or its twin among the variables."""
    given = hop.options.value(f"--{name}")
    return sight.view.env.get(f"PET_{name.upper()}") if given is None and isinstance(hop, Torchrun) else given


def backend_of(hop: PythonLauncher, sight: Sight) -> str:
    return "c10d" if is_standalone(hop, sight) else option(hop, sight, "rdzv_backend") or "static"


def is_standalone(hop: PythonLauncher, sight: Sight) -> bool:
    return hop.options.has("--standalone") or bool(number(sight.view.env.get("PET_STANDALONE")))


def torch_release(sight: Sight) -> tuple[int, ...]:
    """Empty when it is not known."""
    python = sight.view.facts.python
    return tuple(map(int, re.findall(r"\d+", python.versions.get("torch", ""))[:2])) if python else ()


def takes_default_port(hop: PythonLauncher, sight: Sight) -> bool:
    """One node, and no word on the port: a newer torchrun then takes a free one, and an older one 29500."""
    unsaid = not any(option(hop, sight, name) for name in ("master_port", "rdzv_endpoint"))
    return isinstance(hop, Torchrun) and unsaid and sight.view.env.get("GROUP_WORLD_SIZE") == "1"


def picks_a_port(hop: PythonLauncher, sight: Sight) -> bool:
    """Whether the agent is sure to give its ranks a port that it finds as it runs."""
    return backend_of(hop, sight) != "static" or (takes_default_port(hop, sight) and torch_release(sight) >= RECENT)


def torch_source(sight: Sight, file: str, text: str) -> Holds | None:
    """The question whether a file in torch/distributed has this text, which tells older releases apart."""
    folder = sight.view.facts.python.packages.get("torch") if sight.view.facts.python else None
    return Holds(f"{folder}/torch/distributed/{file}", text) if folder else None
