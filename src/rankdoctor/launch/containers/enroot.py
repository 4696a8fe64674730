"""`enroot start` and `enroot exec`."""

import re
import shlex

from rankdoctor.launch.container import Container, bind_of
from rankdoctor.launch.containers.base import ContainerLauncher
from rankdoctor.launch.launcher import ANYTHING, LaunchPoint, Omission, run_with_env
from rankdoctor.launch.revision import Revision
from rankdoctor.text.words import Argv, frozen

# Replaces the image's /etc/rc. It changes to the same working directory, but does not start the entrypoint.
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
        self._is_start = self.head[-1] == "start"
        self.inspect_host(point)
        image = next(iter(self.target), None) if self._is_start else None
        mounts = tuple(map(bind_of, self.values("--mount")))
        self.container = Container(image, mounts, *self.env_options(), "none", (), None, None)
        if script := self.value("--rc"):
            self.omissions = [Omission(f"the command script `{script}`", ANYTHING)]
        self.set_command(*self._read_entrypoint(point) if self._is_start and not script else ())

    def _read_entrypoint(self, point: LaunchPoint) -> tuple[Argv, Argv]:
        """Return the entrypoint and the default arguments, which `enroot import` has written into `/etc/rc`."""
        texts = self.read_inside(point, "/etc/rc", "/etc/rc.local")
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
        head = ["bash", "-c", _WITH_RC, "bash", *program, _RC] if self._is_start else [*program, "exec"]
        return run_with_env(self.table.harmful_twins(self.env), [*head, *self.kept(), *self.target, *inner])

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | Revision | None:
        """Add a prefix only as options if there is an entrypoint, since no option of enroot can bypass one."""
        return self.prefix_as_flags(prefix) if self.entrypoint else super().with_prefix(prefix, branches)

    def with_mount(self, directory: str | None, start: str | None) -> Argv | None:
        if (start and self.entrypoint) or (directory and (not self._is_start or re.search(r"[:\s]", directory))):
            return None
        own = self.own_words(["--mount", f"{directory}:{directory}"] if directory else ())
        return [*own, *self.target, *(["env", "-C", start] if start else ()), *self.arguments]
