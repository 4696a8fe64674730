"""The probe's way out and back: its size, the Pythons that it runs on, and its answers among other output."""

import ast
import random
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest

from rankdoctor import probe
from rankdoctor.collect.live import payload
from rankdoctor.collect.live.collector import LiveCollector
from rankdoctor.collect.live.inbox import Inbox
from rankdoctor.collect.live.messages import Answer, Hello, ViewRequest
from rankdoctor.collect.live.plans import Analysis
from rankdoctor.collect.live.session import Session, nonce
from rankdoctor.collect.live.views import build_views, store_answers
from rankdoctor.engine.discovery import rules
from rankdoctor.launch.job import Group, read_job
from rankdoctor.launch.launcher import Program
from rankdoctor.model.questions import Basics, Facts, Question, Repairs, Startup
from rankdoctor.model.views import HostView, Rank
from rankdoctor.probe import frames
from rankdoctor.probe.main import introduction
from tests.support.envs import env_path

IDLE = ViewRequest(nonce="n", questions=[], linger=600)
SOURCES = sorted(Path(probe.__file__).parent.rglob("*.py"))


def needs():
    rules()
    return Question.__subclasses__()


def test_every_need_is_under_70_kb_and_its_collector_loads_under_python_36():
    for question in needs():
        module, function = question.by.split(":")
        modules = [module, *["subject"] * question.of_program]
        assert payload.code_size(modules) < 70_000, question
        start, _, _, request, code = payload.probe_command(IDLE, 1, [], modules, travels=True)[4:]
        load = f"import importlib; importlib.import_module('rankdoctor_probe.{module}').{function}"
        argv = [env_path("python36") / "bin/python", "-I", "-S", "-c", start.rpartition("main(")[0] + load]
        subprocess.run([*argv, "0", request, code], check=True)


def test_the_largest_launch_is_under_100_kb_and_holds_no_credential():
    session = Session(60, False, 1, lambda _: None)
    words = ["python", "train.py", "--hf-token", "planted", "--api_key=planted", "x" * 50_000]
    (group,) = read_job(["ssh", "nowhere", *words], session).groups

    for asked in ([Analysis(), Basics()], [Repairs(("/opt/lib",)), Startup()]):
        probe = LiveCollector(session, group, (), 0)._probe({question: set() for question in asked}, plans=[])(60)

        assert len(shlex.join(probe)) < 100_000
        assert "planted" not in " ".join(probe)


class WithoutVariableAnnotations(ast.NodeTransformer):
    def visit_ClassDef(self, node):
        # The fields of a NamedTuple must keep theirs.
        node.body = [each if isinstance(each, ast.AnnAssign) else self.visit(each) for each in node.body]
        return node

    def visit_AnnAssign(self, node):
        return ast.Assign([node.target], node.value)


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.stem)
def test_stripping_a_module_changes_only_its_docstrings_and_annotations(path):
    def code(source):
        tree = WithoutVariableAnnotations().visit(ast.parse(source))
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                node.body = [
                    each
                    for each in node.body
                    if not isinstance(getattr(each, "value", None), ast.Constant) or not isinstance(each, ast.Expr)
                ]
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                node.value = node.value.replace("\t", "    ")
            elif isinstance(node, ast.arg):
                node.annotation = None
            elif isinstance(node, ast.FunctionDef):
                node.returns = None
        return ast.dump(tree)

    assert code(payload._lean(path.read_text())) == code(path.read_text())


def lines_of(message, capfdbinary):
    frames.send(msgspec.to_builtins(message))
    return capfdbinary.readouterr().out.splitlines()


def test_answers_survive_prefixes_banners_and_each_other(capfdbinary):
    rng = random.Random(1)
    sent = [Hello(str(rank), "/\udcff", "0", {"A\udcff": rng.randbytes(3000).hex() + "\udcff"}) for rank in range(5)]
    streams = [lines_of(message, capfdbinary) for message in sent]
    assert {len(line) for stream in streams for line in stream} == {511}
    inbox = Inbox()

    while streams := [stream for stream in streams if stream]:
        inbox.take(rng.choice([b"", b"[1,0]<stderr>:", b"no newline"]) + rng.choice(streams).pop(0) + b"\r")
        inbox.take(b"\x1b[1mWelcome\xff")

    assert sorted(inbox.messages, key=lambda message: message.host) == sent
    assert inbox.said.startswith("Welcome")


def test_a_damaged_answer_is_dropped_whole(capfdbinary):
    lines = lines_of(Hello("a", "/", "0", {"A": random.Random(1).randbytes(3000).hex()}), capfdbinary)

    for damaged in (lines[:1] + lines[2:], [lines[0][:100] + lines[0][104:], *lines[1:]], lines[:-1]):
        inbox = Inbox()
        for line in damaged:
            inbox.take(line)
        assert inbox.messages == []


def test_a_message_of_another_shape_is_dropped(capfdbinary):
    inbox = Inbox()
    for message in ([], {"type": "hello", "host": "a"}, {"type": "greeting", "host": "a"}):
        for line in lines_of(message, capfdbinary):
            inbox.take(line)

    assert inbox.messages == []


def test_a_probe_ends_when_its_shell_is_killed():
    command = payload.probe_command(IDLE, 600, ["true"], [], travels=True)

    def status(_):
        with subprocess.Popen(command, stderr=subprocess.PIPE) as shell:
            assert shell.stderr.readline()
            shell.kill()
            # The pipe ends only when the probe, which has its other end, is gone.
            shell.communicate(timeout=60)
        return shell.returncode

    # On a busy host, the shell may be gone before the probe's watching thread first runs.
    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(status, range(48))) == {-9}


def received(messages, capfdbinary):
    inbox = Inbox()
    for message in messages:
        for line in lines_of(message, capfdbinary):
            inbox.take(line)
    return inbox.messages


@pytest.mark.parametrize("seed", range(20))
def test_each_rank_gets_its_own_environment_back_however_little_of_it_is_kept(seed, capfdbinary):
    rng = random.Random(seed)
    sent, launch = [], nonce()
    for rank in range(12):
        env = {"RANK": str(rank), "SAME": "1", "SOME": rng.choice("aaab1")}
        env[rng.choice(["USUAL"] * 9 + ["RARE"])] = rng.choice("1x")
        sent.append(Hello(rng.choice("abc"), "/", rng.choice("000001"), env))
    hellos = [Hello(each.host, "/", each.key, **introduction(each.env, each.host, launch)) for each in sent]
    rng.shuffle(hellos)

    views = build_views(Group(0, (), Program([])), received(hellos, capfdbinary))

    found = [(view.host, view.key, view.env_of(rank)) for view in views for rank in view.ranks]
    assert sorted(found, key=lambda each: int(each[2]["RANK"])) == [(each.host, each.key, each.env) for each in sent]
    for view in views:
        assert view.env.items() == set.intersection(*(set(view.env_of(rank).items()) for rank in view.ranks))


def test_a_rank_counts_only_when_the_rank_that_sends_its_shared_variables_is_heard(capfdbinary):
    launch = nonce()
    first, second = (Hello("a", "/", "0", **introduction({"RANK": rank, "PATH": "/bin"}, "a", launch)) for rank in "01")

    assert (first.base, second.base) == ({"PATH": "/bin"}, None)
    assert received([second], capfdbinary) == []
    assert [each.base for each in received([second, first], capfdbinary)] == [{"PATH": "/bin"}] * 2


def test_hosts_share_the_facts_that_are_equal_and_keep_the_others(capfdbinary):
    views = [HostView(host, "0", "/", {}, [Rank(0, {})]) for host in "ab"]
    entries = [{"variable": "PATH", "text": "/gone", "state": "absent"}]
    sent = [
        Answer(host, "0", 0, "", {"search_paths": entries, "gpus": gpus, "traits": {"kernel": host}})
        for host, gpus in (("a", 8), ("b", 7))
    ]

    store_answers(views, {Basics(): set()}, received(sent, capfdbinary))

    assert [view.facts for view in views] == [msgspec.convert(each.value, Facts) for each in sent]
    assert views[0].facts.search_paths is views[1].facts.search_paths
