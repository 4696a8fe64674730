"""Apptainer and Singularity, with `exec` or `run`. The probe's launch is always an `exec`."""

import re
import shlex
from typing import Literal

from rankdoctor.launch.container import Container, bind_of, mount_of
from rankdoctor.launch.containers.base import ContainerLauncher
from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.launcher import LaunchPoint, run_with_env
from rankdoctor.text.words import Argv, frozen, name_of

_CLEAN_ENV_FLAGS = ("--cleanenv", "--containall", "--compat")
_FROM_IMAGE = ("PATH", "LD_LIBRARY_PATH")
_FETCHED = re.compile(r"(docker|library|oras|shub|https?|ipfs)://|(docker-daemon|docker-archive|oci|oci-archive):")
_SETTING = re.compile(r"(?:APPTAINER|SINGULARITY)ENV_(?!(?:PRE|AP)PEND_PATH$)(\w+)")
_FROM_OCI = re.compile(r"^OCI_ENTRYPOINT=(.*)\nOCI_CMD=(.*)$", re.M)


class Apptainer(ContainerLauncher):
    names = ("apptainer", "singularity")
    verbs = ("exec", "run")
    global_options = "apptainer"
    error_pattern = r"(?m)^(FATAL: +|ERROR +: |Error for command)"
    forwards_by_name = False

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read("apptainer-exec", point)
        self._global_options = grammar("apptainer").read(words[1:])
        self.note_unknown(self._global_options.unknown)
        image = next(iter(self.target), None)
        if image and _FETCHED.match(image):
            self.mark_unprobeable(
                f"a check does not pull or convert images: save it as a file with `{name_of(words[0])} pull`"
            )
        self.inspect_host(point)
        binds = [each for value in self.values("--bind") for each in _split_binds(value)]
        lines = [line for value in self.values("--mount") for line in value.splitlines()]
        settings = {found[1]: value for name, value in self.env.items() if (found := _SETTING.fullmatch(name))}
        for value in self.values("--env"):
            entries = [value] if value.count("=") == 1 else re.findall(r'"[^"]*"|[^,]+', value)
            settings |= dict(each.strip('"').split("=", 1) for each in entries if "=" in each)
        self._clean_env_flag = next((name for name in _CLEAN_ENV_FLAGS if self.value(name)), None)
        self.container = Container(
            image=None if image and image.startswith("instance://") else image,
            mounts=(*map(bind_of, binds), *filter(None, map(mount_of, lines))),
            settings=settings,
            passes=(),
            inherits="none" if self._clean_env_flag else "unless-image-sets",
            keeps_out=_FROM_IMAGE,
            workdir=self.value("--pwd"),
            gpus=any(map(self.value, ("--nv", "--nvccli", "--rocm"))),
        )
        self.set_command(*self._read_runscript(point) if self.head[-1] == "run" else ())

    def _read_runscript(self, point: LaunchPoint) -> tuple[Argv, Argv]:
        """Return the entrypoint that `run` puts in front of the arguments, and the default arguments."""
        app = self.value("--app")
        path = f"/scif/apps/{app}/scif/runscript" if app else "/.singularity.d/runscript"
        text = self.read_inside(point, path).get(path)
        if text is None:
            return [], [path]
        if found := _FROM_OCI.search(text):
            try:
                # Each is one shell word, which holds a quoted list.
                entry, default = (shlex.split(" ".join(shlex.split(each))) for each in found.groups())
            except ValueError:
                return [path], []
            return entry, default
        return [path], []

    def probe(self, branch: int, inner: Argv) -> Argv:
        layers = [each for value in self.values("--overlay") for each in value.split(",")]
        read_only = [f"--overlay={each.removesuffix(':ro').removesuffix(':rw')}:ro" for each in layers]
        words = [
            *frozen(self.words[:1]),
            *self._global_options.kept(),
            "exec",
            *self.kept(),
            *read_only,
            *self.target,
            *inner,
        ]
        return run_with_env(self.table.harmful_twins(self.env), words)

    def without_entrypoint(self, command: Argv) -> Argv:
        return [*self.head[:-1], "exec", *self.options.own, *self.target, *command]

    def drop_reason(self, name: str) -> str | None:
        if name in self.sets:
            return None
        if self._clean_env_flag:
            return f"is given `{self._clean_env_flag}`, and starts with the image's environment alone"
        return f"gives a container the image's {name}" if name in _FROM_IMAGE else "lets the image's own value win"

    def env_flag(self, name: str, value: str) -> Argv | None:
        """Return None for a value that Apptainer would mangle. It reads shell text, and a list if there is a second
        `=`.
        """
        plain = not re.search(r'[$`"\\]', value) and not ("=" in value and "," in value)
        return super().env_flag(name, value) if plain else None

    def with_rank_variables(self, names: set[str]) -> list[Argv]:
        """Return the command without `--cleanenv`, since no option forwards each rank's own value."""
        cleaning = self.options.all("--cleanenv", "--containall")
        if not cleaning:
            return []
        keep = ["--contain", "--ipc", "--pid"] if self.options.has("--containall") else []
        return [self.with_options(keep, cleaning)]

    def with_mount(self, directory: str | None, start: str | None) -> Argv | None:
        if directory and (re.search("[:,]", directory) or (self.container and not self.container.image)):
            return None
        add = ["--bind", directory] if directory else []
        if start:
            add += ["--pwd", start]
        return self.with_options(add, self.options.all("--pwd") if start else ())

    def with_resource(self, what: Literal["gpus", "shared memory"]) -> Argv | None:
        return self.with_options(["--nv"]) if what == "gpus" and self.container and not self.container.gpus else None

    def with_amd_devices(self) -> Argv | None:
        return None if self.value("--rocm") else self.with_options(["--rocm"])


def _split_binds(binds: str) -> Argv:
    return [each for each in binds.split(",") if each] if "," in binds else [binds]
