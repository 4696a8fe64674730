"""Replays lists, branches, loops and functions, as far as their control flow is known."""

import re
from collections.abc import Callable, Sequence

from tree_sitter import Node

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.redact.detect.withholding import reads_arguments
from rankdoctor.shell.outputs import STARTS
from rankdoctor.shell.replay import branches, harmless
from rankdoctor.shell.replay.commands import READERS, Commands
from rankdoctor.shell.replay.effects import WRITES, assigned_by
from rankdoctor.shell.syntax import in_loop, statements, walk, words_of
from rankdoctor.text.words import name_of

Emit = Callable[[Node], str]

_ACTIONS = (
    ".", "cd", "date", "echo", "exit", "hostname", "printf", "pushd", "pwd", "rankdoctor", "rm", "rmdir", "sleep",
    "source",
)  # fmt: skip
_PARSES_ARGUMENTS = re.compile(r"\$\{?[#1]|getopts")
_COUNTS_HARDWARE = re.compile(r"""(\w+)="?(\$\(|`) *(nvidia-smi|nproc)\b""")
_MAX_ITERATIONS = 256
_TRACED = ("command", "variable_assignment", "variable_assignments", "declaration_command", "unset_command")


class Flow(Commands):
    def _block(self, parent: Node, nodes: list[Node] | None = None) -> str:
        parts: list[str] = []
        for node in statements(parent) if nodes is None else nodes:
            holds, text = self._holds_target(node), self._statement(node)
            if holds:
                return "; ".join([*parts, text])
            background = node.next_sibling is not None and node.next_sibling.type == "&"
            if text != ":":
                parts.append(f"( {text} )" if background else text)
        return "; ".join(parts) or ":"

    def _statement(self, node: Node) -> str:
        if node == self._target and node.type != "command" and not self._depth:
            return "\0"  # The replay only leads up to this statement.
        text = self._untraced(node)
        if node.type not in _TRACED or text == ":" or "\0" in text:
            return text
        assigned = assigned_by(self._script, node)
        if self._options.lenient and node.type == "variable_assignment" and assigned and re.search(r"\$\(|`", text):
            text = f"{{ {text} || {assigned[0]}={UNKNOWN}; }}"
        if self._options.lenient and assigned and (counted := _COUNTS_HARDWARE.search(self._script.text(node))):
            text = f"{{ {text}; {self._set_unknown([counted[1]])}; }}"
        return self._with_trace(self._script.statement(node), text, assigned)

    def _untraced(self, node: Node) -> str:
        match node.type:
            case "command":
                return self._command(node)
            case "variable_assignment" | "variable_assignments" | "declaration_command" | "unset_command":
                return self._assignment(node)
            case "test_command":
                return self._condition(node) or self._skip(node)
            case "list":
                return self._list(node, self._statement)
            case "redirected_statement":
                return self._redirected(node)
            case "pipeline":
                return self._pipeline(node)
            case "subshell":
                holds = self._holds_target(node)
                text = f"( {self._block(node)} )"
                return f"{text}; exit" if holds else text
            case "compound_statement" if node.children[0].type == "{":
                return f"{{ {self._block(node)}; }}"
            case "compound_statement":
                return self._words([node])
            case "negated_command" if self._holds_target(node):
                return self._statement(node.named_children[0])
            case "negated_command":
                return self._condition(node) or self._skip(node)
            case "if_statement":
                return self._if(node)
            case "case_statement":
                return self._case(node)
            case "for_statement" if node.children[0].type == "for":
                return self._for(node)
            case "while_statement" if node.children[0].type == "while" and not self._holds_target(node):
                return self._while(node)
            case "function_definition":
                return self._function(node)
        return self._unknown_flow(node)

    def _list(self, node: Node, last: Emit) -> str:
        left, right = statements(node)
        if self._holds_target(left):
            return self._statement(left)
        operator = next(child.type for child in node.children if child.type in ("&&", "||"))
        is_unknown_test = self._is_skipped_test(left)
        if self._holds_target(right) and (is_unknown_test or (operator == "||" and self._condition(left) is None)):
            # Whatever the skipped command would return, the launch is what the user wants checked.
            self.launch_is_uncertain = True
            return f"{self._statement(left)} {'&&' if operator == '&&' else ';'} {last(right)}"
        if is_unknown_test:
            return f"{self._statement(left)} && {self._unknown_flow(right)}"
        first, start = self._statement(left), len(self.skipped)
        second = last(right)
        if note := self._untaken_note(node, [left], [range(start, len(self.skipped))]):
            first = f"{{ {first} || {{ {note}false; }}; }}" if operator == "&&" else f"{{ {first} && {{ {note}}}; }}"
        return f"{first} {operator} {second}"

    def _untaken_note(self, node: Node, tests: Sequence[Node], ranges: Sequence[range]) -> str:
        """Return a command, with its `;`, which reports that the job does not run these ranges of `skipped`.

        It is empty if nothing asks for that, or if the job could take another branch of `node` than the replay.
        """
        if not (self._options.reports and self._options.posix and any(ranges)) or self._depth or in_loop(node):
            return ""
        if not branches.is_settled(self._script, tests, self._has_sourced):
            return ""
        return f"{self._note} skipped '{branches.note_subject(ranges)}'; "

    def _exclusive_blocks(self, node: Node, tests: Sequence[Node], bodies: Sequence[list[Node]]) -> list[str]:
        """Replay branches of which at most one runs. One more text follows theirs, for the case that none does."""
        texts, ranges = [], []
        for body in bodies:
            start = len(self.skipped)
            texts.append(self._block(node, body))
            ranges.append(range(start, len(self.skipped)))
        notes = [self._untaken_note(node, tests, ranges[:at] + ranges[at + 1 :]) for at in range(len(bodies) + 1)]
        return [note + text for note, text in zip(notes, [*texts, ""], strict=True)]

    def _is_skipped_test(self, node: Node) -> bool:
        """Return whether the node is a test that the replay skips, so that its result is unknown.

        A skipped action, by contrast, is assumed to succeed.
        """
        if node.type in ("list", "pipeline", "redirected_statement", "negated_command"):
            return any(map(self._is_skipped_test, statements(node)))
        if node.type == "test_command":
            return self._condition(node) is None
        words = words_of(node) if node.type == "command" else []
        name = name_of(self._script.literal(words[0]) or "") if words else ":"
        if name in (*_ACTIONS, *self.definitions) or STARTS.match(name) or name in harmless.table().setup:
            return name in ("[", "test") and self._condition(node) is None
        return harmless.makes(name) in (None, "nothing")

    def _redirected(self, node: Node, last: Emit | None = None) -> str:
        body, written = node.child_by_field_name("body"), []
        for redirect in node.children_by_field_name("redirect"):
            if self._holds_target(redirect):  # What follows a here-document's marker is parsed as part of it.
                self._skip(node, before=self._target)
                return self._block(redirect, [next(each for each in redirect.children if self._holds_target(each))])
            if redirect.type == "heredoc_redirect" and not self._holds_target(node):
                return self._with_heredoc(node, redirect)
            if WRITES.match(self._script.text(redirect)) and not self._holds_target(node):
                written.append(self._skip(redirect))
        last = last or self._statement
        text = ":" if body is None else self._list(body, last) if body.type == "list" else last(body)
        # In a function or a sourced file, the redirection has to report that it was reached.
        reports = [each for each in written if each != ":"]
        return f"{{ {'; '.join(reports)}; {text}; }}" if reports else text

    def _with_heredoc(self, node: Node, heredoc: Node) -> str:
        body, after = node.child_by_field_name("body"), heredoc.child_by_field_name("right")
        words = words_of(body) if body is not None and body.type == "command" else []
        if body is None or not words or self._script.literal(words[0]) not in READERS:
            return self._unknown_flow(node)
        operator = next((each.type for each in heredoc.children if each.type in ("&&", "||")), None)
        return self._statement(body) + (f" {operator} {self._statement(after)}" if operator and after else "")

    def _pipeline(self, node: Node) -> str:
        first, *rest = statements(node)
        if self._holds_target(node):
            return self._statement(next(each for each in (first, *rest) if self._holds_target(each)))
        # The grammar reads `a && b >f | c` as `(a && b >f) | c`.
        body = first.child_by_field_name("body")
        if first.type == "redirected_statement" and body is not None and body.type == "list":
            return self._redirected(first, lambda _: self._skip(node))
        return self._skip(node)

    def _if(self, node: Node) -> str:
        clauses = [node, *(each for each in node.children if each.type in ("elif_clause", "else_clause"))]
        heads, conditions, bodies = [], [], []
        for clause in clauses:
            then = next((each.start_byte for each in clause.children if each.type == "then"), 0)
            own = [each for each in statements(clause) if each not in clauses]
            tests = [self._condition(each) for each in own if each.start_byte < then]
            if None in tests:
                return self._unknown_flow(node)
            condition = "".join(f"{test}; " for test in tests)
            heads.append(f"{clause.children[0].type} {condition}then" if tests else "else")
            conditions += [each for each in own if each.start_byte < then]
            bodies.append([each for each in own if each.start_byte > then])
        *blocks, otherwise = self._exclusive_blocks(node, conditions, bodies)
        text = "".join(f"{head} {block}; " for head, block in zip(heads, blocks, strict=True))
        if otherwise and heads[-1] != "else":
            text += f"else {otherwise}"
        return text + "fi"

    def _case(self, node: Node) -> str:
        value = self._words(node.children_by_field_name("value"))
        if UNKNOWN in value or any(
            self._names.reads_unknown(self._script, v) for v in node.children_by_field_name("value")
        ):
            return self._unknown_flow(node)
        items = [each for each in node.children if each.type == "case_item"]
        patterns = [item.children_by_field_name("value") for item in items]
        heads = ["|".join(self._words([each]) for each in own) for own in patterns]
        if UNKNOWN in harmless.without_credentials(f"case {value} in " + "".join(f"{head});; " for head in heads)):
            return self._unknown_flow(node)
        bodies = [
            [each for each in statements(item) if each not in own] for item, own in zip(items, patterns, strict=True)
        ]
        # After `;&`, the job also runs the next branch.
        falls_through = any(each.type in (";&", ";;&") for item in items for each in item.children)
        if falls_through:
            blocks, otherwise = [self._block(node, body) for body in bodies], ""
        else:
            tests = [*node.children_by_field_name("value"), *(each for own in patterns for each in own)]
            *blocks, otherwise = self._exclusive_blocks(node, tests, bodies)
        arms = [f"{head}) {block};; " for head, block in zip(heads, blocks, strict=True)]
        if otherwise:
            arms.append(f"*) {otherwise}:;; ")
        return f"case {value} in {''.join(arms)}esac"

    def _for(self, node: Node) -> str:
        values = node.children_by_field_name("value")
        head = self._words(node.children_by_field_name("variable"))
        if values:
            head += f" in {self._words(values)}"
        for value in values:
            self._track_unknown(head.partition(" ")[0], value, head)
        body = node.children_by_field_name("body")[0]
        text = f"for {head}; do {self._block(body)}; done"
        holder = next((each for each in statements(body) if self._holds_target(each)), None)
        if holder is not None and holder.type in ("if_statement", "case_statement"):
            # Early iterations may bypass the launch, and run what follows it.
            for each in statements(body)[statements(body).index(holder) + 1 :]:
                self._skip(each)
        return text

    def _while(self, node: Node) -> str:
        """Replay a loop only if it parses the shell's arguments.

        The number of iterations is capped, in case a skipped line is what ends the loop.
        """
        *tests, body = statements(node)
        test = self._condition(tests[0]) if len(tests) == 1 else None
        if test is None or not self._options.posix or not _PARSES_ARGUMENTS.search(test):
            return self._unknown_flow(node)
        counted = f"[ $((__rd_turn += 1)) -le {_MAX_ITERATIONS} ]"
        return f"{{ __rd_turn=0; while {counted} && {{ {test}; }}; do {self._block(body)}; done; }}"

    def _function(self, node: Node) -> str:
        name = self._script.text(node.children_by_field_name("name")[0])
        if name not in self.definitions:
            return ":"
        outer, self._in_function = self._in_function, True
        self._depth += 1
        body = self._block(node, node.children_by_field_name("body"))
        self._depth -= 1
        self._in_function = outer
        if reads_arguments(body):
            self._ignore_arguments.discard(name)
        else:
            self._ignore_arguments.add(name)
        return f"__rd_user_{name}() {{ {body}; }}"

    def _unknown_flow(self, node: Node) -> str:
        """Replay a statement whose control flow is unknown.

        If it contains the launch, take the branch that leads there. Otherwise skip it, and mark each variable that it
        assigns as unknown.
        """
        if self._holds_target(node):
            self.launch_is_uncertain = True
            inside = next(each for each in node.children if self._holds_target(each))
            counters = self._words(node.children_by_field_name("initializer"))
            if inside.type in ("do_group", "else_clause", "elif_clause", "case_item"):
                node = inside
            start = max((each.end_byte for each in node.children if each.type in ("then", ")")), default=0)
            first = [each for each in statements(node) if each.start_byte >= start or self._holds_target(each)]
            return f"{{ (({counters})) || :; {self._block(node, first)}; }}" if counters else self._block(node, first)
        markers = []
        for each in walk(node):
            name = self._script.text(each.children[0]) if each.type == "variable_assignment" else ""
            if re.fullmatch(r"\w+", name):
                self._names.unknown.add(name)
                is_declared = each.parent is not None and each.parent.type == "declaration_command"
                export = "export " if is_declared else ""
                markers.append(f'{export}{name}="${{{name}:+${name}:}}{UNKNOWN}"')
        return f"{{ {'; '.join([self._skip(node), *markers])}; }}" if markers else self._skip(node)
