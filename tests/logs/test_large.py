"""Large logs: the same answers as small ones, in bounded memory."""

import random
import re
import tracemalloc

import pytest

from rankdoctor.commands.explain import Explainer
from rankdoctor.logs import sieve
from rankdoctor.logs.catalog import catalog
from rankdoctor.logs.finder import Finder
from rankdoctor.logs.findings import diagnose
from rankdoctor.logs.reader import BLOCK, Reader
from rankdoctor.logs.restarts import Ending
from tests.logs import faults
from tests.logs.support import MISSING, PEER, explained, first, traceback, uncaught

FILLER = "the scheduler moved a shard to the second tier of storage\n"


@pytest.mark.parametrize("step", [10, pytest.param(1, marks=pytest.mark.thorough)])
def test_hyperscan_and_re_find_the_same_lines(step, monkeypatch):
    # The examples would otherwise be read as many runs, of which only the last is kept.
    monkeypatch.setattr("rankdoctor.logs.reader.ending_of", lambda *_: Ending.NONE)
    examples = [example for each in catalog().signatures[::step] for example in each.examples]
    recorded = [path.read_text() for path in sorted(faults.RECORDED.iterdir())[::step]]
    data = "\n".join([*examples, *recorded, ""]).encode()

    def read(small):
        reader = Reader(catalog(), small)
        reader.feed("log", data)
        reader.close()
        (job,) = reader.timeline.jobs()
        events = {key: (each.place, each.count, each.fields) for key, each in job.ledger.events.items()}
        return (
            events,
            job.ledger.notes,
            job.ledger.harmless,
            diagnose(job.ledger, catalog(), (), None).findings,
        )

    by_re = read(small=10 * len(data))

    assert len(by_re[0]) > 300 / step
    assert read(small=0) == by_re


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (r"lib(?P<name>\w+)\.so: not found", (".so: not found",)),
        (r"colou?r", ("colo",)),
        (r"(?:Segmentation fault|Bus error) \(", ("segmentation fault", "bus error")),
        (r"(?:a long optional lead )?short", ("short",)),
        (r"(?<!a long look behind )[]x(]seen{0,2}", ("see",)),
        (r"(?!a (?:nested|[)(]) look \) ahead)seen", ("seen",)),
        (r"word|\d+", ("\n",)),
    ],
)
def test_the_words_that_a_pattern_needs(pattern, words):
    assert sieve.words(pattern) == words


def test_an_outline_keeps_the_side_of_a_gap_that_its_words_are_not_on():
    pattern = r"NCCL INFO .{0,40}comm \w+ rank"

    assert (sieve.words(pattern), sieve.outline(pattern)) == (("nccl info ",), r"(?:comm (?:\w)+ rank)")


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (r"(?i)^(?=.*(?:(?:missing|invalid).{0,40}World))(?!.*warn).*error", (("missing", "invalid"), ("world",))),
        (r"^(?=.*(?:rdma|verbs)(?: error)?)", (("rdma", "verbs"),)),
        (r"^(?=.*rdma)|verbs", ()),
        (r"^(?!.*rdma)verbs", ()),
    ],
)
def test_the_words_that_a_look_ahead_needs(pattern, words):
    assert sieve.words_ahead(pattern) == words


@pytest.mark.parametrize("prefix", ["", "[rank3]: ", " 3: ", "2026-03-01 10:00:00 [rank3]: "])
def test_a_traceback_is_the_same_in_one_block_and_between_other_lines(prefix):
    lines = uncaught("KeyError: 'labels'", prefix).splitlines(keepends=True)

    whole, broken = first("".join(lines)), first("   7:     x = 1\n".join(lines))

    assert (whole.title, whole.ranks, whole.location) == (broken.title, broken.ranks, broken.location)
    assert whole.evidence[1] == broken.evidence[1]


def test_an_outline_passes_every_example():
    lost = [
        (each.id, text)
        for each in catalog().signatures[::3]
        for text in each.patterns
        for line in "\n".join(each.examples).splitlines()
        if re.search(text, line) and not re.search(sieve.outline(text).encode(), f"{line}\n".encode())
    ]

    assert lost == []


def test_where_the_blocks_end_does_not_matter():
    log = traceback("\x1b[35mKeyError\x1b[0m: 'labels'", "[rank3]: ").encode()
    explainer = Explainer()
    for number, back in enumerate(range(0, len(log), 13)):
        for edge in (BLOCK, BLOCK - 128 * 1024):
            lead = b"x" * (edge - back - 1) + b"\n"
            data = lead + log + b"y" * BLOCK
            explainer.feed(f"{number} {edge}", data[:BLOCK])
            explainer.feed(f"{number} {edge}", data[BLOCK:])

    (finding,) = explainer.report().findings

    assert f"({len(explainer.paths)} times)" in finding.evidence[0].text
    assert (finding.evidence[0].line, finding.location.line) == (5, 12)


def test_one_exception_is_found_in_a_flood_of_others():
    chance = random.Random(2)
    flood = "".join(f"[rank{chance.randrange(64)}]: {PEER}{chance.randrange(999)}\n" for _ in range(15_000))

    finding = first(flood + traceback("KeyError: 'labels'", "[rank77]: ") + flood)

    assert (finding.subject, finding.ranks, finding.evidence[0].line) == ("KeyError", (77,), 15_004)


@pytest.mark.thorough
def test_one_cause_is_found_in_a_flood_of_its_harmless_twin():
    twin = "Could not load dynamic library 'libx.so.7'; dlerror: libx.so.7: cannot open shared object file\n" * 15_000

    assert explained(twin).verdict == "pass"
    assert first(f"{twin}{MISSING}\n{twin}").subject == "libcudart.so.12"


@pytest.mark.parametrize(
    "block",
    [
        lambda _: FILLER.replace("\n", " ") * 9000,
        pytest.param(
            lambda n: (
                "".join(f"KeyError: {random.Random(n + i / 20).random().hex()}\n" for i in range(20)) + FILLER * 9000
            ),
            marks=pytest.mark.thorough,
        ),
        pytest.param(lambda n: f"[rank{n}]: {PEER}\n" * 5000, marks=pytest.mark.thorough),
    ],
    ids=["one line", "different lines", "equal lines"],
)
def test_memory_does_not_grow(block):
    explainer, held = Explainer(), []
    try:
        for number in range(30):
            explainer.feed("log", block(number).encode())
            if number == 5:
                tracemalloc.start()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    explainer.feed("log", f" {MISSING}".encode())

    assert max(held[20:]) - max(held[:14]) < BLOCK
    assert explainer.report().findings[0].subject == "libcudart.so.12"


def test_a_common_word_stops_costing_a_look_at_each_line():
    data = b"the relative error is small\n" * 5000

    assert Finder(catalog().patterns, small=0).find(data, 0, len(data)) == {}
