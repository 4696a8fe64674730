"""The requests that the probe is sent, and the messages that it sends back.

The probe cannot import msgspec, so `probe/main.py` reads and writes the same fields as plain dictionaries.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from rankdoctor.model.launcher_env import LauncherEnv
from rankdoctor.probe import Json
from rankdoctor.text.words import Argv

PlanBundle = list[tuple[list[str], Json]]
"""The load plans that one launch carries, each with the names of the views that it is for."""


class ProbeCall(Struct, frozen=True):
    """A question in the form that the probe runs. The flags are those of `Question`."""

    id: int
    by: str
    """The function to call, as `module:function`."""
    arguments: Json
    of_program: bool = False
    collective: bool = False
    streams: bool = False
    hosts: Sequence[str] = ()
    """The hosts that are to answer. If it is empty, all do."""


class ViewRequest(Struct, frozen=True, kw_only=True):
    """Asks each rank to say hello, and one rank of each view to answer the questions."""

    task: str = "view"
    nonce: str
    """Lets the ranks of one launch find each other."""
    questions: Sequence[ProbeCall]
    introduce: bool = False
    """Each rank's hello includes its environment."""
    runner: bool = False
    """The first word is a Python program such as `torchrun`, whose interpreter runs the rest."""
    imports: Sequence[str] = ()
    frameworks: Json | None = None
    analyse: bool = False
    """Analyse the job's Python code first, because no plan is sent."""
    plans: PlanBundle = []
    deep: bool = False
    also_in: Sequence[str] = ()
    """The directories in which the launcher looks for the program besides PATH."""
    workdir: str | None = None
    linger: float = 0
    """Seconds to wait before exiting."""


class LauncherEnvRequest(Struct, frozen=True, kw_only=True):
    """Asks what a launcher would find where it starts."""

    task: str = "launcher_env"
    word: str
    files: Sequence[str]
    queries: Sequence[Argv]


class Message(Struct, tag_field="type", omit_defaults=True):
    host: str


class Hello(Message, tag="hello"):
    """One rank has started."""

    cwd: str
    key: str
    """Equal for the ranks of a host that see the same files. It is empty if the host has no Python to run the probe."""
    env: dict[str, str]
    mask: str = "0x0"
    """The rank's CPU mask, in hexadecimal."""
    base_name: str = ""
    """If this is set, `env` is only part of the environment, and this names the rest."""
    base: dict[str, str] | None = None
    """The rest of the environment. One rank sends it, and `Inbox` gives it to the others that name it."""


class Answer(Message, tag="answer"):
    key: str
    question: int
    """The id of the `ProbeCall`."""
    view: str
    """The name by which the rank looks up its load plan."""
    value: Any = None
    error: str | None = None
    no_plan: bool = False
    """The question needs a load plan, and none was sent for this view."""


class ProgramAbsent(Message, tag="absent"):
    """Plain `sh` did not find the program, on a host with no Python."""

    word: str


class LoginEnded(Message, tag="login"):
    """The ssh command for one host of `--hosts` has exited."""

    status: int
    said: str


class LauncherEnvAnswer(Message, tag="launcher_env"):
    value: LauncherEnv


class PySpyWanted(Message, tag="send-py-spy"):
    """A host that is sampling a Python job waits for py-spy on its standard input."""


AnyMessage = Hello | Answer | ProgramAbsent | LoginEnded | LauncherEnvAnswer | PySpyWanted
