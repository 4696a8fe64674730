"""The `JobContext` of a job file. Its findings point to a line, and not to a host."""

import glob
from collections.abc import Sequence
from posixpath import dirname

from msgspec.structs import replace

from rankdoctor.engine.context import JobContext, Shell
from rankdoctor.images.paths import is_cached, listing_file
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.jobfiles.model import Model
from rankdoctor.jobfiles.modelled_env import ModelledEnv
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Launcher, Program
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.launcher_env import Note
from rankdoctor.model.report import Evidence, Finding, Fix, Location
from rankdoctor.model.skipped import Thing
from rankdoctor.model.views import HostView, ProbeResult
from rankdoctor.text.traced import location
from rankdoctor.text.wording import listed
from rankdoctor.text.words import name_of

_PACKAGE_LISTS = ("/var/lib/dpkg", "/var/lib/rpm", "/usr/lib/sysimage/rpm", "/lib/apk")
_SHELLS = ("/bin/sh", "/bin/bash", "/usr/bin/env", "sh", "bash")


def _is_absent_from_image(modelled_env: ModelledEnv, name: str, commands: Sequence[Launcher | Program]) -> bool:
    """Tell whether a program that the job calls is nowhere in the image, and no mount could supply it."""
    is_called = any(name in each.words[:1] for each in commands) and name not in _SHELLS
    has_mounts = any(not each.in_memory and not each.texts and "ssh" not in each.target for each in modelled_env.mounts)
    return bool(is_called and not has_mounts and modelled_env.image and not modelled_env.image.files.named(name))


class FileContext(JobContext):
    model: Model

    def __init__(self, model: Model, probe_results: dict[Group, ProbeResult]) -> None:
        super().__init__(model.job, Shell("", "", {}), probe_results)
        self.model = model

    def place_finding(self, finding: Finding, group: Group, host: str, by_model: bool = False) -> Finding:
        """Attach a finding to a line of the job file, and lower an error to a warning if the file leaves doubt."""
        line, evidence = self.model.span_of(group), finding.evidence
        place = finding.location or self._location_of(finding.subject or "", group) or line.location
        if place.path != line.source.path:
            evidence += (line.evidence("launches it"),)
        image, fixes = self.model.modelled_env(group.path).image, finding.fixes
        if image and finding.category == "job-file" and finding.subject in group.program.words[:6]:
            # On a live host only the likely places are searched, but every file of an image is known.
            word = next(each for each in group.program.words if each == finding.subject)
            copies = [each for each in image.files.named(name_of(word)) if each != word and image.files.isfile(each)]
            if copies and "/" in word:
                evidence += (Evidence(f"the image has {listed(copies, 3)}"),)
            fixes = (*(Fix(f"name `{each}`", edits=replaced(word, each)) for each in copies[:1]), *fixes)
        severity = finding.severity
        if severity == "error" and any(
            branch in launcher.optional for launcher, branch in group.each(ShellTextLauncher)
        ):
            severity = "warning"
            evidence += (Evidence("the shell may not reach this line, or continues if it fails"),)
        elif severity == "error" and (
            launcher := next((launcher for launcher in group.launchers if launcher.unknown), None)
        ):
            severity = "warning"
            evidence += (Evidence(f"what `{launcher.unknown[0]}` does to {launcher.label} is not known"),)
        elif severity == "error" and (listing := self._stale_cache_source(group, finding)):
            severity = "warning"
            why = "NVIDIA's container toolkit runs `ldconfig` as a container starts, where a cluster uses it"
            evidence += (Evidence(f"the image's `{listing}` lists a directory that has the library, and {why}"),)
        return replace(
            finding,
            severity=severity,
            confidence="likely" if finding.confidence == "confirmed" else finding.confidence,
            launch=group.launch,
            hosts=(),
            ranks=(),
            location=place,
            evidence=evidence,
            fixes=fixes,
        )

    def why_may_exist(
        self, group: Group, thing: Thing, name: str, at: HostView | Note | None = None, paths: Sequence[str] = ()
    ) -> str | None:
        modelled_env = self.model.modelled_env(group.path)
        if name_of(name) in ("srun", "sbatch", "salloc") and not modelled_env.role:
            return "the cluster provides it, so it need not be in the image"
        if thing == "variable" and group.numbering is None and modelled_env.env.open:
            return "whatever starts this file may set it"
        if thing in ("file", "directory"):
            is_default = name in group.program.words[:1] and location(group.program.words[0]) is None
            is_shell = name in _SHELLS and modelled_env.image and not modelled_env.image.configured
            if (
                (is_default or is_shell)
                and modelled_env.image
                and not any(map(modelled_env.image.files.exists, _PACKAGE_LISTS))
            ):
                return "nearly every system has it, and the image may be only part of a system"
            if not name.startswith("/") and not modelled_env.cwd.startswith("/"):
                return "the working directory is not known"
            if modelled_env.image is None or modelled_env.is_supplied(
                name if name.startswith("/") else f"{modelled_env.cwd}/{name}"
            ):
                return "it would be outside the image"
        if thing == "software":
            has_python = any(each.view.facts.python for each in self.hosts if each.group is group)
            search_paths = ["PATH", "LD_LIBRARY_PATH"]
            if has_python:
                search_paths.append("PYTHONPATH")
            values = (modelled_env.env.values.get(each, "") for each in search_paths)
            mounted = (
                entry
                for value in values
                for entry in value.split(":")
                for mount in modelled_env.mounts
                if f"{entry}/".startswith(mount.target.rstrip("/") + "/")
            )
            if entry := next(mounted, None):
                return f"`{entry}` is searched, and is in a mount"
            if modelled_env.env.open and (
                not modelled_env.image or not modelled_env.image.configured or modelled_env.role
            ):
                if modelled_env.role and _is_absent_from_image(
                    modelled_env, name, [group.program, *group.launchers[1:]]
                ):
                    return super().why_may_exist(group, thing, name, at, paths)
                return "the ranks may have variables that the files do not show"
        return super().why_may_exist(group, thing, name, at, paths)

    def _stale_cache_source(self, group: Group, finding: Finding) -> str | None:
        """Return the `ld.so.conf` file that lists a missing library's directory, or None.

        This applies only to a container with GPUs, where the cache may be rebuilt at start-up.
        """
        modelled_env = self.model.modelled_env(group.path)
        if finding.category != "library-missing" or not modelled_env.image or not finding.subject:
            return None
        has_gpus = any(launcher.container and launcher.container.gpus for launcher in group.launchers) or (
            modelled_env.role and modelled_env.role.gpus != 0
        )
        if not has_gpus and modelled_env.image.env.get("NVIDIA_VISIBLE_DEVICES", "") in ("", "void"):
            return None
        files = modelled_env.image.files
        names = (finding.subject, *files.names(f"{glob.escape(finding.subject)}.*"))
        paths = (path for name in names for path in files.named(name) if files.isfile(path))
        directories = (dirname(path) for path in paths if not is_cached(modelled_env.image, dirname(path)))
        return next(filter(None, (listing_file(modelled_env.image, each) for each in directories)), None)

    def _location_of(self, subject: str, group: Group) -> Location | None:
        """Return where the job file sets the variable, or writes the word, that is named `subject`."""
        words = [*self.model.modelled_env(group.path).env.values, *group.program.words]
        return next(filter(None, (location(each) for each in words if each == subject)), None)
