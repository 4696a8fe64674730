"""A Python job is analysed once. Later launches follow its plan, and give the same answers however they are split."""

import binascii
import json
import random
import zlib

import pytest

from rankdoctor.collect.live import collector as collectors
from rankdoctor.collect.live.collector import LiveCollector
from rankdoctor.collect.live.messages import Answer
from rankdoctor.collect.live.payload import code_size, packed_size
from rankdoctor.collect.live.plans import Plans
from rankdoctor.collect.live.session import Session
from rankdoctor.launch.job import read_job
from rankdoctor.model.questions import Basics, Repairs, TryLoad
from rankdoctor.model.trials import TryImports

LATER = [Repairs(()), TryLoad("dlopen:libgone.so.1"), TryLoad("find:absent"), TryImports()]


class Ranks:
    """The observer of a job, with the probe sent in the arguments as it is to another host."""

    def __init__(self):
        self.requests = []
        session = Session(60, False, 1, lambda _: None)
        (group,) = read_job(["python", "train.py"], session).groups
        run = session.run

        def record(argv, *rest):
            self.requests.append(json.loads(zlib.decompress(binascii.a2b_base64(argv[7]))))
            return run(argv, *rest)

        session.run = record
        self.collector = LiveCollector(session, group, (), 0)
        self.collector.begin([])
        (self.view,) = self.collector.probe_result.views

    def answers(self):
        self.collector.ask({question: {self.view.host} for question in LATER})
        assert self.view.refusals == {}
        facts = self.view.answer(Basics())
        return [facts.python, facts.loads, *map(self.view.answer, LATER)]


@pytest.fixture
def job(here, monkeypatch):
    here.write(
        "train.py", "import ctypes, os\nctypes.CDLL('libgone.so.1'); os.environ['PW'] = 'planted'\nimport absent\n"
    )
    monkeypatch.chdir(here.path)
    monkeypatch.setenv("PATH", here.env["PATH"])
    monkeypatch.setattr(collectors, "travels", lambda path: True)


def test_later_questions_follow_the_plan_and_do_not_read_the_job_again(job, here):
    ranks = Ranks()
    here.write("train.py", "pass")

    *_, repairs, load, find, imports = ranks.answers()

    assert (list(repairs), load.outcome, find.outcome) == (["libgone.so.1"], "failed", "failed")
    assert imports.stopped_at.place.text.startswith("ctypes.CDLL('libgone.so.1')")
    assert not ranks.requests[-1]["analyse"]
    assert "planted" not in json.dumps(ranks.requests)


def test_outgrowing_the_limit_costs_one_launch_and_changes_no_answer(job, monkeypatch):
    monkeypatch.setattr(collectors, "MAX_CODE", 120_000)
    whole = Ranks()
    expected = whole.answers()
    monkeypatch.setattr(collectors, "MAX_CODE", code_size(["analysis"]))

    split = Ranks()

    assert split.answers() == expected
    assert (len(whole.requests), len(split.requests)) == (2, 3)


def test_ranks_whose_search_path_changes_between_launches_are_analysed_again(job, monkeypatch):
    expected = Ranks().answers()
    ranks = Ranks()
    monkeypatch.setenv("PYTHONPATH", "/absent/step-2")

    assert ranks.answers() == expected
    assert ranks.requests[-1]["analyse"]


def test_each_distinct_plan_is_sent_once_and_only_for_the_hosts_that_are_asked():
    plans, rng = Plans(), random.Random(1)
    first, second = ({"loads": [], "imports": [], "path": rng.randbytes(2000).hex()} for _ in range(2))
    for view, plan in (("a", first), ("b", second), ("c", first)):
        plans.keep(view, plan)

    assert plans.bundles(10_000) == [[(["a", "c"], first), (["b"], second)]]
    assert plans.bundles(10_000, {"b"}) == [[(["b"], second)]]
    assert plans.bundles(packed_size(first) + 200) == [[(["a", "c"], first)], [(["b"], second)]]
    assert plans.bundles(100) == [[]]


def test_hosts_with_one_answer_each_get_their_own_line_of_code_back():
    plans, value = Plans(), {"loads": [{"place": {"path": "a.py", "line": 1}}]}
    for view in "ab":
        plans.keep(view, {"loads": [{"place": {"path": "a.py", "line": 1, "text": f"load()  # {view}"}}]})
    answers = [Answer(view, "0", 0, view, value) for view in "ab"]

    for answer in answers:
        plans.restore(answer)

    assert [each.value["loads"][0]["place"]["text"] for each in answers] == ["load()  # a", "load()  # b"]
