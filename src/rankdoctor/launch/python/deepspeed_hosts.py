"""Which hosts and devices `deepspeed` uses, and which variables it forwards to other hosts."""

import re
import shlex
from collections.abc import Iterable

from rankdoctor.launch.grammar import Options
from rankdoctor.launch.python.stand_in import is_name
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.probe.secrets import MASK, is_secret
from rankdoctor.text.counts import parse_count

Slots = dict[str, list[int]]
"""The devices on each host, in the order of their ranks."""

MOST_SLOTS = 4096
_PLAIN_EXPANSIONS = re.compile(r"(?:[^$`\\\"]|\$[A-Za-z_]|\$\{\w+(?::?[-+][\w/:.$]*)?\})*")


class Refused(Exception):
    """The real launcher would raise an error; the text says why."""


def read_hostfile(text: str) -> Slots:
    pool: Slots = {}
    for line in map(str.strip, text.splitlines()):
        if not line or line.startswith("#"):
            continue
        match = re.match(r"(\S+)\s+slots=(\d{1,18})", line)
        if match is None:
            raise Refused(f"its hostfile has the line `{line}`, which is not of the form `HOST slots=N`")
        if match[1] in pool:
            raise Refused(f"its hostfile names `{match[1]}` twice")
        pool[match[1]] = slots(int(match[2]))
    if not pool:
        raise Refused("its hostfile names no host")
    return pool


def slots(count: int) -> list[int]:
    return list(range(min(count, MOST_SLOTS)))


def choose(pool: Slots, options: Options, visible: str = "") -> Slots:
    """Apply the options that narrow the pool. `visible` is CUDA_VISIBLE_DEVICES, where it applies."""
    include, exclude = options.value("--include"), options.value("--exclude")
    nodes, gpus = parse_count(options.value("--num_nodes")), parse_count(options.value("--num_gpus"))
    if include and exclude:
        raise Refused("it is given both `--include` and `--exclude`")
    if (include or exclude) and (nodes is not None or gpus is not None):
        raise Refused("`--num_nodes` and `--num_gpus` do not go with `--include` or `--exclude`")
    if visible and not (include or exclude or gpus):
        devices = [parse_count(device.strip()) for device in visible.split(",")]
        return {"localhost": slots(len(devices)) if None in devices else sorted({d or 0 for d in devices})}
    named = _read_filter(include or exclude, pool) if include or exclude else {}
    if include:
        pool = {host: named[host] or pool[host] for host in pool if host in named}
    elif exclude:
        gone = {host: devices or pool[host] for host, devices in named.items()}
        pool = {host: [slot for slot in pool[host] if slot not in gone.get(host, ())] for host in pool}
    if named:
        pool = {host: devices for host, devices in pool.items() if devices}
    if not pool:
        raise Refused("every device is excluded")
    return {host: slots(gpus) if gpus else pool[host] for host in list(pool)[: nodes or None]}


def require_slots(pool: Slots, options: Options) -> None:
    """Raise `Refused` if an option names a device that is not among the hostfile's slots."""
    text = options.value("--include") or options.value("--exclude")
    for host, devices in _read_filter(text, pool).items() if text else ():
        if beyond := [device for device in devices if device not in pool[host]]:
            raise Refused(
                f"it is given slot {beyond[0]} of `{host}`, whose hostfile line has `slots={len(pool[host])}`"
            )


def _read_filter(text: str | None, pool: Slots) -> Slots:
    named: Slots = {}
    for part in (text or "").split("@"):
        host, _, listed = part.partition(":")
        devices = [parse_count(device.strip()) for device in listed.split(",") if listed]
        if host not in pool or None in devices:
            raise Refused(f"`{part}` does not name one of its hosts with a list of devices")
        named[host] = sorted({*named.get(host, ()), *(device or 0 for device in devices)})
    return named


def read_settings(texts: Iterable[str]) -> dict[str, str]:
    """Return the variables that `.deepspeed_env` files set, as they are written there."""
    pairs = (line.partition("=") for text in texts for line in text.splitlines())
    return {name.strip(): value.strip() for name, equals, value in pairs if equals and is_name(name.strip())}


def export(name: str, value: str) -> str:
    """Return a harmless `export` for a setting that deepspeed passes to the remote shell in double quotes."""
    if is_secret(name):
        value = MASK
    elif len(value) > 1 and value[0] == value[-1] == '"' and " " not in value:
        value = value[1:-1]
    return f'export {name}="{value}"; ' if _PLAIN_EXPANSIONS.fullmatch(value) else f"export {name}={UNKNOWN}; "


def quote_for_pdsh(word: str) -> str:
    """Return the argument for `deepspeed` that reaches the script as `word`, through pdsh and the remote shell."""
    word = word.replace("%", "%%")
    return re.sub(r"[\\$`]" if " " in word else r"[^\w@%+=:,./-]", r"\\\g<0>", word) if word else "''"


def as_received(word: str) -> str:
    """Return what the script receives for this argument. This is the inverse of `quote_for_pdsh`."""
    text = re.sub(r"%([%hnu])", lambda match: "%" if match[1] == "%" else UNKNOWN, word)
    if " " in text:
        return re.sub(r"\\([\\$`])|\$(?:\{.*?\}|\w+|[@*#])|`.*?`", lambda match: match[1] or UNKNOWN, text)
    try:
        return "".join(shlex.split(re.sub(r"(?<!\\)\$(\{.*?\}|\w+)", UNKNOWN, text)))
    except ValueError:
        return UNKNOWN
