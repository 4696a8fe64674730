"""The probe reads how long a real process will sleep."""

import subprocess
import sys
import time

import pytest

from rankdoctor.probe.live import procfs
from rankdoctor.probe.live.waits import Waits


@pytest.mark.parametrize(
    "code",
    [
        "import time; time.sleep(5000)",
        "import select; select.select([], [], [], 5000)",
        "import ctypes; ctypes.CDLL(None).sleep(5000)",
    ],
)
def test_the_length_of_a_sleep_is_read(code):
    with subprocess.Popen([sys.executable, "-IS", "-c", code]) as child:
        try:
            wait, deadline = None, time.monotonic() + 20
            while not (wait and wait.get("seconds_left")) and time.monotonic() < deadline:
                time.sleep(0.05)
                process = procfs.read_processes()[child.pid]
                wait = Waits({child.pid: {}}, procfs.Sockets()).describe(process, child.pid, "")
        finally:
            child.kill()
    assert wait["kind"] == "sleep"
    assert 4970 < wait["seconds_left"] <= 5000
