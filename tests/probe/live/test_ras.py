"""The RAS client, against a stand-in that follows NCCL's src/ras/client_support.cc."""

import contextlib
import json
import os
import socket
import sys
import threading

import msgspec
import pytest

from rankdoctor.model.live import RasCommunicator, RasRank, RasStatus
from rankdoctor.probe.live import ras
from tests.probe.live.jobs import started

PROCESS = {"host": "10.0.0.1", "cuda_dev": 0, "nvml_dev": 0}
PRESENT = {"rank": 0, "pid": 40, **PROCESS, "status": {"init_state": 0}, "collective_counts": {"AllReduce": 6}}
MISSING = {"rank": 1, "pid": 41, **PROCESS, "status": {"unresponsive": True, "considered_dead": False}}
COMMUNICATOR = {"hash": "0xbeef", "size": 2, "ranks": [PRESENT], "missing_ranks": [MISSING]}
ANSWER = json.dumps({"nccl_version": "2.30.7", "communicators": [COMMUNICATOR]}, indent=2)
REPLIES = {"CLIENT PROTOCOL 2": "SERVER PROTOCOL 2\n", "TIMEOUT 2": "OK\n", "SET FORMAT json": "OK\n", "STATUS": ANSWER}


def listen(port=0):
    return socket.create_server(("127.0.0.1", port), reuse_port=True)


@contextlib.contextmanager
def rank(listener, holds=True):
    """Yield the pid of a process that is set to use the listener's port, and that may hold the listener."""
    variables = {**os.environ, "NCCL_RAS_ADDR": f"localhost:{listener.getsockname()[1]}"}
    held = [listener.fileno()] if holds else []
    with started(sys.executable, "-Sc", "print(flush=True); input()", env=variables, pass_fds=held) as process:
        process.stdout.readline()
        yield process.pid


def ask(replies):
    def serve():
        connection, _ = listener.accept()
        with connection, connection.makefile() as commands:
            for command in map(str.strip, commands):
                connection.sendall(replies.get(command, f"ERROR: Unknown command {command}\n").encode())
                if command == "STATUS":
                    break

    with listen() as listener, rank(listener) as pid:
        threading.Thread(target=serve, daemon=True).start()
        return ras.query([pid])


def assert_not_called(listener):
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()


@pytest.mark.parametrize(
    "answer", [ANSWER, ANSWER.replace('"nvml_dev": 0,', '"nvml_dev": 0')], ids=["valid", "without-a-comma-as-in-2.28.7"]
)
def test_counts_and_missing_ranks(answer):
    present, missing = RasRank(0, "10.0.0.1", 40, {"AllReduce": 6}), RasRank(1, "10.0.0.1", 41, unresponsive=True)
    expected = RasStatus("2.30.7", (RasCommunicator("0xbeef", 2, (present,), (missing,)),))
    assert msgspec.convert(ask({**REPLIES, "STATUS": answer}), RasStatus) == expected


@pytest.mark.parametrize(
    ("command", "reply", "reason"),
    [
        ("CLIENT PROTOCOL 2", "HTTP/1.1 400 Bad Request\n", "is not NCCL's"),
        ("SET FORMAT json", "ERROR: Unknown command SET FORMAT json\n", "only from version 2.28.7"),
        ("STATUS", ANSWER[:200], "cut short"),
        ("STATUS", '{"nccl_version": "3", "communicators": [7]}', "unknown format"),
    ],
    ids=["other-service", "old-nccl", "cut-short", "other-format"],
)
def test_unusable_answer(command, reply, reason):
    with pytest.raises(OSError, match=reason):
        ask({**REPLIES, command: reply})


def test_listener_of_another_job_is_not_called():
    with listen() as listener, rank(listener, holds=False) as pid:
        assert ras.query([pid]) is None
        assert_not_called(listener)


def test_port_shared_with_another_job_is_not_called():
    with listen() as own, listen(own.getsockname()[1]) as other, rank(own) as pid:
        with pytest.raises(OSError, match="another job listens"):
            ras.query([pid])
        assert_not_called(own)
        assert_not_called(other)


@pytest.mark.thorough
def test_stopped_server():
    with listen() as listener, rank(listener) as pid, pytest.raises(TimeoutError, match="did not answer in time"):
        ras.query([pid], timeout=1)
