"""Fixes that move a meeting to another address or port."""

from rankdoctor.analysis.fixes import assigned, changed, exporting, prefixed
from rankdoctor.analysis.rendezvous.find import ADDRESS, PORT, Meeting, Party, option
from rankdoctor.analysis.rendezvous.routes import best_addresses
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.deepspeed import Deepspeed
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Fix

USUAL_PORT = 29500
_FIRST_NODE = '"$(scontrol show hostnames "$SLURM_STEP_NODELIST" | head -n 1)"'


def other_port(meeting: Meeting, party: Party, port: int | str) -> list[Fix]:
    return moved(meeting, party, PORT, str(port), f"meet at port {port}")


def working_address(meeting: Meeting, party: Party) -> list[Fix]:
    """Fixes that lead every party to the one that listens."""
    server = meeting.server or (meeting.parties[0] if meeting.kind == "c10d" and meeting.whole else None)
    advice = [Fix("give every node an address of the first node that the others can reach")]
    if server is None:
        return advice
    if len(meeting.sights) == 1 and meeting.whole:
        return moved(meeting, party, ADDRESS, "127.0.0.1", "meet at 127.0.0.1, since all ranks are on one host")
    sight, fixes = server.sight, []
    steps = [hop for hop, _ in sight.group.each(Srun)]
    if steps and party.call and not party.place(ADDRESS):
        fixes += prefixed(sight, "meet at the step's first node", exporting([f"{ADDRESS}={_FIRST_NODE}"]))
    if any(hop.granted for hop in sight.group.hops):
        return fixes or advice  # the real job may be given other nodes
    host = sight.view.host
    choices = [address.text for _, address in best_addresses(sight, meeting.sights.values())[:1]]
    # A c10d agent knows itself by its name.
    for choice in [host, *choices] if meeting.kind == "c10d" else choices:
        title = f"meet at {choice}" + f", which is {host}" * (choice != host)
        fixes += moved(meeting, party, ADDRESS, choice, title)
    return list(dict.fromkeys(fixes)) or advice


def moved(meeting: Meeting, party: Party, name: str, value: str, title: str) -> list[Fix]:
    """The fixes that give `name`, the address or the port, this value."""
    sight, place = party.sight, party.place(name)
    advice = [Fix(f"{title}: change {place.path}:{place.line}")] if place else []
    if party.call and party.call.call.method != "env://":
        return advice
    hop = meeting.agent if party.call is None else sight.group.numbering
    flag = "--master_addr" if name == ADDRESS else "--master_port"
    if isinstance(hop, Accelerate):
        flag = "--main_process_ip" if name == ADDRESS else "--main_process_port"
    elif party.call is None and meeting.agent:
        if meeting.kind == "c10d" or option(meeting.agent, sight, "rdzv_endpoint"):
            host, port = (value, party.port) if name == ADDRESS else (party.host, value)
            if host is None or port is None:
                return [Fix(f"{title}, in `--rdzv_endpoint`")]
            flag, value = "--rdzv_endpoint", f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        return changed(sight, title, meeting.agent, meeting.agent.respelled([f"{flag}={value}"], [flag]))
    if isinstance(hop, Accelerate | Deepspeed):
        return changed(sight, title, hop, hop.respelled([f"{flag}={value}"], [flag])) + advice
    # A script's own value may be no more than a default, which the proof finds out.
    return assigned(sight, title, {name: value}) + advice
