"""Fixes that change the rendezvous address or port."""

from rankdoctor.analysis.fixes import export_prefix, fix_by_setting, fix_launcher_args, fix_with_prefix
from rankdoctor.analysis.rendezvous.find import ADDRESS, PORT, Participant, Rendezvous
from rankdoctor.analysis.rendezvous.routes import best_addresses
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.deepspeed import Deepspeed
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Fix

USUAL_PORT = 29500
_FIRST_NODE = '"$(scontrol show hostnames "$SLURM_STEP_NODELIST" | head -n 1)"'


def port_fixes(rendezvous: Rendezvous, participant: Participant, port: int | str) -> list[Fix]:
    return _change_fixes(rendezvous, participant, PORT, str(port), f"use rendezvous port {port}")


def address_fixes(rendezvous: Rendezvous, participant: Participant) -> list[Fix]:
    """Return fixes that give every participant an address of the host that listens."""
    server = rendezvous.server or (
        rendezvous.participants[0] if rendezvous.kind == "c10d" and rendezvous.is_complete else None
    )
    advice = [Fix("give every node an address of the first node that the others can reach")]
    if server is None:
        return advice
    if len(rendezvous.hosts) == 1 and rendezvous.is_complete:
        return _change_fixes(
            rendezvous,
            participant,
            ADDRESS,
            "127.0.0.1",
            "use 127.0.0.1 as the rendezvous address, since all ranks are on one host",
        )
    host, fixes = server.host, []
    steps = [launcher for launcher, _ in host.group.each(Srun)]
    if steps and participant.call and not participant.place(ADDRESS):
        fixes += fix_with_prefix(
            host, "use the step's first node as the rendezvous address", export_prefix([f"{ADDRESS}={_FIRST_NODE}"])
        )
    if any(launcher.granted for launcher in host.group.launchers):
        return fixes or advice  # the real job may be given other nodes
    hostname = host.name
    choices = [address.text for _, address in best_addresses(host, rendezvous.hosts.values())[:1]]
    # A c10d agent recognises itself by its host name, so the name is tried first.
    for choice in [hostname, *choices] if rendezvous.kind == "c10d" else choices:
        title = f"use {choice} as the rendezvous address"
        if choice != hostname:
            title += f", which belongs to {hostname}"
        fixes += _change_fixes(rendezvous, participant, ADDRESS, choice, title)
    return list(dict.fromkeys(fixes)) or advice


def _change_fixes(rendezvous: Rendezvous, participant: Participant, name: str, value: str, title: str) -> list[Fix]:
    """Return the fixes that set `name`, which is MASTER_ADDR or MASTER_PORT, to `value`."""
    host, place = participant.host, participant.place(name)
    advice = [Fix(f"{title}: change {place.path}:{place.line}")] if place else []
    if participant.call and participant.call.call.method != "env://":
        return advice
    launcher = rendezvous.agent if participant.call is None else host.group.numbering
    flag = "--master_addr" if name == ADDRESS else "--master_port"
    if isinstance(launcher, Accelerate):
        flag = "--main_process_ip" if name == ADDRESS else "--main_process_port"
    elif participant.call is None and rendezvous.agent:
        if rendezvous.kind == "c10d" or rendezvous.agent.elastic_config(host.view.env).value("rdzv_endpoint"):
            hostname, port = (value, participant.port) if name == ADDRESS else (participant.address, value)
            if hostname is None or port is None:
                return [Fix(f"{title}, in `--rdzv_endpoint`")]
            flag = "--rdzv_endpoint"
            value = f"[{hostname}]:{port}" if ":" in hostname else f"{hostname}:{port}"
        return fix_launcher_args(
            host, title, rendezvous.agent, rendezvous.agent.with_options([f"{flag}={value}"], [flag])
        )
    if isinstance(launcher, Accelerate | Deepspeed):
        return fix_launcher_args(host, title, launcher, launcher.with_options([f"{flag}={value}"], [flag])) + advice
    # The script's own value may be only a default. Verifying the fix shows whether the variable overrides it.
    return fix_by_setting(host, title, {name: value}) + advice
