"""The command that samples a job on one host, and the copy of py-spy that goes with it."""

import importlib.metadata
import os
import zlib
from functools import cache
from typing import NamedTuple

import msgspec

from rankdoctor.collect.live import payload, sweep
from rankdoctor.collect.live.messages import ProbeCall, ViewRequest
from rankdoctor.data import flight_recorder
from rankdoctor.data.conventions import conventions
from rankdoctor.probe import Json
from rankdoctor.probe.live import procfs
from rankdoctor.text.words import Argv

TIME_TO_FINISH = 30.0
"""What a probe may take beyond the sampling time. It then answers with what it has."""
_PATIENCE_FOR_PY_SPY = 5.0


class PySpy(NamedTuple):
    offer: Json
    """What a node needs in order to recognise the program, or the `problem` that keeps it from being sent."""
    image: bytes = b""


@cache
def py_spy() -> PySpy:
    """Return the installed py-spy. It is sent as it is: compressing and expanding it takes longer than sending it."""
    try:
        (file,) = (each for each in importlib.metadata.files("py-spy") or () if each.name == "py-spy")
        image = file.read_binary()
    except (importlib.metadata.PackageNotFoundError, ValueError, OSError):
        return PySpy({"problem": "py-spy is not installed beside rankdoctor"})
    offer = {
        "path": os.path.abspath(file.locate()),
        "size": len(image),
        "checksum": zlib.crc32(image),
        "machine": os.uname().machine,
        "patience": _PATIENCE_FOR_PY_SPY,
    }
    return PySpy(offer, image)


def select(criteria: Json, samples_this_host: bool) -> Json:
    """Return a selection for `probe/live/members.py`, which leaves out this process and rankdoctor's launches."""
    origin = {"machine": procfs.machine_id(), "pid": os.getpid(), "is_sampled": samples_this_host}
    return criteria | {"own_mark": sweep.MARK, "origin": origin}


def plain_conventions() -> dict[str, Json]:
    plain: dict[str, Json] = msgspec.to_builtins(conventions())
    return plain


def sampling_command(selection: Json, seconds: float, travels: bool = True) -> Argv:
    """Return the command that answers with the messages of `probe/live/node.py`."""
    options = {
        "seconds": seconds,
        "conventions": plain_conventions(),
        "layouts": flight_recorder.layouts(),
        "py_spy": py_spy().offer,
    }
    arguments = {"selection": selection, "options": options}
    call = ProbeCall(0, "live.node:sample", arguments, collective=True, streams=True)
    request = ViewRequest(nonce="", questions=[call])
    # Slurm records the worst status of any step as the job's `DerivedExitCode`, which an inspection must not change.
    return payload.probe_command(request, seconds + TIME_TO_FINISH, [], ["live.node"], travels, status_if_stopped=0)
