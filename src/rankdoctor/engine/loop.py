"""The loop that every command runs: judge, collect the facts that the rules ask for, and judge again."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

from rankdoctor.engine.context import Ask, JobContext
from rankdoctor.engine.judge import Judgement, merge_outcomes, run_rules
from rankdoctor.launch.job import Group
from rankdoctor.model.questions import Asked, Question
from rankdoctor.model.views import ProbeResult


class Collector(Protocol):
    """A source of facts about one group of ranks: a live probe, an image and the files beside it, or a snapshot."""

    probe_result: ProbeResult
    """Everything that it has collected so far."""
    max_rounds: int
    """How many times it may be asked for more. Each round of a live probe costs a launch."""

    def ask(self, asked: Asked, /) -> Mapping[Question[Any], Exception]:
        """Add an answer or a refusal for each question to `probe_result`.

        Return the questions on which rankdoctor's own code failed. The rules that ask them count as not checked.
        """


def ask_and_judge(
    collectors: Mapping[Group, Collector],
    make_context: Callable[[dict[Group, ProbeResult]], JobContext],
    ignored: Collection[str] = (),
    before_asking: Callable[[], None] = lambda: None,
) -> tuple[JobContext, Judgement]:
    """Run the rules until they ask for nothing more, or the collectors have no round left.

    A question that is still open at the end is listed among the judgement's unchecked entries.
    """
    failures: dict[Question[Any], Exception] = {}
    rounds = 0
    while True:
        context = make_context({group: collector.probe_result for group, collector in collectors.items()})
        outcomes = run_rules(context, ignored, failures)
        asked: dict[Group, dict[Question[Any], set[str]]] = {}
        for group, view, question in (each for each in outcomes if isinstance(each, Ask)):
            if rounds < collectors[group].max_rounds:
                asked.setdefault(group, {}).setdefault(question, set()).add(view.host)
        if not asked:
            return context, merge_outcomes(context, outcomes)
        before_asking()
        for group, questions in asked.items():
            failures |= collectors[group].ask(questions)
        rounds += 1
