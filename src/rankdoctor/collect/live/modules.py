"""Asks the module system about the modules that a replay could not load.

A script that stops at such a line starts no rank, so the question is asked where the script itself starts.
"""

import re

import msgspec

from rankdoctor.collect.live.messages import Answer, ProbeCall, ViewRequest
from rankdoctor.collect.live.payload import probe_command
from rankdoctor.collect.live.session import Session, nonce, travels
from rankdoctor.launch.job import Group
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.modules import ModuleLoad
from rankdoctor.model.views import ProbeResult

_MOST_NAMES = 4
_COMPLAINT = re.compile(
    r"""(?:are unknown|loaded as requested):((?:\s+"[^"\s]+",?)+)|locate a modulefile for ('\S+')"""
)


def look_up_failed_modules(session: Session, group: Group, result: ProbeResult) -> dict[str, tuple[ModuleLoad, ...]]:
    """Return the site's modules for each name of which Lmod or Environment Modules has complained."""
    note = next((each for each in result.notes if each.kind == "modules"), None)
    # Lmod wraps its messages.
    quoted = "".join(map("".join, _COMPLAINT.findall(" ".join(result.said.split()))))
    names = list(dict.fromkeys(re.findall(r"""["']([^"'\s]+)["']""", quoted)))[:_MOST_NAMES]
    if note is None or not names:
        return {}
    env = dict(line.split("=", 1) for line in note.subject.splitlines() if "=" in line)
    calls = [ProbeCall(at, "modules.search:versions", {"name": name, "env": env}) for at, name in enumerate(names)]
    request = ViewRequest(nonce=nonce(), questions=calls)
    path = group.path[: next(at for at, each in enumerate(group.launchers) if isinstance(each, ShellTextLauncher))]
    _, inbox = session.launch(
        path, lambda seconds: probe_command(request, seconds, [], ["modules.search"], travels(path))
    )
    answers = (each for each in inbox.messages if isinstance(each, Answer) and each.error is None)
    return {names[each.question]: msgspec.convert(each.value, tuple[ModuleLoad, ...]) for each in answers}
