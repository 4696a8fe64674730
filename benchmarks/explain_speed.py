"""`explain` beside ripgrep on the same patterns, and beside bare Python on a pasted error.

    python -m benchmarks.explain_speed [MEGABYTES]

The logs are written to a temporary directory, 1,000 MB each unless told otherwise. Times are CPU seconds.
"""

import compileall
import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import rankdoctor
from benchmarks import explain_inputs as inputs
from rankdoctor.logs.catalog import catalog

MB = 1_000_000
PATIENCE = 30
"""CPU seconds, after which ripgrep is stopped. It needs minutes for a line of 100 MB."""
CAUSE = f"[rank{inputs.CULPRIT}]: {inputs.CAUSE}\n"
FALLOUT = "[rank{rank}]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.{a}.{b}]:{n}\n"
ORDINARY = (
    "[rank{rank}]: 2026-03-01 10:{a:02}:{b:02},{rank:03} INFO step {n} loss={x:.4f} lr=3.0e-04 grad_norm={x:.2f}\n",
    "[rank{rank}]: epoch {a} iteration {n}/90000 | elapsed time per iteration (ms): {x:.1f} | tokens/s {n}\n",
    "gpu{a:03}:{n}:{n} [{b}] NCCL INFO Channel {b:02}/0 : {rank}[{b}] -> {a}[{b}] via P2P/CUMEM\n",
    "gpu{a:03}:{n}:{n} [{b}] NCCL INFO AllReduce: opCount {n:x} sendbuff 0x7f{n:x} count {n} datatype 7 op 0 root 0\n",
    "[rank{rank}]: [INFO] [logging.py:96:log_dist] saved shard {b} to /data/checkpoints/run7/global_step{n}\n",
    "[rank{rank}]: eval: word error rate {x:.3f}, relative error {x:.5f}, {b} samples skipped\n",
)


def lines(templates, size):
    chance, made, total = random.Random(5), [], 0
    while total < size:
        numbers = {"rank": chance.randrange(1000), "a": chance.randrange(60), "b": chance.randrange(60)}
        made.append(chance.choice(templates).format(n=chance.randrange(90000), x=chance.random() * 9, **numbers))
        total += len(made[-1])
    return "".join(made).encode()


def write(path, megabytes, block, middle=b""):
    with open(path, "wb") as file:
        for _ in range(round((megabytes * MB - len(middle) * 100) / len(block))):
            file.write(block)
        for _ in range(100):
            file.write(middle)
        file.write(b"\n" + CAUSE.encode())


def measured(*argv):
    """CPU seconds, peak megabytes and standard output. GNU time is the parent, so that ours is not in the peak."""
    with tempfile.NamedTemporaryFile("r") as usage:
        ran = subprocess.run(["/usr/bin/time", "-qf", "%U %S %M", "-o", usage.name, *argv], stdout=subprocess.PIPE)
        user, system, peak = map(float, usage.read().split())
    if ran.returncode > 1 and (argv[0], ran.returncode) != ("prlimit", 128 + signal.SIGKILL):
        sys.exit(f"{argv[0]} failed")
    return user + system, peak / 1000, ran.stdout


def explained(path, is_one_job=True):
    seconds, peak, output = measured(sys.executable, "-m", "rankdoctor", "explain", "--format", "json", path)
    report = json.loads(output)
    first = report["findings"][0]
    if is_one_job and (first["subject"], first["ranks"]) != ("libcudart.so.12", [inputs.CULPRIT]):
        sys.exit(f"explain is wrong: {first}")
    if not is_one_job and (report["outcome"] != "failed" or len(report["attempts"]) < len(report["files"])):
        sys.exit("explain did not judge every job")
    return seconds, peak


def without_look_arounds(pattern):
    depth = 0
    for token in re.findall(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?<?[=!]|.", pattern):
        if depth or token.startswith("(?"):
            depth += token.startswith("(") - (token == ")")
        else:
            yield token


def for_ripgrep(pattern):
    """Its engine has no look-arounds, takes each group's name once, and refuses needless escapes."""
    pattern = "".join(without_look_arounds(pattern))
    pattern = re.sub(r"""\\(.)""", lambda found: found[1] if found[1] in "'\"/ :=<>@!%,`" else found[0], pattern)
    pattern = re.sub(r"\(\?P<\w+>", "(?:", pattern)
    return re.sub(r"[^\0-\x7f]", lambda found: "".join(f"\\x{byte:x}" for byte in found[0].encode()), pattern)


def main():
    megabytes = int(sys.argv[1]) if sys.argv[1:] else 1000
    ordinary = lines(ORDINARY, 10 * MB)
    # One line in ten matches, which is a million in a gigabyte.
    flooded = lines([*ORDINARY * 3, FALLOUT, FALLOUT], 10 * MB)
    with tempfile.TemporaryDirectory() as directory:
        log, patterns = Path(directory, "job.log"), Path(directory, "patterns")
        os.environ["XDG_CACHE_HOME"] = directory
        log.write_text(CAUSE)
        compileall.compile_dir(Path(rankdoctor.__file__).parent, quiet=2)
        first = explained(log)[0]
        pasted = statistics.median(explained(log)[0] for _ in range(7))
        bare = statistics.median(measured(sys.executable, "-c", "pass")[0] for _ in range(7))
        print(f"a pasted error: {pasted - bare:.2f} s more than bare Python; {first - bare:.2f} s the first time")
        for label, write_files in inputs.DIRECTORIES.items():
            write_files(Path(directory, label), 10_000)
            seconds, peak = explained(Path(directory, label), is_one_job="ranks" in label)
            print(f"10,000 small files, {label}: {seconds:.2f} s, {peak:.0f} MB", flush=True)
        patterns.write_text("".join(f"{for_ripgrep(each.text)}\n" for each in catalog().patterns))
        print(f"{len(catalog().patterns)} patterns")
        for label, size, block, middle in [
            ("a tenth of the size", megabytes // 10, ordinary, b""),
            ("ordinary", megabytes, ordinary, b""),
            ("one line in ten matches", megabytes, flooded, b""),
            ("a tenth of it is one line", megabytes, ordinary, ordinary[: megabytes * 1000].replace(b"\n", b" ")),
        ]:
            write(log, size, block, middle)
            seconds, peak = explained(log)
            limits = ("--regex-size-limit", "1G", "--dfa-size-limit", "1G")
            patient = ("prlimit", f"--cpu={PATIENCE}", "rg")
            peer, peer_peak, found = measured(*patient, "--no-unicode", "-an", *limits, "-f", patterns, log)
            print(
                f"{label:26}{size:5} MB {seconds:6.2f} s {peak:4.0f} MB | ripgrep {peer:6.2f} s {peer_peak:4.0f} MB | "
                f"ratio {'' if CAUSE.encode() in found else 'below '}{seconds / peer:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
