"""Which code runs on an AMD GPU. A target is written as in `gfx90a:sramecc+:xnack-`."""

import re

from rankdoctor.data.cuda import cuda

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_PORTABLE = "amdgcnspirv"


def processor(target: str) -> str:
    return target.partition(":")[0]


def runs_on(code: str, gpu: str) -> bool:
    """Return whether code for this target runs on the GPU. A feature that the code does not name may be on or off."""
    name, *features = code.split(":")
    if name.endswith("-generic"):
        # A family that is not listed may include any GPU.
        fits = re.fullmatch(cuda().gfx.generic.get(name, ".*"), processor(gpu)) is not None
    else:
        fits = name in (processor(gpu), _PORTABLE)
    opposites = {each[:-1] + ("-" if each.endswith("+") else "+") for each in features}
    return fits and opposites.isdisjoint(gpu.split(":"))


def generation(target: str) -> str:
    """Return the major version of the instruction set (`gfx1030` gives `10`)."""
    return processor(target)[3:-2]


def override_for(gpu: str, targets: tuple[str, ...]) -> str | None:
    """Return the HSA_OVERRIDE_GFX_VERSION with which this Radeon usually runs one of these targets, or None."""
    for target, relatives in cuda().gfx.relatives.items():
        if target in map(processor, targets) and re.fullmatch(relatives, processor(gpu)):
            return f"{generation(target)}.{target[-2]}.{target[-1]}"
    return None
