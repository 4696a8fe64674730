"""Interprets the statements of shell text. If a condition is unknown, it follows both branches and merges them."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from tree_sitter import Node

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Unchecked
from rankdoctor.shell.interpret import builtins, conditions
from rankdoctor.shell.interpret.commands import Exits, Runner
from rankdoctor.shell.interpret.conditions import Status
from rankdoctor.shell.interpret.expansion import as_array
from rankdoctor.shell.interpret.state import ARGUMENTS, State, merge_states
from rankdoctor.shell.interpret.text import NotUnderstood, Text, chain
from rankdoctor.shell.interpret.tokens import parsed
from rankdoctor.shell.interpret.words import Reader, Simple, parts_of
from rankdoctor.shell.outputs import redirected_to
from rankdoctor.shell.syntax import statements
from rankdoctor.text.source import Span
from rankdoctor.text.traced import Loose, is_known, standing_for
from rankdoctor.text.words import Argv

MAX_ITERATIONS = 64
"""A loop with more iterations is treated as one of unknown length."""

_SIMPLE = ("command", "variable_assignment", "variable_assignments", "declaration_command", "unset_command")
_BACKGROUND = re.compile(r"(?:[ \t]|\\\n)*&(?![&>])")
_PLACEHOLDER = re.compile(r"(?<=[= /])<[A-Za-z][^<>\n]*[^<>\s\d]>|\{\{.*?\}\}")
_STOPS = re.compile(r"\b(exit|return|false|die|kill)\b")

Action = Callable[[], Status]


class Interpreter(Runner):
    def __init__(self, state: State, text: Text, is_launch: Callable[[Argv], bool]) -> None:
        super().__init__(state, text, is_launch)
        self._read: dict[tuple[Text, int], Simple] = {}
        self._unread: set[Span] = set()

    def run_text(self, text: str) -> Status:
        self.step(10 + len(text) // 16)
        outer, self.text = self.text, parsed(text)
        try:
            return self.run_all(False)
        finally:
            self.text = outer

    def run_all(self, outermost: bool) -> Status:
        root, status = self.text.root, Status.YES
        nodes = statements(root) if root.type == "program" else [root]
        for node in nodes:
            if node.has_error:
                # The statements after a parse error may be split wrongly too.
                self._give_up(node.start_byte, root.end_byte)
                break
            status = self._statement(node, outermost and len(nodes) > 1) if self.state.live else status
        return status

    def run(self, node: Node) -> Status:
        self.step()
        kind = node.type
        if kind in _SIMPLE or (kind == "test_command" and node.children[0].type == "["):
            return self.simple(self._simple(node.start_byte), False)
        match kind:
            case "list" | "pipeline" | "redirected_statement":
                return self._chain(node)
            case "test_command" if node.children[0].type == "[[":
                return Status.of(conditions.double(self, Reader(self.text, node.start_byte + 2).test()))
            case "compound_statement" | "test_command" if self.text.of(node).startswith("(("):
                return self._arithmetic(node.start_byte + 2, node.end_byte - 2)
            case "compound_statement" | "do_group":
                return self._block(statements(node))
            case "subshell":
                return self._in_subshell(partial(self._block, statements(node)))
            case "negated_command":
                return ~self._as_condition(partial(self.run, node.named_children[0]))
            case "if_statement":
                return self._if([node, *(each for each in node.children if each.type.endswith("_clause"))])
            case "case_statement":
                return self._case(node)
            case "for_statement":
                return self._for(node)
            case "c_style_for_statement":
                return self._c_style_for(node)
            case "while_statement":
                *tests, body = statements(node)
                test = partial(self._as_condition, partial(self._block, tests))
                return self._loop(test if node.children[0].type == "while" else lambda: ~test(), body)
            case "function_definition":
                name, body = (node.children_by_field_name(each)[0] for each in ("name", "body"))
                old = self.functions.get(self.text.of(name), (self.text, body))
                self.functions[self.text.of(name)] = (
                    None if self.unknown_branches and old != (self.text, body) else (self.text, body)
                )
                return Status.YES
        raise NotUnderstood

    def _give_up(self, start: int, end: int) -> None:
        """Report a range of text as not understood, and treat all that it may set as unknown."""
        text, span = self.text.traced.cut(start, end), self.text.span(start, end)
        for name in re.findall(r"\b([A-Za-z_]\w*)\+?=", text):
            self.state.set(name, standing_for(UNKNOWN, text))
        self.state.allow_unknown_setup(text)
        self.skip("...", span, "variables")
        if self.printed is not None:
            self.printed.append(UNKNOWN)
        elif span and span not in self._unread:
            self._unread.add(span)
            where = f"the shell text at {span.source.path}:{span.location.line}"
            blank = _PLACEHOLDER.search(span.source.text, span.start, span.start + 400)
            why = f"`{blank[0]}` has not been filled in" if blank else "its syntax is not understood"
            self.reading.unchecked.append(Unchecked(where, why, required=True))

    def _simple(self, start: int) -> Simple:
        if (self.text, start) not in self._read:
            self._read[self.text, start] = Reader(self.text, start).simple()
        return self._read[self.text, start]

    def _statement(self, node: Node, alone: bool = False) -> Status:
        try:
            if _BACKGROUND.match(self.text.plain, node.end_byte):
                self._in_subshell(partial(self.run, node))
                return Status.YES
            if node.type in _SIMPLE:
                return self.simple(self._simple(node.start_byte), alone)
            return self.run(node)
        except NotUnderstood:
            self._give_up(node.start_byte, node.end_byte)
            return Status.MAYBE

    def _block(self, nodes: Sequence[Node]) -> Status:
        status = Status.YES
        for node in nodes:
            if self.state.live:
                status = self._statement(node)
        return status

    def _in_subshell(self, action: Action) -> Status:
        """Run the action in a subshell."""
        saved = self.state, self.loops, self.calls, dict(self.functions)
        self.state, self.loops, self.calls = self.state.copy(), [], [Exits() for _ in self.calls]
        try:
            status = action()
            return status if self.state.live and status is not Status.YES else Status.WORKS
        finally:
            self.state, self.loops, self.calls, self.functions = saved

    def _as_condition(self, action: Action) -> Status:
        """Run the action as a condition, so that the script continues if a launch in it fails."""
        first = len(self.candidates)
        status = action()
        self._mark_optional(first)
        return status

    def _mark_optional(self, first: int) -> None:
        """Mark the launch candidates from index `first` on as ones whose failure the script tolerates."""
        self.candidates[first:] = [(line._replace(optional=True), kind) for line, kind in self.candidates[first:]]

    @contextmanager
    def _in_unknown_branch(self) -> Iterator[None]:
        self.unknown_branches += 1
        try:
            yield
        finally:
            self.unknown_branches -= 1

    def _branch(self, truth: bool | None, yes: Action, no: Action) -> Status:
        if truth is not None:
            return yes() if truth else no()
        self.step(len(self.state.variables) // 16)
        start, ends, statuses = self.state, [], set()
        with self._in_unknown_branch():
            for action in (yes, no):
                self.state = start.copy()
                status = action()
                ends.append(self.state)
                statuses.add(status if self.state.live else None)
        self.state = merge_states(*ends)
        left = [each for each in statuses if each]
        return left[0] if len(left) == 1 else Status.MAYBE

    def _chain(self, node: Node) -> Status:
        status, first = Status.YES, len(self.candidates)
        pipelines = chain(node)
        for operator, parts in pipelines:
            action = partial(self._pipeline, parts)
            if not self.state.live:
                break
            if operator == "||":
                if parts and not _STOPS.search(self.text.of(parts[0])):
                    self._mark_optional(first)
                status = self._branch(status.truth, lambda: Status.YES, action)
            elif status is Status.WORKS:
                status = Status.WORKS if (status := action()) is Status.YES else status
            else:
                status = self._branch(status.truth, action, lambda: Status.NO)
        if node.type == "redirected_statement" and pipelines[-1][1] and pipelines[-1][1][-1].type not in _SIMPLE:
            target = re.sub(r"""^[\d&]*[<>]+ *|["']""", "", str(self.text.of(node.children[-1])))
            outputs = redirected_to(re.sub(r"\$\w+|\$\{.*\}|\$\(.*\)|`.*`|~", "*", target))
            self.skip(">", self.text.span(node.start_byte, node.end_byte), "named", outputs)
            if self.printed is not None:
                self.printed.append(UNKNOWN)
        return status

    def _pipeline(self, parts: list[Node]) -> Status:
        if len(parts) == 1:
            return self.run(parts[0])
        statuses = [self._in_subshell(partial(self.run, each)) for each in parts]
        if self.printed is not None:
            self.printed.append(UNKNOWN)
        return Status.WORKS if set(statuses) <= {Status.WORKS} else Status.MAYBE

    def _arithmetic(self, start: int, end: int) -> Status:
        text = self.string(Reader(self.text, start).parts("", True, end))
        return builtins.truth_of(self, self.calculate(text)) if text.strip() else Status.YES

    def _if(self, clauses: list[Node]) -> Status:
        if not clauses:
            return Status.YES
        then = next((each.start_byte for each in clauses[0].children if each.type == "then"), -1)
        own = [each for each in statements(clauses[0]) if not each.type.endswith("_clause")]
        truth = self._as_condition(partial(self._block, [each for each in own if each.start_byte < then])).truth
        body = partial(self._block, [each for each in own if each.start_byte > then])
        return self._branch(truth, body, partial(self._if, clauses[1:])) if self.state.live else Status.YES

    def _case(self, node: Node) -> Status:
        value = self.string(Reader(self.text, node.children[1].start_byte).word())
        known = is_known(value) and not self.reading.assumes(value)
        items = [each for each in node.children if each.type == "case_item"]

        def body(at: int) -> Status:
            start = next(each.start_byte for each in items[at].children if each.type == ")")
            status = self._block([each for each in statements(items[at]) if each.start_byte > start])
            ending = items[at].children[-1].type
            if ending in (";&", ";;&") and self.state.live and at + 1 < len(items):
                return body(at + 1) if ending == ";&" else arms(at + 1)
            return status

        def arms(at: int) -> Status:
            if at == len(items):
                return Status.YES
            words = Reader(self.text, items[at].start_byte).patterns()
            patterns = [self.pattern(each) for each in words]
            truths = [bool(each.match(value)) if each and known else None for each in patterns]
            truth: bool | None = False
            if True in truths or any(parts_of(each) == [("*", False)] for each in words):
                truth = True
            elif None in truths:
                truth = None
            return self._branch(truth, partial(body, at), partial(arms, at + 1))

        return arms(0)

    def _for(self, node: Node) -> Status:
        name = self.text.of(node.children_by_field_name("variable")[0])
        listed = next((each for each in node.children if each.type == "in"), None)
        if listed:
            items = self.fields(Reader(self.text, listed.end_byte).listed())
        else:
            items = list(as_array(self.state.get(ARGUMENTS)))
        unknown = standing_for(UNKNOWN, items[0] if items else "")
        open_ended = node.children[0].type == "select" or len(items) > MAX_ITERATIONS or Loose in map(type, items)

        def test() -> Status:
            if open_ended or items:
                self.state.set(name, unknown if open_ended else items.pop(0))
                return Status.MAYBE if open_ended else Status.YES
            return Status.NO

        return self._loop(test, node.children_by_field_name("body")[0], finite=not open_ended)

    def _c_style_for(self, node: Node) -> Status:
        start, end = (next(each for each in node.children if each.type == mark) for mark in ("((", "))"))
        marks = [at for at in range(start.end_byte, end.start_byte) if self.text.plain[at] == ";"]
        if len(marks) != 2:
            raise NotUnderstood
        self._arithmetic(start.end_byte, marks[0])
        test, advance = (
            partial(self._arithmetic, marks[0] + 1, marks[1]),
            partial(self._arithmetic, marks[1] + 1, end.start_byte),
        )
        return self._loop(test, node.children_by_field_name("body")[0], advance)

    def _loop(self, test: Action, body: Node, advance: Action = lambda: Status.YES, finite: bool = False) -> Status:
        exits = Exits()

        def iterate() -> None:
            self.run(body)
            self.state, exits.continued = merge_states(self.state, *exits.continued), []
            if self.state.live:
                advance()

        self.loops.append(exits)
        try:
            iterations, truth = 0, test().truth
            while truth and self.state.live and (finite or (iterations < MAX_ITERATIONS and not exits.left)):
                iterate()
                iterations, truth = iterations + 1, test().truth if self.state.live else False
            if truth is not False and self.state.live:
                self._repeat(test, iterate)
        finally:
            self.loops.pop()
        self.state = merge_states(self.state, *exits.left)
        return Status.WORKS

    def _repeat(self, test: Action, iterate: Callable[[], None]) -> None:
        """Run an unknown number of further iterations.

        The body is repeated until the variables stop changing. Only the last pass is kept, in which every variable that
        the loop changes is unknown.
        """
        with self._in_unknown_branch():
            while True:
                start, lines, settings = self.state, len(self.candidates), len(self.reading.settings)
                self.state = start.copy()
                iterate()
                if self.state.live:
                    test()
                self.state = merge_states(start, self.state)
                if self.state.variables == start.variables:
                    return
                del self.candidates[lines:], self.reading.settings[settings:]
