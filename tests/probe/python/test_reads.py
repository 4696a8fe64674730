"""Reads of environment variables. The oracle is the script itself, run with each subset of its variables."""

# ruff: noqa: E501 (one script a line)

import itertools
import os
import textwrap
from unittest import mock

import pytest

# Each uses at most A, B and C, and can be predicted exactly.
EXACT = {
    "subscript": 'os.environ["A"]',
    "fallback": 'os.environ.get("A", 0); os.getenv("B"); os.environ.pop("C", None)',
    "pop": 'os.environ.pop("A")',
    "int of none": 'int(os.environ.get("A")); x = os.getenv("B"); int(x)',
    "int of default": 'int(os.environ.get("A", "0")); int(os.getenv("B") or 0)',
    "int of empty": 'int(os.environ.get("A", ""))',
    "method of none": 'os.getenv("A").split(",")',
    "or chain": 'int(os.getenv("A") or os.getenv("B") or os.environ["C"])',
    "or chain of none": 'int(os.getenv("A") or os.getenv("B"))',
    "nested default": 'int(os.getenv("A", os.getenv("B")))',
    "eager default": 'os.environ.get("A", os.environ["B"])',
    "aliases": 'from os import environ as e, getenv\nenv = os.environ\nN = "C"\ne["A"]; int(getenv("B")); env[N]',
    "star": 'from os import *\nenviron["A"]',
    "helper": 'def number(name, default=None):\n return int(os.environ.get(name, default))\nnumber("A"); number("B", 1)',
    "membership": 'if "A" in os.environ:\n os.environ["B"]\nelse:\n os.environ["C"]',
    "both": 'if "A" in os.environ and os.getenv("B"):\n pass\nelse:\n os.environ["C"]',
    "early return": 'def f():\n if "A" not in os.environ:\n  return\n os.environ["B"]\nf()\nos.environ["C"]',
    "world": 'n = int(os.environ.get("A", 1))\nif n > 1:\n os.environ["B"]',
    "large default": 'if int(os.environ.get("A", 4)) >= 2:\n os.environ["B"]',
    "sentinel": 'ddp = int(os.environ.get("A", -1)) != -1\nif ddp:\n os.environ["B"]',
    "equals": 'if os.getenv("A", "1") == "1":\n os.environ["B"]',
    "is none": 'a = os.getenv("A")\nif a is not None:\n int(a)\nelse:\n os.environ["B"]',
    "conditional expression": 'os.environ["A"] if "A" in os.environ else os.environ["B"]',
    "key error": 'try:\n os.environ["A"]\nexcept KeyError:\n os.environ["B"]\nos.environ["C"]',
    "type error": 'try:\n int(os.getenv("A"))\nexcept TypeError:\n os.environ["B"]',
    "other error": 'try:\n os.environ["A"]\nexcept ImportError:\n pass',
    "raised again": 'try:\n os.environ["A"]\nexcept KeyError:\n raise RuntimeError("A")',
    "caught by caller": 'def f():\n return os.environ["A"]\ntry:\n f()\nexcept Exception:\n pass\nos.environ["B"]',
    "suppressed": 'import contextlib\nwith contextlib.suppress(KeyError):\n os.environ["A"]\nos.environ["B"]',
    "explicit check": 'if "A" not in os.environ:\n sys.exit("no A")\nassert os.getenv("B")\nos.environ["C"]',
    "clean exit": 'if "A" not in os.environ:\n sys.exit(0)\nos.environ["B"]',
    "first of": 'def f():\n for n in ("A", "B"):\n  if n in os.environ:\n   return os.environ[n]\n raise OSError\nf()',
    "break": 'for n in ["A", "B"]:\n if n in os.environ:\n  break\nelse:\n os.environ["C"]',
    "all": 'if all(n in os.environ for n in ("A", "B")):\n os.environ["C"]',
    "predicate": 'def on():\n if "A" in os.environ:\n  return True\n return False\nif on():\n os.environ["B"]',
    "set first": 'os.environ["A"] = "1"; os.environ.setdefault("B", "1"); os.environ.update(C="1")\n'
    '[os.environ[n] for n in "A B C".split()]',
    "set too late": 'os.environ["A"]\nos.environ["A"] = "1"',
    "mapped": 'if "A" in os.environ:\n os.environ["B"] = os.environ["A"]\nos.environ["B"]',
    "setter never called": 'def setup():\n os.environ["A"] = "1"\nos.environ["A"]',
    "never called": 'def f():\n os.environ["A"]\nif __name__ != "__main__":\n os.environ["B"]',
    "objects": 'class P:\n def __init__(s, n):\n  s.n = n\n  s.go()\nclass Q(P):\n def __init__(s):\n  super().__init__("A")\n'
    ' def go(s):\n  os.environ[s.n]\n @property\n def b(s):\n  return os.environ["B"]\nQ().b',
    "own decorator": 'def d(f):\n def w(*a, **k):\n  return f(*a, **k)\n return w\n@d\ndef m(n):\n os.environ[n]\nm("A")',
    "argparse default": 'import argparse\np = argparse.ArgumentParser()\np.add_argument("--ddp", action="store_true")\n'
    'p.add_argument("--name", default="B")\na = p.parse_args([])\nif a.ddp:\n os.environ["A"]\nos.environ[a.name]',
}


def holds(atom, env):
    name, test, operand = atom
    if name not in env:
        return test in ("unset", "!=", "<=")
    value = env[name]
    if test in (">", "<="):
        return (int(value) > int(operand)) == (test == ">")
    return {"set": True, "unset": False, "==": value == operand, "!=": value != operand}[test]


def really_fails(text, env):
    with mock.patch.dict(os.environ, env, clear=True):
        try:
            exec(text, {"__name__": "__main__"})
        except SystemExit as error:
            return bool(error.code)
        except Exception:
            return True
    return False


def required(job):
    return {read.name: read.certain for read in job.facts.reads if read.required}


@pytest.mark.parametrize("case", EXACT)
def test_the_reads_predict_when_the_script_fails(bench, case):
    text = "import os, sys\n" + EXACT[case]
    reads = bench.script(text).facts.reads
    for values in itertools.product([None, "1", "2"], repeat=3):
        env = {name: value for name, value in zip("ABC", values, strict=True) if value}
        blocking = [r for r in reads if r.required and r.name not in env and all(holds(a, env) for a in r.given)]
        assert all(read.certain for read in blocking)
        assert bool(blocking) == really_fails(text, env), (env, reads)


@pytest.mark.parametrize(
    "text",
    [
        'if os.path.exists("flag"):\n os.environ["A"]',
        'def f():\n os.environ["A"]\nimport atexit\natexit.register(f)',
        'from dotenv import load_dotenv\nload_dotenv()\nos.environ["A"]',
        'for line in open("f"):\n os.environ[line] = "1"\nos.environ["A"]',
        'import deepspeed\ndeepspeed.init_distributed()\nos.environ["A"]',
        'import plugins\n@plugins.hook\ndef f():\n os.environ["A"] = "1"\nplugins.run()\nos.environ["A"]',
        'os.environ |= {"A": "1"}\nos.environ["A"]',
        'from unittest import mock\nwith mock.patch.dict(os.environ, A="1"):\n os.environ["A"]',
        'import cluster\ncluster.join()\nos.environ["A"]',
        'import lib\nc = {"on": True}\nlib.load(c)\nif c["on"]:\n os.environ["A"]',
        'on = True\nexec(open("config.py").read())\nif on:\n os.environ["A"]',
        'on = True\nfor line in open("f"):\n on = False\nif on:\n os.environ["A"]',
        'on = True\ndef off():\n global on\n on = False\nimport lib\nlib.run(off)\nif on:\n os.environ["A"]',
    ],
)
def test_a_read_that_may_not_fail_is_uncertain(bench, text):
    bench.install("cluster.py", 'import os\ndef join():\n    os.environ["A"] = "0"\n')
    assert required(bench.script("import os\n" + text)) == {"A": False}


@pytest.mark.parametrize(
    "start",
    [
        'import hydra\n@hydra.main(config_path=".")\ndef main(cfg):\n work(0)\nmain()',
        "from torch.distributed.elastic.multiprocessing.errors import record\n@record\ndef main():\n work(0)\nmain()",
        'import click\n@click.command()\n@click.option("--n")\ndef main(n):\n work(n)\nmain()',
        "import torch.multiprocessing as mp\nmp.spawn(work, nprocs=2)",
        "from absl import app\napp.run(work)",
        'if len(open("f").read()) < 2:\n raise ValueError\nwork(0)',
    ],
)
def test_known_ways_to_start_are_certain(bench, start):
    assert required(bench.script('import os\ndef work(rank):\n os.environ["A"]\n' + start)) == {"A": True}


def test_a_read_has_its_own_line_in_a_local_module(bench):
    bench.write("util/env.py", 'import os\n\ndef rank():\n    return int(os.environ["PMI_RANK"])\n')
    (read,) = bench.script("from util.env import rank\nrank()").facts.reads
    assert (read.place.path, read.place.line) == (str(bench.project / "util/env.py"), 4)
    assert read.place.text == 'return int(os.environ["PMI_RANK"])'


def test_a_fallback_is_read_only_where_the_first_is_unset(bench):
    reads = bench.script('import os\nos.getenv("LOCAL_RANK", os.getenv("SLURM_LOCALID", 0))').facts.reads
    assert {r.name: r.given for r in reads} == {
        "LOCAL_RANK": (),
        "SLURM_LOCALID": (("LOCAL_RANK", "unset", ""),),
    }


MASTER = {"MASTER_ADDR": True, "MASTER_PORT": True}
ALL = MASTER | {"RANK": True, "WORLD_SIZE": True}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", ALL),
        ('"nccl" if torch.cuda.is_available() else "gloo"', ALL),
        ('dist.Backend.NCCL, "env://"', ALL),
        ('"gloo", rank=r(), world_size=2', MASTER),
        ('"gloo", None, t, 2, 0', MASTER),
        ('**{"backend": "gloo", "rank": 0}', MASTER | {"WORLD_SIZE": True}),
        ("**options()", dict.fromkeys(MASTER, False)),
        ('"gloo", init_method=url()', dict.fromkeys(ALL, False)),
        ('"gloo", init_method=f"tcp://{host()}:1"', {}),
        ('"gloo", init_method="file://%s" % path()', {}),
        ('"gloo", store=store(), rank=0, world_size=1', {}),
        ('"mpi"', {}),
    ],
)
def test_init_process_group(bench, arguments, expected):
    text = (
        f"import torch, torch.distributed as dist\nif not dist.is_initialized():\n dist.init_process_group({arguments})"
    )
    job = bench.script(text)
    assert required(job) == expected
    assert {read.by for read in job.facts.reads} <= {"torch.distributed.init_process_group"}
    assert bool(job.facts.mpi_start) == (arguments == '"mpi"')


def test_the_command_line_decides_a_branch(bench):
    text = """
        import argparse, torch.distributed as dist
        parser = argparse.ArgumentParser()
        parser.add_argument("--url", default="env://")
        parser.add_argument("--lr", type=float, default=0.1)
        dist.init_process_group("gloo", parser.parse_args().url)
    """
    assert required(bench.script(text, "--lr", "1")) == ALL
    assert required(bench.script(text, "--url=tcp://a:1")) == {}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('p.add_argument("--local_rank", type=int)\np.parse_args()', (("--lr", "--local_rank"), True)),
        ('p.add_argument_group().add_argument("-n")\np.parse_known_args()', (("--lr", "-n"), False)),
        ('def more(q):\n q.add_argument("-n")\nmore(p)\np.parse_args(sys.argv[1:])', (("--lr", "-n"), True)),
        ("argparse.ArgumentParser(parents=[p]).parse_args()", (("--lr",), True)),
        ("import deepspeed\ndeepspeed.add_config_arguments(p)\np.parse_args()", None),
        ('for name in names():\n p.add_argument("--" + name)\np.parse_args()', None),
        ("p.add_subparsers()\np.parse_args()", None),
        ("p.parse_args([])", None),
        ("sys.argv = clean(sys.argv)\np.parse_args()", None),
        ("sys.argv.pop(1)\np.parse_args()", None),
    ],
)
def test_parser(bench, text, expected):
    start = 'import argparse, sys\np = argparse.ArgumentParser()\np.add_argument("--lr")\n'
    parser = bench.script(start + textwrap.dedent(text)).facts.parser
    assert (parser and (parser.options, parser.strict)) == expected
    assert bool(parser and parser.local_rank) == ("local_rank" in text)
