"""The wrappers that the site's settings name. A check runs them, since they set up what the program sees."""

from rankdoctor.data.site import site
from rankdoctor.launch.grammar import Grammar, Option
from rankdoctor.launch.launcher import LaunchPoint
from rankdoctor.launch.wrappers.base import Wrapper
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.words import Argv, frozen, name_of


class SiteWrapper(Wrapper):
    names = tuple(site().wrappers)
    is_remote = True  # It may enter a container, where rankdoctor's own files cannot be read.

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        described = site().wrappers[name_of(words[0])]
        options = [*map(Option, described.switches), *(Option(name, 1) for name in described.value_options)]
        self.read(Grammar("the site's settings", "argparse", tuple(options), whole_names=True), point)
        self._own = [*self.kept(), *self.options.rest[: described.operands]]
        if any(UNKNOWN in word for word in self._own):
            self.mark_unprobeable("one of its arguments comes from a substitution that was not run")
        if command := self.options.rest[described.operands :]:
            self.inner = [command]

    def probe(self, branch: int, inner: Argv) -> Argv:
        return [*frozen(self.words[:1]), *self._own, *inner]
