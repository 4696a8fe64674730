"""`enroot start` and `enroot exec`."""

import re
import shlex

from rankdoctor.launch.container import Container, bind_of
from rankdoctor.launch.containers.base import ContainerLauncher
from rankdoctor.launch.launcher import ANYTHING, LaunchPoint, Omission, without
from rankdoctor.launch.revision import Revision
from rankdoctor.text.words import Argv, frozen

# In the place of the image's /etc/rc, which goes to its working directory and then starts its entrypoint.
_RC = (
    '[ -r /etc/rc ] && while read -r l; do case $l in \'cd "\'*) l=${l#*\\"}; cd "${l%%\\"*}"; break;; esac; '
    'done </etc/rc; exec "$@"'
)
_WITH_RC = 'e=$1; rc=$2; shift 2; exec "$e" start --rc <(printf "%s\\n" "$rc") "$@"'
_IMPORTED = re.compile(r'^ +exec (.*?) ?"\$@"\nelse\n +exec (.*)\nfi\s*\Z', re.M)


class Enroot(ContainerLauncher):
    names = ("enroot",)
    verbs = ("start", "exec")
    error_pattern = r"(?m)^(\[ERROR\] |enroot-\w+: )"

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read("enroot", point)
        self._starts = self.head[-1] == "start"
        self.survey(point)
        image = next(iter(self.target), None) if self._starts else None
        mounts = tuple(map(bind_of, self.values("--mount")))
        self.container = Container(image, mounts, *self.flagged(), "none", (), None, None)
        if script := self.value("--rc"):
            self.omissions = [Omission(f"the command script `{script}`", ANYTHING)]
        self.start(*self._entrypoint(point) if self._starts and not script else ())

    def _entrypoint(self, point: LaunchPoint) -> tuple[Argv, Argv]:
        """As `enroot import` has written it down."""
        texts = self.inside(point, "/etc/rc", "/etc/rc.local")
        if re.search(r"(?m)^\s*(?!#|exec \"\$@\"$)\S", texts.get("/etc/rc.local", "")):
            self.omissions = [Omission("the container's `/etc/rc.local`", ANYTHING)]
        if found := _IMPORTED.search(texts.get("/etc/rc", "")):
            try:
                entry, whole = map(shlex.split, found.groups())
            except ValueError:
                return ["/etc/rc"], []
            return entry, whole[len(entry) :]
        if "/etc/rc" in texts:
            self.omissions = [Omission("the container's `/etc/rc`", ANYTHING)]
        return [], []

    def probe(self, branch: int, inner: Argv) -> Argv:
        program = frozen(self.words[:1])
        head = ["bash", "-c", _WITH_RC, "bash", *program, _RC] if self._starts else [*program, "exec"]
        return without(self.table.harmful_twins(self.env), [*head, *self.kept(), *self.target, *inner])

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | Revision | None:
        """No flag sets an entrypoint aside, so nothing can be put in front of one."""
        return self.as_flags(prefix) if self.entry else super().with_prefix(prefix, branches)

    def with_mount(self, directory: str | None, start: str | None) -> Argv | None:
        if (start and self.entry) or (directory and (not self._starts or re.search(r"[:\s]", directory))):
            return None
        own = self.own(["--mount", f"{directory}:{directory}"] if directory else ())
        return [*own, *self.target, *(["env", "-C", start] if start else ()), *self.arguments]
