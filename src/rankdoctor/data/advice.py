"""What `explain` needs to word its advice for one job: the traits that jobs can have, and the shared wordings."""

from typing import Literal, get_args

from msgspec import Struct

from rankdoctor.data import load
from rankdoctor.data.signatures import Cause, Condition

RankFact = Literal["one-rank", "several-ranks", "first-rank-spared", "several-hosts"]
"""These say which processes printed a message. `docs/signatures.md` defines each."""
RANK_FACTS: tuple[RankFact, ...] = get_args(RankFact)


class Trait(Struct, frozen=True, forbid_unknown_fields=True):
    """A framework, launcher, GPU vendor or setting that a job's log gives away."""

    pattern: str
    clue: str = ""
    """A finding says this if the trait made one of its candidates the likeliest."""


class Wording(Struct, frozen=True, forbid_unknown_fields=True):
    text: str
    when: Condition = ""


class Advice(Struct, frozen=True, forbid_unknown_fields=True):
    traits: dict[str, Trait]
    phrases: dict[str, tuple[Wording, ...]]
    """A text includes a phrase as `{name}`, and gets the first wording whose condition holds."""
    causes: dict[str, Cause]
    """Signatures list these candidates by name."""


def read_advice() -> Advice:
    return load("advice", Advice)
