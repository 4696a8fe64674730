"""Fixes that move a meeting to another address or port."""

from rankdoctor.analysis.fixes import assigned, changed, exporting, prefixed
from rankdoctor.analysis.rendezvous.find import ADDRESS, PORT, Meeting, Participant
from rankdoctor.analysis.rendezvous.routes import best_addresses
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.deepspeed import Deepspeed
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Fix

USUAL_PORT = 29500
_FIRST_NODE = '"$(scontrol show hostnames "$SLURM_STEP_NODELIST" | head -n 1)"'


def other_port(meeting: Meeting, participant: Participant, port: int | str) -> list[Fix]:
    return moved(meeting, participant, PORT, str(port), f"meet at port {port}")


def working_address(meeting: Meeting, participant: Participant) -> list[Fix]:
    """Fixes that lead every party to the one that listens."""
    server = meeting.server or (meeting.participants[0] if meeting.kind == "c10d" and meeting.whole else None)
    advice = [Fix("give every node an address of the first node that the others can reach")]
    if server is None:
        return advice
    if len(meeting.hosts) == 1 and meeting.whole:
        return moved(meeting, participant, ADDRESS, "127.0.0.1", "meet at 127.0.0.1, since all ranks are on one host")
    host, fixes = server.host, []
    steps = [launcher for launcher, _ in host.group.each(Srun)]
    if steps and participant.call and not participant.place(ADDRESS):
        fixes += prefixed(host, "meet at the step's first node", exporting([f"{ADDRESS}={_FIRST_NODE}"]))
    if any(launcher.granted for launcher in host.group.launchers):
        return fixes or advice  # the real job may be given other nodes
    hostname = host.name
    choices = [address.text for _, address in best_addresses(host, meeting.hosts.values())[:1]]
    # A c10d agent knows itself by its name.
    for choice in [hostname, *choices] if meeting.kind == "c10d" else choices:
        title = f"meet at {choice}" + f", which is {hostname}" * (choice != hostname)
        fixes += moved(meeting, participant, ADDRESS, choice, title)
    return list(dict.fromkeys(fixes)) or advice


def moved(meeting: Meeting, participant: Participant, name: str, value: str, title: str) -> list[Fix]:
    """The fixes that give `name`, the address or the port, this value."""
    host, place = participant.host, participant.place(name)
    advice = [Fix(f"{title}: change {place.path}:{place.line}")] if place else []
    if participant.call and participant.call.call.method != "env://":
        return advice
    launcher = meeting.agent if participant.call is None else host.group.numbering
    flag = "--master_addr" if name == ADDRESS else "--master_port"
    if isinstance(launcher, Accelerate):
        flag = "--main_process_ip" if name == ADDRESS else "--main_process_port"
    elif participant.call is None and meeting.agent:
        if meeting.kind == "c10d" or meeting.agent.elastic_config(host.view.env).value("rdzv_endpoint"):
            hostname, port = (value, participant.port) if name == ADDRESS else (participant.address, value)
            if hostname is None or port is None:
                return [Fix(f"{title}, in `--rdzv_endpoint`")]
            flag, value = "--rdzv_endpoint", f"[{hostname}]:{port}" if ":" in hostname else f"{hostname}:{port}"
        return changed(host, title, meeting.agent, meeting.agent.with_options([f"{flag}={value}"], [flag]))
    if isinstance(launcher, Accelerate | Deepspeed):
        return changed(host, title, launcher, launcher.with_options([f"{flag}={value}"], [flag])) + advice
    # A script's own value may be no more than a default, which the proof finds out.
    return assigned(host, title, {name: value}) + advice
