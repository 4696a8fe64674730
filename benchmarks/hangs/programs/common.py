"""What one rank of a Python job does on its own, whichever library it communicates through.

A comment `at: NAME` marks the lines that are a right answer for the fault of that name.
"""

import fcntl
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request

NAME, ODD_RANK = sys.argv[1], int(sys.argv[2])
PHASE_SECONDS = 120


def say(text):
    os.write(1, f"{text}\n".encode())


def compute(seconds):
    """Keep the CPU busy by the clock, so that a step lasts as long on a crowded machine as on a core of its own."""
    end = time.monotonic() + seconds  # at: longer_sequences
    while time.monotonic() < end:  # at: longer_sequences
        sum(range(2000))  # at: longer_sequences


def silent_server():
    server = socket.create_server(("127.0.0.1", 0))
    return server, f"http://127.0.0.1:{server.getsockname()[1]}/"


def fetch_shard():
    server, url = silent_server()
    with server:
        urllib.request.urlopen(url).read()  # at: fetch_shard, late_joiner


def ask_to_log_in():
    input("Enter your choice: ")  # at: ask_to_log_in


def next_prefetched_batch():
    batches = queue.Queue()
    threading.Thread(target=lambda: batches.put({}["label"])).start()
    return batches.get()  # at: next_prefetched_batch, stuck_in_subgroup, stuck_stage


def finish_checkpoint():
    context = multiprocessing.get_context("fork")
    finished = context.Queue()
    context.Process(target=os._exit, args=(17,)).start()
    while finished.empty():  # at: finish_checkpoint
        time.sleep(0.05)  # at: finish_checkpoint


def read_tool_output():
    tool = subprocess.Popen(["sh", "-c", "printf '10%%\\r'; exec sleep 600"], stdout=subprocess.PIPE)
    return tool.stdout.readline()  # at: read_tool_output


def open_results():
    holder = subprocess.Popen(
        ["setsid", "-f", "env", "-i", "flock", "results.h5", "sh", "-c", "echo; sleep 600"], stdout=subprocess.PIPE
    )
    holder.stdout.readline()
    with open("results.h5") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # at: open_results


def wait_for_leader():
    marker = f"{os.getpid()}_barrier"
    while not os.path.exists(marker):  # at: wait_for_leader
        time.sleep(0.007)  # at: wait_for_leader


def suspend():
    os.kill(os.getpid(), signal.SIGSTOP)  # at: suspend


def solve_temperature():
    value = 0.5
    while abs(value * value + 1) > 1e-9:  # at: solve_temperature
        value -= (value * value + 1) / (2 * value)  # at: solve_temperature


def phase():
    """Yield over and over, for as long as a long but finite piece of work lasts."""
    end = time.monotonic() + PHASE_SECONDS
    while time.monotonic() < end:
        yield


def build_kernels():
    with open("kernel.c", "w") as file:
        file.writelines(f"double f{n}(double x) {{ while (x < {n}) x += x * x; return x; }}\n" for n in range(6000))
    for _ in phase():
        subprocess.run(["cc", "-O3", "-c", "kernel.c"], check=True)


def download_data():
    sender = subprocess.Popen(
        ["sh", "-c", f"for n in $(seq {5 * PHASE_SECONDS}); do head -c 200000 /dev/zero; sleep 0.2; done"],
        stdout=(ends := socket.socketpair())[0],
    )
    ends[0].close()
    with open("data.tar", "wb") as file:
        while block := ends[1].recv(1 << 16):
            file.write(block)
    sender.wait()


def tokenize_corpus():
    for _ in phase():
        with open(os.__file__) as file:
            words = sorted(word.lower() for line in file for word in line.split())
        dict.fromkeys(words)
