"""Reads a job's GPU libraries without loading them: their device code and their versions. Also finds `nvcc`."""

import contextlib
import glob
import mmap
import os
import re
import shutil
import struct
from typing import IO, Any, Dict, List, Set, Tuple

from .. import Json, child, sections
from ..context import Context
from ..files import FileSystem, contents
from . import offload_bundles

_MAGIC, _PTX, _CUBIN, _CONCATENATED = 0xBA55ED50, 1, 2, 256
_ENTRY, _MEMBER_SIZE = "<H2xIQ8xHHI8xQ", 64
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
# For each library: the header that is installed with it, and the macros that give its version.
_HEADERS = {
    "libcudart": ("cuda_runtime_api.h", "CUDART_VERSION"),
    "libcublas": ("cublas_api.h", "CUBLAS_VER_(?:MAJOR|MINOR|PATCH)"),
    "libcudnn": ("cudnn_version.h", "CUDNN_(?:MAJOR|MINOR|PATCHLEVEL)"),
}


def device_code(context: Context, paths: List[str]) -> Json:
    """Return the `Code` of each file that has device code."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError, struct.error, IndexError, ValueError, OverflowError), open(
            path, "rb", 0
        ) as file:
            section = sections.find(file, b".nv_fatbin")
            if section and not _is_empty(file, *section):
                found[path] = _code(context, file, *section)
            section = sections.find(file, b".hip_fatbin")
            if section:
                found[path] = offload_bundles.code(context, file, *section)
    return found


def _is_empty(file: IO[bytes], start: int, size: int) -> bool:
    """Return whether the section has no kernels. nvcc adds a small, empty module even to a file that has none.

    A real kernel has a stub and is registered.
    """
    if size > 16384:
        return False
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        by_nvcc, stubs, registers = (
            data.find(name) >= 0 for name in (b"__cudaRegisterFatBinary", b"__device_stub__", b"__cudaRegisterFunction")
        )
        code = data[start : start + size]
    # A stripped program with the static runtime shows neither. A cubin has a `.text.` section for each kernel.
    bare = b"\x7fELF" in code and b".text." not in code
    return by_nvcc and not stubs and (bare or not registers or sections.find(file, b".symtab") is not None)


def _read(file: IO[bytes], at: int, layout: str) -> Tuple[Any, ...]:
    return struct.unpack(layout, os.pread(file.fileno(), struct.calcsize(layout), at))


def _code(context: Context, file: IO[bytes], start: int, size: int) -> Json:
    """Parse a `.nv_fatbin` section into a `Code`.

    The section is a series of containers, each with a header and entries. An entry is a header and one target's code.
    """
    cubins: Set[str] = set()
    ptx: Dict[str, Tuple[int, int]] = {}
    at, end, whole = start, start, True
    while at + 16 <= start + size and whole:
        if at >= end:
            magic, header, length = _read(file, at, "<I2xHQ")
            whole = magic == 0 or (magic == _MAGIC and header >= 16)
            at, end = (at + header, at + header + length) if magic else (at + 8, at)
        else:
            entry = _read(file, at, _ENTRY)
            header, length = entry[1:3]
            members = _members(file, at, header) if entry[0] == _CONCATENATED else [entry]
            for kind, _, _, minor, major, arch, flags in members:
                target = str(arch) + "".join(suffix for flag, suffix in _SUFFIXES.items() if flags & flag)
                if kind == _PTX:
                    ptx[target] = min(ptx.get(target, (major, minor)), (major, minor))
                elif kind == _CUBIN:
                    cubins.add(target)
            whole = header >= 48 and bool(members) and all(each[0] in (_PTX, _CUBIN) for each in members)
            at += header + length
        whole = whole and context.seconds > 1
    release = re.search(rb"tools, release (\d+)\.(\d+)", os.pread(file.fileno(), min(size, 1 << 16), start))
    toolkit = list(map(int, release.groups())) if release else []
    return {"size": size, "cubins": sorted(cubins), "ptx": ptx, "whole": whole, "toolkit": toolkit}


def _members(file: IO[bytes], at: int, header: int) -> List[Tuple[Any, ...]]:
    """Return the entries that `nvcc --concat` has compressed into this one. Its header ends with a table of theirs."""
    (table,) = _read(file, at + 20, "<I")
    count, size = _read(file, at + table, "<II")
    members: List[Tuple[Any, ...]] = []
    start, end = at + table + 8, at + table + size
    while start < end and len(members) < count:
        members.append(_read(file, start, _ENTRY))
        # Its source file's name and its compiler's options may follow. Each has an offset, a length and a final NUL.
        options, *name = _read(file, start + 20, "<I8xII")
        texts = [name, _read(file, start + options, "<II")] if options else [name]
        start += max(_MEMBER_SIZE, *((offset + length + 8) // 8 * 8 for offset, length in texts))
    return members if (start, len(members)) == (end, count) and table + size <= header else []


def releases(context: Context, paths: List[str]) -> Json:
    """Return the `Release` of each file that exists."""
    fs = context.fs
    return {path: dict(_release(fs, path), size=fs.stat(path).size) for path in paths if fs.isfile(path)}


def _release(fs: FileSystem, path: str) -> Json:
    directory, name = os.path.split(fs.realpath(path))
    stem = next((each for each in _HEADERS if name.startswith(each)), None)
    if stem is None:
        site = re.sub(r"(.*)/(torch|tensorflow)/.*", r"\1", path)
        if path.startswith(site + "/tensorflow/"):
            text = _text(fs, site + "/tensorflow/python/platform/build_info.py")
            return {"version": _numbers(r"cuda_version['\"][,:] *['\"]([\d.]+)", text)[:2]}
        metadata = "".join(_text(fs, each) for each in fs.glob(glob.escape(site) + "/torch-*.dist-info/METADATA"))
        return {
            "version": _numbers(r"(?m)^cuda\b.*= *['\"]([\d.]+)", _text(fs, site + "/torch/version.py"))[:2],
            "cudnn": _numbers(r"Requires-Dist: nvidia-cudnn-cu\d+ *\(?==([\d.]+)", metadata)[:3],
        }
    named = _numbers(r"\.so\.(\d+\.\d+\.[\d.]+)$", name)
    if named:
        return {"version": named[: 2 if stem == "libcudart" else 3]}
    # A wheel's file name has only the soname, so the version comes from its header. Outside a wheel, a header may
    # belong to another copy.
    header, macros = _HEADERS[stem]
    text = _text(fs, os.path.dirname(directory) + "/include/" + header) if "/nvidia/" in directory else ""
    parts = list(map(int, re.findall(r"#define +" + macros + r" +(\d+)", text)))
    return {"version": [parts[0] // 1000, parts[0] % 1000 // 10] if parts and stem == "libcudart" else parts}


def compiler(context: Context) -> Json:
    """Return the `Compiler` that `_find_cuda_home` in torch/utils/cpp_extension.py would choose."""
    env = context.env
    on_path = shutil.which("nvcc", path=env.get("PATH", ""))
    choices = [(name, env.get(name, "")) for name in ("CUDA_HOME", "CUDA_PATH")]
    choices.append(("PATH", os.path.dirname(os.path.dirname(on_path or ""))))
    if os.path.isdir("/usr/local/cuda"):
        choices.append(("default", "/usr/local/cuda"))
    chosen_by, home = next((each for each in choices if each[1]), ("", ""))
    homes = [each for _, each in choices if each] + sorted(glob.glob("/usr/local/cuda-*"), reverse=True)
    homes = [each for each in homes if each == home or os.path.isfile(each + "/include/cuda_runtime.h")]
    versions = {}
    for each in list(dict.fromkeys(homes))[:8]:
        ran = child.run([each + "/bin/nvcc", "--version"], env, min(5, context.seconds / 4), context.cwd)
        versions[each] = _numbers(r"release (\d+\.\d+)", ran.out)
    absent = not home or not os.path.exists(home + "/bin/nvcc")
    return {
        "version": versions.pop(home, []),
        "home": home,
        "chosen_by": chosen_by,
        "absent": absent,
        "others": versions,
    }


def _numbers(pattern: str, text: str) -> List[int]:
    found = re.search(pattern, text)
    return list(map(int, re.findall(r"\d+", found.group(1)))) if found else []


def _text(fs: FileSystem, path: str) -> str:
    return contents(fs, path).decode("utf-8", "replace")
