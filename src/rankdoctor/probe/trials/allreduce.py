"""Runs one rank's part of a real all-reduce, in a child of the job's interpreter with none of the job's code."""

import ctypes
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from typing import Any, Iterator, List, Optional, Tuple

from .. import Env, Json
from ..child import start_guard
from ..context import Inconclusive
from ..python.trial import Trials, trial_command
from ..subject import Subject, mpi_library
from . import sandbox

_MAX_SECONDS = 120
_MAX_LINES = 12
_PR_SET_PDEATHSIG = 1
# These variables name the user's own logs and dumps, or the real job's rendezvous.
_WITHHELD = re.compile(
    r"(NCCL|TORCH|UCX|FI)_\w*(LOG|DEBUG|DUMP|TEMP|PIPE)_FILE|I_MPI_DEBUG_OUTPUT|LD_(DEBUG|PROFILE)|NCCL_COMM_ID"
    r"|TORCHELASTIC_|NCCL_(PROXY_PROFILE|PROFILER_PLUGIN)|CUDA_(LOG_FILE|\w*COREDUMP)|\w+_INJECTION\d+_PATH"
)

# Valid from Python 2.7 on. MPI's handles are objects' addresses in Open MPI, and constants in the MPICH family.
# The bytes that a socket has carried are `tcpi_bytes_acked` and `tcpi_bytes_received` of Linux's `tcp_info`.
_PROGRAM = """
import array, json, os, signal, socket, struct, sys
job = json.loads(sys.argv[-1] if "given" not in globals() else given)
COUNT = 65536
def tell(kind, text="", **values):
    os.write(1, ("\\n@event " + json.dumps(dict(kind=kind, text=text, values=values)) + "\\n").encode())
def with_torch():
    import datetime, torch, torch.distributed as dist
    device, long_enough = "cpu", datetime.timedelta(seconds=3600)
    if "nccl" in job["backend"]:
        torch.cuda.set_device(job["local"] % max(torch.cuda.device_count(), 1))
        device = "cuda"
    data = torch.ones(COUNT, dtype=torch.int32).to(device)
    tell("arrived")
    if job["backend"] == "mpi":
        dist.init_process_group("mpi")
    else:
        server, address, port = job["store"]
        store = dist.TCPStore(address, port, job["size"], job["rank"] == server, long_enough)
        tell("met")
        store = dist.PrefixStore(job["id"], store)
        dist.init_process_group(job["backend"], store=store, rank=job["rank"], world_size=job["size"],
            timeout=long_enough)
    def reduce(share):
        sums = data * share
        dist.all_reduce(sums)
        return sums.cpu().tolist()
    return dist.get_rank(), dist.get_world_size(), reduce, lambda: reduce(0)
def with_mpi4py():
    import mpi4py
    mpi4py.rc.initialize = False
    from mpi4py import MPI
    tell("arrived")
    MPI.Is_initialized() or MPI.Init_thread()
    def reduce(share):
        sums = array.array("i", [0]) * COUNT
        MPI.COMM_WORLD.Allreduce([array.array("i", [share]) * COUNT, MPI.INT], [sums, MPI.INT])
        return sums
    return MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size, reduce, MPI.Finalize
def with_mpi():
    import ctypes
    for path in job["needed"]:
        try:
            ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        except OSError:
            pass
    mpi = ctypes.CDLL(job["library"]["path"], ctypes.RTLD_GLOBAL)
    world, integer, add = 0x44000000, 0x4c000405, 0x58000003
    if job["library"]["family"] == "openmpi":
        names = "comm_world", "int", "op_sum"
        world, integer, add = [ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_" + name)) for name in names]
    def call(name, *arguments):
        code = getattr(mpi, name)(*arguments)
        if code:
            raise RuntimeError("%s returned %d" % (name, code))
    rank, size, Array = ctypes.c_int(), ctypes.c_int(), ctypes.c_int * COUNT
    tell("arrived")
    call("MPI_Init", None, None)
    call("MPI_Comm_rank", world, ctypes.byref(rank))
    call("MPI_Comm_size", world, ctypes.byref(size))
    def reduce(share):
        sums = Array()
        call("MPI_Allreduce", Array(*[share] * COUNT), sums, COUNT, integer, add, world)
        return sums
    return rank.value, size.value, reduce, mpi.MPI_Finalize
def carried():
    found = {}
    for fd in os.listdir("/proc/self/fd"):
        try:
            if os.readlink("/proc/self/fd/" + fd).startswith("/dev/infiniband/uverbs"):
                found["verbs", None] = 0
            copy = socket.fromfd(int(fd), socket.AF_INET6, socket.SOCK_STREAM)
            count = sum(struct.unpack_from("QQ", copy.getsockopt(6, 11, 136), 120))
            found[copy.getsockname()[0].replace("::ffff:", ""), fd] = count
        except (EnvironmentError, struct.error):
            pass
    return found
try:
    rank, size, reduce, finish = globals()["with_" + job["stack"]]()
    tell("joined")
    before = carried()
    sums = reduce(rank % 1000 + 1)
    carriers = set(key[0] for key, count in carried().items() if not key[1] or count - before.get(key, 0) >= COUNT)
    tell("reduced", size=size, sums=[min(sums), max(sums)], carriers=sorted(carriers))
except BaseException:
    tell("raised", "%s: %s" % (sys.exc_info()[0].__name__, str(sys.exc_info()[1])[:600]))
else:
    signal.alarm(10)
    finish()
os._exit(0)
"""


def attempt(
    subject: Subject,
    stack: str,
    rank_variable: str,
    local_variables: List[str],
    size: int,
    backend: str,
    store: Optional[List[Any]],
    settings: List[Tuple[str, str]],
    wait: Optional[float],
) -> Iterator[Json]:
    """Yield the events `began`, `arrived`, `met` (torch's store), `joined` and `reduced`, or `failed` or `waiting`.

    `said` has a line of the stack's own output, `network` the transport that NCCL names, and `hindered` what the
    trial's confinement refused. The result is sent before the stack is shut down, since MPICH can hang in
    MPI_Finalize after a collective that has worked.
    """
    start, rank = time.monotonic(), int(subject.env[rank_variable])

    def event(kind: str, text: str = "", **more: Any) -> Json:
        return dict(more, kind=kind, text=text, rank=rank, seconds=time.monotonic() - start)

    yield event("began")
    local = next((int(subject.env[name]) for name in local_variables if name in subject.env), rank)
    job = {"stack": stack, "rank": rank, "local": local, "size": size, "backend": backend, "store": store}
    env = dict(subject.env, **dict(settings))
    env = {name: value for name, value in env.items() if not _WITHHELD.match(name)}
    env.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET", NCCL_DEBUG_FILE="/dev/stdout", CUDA_CACHE_DISABLE="1")
    argv, env = _command(subject, dict(job, id=subject.request["nonce"]), env)
    box = sandbox.for_rank(env, subject.cwd)
    start_guard(box.scratch)
    prctl = ctypes.CDLL(None).prctl

    def prepare() -> None:
        box.confinement.enter()
        prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))

    # It stays in the rank's process group and keeps the launcher's PMI connection. It ends when the probe does.
    child = subprocess.Popen(
        argv,
        env=box.env,
        cwd=box.cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        close_fds=False,
        preexec_fn=prepare,
    )
    deadline = start + min(subject.seconds, _MAX_SECONDS + size / 10)
    quoted, next_report, outcome, hindrance = 0, 2.0, "", ""
    for line in _lines(child):
        if time.monotonic() > deadline:
            break
        network = re.search(r"NCCL INFO Using network (.*)", line)
        if outcome:
            continue
        # It is reported at once, since a launcher may end this rank as soon as another fails.
        if not hindrance and box.confinement.hindrance("" if "NCCL INFO" in line else line):
            hindrance = box.confinement.hindrance(line)
            yield event("hindered", hindrance)
        if line.startswith("@event "):
            report = json.loads(line[7:])
            outcome = report["kind"] if report["kind"] in ("reduced", "raised") else ""
            if report["kind"] == "arrived" and wait:
                deadline = min(deadline, start + 4 * (time.monotonic() - start) + wait)
            if outcome == "raised":
                yield event("failed", report["text"], last=True, fatal=True)
            else:
                yield event(report["kind"], values=report["values"], last=bool(outcome))
        elif network:
            yield event("network", network.group(1))
        elif re.search(r"\w", line) and not re.search("NCCL (INFO|version)|^@trying", line) and quoted < _MAX_LINES:
            quoted += 1
            yield event("said", line.strip()[:300])
        elif time.monotonic() - start > next_report:
            next_report = (time.monotonic() - start) * 1.2
            yield event("waiting")
    status = child.poll()
    child.kill()
    if not hindrance and box.confinement.refused:
        yield event("hindered", box.confinement.hindrance(""))
    if not outcome and status is None:
        yield event("waiting", last=True)
    elif not outcome and status is not None:
        how = "signal {}".format(-status) if status < 0 else "status {}".format(status)
        yield event("failed", "it ended with " + how, last=True, fatal=True)
    if outcome != "reduced":
        # A launcher ends all ranks when one leaves without MPI_Finalize, and the others have yet to report.
        time.sleep(max(0, min(subject.seconds, 10)))


def _command(subject: Subject, job: Json, env: Env) -> Tuple[List[str], Env]:
    if job["stack"] == "mpi":
        loads = subject.loads(subject.env)
        job["library"] = mpi_library(loads)
        # The program's own RPATH may be what finds the libraries that MPI needs.
        needed = [job["library"]["path"]]
        for library in (each for load in loads for each in load["libraries"]):
            if library.get("needed_by") in needed:
                needed.append(library["path"])
        job["needed"] = needed[:0:-1] * 2
    if not subject.python:
        return [sys.executable, "-I", "-S", "-B", "-c", _PROGRAM, json.dumps(job)], env
    trials = Trials(subject.python, subject.env, subject.seconds, deep=True)
    if job["stack"] != "mpi" and (trials.finder.is_own(job["stack"]) or trials.finder.is_built_framework(job["stack"])):
        raise Inconclusive(job["stack"] + " was built from a checkout, so it is your own code, which is not run")
    statements = trials.statements()
    opens = [each for one in statements if one["certain"] for each in one["actions"] if each[0] == "dlopen"]
    line = "exec({!a}, dict(given={!a}))".format(_PROGRAM, json.dumps(job))
    return trial_command(trials.finder, opens, [["hook", "", line]], env)


def _lines(child: "subprocess.Popen[bytes]") -> Iterator[str]:
    """Yield the child's output until it ends, with an empty line whenever it is silent for a moment."""
    assert child.stdout is not None
    rest, poll = b"", select.poll()
    poll.register(child.stdout, select.POLLIN)
    while True:
        ended = child.poll() is not None
        data = os.read(child.stdout.fileno(), 65536) if poll.poll(250) else None
        if ended and not data:
            return
        if data == b"":
            time.sleep(0.01)
        *lines, rest = (rest + (data or b"")).split(b"\n")
        for line in lines or [b""]:
            yield line.decode("utf-8", "replace")
