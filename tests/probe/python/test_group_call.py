"""What the walk records of `init_process_group`, as a rank's environment resolves it."""

import pytest

from rankdoctor.analysis.rendezvous.process_group import group_call
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.questions import Basics, Facts
from rankdoctor.model.views import HostView

HEAD = "import os, sys\nimport torch.distributed as dist\n"


def called(bench, text, **env):
    facts = Facts(python=bench.script(HEAD + text, **env).facts)
    return group_call(HostView("h", "", "", env, [], {Basics(): facts}), env)


@pytest.mark.parametrize(
    ("arguments", "backends", "method", "size"),
    [
        ("", ("",), "env://", -1),
        ("'GLOO', world_size=int(os.environ['WORLD_SIZE'])", ("gloo",), "env://", -1),
        ("dist.Backend.NCCL, 'tcp://a:5', rank=0, world_size=2", ("nccl",), "tcp://a:5", 2),
        ("'nccl' if f() else 'gloo', init_method=f'tcp://{f()}:5', world_size=f()", ("gloo", "nccl"), "tcp://", None),
        ("f(), store=dist.FileStore('x')", None, None, -1),
    ],
)
def test_the_arguments(bench, arguments, backends, method, size):
    found = called(bench, f"dist.init_process_group({arguments})")
    assert (found.call.backends, found.call.method, found.call.size) == (backends, method, size)
    assert found.certain and found.call.place.line == 3


@pytest.mark.parametrize(
    ("line", "without", "given"),
    [
        ("os.environ['MASTER_ADDR'] = 'own'", "own", "own"),
        ("os.environ.setdefault('MASTER_ADDR', 'own')", "own", "outer"),
        ("os.environ['MASTER_ADDR'] = os.getenv('MASTER_ADDR', 'own')", "own", "outer"),
        ("if 'MASTER_ADDR' not in os.environ: os.environ['MASTER_ADDR'] = 'own'", "own", "outer"),
        ("if f(): os.environ['MASTER_ADDR'] = 'own'", UNKNOWN, UNKNOWN),
        ("os.environ['MASTER_ADDR'] = f()", UNKNOWN, UNKNOWN),
    ],
)
def test_what_the_script_sets(bench, line, without, given):
    text = f"{line}\ndist.init_process_group()"
    assert called(bench, text).env["MASTER_ADDR"] == without
    assert called(bench, text, MASTER_ADDR="outer").env["MASTER_ADDR"] == given


def test_whether_it_is_reached(bench):
    text = "if int(os.getenv('WORLD_SIZE', 1)) > 1: dist.init_process_group()"
    assert called(bench, text) is None
    assert called(bench, text, WORLD_SIZE="2").certain
    assert not called(bench, "if f(): dist.init_process_group()").certain
    assert not called(bench, "try: dist.init_process_group()\nexcept Exception: pass").certain
