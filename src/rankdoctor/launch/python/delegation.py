"""For a launcher that only builds another launcher's command line: maps a change to that line back to it."""

from typing import NamedTuple

from rankdoctor.text.words import Argv, name_of

_WRAPPERS = ("sh", "bash", "env", "rankdoctor")


class Delegation(NamedTuple):
    head: Argv
    """The other launcher and its options."""
    command: Argv
    settings: dict[str, str]
    """The variables that it is started with."""

    @property
    def words(self) -> Argv:
        return [*self.head, *self.command]

    def changes(self, words: Argv) -> tuple[Argv, Argv] | None:
        """Return the options that `words` add, and their command. Return None if they change anything else."""
        if words[:1] != self.head[:1]:
            return None
        starts = (at for at in range(len(self.head), len(words)) if self._starts_command(words[at]))
        start = next(starts, None)
        if start is None:
            return None
        options, own = words[1:start], self.head[1:]
        added = len(options) - len(own)
        # The new options are consecutive words, which may have been inserted anywhere among the others.
        for at in range(len(own), -1, -1):
            run = options[at : at + added]
            if options[:at] + options[at + added :] == own and (not run or run[0].startswith("-")):
                return run, words[start:]
        return None

    def direct(self, words: Argv) -> Argv:
        """Return a command that bypasses the outer launcher, for a change that its options cannot express."""
        settings = [f"{name}={value}" for name, value in self.settings.items()]
        return ["env", *settings, *words] if settings else words

    def _starts_command(self, word: str) -> bool:
        return word == self.command[0] or name_of(word) in _WRAPPERS or name_of(word).startswith("python")
