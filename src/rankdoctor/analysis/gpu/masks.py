"""The variables that select a rank's GPUs, and what they select together."""

import re
from collections.abc import Mapping

from rankdoctor.data.cuda import Stack
from rankdoctor.model.launcher_env import UNKNOWN

ANY_VENDORS = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
"""These variables may select a rank's GPUs, where the vendor is not known."""


def mask_entries(mask: str) -> list[str]:
    """Return the devices that a mask names, up to its first invalid entry.

    An index is parsed as by `strtoul`, so `01` and `1gpu` are 1: see `_parse_visible_devices` in torch/cuda.
    """
    names = []
    for name in map(str.strip, mask.split(",")):
        if name.startswith(("GPU-", "MIG-")) or UNKNOWN in name:
            names.append(name)
        elif index := re.match(r"\+?0*([0-9]{1,9})", name):
            names.append(index[1])
        else:
            break
    return names


def masks_in_effect(stack: Stack, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that the runtime obeys, with their values, in the order in which it applies them."""
    chosen = (next((name for name in layer if name in env), None) for layer in stack.masks)
    return {name: env[name] for name in chosen if name}


def combine(masks: Mapping[str, str]) -> str | None:
    """Return the one mask that selects the same GPUs of the host as these do in turn, or None if there are none."""
    combined = None
    for mask in masks.values():
        combined = mask if combined is None else _select(combined, mask)
    return combined


def _select(outer: str, inner: str) -> str:
    """Return the GPUs of `outer` that `inner` names by their position. It ends at the first that does not exist."""
    if UNKNOWN in outer + inner:
        return UNKNOWN
    available, selected = mask_entries(outer), []
    for entry in mask_entries(inner):
        if entry.isdecimal() and int(entry) >= len(available):
            break
        selected.append(available[int(entry)] if entry.isdecimal() else entry)
    return ",".join(dict.fromkeys(selected))


def describe_masks(masks: Mapping[str, str]) -> str:
    return " and ".join(f"{name}=`{value}`" for name, value in masks.items())
