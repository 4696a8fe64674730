"""`docker` and `podman`, with `run` or `exec`."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Literal

from rankdoctor.launch.container import Container, bind_of, mount_of
from rankdoctor.launch.containers.base import ContainerLauncher
from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.launcher import ANYTHING, LaunchPoint, Omission
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.text.words import Argv, frozen, name_of

_NOT_PULLED = (
    r"No such image|image not known|unknown flag: --pull",
    "a check pulls no image: pull it first, or give `--pull=missing`",
)
_NOT_STARTED = (r"(?i)no such container|is not running", "an earlier line, which was not run, may start the container")
_RELABELS = {"z", "Z"}
_ALTERS = {*_RELABELS, "U"}
"""With these mount options, the engine changes the labels or owner of the host's files."""
# The engine's daemon owns the container, so ending the client does not end it. The second half of the pipe is out
# of reach of whatever ends the first, and removes the container unless it hears that all went well.
_GUARDED = (
    "read n </proc/sys/kernel/random/uuid; n=rankdoctor-$n; "
    '{{ {engine} run --name "$n" {hostname} "$@" >&2; echo $?; }} | RANKDOCTOR_LAUNCH= $(command -v setsid) /bin/sh -c '
    """'read s; [ "$s" = 0 ] || "$@"; [ "$s" ] || {{ sleep 2; "$@"; }}; exit ${{s:-143}}' """
    'sh {engine} rm --force --volumes "$n" >/dev/null 2>&1'
)


class Docker(ContainerLauncher):
    names = ("docker", "podman")
    verbs = ("run", "exec")
    error_pattern = r"(?m)^(docker: |Error(:| response from daemon)|Cannot connect to the Docker|OCI runtime)"

    @classmethod
    def head_of(cls, words: Argv) -> Argv | None:
        rest = grammar("docker").read(words[1:]).rest
        rest = rest[1:] if rest[:1] == ["container"] else rest
        return words[: len(words) - len(rest) + 1] if {*rest[:1]} & {*cls.verbs} else None

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self._runs = (self.head_of(words) or [])[-1] == "run"
        self.read("docker-run" if self._runs else "docker-exec", point)
        common = grammar("docker").read(words[1:])
        self.refuse(common.unknown)
        self._engine = [*frozen(words[:1]), *common.kept()]
        self._volumes = self.values("--volume") if self._runs else []
        remote = common.has("--host", "--context", "--connection", "--url", "--remote") or bool(
            re.match("tcp:|ssh:", self.env.get("DOCKER_HOST") or self.env.get("CONTAINER_HOST", ""))
        )
        self._tests = {each: test for each in self._volumes if not remote and (test := self._source_test(each))}
        inspect = [*self._engine, "image", "inspect", "--format", "{{json .Config}}", *frozen(self.target)]
        asks = self._runs and not self.options.has("--rootfs") and not self.unprobeable_reason
        launcher_env = self.survey(point, [*[inspect] * asks, *self._tests.values()], self.values("--env-file"))
        self._outputs = launcher_env.outputs if launcher_env else {}
        self.container = self._described(launcher_env.texts if launcher_env else {})
        if not self._runs:
            self.probe_only_errors = [_NOT_STARTED] * any(
                isinstance(launcher, ShellTextLauncher) for launcher, _ in point.path
            )
            self.start()
            return
        self.probe_only_errors = [_NOT_PULLED] * (self.value("--pull") is None)
        self._start_image(self._outputs.get(" ".join(inspect)))

    def _source_test(self, volume: str) -> Argv | None:
        """Docker makes a directory or volume that is missing, and Podman a volume."""
        source, colon, _ = volume.partition(":")
        if colon and not source.startswith(("/", ".")):
            return [*self._engine, "volume", "inspect", source]
        return ["test", "-e", source] if colon and name_of(self.words[0]) == "docker" else None

    def _described(self, files: dict[str, str]) -> Container:
        lines = [line.lstrip() for text in files.values() for line in text.splitlines()]
        entries = [line for line in lines if re.match(r"\w+(=|$)", line)]
        settings, passes = self.flagged()
        settings = dict(each.split("=", 1) for each in entries if "=" in each) | settings
        passes += tuple(each for each in entries if "=" not in each)
        # Podman takes `NCCL_*` for all such variables.
        passes += tuple(
            name for each in passes if each.endswith("*") for name in self.env if name.startswith(each[:-1])
        )
        workdir = self.value("--workdir")
        if not self._runs:
            return Container(None, (), settings, passes, "none", (), workdir, None)
        mounts = [*map(bind_of, self._volumes), *filter(None, map(mount_of, self.values("--mount")))]
        devices = " ".join([*self.values("--device"), *self.values("--runtime")])
        gpus = self.options.has("--gpus") or "nvidia" in devices or "/dev/kfd" in devices
        inherits: Literal["all", "none"] = "all" if self.value("--env-host") else "none"
        return Container(next(iter(self.target), None), tuple(mounts), settings, passes, inherits, (), workdir, gpus)

    def _start_image(self, inspected: str | None) -> None:
        config = json.loads(inspected) if inspected and inspected.startswith("{") else {}
        if (chosen := self.value("--entrypoint")) is not None:
            self.start(_words_of(chosen))
            return
        if inspected is None and self.value("--pull"):
            self.omissions = [Omission("the entrypoint of an image that it has just pulled", ANYTHING)]
        self.start(config.get("Entrypoint") or (), config.get("Cmd") or ())
        if not self.inner and inspected is None and self.target:
            self.close(f"the image is not there to say what it runs, and {_NOT_PULLED[1]}")
            self.inner = [self.target]

    def probe(self, branch: int, inner: Argv) -> Argv:
        if not self._runs:
            return [*self._engine, "exec", *self.kept(), *self.target, *inner]
        pod = [each for each in self.values("--pod") if not each.startswith("new:")]
        own = ["--rm", "--no-healthcheck", "--log-driver=none", "--stop-timeout=0", *(f"--pod={each}" for each in pod)]
        own += [f"--pull={self.value('--pull') or 'never'}", *self._harmless_volumes()]
        # A container's random name would make it another host in each round.
        named = pod or self.options.has("--hostname", "--uts") or any(":" in n for n in self.values("--network"))
        hostname = "" if named else '--hostname "$(uname -n)"'
        text = _GUARDED.format(engine=shlex.join(self._engine), hostname=hostname)
        return ["/bin/sh", "-c", text, "sh", *self.kept(), *own, "--entrypoint", inner[0], *self.target, *inner[1:]]

    def _harmless_volumes(self) -> Iterator[str]:
        relabels = False
        for volume in self._volumes:
            source, target, modes = [*volume.split(":", 2), "", ""][:3]
            relabels |= bool(_RELABELS & {*modes.split(",")})
            if volume in self._tests and " ".join(self._tests[volume]) not in self._outputs:
                volume = target  # An anonymous volume, which goes with the container.
            elif _ALTERS & {*modes.split(",")}:
                left = ",".join(mode for mode in modes.split(",") if mode not in _ALTERS)
                volume = f"{source}:{target}:{left}".removesuffix(":")
            yield from ("--volume", volume)
        yield from ["--security-opt=label=disable"] * relabels

    def without_entry(self, command: Argv) -> Argv:
        return [*self.own(["--entrypoint", command[0]], self.options.all("--entrypoint")), *self.target, *command[1:]]

    def with_mount(self, directory: str | None, start: str | None) -> Argv | None:
        if directory and (not self._runs or ":" in directory):
            return None
        add = [
            *(["--volume", f"{directory}:{directory}"] if directory else ()),
            *(["--workdir", start] if start else ()),
        ]
        return self.respelled(add, self.options.all("--workdir") if start else ())

    def with_resource(self, what: Literal["gpus", "shared memory"]) -> Argv | None:
        if not self._runs or self.container is None:
            return None
        if what == "shared memory":
            return (
                None
                if self.value("--ipc") == "host"
                else self.respelled(["--shm-size=8g"], self.options.all("--shm-size"))
            )
        flag = ["--gpus", "all"] if name_of(self.words[0]) == "docker" else ["--device", "nvidia.com/gpu=all"]
        return None if self.container.gpus else self.respelled(flag)


def _words_of(entrypoint: str) -> Argv:
    """Podman also takes a JSON list."""
    try:
        words = json.loads(entrypoint)
    except ValueError:
        words = None
    return [str(word) for word in words] if isinstance(words, list) else [entrypoint] * bool(entrypoint)
