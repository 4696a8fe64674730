"""The names under which a version of NCCL looks for its plugins, and how that search ends."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from rankdoctor.data.nccl import nccl
from rankdoctor.model.nccl import Opened, Version

Kind = Literal["net", "tuner"]
_MAX_PLUGINS = 14
_UNOPENED = ("absent", "broken")


def plugin_form(kind: Kind, version: Version) -> str:
    """Return the scheme by which this version turns the variable into file names (see data/nccl.toml)."""
    schemes = nccl().naming.net if kind == "net" else nccl().naming.tuner
    return next((scheme.form for scheme in reversed(schemes) if version >= scheme.since), schemes[0].form)


def plugin_names(kind: Kind, version: Version, value: str | None, stem: str = "nccl") -> list[list[str]]:
    """Return the names that NCCL passes to `dlopen`, in order, for each plugin that the variable requests."""
    since, form, default = nccl().since, plugin_form(kind, version), f"lib{stem}-{kind}.so"
    if form == "absent" or ((value or "").lower() == "none" and version >= since.plugin_none):
        return []
    if kind == "net" and value is not None and version >= since.plugin_list:
        entries = [entry for entry in value.split(",") if entry][:_MAX_PLUGINS]
    elif form == "fixed" or not value:
        return [] if form == "value" else [[default]]
    else:
        entries = [value]
    return [_candidate_names(form, entry, f"lib{stem}-{kind}-{entry}.so") for entry in entries]


def _candidate_names(form: str, value: str, suffixed: str) -> list[str]:
    is_library = value.startswith("lib") and value.endswith(".so")
    if form == "value" or (form == "either" and is_library):
        return [value]
    if form in ("suffix", "either"):
        return [suffixed]
    return [value] if form == "both-if-short" and (is_library or "/" in value) else [value, suffixed]


class Plugin(NamedTuple):
    """The result of NCCL's search for a plugin."""

    state: Literal["off", "absent", "broken", "rejected", "accepted", "unknown"]
    tried: tuple[str, ...] = ()
    file: Opened = Opened()
    """This is the file that decides the state."""
    symbol: str | None = None


def symbols_of(kind: Kind, symbols: Sequence[str]) -> list[str]:
    """Return the plugin symbols of this kind, highest version first."""
    own = {symbol for symbol in symbols if symbol.startswith(f"nccl{kind.title()}Plugin_v")}
    return sorted(own, key=lambda symbol: -int(symbol.rpartition("v")[2]))


def accepted_symbol(kind: Kind, offered: Sequence[str], accepts: Sequence[str] | None) -> str | None:
    """Return the symbol that NCCL uses, or None.

    If `accepts` is None, as for an NCCL that was not seen, any symbol is accepted.
    """
    return next((each for each in symbols_of(kind, offered) if accepts is None or each in accepts), None)


def choose_plugin(
    kind: Kind,
    version: Version,
    value: str | None,
    accepts: Sequence[str] | None,
    opened: Mapping[str, Opened],
    stem: str = "nccl",
) -> Plugin:
    """Return the result of NCCL's search for this plugin.

    `opened` gives the result of `dlopen` for each name. If the value is a list, the first accepted entry is returned.
    """
    return _search(kind, version, plugin_names(kind, version, value, stem), accepts, opened)


def tuner_in_net(
    version: Version, net: str | None, tuner: str | None, accepts: Sequence[str] | None, opened: Mapping[str, Opened]
) -> Plugin | None:
    """Return the tuner that NCCL takes from the net plugin's file when it can open no tuner file, or None."""
    since = nccl().since
    if version < since.tuner_in_net or choose_plugin("tuner", version, tuner, accepts, opened).state not in _UNOPENED:
        return None
    if version >= since.eager_tuner:
        # These versions do not open the file again. They reuse the net plugin that is already open.
        kept = choose_plugin("net", version, net, accepts, opened)
        symbol = accepted_symbol("tuner", kept.file.symbols, accepts) if kept.symbol else None
        return kept._replace(symbol=symbol) if symbol else None
    found = _search("tuner", version, plugin_names("net", version, net), accepts, opened)
    return found if found.symbol else None


def _search(
    kind: Kind, version: Version, groups: list[list[str]], accepts: Sequence[str] | None, opened: Mapping[str, Opened]
) -> Plugin:
    since = nccl().since
    tried = tuple(name for names in groups for name in names)
    lazy = kind == "tuner" and version < since.eager_tuner
    failures = []
    for names in groups:
        for name in names:
            if version >= since.static_plugin and "STATIC_PLUGIN".startswith(name.upper()):
                return Plugin("unknown", tried, Opened(unknown=f"`{name}` means a plugin inside the program itself"))
            file = opened.get(name, Opened(unknown=f"`{name}` was not looked for"))
            if file.unknown:
                return Plugin("unknown", tried, file)
            if file.fault and not (lazy and file.lazily):
                failures.append(Plugin("broken" if file.path else "absent", tried, file))
            elif symbol := accepted_symbol(kind, file.symbols, accepts):
                return Plugin("accepted", tried, file, symbol)
            else:
                failures.append(Plugin("rejected", tried, file))
                break
    return min(failures, key=lambda each: ("rejected", "broken", "absent").index(each.state), default=Plugin("off"))
