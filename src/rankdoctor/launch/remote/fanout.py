"""The process behind `--hosts`: a child of the check that runs one shell command on many hosts.

It prints each of the probe's lines after the host's name, as the user gave it, and then reports how the login ended.
"""

import sys
from typing import Any

from ClusterShell.CLI.Config import ClushConfig
from ClusterShell.Event import EventHandler
from ClusterShell.Task import task_self

from rankdoctor.probe import frames

_SSH_SETTINGS = ("ssh_user", "ssh_path", "ssh_options")


class _NoOptions:
    """An empty set of `clush` options. ClushConfig requires one, with which it would override its files."""

    def __getattr__(self, name: str) -> tuple[()]:
        return ()


class _Relay(EventHandler):  # type: ignore[misc]
    def __init__(self) -> None:
        self._output: dict[str, list[str]] = {}

    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        if b"@rankdoctor:" in msg:
            sys.stdout.buffer.write(b"@host:%s %s\n" % (node.encode(), msg.rstrip()))
        else:
            self._output[node] = [*self._output.get(node, [])[-20:], msg.decode(errors="replace")[:500]]

    def ev_hup(self, worker: Any, node: str, rc: int) -> None:
        sys.stdout.flush()
        frames.send(
            {"type": "login", "host": node, "key": "", "status": rc, "said": "\n".join(self._output.pop(node, []))}
        )


def main(nodeset: str, seconds: str, command: str) -> None:
    config, task = ClushConfig(_NoOptions()), task_self()
    for name in _SSH_SETTINGS:
        if value := getattr(config, name):
            task.set_info(name, value)
    task.set_info("fanout", config.fanout)
    task.set_info("connect_timeout", max(1, min(config.connect_timeout, float(seconds) / 2)))
    # The tree mode needs ClusterShell on the gateways, and a check must need nothing there.
    task.set_default("auto_tree", False)
    task.set_default("stdout_msgtree", False)
    task.shell(command, nodes=nodeset, handler=_Relay(), timeout=float(seconds), stdin=False, stderr=False)
    task.resume()
    sys.stdout.flush()
