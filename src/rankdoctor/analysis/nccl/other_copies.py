"""Other copies of a plugin, or of a library that it lacks, and the fixes that make NCCL use them."""

from posixpath import basename, dirname

from rankdoctor.analysis.builds.choice import (
    BuildCandidate,
    Choice,
    Preference,
    choose_build,
    prefer_active_prefix,
    prefer_installed_with,
    prefer_users_search_path,
)
from rankdoctor.analysis.fixes import fix_search_paths
from rankdoctor.analysis.nccl.network import PROVIDERS, devices_of
from rankdoctor.analysis.nccl.plugins import Kind, Plugin, accepted_symbol, plugin_names
from rankdoctor.analysis.nccl.rank import NcclRank
from rankdoctor.analysis.variables.forwarding import shell_entries
from rankdoctor.data.nccl import nccl
from rankdoctor.model.nccl import FindPluginCopies, PluginCopy
from rankdoctor.model.report import Evidence, Fix


def copies_question(rank: NcclRank, kind: Kind) -> FindPluginCopies:
    """Return the question that finds other copies of the plugin, and of a library that it lacks."""
    plugin = rank.plugin(kind)
    named = [name for name in plugin.tried if name.endswith(".so") or ".so." in name]
    lacking = [plugin.file.fault.name] if plugin.state == "broken" and plugin.file.fault else []
    directories = (*shell_entries(rank.host, "LD_LIBRARY_PATH"), *nccl().files.directories)
    names = (basename(name) for name in (*named, *lacking) if name)
    return FindPluginCopies(rank.mapped, directories, tuple(dict.fromkeys(names)))


def suggest_copies(rank: NcclRank, kind: Kind) -> tuple[list[Evidence], list[Fix]]:
    """Return evidence of other copies on the host, and the fixes that use them.

    The host must have answered `copies_question`.
    """
    host, plugin = rank.host, rank.plugin(kind)
    copies = host.view.answer(copies_question(rank, kind)) or ()
    fault = plugin.file.fault
    if plugin.state == "broken" and fault and fault.kind != "unusable":
        dependencies = [each for each in copies if basename(each.path) == fault.name and each.path != fault.path]
        if dependencies:
            choice = _choose(rank, dependencies, fault.chain[-1] if fault.chain else None)
            if choice.chosen is None:
                return choice.evidence(host), choice.advice("put its directory first in LD_LIBRARY_PATH")
            seen = host.evidence(f"a copy of `{fault.name}` is in `{choice.chosen.directory}`")
            return [*choice.evidence(host), seen], _search_path_fixes(rank, choice.chosen.directory)
    usable = [each for each in copies if accepted_symbol(kind, each.symbols, rank.accepts)]
    # Another vendor's plugin is no substitute, so a copy must have one of the requested names.
    matching = [each for each in usable if _name_parts(each.path) in map(_name_parts, plugin.tried)]
    if not rank.value(f"NCCL_{kind.upper()}_PLUGIN") and devices_of(rank, *PROVIDERS):
        matching = [each for each in usable if "ofi" in each.path.lower()] or matching
    matching.sort(key=lambda each: (not each.on_path, basename(each.path) not in plugin.tried))
    if not matching:
        return [host.evidence(f"`{each.path}` would load, and be accepted") for each in usable[:1]], []
    choice = _choose(rank, matching, None)
    if choice.chosen is None:
        return choice.evidence(host), choice.advice(f"name it in NCCL_{kind.upper()}_PLUGIN")
    evidence = [*choice.evidence(host), host.evidence(f"`{choice.chosen.path}` would load, and be accepted")]
    # One directory may have the build under several names, and not every version of NCCL can open each of them.
    in_directory = [each for each in matching if dirname(each.path) == choice.chosen.directory]
    same_build = [each for each in in_directory if (each.build or each.path) == choice.chosen.build]
    return evidence, [
        fix for each in same_build[:2] for fix in _open_file_fixes(rank, kind, plugin, each.path, each.on_path)
    ]


def _choose(rank: NcclRank, copies: list[PluginCopy], needed_by: str | None) -> Choice:
    candidates = [BuildCandidate(each.path, each.build or each.path) for each in copies]
    on_path = {each.path for each in copies if each.on_path}
    preferences = [
        Preference("it is on the loader's path", lambda each: each.path in on_path),
        *prefer_users_search_path(rank.host, "LD_LIBRARY_PATH", candidates),
    ]
    if needed_by:
        preferences.append(prefer_installed_with(rank.host, needed_by))
    return choose_build(rank.host, candidates, [*preferences, prefer_active_prefix(rank.host)])


def _name_parts(name: str) -> frozenset[str]:
    """Return the words of a file's name, in no order.

    aws-ofi-nccl has named the same file `libnccl-ofi-tuner.so` and `libnccl-tuner-ofi.so`.
    """
    return frozenset(basename(name).partition(".so")[0].split("-"))


def _search_path_fixes(rank: NcclRank, directory: str) -> list[Fix]:
    return fix_search_paths(
        rank.host, f"put `{directory}` first in LD_LIBRARY_PATH", {"LD_LIBRARY_PATH": ((directory,), ())}
    )


def _open_file_fixes(rank: NcclRank, kind: Kind, plugin: Plugin, path: str, on_path: bool) -> list[Fix]:
    """Return the fixes that make this version of NCCL open this file."""
    variable, name = f"NCCL_{kind.upper()}_PLUGIN", basename(path)
    if name in plugin.tried:
        return _search_path_fixes(rank, dirname(path))

    def leads_to(value: str, target: str) -> bool:
        return any(target in names for names in plugin_names(kind, rank.version, value, rank.stem))

    short = name.removeprefix(f"lib{rank.stem}-{kind}-").removesuffix(".so")
    by_name = next((value for value in (short, name) if leads_to(value, name)), None)
    if by_name and on_path:
        values = {variable: by_name}
    elif leads_to(path, path):
        values = {variable: path}
    elif by_name:
        searched = ":".join(filter(None, (dirname(path), rank.host.view.env.get("LD_LIBRARY_PATH"))))
        values = {variable: by_name, "LD_LIBRARY_PATH": searched}
    else:
        return []
    return rank.setting_fixes(rank.settings.get(variable), f"have NCCL open `{path}`", values)
