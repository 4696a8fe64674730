"""Ways to call `explain`, and lines that several tests use."""

import json

from click.testing import CliRunner

from rankdoctor.cli.explain import explain
from rankdoctor.commands.explain import Explainer

MISSING = "ImportError: libcudart.so.12: cannot open shared object file: No such file or directory"
PEER = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4123"
MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
TRAINING = "".join(f"step {step} loss=2.{step}\n" for step in range(5))


def explained(*logs, failed=None):
    """The report on these texts, each a stream of its own."""
    explainer = Explainer()
    for number, log in enumerate(logs):
        explainer.feed(f"log{number}", log.encode())
    return explainer.report(failed)


def first(*logs):
    report = explained(*logs)
    assert report.verdict == "fail", report
    return report.findings[0]


def traceback(last_line, prefix="", path="/home/alice/train.py", code="loss = model(batch)", function="main"):
    frame = f'  File "{path}", line 12, in {function}'
    lines = ["Traceback (most recent call last):", frame, f"    {code}", last_line]
    return "".join(f"{prefix}{line}\n" for line in lines)


def uncaught(last_line, prefix=""):
    return traceback(last_line, prefix, function="<module>")


def command(*arguments, stdin=None):
    return CliRunner().invoke(explain, [str(each) for each in arguments], input=stdin, catch_exceptions=False)


def reported(*arguments, stdin=None):
    return json.loads(command("--format", "json", *arguments, stdin=stdin).stdout)
