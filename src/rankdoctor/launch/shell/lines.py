"""Finds the launch lines in shell text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from tree_sitter import Node

from rankdoctor.launch.discovery import is_mpi_launcher, lacks_verb, starts_ranks
from rankdoctor.launch.programless import starts_no_program
from rankdoctor.shell.launch_words import launch_words, runs_arguments
from rankdoctor.shell.replay import harmless, inputs
from rankdoctor.shell.syntax import Script, functions_of, may_fail
from rankdoctor.text.words import name_of

Route = tuple[Node, ...]
"""The path to a command: the call and the body of each function that leads to it, and last the command itself."""

_MAX_COMMANDS = 4096
_NOT_RUN_HERE = ("command_substitution", "process_substitution", "function_definition", "heredoc_body")
_BUILTINS = ("cd", "pushd", "exit", "exec", "trap", "wait", "alias", "unalias", "jobs", "dirs", "bind", "complete")
_HOUSEKEEPING = re.compile(
    r"-m (pip|venv|ensurepip|compileall|rankdoctor (?!exec))\b|(-V|--version|-h|--help)$|setup\.py\b"
)


class Line(NamedTuple):
    """A command that is, or may be, a launch."""

    route: Route
    tentative: bool = False
    """True if the command's name is in a variable, so that only its expansion shows whether it is a launch."""
    definitions: str = ""
    """If the line calls a launching function from another text, the function definitions that it needs."""

    @property
    def command(self) -> Node:
        return self.route[-1]


def unknown_commands(script: Script) -> list[Line]:
    """Return the commands with unknown names, which may be functions from a file that the text sources."""
    named = ((route, script.literal(launch_words(script, route[-1])[0]) or "") for route in _all_routes(script))
    table = harmless.table()
    return [
        Line(route)
        for route, name in named
        if re.fullmatch(r"\w+", name) and not (harmless.makes(name) or starts_ranks(name))
        if name not in (*_BUILTINS, *table.setup, *table.substitutions)
    ]


def launch_lines(script: Script, submits: bool = True, foreign: Mapping[str, str] = {}) -> list[Line]:
    """Return the commands that start a Python or a launcher, and the last other command if it may be the program.

    Unless `submits` is true, a line that queues another job does not count. `foreign` maps the names of functions from
    other texts to their definitions.
    """
    routes = _all_routes(script)
    lines: list[Line] = []
    last: tuple[Route, str] | None = None  # The last command that is not a known launch, and its name.
    is_after_launches = False
    for route in routes:
        words = launch_words(script, route[-1])
        literal = script.literal(words[0])
        name, arguments = literal or script.text(words[0]).strip("\"'"), script.arguments(words[1:])
        if (
            name in _BUILTINS
            or harmless.is_setup(script, words)
            or (name in ("sbatch", "salloc", "qsub", "bsub") and not submits)
        ):
            continue
        if name in foreign:
            definitions = _definitions_for(name, foreign)
            if _function_launches(Script(f"{definitions}\n{' '.join(map(script.text, words))}"), arguments):
                lines.append(Line(route, definitions=definitions))
                is_after_launches = False
        elif name == "eval":
            if not re.match(r"\"?(\$\(|`)", arguments):
                lines.append(Line(route, tentative=len(routes) > 1))
        elif name in ("bash", "sh") and re.match(r"\S+\.sh\b", arguments):
            last, is_after_launches = (route, arguments.split()[0]), True
        elif starts_ranks(name) or name.endswith(".py"):
            is_test = arguments.startswith("-c ") and may_fail(script, route[-1]) and route != routes[-1]
            command = [name, *(script.arguments([word]) for word in words[1:])]
            if not is_test and is_launch(command, is_only_command=len(routes) == 1):
                lines.append(Line(route))
                is_after_launches = False
        elif harmless.makes(name) is None or len(routes) == 1:
            last, is_after_launches = (route, name), True
            if literal is None and "/" not in name:
                lines.append(Line(route, tentative=True))
    if last is None:
        return lines
    # A shell script among other lines is more often set-up or clean-up than the job itself.
    is_program = is_after_launches and (
        re.search(r"[/$].*(?<!\.sh)$", last[1]) or (script.path and last[1].endswith(".sh"))
    )
    if is_program or not lines:
        lines = [each for each in lines if each.route != last[0]] + [Line(last[0])]
    return sorted(lines, key=lambda each: routes.index(each.route))


def single_wrapper_line(script: Script, lines: list[Line]) -> Line | None:
    """Return the line that only runs `"$@"`, if every line of a wrapper script runs its arguments in some way."""
    if len(lines) < 2 or not all(len(each.route) == 1 and runs_arguments(script, each.command) for each in lines):
        return None
    return next((Line(each.route) for each in reversed(lines) if len(launch_words(script, each.command)) == 1), None)


def script_on_input(script: Script, command: Node) -> tuple[list[str], Node] | None:
    """Return the options that would pass a shell its here-document as an argument instead, and the document.

    Return None if the launch feeds no such document to a shell, or if that would not be equivalent: `ssh` joins its
    arguments again, and an MPI launcher gives its input to only one rank.
    """
    heredoc, words = inputs.input_of(command), list(map(script.text, launch_words(script, command)))
    if heredoc is None or heredoc.type != "heredoc_redirect" or any(map(is_mpi_launcher, words)):
        return None
    if "ssh" in words:
        return ([], heredoc) if re.fullmatch(r"ssh( -[46ATqtx]+| -[iop] ?\S+)* [^-\s]\S*", " ".join(words)) else None
    return (["-c"], heredoc) if re.search(r" (\S*/)?(ba|z)?sh( -[elux]+| --login)*$", " ".join(words)) else None


def is_launch(words: Sequence[str], is_only_command: bool = False) -> bool:
    """Tell whether a command starts a Python or a launcher in order to do the job's work.

    `check` and `lint` both use this test. Housekeeping such as `python -m pip`, `sudo apt-get`, `docker pull`,
    `numactl -H` or a bare `env` does not count, though some of it does when it is the text's only command.
    """
    if not words:
        return False
    name, arguments = words[0], " ".join(words[1:])
    if name == "eval":
        return any(map(starts_ranks, arguments.split()))
    if name.endswith(".py"):
        return True
    if not starts_ranks(name) or lacks_verb(name, arguments.split()):
        return False
    if name_of(name) == "rankdoctor":
        return arguments.startswith("exec ")
    if arguments and starts_no_program(words):
        return False
    if is_only_command:
        return True
    if not arguments or _HOUSEKEEPING.match(arguments):
        return False
    return name != "sudo" or harmless.makes(arguments.partition(" ")[0]) is None


def _definitions_for(name: str, definitions: Mapping[str, str]) -> str:
    """Return the definitions of a function and of all the functions that it may call."""
    names = [name]
    for each in names:
        names += sorted((definitions.keys() - names) & {*re.findall(r"\w+", definitions[each])})
    return "\n".join(definitions[each] for each in names)


def _function_launches(call: Script, arguments: str) -> bool:
    """Tell whether a function launches something, either on a line of its own or by running its arguments."""
    for line in launch_lines(call):
        name = call.text(launch_words(call, line.command)[0]).strip("\"'")
        if re.fullmatch(r"\$\{?[@*]\}?", name):
            name = arguments.partition(" ")[0]
        if starts_ranks(name) or re.search(r"[/$]|\.py$", name):
            return True
    return False


def _all_routes(script: Script) -> list[Route]:
    bodies = {name: node.child_by_field_name("body") for name, node in functions_of(script).items()}
    functions = {name: body for name, body in bodies.items() if body}
    return list(islice(_routes(script, script.root, functions, ()), _MAX_COMMANDS))


def _routes(script: Script, node: Node, functions: dict[str, Node], route: Route) -> Iterator[Route]:
    """Yield the route to each command in the order of the text, with each call replaced by the function's commands."""
    if node.type == "command":
        words = launch_words(script, node)
        body = functions.get(script.text(words[0])) if words else None
        if body is None:
            if words:
                yield (*route, node)
        elif body not in route:
            yield from _routes(script, body, functions, (*route, node, body))
    elif node.type not in _NOT_RUN_HERE:
        for child in node.named_children:
            yield from _routes(script, child, functions, route)
