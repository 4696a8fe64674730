"""What holds for every signature that rankdoctor ships."""

import fnmatch
import re
from collections import Counter

import hyperscan

from rankdoctor.commands.explain import Explainer
from rankdoctor.data.advice import read_advice
from rankdoctor.data.log_marks import read_marks
from rankdoctor.data.signatures import read_signatures, signature_files
from rankdoctor.engine.discovery import rules
from rankdoctor.logs import sieve
from rankdoctor.logs.advice import FIELD

SIGNATURES = [each for path in signature_files() for each in read_signatures(path)]
BY_ID = {each.id: each for each in SIGNATURES}
PATTERNS = [(each, text) for each in SIGNATURES for text in each.patterns]


def named(references):
    return [BY_ID[name] for reference in references for name in fnmatch.filter(BY_ID, reference)]


def explained(text):
    explainer = Explainer()
    explainer.feed("log", f"{text}\n".encode())
    return explainer.report()


def lines_of(signature):
    return [line for example in signature.examples for line in example.splitlines()]


def test_ids_are_kebab_case_and_name_one_thing():
    ids = [each.id for each in [*SIGNATURES, *read_marks().conclusion]]
    ids += rules()

    assert [name for name, count in Counter(ids).items() if count > 1] == []
    assert [name for name in ids if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name)] == []


def test_every_reference_names_a_signature():
    references = [(each.id, name) for each in SIGNATURES for name in (*each.beside, *each.unless, *each.explains)]

    assert [(owner, name) for owner, name in references if not named([name])] == []


def test_what_jobs_survive_never_hides_what_stops_them():
    hidden = [
        (each.id, other.id)
        for each in SIGNATURES
        for other in named(each.explains)
        if each.effect != "stops" and other.effect == "stops"
    ]

    assert hidden == []


def test_every_record_leads_somewhere():
    told = [each for each in SIGNATURES if each.role != "harmless"]

    assert [each.id for each in told if not each.fix and not each.candidates] == []
    assert [each.id for each in told if each.category == "unknown" and not each.candidates] == []
    assert [each.id for each in told if each.category == "unknown" and each.confidence != "possible"] == []
    assert [each.id for each in SIGNATURES if not each.source or each.title.endswith(".")] == []


def test_every_pattern_matches_an_example():
    unmatched = [
        (each.id, text)
        for each in SIGNATURES
        for text in (*each.patterns, *each.details, *each.before)
        if not any(re.search(text, line) for line in lines_of(each))
    ]

    assert unmatched == []


def test_every_pattern_gives_the_fields_that_its_texts_name():
    lacking, phrases = [], read_advice().phrases
    for signature, text in PATTERNS:
        texts = [signature.title, signature.fix, *(f"{each.title} {each.fix}" for each in signature.variants)]
        texts += [f"{each.title} {each.check}" for each in signature.candidates if not isinstance(each, str)]
        given = {name for each in (text, *signature.details, *signature.before) for name in re.compile(each).groupindex}
        lacking += [(signature.id, name) for name in {*FIELD.findall(" ".join(texts))} - given - {*phrases}]

    assert lacking == []


def test_every_pattern_has_fixed_words_to_look_for():
    assert [(each.id, text) for each, text in PATTERNS if min(map(len, sieve.words(text))) < 4] == []


def test_hyperscan_finds_each_pattern_in_its_examples():
    database = hyperscan.Database()
    outlines = [sieve.outline(text).encode() for _, text in PATTERNS]
    database.compile(outlines, list(range(len(outlines))), flags=hyperscan.HS_FLAG_CASELESS)
    found = set()

    database.scan(
        "\n".join(line for each in SIGNATURES for line in lines_of(each)).encode(), lambda n, *_: found.add(n)
    )

    assert [(each.id, text) for number, (each, text) in enumerate(PATTERNS) if number not in found] == []


def test_no_pattern_repeats_a_repeat_that_can_match_the_same_text_in_many_ways():
    """As in `(\\w+)+` or `(\\w+ ?)*`, the forms on which `re` takes exponential time."""
    atom = r"(?:\\.|\[(?:\\.|[^]\\])*\]|[^\\()[|])"
    nested = re.compile(rf"\((?:\?:|\?P<\w+>)?(?:{atom}[*?])*{atom}[+*](?:{atom}[*?])*\)[+*]")

    assert nested.search(r"x(?:\w+ ?)*y") and not nested.search(r"x(?:\w+ )*y")
    assert [(each.id, text) for each, text in PATTERNS if nested.search(text)] == []


def examples_of(keep):
    return [
        (each, example)
        for each in SIGNATURES
        for example in each.examples
        if keep(each) and any(re.search(text, example, re.MULTILINE) for text in each.patterns)
    ]


def test_the_example_of_a_cause_is_explained_by_its_own_signature():
    wrong = []
    for signature, example in examples_of(lambda each: each.role == "cause"):
        beside = named(signature.beside)[:1]
        report = explained("\n".join([*[example] * signature.times, *(each.examples[0] for each in beside)]))
        stopping = [each for each in [signature, *beside] if each.effect == "stops" and each.role != "harmless"]
        is_guess = all((each.role, each.confidence) == ("cause", "possible") for each in stopping)
        has_failed = report.verdict == "fail" or (bool(stopping) and is_guess and report.verdict == "incomplete")
        got = (report.findings[0].rule if report.findings else None, has_failed)
        if got != (signature.id, bool(stopping)):
            wrong.append((signature.id, example, got))

    assert wrong == []


def test_fallout_alone_is_a_failure_of_unknown_cause():
    examples = examples_of(lambda each: each.role == "fallout" and each.effect == "stops" and not each.beside)
    categories = {example: [each.category for each in explained(example).findings] for _, example in examples}

    assert {example: got for example, got in categories.items() if got != ["unknown"]} == {}


def test_harmless_lines_give_no_finding():
    reports = {example: explained(example) for _, example in examples_of(lambda each: each.role == "harmless")}

    assert [example for example, report in reports.items() if report.findings or report.verdict != "pass"] == []
