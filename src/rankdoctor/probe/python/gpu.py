"""Recognises the calls by which a job's own code uses a GPU, or compiles for one."""

import re
from typing import Optional

from .. import Json
from .values import Call, Choice, Method, Text, Value, Variable

_USES = re.compile(r"torch\.cuda\.(init|synchronize|current_device|get_device_\w+|Stream|\w+Tensor)")


def gpu_use(callee: Value, call: Call) -> Optional[Json]:
    """Return the `kind` and `device` of a `GpuUse`, or None if the call is not one."""
    name = str(callee.function if isinstance(callee, Method) else getattr(callee, "name", ""))
    last, first = name.rpartition(".")[2], next(iter(call.args), None)
    if name.startswith("torch.utils.cpp_extension."):
        if last == "CUDAExtension":
            return {"kind": "builds"}
        return {"kind": "compiles"} if re.search(r"\.cu\b|cuda_sources", repr([call.args, call.named])) else None
    if name in ("torch.cuda.is_available", "torch.cuda.device_count"):
        return {"kind": "tests"}
    if name not in ("torch.cuda.set_device", "cuda") and not _USES.fullmatch(name):
        device = first if last == "to" or name == "torch.device" else call.named.get("device")
        texts = device.options if isinstance(device, Choice) else [getattr(device, "start", device)]
        if not any(isinstance(text, str) and re.match(r"cuda(:|$)", text) for text in texts):
            return None
        # For any other function, `device="cuda"` may be only a default or a preference.
        if isinstance(device, Choice) or not (name.startswith("torch.") or last == "to" or last.startswith("new_")):
            return {"kind": "names"}
        first = call.args[1] if name == "torch.device" and call.args[1:] else device
    first = first.then if isinstance(first, Text) and first.start == "cuda:" else first
    index = re.fullmatch(r"(cuda:)?(\d+)", str(first))
    chosen = first.name if isinstance(first, Variable) and first.numeric else index and int(index.group(2))
    return {"kind": "names" if name == "torch.device" else "uses", "device": chosen}
