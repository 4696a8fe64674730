"""Words a signature's headline, fix and candidates for one job: its framework, launcher and GPUs, and who failed."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from rankdoctor.data.advice import Advice, RankFact
from rankdoctor.data.signatures import Cause, Condition, Signature, Variant, terms
from rankdoctor.logs.speakers import Speaker
from rankdoctor.model.report import Candidate

FIELD = re.compile(r"(?<![$%])\{([a-z_]+)\}")
_MAX_CANDIDATES = 5
_RANK_CLUES = {
    "one-rank": "only one process printed this error",
    "several-ranks": "several processes printed this error",
    "first-rank-spared": "several ranks printed this error, and the first rank did not",
    "several-hosts": "processes on several hosts printed this error",
}


class Advised(NamedTuple):
    title: str
    fix: str
    candidates: tuple[Candidate, ...]
    clues: tuple[str, ...]
    """These facts of the log put a candidate first."""


class JobTraits:
    """What is known about one job. A trait is searched for once, when advice first depends on it."""

    def __init__(
        self, advice: Advice, text: str = "", signatures_seen: Collection[str] = (), given: Collection[str] = ()
    ) -> None:
        """`given` names the traits that the job is known to have, whatever its log shows."""
        self.advice, self._text, self._seen = advice, text, signatures_seen
        self._known = dict.fromkeys(given, True)

    def has(self, name: str) -> bool:
        """Return whether the log shows this trait, or a signature with this id."""
        if name not in self._known:
            if trait := self.advice.traits.get(name):
                self._known[name] = bool(self._text) and re.search(trait.pattern, self._text) is not None
            else:
                self._known[name] = bool(fnmatch.filter(self._seen, name))
        return self._known[name]


class Adviser:
    """Words the advice on one message, given its fields and the processes that printed it."""

    def __init__(self, job: JobTraits, fields: Mapping[str, str], speakers: Collection[Speaker] = ()) -> None:
        self._job, self._fields, self._rank_facts = job, fields, set(_rank_facts(speakers))

    def advise(self, signature: Signature) -> Advised:
        variant = next(filter(self._applies, signature.variants), None)
        title = variant.title if variant and variant.title else signature.title
        fix = variant.fix if variant else signature.fix
        causes = [each for each in self.causes(signature) if self._holds(each.when)]
        favoured = [each for each in causes if each.likelier and self._holds(each.likelier)]
        ordered = list(dict.fromkeys([*favoured, *causes]))[:_MAX_CANDIDATES]
        candidates = tuple(Candidate(each.category, self.fill(each.title), self.fill(each.check)) for each in ordered)
        clues = dict.fromkeys(clue for each in favoured[:1] for clue in self._clues(each.likelier))
        return Advised(self.fill(title), self.fill(fix), candidates, tuple(clues))

    def causes(self, signature: Signature) -> list[Cause]:
        """Return all the signature's candidates, whatever their conditions."""
        return [self._job.advice.causes[each] if isinstance(each, str) else each for each in signature.candidates]

    def fill(self, text: str) -> str:
        """Substitute the line's fields and the job's phrases into a text. A field that the line lacks becomes `?`."""
        return FIELD.sub(lambda found: self._expand(found[1]), text)

    def _expand(self, name: str) -> str:
        if name not in self._fields and (wordings := self._job.advice.phrases.get(name)):
            return self.fill(next(each.text for each in wordings if self._holds(each.when)))
        return self._fields.get(name, "?")

    def _applies(self, variant: Variant) -> bool:
        matches = all(re.search(pattern, self._fields.get(name, "")) for name, pattern in variant.match.items())
        return matches and self._holds(variant.when)

    def _has(self, name: str) -> bool:
        return name in self._rank_facts or self._job.has(name)

    def _holds(self, condition: Condition) -> bool:
        return all(any(map(self._has, names)) == wanted for wanted, names in terms(condition))

    def _clues(self, condition: Condition) -> Iterable[str]:
        for name in (name for wanted, names in terms(condition) if wanted for name in names if self._has(name)):
            trait = self._job.advice.traits.get(name)
            if clue := trait.clue if trait else _RANK_CLUES.get(name):
                yield clue


def _rank_facts(speakers: Collection[Speaker]) -> Iterable[RankFact]:
    numbers = {next((n for n in (each.rank, each.local, each.task) if n is not None), None) for each in speakers}
    numbers.discard(None)
    if len(numbers) == 1:
        yield "one-rank"
    if len(numbers) > 1:
        yield "several-ranks"
        if 0 not in numbers:
            yield "first-rank-spared"
    if len({each.host for each in speakers} - {None}) > 1:
        yield "several-hosts"
