"""The settings of torch's elastic agent, from a launcher's options and from the `PET_` variables."""

from collections.abc import Mapping
from typing import NamedTuple

from rankdoctor.launch.grammar import Options
from rankdoctor.text.counts import parse_count


def variable_for(name: str) -> str:
    """Return the variable that torchrun reads when the option is not given (torch/distributed/argparse_util.py)."""
    return f"PET_{name.upper()}"


class ElasticConfig(NamedTuple):
    """Settings are named as torchrun names them, such as `nproc_per_node`. An option overrides its variable."""

    options: Options
    env: Mapping[str, str]
    renamed: Mapping[str, str] = {}
    """The options that the launcher names differently from torchrun."""

    def flag(self, name: str) -> str:
        """Return the launcher's option for a setting."""
        return self.renamed.get(name, f"--{name}")

    def option(self, name: str) -> str | None:
        """Return the value on the command line, ignoring the variable."""
        return self.options.value(self.flag(name))

    def value(self, name: str) -> str | None:
        """Return the value on the command line, or else that of the variable."""
        given = self.option(name)
        return self.env.get(variable_for(name)) if given is None else given

    def is_on(self, switch: str) -> bool:
        """Return whether the switch is given, or its variable is an integer other than 0."""
        return self.options.has(self.flag(switch)) or self.is_on_by_variable(switch)

    def is_on_by_variable(self, switch: str) -> bool:
        return bool(self._integer(switch))

    def _integer(self, switch: str) -> int | None:
        """Return the magnitude of the variable, which is 0 if it is unset and None if it is not an integer."""
        return parse_count(self.env.get(variable_for(switch), "0").strip().lstrip("+-"))

    @property
    def is_standalone(self) -> bool:
        """Return whether the agent may be standalone. With an unreadable variable, no rendezvous can be assumed."""
        return self.options.has("--standalone") or self._integer("standalone") != 0

    @property
    def backend(self) -> str:
        """Return the rendezvous backend."""
        return "c10d" if self.is_standalone else self.value("rdzv_backend") or "static"

    @property
    def node_range(self) -> tuple[int, int] | None:
        """Return the minimum and maximum of `nnodes`, if it is given and can be read."""
        least, _, most = (self.value("nnodes") or "").partition(":")
        low, high = parse_count(least), parse_count(most or least)
        return (low, high) if low and high else None
