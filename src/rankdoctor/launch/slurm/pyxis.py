"""Pyxis, the plugin by which `srun --container-image` starts each task in an enroot container."""

import re
from collections.abc import Mapping

from rankdoctor.launch.container import Container, bind_of
from rankdoctor.launch.grammar import Options, grammar
from rankdoctor.launch.launcher import ANYTHING, Omission
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.words import Argv

ERROR_PATTERN = r"error: pyxis: |unrecognized option '--(no-)?container-"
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
        """Return the entries of a list option. Its variable is used only if the option is not given."""
        given = self._values(option)[-len(self._options.all(f"--container-{option}")) :]
        return [each for value in given for each in (value.split(",") if "," in value else [value]) if each]

    @property
    def obstacle(self) -> str | None:
        """Return why a check does not start this container, or None if it does."""
        if any(UNKNOWN in word for word in self.flags()):
            return "one of its options comes from a substitution that was not run"
        if self.image and not self.image.startswith((".", "/")):
            return "a check pulls no image: make a file of it with `enroot import`, and give that file's path"
        return None

    def omissions(self, in_script: bool) -> list[Omission]:
        omitted = []
        if self._value("entrypoint"):
            omitted.append(Omission("the image's entrypoint", ANYTHING))
        if self.name and (self.image or in_script):
            omitted.append(Omission(f"what other steps do to the container `{self.name}`", ANYTHING[:3]))
        return omitted

    def flags(self) -> Argv:
        """Return the container's options for the probe's launch.

        A named container would outlive the probe, so the name is kept only where there is no image, and the container
        must already exist.
        """
        named = {"image": self.image} if self.image else {"name": self.name}
        named |= {"mounts": ",".join(self._mounts), "env": ",".join(self._passes), "workdir": self.container.workdir}
        named["unshare"] = self._value("unshare")
        flags = [f"--container-{option}={value}" for option, value in named.items() if value]
        for name in _SWITCHES:
            yes, no = f"--container-{name}", f"--no-container-{name}"
            if given := self._options.all(yes, no):
                flags.append(given[-1].option.name)
            elif self._env.get(f"PYXIS_CONTAINER_{name.upper().replace('-', '_')}"):
                flags.append(yes if self._value(name) else no)
        if self._value("readonly"):
            flags.append("--container-readonly")
        elif self.image and self._value("writable"):
            flags.append("--container-writable")
        return [*flags, "--no-container-entrypoint"]

    def drop_reason(self, name: str) -> str | None:
        if name in self._passes:
            return None
        return "uses Pyxis, which " + ("removes it" if name in _LOCALE else "lets the image's own value win")

    def forwarding_options(self, names: Argv) -> dict[str, str]:
        """Return the options that forward these variables into the container."""
        return {"--container-env": ",".join([*self._passes, *names])}

    def mount_options(self, directory: str | None, start: str | None) -> dict[str, str]:
        """Return the options that mount `directory` and start in `start`, or none if Pyxis cannot express the path."""
        if directory and re.search("[:,]", directory):
            return {}
        mounts = {"--container-mounts": ",".join([*self._mounts, f"{directory}:{directory}"])} if directory else {}
        return mounts | ({"--container-workdir": start} if start else {})
