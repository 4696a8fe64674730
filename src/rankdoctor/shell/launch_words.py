"""Finds the words that a command launches, and recognises a wrapper's line that runs its arguments."""

from tree_sitter import Node

from rankdoctor.shell.replay import harmless
from rankdoctor.shell.syntax import Script, words_of
from rankdoctor.text.words import name_of


def launch_words(script: Script, command: Node) -> list[Node]:
    """Return the command's words, without a leading `exec`, `time`, `command` or `rankdoctor run --`."""
    words = words_of(command)
    while len(words) > 1 and script.text(words[0]) in ("exec", "time", "command"):
        if script.text(words[1]).startswith("-"):
            break
        words = words[1:]
    return words[launch_start([script.text(word) for word in words]) :]


def launch_start(words: list[str]) -> int:
    """Return the index of the word after `rankdoctor run ... --`, or 0 for any other command."""
    if words[1:2] == ["run"] and name_of(words[0]) == "rankdoctor" and "--" in words[:-1]:
        return words.index("--") + 1
    return 0


def runs_arguments(script: Script, command: Node) -> bool:
    """Return whether a wrapper's line runs its arguments, perhaps under a profiler or a CPU-binding tool."""
    words = launch_words(script, command)
    if not words or script.text(words[-1]) != '"$@"' or harmless.is_setup(script, words):
        return False
    return len(words) == 1 or not (harmless.makes(script.text(words[0])) or ".py" in script.text(command))
