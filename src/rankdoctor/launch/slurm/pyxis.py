"""Pyxis, the plugin by which `srun --container-image` starts each task in an enroot container."""

import re
from collections.abc import Mapping

from rankdoctor.launch.container import Container, bind_of
from rankdoctor.launch.grammar import Options, grammar
from rankdoctor.launch.launcher import ANYTHING, Omission
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.words import Argv

COMPLAINS = r"error: pyxis: |unrecognized option '--(no-)?container-"
_LOCALE = ("LANG", "LANGUAGE", "LC_ALL")
_SWITCHES = ("mount-home", "remap-root")


class Pyxis:
    """The container of one component of an `srun`."""

    def __init__(self, options: Options, env: Mapping[str, str]) -> None:
        self._options, self._env = options, env
        self.image, self.name = self._value("image"), self._value("name")
        self._mounts, self._passes = self._listed("mounts"), self._listed("env")
        keeps_out = tuple(name for name in _LOCALE if name not in self._passes)
        mounts, workdir = tuple(map(bind_of, self._mounts)), self._value("workdir")
        self.container = Container(
            self.image, mounts, {}, (*self._passes,), "unless-image-sets", keeps_out, workdir, None
        )

    def __bool__(self) -> bool:
        return bool(self.image or self.name)

    def _values(self, option: str) -> Argv:
        return grammar("srun").values(self._options, self._env, f"--container-{option}")

    def _value(self, option: str) -> str | None:
        return next(reversed(self._values(option)), None)

    def _listed(self, option: str) -> Argv:
        """A twin counts only where there is no flag."""
        given = self._values(option)[-len(self._options.all(f"--container-{option}")) :]
        return [each for value in given for each in (value.split(",") if "," in value else [value]) if each]

    @property
    def obstacle(self) -> str | None:
        """Why a check does not start this container."""
        if any(UNKNOWN in word for word in self.flags()):
            return "one of its options comes from a substitution that was not run"
        if self.image and not self.image.startswith((".", "/")):
            return "a check pulls no image: make a file of it with `enroot import`, and give that file's path"
        return None

    def omissions(self, in_script: bool) -> list[Omission]:
        omitted = [Omission("the image's entrypoint", ANYTHING)] * bool(self._value("entrypoint"))
        if self.name and (self.image or in_script):
            omitted.append(Omission(f"what other steps do to the container `{self.name}`", ANYTHING[:3]))
        return omitted

    def flags(self) -> Argv:
        """For the probe's launch. With a name, the container would outlive it; without an image, it is there."""
        named = {"image": self.image} if self.image else {"name": self.name}
        named |= {"mounts": ",".join(self._mounts), "env": ",".join(self._passes), "workdir": self.container.workdir}
        named["unshare"] = self._value("unshare")
        flags = [f"--container-{option}={value}" for option, value in named.items() if value]
        for name in _SWITCHES:
            yes, no = f"--container-{name}", f"--no-container-{name}"
            twin = self._env.get(f"PYXIS_CONTAINER_{name.upper().replace('-', '_')}")
            said = [yes if self._value(name) else no] * bool(twin) + [g.option.name for g in self._options.all(yes, no)]
            flags += said[-1:]
        writable = self.image and self._value("writable") and not self._value("readonly")
        flags += ["--container-writable"] if writable else ["--container-readonly"] * bool(self._value("readonly"))
        return [*flags, "--no-container-entrypoint"]

    def drop_reason(self, name: str) -> str | None:
        if name in self._passes:
            return None
        return "uses Pyxis, which " + ("removes it" if name in _LOCALE else "lets the image's own value win")

    def with_forwarded(self, names: Argv) -> dict[str, str]:
        """The options that hand these variables in."""
        return {"--container-env": ",".join([*self._passes, *names])}

    def with_mount(self, directory: str | None, start: str | None) -> dict[str, str]:
        """The options that mount a directory and start in one; none for a name that they cannot hold."""
        if directory and re.search("[:,]", directory):
            return {}
        mounts = {"--container-mounts": ",".join([*self._mounts, f"{directory}:{directory}"])} if directory else {}
        return mounts | ({"--container-workdir": start} if start else {})
