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
# The engine's daemon owns the container, so killing the client does not stop it. The second half of the pipe runs in
# its own session, so it survives the first half, and removes the container unless it reads the exit status 0.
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
    def find_head(cls, words: Argv) -> Argv | None:
        rest = grammar("docker").read(words[1:]).rest
        rest = rest[1:] if rest[:1] == ["container"] else rest
        return words[: len(words) - len(rest) + 1] if {*rest[:1]} & {*cls.verbs} else None

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self._is_run = (self.find_head(words) or [])[-1] == "run"
        self.read("docker-run" if self._is_run else "docker-exec", point)
        common = grammar("docker").read(words[1:])
        self.note_unknown(common.unknown)
        self._engine = [*frozen(words[:1]), *common.kept()]
        self._volumes = self.values("--volume") if self._is_run else []
        remote = common.has("--host", "--context", "--connection", "--url", "--remote") or bool(
            re.match("tcp:|ssh:", self.env.get("DOCKER_HOST") or self.env.get("CONTAINER_HOST", ""))
        )
        self._tests = {each: test for each in self._volumes if not remote and (test := self._source_test(each))}
        inspect = [*self._engine, "image", "inspect", "--format", "{{json .Config}}", *frozen(self.target)]
        queries = list(self._tests.values())
        if self._is_run and not self.options.has("--rootfs") and not self.unprobeable_reason:
            queries.insert(0, inspect)
        launcher_env = self.inspect_host(point, queries, self.values("--env-file"))
        self._outputs = launcher_env.outputs if launcher_env else {}
        self.container = self._describe_container(launcher_env.texts if launcher_env else {})
        if not self._is_run:
            if any(isinstance(launcher, ShellTextLauncher) for launcher, _ in point.path):
                self.probe_only_errors = [_NOT_STARTED]
            self.set_command()
            return
        if self.value("--pull") is None:
            self.probe_only_errors = [_NOT_PULLED]
        self._set_image_command(self._outputs.get(" ".join(inspect)))

    def _source_test(self, volume: str) -> Argv | None:
        """Return a query that tests whether a volume's source exists, if the engine would otherwise create it.

        Docker creates a missing directory or named volume. Podman creates only a named volume.
        """
        source, colon, _ = volume.partition(":")
        if colon and not source.startswith(("/", ".")):
            return [*self._engine, "volume", "inspect", source]
        return ["test", "-e", source] if colon and name_of(self.words[0]) == "docker" else None

    def _describe_container(self, files: dict[str, str]) -> Container:
        """Describe the container from the options and from `files`, the texts of the `--env-file` files."""
        lines = [line.lstrip() for text in files.values() for line in text.splitlines()]
        entries = [line for line in lines if re.match(r"\w+(=|$)", line)]
        settings, passes = self.env_options()
        settings = dict(each.split("=", 1) for each in entries if "=" in each) | settings
        passes += tuple(each for each in entries if "=" not in each)
        # Podman expands `NCCL_*` to all the variables that start so.
        passes += tuple(
            name for each in passes if each.endswith("*") for name in self.env if name.startswith(each[:-1])
        )
        workdir = self.value("--workdir")
        if not self._is_run:
            return Container(None, (), settings, passes, "none", (), workdir, None)
        mounts = [*map(bind_of, self._volumes), *filter(None, map(mount_of, self.values("--mount")))]
        devices = " ".join([*self.values("--device"), *self.values("--runtime")])
        gpus = self.options.has("--gpus") or "nvidia" in devices or "/dev/kfd" in devices
        inherits: Literal["all", "none"] = "all" if self.value("--env-host") else "none"
        return Container(next(iter(self.target), None), tuple(mounts), settings, passes, inherits, (), workdir, gpus)

    def _set_image_command(self, inspected: str | None) -> None:
        """Set `inner` from `--entrypoint`, or else from the output of `image inspect`."""
        config = json.loads(inspected) if inspected and inspected.startswith("{") else {}
        if (chosen := self.value("--entrypoint")) is not None:
            self.set_command(_entrypoint_words(chosen))
            return
        if inspected is None and self.value("--pull"):
            self.omissions = [Omission("the entrypoint of an image that it has just pulled", ANYTHING)]
        self.set_command(config.get("Entrypoint") or (), config.get("Cmd") or ())
        if not self.inner and inspected is None and self.target:
            self.mark_unprobeable(f"the image is missing, so its default command is not known, and {_NOT_PULLED[1]}")
            self.inner = [self.target]

    def probe(self, branch: int, inner: Argv) -> Argv:
        if not self._is_run:
            return [*self._engine, "exec", *self.kept(), *self.target, *inner]
        pod = [each for each in self.values("--pod") if not each.startswith("new:")]
        own = ["--rm", "--no-healthcheck", "--log-driver=none", "--stop-timeout=0", *(f"--pod={each}" for each in pod)]
        own += [f"--pull={self.value('--pull') or 'never'}", *self._harmless_volumes()]
        # A container's random name would make it look like a different host in each round.
        named = pod or self.options.has("--hostname", "--uts") or any(":" in n for n in self.values("--network"))
        hostname = "" if named else '--hostname "$(uname -n)"'
        text = _GUARDED.format(engine=shlex.join(self._engine), hostname=hostname)
        return ["/bin/sh", "-c", text, "sh", *self.kept(), *own, "--entrypoint", inner[0], *self.target, *inner[1:]]

    def _harmless_volumes(self) -> Iterator[str]:
        """Yield the `--volume` options for the probe's launch, changed so that they create and alter nothing."""
        relabels = False
        for volume in self._volumes:
            source, target, modes = [*volume.split(":", 2), "", ""][:3]
            relabels |= bool(_RELABELS & {*modes.split(",")})
            if volume in self._tests and " ".join(self._tests[volume]) not in self._outputs:
                volume = target  # An anonymous volume, which is removed with the container.
            elif _ALTERS & {*modes.split(",")}:
                left = ",".join(mode for mode in modes.split(",") if mode not in _ALTERS)
                volume = f"{source}:{target}:{left}".removesuffix(":")
            yield from ("--volume", volume)
        if relabels:
            yield "--security-opt=label=disable"

    def without_entrypoint(self, command: Argv) -> Argv:
        return [
            *self.own_words(["--entrypoint", command[0]], self.options.all("--entrypoint")),
            *self.target,
            *command[1:],
        ]

    def with_mount(self, directory: str | None, start: str | None) -> Argv | None:
        if directory and (not self._is_run or ":" in directory):
            return None
        add = ["--volume", f"{directory}:{directory}"] if directory else []
        if start:
            add += ["--workdir", start]
        return self.with_options(add, self.options.all("--workdir") if start else ())

    def with_resource(self, what: Literal["gpus", "shared memory"]) -> Argv | None:
        if not self._is_run or self.container is None:
            return None
        if what == "shared memory":
            if self.value("--ipc") == "host":
                return None
            return self.with_options(["--shm-size=8g"], self.options.all("--shm-size"))
        flag = ["--gpus", "all"] if name_of(self.words[0]) == "docker" else ["--device", "nvidia.com/gpu=all"]
        return None if self.container.gpus else self.with_options(flag)

    def with_amd_devices(self) -> Argv | None:
        given = " ".join(self.values("--device"))
        missing = [word for path in ("/dev/kfd", "/dev/dri") if path not in given for word in ("--device", path)]
        return self.with_options(missing) if self._is_run and missing else None


def _entrypoint_words(entrypoint: str) -> Argv:
    """Return the words of an `--entrypoint` value, which Podman also takes as a JSON list."""
    try:
        words = json.loads(entrypoint)
    except ValueError:
        words = None
    if isinstance(words, list):
        return [str(word) for word in words]
    return [entrypoint] if entrypoint else []
